"""Writes task folders for tests, and runs the real command."""

import json
import subprocess
import sys

COMMAND = [sys.executable, "-m", "pointsman"]


def pointsman(*arguments, stdin="", **options):
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(command, input=stdin, capture_output=True, encoding="utf-8", timeout=60, **options)


def subtask(title, status="pending", after=(), files=(), parallel=False, **more):
    fields = {"depends_on": list(after), "parallel": parallel, "deliverables": list(files)}
    return {"title": title, "status": status, **fields, "acceptance_criteria": ["It works"], **more}


def write_feature(root, slug, subtasks, **fields):
    folder = root / ".tmp" / "tasks" / slug
    folder.mkdir(parents=True)
    counts = {"subtask_count": len(subtasks), "completed_count": sum(one["status"] == "completed" for one in subtasks)}
    task = {"id": slug, "name": slug.replace("-", " "), "status": "active", "objective": "", **counts, **fields}
    (folder / "task.json").write_text(json.dumps(task))
    for number, one in enumerate(subtasks, 1):
        document = {"id": f"{slug}-{number:02}", "seq": f"{number:02}", **one}
        (folder / f"subtask_{number:02}.json").write_text(json.dumps(document))
    return folder


def write_shop(root):
    """A feature whose first subtask is done and whose next two can run together."""
    return write_feature(
        root,
        "gift-cards",
        [
            subtask("Create the ledger", "completed", files=["cards/ledger.py"]),
            subtask("Generate codes", after=["01"], files=["cards/codes.py"], parallel=True),
            subtask("Redeem at checkout", after=["01"], files=["cards/redeem.py"], parallel=True),
            subtask("Admin report", after=["02", "03"], files=["cards/report.py"]),
        ],
    )


def statuses(folder):
    return [json.loads(path.read_text())["status"] for path in sorted(folder.glob("subtask_*.json"))]


def snapshot(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}
