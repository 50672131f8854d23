"""Rebuilds a run's spec from the store or from `result.state`."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pointsman.api.stored_runs import read_state, relocated, require_conversation
from pointsman.config.options import (
    CAPS,
    Approvals,
    merge_config,
    normalize_options,
    without_config,
    without_topology,
    workspace_of,
)
from pointsman.config.schema import Agent, Budget, Config
from pointsman.config.snapshot import differences, dump_redacted, restore_config
from pointsman.config.trust import is_import_path, privileged_actions
from pointsman.core import events as ev
from pointsman.core.errors import InputError, did_you_mean
from pointsman.core.snapshot import has_withheld
from pointsman.core.state import RunState
from pointsman.routing.model_router import ModelRouter
from pointsman.routing.run_spec import LIMITS, ResumeState, RunSpec, Tasks, Team, build_run_spec, read_tasks, read_team
from pointsman.tools.builtin import BUILTIN_NAMES

if TYPE_CHECKING:
    from pointsman.records.store import Store
    from pointsman.records.writer import RunWriter

_CHECKS = ("output_type", "validator")


class ResumeRequest:
    """The arguments of one call to `resume`."""

    def __init__(
        self,
        run: str | Mapping[str, Any],
        team: Team | None,
        *,
        tasks: Tasks | None = None,
        approve: Approvals = False,
        deny: Approvals = False,
        reason: str | None = None,
        retry_failed: bool = False,
        **options: Any,
    ) -> None:
        if isinstance(run, str) and run.lstrip().startswith("{"):
            raise InputError("that looks like a state as JSON text; pass json.loads() of it")
        if reason is not None and not (deny and isinstance(reason, str)):
            raise InputError("reason is text that goes with deny, and tells the model why")
        self.run, self.team, self.tasks = run, team, tasks
        self.approve, self.deny, self.reason, self.retry_failed = approve, deny, reason, retry_failed
        self.given = normalize_options(options)

    @property
    def changes_run(self) -> bool:
        """Whether it asks for something that only a run that has stopped can be given."""
        return self.retry_failed or not self.given.keys().isdisjoint((*CAPS, *LIMITS, "timeout"))

    def open(
        self,
        base: Config,
        defaults: Mapping[str, Any],
        store: "Store | None",
        folder: Path | None,
        stack: AsyncExitStack,
    ) -> RunSpec:
        """The run's spec. Its record stays locked until `stack` closes."""
        options = without_topology(without_config({**defaults, **self.given}))
        events, writer, seen = self._read(store, options, stack)
        state, stored = RunState(events), isinstance(self.run, str)
        require_conversation(state.started)
        options["workspace"] = workspace = self._workspace(state, options)
        if str(workspace) != state.started.workspace:
            state = RunState(events := [relocated(event, state.started.workspace, workspace) for event in events])
        started = state.started
        if not (recorded := dict(started.setup.options)):
            raise InputError("the run's record has no config, so it cannot be resumed")
        config = self._config(base, dict(started.setup.config), state, trusted=stored)
        tasks = self.tasks and read_tasks(self.tasks).tasks
        tasks = self._again("tasks", recorded.pop("tasks", []), tasks, stored, state.done)
        for name in _CHECKS:
            options[name] = self._again(name, recorded.pop(name, None), options.get(name), stored, state.done)
        options |= {name: value for name, value in recorded.items() if name not in without_topology(recorded)}
        if not state.done and not started.setup.temporal:
            _check_nothing_is_missing(state, options)
        if stored and started.setup.import_folder:
            folder = Path(started.setup.import_folder)
        graph = tasks if started.kind == "tasks" else None
        spec = build_run_spec(started.kind, ModelRouter(config), options, None, started.goal, graph, folder)
        resumed = ev.RunResumed(max_tokens=config.budget.max_tokens, max_cost=config.budget.max_cost)
        resumed.workspace = None if str(workspace) == state.workspace else str(workspace)
        resumed.team_changes = _team_changes(state, config.agents)
        opening: list[ev.StoredEvent] = [resumed, *self._decisions(state, seen)]
        spec.continue_from(ResumeState(events, opening, self.retry_failed, writer.append if writer else None))
        return spec

    def _read(
        self, store: "Store | None", options: Mapping[str, Any], stack: AsyncExitStack
    ) -> "tuple[Sequence[ev.StoredEvent], RunWriter | None, Collection[str] | None]":
        """The events, where to add more, and for a state the waiting calls that its holder can have seen."""
        if isinstance(self.run, str):
            if store is None:
                raise InputError("resuming a run by its id needs the store that recorded it; pass store=")
            # The lock comes first, so that nobody appends between the reading and the going on.
            writer = store.reopen(run_id := store.resolve(self.run, workspace_of(options)))
            stack.callback(writer.close)
            return store.events(run_id), writer, None
        saved = RunState(events := read_state(self.run))
        if store is None:
            return events, None, saved.pending
        if (merged := store.catch_up(events)) is None:
            raise InputError(f"run {saved.started.run_id} has gone on in two ways; resume the store's by its id")
        stack.callback(merged[1].close)
        return *merged, saved.pending

    def _workspace(self, state: RunState, options: Mapping[str, Any]) -> Path:
        """The run's own, unless another is named. That may be gone, which matters only if a tool acts in it."""
        own = Path(state.workspace)
        if "workspace" in (self.given if isinstance(self.run, str) and own.is_dir() else options):
            return workspace_of(options)
        if own.is_dir():
            return own
        tools = (name for names in state.started.grants.values() for name in names)
        if not (state.done or state.started.setup.temporal) and any(
            "__" in name or name in BUILTIN_NAMES for name in tools
        ):
            raise InputError(f"the run's workspace {own} is gone; name its new place with --workspace or workspace=")
        return Path.cwd()

    def _config(self, base: Config, was: dict[str, Any], state: RunState, *, trusted: bool) -> Config:
        """The run's own policy, on this orchestrator's endpoints."""
        current = merge_config(base, {name: v for name, v in self.given.items() if name not in (*CAPS, *LIMITS)})
        if state.started.kind == "complete":
            current = current.model_copy(update={"agents": tuple(Agent.read(each, "") for each in was["agents"])})
        elif self.team is not None:
            current = current.model_copy(update={"agents": tuple(read_team(self.team))})
        if state.done:
            # Only its result is read, so it does not matter what has been deployed since.
            return current.model_copy(update={"agents": _finished_team(was["agents"], current.agents)})
        _check_team(state, [agent.name for agent in current.agents])
        for name in ("defaults", "coordinator", "execution_routing", "model_routing"):
            section = getattr(current, name)
            if section is not getattr(base, name) and dump_redacted(section) != was.get(name, {}):
                raise InputError(f"a resumed run keeps its policy, and the given {name} differs from the run's")
        for name in ("endpoints", "mcp_servers", "prices", "pools"):
            was[name] = {**was.get(name, {}), **dump_redacted(getattr(current, name))}
        # These belong to the deployment, so neither a record nor a state has a say in them.
        for name in ("agents", "quotas", "shared_state", "tool_access", "gateway", "coding"):
            was[name] = dump_redacted(getattr(current, name))
        config = restore_config(was, current)
        if not trusted and (foreign := set(privileged_actions(config)) - set(privileged_actions(current))):
            raise InputError(
                f"the state would {min(foreign)}, which this orchestrator does not; give that setting again"
            )
        limits = {name: self.given[name] for name in LIMITS if name in self.given}
        return merge_config(config.model_copy(update={"budget": self._budget(base, state)}), limits)

    def _budget(self, base: Config, state: RunState) -> Budget:
        """A cap given now replaces the run's, and the orchestrator's still narrows it."""
        asked = merge_config(Config(), {name: self.given[name] for name in CAPS if name in self.given}).budget
        # A run that took its caps from the orchestrator takes them from there again, raised or not.
        shared = Budget() if state.started.setup.own_caps else base.budget
        caps = {
            name: next((cap for each in (asked, shared, state) if (cap := getattr(each, name)) is not None), None)
            for name in Budget.model_fields
        }
        return merge_config(base, caps).budget

    def _again(self, name: str, recorded: Any, given: Any, trusted: bool, done: bool) -> Any:
        """What the caller gave again, which must match the record, or else the record if that is enough."""
        if given:
            now = dump_redacted(given)
            # Types and validators may have changed since a run finished, but other tasks are other work.
            same = name in _CHECKS or _unchecked(now) == _unchecked(recorded) if done else now == recorded
            if not same:
                raise InputError(f"the {name} given differs from the run's; pass the same as before")
            return given
        parts = [task.get(key) for task in recorded for key in _CHECKS] if name == "tasks" else [recorded]
        if has_withheld(recorded) or (not trusted and any(map(is_import_path, parts))):
            if done:
                return _unchecked(recorded) if name == "tasks" else None
            raise InputError(f"the run's {name} held Python objects, which are not recorded; pass {name}= again")
        return recorded

    def _decisions(self, state: RunState, seen: Collection[str] | None) -> list[ev.ApprovalDecided]:
        waiting = [name for name in state.pending if seen is None or name in seen]
        decided: dict[str, bool] = {}
        for approved, which in ((True, self.approve), (False, self.deny)):
            if which and not waiting:
                raise InputError(f"run {state.started.run_id} has no such call that waits for a decision")
            names = waiting if which is True else [which] if isinstance(which, str) else which or ()
            for name in names:
                if name not in state.pending:
                    raise InputError(f'no waiting call has the id "{name}"; {did_you_mean(name, state.pending)}')
                if decided.setdefault(name, approved) != approved:
                    raise InputError(f'the call "{name}" is both approved and denied')
        return [
            ev.ApprovalDecided(id=name, approved=approved, reason=None if approved else self.reason)
            for name, approved in decided.items()
        ]


def _finished_team(recorded: Sequence[Mapping[str, Any]], team: Sequence[Agent]) -> tuple[Agent, ...]:
    """The agents under the names that the run's tasks and roles use. A renamed one still gives its output's type."""
    names, now = [agent["name"] for agent in recorded], {agent.name: agent for agent in team}
    gone, new = [name for name in names if name not in now], [name for name in now if name not in names]
    if len(gone) == len(new) == 1:
        now[gone[0]] = now[new[0]].model_copy(update={"name": gone[0]})
    return tuple(now.get(name) or Agent(name=name) for name in names)


def _unchecked(tasks: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    return [{key: value for key, value in task.items() if key not in _CHECKS} for task in tasks]


def _check_nothing_is_missing(state: RunState, options: Mapping[str, Any]) -> None:
    """Before any approved call runs, since the run would otherwise act and then fail, or go on unguarded."""
    for name in state.started.setup.needs:
        if name not in options:
            raise InputError(f"the run had a {name}, which is never recorded; resume it from Python with {name}=")
    left = (each for task in state.tasks.values() if task.status != "completed" for each in task.node.attachments)
    for each in (*state.started.attachments, *left):
        if each.path and not Path(each.path).is_file():
            raise InputError(f"the run's attachment {each.path} is gone; put it back to resume")


def _check_team(state: RunState, names: Collection[str]) -> None:
    """The team may have changed since, as long as it still has the agents that the run needs."""
    before = [agent["name"] for agent in state.started.setup.config["agents"]]
    needed = [task.assignee for task in state.tasks.values()] + [each.agent for each in state.pending.values()]
    if missing := [name for name in needed if name not in names] or (set(before).isdisjoint(names) and before):
        raise InputError(f'the team does not match the run\'s, which needs the agent "{missing[0]}"; pass it too')


def _team_changes(state: RunState, team: Sequence[Agent]) -> tuple[str, ...]:
    dumped = (state.started.setup.config["agents"], dump_redacted(team))
    was, now = ({agent["name"]: agent for agent in agents} for agents in dumped)
    return tuple(differences(was, now, "agents"))


def check_same_request(started: ev.RunStarted, spec: RunSpec) -> None:
    """Refuses a caller's `run_id` that already belongs to other work."""
    files = [[each.data for each in run.attachments] for run in (started, spec)]
    prompts = started.setup.config["agents"][0].get("system_prompt", ""), spec.team[0].system_prompt
    differs = {
        "kind of run": started.kind != spec.kind,
        "goal": started.goal != spec.goal,
        "history": started.history != spec.history or (spec.kind == "complete" and prompts[0] != prompts[1]),
        "set of attachments": len(files[0]) != len(files[1])
        or any(a and b and a != b for a, b in zip(*files, strict=True)),
        "set of labels": started.labels != spec.labels,
    }
    for what in filter(differs.get, differs):
        raise InputError(f'the run_id "{spec.run_id}" belongs to a run with another {what}; give this one its own id')
