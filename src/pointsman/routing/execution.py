"""Execution routing: the order of precedence, and what a custom router's answer must be."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pointsman.core.decisions import FallbackCode, RoutingDecision
from pointsman.core.tasks import TaskNode
from pointsman.routing.governance import declares_roles, role_tasks
from pointsman.routing.graph import build_graph, pick_agent
from pointsman.routing.run_spec import RunSpec

SINGLE_TASK = "answer"


class RouterError(Exception):
    """A custom router gave no usable decision."""

    def __init__(self, code: FallbackCode, message: str) -> None:
        super().__init__(message)
        self.code = code


def decide_builtin(spec: RunSpec) -> RoutingDecision | None:
    """The decision, unless it is a custom router's to make. Hybrid routing may still turn a Single into a Team."""
    topology = spec.topology
    if spec.kind == "tasks":
        decision = RoutingDecision("team", ["The caller gave the task graph."], source="override")
    elif spec.kind in ("agent", "complete"):
        decision = RoutingDecision("single", ["The caller chose the agent."], source="override")
    elif topology.mode:
        decision = RoutingDecision(topology.mode, [f"The caller set the mode to {topology.mode}."], source="override")
    elif degrades(spec):
        reason = "The roles are only preferred, and the policy under a budget is to degrade to one agent."
        decision = RoutingDecision("single", [reason], source="policy")
    elif declares_roles(topology):
        roles = ", ".join(topology.required_order or topology.required_roles)
        reason = f"The caller declared the {topology.governance_intent} roles {roles}."
        decision = RoutingDecision("team", [reason], source="declared")
    elif topology.plan_only:
        decision = RoutingDecision("team", ["A plan was asked for, so no router is consulted."], source="policy")
    elif spec.config.execution_routing.router is not None:
        return None
    else:
        decision = _deterministic(spec)
    return with_agent(decision, spec)


def degrades(spec: RunSpec) -> bool:
    topology = spec.topology
    preferred = topology.governance_intent == "preferred" and not topology.mode
    return preferred and topology.preferred_under_budget == "degrade" and spec.config.budget.capped


def wants_profile(decision: RoutingDecision, spec: RunSpec, consequential: bool | None = None) -> bool:
    """Whether hybrid routing profiles the goal. A custom router's valid decision is final.

    The heuristic's Team is profiled too if it may need a declaration, or asking for a review would lift that check.
    `consequential` says whether such a tool is granted; before the tools are loaded, any tool may be one.
    """
    settings = spec.config.execution_routing
    by_default = decision.source == "router" and (settings.router is None or decision.status == "fallback")
    if settings.strategy != "hybrid" or not by_default:
        return False
    if decision.mode == "single":
        return True
    if consequential is None:
        consequential = any(agent.tools for agent in spec.team)
    if spec.topology.governance_intent is not None or not (consequential or count_boundaries(spec) > 1):
        return False
    from pointsman.routing.goals.reading import Reading
    from pointsman.routing.goals.rules import exact_rule

    return exact_rule(Reading(spec.goal)) is None


def count_boundaries(spec: RunSpec) -> int:
    return len({agent.permission_boundary for agent in spec.team} - {None})


def validate_decision(answer: Any, version: str, spec: RunSpec) -> RoutingDecision:
    """A custom router's answer as a decision, or a RouterFault. Only the router's own four fields are read."""

    def read(name: str) -> Any:
        return answer.get(name) if isinstance(answer, Mapping) else getattr(answer, name, None)

    mode, reasons, confidence = read("mode"), read("reasons"), read("confidence")
    if mode not in ("single", "team"):
        raise RouterError("invalid-decision", 'its mode is not "single" or "team"')
    if not isinstance(reasons, list | tuple) or not all(isinstance(reason, str) for reason in reasons):
        raise RouterError("invalid-decision", "its reasons are not a list of strings")
    if confidence is not None and (type(confidence) is bool or not _is_fraction(confidence)):
        raise RouterError("invalid-decision", "its confidence is not between 0 and 1")
    if (read("router_version") or read("routerVersion")) != version:
        raise RouterError("invalid-decision", "its router_version is not the router's version")
    return with_agent(RoutingDecision(mode, list(reasons), version, confidence), spec)


def fallback_decision(fault: RouterError, version: str | None, spec: RunSpec) -> RoutingDecision:
    decision = _deterministic(spec)
    reasons = [*decision.reasons, f"The custom router was passed over: {fault}."]
    marked = replace(
        decision, reasons=reasons, status="fallback", requested_router_version=version, fallback_code=fault.code
    )
    return with_agent(marked, spec)


def with_agent(decision: RoutingDecision, spec: RunSpec) -> RoutingDecision:
    if decision.mode == "team":
        return decision
    agent, reason = pick_agent(spec.goal, spec.team)
    return replace(decision, agent=agent.name, agent_reason=reason)


def is_planned(decision: RoutingDecision, spec: RunSpec) -> bool:
    """Whether the coordinator plans the graph, and so also synthesises the answer."""
    return decision.mode == "team" and decision.source != "declared" and spec.kind == "team"


def fixed_graph(decision: RoutingDecision, spec: RunSpec) -> tuple[TaskNode, ...] | None:
    """The graph that the decision implies, or None if the coordinator must plan one."""
    if decision.agent is not None:
        return (TaskNode(SINGLE_TASK, " ".join(spec.goal[:200].split())[:60] or SINGLE_TASK, decision.agent),)
    if decision.source == "declared":
        return build_graph(role_tasks(spec.topology, spec.goal), spec.agents)
    return spec.graph or None


def flags_for(spec: RunSpec, consequential: bool) -> tuple[str, ...]:
    """`consequential` says whether any agent is granted such a tool."""
    intent = spec.topology.governance_intent
    raised = {
        "governance-overridden": intent == "required" and spec.topology.mode is not None,
        "review-skipped-due-to-budget": degrades(spec),
        "consequential-no-independence": consequential and intent is None and spec.kind != "tasks",
    }
    return tuple(flag for flag, applies in raised.items() if applies)


def _deterministic(spec: RunSpec) -> RoutingDecision:
    from pointsman.routing.deterministic import DeterministicRouter

    return DeterministicRouter().decide(spec.context)


def _is_fraction(value: object) -> bool:
    return isinstance(value, int | float) and 0 <= value <= 1
