"""Finds the events of a run that is to go on: in a store, in a `result.state`, or in both."""

from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from pointsman.core import events as ev
from pointsman.core.errors import InputError
from pointsman.core.fold import RunFold
from pointsman.records.codec import FORMAT, decode_event

if TYPE_CHECKING:
    from pointsman.records.store import Store
    from pointsman.records.writer import RunWriter


def read_state(state: Any) -> list[ev.StoredEvent]:
    if not isinstance(state, Mapping) or not isinstance(state.get("format"), int):
        raise InputError("resume takes a run's id or a result.state, which is None once a run is done")
    if state["format"] > FORMAT:
        raise InputError(f"the state has format {state['format']}, from a newer Pointsman; upgrade to resume it")
    try:
        events = [decode_event(event) for event in state["events"]]
        if not isinstance(events[0], ev.RunStarted):
            raise KeyError("run_started")
        RunFold(events)
        # A state may have passed through anyone's hands, so it has no say in which server is called.
        events[0].setup.pop("temporal", None)
    except (ValidationError, LookupError, TypeError):
        raise InputError("the state is damaged; pass result.state as it was given") from None
    return events


def take_stored(store: "Store", run_id: str, stack: AsyncExitStack) -> "tuple[list[ev.StoredEvent], RunWriter]":
    # The lock comes first, so that nobody appends between the reading and the going on.
    writer = store.reopen(run_id)
    stack.callback(writer.close)
    return store.events(run_id), writer


def take_state(
    store: "Store", state: Sequence[ev.StoredEvent], stack: AsyncExitStack
) -> "tuple[list[ev.StoredEvent], RunWriter]":
    """The longer of the state and the store's record of the same run. The store is brought up to date."""
    started = state[0]
    assert isinstance(started, ev.RunStarted)
    if store.has(started.run_id):
        stored, writer = take_stored(store, started.run_id, stack)
    else:
        stored, writer = [started], store.begin(started)
        stack.callback(writer.close)
    if any((one.type, one.at) != (other.type, other.at) for one, other in zip(stored, state, strict=False)):
        raise InputError(f"run {started.run_id} has gone on in two ways; resume the store's by its id")
    for event in state[len(stored) :]:
        writer.append(event)
    return [started, *stored[1:], *state[len(stored) :]], writer
