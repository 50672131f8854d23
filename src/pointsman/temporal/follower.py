"""Copies a sent run's events to the client's bus, and carries the client's decisions and cancellation back."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import aclosing, suppress
from dataclasses import replace
from typing import Any, TypeVar

from temporalio.service import RPCError

from pointsman.core import events as ev
from pointsman.core.errors import ConfigError
from pointsman.core.tasks import ErrorInfo, Halt
from pointsman.runtime.event_bus import EventBus
from pointsman.runtime.run import CANCELLED
from pointsman.temporal.connection import TemporalError, unless_closed
from pointsman.temporal.messages import Answer, RunAccepted, RunEvent, RunRefused
from pointsman.temporal.remote_run import CANCEL_SECONDS, RemoteRun
from pointsman.temporal.worker_config import ConfigDiffersError
from pointsman.temporal.workflows import ANSWER

T = TypeVar("T")
_Decision = ev.ApprovalDecided | None
# The client polls this often whether a worker has the run. A new run waits for one this many times.
_POLL_SECONDS = 4
_POLLS_FOR_A_WORKER = 3
_UNANSWERED = ErrorInfo("CANCELLED", "the run was cancelled; its record ends when a worker takes it up")
_log = logging.getLogger("pointsman")


class NoWorkerError(TemporalError):
    code = "NO_WORKER"


class RunFollower:
    def __init__(
        self, bus: EventBus, ask: Callable[[ev.ApprovalRequested], Awaitable[_Decision]], stop: asyncio.Event
    ) -> None:
        self.bus = bus
        # Decisions that the caller gave beforehand.
        self.decided: dict[str, ev.ApprovalDecided] = {}
        self.detached = False
        self._ask = ask
        self._stop = stop
        self._questions: dict[str, asyncio.Task[_Decision]] = {}
        self._tasks: set[asyncio.Task[Any]] = set()

    async def aclose(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def acceptance(self, sent: RemoteRun) -> dict[str, list[str]]:
        """The tools that the workers grant. A run that is not accepted is withdrawn, so it cannot start unseen."""
        first = self._spawn(self._first_message(sent))
        try:
            idle_polls = 0
            while not (await asyncio.wait([first], timeout=_POLL_SECONDS))[0]:
                idle_polls += not await sent.has_worker()
                if idle_polls == _POLLS_FOR_A_WORKER:
                    raise NoWorkerError(f"{_no_worker(sent)}; start one with: pointsman worker --config FILE")
                if idle_polls == 1:
                    _log.warning("Waiting: %s.", _no_worker(sent))
            if isinstance(message := first.result(), RunAccepted):
                return message.accepted
            refusal = message.refused
            raise (ConfigDiffersError if refusal.code == ConfigDiffersError.code else ConfigError)(refusal.message)
        except BaseException:
            await sent.withdraw()
            raise

    async def follow(self, sent: RemoteRun) -> list[ev.ApprovalDecided]:
        """Records the run to its end, unless there are decisions to go on with, which it returns."""
        copying = self._spawn(self._copy(sent))
        watching = self._spawn(self._warn_if_no_worker(sent))
        try:
            if not await self._unless_stopped(copying):
                await self._cancel(sent, copying)
            end = copying.result() if copying.done() else None
            if end and end.status == "awaiting_approval" and (late := await self._late_decisions(end)):
                return late
        except asyncio.CancelledError:
            await self._cancel(sent, copying)
            self._finish(copying.result() if copying.done() and not copying.cancelled() else None)
            raise
        except RPCError as error:
            run_id = self.bus.state.started.run_id
            raise TemporalError(
                f"lost touch with Temporal ({error.message}); run {run_id} goes on there; resume it to follow it"
            ) from None
        finally:
            watching.cancel()
        self._finish(end)
        return []

    def _finish(self, end: ev.RunFinished | None) -> None:
        if end is None:
            return
        if self.bus.failure:
            end.status, end.error = "failed", self.bus.failure
        self.bus.emit(end)

    async def _first_message(self, sent: RemoteRun) -> RunAccepted | RunRefused:
        async with aclosing(sent.messages(wait=True)) as messages:
            async for message in messages:
                if isinstance(message, RunAccepted | RunRefused):
                    return message
        raise TemporalError("the run was ended in Temporal before a worker took it")

    async def _copy(self, sent: RemoteRun) -> ev.RunFinished | None:
        """The last event is returned, not recorded, once the workflow has closed."""
        bus, end = self.bus, None
        known = len(bus.events) - sent.events_sent
        async for message in sent.messages(wait=True):
            if not isinstance(message, RunEvent):
                continue
            event = message.event
            if known > 0:
                known -= not isinstance(event, ev.TextDelta | ev.TextWithdrawn)
            elif isinstance(event, ev.RunFinished):
                end = event
            else:
                bus.emit(event)
            if isinstance(event, ev.ApprovalRequested) and event.id in bus.state.pending and message.tell:
                self._spawn(self._answer(sent, event, message.tell))
            if bus.failure:
                self._stop.set()
        return end

    def _question(self, request: ev.ApprovalRequested) -> asyncio.Task[_Decision]:
        async def ask() -> _Decision:
            # A hook's standing answer never covers a call that may have taken effect.
            if request.id in self.decided or request.interrupted:
                return self.decided.get(request.id)
            try:
                return await self._ask(request)
            except Halt as halt:
                self.bus.failure = self.bus.failure or halt.problem
                self._stop.set()
                return None

        if request.id not in self._questions:
            self._questions[request.id] = self._spawn(ask())
        return self._questions[request.id]

    async def _answer(self, sent: RemoteRun, request: ev.ApprovalRequested, workflow: str) -> None:
        decision = await self._question(request)
        answer = Answer(request.id, decision.approved, reason=decision.reason) if decision else Answer(request.id, None)
        # If this does not arrive, the task stops waiting and the decision counts as late.
        with suppress(RPCError), unless_closed():
            await sent.connection.send(workflow, ANSWER, [answer])

    async def _late_decisions(self, end: ev.RunFinished) -> list[ev.ApprovalDecided]:
        late = []
        for request in list(self.bus.state.pending.values()):
            if not await self._unless_stopped(question := self._question(request)):
                if not self.detached:
                    end.status, end.error = "cancelled", CANCELLED
                return []
            if decision := question.result():
                late.append(replace(decision, at=time.time()))
        return [] if self._stop.is_set() else late

    async def _cancel(self, sent: RemoteRun, copying: asyncio.Task[Any]) -> None:
        if not self.detached:
            await sent.cancel()
            await asyncio.wait([copying], timeout=CANCEL_SECONDS)
            if not copying.done():
                self.bus.state.unfinished = _UNANSWERED
                await sent.withdraw_tasks()

    async def _unless_stopped(self, work: asyncio.Task[Any]) -> bool:
        stopping = self._spawn(self._stop.wait())
        await asyncio.wait([work, stopping], return_when=asyncio.FIRST_COMPLETED)
        stopping.cancel()
        return work.done()

    async def _warn_if_no_worker(self, sent: RemoteRun) -> None:
        idle_polls = 0
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            with suppress(RPCError):
                idle_polls = 0 if await sent.has_worker() else idle_polls + 1
                if idle_polls == 2:
                    _log.warning("Waiting: %s. The run goes on when one starts.", _no_worker(sent))

    def _spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task


def _no_worker(sent: RemoteRun) -> str:
    return f'no worker is listening on the task queue "{sent.connection.queue}" at {sent.connection.address}'
