"""The activity for one attempt at a task: the ordinary agent loop, with its record and its budget kept elsewhere."""

import asyncio
from collections.abc import Callable
from itertools import count
from typing import Any

from temporalio import activity
from temporalio.client import WorkflowExecutionStatus
from temporalio.service import RPCError

from pointsman.calls.budget import BudgetTracker, Reservation
from pointsman.calls.concurrency import Permit
from pointsman.core import events as ev
from pointsman.core.errors import PointsmanError
from pointsman.core.tasks import ErrorInfo, Halt
from pointsman.runtime.agent_loop import AgentLoop
from pointsman.runtime.event_bus import EventBus
from pointsman.runtime.replay import Journal
from pointsman.runtime.scheduler import task_error
from pointsman.runtime.task_runner import TaskRunner
from pointsman.temporal.connection import Packed
from pointsman.temporal.messages import (
    Answer,
    AttemptEnded,
    AttemptOutcome,
    Release,
    Reserve,
    RunEvent,
    TaskInput,
    decode,
)
from pointsman.temporal.outbox import Fenced, Outbox, heartbeat_until_done
from pointsman.temporal.run_cache import CachedRun, RunCache
from pointsman.temporal.workflows import ANSWER

# How long a task keeps its place on a worker while the client decides about a tool call.
_APPROVAL_SECONDS = 20
# How often a task that waits for the budget looks whether its run is still there.
_ORPHAN_SECONDS = 30
# As the bus's failure, it stops the task before its next call or tool, so nothing that was paid for is lost.
_HANDOVER = ErrorInfo("HANDOVER", "the task goes on with another worker")


class TaskActivity:
    def __init__(self, runs: RunCache) -> None:
        self._runs = runs
        self._connection = runs.connection
        self.outbox = Outbox(runs.connection)
        self._bus = EventBus()
        self._workflow = ""
        self._answers: dict[str, asyncio.Future[Answer]] = {}
        self._listening: asyncio.Task[None] | None = None

    async def execute(self, packed: Packed) -> None:
        def on_beat() -> None:
            if self.outbox.failure:
                stop()
            elif activity.is_worker_shutdown():
                self._bus.failure = _HANDOVER

        def stop() -> None:
            if not work.cancelling():
                work.cancel()

        work = asyncio.create_task(self._work(packed))
        await heartbeat_until_done(work, on_beat, stop)
        if self._listening:
            self._listening.cancel()
        await self.outbox.close()
        if not work.cancelled():
            work.result()

    async def answer_to(self, name: str, seconds: float) -> Answer | None:
        """What this attempt has been told about `name`, or None if that takes too long."""
        self._listening = self._listening or asyncio.create_task(self._listen())
        answer = self._answer(name)
        await asyncio.wait([answer], timeout=seconds)
        return answer.result() if answer.done() else None

    async def require_run(self) -> None:
        if (await self._connection.handle(self._workflow).describe()).status != WorkflowExecutionStatus.RUNNING:
            raise Fenced

    async def _work(self, packed: Packed) -> None:
        try:
            given = decode(TaskInput, await self._connection.unpack(packed))
            self._workflow = given.run.id
            async with self._runs.use(given.run) as cached:
                ending = AttemptOutcome(await self._run_task(cached, given))
        except (Fenced, RPCError):
            return
        except Halt as halt:
            handover = halt.problem is _HANDOVER
            ending = AttemptOutcome(handover=True) if handover else AttemptOutcome(None, halt.status, halt.problem)
        except PointsmanError as error:
            ending = AttemptOutcome(None, "failed", self._runs.refusal(error))
        self.outbox.put(AttemptEnded(ending))

    async def _run_task(self, cached: CachedRun, given: TaskInput) -> ev.TaskFinished:
        bus, loaded = self._bus, cached.loaded
        for event in given.graph:
            bus.state.apply(event)
        bus.listeners.append(self._append)
        node = bus.state.tasks[given.task].node
        loop = AgentLoop(
            loaded, self._runs.client, bus, Journal(given.journal, retry_failed=given.retry_failed), cached.limiter
        )
        calls = loop.effects.calls
        calls.commit = self.outbox.commit
        if calls.budget.ledger.capped:
            calls.budget = _RemoteBudget(calls.budget, self)
        loop.effects.on_approval = self._decision if cached.submission.asks else None
        runner = TaskRunner(loop, {node.id} if given.answers else set(), single=given.single)
        runner.numbers = {node.id: given.number}
        permit = Permit(cached.limiter)
        try:
            return await runner(node, permit)
        except (Halt, Fenced, RPCError):
            raise
        except Exception as error:
            return task_error(node, error, calls.redactor.redact_error)
        finally:
            permit.release()

    def _append(self, event: ev.Event) -> None:
        if isinstance(event, ev.TextDelta):
            self.outbox.put_text(event)
        else:
            self.outbox.put(RunEvent(event))
        if isinstance(event, ev.CallFinished) and self.outbox.full:
            self._bus.failure = _HANDOVER

    async def _decision(self, request: ev.ApprovalRequested) -> Any:
        answer = await self.answer_to(request.id, _APPROVAL_SECONDS)
        return answer and (answer.reason or answer.approved)

    def _answer(self, name: str) -> asyncio.Future[Answer]:
        return self._answers.setdefault(name, asyncio.get_running_loop().create_future())

    async def _listen(self) -> None:
        try:
            async for message in self._connection.read(
                self.outbox.name, self.outbox.execution, signals=(ANSWER,), wait=True
            ):
                if isinstance(message, Answer) and not (answer := self._answer(message.answer)).done():
                    answer.set_result(message)
        except RPCError as error:
            self.outbox.failure = error


class _RemoteBudget(BudgetTracker):
    """Each reservation is made in the run activity's ledger, which is the run's only one."""

    unseen_peers = True

    def __init__(self, local: BudgetTracker, task: TaskActivity) -> None:
        super().__init__(local.ledger)
        self._task = task
        self._numbers = count(1)
        self._names: dict[int, str] = {}

    async def reserve(self, need: Callable[[], Reservation]) -> Reservation:
        while True:
            name, asked = f"reservation{next(self._numbers)}", need()
            self._task.outbox.put(Reserve(name, asked))
            while (answer := await self._task.answer_to(name, _ORPHAN_SECONDS)) is None:
                await self._task.require_run()
            if (held := answer.held) is None:
                assert answer.problem
                raise Halt("budget_exhausted", answer.problem)
            self._names[id(held)] = name
            if (now := need()) == asked or (held == asked and now.input_tokens <= asked.input_tokens):
                return held
            # A call that settled meanwhile has corrected the estimate.
            self.settle(held, 0, 0.0)

    def settle(self, held: Reservation, tokens: int, cost: float) -> None:
        """The run activity counts what was spent from the call's own event."""
        self._task.outbox.put(Release(self._names.pop(id(held)), self.ledger.exhausted))
