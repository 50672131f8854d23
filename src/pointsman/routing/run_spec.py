"""The one description of a run. Running, resuming, `explain` and a Temporal worker all start from it."""

import os
import re
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from pointsman.config.options import CAPS, merge_config, topology_in, workspace_of
from pointsman.config.project import Source
from pointsman.config.schema import MAX_AGENTS, Agent, Config, Plan, Task, TopologyOptions, read_labels
from pointsman.config.snapshot import dump_redacted
from pointsman.core import events as ev
from pointsman.core.errors import InputError
from pointsman.core.messages import Attachment, Message
from pointsman.core.snapshot import RunSnapshot
from pointsman.core.tasks import RunKind, TaskNode
from pointsman.routing.context import RosterEntry, RoutingContext
from pointsman.routing.governance import check_declaration, declares_roles
from pointsman.routing.graph import build_graph
from pointsman.routing.model_router import ModelRouter

MAX_GOAL_CHARACTERS = 10_000_000
# Besides the caps, what a caller may change when a run is resumed. Its policy is not among them.
LIMITS = ("max_concurrency", "call_timeout")
Team = Sequence[Agent | Mapping[str, Any]]
Tasks = Sequence[Task | Mapping[str, Any]] | Plan | Mapping[str, Any] | str | os.PathLike[str]


@dataclass(slots=True)
class ResumeState:
    """What a resumed run has done already, the events with which it goes on, and where its record grows."""

    events: Sequence[ev.StoredEvent]
    opening: Sequence[ev.StoredEvent] = ()
    retry_failed: bool = False
    append: Callable[[ev.StoredEvent], None] | None = None

    @property
    def decisions(self) -> list[ev.ApprovalDecided]:
        return [event for event in self.opening if isinstance(event, ev.ApprovalDecided)]


@dataclass(slots=True)
class RunHooks:
    """The options that are the application's own code and objects. None of them is recorded."""

    context: object = None
    on_event: Callable[..., Any] | None = None
    on_approval: Callable[..., Any] | None = None
    prepare_messages: Callable[..., Any] | None = None
    stand_in: Any = None
    stream_text: bool = True
    trace_content: bool = False

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "RunHooks":
        for name in ("on_event", "on_approval", "prepare_messages"):
            if name in options and not callable(options[name]):
                raise InputError(f"{name} should be a function, not {type(options[name]).__name__}")
        return cls(**{name: options[name] for name in options.keys() & cls.__dataclass_fields__})


def new_run_id() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{os.urandom(4).hex()}"


def _run_id(given: object) -> str:
    if given is None:
        return new_run_id()
    if not (isinstance(given, str) and re.fullmatch(r"[^\s{](.{0,126}\S)?", given) and given.isprintable()):
        raise InputError("run_id should be 1 to 128 printable characters, with no space at either end or { first")
    if given.lower() == "last":
        raise InputError('the run_id "last" means the latest run; choose another')
    return given


@dataclass
class RunSpec:
    """What to run and under which config, checked but with nothing imported or started."""

    kind: RunKind
    goal: str
    team: Sequence[Agent]
    models: ModelRouter
    topology: TopologyOptions
    tasks: Sequence[Task]
    workspace: Path
    output_type: Any
    hooks: RunHooks
    # Checks the answer of the run, as a task's validator checks its output.
    validator: Any = None
    labels: Mapping[str, str] = field(default_factory=dict)
    run_id: str = field(default_factory=new_run_id)
    history: tuple[Message, ...] = ()
    attachments: tuple[Attachment, ...] = ()
    # The config's file, and the folder in which import paths are also looked for.
    source: Source | None = None
    folder: Path | None = None
    team_from_file: bool = False
    # Whether the caps are the run's own, and not its orchestrator's.
    own_caps: bool = False
    # Stop once the topology is chosen.
    route_only: bool = False
    resume: ResumeState | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.goal, str):
            raise InputError(f"the goal should be text, not {type(self.goal).__name__}")
        if self.kind not in ("tasks", "complete") and not self.goal.strip():
            raise InputError("the goal is empty; say what you want done")
        if len(self.goal) > MAX_GOAL_CHARACTERS:
            raise InputError(f"the goal is longer than the limit of {MAX_GOAL_CHARACTERS:,} characters")
        self.models = self.models.with_labels(self.labels) if self.labels else self.models
        self.agents = by_name(self.team)
        if self.kind != "team" and (declares_roles(self.topology) or self.topology.mode):
            raise InputError("a mode or roles choose the topology for a goal, so they cannot go with given work")
        check_declaration(self.topology, self.agents)
        self.graph: tuple[TaskNode, ...] = build_graph(self.tasks, self.agents) if self.kind == "tasks" else ()

    @property
    def config(self) -> Config:
        return self.models.config

    @property
    def request(self) -> list[Message]:
        """The user's message, if there is one: a graph may have no goal, and `complete` may follow a tool's result."""
        said = self.goal or (self.kind == "complete" and self.attachments)
        return [Message("user", self.goal, attachments=self.attachments)] if said else []

    @cached_property
    def context(self) -> RoutingContext:
        """All that an execution router may see."""
        roster = tuple(RosterEntry(agent.name, self.models.own_model(agent), len(agent.tools)) for agent in self.team)
        return RoutingContext(self.goal, roster, self.config.budget.max_tokens, self.config.budget.max_cost)

    def continue_from(self, resume: ResumeState) -> None:
        started = resume.events[0]
        assert isinstance(started, ev.RunStarted)
        self.resume = resume
        self.run_id, self.history, self.attachments = started.run_id, started.history, started.attachments
        self.labels, self.models = started.labels, self.models.with_labels(started.labels)

    def snapshot(self) -> RunSnapshot:
        given = {"output_type": self.output_type, "validator": self.validator, "tasks": self.tasks}
        return RunSnapshot(
            config=dump_redacted(self.config.model_copy(update={"agents": tuple(self.team)})),
            options=dump_redacted(self.topology) | dump_redacted(given),
            config_file=str(self.source.path) if self.source else None,
            config_found=bool(self.source and self.source.found),
            import_folder=str(self.folder) if self.folder else None,
            own_caps=self.own_caps,
            team_from_file=self.team_from_file,
            needs=tuple(name for name in ("context", "prepare_messages") if getattr(self.hooks, name) is not None),
        )


def build_run_spec(
    kind: RunKind,
    models: ModelRouter,
    options: Mapping[str, Any],
    team: Team | None,
    goal: str | None,
    tasks: Tasks | None = None,
    folder: Path | None = None,
) -> RunSpec:
    """`options` are laid over the config of `models`. With no `team`, it is the config's agents."""
    given_team = None if team is None else read_team(team)
    models = models.under(merge_config(models.config, options, given_team or ()))
    plan = read_tasks(tasks) if tasks is not None else None
    return RunSpec(
        kind,
        (plan.goal if plan else "") if goal is None else goal,
        models.config.agents if given_team is None else given_team,
        models,
        topology_in(options),
        plan.tasks if plan else (),
        workspace_of(options),
        options.get("output_type"),
        RunHooks.of(options),
        options.get("validator"),
        labels=read_labels(options.get("labels")),
        run_id=_run_id(options.get("run_id")),
        folder=folder,
        own_caps=not options.keys().isdisjoint(CAPS),
    )


def by_name(team: Sequence[Agent]) -> dict[str, Agent]:
    if not team:
        raise InputError("the team is empty; give it at least one agent")
    agents: dict[str, Agent] = {}
    for agent in team:
        if agent.name in agents:
            raise InputError(f'two agents are named "{agent.name}"; give each its own name')
        agents[agent.name] = agent
    return agents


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
