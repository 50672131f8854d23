"""Scores routing decisions against labelled goals, and checks the thresholds that a router must meet."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Literal, get_args

from pointsman.core.decisions import Mode
from pointsman.core.results import total_cost

# "stopped" is a goal that routing refused: it needs a declaration, or failed under failure_policy = "fail".
Route = Literal["single", "team", "stopped"]


@dataclass(frozen=True, slots=True)
class LabelledGoal:
    id: str
    goal: str
    expected: Mode
    lang: str
    critical: bool


@dataclass(frozen=True, slots=True)
class RoutedGoal:
    """A goal's route, with the time and tokens that routing it took."""

    goal: LabelledGoal
    routed: Route
    reasons: Sequence[str]
    seconds: float
    tokens: int = 0
    cost: float | None = 0.0
    profiled: bool = False
    profile_fault: str | None = None
    router_fault: str | None = None


@dataclass(frozen=True, slots=True)
class BaselineRun:
    """A real run to compare with, less any profiler's call."""

    tokens: float
    seconds: float


@dataclass(frozen=True, slots=True)
class Threshold:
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
    thresholds: list[Threshold]
    confusion: dict[str, dict[str, dict[str, int]]]
    """Counts by language, then by label, then by route. The language "all" comes last."""
    misses: list[RoutedGoal]
    """Critical goals first."""
    faults: list[Fault]
    tokens: int
    cost: float | None


def score(decisions: Sequence[RoutedGoal], runs: Sequence[BaselineRun] = ()) -> Scorecard:
    thresholds = _check_thresholds(decisions, runs)
    misses = [each for each in decisions if each.routed != each.goal.expected]
    faulty: dict[str, list[RoutedGoal]] = {}
    for each in decisions:
        for code in filter(None, (each.router_fault, each.profile_fault)):
            faulty.setdefault(code, []).append(each)
    return Scorecard(
        passed=all(threshold.passed is not False for threshold in thresholds),
        goals=len(decisions),
        accuracy=(len(decisions) - len(misses)) / len(decisions),
        thresholds=thresholds,
        confusion=_confusion(decisions),
        misses=sorted(misses, key=lambda miss: not miss.goal.critical),
        faults=[Fault(code, len(hit), hit[0].reasons[-1]) for code, hit in faulty.items()],
        tokens=sum(each.tokens for each in decisions),
        cost=total_cost(each.cost for each in decisions),
    )


def _confusion(decisions: Sequence[RoutedGoal]) -> dict[str, dict[str, dict[str, int]]]:
    languages = [*sorted({each.goal.lang for each in decisions} - {"all"}), "all"]
    counts = {lang: {label: dict.fromkeys(get_args(Route), 0) for label in ("single", "team")} for lang in languages}
    for each in decisions:
        for lang in {each.goal.lang, "all"}:
            counts[lang][each.goal.expected][each.routed] += 1
    return counts


def _check_thresholds(decisions: Sequence[RoutedGoal], runs: Sequence[BaselineRun]) -> list[Threshold]:
    critical = [each for each in decisions if each.goal.critical]
    profiled = [each for each in decisions if each.profiled]
    lost = sum(each.routed == "single" for each in critical)
    right = sum(each.routed == each.goal.expected for each in decisions)
    accuracy = f"{right / len(decisions):.1%} ({right} of {len(decisions)}); needs 95%"
    # Goals that were not profiled cost no tokens, and would hide the cost of those that were.
    tokens = [each.tokens for each in profiled] or [0]
    seconds = [each.seconds for each in decisions]
    return [
        Threshold("critical", lost == 0, lost, 0, f"{lost} of {len(critical)} went to one agent; none may")
        if critical
        else Threshold("critical", None, None, 0, "no goal is marked critical"),
        Threshold("accuracy", 100 * right >= 95 * len(decisions), right / len(decisions), 0.95, accuracy),
        _fault_rate("invalid-profiles", [each.profile_fault for each in profiled]),
        _fault_rate("invalid-decisions", [each.router_fault for each in decisions]),
        _overhead("token-overhead", 0.05, median, tokens, [run.tokens for run in runs], "median {:,.0f} tokens"),
        _overhead("latency-overhead", 0.1, _p95, seconds, [run.seconds for run in runs], "P95 {:.3f} s"),
    ]


def _fault_rate(name: str, faults: Sequence[str | None]) -> Threshold:
    if not faults:
        return Threshold(name, None, None, 0.01, "no goal was profiled")
    count = sum(fault is not None for fault in faults)
    detail = f"{count / len(faults):.1%} ({count} of {len(faults)}); at most 1%"
    return Threshold(name, 100 * count <= len(faults), count / len(faults), 0.01, detail)


def _overhead(
    name: str,
    limit: float,
    typical: Callable[[Sequence[float]], float],
    routing: Sequence[float],
    runs: Sequence[float],
    style: str,
) -> Threshold:
    if not runs:
        return Threshold(name, None, None, limit, f"{style.format(typical(routing))}; give --baseline to compare")
    share = typical(routing) / typical(runs)
    detail = f"{share:.1%} ({style.format(typical(routing))}, on runs of {style.format(typical(runs))})"
    return Threshold(name, share <= limit, share, limit, f"{detail}; at most {limit:.0%}")


def _p95(values: Sequence[float]) -> float:
    return sorted(values)[math.ceil(0.95 * len(values)) - 1]
