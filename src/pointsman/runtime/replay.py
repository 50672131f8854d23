"""Reads a run's events back: the answers that a resumed run reuses, and the turns that it adds to a conversation."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from pointsman.core import events as ev
from pointsman.core.calls import LearnedPick
from pointsman.core.messages import Message, Reply


class Journal:
    def __init__(self, events: Iterable[ev.Event] = (), *, retry_failed: bool = False) -> None:
        self.retry_failed = retry_failed
        self.replies: dict[str, Reply] = {}
        self.tool_results: dict[str, ev.ToolFinished] = {}
        self.tool_starts: Counter[str] = Counter()
        self.decisions: dict[str, bool] = {}
        # The tool calls that were put up for approval.
        self.asked: set[str] = set()
        # A learned router's pick for each conversation, by the start of its keys.
        self.picks: dict[str, LearnedPick] = {}
        self.validations: dict[str, str | None] = {}
        # The bad replies that a task was told to go on from, whether or not it got any further.
        self.retried: set[str] = set()
        self._last_reply: dict[str | None, str] = {}
        self._failed_on: dict[str, str] = {}
        for event in events:
            self.apply(event)

    def apply(self, event: ev.Event) -> None:
        match event:
            case ev.CallFinished() if event.reply is not None:
                self.replies[event.call.key] = event.reply
                self._last_reply[event.call.task] = event.call.key
            case ev.TaskFinished(status="failed") if event.task in self._last_reply:
                self._failed_on[event.task] = self._last_reply[event.task]
            case ev.TaskFinished(status="pending") if event.task in self._failed_on:
                self.retried.add(self._failed_on.pop(event.task))
            case ev.CallStarted() if event.call.learned:
                self.picks[event.call.key.rpartition("#")[0]] = event.call.learned
            case ev.ApprovalRequested():
                self.asked.add(event.key)
            case ev.ToolStarted():
                self.tool_starts[event.key] += 1
            case ev.ToolFinished():
                self.tool_results[event.key] = event
            case ev.ApprovalDecided():
                self.decisions[event.id] = event.approved
            case ev.Validated():
                self.validations[event.key] = event.fault


_UNFINISHED = "Error: the run stopped during this call, which may have taken effect."
_NOT_RUN = "Error: the run stopped before this call, so it did not run."


def single_path_turns(events: Sequence[ev.StoredEvent], *, answered: bool) -> Iterator[Message]:
    """The agent's tool calls with their results, and then its answer if it gave one. Corrections are left out."""
    journal = Journal(events)
    replies = [
        (event.call.key, event.reply.message)
        for event in events
        if isinstance(event, ev.CallFinished) and event.reply
        if (event.call.phase, event.call.outcome) == ("short-circuit", "ok")
    ]
    for key, message in replies:
        if message.tool_calls:
            yield message
        for number, call in enumerate(message.tool_calls, 1):
            done = journal.tool_results.get(use := f"{key}.{number}")
            output = done.output if done else _UNFINISHED if journal.tool_starts[use] else _NOT_RUN
            yield Message("tool", output, tool_call_id=call.id, is_error=done is None or done.is_error)
    if answered and replies:
        yield replies[-1][1]
