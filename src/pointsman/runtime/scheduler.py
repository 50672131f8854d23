"""Decides which task goes next, and starts each one when it is ready and a slot is free."""

import asyncio
import heapq
from collections.abc import Awaitable, Callable, Iterable, Sequence

from pointsman.calls.call import FAILURE_CODES
from pointsman.calls.concurrency import ConcurrencyLimiter, Permit
from pointsman.core.events import TaskFinished, TaskStarted, WorkReturned
from pointsman.core.results import TaskResult
from pointsman.core.tasks import ErrorInfo, Halt, TaskNode
from pointsman.routing.governance import sends_work_back
from pointsman.routing.graph import dependents_of, in_dependency_order
from pointsman.runtime.answers import inputs_of
from pointsman.runtime.event_bus import EventBus

_URGENCY = {"critical": 0, "high": 1, "normal": 2, "low": 3}


class Scheduler:
    """A task is ready once its own dependencies complete. Priority goes first, then the longest remaining chain."""

    def __init__(self, nodes: Sequence[TaskNode]) -> None:
        self._nodes = nodes
        self._dependents = dependents_of(nodes)
        self._waiting = {node.id: len(node.depends_on) for node in nodes}
        self._taken: set[str] = set()
        self._completed: set[str] = set()
        chain: dict[str, int] = {}
        for node in reversed(in_dependency_order(nodes)):
            chain[node.id] = 1 + max((chain[later.id] for later in self._dependents[node.id]), default=0)
        self._ranks = {node.id: (_URGENCY[node.priority], -chain[node.id], at) for at, node in enumerate(nodes)}
        self._ready = sorted(self._ranks[node.id] for node in nodes if not node.depends_on)

    def take(self) -> TaskNode | None:
        """The best task that is ready, which the caller now runs."""
        while self._ready:
            node = self._nodes[heapq.heappop(self._ready)[2]]
            if node.id not in self._taken and not self._waiting[node.id]:
                self._taken.add(node.id)
                return node
        return None

    def complete(self, task: str) -> None:
        """Also takes a task that an earlier process completed, in any order."""
        self._taken.add(task)
        self._completed.add(task)
        for later in self._dependents[task]:
            self._waiting[later.id] -= 1
            if not self._waiting[later.id]:
                heapq.heappush(self._ready, self._ranks[later.id])

    def fail(self, task: str) -> list[str]:
        """The tasks that are skipped because of it."""
        self._taken.add(task)
        lost = [task]
        for each in lost:
            for later in self._dependents[each]:
                if later.id not in self._taken:
                    self._taken.add(later.id)
                    lost.append(later.id)
        return lost[1:]

    def hold(self, task: str) -> None:
        """Keeps a task from being taken until it is reopened."""
        self._taken.add(task)

    def reopen(self, tasks: Sequence[str]) -> None:
        """Makes them run again, each after its dependencies."""
        for task in self._completed.intersection(tasks):
            self._completed.remove(task)
            for later in self._dependents[task]:
                self._waiting[later.id] += 1
        for task in tasks:
            self._taken.discard(task)
            heapq.heappush(self._ready, self._ranks[task])

    def downstream(self, tasks: Iterable[str]) -> list[str]:
        """These tasks, and all that depend on them however indirectly."""
        seen = set(found := list(tasks))
        for each in found:
            found += (fresh := [later.id for later in self._dependents[each] if later.id not in seen])
            seen.update(fresh)
        return found


# Tasks that wait on a tool or an endpoint give up their slot; this bounds how many can be under way like that.
MAX_WAITING_TASKS = 1_000
_RETRIED_ON_RESUME = frozenset((*FAILURE_CODES.values(), "HOOK_FAILED", "WORKER_LOST"))

RunTask = Callable[[TaskNode, Permit], Awaitable[TaskFinished]]


class GraphExecutor:
    """Runs the tasks of the run's plan that have not ended yet.

    `continuing` is for a run that changed hands without stopping, where every failed task stays failed.
    """

    def __init__(
        self,
        bus: EventBus,
        limiter: ConcurrencyLimiter,
        run_task: RunTask,
        *,
        retry_failed: bool = False,
        continuing: bool = False,
        redact: Callable[[str], str] = str,
    ) -> None:
        self._bus = bus
        self._limiter = limiter
        self._run_task = run_task
        self._redact = redact
        self._running: set[str] = set()
        # The gates whose rejection has yet to be sent back.
        self._rejecting: list[TaskResult] = []
        self._changed = asyncio.Event()
        self._halt: Halt | None = None
        tasks = list(bus.state.tasks.values())
        self._scheduler = Scheduler([task.node for task in tasks])
        self._restore(tasks, retry_failed, continuing)

    async def run(self) -> None:
        """Raises a Halt if some task was set aside."""
        most = self._limiter.free + MAX_WAITING_TASKS
        self._limiter.on_free = self._changed.set
        async with asyncio.TaskGroup() as group:
            while True:
                self._rejecting = [gate for gate in self._rejecting if not self._send_back(gate)]
                while self._limiter.free and len(self._running) < most and (node := self._next()):
                    self._running.add(node.id)
                    group.create_task(self._run_one(node, Permit(self._limiter).acquire_now()))
                if not self._running:
                    break
                self._changed.clear()
                await self._changed.wait()
        if self._halt:
            raise self._halt

    def _next(self) -> TaskNode | None:
        # While one task waits for an approval, the others go on.
        return self._scheduler.take() if self._halt is None or self._halt.status == "awaiting_approval" else None

    async def _run_one(self, node: TaskNode, permit: Permit) -> None:
        self._bus.emit(TaskStarted(task=node.id))
        try:
            ending = await self._run_task(node, permit)
        except Halt as halt:
            if self._halt is None or self._halt.status == "awaiting_approval":
                self._halt = halt
            ending = TaskFinished(task=node.id, status="pending")
        except Exception as error:
            # A user's own type or router can raise anything, and that must cost only this task.
            ending = task_error(node, error, self._redact)
        finally:
            self._running.remove(node.id)
            self._changed.set()
            permit.release()
        self._bus.emit(ending)
        if ending.status == "completed":
            self._scheduler.complete(node.id)
        elif sends_work_back(task := self._bus.state.tasks[node.id]):
            self._rejecting.append(task)
        elif ending.status == "failed":
            self._skip(self._scheduler.fail(node.id), node.id)

    def _send_back(self, gate: TaskResult) -> bool:
        """Reopens the work that the gate judged and all that built on it, unless some of that is still running."""
        tasks = self._bus.state.tasks
        work = [task.id for task in inputs_of(gate.node.depends_on, tasks)]
        affected = self._scheduler.downstream(work)
        if any(name in self._running or tasks[name].status == "running" for name in affected):
            return False
        returned = WorkReturned(
            gate=gate.id,
            reason=gate.data["reason"],
            work=tuple(name for name in work if tasks[name].status in ("completed", "pending")),
            outdated=tuple(name for name in affected[len(work) :] if tasks[name].status == "completed"),
            last=gate.revisions + 1 == gate.node.max_revisions,
        )
        self._bus.emit(returned)
        self._scheduler.reopen(returned.reopened)
        return True

    def _skip(self, tasks: list[str], cause: str) -> None:
        problem = ErrorInfo("DEPENDENCY_FAILED", f'it depends on "{cause}", which failed')
        for task in tasks:
            if self._bus.state.tasks[task].status != "skipped":
                self._bus.emit(TaskFinished(task=task, status="skipped", error=problem))

    def _restore(self, tasks: list[TaskResult], retry_failed: bool, continuing: bool) -> None:
        """A task that failed for want of a reply runs again; one that got a bad reply does only if asked."""
        lost: set[str] = set()
        for task in tasks:
            if task.status == "completed":
                self._scheduler.complete(task.id)
            elif sends_work_back(task):
                self._scheduler.hold(task.id)
                self._rejecting.append(task)
                lost.add(task.id)
            elif task.status == "failed" and (continuing or (not retry_failed and _final(task))):
                skipped = self._scheduler.fail(task.id)
                self._skip(skipped, task.id)
                lost.update((task.id, *skipped))
        for task in tasks:
            if task.status in ("failed", "skipped") and task.id not in lost:
                self._bus.emit(TaskFinished(task=task.id, status="pending"))


def task_error(node: TaskNode, error: Exception, redact: Callable[[str], str]) -> TaskFinished:
    problem = ErrorInfo("TASK_ERROR", redact(f"{type(error).__name__}: {error}"))
    return TaskFinished(task=node.id, status="failed", error=problem)


def _final(task: TaskResult) -> bool:
    return task.error is not None and task.error.code not in _RETRIED_ON_RESUME
