"""One worker's turn at one task: the ordinary agent loop, with its record and its budget kept elsewhere."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from itertools import count
from typing import Any

from temporalio import activity
from temporalio.client import WorkflowExecutionStatus
from temporalio.service import RPCError

from pointsman.calls.budget import BudgetTracker, Reservation
from pointsman.calls.concurrency import Permit
from pointsman.core import events as ev
from pointsman.core.errors import PointsmanError
from pointsman.core.serialization import as_json
from pointsman.core.tasks import ErrorInfo, Halt
from pointsman.records.codec import decode_event
from pointsman.runtime.agent_loop import AgentLoop
from pointsman.runtime.event_bus import EventBus
from pointsman.runtime.replay import Journal
from pointsman.runtime.scheduler import task_error
from pointsman.runtime.tasks import TaskRunner
from pointsman.temporal.connection import Packed, Record
from pointsman.temporal.hosting import Host, Hosted, WorkerEffects
from pointsman.temporal.outbox import Fenced, Outbox, attend
from pointsman.temporal.workflows import TELL

# How long a task keeps its place on a worker while the client decides about a tool call.
_APPROVAL_SECONDS = 20
# How often a task that waits for the budget looks whether its run is still there.
_ORPHAN_SECONDS = 30
# As a recorder's problem, it stops the task before its next call or tool, so nothing that was paid for is lost.
_HANDOVER = ErrorInfo("HANDOVER", "the task goes on in another turn")


class TaskTurn:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._connection = host.connection
        self.outbox = Outbox(host.connection)
        self._recorder = EventBus()
        self._run: Record = {}
        self._answers: dict[str, asyncio.Future[Record]] = {}
        self._listening: asyncio.Task[None] | None = None

    async def take(self, brief: Packed) -> None:
        def look() -> None:
            if self.outbox.failure:
                stop()
            elif activity.is_worker_shutdown():
                self._recorder.broken = _HANDOVER

        def stop() -> None:
            if not work.cancelling():
                work.cancel()

        work = asyncio.create_task(self._work(brief))
        await attend(work, look, stop)
        if self._listening:
            self._listening.cancel()
        await self.outbox.close()
        if not work.cancelled():
            work.result()

    async def answer_to(self, name: str, patience: float) -> Record | None:
        """What this turn has been told about `name`, or None if that takes too long."""
        self._listening = self._listening or asyncio.create_task(self._listen())
        answer = self._answer(name)
        await asyncio.wait([answer], timeout=patience)
        return answer.result() if answer.done() else None

    async def require_run(self) -> None:
        if (await self._connection.handle(self._run["id"]).describe()).status != WorkflowExecutionStatus.RUNNING:
            raise Fenced

    async def _work(self, packed: Packed) -> None:
        try:
            brief = await self._connection.unpack(packed)
            self._run = brief["run"]
            async with self._host.hosting(self._run) as hosted:
                ending = await self._converse(hosted, brief)
        except (Fenced, RPCError):
            return
        except Halt as halt:
            handover = halt.problem is _HANDOVER
            ending = {"handover": True} if handover else {"halt": halt.status, "problem": as_json(halt.problem)}
        except PointsmanError as error:
            ending = {"halt": "failed", "problem": as_json(self._host.refusal(error))}
        self.outbox.put({"ending": ending})

    async def _converse(self, hosted: Hosted, brief: Record) -> Record:
        recorder, setup = self._recorder, hosted.setup
        for event in brief["graph"]:
            recorder.state.apply(decode_event(event))
        recorder.listeners.append(self._post)
        node = recorder.state.tasks[brief["task"]].node
        wiring = hosted.wiring(recorder, self.outbox)
        if wiring.budget.ledger.capped:
            wiring.budget = _DirectorsBudget(wiring.budget, self)
        if hosted.asks:
            setup = replace(setup, on_approval=self._decision)
        journal = Journal(map(decode_event, brief["journal"]), retry_failed=brief["retry_failed"])
        loop = AgentLoop(setup, WorkerEffects(setup, wiring, recorder), journal, recorder, hosted.slots)
        runner = TaskRunner(loop, {node.id} if brief["answers"] else set(), single=brief["single"])
        runner.numbers = {node.id: brief["number"]}
        permit = Permit(hosted.slots)
        try:
            finished = await runner(node, permit)
        except (Halt, Fenced, RPCError):
            raise
        except Exception as error:
            finished = task_error(node, error, wiring.redactor.redact)
        finally:
            permit.release()
        return {"event": finished.to_dict()}

    def _post(self, event: ev.Event) -> None:
        if isinstance(event, ev.TextDelta):
            self.outbox.put_text(event)
        else:
            self.outbox.put({"event": event.to_dict()})
        if isinstance(event, ev.CallFinished) and self.outbox.full:
            self._recorder.broken = _HANDOVER

    async def _decision(self, request: ev.ApprovalRequested) -> Any:
        answer = await self.answer_to(request.id, _APPROVAL_SECONDS)
        return answer and answer["approved"]

    def _answer(self, name: str) -> asyncio.Future[Record]:
        return self._answers.setdefault(name, asyncio.get_running_loop().create_future())

    async def _listen(self) -> None:
        try:
            async for record in self._connection.read(
                self.outbox.name, self.outbox.execution, signals=(TELL,), wait=True
            ):
                if not (answer := self._answer(record["answer"])).done():
                    answer.set_result(record)
        except RPCError as error:
            self.outbox.failure = error


class _DirectorsBudget(BudgetTracker):
    """Each reservation is made in the director's ledger, which is the run's only one."""

    def __init__(self, local: BudgetTracker, turn: TaskTurn) -> None:
        super().__init__(local.ledger)
        self.hidden_tokens = local.hidden_tokens
        self._turn = turn
        self._numbers = count(1)
        self._names: dict[int, str] = {}

    async def reserve(self, need: Callable[[], Reservation]) -> Reservation:
        while True:
            name, asked = f"reservation{next(self._numbers)}", need()
            self._turn.outbox.put({"reserve": name, "need": as_json(asked)})
            while (answer := await self._turn.answer_to(name, _ORPHAN_SECONDS)) is None:
                await self._turn.require_run()
            if "problem" in answer:
                raise Halt("budget_exhausted", ErrorInfo(**answer["problem"]))
            held = Reservation(**answer["held"])
            self._names[id(held)] = name
            if (now := need()) == asked or (held == asked and now.input_tokens <= asked.input_tokens):
                return held
            # A call that settled meanwhile has corrected the estimate.
            self.settle(held, 0, 0.0)

    def settle(self, held: Reservation, tokens: int, cost: float) -> None:
        """The director counts what was spent from the call's own event."""
        self._turn.outbox.put({"release": self._names.pop(id(held)), "exhausted": self.ledger.exhausted})
