"""The library's entry point."""

import os
from collections.abc import Mapping
from contextlib import AsyncExitStack
from typing import Any, Self, Unpack

from pointsman.api.explanation import Explanation, explain
from pointsman.api.launch import Launch, Order
from pointsman.api.resume import Approvals, Resumption
from pointsman.api.shared import Shared
from pointsman.api.stored_runs import resolve_run
from pointsman.api.stream import RunStream
from pointsman.api.sync import run_blocking
from pointsman.config.options import (
    Options,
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
from pointsman.config.schema import Agent, Config
from pointsman.core.results import Result
from pointsman.routing.model_router import ModelRouter
from pointsman.routing.run_spec import RunKind, RunSpec, Tasks, Team, build_run_spec

State = Mapping[str, Any]


class Orchestrator:
    """Routes and runs work. It serves many runs at once, which share its connections and endpoint health.

    A run that starts returns a Result, whatever becomes of it. Bad input and routing errors raise a PointsmanError.
    """

    def __init__(self, config: Config | Project | Mapping[str, Any] | None = None, **options: Unpack[Options]) -> None:
        project = config if isinstance(config, Project) else Project(Config.read(config or {}, "config"))
        defaults = normalize_options(options)
        topology_in(defaults)
        self._models = ModelRouter(merge_config(project.config, defaults))
        self._defaults = without_config(defaults)
        self._folder = project.folder if isinstance(config, Project) else None
        self._shared = Shared(project.source)

    @classmethod
    def from_file(cls, path: str | os.PathLike[str] | None = None, **options: Unpack[Options]) -> Self:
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

    async def run_team(self, team: Team, goal: str, **options: Unpack[Options]) -> Result:
        """Routes the goal to one agent or a planned team, and runs it."""
        return await self._launch("team", options, team, goal).run()

    async def run_tasks(self, team: Team, tasks: Tasks, goal: str | None = None, **options: Unpack[Options]) -> Result:
        """Runs a graph as given: a list of tasks, a saved plan or the path of a tasks file."""
        return await self._launch("tasks", options, team, goal, tasks).run()

    async def run_agent(self, agent: Agent, goal: str, **options: Unpack[Options]) -> Result:
        """Runs one agent. Its calls are routed as `short-circuit`."""
        return await self._launch("agent", options, [agent], goal).run()

    async def route(self, team: Team, goal: str, **options: Unpack[Options]) -> Result:
        """Chooses the topology as `run_team` would, profiler included, and stops there with the status "planned"."""
        return await self._launch("team", options, team, goal, route_only=True).run()

    async def resume(
        self,
        run: str | State,
        team: Team | None = None,
        *,
        tasks: Tasks | None = None,
        approve: Approvals = False,
        deny: Approvals = False,
        retry_failed: bool = False,
        **options: Unpack[Options],
    ) -> Result:
        """Goes on from a stored run's id or a `result.state`, with the same team and policy.

        `approve` and `deny` take the ids of waiting calls, or True for all. A cap given here replaces the run's.
        """
        return await self._relaunch(
            Resumption(run, team, tasks, approve, deny, retry_failed, normalize_options(options))
        ).run()

    def run_team_sync(self, team: Team, goal: str, **options: Unpack[Options]) -> Result:
        return _blocking(self._launch("team", options, team, goal))

    def run_tasks_sync(self, team: Team, tasks: Tasks, goal: str | None = None, **options: Unpack[Options]) -> Result:
        return _blocking(self._launch("tasks", options, team, goal, tasks))

    def run_agent_sync(self, agent: Agent, goal: str, **options: Unpack[Options]) -> Result:
        return _blocking(self._launch("agent", options, [agent], goal))

    def resume_sync(self, run: str | State, team: Team | None = None, **arguments: Any) -> Result:
        """Takes the arguments of `resume`."""
        return _blocking(self._relaunch(Resumption.of(run, team, **arguments)))

    def stream_team(self, team: Team, goal: str, **options: Unpack[Options]) -> RunStream:
        return RunStream(self._launch("team", options, team, goal))

    def stream_tasks(self, team: Team, tasks: Tasks, goal: str | None = None, **options: Unpack[Options]) -> RunStream:
        return RunStream(self._launch("tasks", options, team, goal, tasks))

    def stream_agent(self, agent: Agent, goal: str, **options: Unpack[Options]) -> RunStream:
        return RunStream(self._launch("agent", options, [agent], goal))

    def stream_resume(self, run: str | State, team: Team | None = None, **arguments: Any) -> RunStream:
        """Takes the arguments of `resume`."""
        return RunStream(self._relaunch(Resumption.of(run, team, **arguments)))

    def explain(
        self, team: Team, goal: str | None = None, *, tasks: Tasks | None = None, **options: Unpack[Options]
    ) -> Explanation:
        """The topology and the model of each call, for a goal or a graph. It calls no model and needs no key."""
        spec, _ = self._spec("team" if tasks is None else "tasks", options, team, goal, tasks)
        return explain(spec, self._folder)

    async def aclose(self) -> None:
        """Cancels any run still going, and closes the connections. The orchestrator can be used again afterwards."""
        await self._shared.aclose()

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
        return build_run_spec(kind, self._models, merged, team, goal, tasks), merged

    def _launch(
        self,
        kind: RunKind,
        options: Mapping[str, Any],
        team: Team,
        goal: str | None,
        tasks: Tasks | None = None,
        *,
        route_only: bool = False,
    ) -> Launch:
        order = Order(*self._spec(kind, options, team, goal, tasks), self._folder, route_only=route_only)
        # Routing alone goes to the workers only if it may need their keys.
        needs_workers = not route_only or order.spec.config.execution_routing.strategy == "hybrid"
        if needs_workers and (address := temporal_address(order.options)):
            from pointsman.temporal.client import RemoteLaunch

            return RemoteLaunch(self._shared, lambda _: order, address=address, options=order.options)
        return Launch(self._shared, lambda _: order)

    def _relaunch(self, resumption: Resumption) -> Launch:
        options = {**self._defaults, **resumption.given}
        store, stored = self._shared.store(options.get("store")), None

        def order(stack: AsyncExitStack) -> Order:
            return resumption.order(self.config, self._defaults, store, self._folder, stack)

        if store and isinstance(resumption.run, str):
            run_id, address = resolve_run(store, resumption.run, workspace_of(options), options)
            stored = (store, run_id)
        else:
            address = temporal_address(options)
        if address:
            from pointsman.temporal.client import RemoteLaunch

            changed = resumption.changes_run
            return RemoteLaunch(self._shared, order, address=address, options=options, stored=stored, changed=changed)
        return Launch(self._shared, order)


def _blocking(launch: Launch) -> Result:
    return run_blocking(launch.run(), launch.cancel)
