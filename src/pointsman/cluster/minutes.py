"""What a director knows of a run, which the next one rebuilds from the same records."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from pointsman.calls.ledger import Need
from pointsman.cluster.link import Record
from pointsman.cluster.outbox import event_of
from pointsman.core import events as ev
from pointsman.core.calls import CallRecord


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
    held: dict[str, Need] = field(default_factory=dict)


class Minutes:
    """The run's record as the director keeps it: its events, what each task has done, and the turns that are out."""

    def __init__(self, earlier: Iterable[ev.StoredEvent], records: Iterable[Record]) -> None:
        self.turns: dict[str, Turn] = {}
        self.out: dict[str, Turn] = {}
        # By the scope that starts a task's keys.
        self.journals: defaultdict[str, list[ev.Event]] = defaultdict(list)
        self.calling: dict[str, CallRecord] = {}
        self._asked: dict[str, str] = {}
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
        match event:
            case ev.CallStarted():
                self.calling[event.call.key] = event.call
                self._keep(event.call.key, event)
            case ev.CallFinished():
                self.calling.pop(event.call.key, None)
                self._keep(event.call.key, event)
            case ev.ToolStarted() | ev.ToolFinished() | ev.Validated():
                self._keep(event.key, event)
            case ev.ApprovalRequested():
                self._asked[event.id] = event.key
                self._keep(event.key, event)
            case ev.ApprovalDecided():
                self._keep(self._asked.get(event.id, ""), event)
            case ev.TaskFinished():
                self.out.pop(event.task, None)
            case ev.RunResumed():
                self.calling.clear()

    def lost(self, task: str | None) -> list[ev.CallFinished]:
        """The endings of the task's calls in flight, each of which forfeits its reservation."""
        calls = (call for call in self.calling.values() if call.task == task)
        return [ev.CallFinished(call=replace(call, outcome="lost")) for call in calls]

    def _keep(self, key: str, event: ev.Event) -> None:
        self.journals[key.partition("#")[0]].append(event)
