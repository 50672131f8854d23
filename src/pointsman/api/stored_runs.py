"""Finds a run and its events: in a store, in a `result.state`, or on Temporal."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from pointsman.config.options import temporal_address
from pointsman.core import events as ev
from pointsman.core.errors import InputError, MissingExtraError
from pointsman.core.state import RunState
from pointsman.records.codec import FORMAT, decode_event

if TYPE_CHECKING:
    from pointsman.records.store import RecordedRun, Store


def resolve_run(store: "Store", run: str, workspace: Any, options: Mapping[str, Any]) -> tuple[str, str | bool]:
    """The run's id, and the Temporal that may have it. Only there can an id be one that the store does not know."""
    try:
        run_id = store.resolve(run, workspace)
    except InputError:
        if run.strip().lower() != "last" and (address := temporal_address(options)):
            return run.strip(), address
        raise
    recorded = store.started(run_id).setup.temporal
    address = temporal_address(options, recorded)
    if recorded and not address and store.summary(run_id).status == "interrupted":
        raise InputError(f"run {run_id} may still be going on Temporal; first run: pointsman cancel {run_id}")
    return run_id, address


def read_run(store: "Store", run: str, workspace: Any, temporal: str | None = None) -> "RecordedRun":
    """A run as it stands. One on Temporal that no client here is following is first brought up to date."""
    run_id, address = resolve_run(store, run, workspace, {"temporal": temporal})
    known = store.has(run_id)
    if address and not (known and store.summary(run_id).status in ("ok", "planned", "running")):
        import asyncio
        import logging

        try:
            from pointsman.temporal.connection import TemporalError
            from pointsman.temporal.remote_run import read_from
        except MissingExtraError:
            if known:
                return store.read(run_id)
            raise
        try:
            if recorded := asyncio.run(read_from(address, store, run_id)):
                return recorded
        except TemporalError as error:
            if not known:
                raise
            logging.getLogger("pointsman").warning("This may be out of date: %s.", error)
    return store.read(store.resolve(run_id, workspace))


if TYPE_CHECKING:
    from pointsman.records.store import Store


def read_state(state: Any) -> list[ev.StoredEvent]:
    if not isinstance(state, Mapping) or not isinstance(state.get("format"), int):
        raise InputError("resume takes a run's id or a result.state, which is None once a run is done")
    if state["format"] > FORMAT:
        raise InputError(f"the state has format {state['format']}, from a newer Pointsman; upgrade to resume it")
    try:
        events = [decode_event(event) for event in state["events"]]
        if not isinstance(events[0], ev.RunStarted):
            raise KeyError("run_started")
        RunState(events)
        # A state may have passed through anyone's hands, so it has no say in which server is called.
        events[0].setup.temporal = None
    except (ValidationError, LookupError, TypeError):
        raise InputError("the state is damaged; pass result.state as it was given") from None
    return events
