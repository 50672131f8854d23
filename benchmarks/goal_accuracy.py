"""Scores and times the DeterministicRouter.

    python benchmarks/goal_accuracy.py [FILE ...] [--misses]

Each file holds labelled goals, one JSON object a line, as for `pointsman eval`. Rows that share a `group` are
translations of one goal. With no file, goals-unseen.jsonl is scored, which the weights were not fitted on.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

from pointsman.routing.agent_selection import best_agent
from pointsman.routing.context import RosterEntry, RoutingContext
from pointsman.routing.deterministic import DeterministicRouter

DATA = Path(__file__).parent / "data"
ROSTER = (RosterEntry("agent", "model"),)
PROFILES = [("researcher", "Finds sources."), ("writer", "Writes articles."), ("coder", "Writes and fixes code.")]
REPEATED = [
    *("\n", " ", "a", '"', "'", "' ", "“", "`", "```\n", "<log></", "1", "1. ", "(", ",", "a(", "x = ", "a\n"),
    *("first ", "step 1 ", "review ", "another engineer ", "A, ", "each ", "B.", "summarise this: "),
    *("It was. ", "a.", "? ", "了。", "have a checks ", "this\n\n", "?!", "why two people each check ", "side attack "),
    *("先", "第一步", "、", "；", "①", "独立", "まず", "と", "먼저 ", "1단계 "),
]
FIRST_DECISION = """
import sys, time
from pointsman.routing.context import RosterEntry, RoutingContext
start = time.process_time()
from pointsman.routing.deterministic import DeterministicRouter
DeterministicRouter().decide(RoutingContext(sys.argv[1], [RosterEntry("agent", "model")]))
print(time.process_time() - start)
"""


def load(path):
    rows = [json.loads(line) for line in path.read_text(encoding="utf-8-sig").split("\n") if line.strip()]
    return [{**row, "expected": row.get("expected", row.get("mode")), "file": path.name} for row in rows]


def route(goal):
    return DeterministicRouter().decide(RoutingContext(goal, ROSTER))


def seconds(work, *arguments):
    """The least CPU time of three runs."""
    times = []
    for _ in range(3):
        start = time.process_time()
        work(*arguments)
        times.append(time.process_time() - start)
    return min(times)


def share(results):
    return f"{sum(results)}/{len(results)} ({sum(results) / len(results):.1%})"


def score(title, rows, decisions, show_misses):
    print(title)
    slices, groups = defaultdict(list), defaultdict(list)
    for row, decision in zip(rows, decisions, strict=True):
        expected = row["expected"]
        names = ["all", expected] + ([f"lang {row['lang']}"] if "lang" in row else [])
        names += ["critical"] if row.get("critical") else []
        names += [f"{expected}, real goals"] if row.get("source", "model-written") != "model-written" else []
        names += ["confidence " + (">= 0.9" if decision.confidence >= 0.9 else "< 0.9")]
        for name in names:
            slices[name].append(decision.mode == expected)
        groups[row.get("group", row["goal"])].append(decision.mode)
        if show_misses and decision.mode != expected:
            print(f"  expected {expected}: {row['goal'][:200]!r}\n    {' '.join(decision.reasons)}")
    if translated := [len(set(modes)) == 1 for modes in groups.values() if len(modes) > 1]:
        slices["same route in every language"] = translated
    for name, results in sorted(slices.items()):
        print(f"  {name:30}{share(results)}")


def time_decisions(rows):
    times = sorted(seconds(route, row["goal"]) * 1e6 for row in rows)
    fits = statistics.median(seconds(best_agent, row["goal"], PROFILES) for row in rows) * 1e6
    print(f"  {'a decision':30}median {statistics.median(times):.0f} µs, P95 {times[len(times) * 95 // 100]:.0f} µs")
    print(f"  {'choosing the agent':30}median {fits:.0f} µs")


def time_extremes():
    for count in (100_000, 1_000_000):
        worst, marker = max((seconds(route, f"go {marker * count} on"), marker) for marker in REPEATED)
        print(f"{count:,} repeats: at worst {worst * 1000:.0f} ms, for {marker!r}")
    for goal in ("Research Chile, Peru and Kenya.", "调研智利、秘鲁和肯尼亚。", "칠레, 페루, 케냐를 조사해 줘."):
        command = [sys.executable, "-c", FIRST_DECISION, goal]
        first = min(float(subprocess.check_output(command)) for _ in range(3))
        print(f"import and first decision: {first * 1000:.0f} ms, for {goal!r}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--misses", action="store_true", help="print each goal that is routed wrongly")
    arguments = parser.parse_args()
    for path in arguments.files or [DATA / "goals-unseen.jsonl"]:
        rows = load(path)
        score(path.name, rows, [route(row["goal"]) for row in rows], arguments.misses)
        time_decisions(rows)
    time_extremes()


if __name__ == "__main__":
    main()
