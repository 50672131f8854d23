"""The turns that a run adds to its conversation, which the next run takes as history."""

from bisect import bisect_left
from dataclasses import replace
from itertools import accumulate

from pointsman.core import events as ev
from pointsman.core.messages import Message
from pointsman.runtime.event_bus import EventBus
from pointsman.runtime.history import is_said
from pointsman.runtime.loading import LoadedRun
from pointsman.runtime.replay import Journal, tool_message
from pointsman.runtime.text_calls import with_text_calls

_UNFINISHED = "Error: the run stopped during this call, which may have taken effect."
_NOT_RUN = "Error: the run stopped before this call, so it did not run."
_TOOL_EVENTS = (ev.ApprovalRequested, ev.ToolStarted, ev.ToolFinished)
# A message, and its position in the conversation that the model had. Corrections have a position and no message.
_Placed = tuple[int, Message]


def add_turns(end: ev.RunFinished, loaded: LoadedRun, bus: EventBus) -> None:
    """Gives the run's last event the goal, one agent's tool calls, the answer, and the compaction to go on from."""
    spec, routed = loaded.spec, bus.state.routed
    history, asked = bus.state.started.history, spec.request
    answer = [Message("assistant", end.output)] if end.output and end.status == "ok" else []
    compactions = [event for event in bus.events if isinstance(event, ev.Compacted) and ">" not in event.key]
    if routed and routed.decision.mode == "single":
        turns = _single_path(loaded, bus, len(history) + 1, answered=end.status == "ok")
        end.messages = (*asked, *(message for _, message in turns))
        positions = [*range(len(history) + 1), *(position for position, _ in turns)]
    else:
        end.messages = (*asked, *answer)
        positions = list(range(len(history) + 1))
        if compactions and spec.kind != "complete":
            # A team's members get the history without its tool calls, and only a summary of that part is the chat's.
            said = [0, *accumulate(map(is_said, history))]
            compactions = [replace(each, cleared=0) for each in compactions if each.summarised <= said[-1]]
            positions = said
    if compactions:
        end.compacted = _moved(compactions[-1], positions, (*history, *end.messages))


def _single_path(loaded: LoadedRun, bus: EventBus, position: int, *, answered: bool) -> list[_Placed]:
    """The agent's tool calls with their results, and then its answer if it gave one. Corrections are left out."""
    journal = Journal(event for event in bus.events if isinstance(event, _TOOL_EVENTS))
    turns: list[_Placed] = []
    answer: list[_Placed] = []
    for event in bus.events:
        if not (isinstance(event, ev.CallFinished) and event.reply and event.call.phase == "short-circuit"):
            continue
        key, message, acted_on = event.call.key, event.reply.message, event.call.key in journal.acted_on
        if event.call.outcome != "ok":
            continue
        if acted_on and not message.tool_calls:
            specs = {name: tool.spec for name, tool in loaded.tools.get(event.call.agent, {}).items()}
            message = with_text_calls(message, key, specs, any_tool=True)
        if not message.tool_calls:
            answer, position = [(position, message)], position + 2
            continue
        exchange = [message]
        for number, call in enumerate(message.tool_calls, 1):
            done = journal.tool_results.get(use := f"{key}.{number}")
            missing = _UNFINISHED if use in journal.tool_uses else _NOT_RUN
            exchange.append(tool_message(call, done) if done else Message("tool", missing, (), call.id, is_error=True))
        turns += [(position + at * acted_on, each) for at, each in enumerate(exchange)]
        position += len(exchange) * acted_on
    return [*turns, *(answer if answered else ())]


def _moved(compacted: ev.Compacted, positions: list[int], messages: tuple[Message, ...]) -> ev.Compacted | None:
    """The compaction, by the places that its messages have now. `positions` has the place that each had."""
    summarised, cleared = (bisect_left(positions, each) for each in (compacted.summarised, compacted.cleared))
    if max(summarised, cleared - 1) >= len(messages):
        return None
    return replace(compacted, summarised=summarised, cleared=cleared)
