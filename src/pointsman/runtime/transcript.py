"""What a run adds to its conversation, read from its events so that a run which stopped loses none of it."""

from collections.abc import Iterator, Sequence

from pointsman.core import events as ev
from pointsman.core.messages import Message
from pointsman.runtime.journal import Journal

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
