"""Imports and starts what a run's spec names, so that bad input is refused before any model call."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from pointsman.calls.preflight import preflight
from pointsman.config.loading import load, load_instance
from pointsman.core.decisions import RoutingDecision
from pointsman.core.endpoints import Target
from pointsman.core.errors import InputError
from pointsman.core.tasks import TaskNode
from pointsman.routing.execution import decide_builtin
from pointsman.routing.forecast import reachable, targets_of
from pointsman.routing.run_spec import RunSpec
from pointsman.runtime.agent_tools import check_grants, resolve_tools, start_mcp_servers
from pointsman.runtime.structured_output import OutputSchema, Verdict, output_schema_of
from pointsman.tools.contract import Tool

Validators = tuple[Callable[[Any], Any], ...]


@dataclass(slots=True)
class LoadedRun:
    """A spec with its types, tools, validators and routers loaded."""

    spec: RunSpec
    # None when it is a custom router's to make.
    decision: RoutingDecision | None
    output_schema: OutputSchema | None
    agent_schemas: Mapping[str, OutputSchema | None]
    task_schemas: Mapping[str, OutputSchema | None]
    tools: Mapping[str, Mapping[str, Tool]] = field(default_factory=dict)
    run_validators: Validators = ()
    agent_validators: Mapping[str, Validators] = field(default_factory=dict)
    task_validators: Mapping[str, Validators] = field(default_factory=dict)
    router: Any = None
    profiler: Any = None
    targets: Sequence[Target] = ()
    # A worker must not open a path that a client names.
    reads_attachments: bool = True

    @property
    def grants(self) -> dict[str, list[str]]:
        return {agent: list(tools) for agent, tools in self.tools.items()}

    @property
    def consequential(self) -> bool:
        return any(tool.consequential for tools in self.tools.values() for tool in tools.values())

    def schema_for(self, task: TaskNode, *, answers: bool) -> OutputSchema | None:
        """The task's own type, then the run's if the task gives the run's answer, then the agent's."""
        if task.gate:
            return output_schema_of(Verdict)
        if task.id in self.task_schemas:
            return self.task_schemas[task.id]
        return (self.output_schema if answers else None) or self.agent_schemas.get(task.assignee)

    def validators_for(self, task: TaskNode, *, answers: bool) -> Validators:
        """All that apply. An agent's does not judge a verdict, or a reply whose type has replaced the agent's."""
        own_type = self.agent_schemas.get(task.assignee)
        as_agent = not task.gate and own_type in (None, self.schema_for(task, answers=answers))
        return (
            *self.task_validators.get(task.id, ()),
            *(self.agent_validators.get(task.assignee, ()) if as_agent else ()),
            *(self.run_validators if answers and not task.gate else ()),
        )

    def preflight(self) -> None:
        """Refuses a run that could not call or price one of its models."""
        self.targets = targets_of(reachable(self.spec, self.decision))
        preflight(self.spec.config, self.targets, need_keys=self.spec.hooks.stand_in is None)


async def load_run(spec: RunSpec, stack: AsyncExitStack, *, types_only: bool = False) -> LoadedRun:
    """MCP servers run until `stack` closes. A finished run, and the client of a remote one, need only types."""
    imported = partial(load, folder=spec.folder)
    check_grants(spec)
    tasks = list(zip(spec.graph, spec.tasks, strict=True))
    loaded = LoadedRun(
        spec,
        decide_builtin(spec),
        output_schema_of(imported(spec.output_type)),
        {agent.name: output_schema_of(imported(agent.output_type)) for agent in spec.team},
        {node.id: output_schema_of(imported(task.output_type)) for node, task in tasks if task.output_type},
    )
    if not types_only:
        served, routing = await start_mcp_servers(spec, stack), spec.config.execution_routing
        loaded.tools = {agent.name: resolve_tools(agent, spec.team, imported, served) for agent in spec.team}
        loaded.run_validators = _validators(imported(spec.validator))
        loaded.agent_validators = {agent.name: _validators(imported(agent.validator)) for agent in spec.team}
        loaded.task_validators = {node.id: _validators(imported(task.validator)) for node, task in tasks}
        loaded.router = load_instance(routing.router, spec.folder, "decide")
        loaded.profiler = load_instance(routing.profiler, spec.folder, "profile")
    return loaded


def _validators(value: Any) -> Validators:
    if value is None:
        return ()
    if not callable(value):
        raise InputError(f"validator should be a function, not {type(value).__name__}")
    return (value,)
