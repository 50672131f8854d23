"""One request for work, checked and ready to route. `run` and `explain` both start from it."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from pointsman.config.options import merge_config, topology_in
from pointsman.config.schema import MAX_AGENTS, Agent, Config, Plan, Task, TopologyOptions
from pointsman.core.errors import InputError
from pointsman.core.tasks import TaskNode
from pointsman.routing.context import RosterEntry, RoutingContext
from pointsman.routing.governance import check_declaration, declares_roles
from pointsman.routing.graph import build_graph
from pointsman.routing.model_router import ModelRouter

MAX_GOAL_CHARACTERS = 10_000_000
RunKind = Literal["team", "tasks", "agent"]


@dataclass
class RunSpec:
    kind: RunKind
    goal: str
    team: Sequence[Agent]
    models: ModelRouter
    topology: TopologyOptions
    tasks: Sequence[Task] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.goal, str):
            raise InputError(f"the goal should be text, not {type(self.goal).__name__}")
        if self.kind != "tasks" and not self.goal.strip():
            raise InputError("the goal is empty; say what you want done")
        if len(self.goal) > MAX_GOAL_CHARACTERS:
            raise InputError(f"the goal is longer than the limit of {MAX_GOAL_CHARACTERS:,} characters")
        self.agents = by_name(self.team)
        if self.kind != "team" and (declares_roles(self.topology) or self.topology.mode):
            raise InputError("a mode or roles choose the topology for a goal, so they cannot go with given work")
        check_declaration(self.topology, self.agents)
        self.graph: tuple[TaskNode, ...] = build_graph(self.tasks, self.agents) if self.kind == "tasks" else ()

    @property
    def config(self) -> Config:
        return self.models.config

    @cached_property
    def context(self) -> RoutingContext:
        """All that an execution router may see."""
        roster = tuple(RosterEntry(agent.name, self.models.own_model(agent), len(agent.tools)) for agent in self.team)
        return RoutingContext(self.goal, roster, self.config.budget.max_tokens, self.config.budget.max_cost)


def by_name(team: Sequence[Agent]) -> dict[str, Agent]:
    if not team:
        raise InputError("the team is empty; give it at least one agent")
    agents: dict[str, Agent] = {}
    for agent in team:
        if agent.name in agents:
            raise InputError(f'two agents are named "{agent.name}"; give each its own name')
        agents[agent.name] = agent
    return agents


Team = Sequence[Agent | Mapping[str, Any]]
Tasks = Sequence[Task | Mapping[str, Any]] | Plan | Mapping[str, Any] | str | os.PathLike[str]


def build_run_spec(
    kind: RunKind,
    models: ModelRouter,
    options: Mapping[str, Any],
    team: Team | None,
    goal: str | None,
    tasks: Tasks | None = None,
) -> RunSpec:
    """`options` are laid over the config of `models`. With no `team`, it is the config's agents."""
    given_team = None if team is None else read_team(team)
    models = models.under(merge_config(models.config, options, given_team or ()))
    plan = read_tasks(tasks) if tasks is not None else None
    if goal is None:
        goal = plan.goal if plan else ""
    agents = models.config.agents if given_team is None else given_team
    return RunSpec(kind, goal, agents, models, topology_in(options), plan.tasks if plan else ())


def read_team(team: Team) -> list[Agent]:
    if not isinstance(team, list | tuple):
        raise InputError(f"the team should be a list of agents, not {type(team).__name__}")
    if len(team) > MAX_AGENTS:
        raise InputError(f"the team has more than the limit of {MAX_AGENTS:,} agents")
    return [Agent.read(agent, f"team[{index}]") for index, agent in enumerate(team)]


def read_tasks(tasks: Tasks) -> Plan:
    if isinstance(tasks, str | os.PathLike):
        from pointsman.config.loading import read_plan

        return read_plan(tasks)
    return Plan.read(tasks, "")
