"""A run's routing decision, calls, pending approvals and status, as lines of text."""

import json
from collections.abc import Iterator, Sequence

from pointsman.cli.output import counted, dollars, one_line, table
from pointsman.core.calls import CallRecord
from pointsman.core.decisions import RoutingDecision
from pointsman.core.events import ApprovalRequested
from pointsman.core.results import Result, RunUsage

_STATUS = {
    "ok": "Done",
    "planned": "Planned",
    "failed": "Failed",
    "budget_exhausted": "Budget exhausted",
    "cancelled": "Cancelled",
    "awaiting_approval": "Waiting for approval",
}
_FLAGS = {
    "budget-exceeded": "a server counted more input than was reserved",
    "consequential-no-independence": "a tool can act, and no --governance is declared",
    "governance-overridden": "--mode won over the required roles",
    "review-skipped-due-to-budget": "one agent ran in place of the preferred roles",
}


def route_lines(decision: RoutingDecision) -> Iterator[str]:
    by = decision.router_version or decision.source
    yield one_line(f"Route: {decision.mode}{f', {decision.agent}' if decision.agent else ''} ({by})")
    for reason in (*decision.reasons, *filter(None, [decision.agent_reason])):
        yield f"  {one_line(reason, 400)}"


def usage_text(usage: RunUsage) -> str:
    about = "about " if usage.estimated else ""
    return f"{about}{usage.input_tokens:,} in + {usage.output_tokens:,} out tokens, {dollars(usage.cost)}"


def call_lines(calls: Sequence[CallRecord]) -> list[str]:
    """The calls, grouped by phase, model and the reason for that model."""
    groups: dict[tuple[str, str, str], list[CallRecord]] = {}
    for call in calls:
        why = call.reason if call.via in ("route", "retry") else f"{call.via}; {call.reason}"
        groups.setdefault((call.phase, f"{call.endpoint}:{call.model}", why), []).append(call)
    rows = []
    for (phase, model, why), group in groups.items():
        failed = sum(call.outcome != "ok" for call in group)
        count = counted(len(group), "call") + (f" ({failed:,} failed)" if failed else "")
        usage = RunUsage.of(group)
        rows.append((phase, model, count, f"{usage.tokens:,} tokens", dollars(usage.cost), why))
    return table(rows, indent=2)


def approval_lines(request: ApprovalRequested) -> Iterator[str]:
    """The arguments are shown whole, as JSON, so that nothing in them is hidden from the person who decides."""
    began = " It began earlier and may have taken effect." if request.interrupted else ""
    yield one_line(f"[{request.id}] {request.agent} asks to run {request.tool}.{began}")
    for name, value in request.arguments.items():
        yield f"  {one_line(name)}: {json.dumps(value, ensure_ascii=False)}"


def summary_lines(result: Result, *, recorded: bool = True) -> Iterator[str]:
    """Usage by model, the status, and what to do next."""
    yield from call_lines(result.calls)
    yield f"{_STATUS[result.status]}: {counted(len(result.calls), 'call')}, {usage_text(result.usage)}."
    if result.governance.conclusion != "not-applicable":
        reason = f" ({result.governance.reason})" if result.governance.reason else ""
        yield f"Governance: {result.governance.conclusion}{reason}"
    for flag in result.flags:
        yield one_line(f"Flag {flag}: {_FLAGS[flag]}." if flag in _FLAGS else f"Flag {flag}")
    for request in result.pending_approvals:
        yield from approval_lines(request)
    if result.error and result.status != "awaiting_approval":
        yield one_line(f"error: {result.error.message} [{result.error.code}]", 2000)
    if recorded:
        yield _next_step(result)


def _next_step(result: Result) -> str:
    run = result.run_id
    match result.status:
        case "awaiting_approval":
            return f"Decide with: pointsman approve {run} [ID], or pointsman deny {run} [ID]"
        case "budget_exhausted":
            return f"Go on with: pointsman resume {run} --max-tokens N or --max-cost USD"
        case "cancelled":
            return f"Go on with: pointsman resume {run}"
        case "failed" if result.error and not result.error.code.startswith(("GATE_", "ROUTING_DECL")):
            return f"Try again with: pointsman resume {run} --retry-failed"
        case _:
            return f"Recorded as {run}; see it with: pointsman report {run}"
