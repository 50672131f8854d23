"""Scores the coding router on labelled requests, and times it and the hook.

    python benchmarks/coding_routes.py [REQUESTS.jsonl ...] [--misses] [--hook]

Without request files it scores the model-labelled batches in benchmarks/data/. The router was adjusted to every
batch but the "unseen" ones; once it is changed to fix a miss there, merge that batch into another and write a new one.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from pointsman.coding import route_request

DATA = Path(__file__).with_name("data")
HOOK_PROMPTS = {
    "question": "Why is the checkout page slow?",
    "direct": "Fix the rounding bug in utils/money.py",
    "resume": "Continue the auth-system task",
    "plan": "Build gift cards with code generation, a balance ledger, redemption and an admin report",
    "Chinese": "重构订单模块，涉及八个文件，包括数据库、接口和前端页面",
    "1 MB log": "Fix this crash in app/main.py:\n" + "2026-01-01 10:00:00 ERROR worker died again\n" * 23_000,
}


def lay_out(workspaces, folder):
    for name, workspace in {**workspaces, "none": {"files": {}}}.items():
        (folder / name).mkdir()
        for path, text in workspace["files"].items():
            file = folder / name / path
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(text.encode())


def score(path, folder, show_misses):
    rows = [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines() if line.strip()]
    seen, right, times = Counter(), Counter(), []
    for row in rows:
        options = {
            "root": folder / (row.get("workspace") or "none"),
            "context_files": row.get("context_files", []),
            "file_count": row.get("file_count"),
        }
        decision = route_request(row["request"], **options)
        started = time.process_time()
        route_request(row["request"], **options)
        times.append(time.process_time() - started)
        correct = decision.routing == row["expected"]
        for group in ("all", decision.confidence):
            seen[group] += 1
            right[group] += correct
        if show_misses and not correct:
            print(f"  {row['request']!r} [{row.get('workspace')}]\n    wanted {row['expected']}; ", end="")
            print(f"got {decision.routing} ({decision.confidence}): {decision.reason}")
    shares = (f"{group} {right[group]}/{seen[group]}" for group in ("all", "high", "medium", "low"))
    print(f"{path.name}: {right['all'] / len(rows):.1%} ({', '.join(shares)}); ", end="")
    print(f"median {statistics.median(times) * 1000:.2f} ms")


def crowd(folder, features=100):
    """A project with many live features: renamed copies of one that has six subtasks."""
    original = folder / "auth-parallel/.tmp/tasks/auth-system"
    for number in range(features):
        slug = f"feature-{number}" if number else "auth-system"
        copy = folder / "crowded/.tmp/tasks" / slug
        copy.mkdir(parents=True)
        for file in original.iterdir():
            (copy / file.name).write_text(file.read_text().replace("auth-system", slug))


def cpu_seconds(command, stdin, environment):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, input=stdin.encode(), env=environment, capture_output=True, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def time_hook(folder):
    environment = {**os.environ, "HOME": str(folder), "XDG_DATA_HOME": str(folder / "data")}
    for name in ("POINTSMAN_HOME", "PYTHONDONTWRITEBYTECODE"):
        environment.pop(name, None)
    bare = [sys.executable, "-c", "import json, re, pathlib"]
    hook = [str(Path(sys.executable).with_name("pointsman")), "code", "hook"]
    crowd(folder)
    cases = [(name, prompt, "auth-parallel") for name, prompt in HOOK_PROMPTS.items()]
    for name, prompt, project in [*cases, ("100 features", HOOK_PROMPTS["resume"], "crowded")]:
        floor, spent = [], []
        for turn in range(15):
            event = {"session_id": f"{name}-{turn}", "cwd": str(folder / project), "prompt": prompt}
            floor.append(cpu_seconds(bare, "", environment))
            spent.append(cpu_seconds(hook, json.dumps(event), environment))
        middle = statistics.median(spent)
        print(f"hook, {name}: {middle * 1000:.0f} ms of CPU, {middle / statistics.median(floor):.1f} times bare Python")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workspaces", type=Path, default=DATA / "coding_workspaces.json")
    parser.add_argument("requests", type=Path, nargs="*")
    parser.add_argument("--misses", action="store_true", help="print each wrong route")
    parser.add_argument("--hook", action="store_true", help="also time the hook")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        lay_out(json.loads(arguments.workspaces.read_text(encoding="utf-8")), folder)
        for path in arguments.requests or sorted(DATA.glob("coding_requests_*.jsonl")):
            score(path, folder, arguments.misses)
        if arguments.hook:
            time_hook(folder)


if __name__ == "__main__":
    main()
