"""Where a run is carried out: in this process, or on Temporal, whose library loads only when it is used."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from pointsman.core.errors import InputError, MissingExtraError

if TYPE_CHECKING:
    from pointsman.records.store import RecordedRun, Store

VARIABLE = "POINTSMAN_TEMPORAL"
_WORDS = {"": False, "0": False, "false": False, "1": True, "true": True}


def temporal_of(options: Mapping[str, Any], recorded: str | None = None) -> str | bool:
    """An address, True for Temporal's own client configuration, or False for this process.

    The option comes first, then where the run was sent before, then the variable.
    """
    value = options.get("temporal")
    if value is None:
        value = recorded or os.environ.get(VARIABLE, False)
    if isinstance(value, str):
        return _WORDS.get(value.strip().lower(), value.strip())
    if not isinstance(value, bool):
        raise InputError(f"temporal should be an address such as 127.0.0.1:7233, or True, not {type(value).__name__}")
    return value


def locate(store: "Store", run: str, workspace: Any, options: Mapping[str, Any]) -> tuple[str, str | bool]:
    """The run's id, and the Temporal that may have it. Only there can an id be one that the store does not know."""
    try:
        run_id = store.resolve(run, workspace)
    except InputError:
        if run.strip().lower() != "last" and (address := temporal_of(options)):
            return run.strip(), address
        raise
    recorded = store.started(run_id).setup.get("temporal")
    address = temporal_of(options, recorded)
    if recorded and not address and store.summary(run_id).status == "interrupted":
        raise InputError(f"run {run_id} may still be going on Temporal; first run: pointsman cancel {run_id}")
    return run_id, address


def read_run(store: "Store", run: str, workspace: Any, temporal: str | None = None) -> "RecordedRun":
    """A run as it stands. One on Temporal that no client here is following is first brought up to date."""
    run_id, address = locate(store, run, workspace, {"temporal": temporal})
    known = store.has(run_id)
    if address and not (known and store.summary(run_id).status in ("ok", "planned", "running")):
        import asyncio
        import logging

        try:
            from pointsman.cluster.link import TemporalError
            from pointsman.cluster.sent_runs import read_from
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
