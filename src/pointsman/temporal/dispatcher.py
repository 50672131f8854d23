"""Sends each task to the workers, copies its events into the run's record and serves it the budget."""

import asyncio
from contextlib import aclosing, suppress
from dataclasses import replace

from temporalio.service import RPCError

from pointsman.calls.budget import BudgetTracker, Reservation
from pointsman.calls.concurrency import Permit
from pointsman.core import events as ev
from pointsman.core.calls import CallRecord
from pointsman.core.tasks import ErrorInfo, Halt, TaskNode
from pointsman.runtime.answers import inputs_of
from pointsman.runtime.event_bus import EventBus
from pointsman.runtime.task_runner import TaskRunner
from pointsman.temporal.connection import TemporalConnection, unless_closed
from pointsman.temporal.dispatch_state import DispatchState, TaskAttempt
from pointsman.temporal.messages import (
    Answer,
    AttemptEnded,
    AttemptRef,
    Release,
    Reserve,
    RunEvent,
    RunRef,
    Signal,
    TaskDispatched,
    TaskInput,
)
from pointsman.temporal.outbox import Fenced, Outbox
from pointsman.temporal.workflows import ANSWER, APPEND, HEARTBEAT_TIMEOUT, TASK

# A task that kills each worker that takes it must not go round for ever.
MAX_LOSSES = 5
_BATCH_SECONDS = 0.05


class TaskDispatcher:
    """Stands in for the task runner. It writes the run's events to the outbox, whoever emits them."""

    runner: TaskRunner

    def __init__(
        self,
        connection: TemporalConnection,
        run: RunRef,
        history: DispatchState,
        bus: EventBus,
        outbox: Outbox,
        budget: BudgetTracker,
        *,
        retry_failed: bool,
    ) -> None:
        self._connection = connection
        self._run = run
        self._history = history
        self._bus = bus
        self._outbox = outbox
        self._budget = budget
        self._retry_failed = retry_failed
        self._inherited: dict[str, asyncio.Task[ev.TaskFinished]] = {}
        self._caught_up = asyncio.Event()
        self._source: TaskAttempt | None = None
        self._bus.listeners.append(self._append)
        # What the tasks' calls in flight hold is found in their own histories.
        for call in history.calls_in_flight.values():
            self._charge(call, -1)
        for event in history.lost(None):
            self._copy(event, None)

    async def take_over(self) -> None:
        """Picks up the attempts of an earlier activity. Nothing is reserved until their holds are known."""
        attempts = list(self._history.running.values())
        for attempt in attempts:
            self._inherited[attempt.task] = asyncio.create_task(self._inherit(attempt))
        try:
            await asyncio.gather(*(self._catch_up(attempt) for attempt in attempts))
        except (RPCError, Fenced) as error:
            await self._give_up_run(error)
        self._caught_up.set()

    async def finish_inherited(self, *, cancel: bool) -> None:
        """Waits for the inherited attempts that the scheduler, having stopped, never asked for."""
        for work in self._inherited.values() if cancel else ():
            work.cancel()
        for ending in await asyncio.gather(*self._inherited.values(), return_exceptions=True):
            if isinstance(ending, ev.TaskFinished):
                self._bus.emit(ending)

    async def __call__(self, node: TaskNode, permit: Permit) -> ev.TaskFinished:
        if inherited := self._inherited.pop(node.id, None):
            permit.release()
            return await inherited
        return await self._run_attempts(self._next_attempt(node.id, 0), permit)

    async def _inherit(self, attempt: TaskAttempt) -> ev.TaskFinished:
        try:
            await self._caught_up.wait()
        except asyncio.CancelledError:
            await self._cancel(attempt)
            raise
        return await self._run_attempts(attempt, None)

    async def _run_attempts(self, attempt: TaskAttempt, permit: Permit | None) -> ev.TaskFinished:
        while True:
            try:
                await self._start(attempt)
                await self._follow(attempt, permit)
            except asyncio.CancelledError:
                await self._cancel(attempt)
                raise
            except (RPCError, Fenced) as error:
                await self._give_up_run(error)
            finally:
                self._settle(attempt)
            ending = attempt.ending
            if ending and ending.halt and ending.problem:
                raise Halt(ending.halt, ending.problem)
            if ending and ending.event:
                return ending.event
            if (losses := attempt.losses + (not ending)) >= MAX_LOSSES:
                problem = ErrorInfo("WORKER_LOST", f"{losses} workers in a row died or lost touch while they had it")
                return ev.TaskFinished(task=attempt.task, status="failed", error=problem)
            attempt = self._next_attempt(attempt.task, losses if not ending else 0)

    def _next_attempt(self, task: str, losses: int) -> TaskAttempt:
        last = self._history.attempts.get(task)
        number = last.number + 1 if last else 1
        name = f"{self._run.id}/{self._run.first[-8:]}/task{self.runner.numbers[task]}.{number}"
        attempt = self._history.attempts[task] = TaskAttempt(task, number, name, losses)
        self._outbox.put(TaskDispatched(AttemptRef(task, number, name, losses)), _BATCH_SECONDS)
        return attempt

    async def _start(self, attempt: TaskAttempt) -> None:
        async def start() -> None:
            # The record comes first, so that no attempt is running that a later run activity would not know of.
            await self._outbox.commit()
            await self._connection.start_once(
                TASK, await self._connection.pack(self._input(attempt), attempt.workflow), attempt.workflow
            )

        if attempt.starting is None:
            attempt.starting = asyncio.create_task(start())
            # A run activity that has left is no longer there to be told of a failure.
            attempt.starting.add_done_callback(lambda done: done.cancelled() or done.exception())
        await asyncio.shield(attempt.starting)

    def _input(self, attempt: TaskAttempt) -> TaskInput:
        tasks, number = self._bus.state.tasks, self.runner.numbers[attempt.task]
        node = tasks[attempt.task].node
        inputs = inputs_of(node.depends_on, tasks)
        graph: list[ev.StoredEvent] = [
            ev.Planned(tasks=(node, *(replace(each.node, attachments=()) for each in inputs)))
        ]
        graph += [ev.TaskFinished(task=each.id, status=each.status, output=each.output) for each in inputs]
        answers, retry_failed = node.id in self.runner.answers, self._retry_failed and attempt.number == 1
        journal = self._history.journals.get(node.id, [])
        return TaskInput(self._run, node.id, number, answers, self.runner.single, retry_failed, graph, journal)

    async def _catch_up(self, attempt: TaskAttempt) -> None:
        await self._start(attempt)
        await self._follow(attempt, None, wait=False)

    async def _follow(self, attempt: TaskAttempt, permit: Permit | None, *, wait: bool = True) -> None:
        if attempt.ending:
            return
        position = 0
        async with aclosing(self._connection.read(attempt.workflow, signals=(APPEND, ANSWER), wait=wait)) as messages:
            async for message in messages:
                if permit:
                    # A permit is a place in the workers' queue: they limit the calls, each for itself.
                    permit.release()
                if (position := position + 1) > attempt.messages_read:
                    attempt.messages_read = position
                    self._on_message(attempt, message)
                if attempt.ending:
                    return

    def _on_message(self, attempt: TaskAttempt, message: Signal) -> None:
        ledger = self._budget.ledger
        match message:
            case RunEvent():
                attempt.events_read += 1
                if attempt.events_read > attempt.copied:
                    self._copy(message.event, attempt)
            case Reserve(name, need):
                attempt.asked[name] = asyncio.create_task(self._reserve(attempt, name, need))
            case Answer(name, held=Reservation() as granted) if name in attempt.asked and name not in attempt.held:
                attempt.asked.pop(name).cancel()
                attempt.held[name] = ledger.hold(granted)
            case Release(name, exhausted):
                ledger.exhausted = ledger.exhausted or exhausted
                attempt.asked.pop(name, None)
                if held := attempt.held.pop(name, None):
                    self._budget.settle(held, 0, 0.0)
            case AttemptEnded():
                attempt.ending = message.ending

    async def _reserve(self, attempt: TaskAttempt, name: str, need: Reservation) -> None:
        await self._caught_up.wait()
        try:
            attempt.held[name] = await self._budget.reserve(lambda: need)
            answer = Answer(name, None, held=attempt.held[name])
        except Halt as halt:
            answer = Answer(name, None, problem=halt.problem)
        try:
            with unless_closed():
                if not self._outbox.sealed:
                    await self._connection.send(attempt.workflow, ANSWER, [answer])
        except RPCError as error:
            self._outbox.failure = error

    async def _cancel(self, attempt: TaskAttempt) -> None:
        """Cancels the attempt, and records what it had spent. A run activity that only hands over leaves it running."""
        if self._outbox.sealed or attempt.starting is None:
            return
        with suppress(TimeoutError, RPCError, Fenced):
            async with asyncio.timeout(1.5 * HEARTBEAT_TIMEOUT.total_seconds()):
                await attempt.starting
                with unless_closed():
                    await self._connection.handle(attempt.workflow).cancel()
                await self._follow(attempt, None)

    def _settle(self, attempt: TaskAttempt) -> None:
        for asking in attempt.asked.values():
            asking.cancel()
        attempt.asked.clear()
        for event in self._history.lost(attempt.task):
            self._copy(event, None)
        while attempt.held:
            self._budget.settle(attempt.held.popitem()[1], 0, 0.0)

    async def _give_up_run(self, error: Exception) -> None:
        """Temporal failed, not the task. The run activity gives the run up to another, and is cancelled."""
        self._outbox.failure, self._outbox.sealed = error, True
        await asyncio.Event().wait()

    def _copy(self, event: ev.Event, source: TaskAttempt | None) -> None:
        self._source = source
        self._bus.emit(event)
        self._source = None
        if isinstance(event, ev.CallFinished):
            self._charge(event.call, 1)

    def _charge(self, call: CallRecord, sign: int) -> None:
        ledger = self._budget.ledger
        ledger.spent_tokens += sign * (call.input_tokens + call.output_tokens)
        ledger.spent_cost += sign * (call.cost or 0.0)

    def _append(self, event: ev.Event) -> None:
        self._history.apply(event)
        if source := self._source:
            waiting = source.workflow if isinstance(event, ev.ApprovalRequested) else None
            self._outbox.put(RunEvent(event, source.task, waiting), _BATCH_SECONDS)
        elif isinstance(event, ev.TextDelta):
            self._outbox.put_text(event)
        else:
            self._outbox.put(RunEvent(event), 0.0 if isinstance(event, ev.CallFinished) else _BATCH_SECONDS)
