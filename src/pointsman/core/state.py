"""Reduces a run's events to its state and its result."""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pointsman.core import events as ev
from pointsman.core.calls import CallRecord
from pointsman.core.messages import Message
from pointsman.core.results import Result, RunUsage, TaskResult, ToolCallRecord
from pointsman.core.tasks import ErrorInfo


class RunState:
    """The state of a run after the events so far. The first event must be RunStarted."""

    started: ev.RunStarted
    # The folder that tools act in, which a resume can change.
    workspace: str
    # The error of a result that is made before the last event.
    unfinished = ErrorInfo("INTERRUPTED", "the run has not finished: it is still going, or its process ended")

    def __init__(self, events: Iterable[ev.Event] = ()) -> None:
        self.routed: ev.Routed | None = None
        self.finished: ev.RunFinished | None = None
        self.tasks: dict[str, TaskResult] = {}
        self.calls: list[CallRecord] = []
        self.tool_calls: dict[str, ToolCallRecord] = {}
        self.pending: dict[str, ev.ApprovalRequested] = {}
        # Whether a gate has sent any work back.
        self.revised = False
        self.max_tokens: int | None = None
        self.max_cost: float | None = None
        self._flags: dict[str, None] = {}
        self._in_flight: dict[str, int] = {}
        # The arguments of each tool call as the model wrote them, until it finishes.
        self._asked: dict[str, str] = {}
        self._begun: dict[str, None] = {}
        for event in events:
            self.apply(event)

    @property
    def done(self) -> bool:
        """Whether nothing is left to resume."""
        return self.finished is not None and self.finished.status in ("ok", "planned")

    def apply(self, event: ev.Event) -> None:
        match event:
            case ev.CallStarted():
                # A second start under one key means that a dead worker's call was taken over.
                self._lose(event.call.key)
                self._in_flight[event.call.key] = len(self.calls)
                self.calls.append(event.call)
            case ev.CallFinished():
                self._settle(event.call)
                for number, asked in enumerate(event.reply.message.tool_calls if event.reply else (), 1):
                    self._asked[f"{event.call.key}.{number}"] = asked.arguments
            case ev.ToolStarted():
                self.tool_calls[event.key] = ToolCallRecord(
                    event.key, event.agent, event.task, event.tool, event.arguments, started_at=event.at
                )
            case ev.ToolFinished():
                self._finish_tool(event)
            case ev.TaskStarted():
                self.tasks[event.task].status = "running"
                self._begun[event.task] = None
            case ev.TaskFinished():
                task = self.tasks[event.task]
                task.status, task.output, task.error = event.status, event.output, event.error
                task.structured = task.data = event.structured
            case ev.RunStarted():
                self.started, self.workspace = event, event.workspace
                if any(message.summary or message.cleared for message in event.history):
                    self._flags["compacted"] = None
                self.max_tokens, self.max_cost = event.max_tokens, event.max_cost
            case ev.Routed():
                self.routed = event
            case ev.Planned():
                self.tasks = {node.id: TaskResult(node) for node in event.tasks}
            case ev.ApprovalRequested():
                self.pending[event.id] = event
            case ev.ApprovalDecided():
                self.pending.pop(event.id, None)
            case ev.Compacted():
                self._flags["compacted"] = None
            case ev.WorkReturned():
                self.revised = True
                self.tasks[event.gate].revisions += 1
                for task in map(self.tasks.__getitem__, event.reopened):
                    task.status, task.output, task.error, task.structured, task.data = "pending", None, None, None, None
            case ev.RunFinished():
                self._abandon()
                self.finished = event
            case ev.RunResumed():
                self._abandon()
                self.finished, self.workspace = None, event.workspace or self.workspace
                if event.team_changes:
                    self._flags["team-changed"] = None
                self.max_tokens, self.max_cost = event.max_tokens, event.max_cost

    def result(self) -> Result:
        """The result so far. A run with no last event counts as cancelled."""
        end = self.finished or ev.RunFinished(status="cancelled", error=self.unfinished)
        usage = RunUsage.of(self.calls)
        over = ["budget-exceeded"] if self._over(usage) else []
        return Result(
            run_id=self.started.run_id,
            status=end.status,
            goal=self.started.goal,
            output=end.output,
            structured=end.structured,
            data=end.structured,
            error=end.error,
            routing_decision=self.routed.decision if self.routed else None,
            semantic_routing_assessment=self.routed.assessment if self.routed else None,
            tasks=list(self.tasks.values()),
            calls=self.calls,
            usage=usage,
            governance=end.governance,
            flags=[*(self.routed.flags if self.routed else ()), *self._flags, *over],
            receipt=self._receipt(),
            pending_approvals=list(self.pending.values()),
            messages=[message.to_dict() for message in self.conversation()],
            tool_calls=list(self.tool_calls.values()),
            labels=self.started.labels,
        )

    def conversation(self) -> list[Message]:
        """The history and what the run added to it, with the marks by which a next run reuses its compaction."""
        messages = [*self.started.history, *(self.finished.messages if self.finished else ())]
        if compacted := self.finished and self.finished.compacted:
            if compacted.summary:
                messages[compacted.summarised] = replace(messages[compacted.summarised], summary=compacted.summary)
            if compacted.cleared:
                messages[compacted.cleared - 1] = replace(messages[compacted.cleared - 1], cleared=True)
        return messages

    def _over(self, usage: RunUsage) -> bool:
        """A server can count more input than was reserved."""
        too_long = self.max_tokens is not None and usage.tokens > self.max_tokens
        return too_long or (self.max_cost is not None and (usage.cost or 0.0) > self.max_cost)

    def _settle(self, call: CallRecord) -> None:
        index = self._in_flight.pop(call.key, None)
        if index is None:
            self.calls.append(call)
        else:
            self.calls[index] = call
        if task := self.tasks.get(call.task or ""):
            task.cost = None if task.cost is None or call.cost is None else round(task.cost + call.cost, 12)

    def _finish_tool(self, event: ev.ToolFinished) -> None:
        call = self.tool_calls.setdefault(event.key, ToolCallRecord(event.key, event.agent, event.task, event.tool))
        written = self._asked.pop(event.key, "")
        if call.arguments is None:
            with suppress(ValueError, RecursionError):
                # `int` refuses NaN and Infinity, which JSON lacks.
                arguments = json.loads(written, parse_constant=int)
                call.arguments = arguments if isinstance(arguments, dict) else None
        call.output, call.error = (
            (None, event.output.removeprefix("Error: ")) if event.is_error else (event.output, None)
        )
        call.seconds = max(event.at - (call.started_at or event.at), 0.0)
        # Under a changed team, a call that waited can end with no decision, and so can those of its delegate.
        for request in [each for each in self.pending.values() if f"{each.key}>".startswith(f"{event.key}>")]:
            del self.pending[request.id]

    def _lose(self, key: str) -> None:
        if key in self._in_flight:
            self._settle(replace(self.calls[self._in_flight[key]], outcome="lost"))

    def _abandon(self) -> None:
        for key in list(self._in_flight):
            self._lose(key)
        for task in self.tasks.values():
            if task.status == "running":
                task.status = "pending"

    def _receipt(self) -> dict[str, Any]:
        """What ran, from calls that a model answered and never from what it said."""
        answered = [call for call in self.calls if call.outcome == "ok"]
        worked = {call.task for call in answered}
        ran = {name: self.tasks[name].node for name in self._begun if name in worked}
        delegates = [call.agent for call in answered if call.phase == "delegated"]
        roles = list(dict.fromkeys([*(node.assignee for node in ran.values()), *delegates]))
        edges = [
            {"from": before, "to": node.id, "from_agent": ran[before].assignee, "to_agent": node.assignee}
            for node in ran.values()
            for before in node.depends_on
            if before in ran
        ]
        return {
            "roles": roles,
            "order": [node.assignee for node in ran.values()],
            "edges": edges,
            "tools": {role: self.started.grants.get(role, []) for role in roles},
            "independent_review": any(edge["from_agent"] != edge["to_agent"] for edge in edges),
        }
