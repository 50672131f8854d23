"""The library's entry point."""

import asyncio
import math
import os
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from functools import partial
from typing import TYPE_CHECKING, Any, Self, Unpack

from pointsman.api.explanation import Explanation, explain
from pointsman.api.resume import ResumeRequest, check_same_request
from pointsman.api.run_handle import ActiveRuns, RunHandle
from pointsman.api.stored_runs import resolve_run
from pointsman.api.stream import RunStream
from pointsman.api.sync import run_blocking
from pointsman.calls.client import ModelClient
from pointsman.config.options import (
    CompleteOptions,
    OrchestratorOptions,
    ResumeOptions,
    RunOptions,
    merge_config,
    normalize_options,
    over_defaults,
    temporal_address,
    topology_in,
    without_config,
    without_topology,
    workspace_of,
)
from pointsman.config.project import Project, open_project
from pointsman.config.schema import CALLER, Agent, Config, read_labels
from pointsman.core.errors import ConfigError, InputError
from pointsman.core.results import Output, Result
from pointsman.core.tasks import RunKind
from pointsman.routing.model_router import ModelRouter
from pointsman.routing.run_spec import RunSpec, Tasks, Team, build_run_spec
from pointsman.runtime.engine import Engine, LocalEngine
from pointsman.runtime.history import read_attachments, read_history, split_messages

if TYPE_CHECKING:
    from pointsman.records.store import Store

State = Mapping[str, Any]
Messages = str | Sequence[Mapping[str, Any]]
_CLOSING_SECONDS = 5


class Orchestrator:
    """Routes and runs work. It serves many runs at once, which share its connections and endpoint health.

    A run that starts returns a Result, whatever becomes of it. Bad input and routing errors raise a PointsmanError.
    """

    def __init__(
        self, config: Config | Project | Mapping[str, Any] | None = None, **options: Unpack[OrchestratorOptions]
    ) -> None:
        project = config if isinstance(config, Project) else Project(Config.read(config or {}, "config"))
        defaults = normalize_options(options)
        topology_in(defaults)
        read_labels(defaults.get("labels"))
        if "run_id" in defaults:
            raise ConfigError("run_id names one run, so give it to that run and not to the orchestrator")
        self._models = ModelRouter(merge_config(project.config, defaults))
        self._defaults = without_config(defaults)
        self._folder = project.folder if isinstance(config, Project) else None
        self._source = project.source
        self._file_agents = {agent.name: agent for agent in project.config.agents} if project.source else {}
        self._client = ModelClient()
        self._stores: dict[object, Store] = {}
        self._active: ActiveRuns = {}

    @classmethod
    def from_file(cls, path: str | os.PathLike[str] | None = None, **options: Unpack[OrchestratorOptions]) -> Self:
        """With no path, the config is found as the command finds it, and needs the same trust."""
        project = open_project(path)
        project.require_file()
        project.require_trust()
        return cls(project, **options)

    @property
    def config(self) -> Config:
        return self._models.config

    @property
    def agents(self) -> list[Agent]:
        """The config's agents, to pass as a team."""
        return list(self.config.agents)

    async def run_team(self, team: Team, goal: str, **options: Unpack[RunOptions[Output]]) -> Result[Output]:
        """Routes the goal to one agent or a planned team, and runs it."""
        return await self._start("team", options, team, goal).run()

    async def run_tasks(
        self, team: Team, tasks: Tasks, goal: str | None = None, **options: Unpack[RunOptions[Output]]
    ) -> Result[Output]:
        """Runs a graph as given: a list of tasks, a saved plan or the path of a tasks file."""
        return await self._start("tasks", options, team, goal, tasks).run()

    async def run_agent(self, agent: Agent, goal: str, **options: Unpack[RunOptions[Output]]) -> Result[Output]:
        """Runs one agent. Its calls are routed as `short-circuit`."""
        return await self._start("agent", options, [agent], goal).run()

    async def complete(self, messages: Messages, **options: Unpack[CompleteOptions[Output]]) -> Result[Output]:
        """Makes one routed call, in the phase `direct`. `messages` is a prompt, or a list with system messages too."""
        return await self._start_call(messages, options).run()

    async def route(self, team: Team, goal: str, **options: Unpack[RunOptions[Output]]) -> Result[Output]:
        """Chooses the topology as `run_team` would, profiler included, and stops there with the status "planned"."""
        return await self._start("team", options, team, goal, route_only=True).run()

    async def resume(
        self, run: str | State, team: Team | None = None, **options: Unpack[ResumeOptions[Output]]
    ) -> Result[Output]:
        """Goes on from a stored run's id or a `result.state`, under the policy that it had.

        `approve` and `deny` take the ids of waiting calls, or True for all. A cap given here replaces the run's.
        """
        return await self._resume(ResumeRequest(run, team, **options)).run()

    def run_team_sync(self, team: Team, goal: str, **options: Unpack[RunOptions[Output]]) -> Result[Output]:
        return _blocking(self._start("team", options, team, goal))

    def run_tasks_sync(
        self, team: Team, tasks: Tasks, goal: str | None = None, **options: Unpack[RunOptions[Output]]
    ) -> Result[Output]:
        return _blocking(self._start("tasks", options, team, goal, tasks))

    def run_agent_sync(self, agent: Agent, goal: str, **options: Unpack[RunOptions[Output]]) -> Result[Output]:
        return _blocking(self._start("agent", options, [agent], goal))

    def complete_sync(self, messages: Messages, **options: Unpack[CompleteOptions[Output]]) -> Result[Output]:
        return _blocking(self._start_call(messages, options))

    def resume_sync(
        self, run: str | State, team: Team | None = None, **options: Unpack[ResumeOptions[Output]]
    ) -> Result[Output]:
        return _blocking(self._resume(ResumeRequest(run, team, **options)))

    def stream_team(self, team: Team, goal: str, **options: Unpack[RunOptions[Output]]) -> RunStream[Output]:
        return RunStream(self._start("team", options, team, goal))

    def stream_tasks(
        self, team: Team, tasks: Tasks, goal: str | None = None, **options: Unpack[RunOptions[Output]]
    ) -> RunStream[Output]:
        return RunStream(self._start("tasks", options, team, goal, tasks))

    def stream_agent(self, agent: Agent, goal: str, **options: Unpack[RunOptions[Output]]) -> RunStream[Output]:
        return RunStream(self._start("agent", options, [agent], goal))

    def stream_resume(
        self, run: str | State, team: Team | None = None, **options: Unpack[ResumeOptions[Output]]
    ) -> RunStream[Output]:
        return RunStream(self._resume(ResumeRequest(run, team, **options)))

    def explain(
        self, team: Team, goal: str | None = None, *, tasks: Tasks | None = None, **options: Unpack[RunOptions]
    ) -> Explanation:
        """The topology and the model of each call, for a goal or a graph. It calls no model and needs no key."""
        spec, _ = self._spec("team" if tasks is None else "tasks", options, team, goal, tasks)
        return explain(spec)

    async def aclose(self) -> None:
        """Cancels any run still going, and closes the connections. The orchestrator can be used again afterwards."""
        if active := list(self._active.items()):
            for handle, (loop, _) in active:
                loop.call_soon_threadsafe(handle.cancel)
            await asyncio.wait([asyncio.wrap_future(ended) for _, (_, ended) in active], timeout=_CLOSING_SECONDS)
        await self._client.aclose()
        while self._stores:
            self._stores.popitem()[1].close()

    def close(self) -> None:
        run_blocking(self.aclose())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _spec(
        self, kind: RunKind, options: Mapping[str, Any], team: Team, goal: str | None, tasks: Tasks | None
    ) -> tuple[RunSpec, dict[str, Any]]:
        # The orchestrator's mode and roles are defaults for goals; they say nothing about work that is given.
        defaults = self._defaults if kind == "team" else without_topology(self._defaults)
        merged = over_defaults(defaults, normalize_options(options))
        return build_run_spec(kind, self._models, merged, team, goal, tasks, self._folder), merged

    def _start(
        self,
        kind: RunKind,
        options: Mapping[str, Any],
        team: Team,
        goal: str | None,
        tasks: Tasks | None = None,
        *,
        route_only: bool = False,
    ) -> RunHandle:
        spec, merged = self._spec(kind, options, team, goal, tasks)
        spec.source, spec.route_only = self._source, route_only
        spec.team_from_file = all(self._file_agents.get(agent.name) is agent for agent in spec.team)
        spec.history = read_history(merged["history"]) if "history" in merged else ()
        spec.attachments = read_attachments(merged.get("attachments"))
        # Routing alone goes to the workers only if it may need their keys.
        local = route_only and spec.config.execution_routing.strategy != "hybrid"
        return self._handle(spec, options, merged, not local and temporal_address(merged))

    def _start_call(self, messages: Messages, options: Mapping[str, Any]) -> RunHandle:
        system, history, last = split_messages(messages)
        own = normalize_options(options, CompleteOptions.__optional_keys__)
        if own.get("model", "auto") == "auto":
            own.pop("model", None)
        else:
            own.setdefault("fallback", ())  # A model that is asked for by name may be private.
        spec, merged = self._spec("complete", own, [Agent(name=CALLER, system_prompt=system)], last.content, None)
        spec.source, spec.history = self._source, history
        spec.attachments = (*last.attachments, *read_attachments(merged.get("attachments")))
        return self._handle(spec, own, merged, False)

    def _handle(
        self, spec: RunSpec, own: Mapping[str, Any], merged: Mapping[str, Any], address: str | bool
    ) -> RunHandle:
        store = self._store(merged)
        if store is None or "run_id" not in merged:
            return RunHandle(partial(self._engine, address, merged), lambda _: spec, store, self._active)

        def begin_or_resume(stack: AsyncExitStack) -> RunSpec:
            if not store.has(spec.run_id):
                return spec
            check_same_request(store.started(spec.run_id), spec)
            if store.summary(spec.run_id).status == "planned" and not (spec.route_only or spec.topology.plan_only):
                raise InputError(
                    f'the run_id "{spec.run_id}" belongs to a run that only planned; give this one its own id'
                )
            request = ResumeRequest(spec.run_id, spec.team, tasks=spec.tasks, **own)
            return request.open(self.config, self._defaults, store, self._folder, stack)

        engine = partial(self._engine, address, merged, (store, spec.run_id))
        return RunHandle(engine, begin_or_resume, store, self._active, spec.topology.timeout or math.inf)

    def _resume(self, request: ResumeRequest) -> RunHandle:
        options = {**self._defaults, **request.given}
        store, stored = self._store(options), None
        if store and isinstance(request.run, str):
            run_id, address = resolve_run(store, request.run, workspace_of(options), options)
            stored = (store, run_id)
        else:
            address = temporal_address(options)
        engine = partial(self._engine, address, options, stored, changed=request.changes_run)
        return RunHandle(
            engine, partial(request.open, self.config, self._defaults, store, self._folder), store, self._active
        )

    def _engine(
        self,
        address: str | bool,
        options: Mapping[str, Any],
        stored: "tuple[Store, str] | None" = None,
        *,
        changed: bool = False,
    ) -> Engine:
        if not address:
            return LocalEngine(self._client)
        from pointsman.temporal.engine import TemporalEngine

        return TemporalEngine(self._client, address, stored, changed=changed, names_workspace="workspace" in options)

    def _store(self, options: Mapping[str, Any]) -> "Store | None":
        """The `store` option as a Store: one is used as it is, a folder is opened, and True is the default folder."""
        if (option := options.get("store", False)) is False:
            return None
        from pointsman.records.store import Store

        if isinstance(option, Store):
            return option
        if option is not True and not isinstance(option, str | os.PathLike):
            raise InputError(f"store should be a Store, a folder or True, not {type(option).__name__}")
        if option not in self._stores:
            self._stores[option] = Store(None if option is True else option)
        return self._stores[option]


def _blocking(handle: RunHandle) -> Result:
    return run_blocking(handle.run(), handle.cancel)
