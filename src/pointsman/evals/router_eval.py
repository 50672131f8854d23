"""Evaluates execution routing: reads labelled goals, and routes each as a run would, with no worker."""

import os
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pointsman.api.defaults import with_defaults
from pointsman.api.orchestrator import Orchestrator
from pointsman.config.options import merge_config
from pointsman.config.project import Project
from pointsman.core.decisions import Mode
from pointsman.core.errors import InputError, PointsmanError, RoutingError
from pointsman.core.events import Event, RunStarted
from pointsman.core.results import Result
from pointsman.evals.scorecard import BaselineRun, LabelledGoal, Route, RoutedGoal
from pointsman.learning.rows import Row, read_rows

COLUMNS = {
    "goal": ("prompt",),
    "expected": ("mode", "label", "expected_mode"),
    "lang": ("language",),
    "critical": (),
    "id": (),
}


class EvaluationStopped(PointsmanError):
    """The goals were not all routed, so the thresholds cannot be checked."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


def read_goals(path: str | os.PathLike[str]) -> list[LabelledGoal]:
    goals = []
    for row in read_rows(path, COLUMNS):
        goal, label = row.text("goal"), row.text("expected")
        if label.lower() not in ("single", "team"):
            raise row.error(f'"expected" must be single or team, not "{label[:40]}"')
        expected: Mode = "team" if label.lower() == "team" else "single"
        if row.flag("critical") and expected == "single":
            raise row.error('a critical goal is one that must go to a team; change "expected" or "critical"')
        name = row.text("id", row.place.rpartition(", ")[2])
        goals.append(LabelledGoal(name, goal, expected, row.text("lang", "unknown").lower(), row.flag("critical")))
    return goals


def read_baseline(paths: Sequence[Path]) -> list[BaselineRun]:
    """The runs that ended well, from files of `run --json` results or folders of them."""
    files = [file for path in paths for file in (sorted(path.glob("*.json*")) if path.is_dir() else [path])]
    rows = [row for file in files for row in read_rows(file, {"calls": ()})]
    runs = [_baseline_run(row) for row in rows if row.text("status", "ok") == "ok"]
    if paths and not runs:
        raise InputError("--baseline holds no run that ended well; save some with pointsman run --json")
    return runs


def _baseline_run(row: Row) -> BaselineRun:
    listed = row.fields.get("calls")
    calls = [row.nested("a call", call) for call in listed] if isinstance(listed, list) else []
    if not (calls := [call for call in calls if call.text("phase", "") != "profiler"]):
        raise row.error("this is not the result of a run that called a model; save one with pointsman run --json")
    end = max(call.number("started_at") + call.number("seconds") for call in calls)
    tokens = sum(call.number("input_tokens") + call.number("output_tokens") for call in calls)
    run = BaselineRun(tokens, end - min(call.number("started_at") for call in calls))
    if min(run.tokens, run.seconds) <= 0:
        raise row.error("this run used no tokens or no time, so nothing can be compared with it")
    return run


def with_routing(project: Project, **routing: Any) -> Project:
    """The project with these `execution_routing` settings. Naming a model or a profiler asks for hybrid routing."""
    if routing.get("model") or routing.get("profiler"):
        routing["strategy"] = routing.get("strategy") or "hybrid"
    changes = {name: value for name, value in routing.items() if value is not None}
    config = merge_config(project.config, {"execution_routing": changes} if changes else {})
    settings, project = config.execution_routing, replace(project, config=config)
    if config.defaults.model is not None:
        return with_defaults(project)
    if settings.strategy == "hybrid" and settings.profiler is None:
        return with_defaults(project, routing.get("model"))
    # No model will be called, but the roster must name one for each agent.
    return replace(with_defaults(project, "openai:unset"), notes=[])


async def route_goals(
    project: Project,
    goals: Sequence[LabelledGoal],
    on_progress: Callable[[int, int, str], None],
    *,
    max_tokens: int | None = None,
    max_cost: float | None = None,
) -> list[RoutedGoal]:
    """Routes one goal at a time, so that each latency is its own. The caps cover all the goals together."""
    routed: list[RoutedGoal] = []
    caps: dict[str, Any] = {"max_tokens": max_tokens, "max_cost": max_cost}
    started = 0.0

    def start_clock(event: Event) -> None:
        nonlocal started
        if isinstance(event, RunStarted):
            started = time.perf_counter()

    async with Orchestrator(project) as orchestrator:
        for goal in goals:
            refusal = None
            try:
                result = await orchestrator.route(orchestrator.agents, goal.goal, on_event=start_clock, **caps)
            except RoutingError as error:
                assert isinstance(error.result, Result)
                result, refusal = error.result, error
            seconds = time.perf_counter() - started
            if result.error and not refusal:
                spent = result.status == "budget_exhausted"
                why = "the budget is spent; raise it or use fewer goals" if spent else result.error.message
                raise EvaluationStopped(result.error.code, f"stopped after {len(routed)} of {len(goals)} goals: {why}")
            caps = result.usage.remaining(**caps)
            routed.append(_routed_goal(goal, result, refusal, seconds))
            on_progress(len(routed), len(goals), "goals routed")
    return routed


def _routed_goal(goal: LabelledGoal, result: Result, refusal: RoutingError | None, seconds: float) -> RoutedGoal:
    decision, assessment = result.routing_decision, result.semantic_routing_assessment
    routed: Route = "stopped" if refusal or decision is None else decision.mode
    profile_fault = assessment.fallback_code if assessment else None
    router_fault = decision.fallback_code if decision else refusal.code if refusal else None
    return RoutedGoal(
        goal,
        routed,
        [str(refusal)] if refusal or decision is None else decision.reasons,
        seconds,
        result.usage.tokens,
        result.usage.cost,
        profiled=assessment is not None,
        profile_fault=profile_fault,
        router_fault=None if router_fault == profile_fault else router_fault,
    )
