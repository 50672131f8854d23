"""Scores routing decisions against labelled goals, and judges the promotion gates."""

import math
import os
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pointsman.core.decisions import Mode
from pointsman.core.errors import InputError
from pointsman.learning.rows import Row, read_rows

COLUMNS = {
    "goal": ("prompt",),
    "expected": ("mode", "label", "expected_mode"),
    "lang": ("language",),
    "critical": (),
    "id": (),
}
# "stopped" is a goal that routing refused: it needs a declaration, or failed under failure_policy = "fail".
Routed = Literal["single", "team", "stopped"]
ROUTES: tuple[Routed, ...] = ("single", "team", "stopped")


@dataclass(frozen=True, slots=True)
class Goal:
    id: str
    goal: str
    expected: Mode
    lang: str
    critical: bool


@dataclass(frozen=True, slots=True)
class Decided:
    """What routing did with a goal, and what that took."""

    goal: Goal
    routed: Routed
    reasons: Sequence[str]
    seconds: float
    tokens: int = 0
    cost: float | None = 0.0
    profiled: bool = False
    profile_fault: str | None = None
    router_fault: str | None = None


@dataclass(frozen=True, slots=True)
class Run:
    """A real run to compare with, less any profiler's call."""

    tokens: float
    seconds: float


@dataclass(frozen=True, slots=True)
class Gate:
    """`passed` and `value` are None when there was nothing to check; `detail` then says why."""

    name: str
    passed: bool | None
    value: float | None
    limit: float
    detail: str


@dataclass(frozen=True, slots=True)
class Fault:
    """One way in which the router or the profiler failed."""

    code: str
    count: int
    example: str


@dataclass(frozen=True, slots=True)
class Scorecard:
    passed: bool
    goals: int
    accuracy: float
    gates: list[Gate]
    confusion: dict[str, dict[str, dict[str, int]]]
    """Counts by language, then by label, then by route. The language "all" comes last."""
    misses: list[Decided]
    """Critical goals first."""
    faults: list[Fault]
    tokens: int
    cost: float | None


def score(decisions: Sequence[Decided], runs: Sequence[Run] = ()) -> Scorecard:
    gates = _judge(decisions, runs)
    misses = [decided for decided in decisions if decided.routed != decided.goal.expected]
    faulty: dict[str, list[Decided]] = {}
    for decided in decisions:
        for code in filter(None, (decided.router_fault, decided.profile_fault)):
            faulty.setdefault(code, []).append(decided)
    costs = [decided.cost for decided in decisions]
    return Scorecard(
        passed=all(gate.passed is not False for gate in gates),
        goals=len(decisions),
        accuracy=(len(decisions) - len(misses)) / len(decisions),
        gates=gates,
        confusion=_confusion(decisions),
        misses=sorted(misses, key=lambda miss: not miss.goal.critical),
        faults=[Fault(code, len(hit), hit[0].reasons[-1]) for code, hit in faulty.items()],
        tokens=sum(decided.tokens for decided in decisions),
        cost=None if None in costs else sum(filter(None, costs)),
    )


def read_goals(path: str | os.PathLike[str]) -> list[Goal]:
    goals = []
    for row in read_rows(path, COLUMNS):
        goal, label = row.text("goal"), row.text("expected")
        if label.lower() not in ("single", "team"):
            raise row.error(f'"expected" must be single or team, not "{label[:40]}"')
        expected: Mode = "team" if label.lower() == "team" else "single"
        if row.flag("critical") and expected == "single":
            raise row.error('a critical goal is one that must go to a team; change "expected" or "critical"')
        name = row.text("id", row.place.rpartition(", ")[2])
        goals.append(Goal(name, goal, expected, row.text("lang", "unknown").lower(), row.flag("critical")))
    return goals


def read_runs(paths: Sequence[Path]) -> list[Run]:
    """The runs that ended well, from files of `run --json` results or folders of them."""
    files = [file for path in paths for file in (sorted(path.glob("*.json*")) if path.is_dir() else [path])]
    rows = [row for file in files for row in read_rows(file, {"calls": ()})]
    runs = [_run(row) for row in rows if row.text("status", "ok") == "ok"]
    if paths and not runs:
        raise InputError("--baseline holds no run that ended well; save some with pointsman run --json")
    return runs


def _run(row: Row) -> Run:
    listed = row.fields.get("calls")
    calls = [row.nested("a call", call) for call in listed] if isinstance(listed, list) else []
    if not (calls := [call for call in calls if call.text("phase", "") != "profiler"]):
        raise row.error("this is not the result of a run that called a model; save one with pointsman run --json")
    end = max(call.number("started_at") + call.number("seconds") for call in calls)
    tokens = sum(call.number("input_tokens") + call.number("output_tokens") for call in calls)
    run = Run(tokens, end - min(call.number("started_at") for call in calls))
    if min(run.tokens, run.seconds) <= 0:
        raise row.error("this run used no tokens or no time, so nothing can be compared with it")
    return run


def _confusion(decisions: Sequence[Decided]) -> dict[str, dict[str, dict[str, int]]]:
    languages = [*sorted({decided.goal.lang for decided in decisions} - {"all"}), "all"]
    counts = {lang: {label: dict.fromkeys(map(str, ROUTES), 0) for label in ("single", "team")} for lang in languages}
    for decided in decisions:
        for lang in {decided.goal.lang, "all"}:
            counts[lang][decided.goal.expected][decided.routed] += 1
    return counts


def _judge(decisions: Sequence[Decided], runs: Sequence[Run]) -> list[Gate]:
    critical = [decided for decided in decisions if decided.goal.critical]
    profiled = [decided for decided in decisions if decided.profiled]
    lost = sum(decided.routed == "single" for decided in critical)
    right = sum(decided.routed == decided.goal.expected for decided in decisions)
    accuracy = f"{right / len(decisions):.1%} ({right} of {len(decisions)}); needs 95%"
    # Goals that were not profiled cost no tokens, and would hide the cost of those that were.
    tokens = [decided.tokens for decided in profiled] or [0]
    return [
        Gate("critical", lost == 0, lost, 0, f"{lost} of {len(critical)} went to one agent; none may")
        if critical
        else Gate("critical", None, None, 0, "no goal is marked critical"),
        Gate("accuracy", 100 * right >= 95 * len(decisions), right / len(decisions), 0.95, accuracy),
        _faults("invalid-profiles", [decided.profile_fault for decided in profiled]),
        _faults("invalid-decisions", [decided.router_fault for decided in decisions]),
        _overhead(
            "token-overhead", 0.05, statistics.median, tokens, [run.tokens for run in runs], "median {:,.0f} tokens"
        ),
        _overhead(
            "latency-overhead", 0.1, _p95, [d.seconds for d in decisions], [run.seconds for run in runs], "P95 {:.3f} s"
        ),
    ]


def _faults(name: str, faults: Sequence[str | None]) -> Gate:
    if not faults:
        return Gate(name, None, None, 0.01, "no goal was profiled")
    count = sum(fault is not None for fault in faults)
    detail = f"{count / len(faults):.1%} ({count} of {len(faults)}); at most 1%"
    return Gate(name, 100 * count <= len(faults), count / len(faults), 0.01, detail)


def _overhead(
    name: str,
    limit: float,
    typical: Callable[[Sequence[float]], float],
    routing: Sequence[float],
    runs: Sequence[float],
    style: str,
) -> Gate:
    if not runs:
        return Gate(name, None, None, limit, f"{style.format(typical(routing))}; give --baseline to compare")
    share = typical(routing) / typical(runs)
    detail = f"{share:.1%} ({style.format(typical(routing))}, on runs of {style.format(typical(runs))})"
    return Gate(name, share <= limit, share, limit, f"{detail}; at most {limit:.0%}")


def _p95(values: Sequence[float]) -> float:
    return sorted(values)[math.ceil(0.95 * len(values)) - 1]
