"""The calls that a run may make, worked out before it makes any."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from pointsman.config.schema import COORDINATOR, DELEGATE_TOOL
from pointsman.core.calls import Phase, RulePhase
from pointsman.core.decisions import RoutingDecision
from pointsman.core.endpoints import CallRoute, Target
from pointsman.core.serialization import as_json
from pointsman.core.tasks import TaskNode
from pointsman.routing.execution import SINGLE_TASK, fixed_graph, wants_profile
from pointsman.routing.rules import CallFacts
from pointsman.routing.run_spec import RunSpec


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


def routing_text_of(task: TaskNode, goal: str) -> str:
    """The text by which a learned router judges a task."""
    return task.description or (goal if task.id == SINGLE_TASK and goal else task.title)


def forecast(spec: RunSpec, decision: RoutingDecision) -> list[Forecast]:
    """The calls under this decision. Before there is a plan, each agent has a row for each rule that may apply."""
    calls = list(profiler_calls(spec)) if wants_profile(decision, spec) else []
    graph = fixed_graph(decision, spec)
    if graph is None:
        return [*calls, *team_calls(spec)]
    return calls if spec.topology.plan_only else [*calls, *_graph_calls(spec, graph, single=decision.mode == "single")]


def reachable(spec: RunSpec, decision: RoutingDecision | None) -> list[Forecast]:
    """Every call that the run could make."""
    calls = _work_calls(spec, decision)
    if any(rule.match.phase == "compaction" for rule in spec.config.model_routing.rules):
        for name in dict.fromkeys(call.agent for call in calls if call.phase != "profiler"):
            if route := spec.models.compaction_route(name, spec.agents.get(name, spec.config.coordinator)):
                calls.append(Forecast("compaction", name, None, route))
    return calls


def _work_calls(spec: RunSpec, decision: RoutingDecision | None) -> list[Forecast]:
    """With no decision yet, or one that a profile may change, these are the calls of both topologies."""
    if spec.kind == "complete":
        [caller] = spec.team
        return [Forecast("direct", caller.name, None, spec.models.route(CallFacts("direct", caller.name), caller))]
    profiled = wants_profile(decision, spec) if decision else spec.config.execution_routing.strategy == "hybrid"
    if spec.route_only:
        return list(profiler_calls(spec)) if profiled else []
    if decision is None:
        singles = [call for agent in spec.agents for call in single_calls(spec, agent)]
        return [*(profiler_calls(spec) if profiled else ()), *singles, *team_calls(spec)]
    return [*forecast(spec, decision), *(team_calls(spec) if profiled else ())]


def targets_of(calls: Sequence[Forecast]) -> list[Target]:
    return list({id(target): target for call in calls for target in call.route.reachable}.values())


def single_calls(spec: RunSpec, agent: str) -> Iterator[Forecast]:
    return _graph_calls(spec, [TaskNode(SINGLE_TASK, "", agent)], single=True)


def team_calls(spec: RunSpec) -> Iterator[Forecast]:
    yield _coordinator_call(spec, "coordinator")
    if spec.topology.plan_only:
        return
    yield from _unplanned(spec, "worker", list(spec.agents))
    yield from _unplanned(spec, "delegated", _delegates(spec, list(spec.agents)))
    yield _coordinator_call(spec, "synthesis")


def profiler_calls(spec: RunSpec) -> Iterator[Forecast]:
    if spec.config.execution_routing.profiler is None:
        used = [call for agent in spec.agents for call in single_calls(spec, agent)]
        used += _unplanned(spec, "worker", list(spec.agents))
        route = spec.models.profiler_route([call.route.targets[0].endpoint for call in used])
        yield Forecast("profiler", "profiler", None, route)


def _coordinator_call(spec: RunSpec, phase: RulePhase) -> Forecast:
    route = spec.models.route(CallFacts(phase, COORDINATOR), spec.config.coordinator, spec.goal or None)
    return Forecast(phase, COORDINATOR, None, route)


def _graph_calls(spec: RunSpec, graph: Sequence[TaskNode], *, single: bool) -> Iterator[Forecast]:
    phase: RulePhase = "short-circuit" if single else "worker"
    delegates = {name: _delegates(spec, [name]) for name in {node.assignee for node in graph}}
    for node in graph:
        facts = CallFacts.of(phase, node.assignee, node)
        route = spec.models.route(facts, spec.agents[node.assignee], routing_text_of(node, spec.goal) or None)
        yield Forecast(phase, node.assignee, node.id, route)
        for name in delegates[node.assignee]:
            facts = CallFacts.of("delegated", name, None if single else node)
            yield Forecast("delegated", name, node.id, spec.models.route(facts, spec.agents[name]))


def _unplanned(spec: RunSpec, phase: RulePhase, agents: Sequence[str]) -> Iterator[Forecast]:
    for name in agents:
        routes = (spec.models.route(facts, spec.agents[name]) for facts in spec.models.rules.task_calls(phase, name))
        for route in {route.rule: route for route in routes}.values():
            yield Forecast(phase, name, None, route)


def _delegates(spec: RunSpec, callers: Sequence[str]) -> list[str]:
    """The agents that these can hand work to."""
    delegating = [name for name in callers if DELEGATE_TOOL in spec.agents[name].tools]
    return [name for name in spec.agents if delegating and delegating != [name]]
