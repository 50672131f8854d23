"""Reads a run's events back, as the answers that a resumed run reuses."""

from collections import defaultdict
from collections.abc import Iterable

from pointsman.core import events as ev
from pointsman.core.calls import LearnedPick
from pointsman.core.messages import Message, Reply, ToolCall


class Journal:
    """What happened, by key: `task3#2` is a reply, `task3#2.1` its first call, `task3#2.1>#1` a delegate's reply."""

    def __init__(self, events: Iterable[ev.Event] = (), *, retry_failed: bool = False) -> None:
        self.retry_failed = retry_failed
        self.replies: dict[str, Reply] = {}
        # The replies whose tool calls were taken up.
        self.acted_on: set[str] = set()
        self.tool_uses: dict[str, ev.ToolStarted] = {}
        self.tool_starts: defaultdict[str, int] = defaultdict(int)
        self.tool_results: dict[str, ev.ToolFinished] = {}
        # The calls that finished within each delegation.
        self.delegated: defaultdict[str, list[str]] = defaultdict(list)
        # The ids under which each tool call was put up for approval, and the decisions by id.
        self.asked: dict[str, set[str]] = {}
        self.decisions: dict[str, ev.ApprovalDecided] = {}
        # A learned router's pick and the latest compaction of each conversation, by the start of its keys.
        self.picks: dict[str, LearnedPick] = {}
        self.compactions: dict[str, ev.Compacted] = {}
        # A summary's calls have keys such as `task3~0-40@0+900#1`: characters 0 to 900 of messages 0 to 40.
        self.summary_cuts: dict[str, int] = {}
        self.summary_ends: dict[str, int] = {}
        self.validations: dict[str, str | None] = {}
        # The bad replies that a task was told to go on from, whether or not it got any further.
        self.retried: set[str] = set()
        # The answers that gates sent back, and how often each task was reopened.
        self.returned: dict[str, list[ev.WorkReturned]] = {}
        self.reopenings: defaultdict[str, int] = defaultdict(int)
        self._last_reply: dict[str | None, str] = {}
        self._answers: dict[str, str] = {}
        self._failed_on: dict[str, str] = {}
        for event in events:
            self.apply(event)

    def apply(self, event: ev.Event) -> None:
        match event:
            case ev.CallFinished() if event.reply is not None:
                key = event.call.key
                self.replies[key] = event.reply
                if event.call.phase == "compaction":
                    piece, _, end = key.rpartition("#")[0].rpartition("+")
                    start, _, cut = piece.rpartition("@")[0].rpartition("-")
                    self.summary_cuts[start], self.summary_ends[piece] = int(cut), int(end)
                else:
                    self._last_reply[event.call.task] = key
            case ev.TaskFinished(status="completed") if event.task in self._last_reply:
                self._answers[event.task] = self._last_reply[event.task]
            case ev.TaskFinished(status="failed") if event.task in self._last_reply:
                self._failed_on[event.task] = self._last_reply[event.task]
            case ev.TaskFinished(status="pending") if event.task in self._failed_on:
                self.retried.add(self._failed_on.pop(event.task))
            case ev.CallStarted() if event.call.learned:
                self.picks[event.call.key.rpartition("#")[0]] = event.call.learned
            case ev.ApprovalRequested() | ev.ToolStarted() | ev.ToolFinished():
                self._note_tool_call(event)
            case ev.ApprovalDecided():
                self.decisions[event.id] = event
            case ev.Validated():
                self.validations[event.key] = event.fault
            case ev.Compacted():
                self.compactions[event.key.rpartition("#")[0]] = event
            case ev.WorkReturned():
                for task in event.reopened:
                    self.reopenings[task] += 1
                for task in self._answers.keys() & event.reopened:
                    self.returned.setdefault(self._answers[task], []).append(event)

    def _note_tool_call(self, event: ev.ApprovalRequested | ev.ToolStarted | ev.ToolFinished) -> None:
        key = event.key
        self.acted_on.add(key.rpartition(".")[0])
        if isinstance(event, ev.ApprovalRequested):
            self.asked.setdefault(key, set()).add(event.id)
        elif isinstance(event, ev.ToolStarted):
            self.tool_uses[key] = event
            self.tool_starts[key] += 1
        else:
            self.tool_results[key] = event
            while key := key.rpartition(">")[0]:
                self.delegated[key].append(event.key)


def tool_message(call: ToolCall, done: ev.ToolFinished) -> Message:
    return Message("tool", done.output, tool_call_id=call.id, is_error=done.is_error, attachments=done.attachments)
