"""A run's routing decision, calls, pending approvals and status, as lines of text."""

import json
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from pointsman.cli.output import counted, dollars, one_line, table
from pointsman.core.calls import CallRecord
from pointsman.core.decisions import RoutingDecision
from pointsman.core.events import ApprovalRequested, Event, RunStarted
from pointsman.core.results import Result, RunUsage, ToolCallRecord, total_cost
from pointsman.records.savings import charges, saving

_MOST_TOOL_CALLS = 40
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
    "compacted": "the conversation was shortened to fit the model's window",
    "team-changed": "the run went on with a team that differs from its first",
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
    changes = Counter(change for call in calls for change in call.changes).most_common(10)
    return table(rows, indent=2) + [f"  Changed in {counted(n, 'call')}: {one_line(what, 200)}" for what, n in changes]


def tool_lines(calls: Sequence[ToolCallRecord], began: float) -> Iterator[str]:
    """Each call with its start after `began`, its length, and its error or else its arguments."""
    # Of many calls, those that went wrong are the ones to see.
    shown = sorted(sorted(range(len(calls)), key=lambda index: calls[index].output is not None)[:_MOST_TOOL_CALLS])
    rows = []
    for call in (calls[index] for index in shown):
        outcome = "error" if call.error is not None else "unfinished" if call.output is None else "ok"
        start = "-" if call.started_at is None else f"+{call.started_at - began:.1f} s"
        length = f"{call.seconds:.1f} s" if call.seconds >= 1 else f"{call.seconds * 1000:.0f} ms"
        detail = (
            one_line(call.error, 300) if call.error else one_line(json.dumps(call.arguments, ensure_ascii=False), 80)
        )
        rows.append((start, one_line(call.agent, 30), one_line(call.tool, 40), outcome, length, detail))
    yield from table(rows, indent=2)
    if len(shown) < len(calls):
        yield f"  and {len(calls) - len(shown):,} more; --json lists them all"


def saving_text(saved: float, cost: float) -> str:
    baseline = cost + saved
    share = f" ({abs(saved) / baseline:.0%})" if baseline > 0 else ""
    verb = f"saved {dollars(saved)}" if saved >= 0 else f"cost an extra {dollars(-saved)}"
    return f"Rules {verb}{share}, against {dollars(baseline)} with no rules."


def saving_lines(events: Iterable[Event]) -> list[str]:
    """What one run's rules saved, if they moved a call and that is known."""
    found = saving(events)
    return [saving_text(found.amount, found.baseline - found.amount)] if found and found.model else []


def session_lines(events: Iterable[Event]) -> list[str]:
    """The spend of one run, or of several one after another: by phase and model, the cache's share and the saving."""
    runs: list[list[Event]] = []
    for event in events:
        if isinstance(event, RunStarted):
            runs.append([])
        runs[-1].append(event)
    calls = [charge.call for run in runs for charge in charges(run)]
    usage, savings = RunUsage.of(calls), [saving(run) for run in runs]
    lines = [*call_lines(calls), f"Total: {counted(len(calls), 'call')}, {usage_text(usage)}."]
    if usage.input_tokens:
        lines.append(f"{usage.cache_read_tokens / usage.input_tokens:.0%} of the input came from the prompt cache.")
    saved = total_cost(each.amount if each else None for each in savings)
    if saved is not None and any(each and each.model for each in savings):
        lines.append(saving_text(saved, usage.cost or 0.0))
    return lines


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
        yield next_step(result)


def next_step(result: Result) -> str:
    run = shlex.quote(result.run_id)
    match result.status:
        case "awaiting_approval":
            return f"Decide with: pointsman approve {run} [ID], or pointsman deny {run} [ID]"
        case "budget_exhausted" if result.error and "quota" in result.error.message:
            return f"Once the quota has room, go on with: pointsman resume {run}"
        case "budget_exhausted":
            return f"Go on with: pointsman resume {run} --max-tokens N or --max-cost USD"
        case "cancelled":
            return f"Go on with: pointsman resume {run}"
        case "failed" if result.error and not result.error.code.startswith(("GATE_", "ROUTING_DECL", "RECORD_")):
            return f"Try again with: pointsman resume {run} --retry-failed"
        case _:
            return f"Recorded as {run}; see it with: pointsman report {run}"
