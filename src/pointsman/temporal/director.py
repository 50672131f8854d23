"""One worker's turn at directing a run: the ordinary Run, with its tasks sent out to the workers."""

import asyncio
import time
from dataclasses import replace
from itertools import chain

from temporalio import activity
from temporalio.service import RPCError, RPCStatusCode

from pointsman.calls.concurrency import ConcurrencyLimiter
from pointsman.core import events as ev
from pointsman.core.errors import InputError, RoutingError
from pointsman.core.messages import Attachment
from pointsman.core.serialization import as_json
from pointsman.core.tasks import ErrorInfo
from pointsman.core.threads import in_thread
from pointsman.records.codec import decode_event
from pointsman.runtime.agent_loop import AgentLoop
from pointsman.runtime.event_bus import EventBus
from pointsman.runtime.replay import Journal
from pointsman.runtime.run import Run
from pointsman.runtime.scheduler import GraphExecutor
from pointsman.runtime.tasks import TaskRunner
from pointsman.temporal.connection import Record, unless_closed
from pointsman.temporal.dispatch import Dispatch
from pointsman.temporal.hosting import Host, Hosted, WorkerEffects
from pointsman.temporal.minutes import Minutes, Turn
from pointsman.temporal.outbox import Outbox, attend
from pointsman.temporal.workflows import POST


class _SpreadRun(Run):
    def __init__(self, loop: AgentLoop, dispatch: Dispatch, *, continuing: bool) -> None:
        super().__init__(loop)
        self._dispatch = dispatch
        self._continuing = continuing
        # While it is, the director has no call of its own in flight, and can hand over at no cost.
        self.spreading = False

    async def work_through(self, run_task: TaskRunner) -> None:
        loop, dispatch = self._loop, self._dispatch
        dispatch.runner, self.spreading = run_task, True
        try:
            await dispatch.take_over()
            retry, continuing = loop.journal.retry_failed, self._continuing
            await GraphExecutor(loop.recorder, loop.slots, dispatch, retry_failed=retry, continuing=continuing).run()
        finally:
            task = asyncio.current_task()
            await dispatch.wind_up(cancel=bool(task and task.cancelling()))
            self.spreading = False


class Director:
    def __init__(self, host: Host, turn: Record) -> None:
        self._host = host
        self._connection = host.connection
        self._name = {"id": turn["id"], "first": turn["first"]}
        self._cancelled = turn["cancelled"]
        self._outbox = Outbox(host.connection)
        self._run: _SpreadRun | None = None
        self._left = False

    async def direct(self) -> bool:
        """Whether the run has ended. If not, another director goes on with it."""
        outbox = self._outbox

        def look() -> None:
            tired = outbox.full or activity.is_worker_shutdown()
            if outbox.failure or (tired and self._run and self._run.spreading and not self._cancelled):
                leave()

        def cancelled() -> None:
            if not ((why := activity.cancellation_details()) and why.cancel_requested):
                return leave()
            self._cancelled = True
            return self._run.cancel() if self._run else None

        def leave() -> None:
            if not self._left:
                self._left = outbox.sealed = True
                work.cancel()

        work = asyncio.create_task(self._work())
        await attend(work, look, cancelled)
        await outbox.close()
        if not work.cancelled() and (error := work.exception()):
            raise error
        if isinstance(outbox.failure, InputError):
            # Too large to record, which it would be for the next director too.
            end = ev.RunFinished(status="failed", error=ErrorInfo(outbox.failure.code, str(outbox.failure)))
            await self._connection.send(outbox.name, POST, [{"event": end.to_dict()}], outbox.execution)
            return True
        return not (self._left or outbox.failure)

    async def _work(self) -> None:
        name, records = self._name, None
        try:
            records = [
                each async for each in self._connection.read(name["id"], name["first"], before=self._outbox.execution)
            ]
            async with self._host.hosting(name) as hosted:
                await self._carry_on(hosted, records)
        except RoutingError:
            pass  # It is in the run's last event, from which the client raises it.
        except Exception as error:
            if isinstance(error, RPCError) and error.status != RPCStatusCode.NOT_FOUND:
                raise
            # Another director would fail in the same way, so the run ends.
            problem = self._host.refusal(error)
            await asyncio.gather(*map(self._call_in, Minutes((), records or ()).out.values()))
            ending = {"event": ev.RunFinished(status="failed", error=problem).to_dict()}
            self._outbox.put({"refused": as_json(problem)} if records == [] else ending)

    async def _call_in(self, turn: Turn) -> None:
        """Ends an earlier director's turn and records what it did, which a resumed run must not do again."""
        with unless_closed():
            await self._connection.handle(turn.name).cancel()
        with unless_closed():
            events = [record async for record in self._connection.read(turn.name, wait=True) if "event" in record]
            for record in events[turn.copied :]:
                self._outbox.put(record | {"task": turn.task, "tell": turn.name})

    async def _carry_on(self, hosted: Hosted, records: list[Record]) -> None:
        past = await self._connection.unpack(hosted.past)
        earlier = chain([hosted.started], map(decode_event, past["earlier"] + past["opening"]))
        minutes = await in_thread(Minutes, earlier, records)
        recorder, setup, work = EventBus(minutes.events), hosted.setup, hosted.setup.spec
        if recorder.state.finished or any("refused" in record for record in records):
            return
        if not records:
            grants = {agent: list(tools) for agent, tools in setup.tools.items()}
            self._outbox.put({"accepted": grants, "at": time.time()})
        elif timeout := hosted.timeout:
            left = max(round(records[0]["at"] + timeout - time.time(), 3), 0.001)
            work.topology = work.topology.model_copy(update={"timeout": left})
        files = {task: tuple(Attachment(**each) for each in listed) for task, listed in past["attachments"].items()}
        work.graph = tuple(
            replace(node, attachments=files[node.id]) if node.id in files else node for node in work.graph
        )
        retry_failed = bool(hosted.order.past and hosted.order.past.retry_failed)
        wiring = hosted.wiring(recorder, self._outbox)
        dispatch = Dispatch(
            self._connection, self._name, minutes, recorder, self._outbox, wiring.budget, retry_failed=retry_failed
        )
        journal = Journal(recorder.events, retry_failed=retry_failed)
        slots = ConcurrencyLimiter(work.config.defaults.max_concurrency)
        loop = AgentLoop(setup, WorkerEffects(setup, wiring, recorder), journal, recorder, slots)
        self._run = _SpreadRun(loop, dispatch, continuing=bool(minutes.turns))
        if self._cancelled:
            # Once it has begun, so that it calls back the turns that are out.
            asyncio.get_running_loop().call_soon(self._run.cancel)
        await self._run.execute()
