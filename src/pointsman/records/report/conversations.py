"""Reads a run's events as conversations: each task's, and those of planning, synthesis and the like."""

import json
import time
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import count, pairwise
from typing import Any, Literal

from pointsman.core import events as ev
from pointsman.core.calls import CallRecord
from pointsman.core.messages import Attachment
from pointsman.core.results import RunUsage, TaskResult
from pointsman.records.savings import charges, model_of
from pointsman.records.store import RecordedRun

_TITLES = {
    "coordinator": "Planning",
    "profiler": "Profiling",
    "synthesis": "Final answer",
    "direct": "Direct calls",
    "delegated": "Subagents",
}
_ToolEvent = ev.ApprovalRequested | ev.ToolStarted | ev.ToolFinished


class Clock:
    """Seconds since the run began, less the time that it spent waiting to be resumed."""

    def __init__(self, events: Sequence[ev.StoredEvent]) -> None:
        self._starts, self._idle = [events[0].at], [events[0].at]
        for previous, event in pairwise(events):
            if isinstance(event, ev.RunResumed):
                self._starts.append(event.at)
                self._idle.append(self._idle[-1] + event.at - previous.at)
        self.resumes = [self.elapsed(at) for at in self._starts[1:]]

    def elapsed(self, at: float) -> float:
        return max(0.0, at - self._idle[max(0, bisect_right(self._starts, at) - 1)])


@dataclass(slots=True, eq=False)
class Attempt:
    """One request to a model. `cause` is the earlier attempt whose failure or rejection led to it."""

    number: int
    conversation: "Conversation"
    call: CallRecord
    start: float
    seconds: float = 0.0
    text: str = ""
    usable: bool = False
    rejected: bool = False
    fault: str | None = None
    cause: "Attempt | None" = None
    kind: Literal["call"] = "call"

    @property
    def model(self) -> str:
        return model_of(self.call).name

    @property
    def state(self) -> str:
        if self.usable:
            return "rejected" if self.rejected else "ok"
        return "running" if self.call.outcome == "running" else "failed"

    @property
    def why(self) -> str:
        """A record gives the route's reason, which is not why a backup or a stronger model was called."""
        call, cause = self.call, self.cause
        parts = [call.reason] if call.via == "route" or call.rule is not None else []
        if call.via != "route":
            lead = {"fallback": "backup", "retry": "retry", "escalation": "escalation"}[call.via]
            if cause and cause.rejected:
                lead += f" after a reply of {cause.model} was rejected"
            elif cause:
                lead += f" after {cause.model} failed ({cause.call.outcome})"
            elif call.via == "fallback" and not call.skipped:
                lead += " that the conversation had already moved to"
            parts.insert(0, lead)
        parts += [f"skipped {skip.endpoint}:{skip.model} ({skip.reason})" for skip in call.skipped]
        if call.changes:
            parts.append(f"changed in the request: {', '.join(call.changes)}")
        return "; ".join(parts)


@dataclass(slots=True, eq=False)
class ToolUse:
    """A tool call. `steps` is the conversation of a delegate."""

    number: int
    conversation: "Conversation"
    agent: str
    name: str
    arguments: Any = None
    state: str = "not run"
    start: float | None = None
    seconds: float = 0.0
    output: str | None = None
    images: tuple[Attachment, ...] = ()
    approval: str | None = None
    steps: "list[Step]" = field(default_factory=list)
    kind: Literal["tool"] = "tool"


@dataclass(frozen=True, slots=True)
class Note:
    """Something that happened between turns. `text` is what a model wrote of it."""

    heading: str
    text: str | None = None
    kind: Literal["note"] = "note"


Step = Attempt | ToolUse | Note


@dataclass(slots=True, eq=False)
class Conversation:
    """`attempts` and `tools` include those of delegates. `spans` are the times at which it was at work."""

    anchor: str
    title: str
    agent: str
    task: TaskResult | None = None
    state: str = "completed"
    steps: list[Step] = field(default_factory=list)
    attempts: list[Attempt] = field(default_factory=list)
    tools: list[ToolUse] = field(default_factory=list)
    spans: list[tuple[float, float]] = field(default_factory=list)
    usage: RunUsage = field(default_factory=RunUsage)
    seconds: float = 0.0

    @property
    def timed_tools(self) -> list[ToolUse]:
        """A delegation's time is that of the delegate's own calls and tools."""
        return [use for use in self.tools if use.start is not None and not use.steps]

    @property
    def last_text(self) -> str | None:
        return next((step.text for step in reversed(self.steps) if isinstance(step, Attempt) and step.text), None)


class Conversations:
    """`all` is in the order of the run: what came before the tasks, the tasks, and what came after."""

    def __init__(self, run: RecordedRun, *, content: bool) -> None:
        self.clock = Clock(run.events)
        self.attempts: list[Attempt] = []
        self.tasks: dict[str, Conversation] = {}
        for number, task in enumerate(run.state.tasks.values(), 1):
            title = task.title if content else f"Task {number}"
            state = "interrupted" if task.status == "running" and run.status != "running" else task.status
            self.tasks[task.id] = Conversation(f"task-{number}", title, task.assignee, task, state)
        self._others: dict[tuple[str, str], Conversation] = {}
        self._uses: dict[str, ToolUse] = {}
        self._asked: dict[str, ToolUse] = {}
        self._latest: dict[str, Attempt] = {}
        self._bad: dict[str, list[Attempt]] = {}
        self._tool_numbers = count(1)
        self._wasted = {charge.number for charge in charges(run.events) if charge.wasted}
        self._gateway = run.state.started.kind == "gateway"
        # A call may have come as text, so only the tools' own events say which replies were not answers.
        self._led_to_tools = {each.key.rpartition(".")[0] for each in run.events if isinstance(each, _ToolEvent)}
        self._content = content
        self._tools_reached = {
            each.tool for each in run.events if isinstance(each, ev.ToolStarted | ev.ApprovalRequested)
        }
        self._now = 0.0
        for event in run.events:
            if isinstance(event, ev.RunResumed | ev.RunFinished):
                self._leave_unfinished(self._now)
            self._now = self.clock.elapsed(event.at)
            self._apply(event)
        live = run.status == "running"
        self.seconds = max(self._now, self.clock.elapsed(time.time()) if live else 0)
        self._leave_unfinished(self.seconds, live=live)
        others = list(self._others.values())
        later = [each for each in others if each.attempts and each.attempts[0].call.phase == "synthesis"]
        self.all = [*(each for each in others if each not in later), *self.tasks.values(), *later]
        for each in self.all:
            _add_up(each)

    def _apply(self, event: ev.StoredEvent) -> None:
        match event:
            case ev.CallStarted():
                if (earlier := self._latest.get(event.call.key)) and earlier.state == "running":
                    earlier.call = replace(earlier.call, outcome="lost")
                self._begin(event.call)
            case ev.CallFinished():
                self._finish(event)
            case ev.Validated() if attempt := self._latest.get(event.key):
                attempt.conversation.spans.append((attempt.start, self._now))
                if event.fault is not None:
                    attempt.rejected, attempt.fault = True, event.fault
                    self._bad.setdefault(_prefix(event.key), []).append(attempt)
            case ev.ApprovalRequested():
                use = self._asked[event.id] = self._use(event.key, event.agent, event.task, event.tool)
                use.arguments, use.state = event.arguments, "awaiting approval"
            case ev.ApprovalDecided() if asked := self._asked.get(event.id):
                asked.approval = "approved" if event.approved else "denied"
                asked.state = "not run" if event.approved else "denied"
            case ev.ToolStarted():
                use = self._use(event.key, event.agent, event.task, event.tool)
                use.arguments, use.state, use.start = event.arguments, "running", self._now
            case ev.ToolFinished():
                use = self._use(event.key, event.agent, event.task, event.tool)
                if use.start is not None and use.state == "running":
                    use.seconds = self._now - use.start
                use.output = event.output.removeprefix("Error: ") if event.is_error else event.output
                use.images = event.attachments
                use.state = "denied" if use.approval == "denied" else "failed" if event.is_error else "ok"
            case ev.Compacted():
                done = [f"the oldest {event.summarised:,} messages were summarised"] * bool(event.summarised)
                done += ["old tool results were left out"] * (event.cleared > event.summarised)
                note = Note(f"Shortened to fit the context window: {', and '.join(done)}", event.summary)
                self._place(event.key, event.task, "", event.agent)[1].append(note)
            case ev.WorkReturned():
                gate = self.tasks[event.gate]
                gate.steps.append(Note("Sent the work back", event.reason))
                for name in event.work:
                    self.tasks[name].steps.append(Note(f"Sent back by {gate.agent}", event.reason))
                    for answer in self.tasks[name].attempts[-1:]:
                        answer.fault = f"{gate.agent} sent it back"
                for name in event.outdated:
                    self.tasks[name].steps.append(Note("To be done again, since the work before it was sent back"))

    def _begin(self, call: CallRecord) -> Attempt:
        conversation, steps = self._place(call.key, call.task, call.phase, call.agent)
        attempt = Attempt(len(self.attempts) + 1, conversation, call, self.clock.elapsed(call.started_at))
        if call.via != "route":
            earlier = reversed(self._bad.get(_prefix(call.key), [])[-50:])
            attempt.cause = next((each for each in earlier if _explains(each, attempt)), None)
            if attempt.cause and attempt.cause.state == "ok":
                attempt.cause.rejected, attempt.cause.fault = True, "it kept repeating a tool call"
        if (before := self._latest.get(call.key)) and call.via == "retry":
            conversation.spans.append((before.start, attempt.start))
        for listing in (self.attempts, conversation.attempts):
            listing.append(attempt)
        steps.append(attempt)
        self._latest[call.key] = attempt
        return attempt

    def _finish(self, event: ev.CallFinished) -> None:
        call, attempt = event.call, self._latest.get(event.call.key)
        if attempt is None or attempt.state != "running":
            attempt = self._begin(call)
        attempt.call, attempt.start, attempt.seconds = call, self.clock.elapsed(call.started_at), call.seconds
        # A gateway's client gets a reply that met its own output cap.
        attempt.usable = call.outcome == "ok" or (call.outcome == "cut-off" and self._gateway)
        if not attempt.usable or attempt.number in self._wasted:
            self._bad.setdefault(_prefix(call.key), []).append(attempt)
            # The tool calls of a failed task are wasted too, but nothing rejected them.
            calls_tools = call.key in self._led_to_tools or (event.reply and event.reply.message.tool_calls)
            attempt.rejected = attempt.usable and not calls_tools
        if event.reply:
            attempt.text = event.reply.message.content
            for number, asked in enumerate(event.reply.message.tool_calls, 1):
                use = self._use(f"{call.key}.{number}", call.agent, call.task, asked.name)
                use.arguments = asked.arguments
                with suppress(ValueError, RecursionError):
                    use.arguments = json.loads(asked.arguments)

    def _use(self, key: str, agent: str, task: str | None, name: str) -> ToolUse:
        if key not in self._uses:
            conversation, steps = self._place(key, task, "", agent)
            if not self._content and name not in self._tools_reached:
                name = "[name left out]"  # The model may have made it up.
            use = self._uses[key] = ToolUse(next(self._tool_numbers), conversation, agent, name)
            conversation.tools.append(use)
            steps.append(use)
        return self._uses[key]

    def _place(self, key: str, task: str | None, phase: str, agent: str) -> tuple[Conversation, list[Step]]:
        """A delegate's keys are those of the tool call that asked for it, then ">"."""
        if parent := self._uses.get(key.rpartition(">")[0]):
            return parent.conversation, parent.steps
        if (found := self.tasks.get(task or "")) is None:
            if not phase:
                # A tool call or a compaction belongs with the agent's own calls.
                phase = next((name for name, who in self._others if who == agent and name != "compaction"), "direct")
            new = Conversation(f"step-{len(self._others) + 1}", _TITLES.get(phase, phase.title()), agent)
            found = self._others.setdefault((phase, agent), new)
        return found, found.steps

    def _leave_unfinished(self, until: float, *, live: bool = False) -> None:
        for attempt in self._latest.values():
            if attempt.state == "running":
                attempt.seconds = max(attempt.call.seconds, until - attempt.start)
                attempt.call = attempt.call if live else replace(attempt.call, outcome="lost")
        for use in self._uses.values():
            if use.state == "running" and use.start is not None:
                use.seconds = until - use.start
                use.state = "running" if live else "unfinished" if use.steps else "interrupted"


def _prefix(key: str) -> str:
    return key.rpartition("#")[0] or key


def _explains(earlier: Attempt, attempt: Attempt) -> bool:
    if attempt.call.via == "escalation":
        return earlier.model != attempt.model
    return earlier.call.key == attempt.call.key and earlier.state != "ok"


def _add_up(conversation: Conversation) -> None:
    conversation.usage = RunUsage.of(each.call for each in conversation.attempts)
    conversation.seconds = sum(_uncovered(conversation))
    if conversation.task is None and conversation.attempts:
        state = conversation.attempts[-1].state
        conversation.state = {"ok": "completed", "rejected": "failed"}.get(state, state)


def _uncovered(conversation: Conversation) -> Iterator[float]:
    """What each span adds to those before it, so that work side by side counts once and a queue not at all."""
    steps: list[Attempt | ToolUse] = [*conversation.attempts, *conversation.timed_tools]
    spans = [(step.start, step.start + step.seconds) for step in steps if step.start is not None]
    reached = 0.0
    for start, end in sorted(spans + conversation.spans):
        yield max(0.0, end - max(start, reached))
        reached = max(reached, end)
