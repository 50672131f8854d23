"""The workflows. They hold no logic of a run, so no change to the runtime can break the replay of a history."""

import asyncio
from contextlib import suppress
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError

RUN, TASK, CHUNK = "pointsman-run", "pointsman-task", "pointsman-parcel"
# The signals: an activity appends to its own workflow's history, and others answer it there.
APPEND, ANSWER = "post", "tell"
# A worker that has been silent for this long is taken to be dead.
HEARTBEAT_TIMEOUT = timedelta(seconds=10)


def task_queue_of(queue: str) -> str:
    """Tasks have their own queue, so that run activities never take the places of the tasks that they wait for."""
    return f"{queue}/tasks"


async def _once(name: str, argument: Any, queue: str) -> bool:
    """Whether the activity finished its work. It is never retried here: closing the history fences it off."""
    with suppress(ActivityError, asyncio.CancelledError):
        done = await workflow.execute_activity(
            name,
            argument,
            task_queue=queue,
            start_to_close_timeout=timedelta(days=365),
            heartbeat_timeout=HEARTBEAT_TIMEOUT,
            retry_policy=RetryPolicy(maximum_attempts=1),
            cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
        )
        return bool(done)
    return False


class _SignalLog:
    @workflow.signal(name=APPEND)
    def append(self, records: Any) -> None:
        """A signal is read from the history, which needs no worker."""

    @workflow.signal(name=ANSWER)
    def answer(self, records: Any) -> None:
        """As `append`."""


@workflow.defn(name=RUN, sandboxed=False)
class RunWorkflow(_SignalLog):
    """One run activity. If it dies or fills the history, the next execution starts another."""

    @workflow.run
    async def run(self, given: dict[str, Any]) -> None:
        info, cancelled = workflow.info(), bool(given.get("cancelled"))
        run = {"id": info.workflow_id, "first": info.first_execution_run_id, "cancelled": cancelled}
        if not await _once(RUN, run, info.task_queue):
            workflow.continue_as_new({"cancelled": cancelled or workflow.cancellation_reason() is not None})


@workflow.defn(name=TASK, sandboxed=False)
class TaskWorkflow(_SignalLog):
    """One attempt at a task."""

    @workflow.run
    async def run(self, task: Any) -> None:
        await _once(TASK, task, task_queue_of(workflow.info().task_queue))


@workflow.defn(name=CHUNK, sandboxed=False)
class ChunkWorkflow:
    @workflow.run
    async def run(self, part: str) -> None:
        """Its input is a part of a value that is too large for one payload."""
