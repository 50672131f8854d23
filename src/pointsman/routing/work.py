"""One request for work, checked and ready to route. `run` and `explain` both start from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from pointsman.config.model import Agent, Choices, Config, Task
from pointsman.core.errors import InputError
from pointsman.core.tasks import Node
from pointsman.routing.context import RosterEntry, RoutingContext
from pointsman.routing.governance import check_declaration, declares_roles
from pointsman.routing.graph import build_graph
from pointsman.routing.models import ModelRouter

MAX_GOAL_CHARACTERS = 10_000_000
Kind = Literal["team", "tasks", "agent"]


@dataclass
class Work:
    kind: Kind
    goal: str
    team: Sequence[Agent]
    models: ModelRouter
    choices: Choices
    tasks: Sequence[Task] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.goal, str):
            raise InputError(f"the goal should be text, not {type(self.goal).__name__}")
        if self.kind != "tasks" and not self.goal.strip():
            raise InputError("the goal is empty; say what you want done")
        if len(self.goal) > MAX_GOAL_CHARACTERS:
            raise InputError(f"the goal is longer than the limit of {MAX_GOAL_CHARACTERS:,} characters")
        self.agents = by_name(self.team)
        if self.kind != "team" and (declares_roles(self.choices) or self.choices.mode):
            raise InputError("a mode or roles choose the topology for a goal, so they cannot go with given work")
        check_declaration(self.choices, self.agents)
        self.graph: tuple[Node, ...] = build_graph(self.tasks, self.agents) if self.kind == "tasks" else ()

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
