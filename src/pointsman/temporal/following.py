"""Copies a sent run's events to the client's recorder, and carries the client's decisions and cancellation back."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import aclosing, suppress
from typing import Any, TypeVar

from temporalio.service import RPCError

from pointsman.core import events as ev
from pointsman.core.errors import ConfigError
from pointsman.core.tasks import Halt
from pointsman.runtime.event_bus import EventBus
from pointsman.runtime.run import CANCELLED
from pointsman.temporal.admission import ConfigDiffersError
from pointsman.temporal.connection import TemporalError, unless_closed
from pointsman.temporal.outbox import event_of
from pointsman.temporal.remote_run import CANCEL_SECONDS, RemoteRun
from pointsman.temporal.workflows import TELL

T = TypeVar("T")
# The client looks this often whether a worker has the run. A new run waits for one this many times.
_LOOK_SECONDS = 4
_LOOKS_FOR_A_WORKER = 3
_log = logging.getLogger("pointsman")


class NoWorkerError(TemporalError):
    code = "NO_WORKER"


class Following:
    def __init__(
        self, recorder: EventBus, ask: Callable[[ev.ApprovalRequested], Awaitable[bool | None]], stop: asyncio.Event
    ) -> None:
        self.recorder = recorder
        # Decisions that the caller gave beforehand.
        self.decided: dict[str, bool] = {}
        self.detached = False
        # The run was cancelled, and no worker was there to record its end.
        self.unanswered = False
        self._ask = ask
        self._stop = stop
        self._questions: dict[str, asyncio.Task[bool | None]] = {}
        self._errands: set[asyncio.Task[Any]] = set()

    def cancel(self) -> None:
        self._stop.set()

    async def aclose(self) -> None:
        for errand in self._errands:
            errand.cancel()
        await asyncio.gather(*self._errands, return_exceptions=True)

    async def acceptance(self, sent: RemoteRun) -> dict[str, list[str]]:
        """The tools that the workers grant. A run that is not accepted is withdrawn, so it cannot start unseen."""
        first = self._errand(self._first_record(sent))
        try:
            unattended = 0
            while not (await asyncio.wait([first], timeout=_LOOK_SECONDS))[0]:
                unattended += not await sent.attended()
                if unattended == _LOOKS_FOR_A_WORKER:
                    raise NoWorkerError(f"{_no_worker(sent)}; start one with: pointsman worker --config FILE")
                if unattended == 1:
                    _log.warning("Waiting: %s.", _no_worker(sent))
            if "accepted" in (record := first.result()):
                return dict(record["accepted"])
            problem = record["refused"]
            raise (ConfigDiffersError if problem["code"] == ConfigDiffersError.code else ConfigError)(
                problem["message"]
            )
        except BaseException:
            await sent.withdraw()
            raise

    async def follow(self, sent: RemoteRun) -> list[ev.ApprovalDecided]:
        """Records the run to its end, unless there are decisions to go on with, which it returns."""
        copying = self._errand(self._copy(sent))
        watching = self._errand(self._watch(sent))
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
            run_id = self.recorder.state.started.run_id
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
        if self.recorder.broken:
            end.status, end.error = "failed", self.recorder.broken
        self.recorder.emit(end)

    async def _first_record(self, sent: RemoteRun) -> dict[str, Any]:
        async with aclosing(sent.records(wait=True)) as records:
            async for record in records:
                return record
        raise TemporalError("the run was ended in Temporal before a worker took it")

    async def _copy(self, sent: RemoteRun) -> ev.RunFinished | None:
        """The last event is returned, not recorded, once the workflow has closed."""
        recorder, end = self.recorder, None
        known = len(recorder.events) - sent.events_sent
        async for record in sent.records(wait=True):
            if "event" not in record:
                continue
            event = event_of(record)
            if known > 0:
                known -= not isinstance(event, ev.TextDelta | ev.TextWithdrawn)
            elif isinstance(event, ev.RunFinished):
                end = event
            else:
                recorder.emit(event)
            if isinstance(event, ev.ApprovalRequested) and event.id in recorder.state.pending:
                self._errand(self._answer(sent, event, record["tell"]))
            if recorder.broken:
                self._stop.set()
        return end

    def _question(self, request: ev.ApprovalRequested) -> asyncio.Task[bool | None]:
        async def ask() -> bool | None:
            # A hook's standing answer never covers a call that may have taken effect.
            if request.id in self.decided or request.interrupted:
                return self.decided.get(request.id)
            try:
                return await self._ask(request)
            except Halt as halt:
                self.recorder.broken = self.recorder.broken or halt.problem
                self._stop.set()
                return None

        if request.id not in self._questions:
            self._questions[request.id] = self._errand(ask())
        return self._questions[request.id]

    async def _answer(self, sent: RemoteRun, request: ev.ApprovalRequested, turn: str) -> None:
        approved = await self._question(request)
        # If this does not arrive, the task stops waiting and the decision counts as late.
        with suppress(RPCError), unless_closed():
            await sent.connection.send(turn, TELL, [{"answer": request.id, "approved": approved}])

    async def _late_decisions(self, end: ev.RunFinished) -> list[ev.ApprovalDecided]:
        late = []
        for request in list(self.recorder.state.pending.values()):
            if not await self._unless_stopped(question := self._question(request)):
                if not self.detached:
                    end.status, end.error = "cancelled", CANCELLED
                return []
            if (approved := question.result()) is not None:
                late.append(ev.ApprovalDecided(id=request.id, approved=approved))
        return [] if self._stop.is_set() else late

    async def _cancel(self, sent: RemoteRun, copying: asyncio.Task[Any]) -> None:
        if not self.detached:
            await sent.cancel()
            await asyncio.wait([copying], timeout=CANCEL_SECONDS)
            if not copying.done():
                self.unanswered = True
                await sent.withdraw_tasks()

    async def _unless_stopped(self, work: asyncio.Task[Any]) -> bool:
        stopping = self._errand(self._stop.wait())
        await asyncio.wait([work, stopping], return_when=asyncio.FIRST_COMPLETED)
        stopping.cancel()
        return work.done()

    async def _watch(self, sent: RemoteRun) -> None:
        unattended = 0
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            with suppress(RPCError):
                unattended = 0 if await sent.attended() else unattended + 1
                if unattended == 2:
                    _log.warning("Waiting: %s. The run goes on when one starts.", _no_worker(sent))

    def _errand(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        errand = asyncio.create_task(work)
        self._errands.add(errand)
        errand.add_done_callback(self._errands.discard)
        return errand


def _no_worker(sent: RemoteRun) -> str:
    return f'no worker is listening on the task queue "{sent.connection.queue}" at {sent.connection.address}'
