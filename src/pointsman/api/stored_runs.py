"""Finds a run and its events: in a store, in a `result.state`, or on Temporal."""

from collections.abc import Mapping
from contextlib import suppress
from copy import copy, deepcopy
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic import ValidationError

from pointsman.config.loading import read_config
from pointsman.config.options import temporal_address
from pointsman.config.project import Project, Source
from pointsman.config.schema import Config
from pointsman.config.snapshot import restore_config
from pointsman.config.trust import is_trusted
from pointsman.core import events as ev
from pointsman.core.errors import InputError, MissingExtraError
from pointsman.core.messages import Attachment
from pointsman.core.snapshot import has_withheld
from pointsman.core.state import RunState
from pointsman.records.codec import FORMAT, decode_event

StoredT = TypeVar("StoredT", bound=ev.StoredEvent)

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


def relocated(event: StoredT, old: str, new: Path) -> StoredT:
    """The event for a workspace that has moved: its paths that are gone from the old folder point into the new one."""

    def moved(path: str | None) -> Any:
        gone = path and Path(path).is_relative_to(old) and not Path(path).exists()
        return str(new / Path(path).relative_to(old)) if path and gone else path

    def files(attachments: tuple[Attachment, ...]) -> tuple[Attachment, ...]:
        return tuple(replace(each, path=moved(each.path)) for each in attachments)

    event = copy(event)
    if isinstance(event, ev.Planned):
        event.tasks = tuple(replace(node, attachments=files(node.attachments)) for node in event.tasks)
    elif isinstance(event, ev.RunStarted):
        setup = event.setup = deepcopy(event.setup)
        event.attachments = files(event.attachments)
        setup.config_file, setup.import_folder = moved(setup.config_file), moved(setup.import_folder)
        for rule in setup.config.get("model_routing", {}).get("rules", ()):
            if "learned" in rule["route"]:
                rule["route"]["learned"] = moved(rule["route"]["learned"])
        for task in setup.options.get("tasks", ()):
            if "attachments" in task:
                task["attachments"] = list(map(moved, task["attachments"]))
    return event


def recorded_project(started: ev.RunStarted, workspace: Path) -> Project:
    """The config that a stored run had. Its file gives what a record never holds, and today's quotas and agents."""
    setup = relocated(started, started.workspace, workspace).setup
    require_conversation(started)
    if setup.needs_python:
        raise InputError("the run used Python objects or keys that are not recorded; resume it from Python")
    source = Source(Path(setup.config_file), setup.config_found) if setup.config_file else None
    current = None
    if source and has_withheld(setup.config):
        if not source.path.exists():
            raise InputError(
                f"the run's config {source.path} is gone; if its folder has moved, name it with --workspace"
            )
        Project(current := read_config(source.path), source).require_trust()
    elif source:
        with suppress(InputError):  # The run does not depend on its file.
            current = read_config(source.path)
    config = restore_config(setup.config, current or Config())
    if source and current:
        config = config.model_copy(update={"quotas": current.quotas})
        if setup.team_from_file:
            config = _with_current_agents(config, current, trusted=not source.found or is_trusted(source.path, current))
    return Project(config, source)


def _with_current_agents(config: Config, current: Config, *, trusted: bool) -> Config:
    """The run's agents with the prompts and tools that the file has now. An untrusted file can only take tools away."""
    by_name, agents = {agent.name: agent for agent in current.agents}, []
    for agent in config.agents:
        now = by_name.get(agent.name)
        if now and trusted:
            changes = {name: getattr(now, name) for name in ("description", "system_prompt", "tools")}
        else:
            changes = {"tools": tuple(tool for tool in agent.tools if now and tool in now.tools)}
        agents.append(agent.model_copy(update=changes))
    access = {"mcp_servers": {**config.mcp_servers, **current.mcp_servers}, "tool_access": current.tool_access}
    return config.model_copy(update={"agents": tuple(agents), **(access if trusted else {})})


def conversation_of(state: RunState) -> list[dict[str, Any]]:
    """A stored run's messages, as the history of a run that follows up on it."""
    from pointsman.runtime.history import with_data

    require_conversation(state.started)
    if state.finished is None or state.pending:
        run_id = state.started.run_id
        raise InputError(f"run {run_id} has not ended; wait for it, or see what it needs with: pointsman show {run_id}")
    messages = state.conversation()
    return [replace(each, attachments=tuple(map(with_data, each.attachments))).to_dict() for each in messages]


def require_conversation(started: ev.RunStarted) -> None:
    if started.kind == "gateway":
        raise InputError(f"{started.run_id} is a gateway session, which keeps no conversation to go on with")
