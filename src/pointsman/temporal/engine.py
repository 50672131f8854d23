"""The engine that sends a run to Temporal, so that the caller sees what a local run would show."""

import asyncio
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import replace

from temporalio.exceptions import WorkflowAlreadyStartedError

from pointsman.calls.client import ModelClient
from pointsman.core import events as ev
from pointsman.core.errors import InputError, RoutingError, RunBusyError
from pointsman.records.store import Store
from pointsman.routing.run_spec import ResumeState
from pointsman.runtime.effects import Effects
from pointsman.runtime.event_bus import EventBus
from pointsman.runtime.loading import LoadedRun
from pointsman.temporal.connection import TemporalConnection
from pointsman.temporal.follower import RunFollower
from pointsman.temporal.remote_run import RemoteRun, fetch, workflow_of
from pointsman.temporal.submission import backlog_of, submission_of
from pointsman.temporal.workflows import RUN

_ROUTING_ERRORS = {each.code: each for each in RoutingError.__subclasses__()} | {RoutingError.code: RoutingError}


class TemporalEngine:
    """For a `stored` run that goes on, `changed` says whether its caps or limits are to change."""

    remote = True

    def __init__(
        self,
        client: ModelClient,
        address: str | bool,
        stored: tuple[Store, str] | None,
        *,
        changed: bool,
        names_workspace: bool,
    ) -> None:
        self._client = client
        self._address = address
        self._stored = stored
        self._changed = changed
        self._names_workspace = names_workspace
        self._stop = asyncio.Event()
        self._sent: RemoteRun | None = None
        self._follower: RunFollower | None = None
        # A run that was sent from here, and is not yet followed.
        self._unseen: RemoteRun | None = None

    async def connect(self, stack: AsyncExitStack) -> None:
        self._connection, self._stack = await TemporalConnection.connect(self._address), stack
        stack.enter_context(self._connection.translating_errors())
        if (found := self._stored and await fetch(self._connection, *self._stored)) and found[1].status == "running":
            self._sent, recorded = found
            if self._changed or len(recorded.events) < self._sent.events_sent:
                run_id = recorded.state.started.run_id
                advice = f"wait for it, or: pointsman cancel {run_id}"
                raise RunBusyError(f"run {run_id} is still going on Temporal; {advice}")

    async def accept(
        self, loaded: LoadedRun, bus: EventBus, opening: Sequence[ev.StoredEvent]
    ) -> Sequence[ev.StoredEvent]:
        self._spec = spec = loaded.spec
        self._follower = RunFollower(bus, Effects(loaded, self._client, bus).ask_approval, self._stop)
        self._stack.push_async_callback(self._follower.aclose)
        self._stack.push_async_exit(self._cancel_unseen)
        if self._sent:
            if self._names_workspace and isinstance(opening[0], ev.RunResumed) and opening[0].workspace:
                raise InputError(f"run {spec.run_id} is still going on Temporal, so its workspace cannot change yet")
            self._follower.decided = {each.id: each for each in (spec.resume.decisions if spec.resume else ())}
            return ()
        self._sent = self._unseen = await self._submit(opening, self._follower)
        return opening

    async def execute(self) -> None:
        assert self._sent and self._follower
        self._unseen, sent, bus, spec = None, self._sent, self._follower.bus, self._spec
        # Decisions that came after their tasks had stopped waiting submit the run again.
        while late := await self._follower.follow(sent):
            latest = await RemoteRun.find(self._connection, spec.run_id)
            if latest and latest.first != sent.first:
                raise InputError(f"run {spec.run_id} was resumed elsewhere while this decision was being made")
            spec.resume = ResumeState(list(bus.events))
            sent = await self._submit(late, self._follower)
            for decision in late:
                bus.emit(decision)
        if (error := bus.state.finished and bus.state.finished.error) and error.code in _ROUTING_ERRORS:
            raise _ROUTING_ERRORS[error.code](error.message)

    def cancel(self) -> None:
        self._stop.set()

    def detach(self) -> None:
        if self._follower and not self._stop.is_set():
            self._follower.detached = True
        self._stop.set()

    async def _cancel_unseen(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        """For a run whose record could not be opened. If that is because another client has it, that one follows."""
        if self._unseen and not isinstance(error, RunBusyError):
            await self._unseen.cancel()

    async def _submit(self, opening: Sequence[ev.StoredEvent], follower: RunFollower) -> RemoteRun:
        """Returns once a worker has accepted the run."""
        spec, connection = self._spec, self._connection
        earlier = spec.resume.events if spec.resume else ()
        started = (earlier or opening)[0]
        assert isinstance(started, ev.RunStarted)
        # Unless the caller names a workspace, it is each worker's own.
        workspace = str(spec.workspace) if self._names_workspace else _named_workspace(earlier or opening)
        if opening and isinstance(opening[0], ev.RunResumed):
            opening[0].named_workspace = workspace
        if not earlier:
            started.setup = replace(spec.snapshot(), temporal=connection.address, named_workspace=workspace)
        name = workflow_of(spec.run_id)
        given = {
            "order": await connection.pack(submission_of(spec, started, workspace), name),
            "past": await connection.pack(backlog_of(spec, opening), name),
        }
        try:
            handle = await connection.start(RUN, given, name, reuse=bool(earlier or not self._stored))
        except WorkflowAlreadyStartedError:
            raise RunBusyError(f"run {spec.run_id} is already running on Temporal; wait for it to end") from None
        sent = RemoteRun(connection, name, str(handle.first_execution_run_id), events_sent=len(earlier) + len(opening))
        started.grants = await follower.acceptance(sent)
        return sent


def _named_workspace(events: Sequence[ev.StoredEvent]) -> str | None:
    """The workspace that a caller of the run last named."""
    resumed = (event.named_workspace for event in reversed(events) if isinstance(event, ev.RunResumed))
    started = events[0]
    assert isinstance(started, ev.RunStarted)
    return next(filter(None, resumed), started.setup.named_workspace)
