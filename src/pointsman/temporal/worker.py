"""A process that serves runs."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from datetime import timedelta
from typing import Any, Self, Unpack

import temporalio.worker
from temporalio import activity
from temporalio.runtime import LoggingConfig, Runtime, TelemetryConfig

from pointsman.calls.client import redactor_for
from pointsman.calls.preflight import endpoint_faults
from pointsman.config.loading import load
from pointsman.config.options import (
    WorkerOptions,
    merge_config,
    normalize_options,
    temporal_address,
    without_config,
    workspace_of,
)
from pointsman.config.project import Project
from pointsman.config.schema import Config
from pointsman.core.errors import ConfigError, PointsmanError
from pointsman.routing.forecast import reachable, targets_of
from pointsman.routing.model_router import ModelRouter
from pointsman.routing.run_spec import RunSpec, build_run_spec
from pointsman.runtime.loading import load_run
from pointsman.temporal.connection import TemporalConnection
from pointsman.temporal.run_activity import RunActivity
from pointsman.temporal.run_cache import RunCache
from pointsman.temporal.task_activity import TaskActivity
from pointsman.temporal.worker_config import WorkerConfig
from pointsman.temporal.workflows import RUN, TASK, ChunkWorkflow, RunWorkflow, TaskWorkflow, task_queue_of

# How long calls and tools in flight get to finish when a worker is told to stop.
GRACE_SECONDS = 30
# Run activities mostly wait, so a worker can hold many.
MAX_RUNS = 500
_OUTAGE_SECONDS = 300


def silence_sdk_warnings() -> None:
    """For a process that is only a worker: Temporal warns of each workflow that closes while it has a task of it."""
    logging = LoggingConfig("error,temporalio_client=warn,temporalio_sdk_core=warn,temporalio_sdk_core::worker=error")
    Runtime.set_default(Runtime(telemetry=TelemetryConfig(logging=logging)), error_if_already_set=False)


class Worker:
    """Serves the agents, tools and endpoints of its own config, inside `async with` or until `run` is cancelled.

    `allow` lists the validators and output types, or their import paths, that a client's tasks may name.
    """

    connection: TemporalConnection

    def __init__(
        self,
        config: Config | Project | Mapping[str, Any] | None = None,
        *,
        allow: Sequence[Any] = (),
        **options: Unpack[WorkerOptions],
    ) -> None:
        project = config if isinstance(config, Project) else Project(Config.read(config or {}, "config"))
        project.require_trust()
        own = without_config(chosen := normalize_options(options))
        for name in own.keys() - WorkerOptions.__optional_keys__:
            raise ConfigError(f"{name} is an option of a run, not of a worker; give it to the client")
        self._address = temporal_address(own) or True
        folder = project.folder if isinstance(config, Project) else None
        self._config = WorkerConfig(
            ModelRouter(merge_config(project.config, chosen)), folder, workspace_of(own).resolve(), own, allow
        )
        # What a run would be refused for, such as a key that is not set.
        self.warnings: list[str] = []
        self._stack = AsyncExitStack()
        self._serving: list[asyncio.Task[None]] = []

    async def run(self) -> None:
        async with self:
            await self.wait()

    async def wait(self) -> None:
        """Returns only by raising, when Temporal turns the worker away."""
        done, _ = await asyncio.wait(self._serving, return_when=asyncio.FIRST_COMPLETED)
        raise PointsmanError(f"Temporal at {self.connection.address} stopped the worker: {done.pop().exception()}")

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            spec = await self._check()
            self.connection = await TemporalConnection.connect(self._address, outage=_OUTAGE_SECONDS)
            await self.connection.check_namespace()
            runs = RunCache(self.connection, self._config)
            stack.push_async_callback(runs.aclose)
            await self._warm_up(runs, spec)
            workers = self._workers(runs)
            self._serving = [asyncio.create_task(worker.run()) for worker in workers]
            stack.push_async_callback(self._stop, workers)
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    async def _warm_up(self, runs: RunCache, spec: RunSpec) -> None:
        """A provider's library takes seconds to import, and no heartbeat would be sent meanwhile."""
        with suppress(PointsmanError):
            targets = targets_of(reachable(spec, None))
            runs.redactor = redactor_for(spec.config, targets)
            self.warnings = [] if spec.hooks.stand_in else [str(fault) for fault in endpoint_faults(targets)]
            await runs.client.warm_up(spec.config, targets, spec.hooks.stand_in)

    async def _check(self) -> RunSpec:
        """Loads every tool once, so that a worker that could serve nothing fails now."""
        config = self._config
        for entry in config.allowed:
            load(entry, config.folder)
        spec = build_run_spec("team", config.models, config.options, None, "Start.", folder=config.folder)
        async with AsyncExitStack() as stack:
            await load_run(spec, stack)
        return spec

    def _workers(self, runs: RunCache) -> list[temporalio.worker.Worker]:
        @activity.defn(name=RUN)
        async def run_activity(run: Any) -> bool:
            return await RunActivity(runs, run).execute()

        @activity.defn(name=TASK)
        async def task_activity(task: Any) -> None:
            await TaskActivity(runs).execute(task)

        client, queue = self.connection.client, self.connection.queue
        common: dict[str, Any] = {
            "graceful_shutdown_timeout": timedelta(seconds=GRACE_SECONDS),
            # A cancellation comes with the answer to a heartbeat.
            "max_heartbeat_throttle_interval": timedelta(seconds=1),
        }
        for_runs = temporalio.worker.Worker(
            client,
            task_queue=queue,
            workflows=[RunWorkflow, TaskWorkflow, ChunkWorkflow],
            workflow_runner=temporalio.worker.UnsandboxedWorkflowRunner(),
            activities=[run_activity],
            max_concurrent_activities=MAX_RUNS,
            sticky_queue_schedule_to_start_timeout=timedelta(seconds=2),
            **common,
        )
        most = self._config.models.config.defaults.max_concurrency
        for_tasks = temporalio.worker.Worker(
            client,
            task_queue=task_queue_of(queue),
            activities=[task_activity],
            max_concurrent_activities=most,
            **common,
        )
        return [for_runs, for_tasks]

    async def _stop(self, workers: list[temporalio.worker.Worker]) -> None:
        # `shutdown` never returns if the worker's own tasks were cancelled, as they are when their loop ends.
        asked = [asyncio.create_task(worker.shutdown()) for worker in workers]
        await asyncio.gather(*self._serving, return_exceptions=True)
        for each in asked:
            each.cancel()
