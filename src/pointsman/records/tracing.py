"""Exports a run's events as spans that follow OpenTelemetry's GenAI conventions."""

import json
from typing import Any

from opentelemetry.context import get_current
from opentelemetry.trace import Span, SpanKind, StatusCode, Tracer, set_span_in_context

from pointsman.core import events as ev
from pointsman.core.calls import CallRecord
from pointsman.core.messages import Message
from pointsman.core.results import total_cost
from pointsman.core.tasks import ErrorInfo, TaskNode

_PROVIDER_NAMES = {"gemini": "gcp.gemini", "bedrock": "aws.bedrock", "azure": "azure.ai.openai"}
_FINISH_REASONS = {"cut-off": "length", "filtered": "content_filter", "invalid": "error"}

Attributes = dict[str, Any]


class RunSpans:
    """A span for the run, under it one for each task, and under those one for each attempt and each tool use."""

    _started: ev.RunStarted

    def __init__(self, tracer: Tracer, *, content: bool) -> None:
        self._tracer = tracer
        self._content = content
        self._caller = get_current()
        self._run: Span | None = None
        self._routing: Attributes = {}
        self._nodes: dict[str, TaskNode] = {}
        self._task_ids: dict[str, str] = {}
        self._tasks: dict[str, Span] = {}
        self._calls: dict[str, Span] = {}
        self._tools: dict[str, Span] = {}
        self._labels: Attributes = {}
        self._input_tokens = self._output_tokens = 0
        self._cost: float | None = 0.0

    def apply(self, event: ev.Event) -> None:
        match event:
            case ev.TextDelta() | ev.TextWithdrawn():
                pass
            case ev.CallStarted():
                self._start_call(event)
            case ev.CallFinished():
                self._finish_call(event)
            case ev.ToolStarted():
                self._tools[event.key] = self._start_tool(event)
            case ev.ToolFinished():
                span = self._tools.pop(event.key, None) or self._start_tool(event)
                result = {"gen_ai.tool.call.result": event.output} if self._content else {}
                self._end(span, event.at, result, ErrorInfo("tool_error", "") if event.is_error else None)
            case ev.TaskStarted():
                self._start_task(event)
            case ev.TaskFinished() if event.task in self._tasks:
                outcome = {"pointsman.task.status": event.status} | self._output(event.output)
                self._end(self._tasks.pop(event.task), event.at, outcome, event.error)
            case ev.ApprovalRequested():
                asked = {"pointsman.approval.id": event.id, "gen_ai.tool.name": event.tool}
                self._parent(event.task).add_event("pointsman.approval.requested", _exportable(asked), _ns(event.at))
            case ev.ApprovalDecided():
                decided = {"pointsman.approval.id": event.id, "pointsman.approval.approved": event.approved}
                self._parent(None).add_event("pointsman.approval.decided", _exportable(decided), _ns(event.at))
            case ev.RunStarted():
                self._started = event
                self._labels = {f"pointsman.label.{name}": value for name, value in event.labels.items()}
            case ev.Compacted():
                counts = {
                    "pointsman.compaction.summarised": event.summarised,
                    "pointsman.compaction.cleared": event.cleared,
                }
                self._parent(event.task, event.key).add_event("pointsman.compacted", counts, _ns(event.at))
            case ev.RunResumed():
                self._run = self._run or self._start_run(event.at, resumed=True)
            case ev.Routed():
                self._routing = _routing_attributes(event, content=self._content)
            case ev.Planned():
                self._nodes = {node.id: node for node in event.tasks}
                # A title that stands for a missing id is content, so the task's number is shown in its place.
                self._task_ids = {
                    node.id: node.id if self._content or node.id != node.title else f"#{number}"
                    for number, node in enumerate(event.tasks, 1)
                }
            case ev.RunFinished():
                self._finish_run(event)

    def _parent(self, task: str | None, key: str = "") -> Span:
        # The run's span opens late, since only a later event tells a new run from a resumed one.
        self._run = self._run or self._start_run(self._started.at, resumed=False)
        # A delegate's keys are those of the tool use that began it, then ">".
        return self._tools.get(key.rpartition(">")[0]) or self._tasks.get(task or "", self._run)

    def _start_run(self, at: float, *, resumed: bool) -> Span:
        started = self._started
        workflow = started.kind if started.kind in ("complete", "gateway") else f"run_{started.kind}"
        attributes = {
            "gen_ai.operation.name": "invoke_workflow",
            "gen_ai.workflow.name": workflow,
            "pointsman.run.id": started.run_id,
            "pointsman.run.resumed": resumed,
        } | self._labels
        if started.kind != "gateway":
            attributes |= self._input(*started.history, Message("user", started.goal))
        name = f"invoke_workflow {workflow}"
        return self._tracer.start_span(name, self._caller, attributes=_exportable(attributes), start_time=_ns(at))

    def _finish_run(self, event: ev.RunFinished) -> None:
        error = None if event.status == "awaiting_approval" else event.error
        for open_spans in (self._calls, self._tools, self._tasks):
            while open_spans:
                self._end(open_spans.popitem()[1], event.at, {}, error)
        # Totals under gen_ai.usage would be counted twice by a backend that adds up a trace's spans.
        attributes = {
            "pointsman.run.status": event.status,
            "pointsman.run.input_tokens": self._input_tokens,
            "pointsman.run.output_tokens": self._output_tokens,
            "pointsman.run.cost": self._cost,
            "pointsman.governance.conclusion": event.governance.conclusion,
        }
        self._end(self._parent(None), event.at, attributes | self._routing | self._output(event.output), error)

    def _start_task(self, event: ev.TaskStarted) -> None:
        attributes: Attributes = {"pointsman.task.id": self._task_ids.get(event.task)}
        if node := self._nodes.get(event.task):
            before = [self._task_ids.get(name, "") for name in node.depends_on]
            attributes |= {"gen_ai.agent.name": node.assignee, "pointsman.task.depends_on": before or None}
            attributes |= self._input(Message("user", f"{node.title}\n\n{node.description}".strip()))
        if event.task not in self._tasks:
            agent = node.assignee if node else ""
            self._tasks[event.task] = self._start("invoke_agent", agent, self._parent(None), event.at, attributes)

    def _start_call(self, event: ev.CallStarted) -> None:
        if lost := self._calls.pop(event.call.key, None):
            self._end(lost, event.at, {}, ErrorInfo("lost", ""))
        self._calls[event.call.key] = self._call_span(event.call, event.at)

    def _call_span(self, call: CallRecord, at: float) -> Span:
        attributes = {
            "gen_ai.provider.name": _PROVIDER_NAMES.get(call.provider, call.provider),
            "gen_ai.request.model": call.model,
            "gen_ai.agent.name": call.agent,
            "pointsman.call.phase": call.phase,
            "pointsman.call.rule": call.rule,
            "pointsman.call.reason": call.reason,
            "pointsman.call.endpoint": call.endpoint,
            "pointsman.call.via": call.via,
            "pointsman.call.skipped": [f"{skip.endpoint}:{skip.model}" for skip in call.skipped] or None,
        }
        return self._start("chat", call.model, self._parent(call.task, call.key), at, attributes, SpanKind.CLIENT)

    def _finish_call(self, event: ev.CallFinished) -> None:
        call, reply = event.call, event.reply
        self._input_tokens += call.input_tokens
        self._output_tokens += call.output_tokens
        self._cost = total_cost((self._cost, call.cost))
        span = self._calls.pop(call.key, None) or self._call_span(call, event.at - call.seconds)
        attributes: Attributes = {
            "gen_ai.usage.input_tokens": call.input_tokens,
            "gen_ai.usage.output_tokens": call.output_tokens,
            "gen_ai.usage.cache_read.input_tokens": call.cache_read_tokens or None,
            "gen_ai.usage.cache_creation.input_tokens": call.cache_write_tokens or None,
            "gen_ai.usage.reasoning.output_tokens": call.reasoning_tokens or None,
            "pointsman.call.outcome": call.outcome,
            "pointsman.call.cost": call.cost,
            "pointsman.call.estimated": call.estimated,
            "pointsman.call.changes": call.changes or None,
        }
        reason = _FINISH_REASONS.get(call.outcome)
        if reply:
            reason = _FINISH_REASONS.get(reply.finish, "tool_call" if reply.message.tool_calls else "stop")
            if self._content:
                attributes["gen_ai.output.messages"] = _json([_parts(reply.message) | {"finish_reason": reason}])
        attributes["gen_ai.response.finish_reasons"] = [reason] if reason else None
        self._end(
            span, event.at, attributes, None if call.outcome == "ok" else ErrorInfo(call.outcome, call.error or "")
        )

    def _start_tool(self, event: ev.ToolStarted | ev.ToolFinished) -> Span:
        attributes: Attributes = {
            "gen_ai.tool.name": event.tool,
            "gen_ai.tool.type": "function",
            "gen_ai.tool.call.id": event.key,
            "gen_ai.agent.name": event.agent,
        }
        if isinstance(event, ev.ToolStarted):
            attributes["pointsman.tool.consequential"] = event.consequential
            attributes["gen_ai.tool.call.arguments"] = _json(event.arguments) if self._content else None
        return self._start("execute_tool", event.tool, self._parent(event.task, event.key), event.at, attributes)

    def _start(
        self,
        operation: str,
        subject: str,
        parent: Span,
        at: float,
        attributes: Attributes,
        kind: SpanKind = SpanKind.INTERNAL,
    ) -> Span:
        return self._tracer.start_span(
            _encodable(f"{operation} {subject}".strip()),
            set_span_in_context(parent, self._caller),
            kind,
            _exportable({"gen_ai.operation.name": operation} | self._labels | attributes),
            start_time=_ns(at),
        )

    def _end(self, span: Span, at: float, attributes: Attributes, error: ErrorInfo | None) -> None:
        span.set_attributes(_exportable(attributes | {"error.type": error and error.code}))
        if error:
            # A provider's or a validator's message may quote the prompt or the reply.
            span.set_status(StatusCode.ERROR, _encodable((self._content and error.message) or error.code))
        span.end(_ns(at))

    def _input(self, *messages: Message) -> Attributes:
        return {"gen_ai.input.messages": _json([_parts(message) for message in messages])} if self._content else {}

    def _output(self, text: str | None) -> Attributes:
        if text is None or not self._content:
            return {}
        return {"gen_ai.output.messages": _json([_parts(Message("assistant", text)) | {"finish_reason": "stop"}])}


def _routing_attributes(event: ev.Routed, *, content: bool) -> Attributes:
    decision, assessment = event.decision, event.assessment
    reasons = list(decision.reasons)
    if not content:
        # A reason's evidence is quoted from the goal, and a profiler's failure may quote its reply.
        withheld = assessment.reasons if assessment and assessment.fallback_code else ()
        reasons = [reason.partition('"')[0].rstrip(": ") for reason in reasons if reason not in withheld]
    return {
        "pointsman.routing.mode": decision.mode,
        "pointsman.routing.source": decision.source,
        "pointsman.routing.reasons": reasons,
        "pointsman.routing.agent": decision.agent,
        "pointsman.routing.confidence": decision.confidence,
        "pointsman.routing.router_version": decision.router_version,
        "pointsman.routing.status": decision.status,
        "pointsman.routing.requested_router_version": decision.requested_router_version,
        "pointsman.routing.fallback_code": decision.fallback_code,
        "pointsman.routing.recommendation": assessment and assessment.recommendation,
        "pointsman.routing.profiler_fallback_code": assessment and assessment.fallback_code,
        "pointsman.run.flags": event.flags or None,
    }


def _parts(message: Message) -> dict[str, Any]:
    parts: list[dict[str, Any]] = []
    if message.role == "tool":
        parts.append({"type": "tool_call_response", "id": message.tool_call_id, "response": message.content})
    elif message.content:
        parts.append({"type": "text", "content": message.content})
    for call in message.tool_calls:
        parts.append({"type": "tool_call", "id": call.id, "name": call.name, "arguments": call.arguments})
    return {"role": message.role, "parts": parts}


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _ns(at: float) -> int:
    return int(at * 1e9)


def _exportable(attributes: Attributes) -> Attributes:
    return {name: _encodable(value) for name, value in attributes.items() if value is not None}


def _encodable(value: Any) -> Any:
    """One lone surrogate would make an exporter drop its whole batch."""
    if isinstance(value, list | tuple):
        return [_encodable(item) for item in value]
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value
