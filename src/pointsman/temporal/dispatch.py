"""The director's side of a task: sends it out, copies its events into the run's record and serves it the budget."""

import asyncio
from contextlib import aclosing, suppress
from dataclasses import replace

from temporalio.service import RPCError

from pointsman.calls.budget import BudgetTracker, Reservation
from pointsman.calls.concurrency import Permit
from pointsman.core import events as ev
from pointsman.core.calls import CallRecord
from pointsman.core.serialization import as_json
from pointsman.core.tasks import ErrorInfo, Halt, TaskNode
from pointsman.runtime.answers import inputs_of
from pointsman.runtime.event_bus import EventBus
from pointsman.runtime.tasks import TaskRunner
from pointsman.temporal.connection import Record, TemporalConnection, unless_closed
from pointsman.temporal.minutes import Minutes, Turn
from pointsman.temporal.outbox import Fenced, Outbox, event_of
from pointsman.temporal.workflows import HEARTBEAT_TIMEOUT, POST, TASK, TELL

# A task that kills each worker that takes it must not go round for ever.
MAX_LOSSES = 5
_BATCH_SECONDS = 0.05


class Dispatch:
    """Stands in for the task runner. It writes the run's events to the outbox, whoever emits them."""

    runner: TaskRunner

    def __init__(
        self,
        connection: TemporalConnection,
        run: Record,
        minutes: Minutes,
        recorder: EventBus,
        outbox: Outbox,
        budget: BudgetTracker,
        *,
        retry_failed: bool,
    ) -> None:
        self._connection = connection
        self._run = run
        self._minutes = minutes
        self._recorder = recorder
        self._outbox = outbox
        self._budget = budget
        self._retry_failed = retry_failed
        self._inherited: dict[str, asyncio.Task[ev.TaskFinished]] = {}
        self._caught_up = asyncio.Event()
        self._source: Turn | None = None
        self._recorder.listeners.append(self._post)
        # What the tasks' calls in flight hold is found in their own histories.
        for call in minutes.calling.values():
            self._charge(call, -1)
        for event in minutes.lost(None):
            self._copy(event, None)

    async def take_over(self) -> None:
        """Picks up the turns that an earlier director sent out. Nothing is reserved until their holds are known."""
        turns = list(self._minutes.out.values())
        for turn in turns:
            self._inherited[turn.task] = asyncio.create_task(self._inherit(turn))
        try:
            await asyncio.gather(*(self._catch_up(turn) for turn in turns))
        except (RPCError, Fenced) as error:
            await self._lose_touch(error)
        self._caught_up.set()

    async def wind_up(self, *, cancel: bool) -> None:
        """Sees out the inherited turns that the scheduler, having stopped, never asked for."""
        for work in self._inherited.values() if cancel else ():
            work.cancel()
        for ending in await asyncio.gather(*self._inherited.values(), return_exceptions=True):
            if isinstance(ending, ev.TaskFinished):
                self._recorder.emit(ending)

    async def __call__(self, node: TaskNode, permit: Permit) -> ev.TaskFinished:
        if inherited := self._inherited.pop(node.id, None):
            permit.release()
            return await inherited
        return await self._see_through(self._next_turn(node.id, 0), permit)

    async def _inherit(self, turn: Turn) -> ev.TaskFinished:
        try:
            await self._caught_up.wait()
        except asyncio.CancelledError:
            await self._recall(turn)
            raise
        return await self._see_through(turn, None)

    async def _see_through(self, turn: Turn, permit: Permit | None) -> ev.TaskFinished:
        while True:
            try:
                await self._start(turn)
                await self._follow(turn, permit)
            except asyncio.CancelledError:
                await self._recall(turn)
                raise
            except (RPCError, Fenced) as error:
                await self._lose_touch(error)
            finally:
                self._settle(turn)
            ending = turn.ending or {}
            if "halt" in ending:
                raise Halt(ending["halt"], ErrorInfo(**ending["problem"]))
            if "event" in ending:
                finished = event_of(ending)
                assert isinstance(finished, ev.TaskFinished)
                return finished
            if (losses := turn.losses + (not ending)) >= MAX_LOSSES:
                problem = ErrorInfo("WORKER_LOST", f"{losses} workers in a row died or lost touch while they had it")
                return ev.TaskFinished(task=turn.task, status="failed", error=problem)
            turn = self._next_turn(turn.task, losses if not ending else 0)

    def _next_turn(self, task: str, losses: int) -> Turn:
        last = self._minutes.turns.get(task)
        number = last.number + 1 if last else 1
        name = f"{self._run['id']}/{self._run['first'][-8:]}/task{self.runner.numbers[task]}.{number}"
        turn = self._minutes.turns[task] = Turn(task, number, name, losses)
        self._outbox.put({"turn": [task, number, name, losses]}, _BATCH_SECONDS)
        return turn

    async def _start(self, turn: Turn) -> None:
        async def start() -> None:
            # The record comes first, so that no turn is out that a later director would not know of.
            await self._outbox.commit()
            await self._connection.start_once(
                TASK, await self._connection.pack(self._brief(turn), turn.name), turn.name
            )

        if turn.starting is None:
            turn.starting = asyncio.create_task(start())
            # A director that has left is no longer there to be told of a failure.
            turn.starting.add_done_callback(lambda done: done.cancelled() or done.exception())
        await asyncio.shield(turn.starting)

    def _brief(self, turn: Turn) -> Record:
        tasks, number = self._recorder.state.tasks, self.runner.numbers[turn.task]
        node = tasks[turn.task].node
        inputs = inputs_of(node.depends_on, tasks)
        graph: list[ev.Event] = [ev.Planned(tasks=(node, *(replace(each.node, attachments=()) for each in inputs)))]
        graph += [ev.TaskFinished(task=each.id, status=each.status, output=each.output) for each in inputs]
        return {
            "run": self._run,
            "task": node.id,
            "number": number,
            "answers": node.id in self.runner.answers,
            "single": self.runner.single,
            "retry_failed": self._retry_failed and turn.number == 1,
            "graph": as_json(graph),
            "journal": as_json(self._minutes.journals.get(node.id, [])),
        }

    async def _catch_up(self, turn: Turn) -> None:
        await self._start(turn)
        await self._follow(turn, None, wait=False)

    async def _follow(self, turn: Turn, permit: Permit | None, *, wait: bool = True) -> None:
        if turn.ending:
            return
        place = 0
        async with aclosing(self._connection.read(turn.name, signals=(POST, TELL), wait=wait)) as records:
            async for record in records:
                if permit:
                    # A seat is a place in the workers' queue: they limit the calls, each for itself.
                    permit.release()
                if (place := place + 1) > turn.records_read:
                    turn.records_read = place
                    self._hear(turn, record)
                if turn.ending:
                    return

    def _hear(self, turn: Turn, record: Record) -> None:
        ledger = self._budget.ledger
        if "event" in record:
            turn.events_read += 1
            if turn.events_read > turn.copied:
                self._copy(event_of(record), turn)
        elif "reserve" in record:
            name = record["reserve"]
            turn.asked[name] = asyncio.create_task(self._reserve(turn, name, Reservation(**record["need"])))
        elif "held" in record and record["answer"] in turn.asked and record["answer"] not in turn.held:
            turn.asked.pop(record["answer"]).cancel()
            turn.held[record["answer"]] = ledger.hold(Reservation(**record["held"]))
        elif "release" in record:
            ledger.exhausted = ledger.exhausted or record["exhausted"]
            turn.asked.pop(record["release"], None)
            if held := turn.held.pop(record["release"], None):
                self._budget.settle(held, 0, 0.0)
        elif "ending" in record:
            turn.ending = record["ending"]

    async def _reserve(self, turn: Turn, name: str, need: Reservation) -> None:
        await self._caught_up.wait()
        try:
            turn.held[name] = await self._budget.reserve(lambda: need)
            answer = {"answer": name, "held": as_json(turn.held[name])}
        except Halt as halt:
            answer = {"answer": name, "problem": as_json(halt.problem)}
        try:
            with unless_closed():
                if not self._outbox.sealed:
                    await self._connection.send(turn.name, TELL, [answer])
        except RPCError as error:
            self._outbox.failure = error

    async def _recall(self, turn: Turn) -> None:
        """Cancels the turn, and records what it had spent. A director that only hands over leaves it running."""
        if self._outbox.sealed or turn.starting is None:
            return
        with suppress(TimeoutError, RPCError, Fenced):
            async with asyncio.timeout(1.5 * HEARTBEAT_TIMEOUT.total_seconds()):
                await turn.starting
                with unless_closed():
                    await self._connection.handle(turn.name).cancel()
                await self._follow(turn, None)

    def _settle(self, turn: Turn) -> None:
        for asking in turn.asked.values():
            asking.cancel()
        turn.asked.clear()
        for event in self._minutes.lost(turn.task):
            self._copy(event, None)
        while turn.held:
            self._budget.settle(turn.held.popitem()[1], 0, 0.0)

    async def _lose_touch(self, error: Exception) -> None:
        """Temporal failed, not the task. The director gives the run up to another, and is cancelled."""
        self._outbox.failure, self._outbox.sealed = error, True
        await asyncio.Event().wait()

    def _copy(self, event: ev.Event, source: Turn | None) -> None:
        self._source = source
        self._recorder.emit(event)
        self._source = None
        if isinstance(event, ev.CallFinished):
            self._charge(event.call, 1)

    def _charge(self, call: CallRecord, sign: int) -> None:
        ledger = self._budget.ledger
        ledger.spent_tokens += sign * (call.input_tokens + call.output_tokens)
        ledger.spent_cost += sign * (call.cost or 0.0)

    def _post(self, event: ev.Event) -> None:
        self._minutes.note(event)
        record: Record = {"event": event.to_dict()}
        if source := self._source:
            record["task"] = source.task
            if isinstance(event, ev.ApprovalRequested):
                record["tell"] = source.name
            self._outbox.put(record, _BATCH_SECONDS)
        elif isinstance(event, ev.TextDelta):
            self._outbox.put_text(event)
        else:
            self._outbox.put(record, 0.0 if isinstance(event, ev.CallFinished) else _BATCH_SECONDS)
