"""Sends a run to Temporal, so that the caller sees what a local run would show."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field, replace
from typing import Any

from temporalio.exceptions import WorkflowAlreadyStartedError

from pointsman.api.launch import Launch, Order, Past
from pointsman.api.wiring import Reach
from pointsman.core import events as ev
from pointsman.core.errors import InputError, RoutingError
from pointsman.core.results import Result
from pointsman.core.tasks import ErrorInfo
from pointsman.records.store import Store
from pointsman.runtime.context import RunContext
from pointsman.runtime.effects import LocalEffects
from pointsman.runtime.event_bus import EventBus, EventQueue
from pointsman.temporal.connection import TemporalConnection
from pointsman.temporal.following import Following
from pointsman.temporal.orders import write_order, write_past
from pointsman.temporal.remote_run import RemoteRun, fetch, workflow_of
from pointsman.temporal.workflows import RUN

_ROUTING_ERRORS = {each.code: each for each in RoutingError.__subclasses__()} | {RoutingError.code: RoutingError}
_UNANSWERED = ErrorInfo("CANCELLED", "the run was cancelled; its record ends when a worker takes it up")


@dataclass
class RemoteLaunch(Launch):
    address: str | bool = True
    # As the caller gave them, before a resumed run's own were filled in.
    options: Mapping[str, Any] = field(default_factory=dict)
    # For a stored run that goes on: the record to bring up to date, and whether its caps or pace are to change.
    stored: tuple[Store, str] | None = None
    changed: bool = False
    outlives_process: bool = True
    _stop: asyncio.Event = field(default_factory=asyncio.Event)

    _following: Following | None = None

    def cancel(self) -> None:
        self._stop.set()

    def detach(self) -> None:
        if self._following and not self._stop.is_set():
            self._following.detached = True
        self._stop.set()

    async def run(self, feed: EventQueue | None = None) -> Result:
        connection = await TemporalConnection.connect(self.address)
        async with AsyncExitStack() as stack:
            stack.enter_context(connection.explained())
            live = await self._still_going(connection)
            order = self.order(stack)
            setup = await self._prepare(order, stack, here=False)
            recorder = EventBus(order.past.events if order.past else ())
            if recorder.state.finished and recorder.state.finished.status in ("ok", "planned"):
                self.result = self._result(order, setup, recorder)
                return self.result
            hooks = LocalEffects(setup, self.shared.wiring(Reach(order.spec.config), recorder), recorder)
            following = self._following = Following(recorder, hooks.ask_approval, self._stop)
            stack.push_async_callback(following.aclose)
            stack.enter_context(self.shared.tracking(following))
            if live:
                opening: Sequence[ev.StoredEvent] = ()
                following.decided = {each.id: each.approved for each in (order.past.decisions if order.past else ())}
            else:
                opening = self._opening(order, setup)
                live = await self._send(connection, order, setup, opening, following)
            try:
                self._begin(order, opening, recorder, feed, stack)
            except BaseException:
                await live.cancel()
                raise
            self.began.set()
            try:
                await self._see_through(live, order, setup, following)
            finally:
                self.result = self._result(order, setup, recorder)
                if following.unanswered and not recorder.state.finished:
                    self.result.error = _UNANSWERED
        if (problem := self.result.error) and problem.code in _ROUTING_ERRORS:
            error = _ROUTING_ERRORS[problem.code](problem.message)
            error.result = self.result
            raise error
        return self.result

    async def _see_through(self, sent: RemoteRun, order: Order, setup: RunContext, following: Following) -> None:
        """Decisions that came after their tasks had stopped waiting send the run off again."""
        recorder = following.recorder
        while late := await following.follow(sent):
            latest = await RemoteRun.find(sent.connection, setup.run_id)
            if latest and latest.first != sent.first:
                raise InputError(f"run {setup.run_id} was resumed elsewhere while this decision was being made")
            sent = await self._send(sent.connection, replace(order, past=Past(recorder.events)), setup, late, following)
            for decision in late:
                recorder.emit(decision)

    async def _still_going(self, connection: TemporalConnection) -> RemoteRun | None:
        found = self.stored and await fetch(connection, *self.stored)
        if not found:
            return None
        sent, recorded = found
        if recorded.status != "running":
            return None
        if self.changed or len(recorded.events) < sent.events_sent:
            run_id = recorded.state.started.run_id
            raise InputError(f"run {run_id} is still going on Temporal; wait for it, or: pointsman cancel {run_id}")
        return sent

    async def _send(
        self,
        connection: TemporalConnection,
        order: Order,
        setup: RunContext,
        opening: Sequence[ev.StoredEvent],
        following: Following,
    ) -> RemoteRun:
        """Returns once a worker has accepted the run."""
        earlier = order.past.events if order.past else ()
        started = (earlier or opening)[0]
        assert isinstance(started, ev.RunStarted)
        # Unless the caller names a workspace, it is each worker's own.
        named = str(setup.workspace) if "workspace" in self.options else started.setup.named_workspace
        if not earlier:
            started.setup = replace(self._recorded_setup(order), temporal=connection.address, named_workspace=named)
        name = workflow_of(setup.run_id)
        given = {
            "order": await connection.pack(write_order(order, started, named), name),
            "past": await connection.pack(write_past(order, opening), name),
        }
        try:
            handle = await connection.start(RUN, given, name, reuse=True)
        except WorkflowAlreadyStartedError:
            raise InputError(f"run {setup.run_id} is already running on Temporal; wait for it to end") from None
        sent = RemoteRun(connection, name, str(handle.first_execution_run_id), events_sent=len(earlier) + len(opening))
        started.grants = await following.acceptance(sent)
        return sent
