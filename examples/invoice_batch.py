"""Extracts a typed record from each scan in a folder, and prints them as JSON lines.

    python examples/invoice_batch.py FOLDER    # in a folder whose pointsman.toml names a model that reads images

A file is read only while its call is in flight, so memory does not grow with the folder's size. The run is recorded:
after a crash or some failures, pass its id as well, and only what is missing is paid for. Give the endpoint
requests_per_minute and tokens_per_minute in the config to stay inside your provider's limits.
"""

import json
import sys
from pathlib import Path

from pydantic import BaseModel

from pointsman import Agent, Orchestrator, Task

TEAM = [Agent(name="clerk", system_prompt="Read the invoice. Copy its values exactly.")]
KINDS = {".png", ".jpg", ".jpeg", ".webp", ".gif", ".pdf"}


class Invoice(BaseModel):
    number: str
    supplier: str
    total: float


def main(folder, earlier_run=None):
    scans = sorted(path for path in Path(folder).resolve().iterdir() if path.suffix.lower() in KINDS)
    tasks = [Task(title=path.name, attachments=[path], output_type=Invoice, max_retries=1) for path in scans]
    with Orchestrator.from_file(store=True, max_concurrency=16) as orchestrator:
        if earlier_run:
            result = orchestrator.resume_sync(earlier_run, TEAM, tasks=tasks, retry_failed=True)
        else:
            result = orchestrator.run_tasks_sync(TEAM, tasks)
    done = [task for task in result.tasks if task.status == "completed"]
    for task in done:
        print(json.dumps({"file": task.title, **task.structured.model_dump()}))
    print(
        f"{len(done):,} of {len(tasks):,} extracted, {result.usage.tokens:,} tokens, run {result.run_id}",
        file=sys.stderr,
    )
    return 0 if result.ok else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
