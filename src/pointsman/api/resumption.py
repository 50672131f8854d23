"""Rebuilds a run from the store or from `result.state`."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from pointsman.api.launch import Order, Past
from pointsman.api.preparation import workspace_of
from pointsman.api.project import Project, Source
from pointsman.api.requests import Tasks, Team, read_tasks, read_team
from pointsman.config.files import read_config
from pointsman.config.model import Budget, Choices, Config
from pointsman.config.options import given, overlay
from pointsman.config.record import describe, has_withheld, restore
from pointsman.config.trust import is_import_path, powers_of
from pointsman.core import events as ev
from pointsman.core.errors import InputError
from pointsman.core.fold import RunFold
from pointsman.core.hints import did_you_mean
from pointsman.records.codec import FORMAT, decode_event
from pointsman.routing.models import ModelRouter
from pointsman.routing.work import Work

if TYPE_CHECKING:
    from pointsman.records.store import Store
    from pointsman.records.writer import RunWriter

Approvals = bool | str | Collection[str]
# What a caller may change when a run goes on. Its policy is not among them.
_CAPS = ("max_tokens", "max_cost", "budget")
_PACE = ("max_concurrency", "call_timeout")
_THE_RUNS_OWN = ("history", "attachments")


@dataclass(slots=True)
class Resumption:
    run: str | Mapping[str, Any]
    team: Team | None
    tasks: Tasks | None
    approve: Approvals
    deny: Approvals
    retry_failed: bool
    # The options of this call alone.
    given: Mapping[str, Any]

    @classmethod
    def of(
        cls,
        run: str | Mapping[str, Any],
        team: Team | None,
        *,
        tasks: Tasks | None = None,
        approve: Approvals = False,
        deny: Approvals = False,
        retry_failed: bool = False,
        **options: Any,
    ) -> "Resumption":
        return cls(run, team, tasks, approve, deny, retry_failed, given(options))

    @property
    def changes_run(self) -> bool:
        """Whether it asks for something that only a run that has stopped can be given."""
        return self.retry_failed or not self.given.keys().isdisjoint((*_CAPS, *_PACE, "timeout"))

    def order(
        self,
        base: Config,
        defaults: Mapping[str, Any],
        store: "Store | None",
        folder: Path | None,
        stack: AsyncExitStack,
    ) -> Order:
        options = {name: value for name, value in {**defaults, **self.given}.items() if name not in _THE_RUNS_OWN}
        events, writer = self._open(store, options, stack)
        fold = RunFold(events)
        started, stored = fold.started, isinstance(self.run, str)
        try:
            recorded, was = dict(started.setup["options"]), dict(started.setup["config"])
        except (KeyError, TypeError, ValueError):
            raise InputError("the run's record has no config, so it cannot be resumed") from None
        config = self._config(base, was, fold, trusted=stored)
        tasks = self._again("tasks", recorded.pop("tasks", []), self.tasks and read_tasks(self.tasks).tasks, stored)
        options["output_type"] = self._again(
            "output_type", recorded.pop("output_type", None), options.get("output_type"), stored
        )
        if stored or "workspace" not in options:
            options["workspace"] = self.given.get("workspace", started.workspace)
        choices = Choices.read(recorded | {"timeout": options.get("timeout")}, "the run's options")
        graph = read_tasks(tasks).tasks if started.kind == "tasks" else ()
        work = Work(started.kind, started.goal, config.agents, ModelRouter(config), choices, graph)
        if stored and started.setup.get("import_folder"):
            folder = Path(started.setup["import_folder"])
        return Order(work, options, folder, Past(events, self._decisions(fold), self.retry_failed, writer))

    def _open(
        self, store: "Store | None", options: Mapping[str, Any], stack: AsyncExitStack
    ) -> "tuple[Sequence[ev.StoredEvent], RunWriter | None]":
        if isinstance(self.run, str):
            if store is None:
                raise InputError("resuming a run by its id needs the store that recorded it; pass store=")
            run_id = store.resolve(self.run, workspace_of(options))
        else:
            events = read_state(self.run)
            started = events[0]
            assert isinstance(started, ev.RunStarted)
            if store is None:
                return events, None
            if not _recorded(store, run_id := started.run_id):
                writer = store.begin(started)
                stack.callback(writer.close)
                for event in events[1:]:
                    writer.append(event)
                return events, writer
        # The lock comes first, so that nobody appends between the reading and the going on.
        writer = store.reopen(run_id)
        stack.callback(writer.close)
        return store.events(run_id), writer

    def _config(self, base: Config, was: dict[str, Any], fold: RunFold, *, trusted: bool) -> Config:
        """The run's own policy, on this orchestrator's endpoints."""
        current = overlay(base, {name: v for name, v in self.given.items() if name not in (*_CAPS, *_PACE)})
        if self.team is not None:
            current = current.model_copy(update={"agents": tuple(read_team(self.team))})
        _same_team(was["agents"], describe(current.agents))
        for name in ("defaults", "coordinator", "execution_routing", "model_routing"):
            if getattr(current, name) is not getattr(base, name) and describe(getattr(current, name)) != was.get(
                name, {}
            ):
                raise InputError(f"a resumed run keeps its policy, and the given {name} differs from the run's")
        for name in ("endpoints", "mcp_servers", "prices"):
            was[name] = {**was.get(name, {}), **describe(getattr(current, name))}
        config = restore(was, current)
        if not trusted and (foreign := set(powers_of(config)) - set(powers_of(current))):
            raise InputError(
                f"the state would {min(foreign)}, which this orchestrator does not; give that setting again"
            )
        raised = overlay(Config(), {name: self.given[name] for name in _CAPS if name in self.given}).budget
        budget = Budget(
            max_tokens=raised.max_tokens or fold.max_tokens,
            max_cost=fold.max_cost if raised.max_cost is None else raised.max_cost,
        )
        pace = {name: self.given[name] for name in _PACE if name in self.given}
        return overlay(config.model_copy(update={"budget": budget}), pace)

    def _again(self, name: str, recorded: Any, given: Any, trusted: bool) -> Any:
        """What the caller gave again, which must match the record, or else the record if that is enough."""
        if given:
            if describe(given) != recorded:
                raise InputError(f"the {name} given differs from the run's; pass the same as before")
            return given
        parts = (
            [task.get(key) for task in recorded for key in ("output_type", "validator")]
            if name == "tasks"
            else [recorded]
        )
        if has_withheld(recorded) or (not trusted and any(map(is_import_path, parts))):
            raise InputError(f"the run's {name} held Python objects, which are not recorded; pass {name}= again")
        return recorded

    def _decisions(self, fold: RunFold) -> list[ev.ApprovalDecided]:
        decided: dict[str, bool] = {}
        for approved, which in ((True, self.approve), (False, self.deny)):
            if which and not fold.pending:
                raise InputError(f"run {fold.started.run_id} has no call that waits for a decision")
            names = fold.pending if which is True else [which] if isinstance(which, str) else which or ()
            for name in names:
                if name not in fold.pending:
                    raise InputError(f'no waiting call has the id "{name}"; {did_you_mean(name, fold.pending)}')
                if decided.setdefault(name, approved) != approved:
                    raise InputError(f'the call "{name}" is both approved and denied')
        return [ev.ApprovalDecided(id=name, approved=approved) for name, approved in decided.items()]


def recorded_project(started: ev.RunStarted) -> Project:
    """The config that a stored run had. Its file is read only for what a record never holds, such as headers."""
    was, path = started.setup.get("config", {}), started.setup.get("config_file")
    current = Config()
    if has_withheld(was):
        if not path or has_withheld(was.get("agents")):
            raise InputError(
                "the run was started from Python with keys or objects that are not recorded; resume it there"
            )
        project = Project(current := read_config(path), Source(Path(path), found=started.setup["config_found"]))
        project.require_trust()
    return Project(restore(was, current))


def read_state(state: Any) -> list[ev.StoredEvent]:
    if not isinstance(state, Mapping) or not isinstance(state.get("format"), int):
        raise InputError("resume takes a run's id or a result.state, which is None once a run is done")
    if state["format"] > FORMAT:
        raise InputError(f"the state has format {state['format']}, from a newer Pointsman; upgrade to resume it")
    try:
        events = [decode_event(event) for event in state["events"]]
        if not isinstance(events[0], ev.RunStarted):
            raise KeyError("run_started")
        RunFold(events)
        # A state may have passed through anyone's hands, so it has no say in which server is called.
        events[0].setup.pop("temporal", None)
    except (ValidationError, LookupError, TypeError):
        raise InputError("the state is damaged; pass result.state as it was given") from None
    return events


def _recorded(store: "Store", run_id: str) -> bool:
    try:
        return store.resolve(run_id, Path()) == run_id
    except InputError:
        return False


def _same_team(was: list[dict[str, Any]], now: list[dict[str, Any]]) -> None:
    names = [agent["name"] for agent in was]
    if names != [agent["name"] for agent in now]:
        raise InputError(f"the team does not match the run's, which was {', '.join(names)}; pass the same team")
    for old, new in zip(was, now, strict=True):
        for key in sorted(old.keys() | new.keys()):
            if old.get(key) != new.get(key):
                raise InputError(f'the team does not match the run\'s: agent "{old["name"]}" has other {key}')
