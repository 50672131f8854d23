"""Says what a run would do, with no model call and no key."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pointsman.api.defaults import with_defaults
from pointsman.config.loading import load_instance
from pointsman.config.options import normalize_options
from pointsman.config.project import Project
from pointsman.core.decisions import RoutingDecision
from pointsman.core.serialization import as_json
from pointsman.core.tasks import RunKind
from pointsman.routing.execution import decide_builtin
from pointsman.routing.forecast import Forecast, forecast
from pointsman.routing.lint import rule_warnings
from pointsman.routing.model_router import ModelRouter, NoModelError
from pointsman.routing.run_spec import RunSpec, Tasks, build_run_spec


@dataclass(frozen=True, slots=True)
class Explanation:
    routing_decision: RoutingDecision
    calls: list[Forecast]
    warnings: list[str]

    def to_dict(self) -> dict[str, Any]:
        return {
            "routing_decision": as_json(self.routing_decision),
            "calls": [call.to_dict() for call in self.calls],
            "warnings": self.warnings,
        }


def explain_project(
    project: Project, goal: str | None, tasks: Tasks | None, options: Mapping[str, Any], agent: str | None = None
) -> Explanation:
    """Explains as the command would run. Only a custom router needs the config to be trusted, as nothing else acts."""
    if project.config.execution_routing.router is not None:
        project.require_trust()
    set_options = normalize_options(options)
    project = with_defaults(project, set_options.pop("model", None))
    team = None if agent is None else [project.agent(agent)]
    kind: RunKind = "tasks" if tasks is not None else "agent" if team else "team"
    return explain(build_run_spec(kind, ModelRouter(project.config), set_options, team, goal, tasks, project.folder))


def explain(spec: RunSpec) -> Explanation:
    """A custom router is asked, as in a run. The profiler is not: its call is only listed."""
    decision = decide_builtin(spec)
    if decision is None:
        from pointsman.api.sync import run_blocking
        from pointsman.runtime.execution_routing import ask_router

        decision = run_blocking(
            ask_router(load_instance(spec.config.execution_routing.router, spec.folder, "decide"), spec)
        )
    try:
        return Explanation(decision, forecast(spec, decision), rule_warnings(spec))
    except NoModelError as error:
        return Explanation(decision, [], [*rule_warnings(spec), str(error)])
