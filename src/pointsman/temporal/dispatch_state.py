"""What a run activity knows of a run, which the next one rebuilds from the same history."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from pointsman.calls.budget import Reservation
from pointsman.core import events as ev
from pointsman.core.calls import CallRecord
from pointsman.temporal.messages import (
    AttemptOutcome,
    RunEvent,
    Signal,
    TaskDispatched,
)


@dataclass(slots=True)
class TaskAttempt:
    """The `number`th time that a task was dispatched. The run's record has the first `copied` of its events."""

    task: str
    number: int
    workflow: str
    losses: int
    copied: int = 0
    starting: asyncio.Task[None] | None = None
    messages_read: int = 0
    events_read: int = 0
    ending: AttemptOutcome | None = None
    asked: dict[str, asyncio.Task[None]] = field(default_factory=dict)
    held: dict[str, Reservation] = field(default_factory=dict)


class DispatchState:
    """The run's events, what each task has done, and the attempts that are running."""

    def __init__(self, earlier: Iterable[ev.StoredEvent], messages: Iterable[Signal]) -> None:
        self.attempts: dict[str, TaskAttempt] = {}
        self.running: dict[str, TaskAttempt] = {}
        self.journals: defaultdict[str, list[ev.StoredEvent]] = defaultdict(list)
        self.calls_in_flight: dict[str, CallRecord] = {}
        # The task of each call's key and each approval's id, for the events that name only those.
        self._owners: dict[str, str | None] = {}
        self.events = events = list(earlier)
        for event in events:
            self.apply(event)
        for message in messages:
            if isinstance(message, TaskDispatched):
                self.attempts[message.turn.task] = self.running[message.turn.task] = TaskAttempt(*message.turn)
            elif isinstance(message, RunEvent):
                if message.task:
                    self.attempts[message.task].copied += 1
                if not isinstance(message.event, ev.TextDelta | ev.TextWithdrawn):
                    events.append(message.event)
                    self.apply(message.event)

    def apply(self, event: ev.Event) -> None:
        task = getattr(event, "task", None)
        match event:
            case ev.CallStarted():
                self.calls_in_flight[event.call.key] = event.call
                task = event.call.task
            case ev.CallFinished():
                self.calls_in_flight.pop(event.call.key, None)
                task = self._owners[event.call.key] = event.call.task
            case ev.Validated():
                task = self._owners.get(event.key)
            case ev.ApprovalRequested():
                self._owners[event.id] = task
            case ev.ApprovalDecided():
                task = self._owners.get(event.id)
            case ev.TaskFinished():
                self.running.pop(event.task, None)
            case ev.WorkReturned():
                for name in event.reopened:
                    self.journals[name].append(event)
            case ev.RunResumed():
                self.calls_in_flight.clear()
        if task and not isinstance(event, ev.TextDelta | ev.TextWithdrawn):
            self.journals[task].append(event)

    def lost(self, task: str | None) -> list[ev.CallFinished]:
        """The endings of the task's calls in flight, each of which forfeits its reservation."""
        calls = (call for call in self.calls_in_flight.values() if call.task == task)
        return [ev.CallFinished(call=replace(call, outcome="lost")) for call in calls]
