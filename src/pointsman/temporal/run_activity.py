"""The activity that carries a run: the ordinary Run, with its tasks dispatched to the workers."""

import asyncio
import time
from dataclasses import replace
from typing import Any

from temporalio import activity
from temporalio.service import RPCError, RPCStatusCode

from pointsman.core import events as ev
from pointsman.core.errors import InputError, RoutingError
from pointsman.core.tasks import ErrorInfo
from pointsman.core.threads import in_thread
from pointsman.runtime.agent_loop import AgentLoop
from pointsman.runtime.event_bus import EventBus
from pointsman.runtime.run import Run
from pointsman.runtime.scheduler import GraphExecutor
from pointsman.runtime.task_runner import TaskRunner
from pointsman.temporal.connection import unless_closed
from pointsman.temporal.dispatch_state import DispatchState, TaskAttempt
from pointsman.temporal.dispatcher import TaskDispatcher
from pointsman.temporal.messages import (
    RunAccepted,
    RunBacklog,
    RunEvent,
    RunRef,
    RunRefused,
    Signal,
    decode,
)
from pointsman.temporal.outbox import Outbox, heartbeat_until_done
from pointsman.temporal.run_cache import CachedRun, RunCache
from pointsman.temporal.workflows import APPEND


class _DistributedRun(Run):
    def __init__(self, loop: AgentLoop, dispatcher: TaskDispatcher, *, continuing: bool) -> None:
        super().__init__(loop)
        self._dispatcher = dispatcher
        self._continuing = continuing
        # While it is, the run activity has no call of its own in flight, and can hand over at no cost.
        self.dispatching = False

    async def run_graph(self, run_task: TaskRunner) -> None:
        loop, dispatcher = self._loop, self._dispatcher
        dispatcher.runner, self.dispatching = run_task, True
        try:
            await dispatcher.take_over()
            retry, continuing = loop.journal.retry_failed, self._continuing
            await GraphExecutor(loop.bus, loop.limiter, dispatcher, retry_failed=retry, continuing=continuing).run()
        finally:
            task = asyncio.current_task()
            await dispatcher.finish_inherited(cancel=bool(task and task.cancelling()))
            self.dispatching = False


class RunActivity:
    def __init__(self, runs: RunCache, run: dict[str, Any]) -> None:
        self._runs = runs
        self._connection = runs.connection
        self._ref = RunRef(run["id"], run["first"])
        self._cancelled = run["cancelled"]
        self._outbox = Outbox(runs.connection)
        self._run: _DistributedRun | None = None
        self._left = False

    async def execute(self) -> bool:
        """Whether the run has ended. If not, another run activity goes on with it."""
        outbox = self._outbox

        def on_beat() -> None:
            should_leave = outbox.full or activity.is_worker_shutdown()
            if outbox.failure or (should_leave and self._run and self._run.dispatching and not self._cancelled):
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
        await heartbeat_until_done(work, on_beat, cancelled)
        await outbox.close()
        if not work.cancelled() and (error := work.exception()):
            raise error
        if isinstance(outbox.failure, InputError):
            # Too large to record, which it would be for the next run activity too.
            end = ev.RunFinished(status="failed", error=ErrorInfo(outbox.failure.code, str(outbox.failure)))
            await self._connection.send(outbox.name, APPEND, [RunEvent(end)], outbox.execution)
            return True
        return not (self._left or outbox.failure)

    async def _work(self) -> None:
        ref, messages = self._ref, None
        try:
            messages = [each async for each in self._connection.read(ref.id, ref.first, before=self._outbox.execution)]
            async with self._runs.use(ref) as cached:
                await self._continue(cached, messages)
        except RoutingError:
            pass  # It is in the run's last event, from which the client raises it.
        except Exception as error:
            if isinstance(error, RPCError) and error.status != RPCStatusCode.NOT_FOUND:
                raise
            # Another run activity would fail in the same way, so the run ends.
            problem = self._runs.refusal(error)
            await asyncio.gather(*map(self._cancel_attempt, DispatchState((), messages or ()).running.values()))
            ending = RunEvent(ev.RunFinished(status="failed", error=problem))
            self._outbox.put(RunRefused(problem) if messages == [] else ending)

    async def _cancel_attempt(self, attempt: TaskAttempt) -> None:
        """Ends an earlier run activity's attempt and records what it did, which a resumed run must not do again."""
        with unless_closed():
            await self._connection.handle(attempt.workflow).cancel()
        with unless_closed():
            events = [
                message
                async for message in self._connection.read(attempt.workflow, wait=True)
                if isinstance(message, RunEvent)
            ]
            for message in events[attempt.copied :]:
                self._outbox.put(RunEvent(message.event, attempt.task, attempt.workflow))

    async def _continue(self, cached: CachedRun, messages: list[Signal]) -> None:
        backlog = await in_thread(decode, RunBacklog, await self._connection.unpack(cached.backlog))
        sent, spec = cached.submission, cached.loaded.spec
        history = await in_thread(DispatchState, [sent.started, *backlog.earlier, *backlog.opening], messages)
        bus = EventBus(history.events)
        if bus.state.finished or any(isinstance(message, RunRefused) for message in messages):
            return
        if not messages:
            self._outbox.put(RunAccepted(cached.loaded.grants, time.time()))
        elif isinstance(messages[0], RunAccepted) and (timeout := sent.choices.get("timeout")):
            left = max(round(messages[0].at + timeout - time.time(), 3), 0.001)
            spec.topology = spec.topology.model_copy(update={"timeout": left})
        files = backlog.attachments
        spec.graph = tuple(
            replace(node, attachments=files[node.id]) if node.id in files else node for node in spec.graph
        )
        loop = AgentLoop(cached.loaded, self._runs.client, bus)
        calls = loop.effects.calls
        calls.commit, calls.streams_text = self._outbox.commit, True
        dispatcher = TaskDispatcher(
            self._connection, self._ref, history, bus, self._outbox, calls.budget, retry_failed=sent.retry_failed
        )
        if cached.team_changes and not messages:
            caps = bus.state.max_tokens, bus.state.max_cost
            bus.emit(ev.RunResumed(max_tokens=caps[0], max_cost=caps[1], team_changes=cached.team_changes))
        self._run = _DistributedRun(loop, dispatcher, continuing=bool(history.attempts))
        if self._cancelled:
            # Once it has begun, so that it cancels the attempts that are running.
            asyncio.get_running_loop().call_soon(self._run.cancel)
        await self._run.execute()
