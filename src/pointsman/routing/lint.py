"""Finds rules that can never match, or that likely do what nobody meant."""

from collections.abc import Collection, Iterator, Sequence
from typing import get_args

from pointsman.config.schema import CALLER, COORDINATOR, Match, Rule
from pointsman.core.calls import RulePhase
from pointsman.core.errors import did_you_mean
from pointsman.routing.governance import role_tasks
from pointsman.routing.graph import build_graph
from pointsman.routing.model_router import NoModelError
from pointsman.routing.rules import TASK_PHASES, CallFacts, RuleIndex, conditions, describe_match
from pointsman.routing.run_spec import RunSpec

_TASK_FIELDS = ("task_role", "task_priority", "leaf", "has_dependencies")
# Those who call through `complete` or the gateway, where a client may also give any name of its own.
_CLIENTS = (CALLER, "claude-code", "codex", "opencode")
_CLIENT_PHASES = ("direct", "background")


def rule_warnings(spec: RunSpec) -> list[str]:
    """What `explain` and `run` say of the rules before any call."""
    dead = dead_rules(spec.config.model_routing.rules, spec.models.rules, spec.agents)
    return [*(why for _, why in dead), *_gates_routed_as_leaves(spec)]


def dead_rules(rules: Sequence[Rule], index: RuleIndex, agents: Collection[str]) -> Iterator[tuple[int, str]]:
    """Each rule that no call can reach, with a sentence that says why."""
    for position, rule in enumerate(rules):
        if why := _why_dead(position, rule.match, index, agents):
            yield position, f"rule {position} ({describe_match(rule.match)}) can never match: {why}"


def _gates_routed_as_leaves(spec: RunSpec) -> Iterator[str]:
    """Work that a gate judges is no leaf, so a rule that was meant for the last step of work gets the review."""
    declared = spec.topology.gates and not spec.topology.mode
    graph = build_graph(role_tasks(spec.topology, spec.goal), spec.agents) if declared else spec.graph
    for gate in (node for node in graph if node.gate and node.leaf):
        try:
            route = spec.models.route(CallFacts.of("worker", gate.assignee, gate), spec.agents[gate.assignee])
        except NoModelError:
            continue
        match = None if route.rule is None else spec.config.model_routing.rules[route.rule].match
        if match and match.leaf and match.agent is None and match.task_role is None:
            yield (
                f"rule {route.rule} ({describe_match(match)}) gives {route.targets[0].name} to the gate "
                f'"{gate.title}", and not to the work that it reviews, since only the gate is a leaf; '
                f'put a rule with match = {{ agent = "{gate.assignee}" }} before it'
            )


def _why_dead(position: int, match: Match, index: RuleIndex, agents: Collection[str]) -> str | None:
    if match.agent not in (None, COORDINATOR, *_CLIENTS, *agents) and match.phase not in _CLIENT_PHASES:
        return f'it names the unknown agent "{match.agent}"; {did_you_mean(str(match.agent), (*agents, *_CLIENTS))}'
    task_fields = [name for name in conditions(match) if name in _TASK_FIELDS]
    if task_fields and match.phase is not None and match.phase not in TASK_PHASES:
        return f"{task_fields[0]} is a task field, and the {match.phase} phase has no task"
    winners: set[int] = set()
    for facts in _calls_matching(match, index, agents):
        if (winner := index.first_match(facts)) is None or winner >= position:
            return None
        winners.add(winner)
    if not winners:
        return f'"{match.agent}" makes no such call'
    return f"it is shadowed by {', '.join(f'rule {each}' for each in sorted(winners)[:6])}; move it up or remove it"


def _calls_matching(match: Match, index: RuleIndex, agents: Collection[str]) -> Iterator[CallFacts]:
    wanted = [(name, value) for name, value in conditions(match).items() if name in _TASK_FIELDS]
    for phase in (match.phase,) if match.phase else get_args(RulePhase):
        callers = _callers(phase, match.agent, agents)
        for agent in callers if match.agent is None else [match.agent] if match.agent in callers else ():
            calls = [CallFacts(phase, agent)] if phase != "worker" else []
            if phase in TASK_PHASES and agent in agents:
                calls += index.task_calls(phase, agent, [match.task_role])
            for facts in calls:
                if all(getattr(facts, name) == value for name, value in wanted):
                    yield facts._replace(model=match.model or "", labels=match.labels or {})


def _callers(phase: RulePhase, named: str | None, agents: Collection[str]) -> Collection[str]:
    if phase in ("coordinator", "synthesis"):
        return (COORDINATOR,)
    if phase in _CLIENT_PHASES:
        return (named,) if named and named not in agents else _CLIENTS
    return agents if phase in ("worker", "short-circuit") else (*agents, *_CLIENTS)
