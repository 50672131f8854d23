"""What a director knows of a run, which the next one rebuilds from the same records."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from pointsman.calls.budget import Reservation
from pointsman.core import events as ev
from pointsman.core.calls import CallRecord
from pointsman.temporal.connection import Record
from pointsman.temporal.outbox import event_of


@dataclass(slots=True)
class Turn:
    """The `number`th time that a task was sent out. The run's record has the first `copied` of its events."""

    task: str
    number: int
    name: str
    losses: int
    copied: int = 0
    starting: asyncio.Task[None] | None = None
    records_read: int = 0
    events_read: int = 0
    ending: Record | None = None
    asked: dict[str, asyncio.Task[None]] = field(default_factory=dict)
    held: dict[str, Reservation] = field(default_factory=dict)


class Minutes:
    """The run's record as the director keeps it: its events, what each task has done, and the turns that are out."""

    def __init__(self, earlier: Iterable[ev.StoredEvent], records: Iterable[Record]) -> None:
        self.turns: dict[str, Turn] = {}
        self.out: dict[str, Turn] = {}
        self.journals: defaultdict[str, list[ev.Event]] = defaultdict(list)
        self.calling: dict[str, CallRecord] = {}
        # The task of each call's key and each approval's id, for the events that name only those.
        self._owners: dict[str, str | None] = {}
        self.events = events = list(earlier)
        for event in events:
            self.note(event)
        for record in records:
            if "turn" in record:
                self.turns[record["turn"][0]] = self.out[record["turn"][0]] = Turn(*record["turn"])
            elif "event" in record:
                if "task" in record:
                    self.turns[record["task"]].copied += 1
                if not isinstance(logged := event_of(record), ev.TextDelta | ev.TextWithdrawn):
                    events.append(logged)
                    self.note(logged)

    def note(self, event: ev.Event) -> None:
        task = getattr(event, "task", None)
        match event:
            case ev.CallStarted():
                self.calling[event.call.key] = event.call
                task = event.call.task
            case ev.CallFinished():
                self.calling.pop(event.call.key, None)
                task = self._owners[event.call.key] = event.call.task
            case ev.Validated():
                task = self._owners.get(event.key)
            case ev.ApprovalRequested():
                self._owners[event.id] = task
            case ev.ApprovalDecided():
                task = self._owners.get(event.id)
            case ev.TaskFinished():
                self.out.pop(event.task, None)
            case ev.RunResumed():
                self.calling.clear()
        if task and not isinstance(event, ev.TextDelta | ev.TextWithdrawn):
            self.journals[task].append(event)

    def lost(self, task: str | None) -> list[ev.CallFinished]:
        """The endings of the task's calls in flight, each of which forfeits its reservation."""
        calls = (call for call in self.calling.values() if call.task == task)
        return [ev.CallFinished(call=replace(call, outcome="lost")) for call in calls]
