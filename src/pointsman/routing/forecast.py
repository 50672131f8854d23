"""The calls that a run may make, worked out before it makes any."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from pointsman.config.model import COORDINATOR, DELEGATE_TOOL
from pointsman.core.calls import Phase, RulePhase
from pointsman.core.decisions import RoutingDecision
from pointsman.core.plain import as_json
from pointsman.core.routes import CallRoute
from pointsman.core.tasks import Node
from pointsman.routing.execution import SINGLE_TASK, fixed_graph, wants_profile
from pointsman.routing.rules import CallFacts
from pointsman.routing.work import Work


@dataclass(frozen=True, slots=True)
class Forecast:
    phase: Phase
    agent: str
    task: str | None
    route: CallRoute

    def to_dict(self) -> dict[str, Any]:
        first, *backups = self.route.targets
        return {
            "phase": self.phase,
            "agent": self.agent,
            "task": self.task,
            "rule": self.route.rule,
            "reason": self.route.reason,
            "endpoint": first.endpoint.name,
            "provider": first.endpoint.provider,
            "model": first.model,
            "fallback": [{"endpoint": each.endpoint.name, "model": each.model} for each in backups],
            "escalate": [{"endpoint": each.endpoint.name, "model": each.model} for each in self.route.escalations],
            "learned": as_json(self.route.learned),
        }


def subject_of(task: Node, goal: str) -> str:
    """The text by which a learned router judges a task."""
    return task.description or (goal if task.id == SINGLE_TASK and goal else task.title)


def forecast(work: Work, decision: RoutingDecision) -> list[Forecast]:
    """The calls under this decision. Before there is a plan, each agent has a row for each rule that may apply."""
    calls = list(profiler_calls(work)) if wants_profile(decision, work) else []
    graph = fixed_graph(decision, work)
    if graph is None:
        return [*calls, *team_calls(work)]
    return calls if work.choices.plan_only else [*calls, *_graph_calls(work, graph, single=decision.mode == "single")]


def reachable(work: Work, decision: RoutingDecision | None) -> list[Forecast]:
    """Every call that the run could make. With no decision yet, or one that a profile may change, that is both ways."""
    if decision is None:
        singles = [call for agent in work.agents for call in single_calls(work, agent)]
        hybrid = work.config.execution_routing.strategy == "hybrid"
        return [*(profiler_calls(work) if hybrid else ()), *singles, *team_calls(work)]
    return [*forecast(work, decision), *(team_calls(work) if wants_profile(decision, work) else ())]


def single_calls(work: Work, agent: str) -> Iterator[Forecast]:
    return _graph_calls(work, [Node(SINGLE_TASK, "", agent)], single=True)


def team_calls(work: Work) -> Iterator[Forecast]:
    yield _coordinator_call(work, "coordinator")
    if work.choices.plan_only:
        return
    yield from _unplanned(work, "worker", list(work.agents))
    yield from _unplanned(work, "delegated", _delegates(work, list(work.agents)))
    yield _coordinator_call(work, "synthesis")


def profiler_calls(work: Work) -> Iterator[Forecast]:
    if work.config.execution_routing.profiler is None:
        used = [call for agent in work.agents for call in single_calls(work, agent)]
        used += _unplanned(work, "worker", list(work.agents))
        route = work.models.profiler_route([call.route.targets[0].endpoint for call in used])
        yield Forecast("profiler", "profiler", None, route)


def _coordinator_call(work: Work, phase: RulePhase) -> Forecast:
    route = work.models.route(CallFacts(phase, COORDINATOR), work.config.coordinator, work.goal or None)
    return Forecast(phase, COORDINATOR, None, route)


def _graph_calls(work: Work, graph: Sequence[Node], *, single: bool) -> Iterator[Forecast]:
    phase: RulePhase = "short-circuit" if single else "worker"
    delegates = {name: _delegates(work, [name]) for name in {node.assignee for node in graph}}
    for node in graph:
        facts = CallFacts.of(phase, node.assignee, node)
        route = work.models.route(facts, work.agents[node.assignee], subject_of(node, work.goal) or None)
        yield Forecast(phase, node.assignee, node.id, route)
        for name in delegates[node.assignee]:
            facts = CallFacts.of("delegated", name, None if single else node)
            yield Forecast("delegated", name, node.id, work.models.route(facts, work.agents[name]))


def _unplanned(work: Work, phase: RulePhase, agents: Sequence[str]) -> Iterator[Forecast]:
    for name in agents:
        routes = (work.models.route(facts, work.agents[name]) for facts in work.models.rules.task_calls(phase, name))
        for route in {route.rule: route for route in routes}.values():
            yield Forecast(phase, name, None, route)


def _delegates(work: Work, callers: Sequence[str]) -> list[str]:
    """The agents that these can hand work to."""
    delegating = [name for name in callers if DELEGATE_TOOL in work.agents[name].tools]
    return [name for name in work.agents if delegating and delegating != [name]]
