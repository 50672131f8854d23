"""Checks a submitted run against the worker's own config. Nothing in a submission is imported, opened or called."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pointsman.config.loading import load
from pointsman.config.options import merge_config
from pointsman.config.schema import Agent, Budget, Config, Task, TopologyOptions
from pointsman.config.snapshot import differences, dump_redacted
from pointsman.core.errors import ConfigError, did_you_mean
from pointsman.routing.model_router import ModelRouter
from pointsman.routing.run_spec import ResumeState, RunHooks, RunSpec, read_tasks
from pointsman.runtime.structured_output import output_schema_of
from pointsman.temporal.messages import OutputType, RunSubmission
from pointsman.temporal.submission import RUN_LIMITS

# The worker's own apply, whatever a client has. The budget is checked apart.
_NOT_COMPARED = ("budget", "shared_state", "gateway", "coding", "tool_access")


class ConfigDiffersError(ConfigError):
    code = "CONFIG_DIFFERS"


@dataclass(slots=True)
class WorkerConfig:
    """What a worker serves. `allowed` holds the validators and output types that a client may name."""

    models: ModelRouter
    folder: Path | None
    workspace: Path
    options: Mapping[str, Any]
    allowed: Sequence[Any]

    def spec_for(self, sent: RunSubmission) -> RunSpec:
        limits = {name: value for name, value in sent.pace.items() if name in RUN_LIMITS}
        config = merge_config(self._config(sent.config, resumed=sent.resumed), limits)
        types = [self._type(described) for described in sent.types]
        if sent.context is not None and "context" in self.options:
            raise ConfigError("it has a context of its own, so the run cannot bring one")
        spec = RunSpec(
            sent.started.kind,
            sent.started.goal,
            config.agents,
            self.models.under(config),
            TopologyOptions.read(sent.choices, "option"),
            [self._task(task, types) for task in read_tasks(sent.tasks).tasks],
            self._workspace(sent.workspace),
            None if sent.output_type is None else types[sent.output_type],
            RunHooks.of({"context": sent.context, **self.options}),
            None if sent.validator is None else self._validator(sent.validator),
            folder=self.folder,
            route_only=sent.route_only,
        )
        spec.continue_from(ResumeState([sent.started], retry_failed=sent.retry_failed))
        return spec

    def team_changes(self, theirs: dict[str, Any]) -> tuple[str, ...]:
        """Where this worker's agents differ from those of a client's config."""
        own = {agent.name: agent for agent in self.models.config.agents}
        was = {agent["name"]: agent for agent in theirs["agents"]}
        return tuple(differences(was, {name: dump_redacted(own[name]) for name in was}, "agents"))

    def _config(self, theirs: dict[str, Any], *, resumed: bool) -> Config:
        own = self.models.config
        agents = {agent.name: agent for agent in own.agents}
        team: list[Agent] = []
        for agent in theirs["agents"]:
            if (name := agent["name"]) not in agents:
                raise ConfigDiffersError(f'its config has no agent "{name}"; {did_you_mean(name, agents)}')
            team.append(agents[name])
        config = own.model_copy(update={"agents": tuple(team)})
        # A deployment must not strand the runs that wait. A new run must not escape a quota that its client expects.
        free = ("agents", "quotas") if resumed else () if theirs.get("quotas") else ("quotas",)
        if places := list(differences(_policy(theirs, free), _policy(dump_redacted(config), free))):
            listed = ", ".join(places[:5]) + (f" and {len(places) - 5} more" if len(places) > 5 else "")
            raise ConfigDiffersError(f"its config differs from this one at {listed}; give both the same settings")
        budget = Budget.read(theirs.get("budget", {}), "budget")
        if not resumed and merge_config(own, {"budget": budget}).budget != budget:
            raise ConfigDiffersError("its config has a lower budget than this run; give both the same [budget]")
        return config.model_copy(update={"budget": budget})

    def _task(self, task: Task, types: Sequence[Any]) -> Task:
        output_type = None if task.output_type is None else types[task.output_type]
        validator = None if task.validator is None else self._validator(task.validator)
        return task.model_copy(update={"attachments": (), "output_type": output_type, "validator": validator})

    def _validator(self, name: Any) -> Any:
        for allowed in self.allowed:
            if name in (dump_redacted(allowed), dump_redacted(load(allowed, self.folder))):
                return allowed
        raise ConfigError(f'it does not have the validator "{str(name).rpartition(" ")[2]}"; {_ALLOW}')

    def _type(self, described: OutputType) -> Any:
        if (schema := described.schema) is None:
            return str
        for candidate in (*self.allowed, *(agent.output_type for agent in self.models.config.agents)):
            own = load(candidate, self.folder)
            if isinstance(own, type) and (output_schema := output_schema_of(own)) and output_schema.schema == schema:
                return own
        if described.needs_code or not isinstance(schema, dict):
            raise ConfigError(f'it does not have the type "{described.name}", which checks more than JSON; {_ALLOW}')
        return schema

    def _workspace(self, asked: str | None) -> Path:
        workspace = (self.workspace / (asked or "")).resolve()
        if not workspace.is_relative_to(self.workspace):
            raise ConfigError(f"the workspace {asked} is outside its own, {self.workspace}; name none, or one inside")
        return workspace


_ALLOW = "start the workers with --allow MODULE:NAME"


def _policy(config: dict[str, Any], free: Sequence[str]) -> dict[str, Any]:
    defaults = {name: value for name, value in config.get("defaults", {}).items() if name not in RUN_LIMITS}
    if str(defaults.get("model")).startswith(f"{defaults.get('provider')}:"):
        del defaults["provider"]  # The `model` option spells out what a file leaves implied.
    agents = {agent["name"]: agent for agent in config["agents"]}
    return {**config, "defaults": defaults, "agents": agents} | dict.fromkeys((*_NOT_COMPARED, *free))
