"""Turns a caller's arguments into checked work. It loads no runtime, so that `explain` starts quickly."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from pointsman.config.model import MAX_AGENTS, Agent, Plan, Task
from pointsman.config.options import choices_in, overlay
from pointsman.core.errors import InputError
from pointsman.routing.models import ModelRouter
from pointsman.routing.work import Kind, Work

Team = Sequence[Agent | Mapping[str, Any]]
Tasks = Sequence[Task | Mapping[str, Any]] | Plan | Mapping[str, Any] | str | os.PathLike[str]


def make_work(
    kind: Kind,
    models: ModelRouter,
    options: Mapping[str, Any],
    team: Team | None,
    goal: str | None,
    tasks: Tasks | None = None,
) -> Work:
    """`options` are laid over the config of `models`. With no `team`, it is the config's agents."""
    given_team = None if team is None else read_team(team)
    models = models.under(overlay(models.config, options, given_team or ()))
    plan = read_tasks(tasks) if tasks is not None else None
    if goal is None:
        goal = plan.goal if plan else ""
    agents = models.config.agents if given_team is None else given_team
    return Work(kind, goal, agents, models, choices_in(options), plan.tasks if plan else ())


def read_team(team: Team) -> list[Agent]:
    if not isinstance(team, list | tuple):
        raise InputError(f"the team should be a list of agents, not {type(team).__name__}")
    if len(team) > MAX_AGENTS:
        raise InputError(f"the team has more than the limit of {MAX_AGENTS:,} agents")
    return [Agent.read(agent, f"team[{index}]") for index, agent in enumerate(team)]


def read_tasks(tasks: Tasks) -> Plan:
    if isinstance(tasks, str | os.PathLike):
        from pointsman.config.files import read_plan

        return read_plan(tasks)
    return Plan.read(tasks, "")
