"""Routes labelled goals exactly as a run would, and runs no worker."""

import time
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace
from typing import Any

from pointsman.api.defaults import with_defaults
from pointsman.api.orchestrator import Orchestrator
from pointsman.config.options import merge_config
from pointsman.config.project import Project
from pointsman.core.errors import PointsmanError, RoutingError
from pointsman.core.events import Event, RunStarted
from pointsman.core.results import Result
from pointsman.learning.gates import Decided, Goal, Routed


class EvaluationStopped(PointsmanError):
    """The goals were not all routed, so the gates cannot be judged."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


def under_test(project: Project, **routing: Any) -> Project:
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
    orchestrator: Orchestrator, goals: Sequence[Goal], *, max_tokens: int | None = None, max_cost: float | None = None
) -> AsyncIterator[Decided]:
    """One goal at a time, so that each wait is its own. The caps cover all the goals together."""
    tokens, cost, started = max_tokens, max_cost, 0.0

    def start_clock(event: Event) -> None:
        nonlocal started
        if isinstance(event, RunStarted):
            started = time.perf_counter()

    for done, goal in enumerate(goals):
        refusal = None
        try:
            result = await orchestrator.route(
                orchestrator.agents, goal.goal, max_tokens=tokens, max_cost=cost, on_event=start_clock
            )
        except RoutingError as error:
            assert isinstance(error.result, Result)
            result, refusal = error.result, error
        seconds = time.perf_counter() - started
        if result.error and not refusal:
            spent = result.status == "budget_exhausted"
            why = "the budget is spent; raise it or use fewer goals" if spent else result.error.message
            raise EvaluationStopped(result.error.code, f"stopped after {done} of {len(goals)} goals: {why}")
        tokens = None if tokens is None else max(1, tokens - result.usage.tokens)
        cost = None if cost is None else max(0.0, cost - (result.usage.cost or 0.0))
        yield _decided(goal, result, refusal, seconds)


def _decided(goal: Goal, result: Result, refusal: RoutingError | None, seconds: float) -> Decided:
    decision, assessment = result.routing_decision, result.semantic_routing_assessment
    routed: Routed = "stopped" if refusal or decision is None else decision.mode
    profile_fault = assessment.fallback_code if assessment else None
    router_fault = decision.fallback_code if decision else refusal.code if refusal else None
    return Decided(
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
