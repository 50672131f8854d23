"""A run on Temporal, as a client sees it. Reading one needs no worker."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from temporalio.api.enums.v1 import PendingActivityState
from temporalio.client import WorkflowExecutionStatus, WorkflowFailureError
from temporalio.service import RPCError, RPCStatusCode

from pointsman.core import events as ev
from pointsman.core.errors import InputError
from pointsman.core.snapshot import has_withheld
from pointsman.core.state import RunState
from pointsman.records.store import RecordedRun, Store
from pointsman.temporal.connection import TemporalConnection, unless_closed
from pointsman.temporal.dispatch_state import DispatchState
from pointsman.temporal.messages import (
    RunAccepted,
    RunBacklog,
    RunEvent,
    RunSubmission,
    Signal,
    decode,
)

# Long enough for a dead worker's part in a cancelled run to time out.
CANCEL_SECONDS = 25


def workflow_of(run_id: str) -> str:
    return f"pointsman/{run_id}"


@dataclass(slots=True)
class RemoteRun:
    """The latest time that a run was sent: `first` is the execution that began it."""

    connection: TemporalConnection
    name: str
    first: str
    running: bool = True
    # How many of the run's events the client sent, as against those that the workers added.
    events_sent: int = 0

    @classmethod
    async def find(cls, connection: TemporalConnection, run_id: str) -> "RemoteRun | None":
        with unless_closed():
            found = await connection.handle(workflow_of(run_id)).describe()
            going = found.status in (WorkflowExecutionStatus.RUNNING, WorkflowExecutionStatus.CONTINUED_AS_NEW)
            return cls(connection, found.id, found.raw_info.first_run_id, going)
        return None

    def messages(self, *, wait: bool) -> AsyncGenerator[Signal, None]:
        return self.connection.read(self.name, self.first, wait=wait)

    async def events(self) -> list[ev.StoredEvent]:
        """The whole run so far."""
        given = await self.connection.input_of(self.name, self.first)
        started = decode(RunSubmission, await self.connection.unpack(given["order"])).started
        backlog = decode(RunBacklog, await self.connection.unpack(given["past"]))
        events = [started, *backlog.earlier]
        self.events_sent = len(events) + len(backlog.opening)
        async for message in self.messages(wait=False):
            if isinstance(message, RunAccepted):
                started.grants = message.accepted
                events += backlog.opening
            elif isinstance(message, RunEvent) and not isinstance(message.event, ev.TextDelta | ev.TextWithdrawn):
                events.append(message.event)
        return events

    async def has_worker(self) -> bool:
        """Whether some worker has the run, or it has ended."""
        found = await self.connection.handle(self.name).describe()
        waiting = PendingActivityState.PENDING_ACTIVITY_STATE_SCHEDULED
        held = any(each.state != waiting for each in found.raw_description.pending_activities)
        return held or found.status != WorkflowExecutionStatus.RUNNING

    async def cancel(self) -> None:
        with unless_closed():
            await self.connection.client.get_workflow_handle(self.name, first_execution_run_id=self.first).cancel()

    async def withdraw_tasks(self) -> None:
        """For a cancellation that no worker answered: the next one would start on the queued tasks at once."""
        for attempt in DispatchState((), [message async for message in self.messages(wait=False)]).running.values():
            with unless_closed():
                await self.connection.handle(attempt.workflow).terminate()

    async def withdraw(self) -> None:
        with unless_closed():
            await self.connection.client.get_workflow_handle(self.name, first_execution_run_id=self.first).terminate()


def _without_secrets(config: dict[str, Any]) -> dict[str, Any]:
    """Drops the marks left for keys, headers and variables. The workers have the values, so no client needs them."""
    return config | {
        section: {
            name: {key: value for key, value in entry.items() if not has_withheld(value)}
            for name, entry in config[section].items()
        }
        for section in ("endpoints", "mcp_servers")
        if section in config
    }


async def fetch(connection: TemporalConnection, store: Store, run_id: str) -> tuple[RemoteRun, RecordedRun] | None:
    """The run as Temporal has it, which the store then has too. None if the store's record is all there is."""
    if (sent := await RemoteRun.find(connection, run_id)) is None:
        return None
    try:
        events = await sent.events()
    except RPCError as error:
        if sent.running or error.status != RPCStatusCode.NOT_FOUND:
            raise
        return None  # The namespace's retention has taken its first histories.
    started = events[0]
    assert isinstance(started, ev.RunStarted)
    if not store.has(run_id):
        # Another machine's folders mean nothing here, and must not be searched for code.
        setup = replace(started.setup, temporal=connection.address, config_file=None, import_folder=None)
        setup.config = _without_secrets(setup.config)
        store.begin(replace(started, setup=setup, workspace=str(Path.cwd()))).close()
    with suppress(InputError):  # A client that follows the run holds the record, and is writing it.
        if merged := store.catch_up(events):
            merged[1].close()
        if not merged or len(merged[0]) > len(events):
            return None
    state = RunState(events)
    if state.finished or sent.running:
        return sent, RecordedRun(state.finished.status if state.finished else "running", events, state)
    return sent, store.read(run_id)


async def read_from(address: str | bool, store: Store, run_id: str) -> RecordedRun | None:
    connection = await TemporalConnection.connect(address)
    with connection.translating_errors():
        found = await fetch(connection, store, run_id)
    return found[1] if found else None


async def cancel_on(address: str | bool, store: Store, run_id: str) -> str:
    """The run's status afterwards, which is still "running" if no worker answered."""
    connection = await TemporalConnection.connect(address)
    with connection.translating_errors():
        if (sent := await RemoteRun.find(connection, run_id)) is None:
            raise InputError(f'Temporal at {connection.address} has no run "{run_id[:100]}"; give its whole id')
        await sent.cancel()
        try:
            with suppress(WorkflowFailureError):
                await asyncio.wait_for(connection.handle(sent.name).result(), CANCEL_SECONDS)
        except TimeoutError:
            await sent.withdraw_tasks()
        found = await fetch(connection, store, run_id)
    return (found[1] if found else store.read(run_id)).status
