"""Execution routing: the order of precedence, and what a custom router's answer must be."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pointsman.core.decisions import FallbackCode, RoutingDecision
from pointsman.core.tasks import Node
from pointsman.routing.governance import declares_roles, role_tasks
from pointsman.routing.graph import build_graph, pick_agent
from pointsman.routing.work import Work

SINGLE_TASK = "answer"


class RouterFault(Exception):
    """A custom router gave no usable decision."""

    def __init__(self, code: FallbackCode, message: str) -> None:
        super().__init__(message)
        self.code = code


def decide_unaided(work: Work) -> RoutingDecision | None:
    """The decision, unless it is a custom router's to make. Hybrid routing may still turn a Single into a Team."""
    choices = work.choices
    if work.kind == "tasks":
        decision = RoutingDecision("team", ["The caller gave the task graph."], source="override")
    elif work.kind == "agent":
        decision = RoutingDecision("single", ["The caller chose the agent."], source="override")
    elif choices.mode:
        decision = RoutingDecision(choices.mode, [f"The caller set the mode to {choices.mode}."], source="override")
    elif degrades(work):
        reason = "The roles are only preferred, and the policy under a budget is to degrade to one agent."
        decision = RoutingDecision("single", [reason], source="policy")
    elif declares_roles(choices):
        roles = ", ".join(choices.required_order or choices.required_roles)
        reason = f"The caller declared the {choices.governance_intent} roles {roles}."
        decision = RoutingDecision("team", [reason], source="declared")
    elif choices.plan_only:
        decision = RoutingDecision("team", ["A plan was asked for, so no router is consulted."], source="policy")
    elif work.config.execution_routing.router is not None:
        return None
    else:
        decision = _deterministic(work)
    return with_agent(decision, work)


def degrades(work: Work) -> bool:
    choices = work.choices
    preferred = choices.governance_intent == "preferred" and not choices.mode
    return preferred and choices.preferred_under_budget == "degrade" and work.config.budget.capped


def wants_profile(decision: RoutingDecision, work: Work) -> bool:
    """Only a default or fallback Single is profiled; a custom router's valid decision is final."""
    settings = work.config.execution_routing
    by_default = decision.source == "router" and (settings.router is None or decision.status == "fallback")
    return settings.strategy == "hybrid" and decision.mode == "single" and by_default


def checked(answer: Any, version: str, work: Work) -> RoutingDecision:
    """A custom router's answer as a decision, or a RouterFault. Only the router's own four fields are read."""

    def read(name: str) -> Any:
        return answer.get(name) if isinstance(answer, Mapping) else getattr(answer, name, None)

    mode, reasons, confidence = read("mode"), read("reasons"), read("confidence")
    if mode not in ("single", "team"):
        raise RouterFault("invalid-decision", 'its mode is not "single" or "team"')
    if not isinstance(reasons, list | tuple) or not all(isinstance(reason, str) for reason in reasons):
        raise RouterFault("invalid-decision", "its reasons are not a list of strings")
    if confidence is not None and (type(confidence) is bool or not _is_fraction(confidence)):
        raise RouterFault("invalid-decision", "its confidence is not between 0 and 1")
    if (read("router_version") or read("routerVersion")) != version:
        raise RouterFault("invalid-decision", "its router_version is not the router's version")
    return with_agent(RoutingDecision(mode, list(reasons), version, confidence), work)


def fallback_decision(fault: RouterFault, version: str | None, work: Work) -> RoutingDecision:
    decision = _deterministic(work)
    reasons = [*decision.reasons, f"The custom router was passed over: {fault}."]
    marked = replace(
        decision, reasons=reasons, status="fallback", requested_router_version=version, fallback_code=fault.code
    )
    return with_agent(marked, work)


def with_agent(decision: RoutingDecision, work: Work) -> RoutingDecision:
    if decision.mode == "team":
        return decision
    agent, reason = pick_agent(work.goal, work.team)
    return replace(decision, agent=agent.name, agent_reason=reason)


def is_planned(decision: RoutingDecision, work: Work) -> bool:
    """Whether the coordinator plans the graph, and so also synthesises the answer."""
    return decision.mode == "team" and decision.source != "declared" and work.kind == "team"


def fixed_graph(decision: RoutingDecision, work: Work) -> tuple[Node, ...] | None:
    """The graph that the decision implies, or None if the coordinator must plan one."""
    if decision.agent is not None:
        return (Node(SINGLE_TASK, " ".join(work.goal[:200].split())[:60] or SINGLE_TASK, decision.agent),)
    if decision.source == "declared":
        return build_graph(role_tasks(work.choices, work.goal), work.agents)
    return work.graph or None


def flags_for(work: Work, consequential: bool) -> tuple[str, ...]:
    """`consequential` says whether any agent is granted such a tool."""
    intent = work.choices.governance_intent
    raised = {
        "governance-overridden": intent == "required" and work.choices.mode is not None,
        "review-skipped-due-to-budget": degrades(work),
        "consequential-no-independence": consequential and intent is None and work.kind != "tasks",
    }
    return tuple(flag for flag, applies in raised.items() if applies)


def _deterministic(work: Work) -> RoutingDecision:
    from pointsman.routing.deterministic import DeterministicRouter

    return DeterministicRouter().decide(work.context)


def _is_fraction(value: object) -> bool:
    return isinstance(value, int | float) and 0 <= value <= 1
