"""What earlier processes finished, by key. Resuming is running again with these answers in hand."""

from collections import Counter
from collections.abc import Iterable

from pointsman.core import events as ev
from pointsman.core.messages import Reply


class Journal:
    def __init__(self, events: Iterable[ev.Event] = (), *, retry_failed: bool = False) -> None:
        self.retry_failed = retry_failed
        self.replies: dict[str, Reply] = {}
        self.tool_results: dict[str, ev.ToolFinished] = {}
        self.tool_starts: Counter[str] = Counter()
        self.decisions: dict[str, bool] = {}
        self.validations: dict[str, str | None] = {}
        for event in events:
            self.apply(event)

    def apply(self, event: ev.Event) -> None:
        match event:
            case ev.CallFinished() if event.reply is not None:
                self.replies[event.call.key] = event.reply
            case ev.ToolStarted():
                self.tool_starts[event.key] += 1
            case ev.ToolFinished():
                self.tool_results[event.key] = event
            case ev.ApprovalDecided():
                self.decisions[event.id] = event.approved
            case ev.Validated():
                self.validations[event.key] = event.fault
