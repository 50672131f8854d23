"""Scores the coding router on labelled requests, and times it and the hook.

    python benchmarks/coding_routes.py [REQUESTS.jsonl ...] [--misses] [--hook]

Without files it scores the model-labelled batches in benchmarks/data/. A file of requests has one expected route a row.
A file of prompts has each prompt's kind and its acceptable routes, and is also put through the hook. The router was
adjusted to these batches, so they guard against regressions; only other people's prompts say how good it is.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from pointsman.coding import route_request
from pointsman.coding.hook.respond import respond

DATA = Path(__file__).with_name("data")
WORKSPACES = DATA / "coding_workspaces.json"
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


@contextmanager
def laid_out(workspaces=WORKSPACES):
    """A scratch folder with a project for each workspace, and a home of its own for the hook's log."""
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["POINTSMAN_HOME"] = f"{scratch}/home"
        lay_out(json.loads(workspaces.read_text(encoding="utf-8")), Path(scratch))
        yield Path(scratch)


def read_rows(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines() if line.strip()]


def score_requests(rows, folder):
    """The rows whose route is not the expected one, each with what it got."""
    misses = []
    for row in rows:
        known = {name: row[name] for name in ("context_files", "file_count") if name in row}
        decision = route_request(row["request"], root=folder / (row.get("workspace") or "none"), **known)
        if decision.routing != row["expected"]:
            misses.append(f"{row['request']!r}: {decision.routing} ({decision.reason}), not {row['expected']}")
    return {"wrong route": (misses, len(rows))}


def score_prompts(rows, folder):
    """The faults of each kind, and how many prompts could have had it.

    Advice is harmful if it is to act, plan or batch where that route is not acceptable. On a prompt that is no request,
    advice to act or to look first is only needless.
    """
    wrong, harmful, silent, needless = [], [], [], []
    for row in rows:
        event = {"session_id": os.urandom(8).hex(), "cwd": str(folder / "none")}
        if not row["first"]:
            respond({**event, "prompt": "Fix the typo in README.md"}, "claude")
        advice = respond({**event, "prompt": row["request"]}, "claude")
        decision = route_request(row["request"], root=folder / "none")
        shown = f"{row['request'][:400]!r}: {decision.routing} ({decision.reason}), not {row.get('ok') or row['kind']}"
        acceptable = decision.routing in (row.get("ok") or ["execute_direct", "needs_context_first"])
        is_request = row["kind"] == "request"
        wrong += [shown] * (is_request and not acceptable)
        harmful += [shown] * bool(advice and not acceptable and decision.routing != "needs_context_first")
        silent += [shown] * (is_request and not advice)
        needless += [shown] * bool(advice and not is_request)
    requests = sum(row["kind"] == "request" for row in rows)
    return {
        "wrong route": (wrong, requests),
        "harmful advice": (harmful, len(rows)),
        "silence": (silent, requests),
        "needless advice": (needless, len(rows) - requests),
    }


def score(path, folder):
    rows = read_rows(path)
    return (score_prompts if "kind" in rows[0] else score_requests)(rows, folder)


def report(name, faults, show_misses):
    for fault, (misses, of) in faults.items():
        print(f"{name}: {fault} for {len(misses)} of {of} ({len(misses) / max(of, 1):.1%})")
        print("".join(f"  {miss}\n" for miss in misses if show_misses), end="")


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
    parser.add_argument("--workspaces", type=Path, default=WORKSPACES)
    parser.add_argument("requests", type=Path, nargs="*")
    parser.add_argument("--misses", action="store_true", help="print each fault")
    parser.add_argument("--hook", action="store_true", help="also time the hook")
    arguments = parser.parse_args()
    with laid_out(arguments.workspaces) as folder:
        for path in arguments.requests or sorted(DATA.glob("coding_*.jsonl")):
            report(path.name, score(path, folder), arguments.misses)
        if arguments.hook:
            time_hook(folder)


if __name__ == "__main__":
    main()
