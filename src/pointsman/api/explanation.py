"""Says what a run would do, with no model call and no key."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pointsman.api.project import Project
from pointsman.api.requests import Tasks, make_work
from pointsman.config.imports import load_instance
from pointsman.config.options import given
from pointsman.core.decisions import RoutingDecision
from pointsman.core.plain import as_json
from pointsman.routing.execution import decide_unaided
from pointsman.routing.forecast import Forecast, forecast
from pointsman.routing.lint import dead_rules
from pointsman.routing.models import ModelRouter, NoModelError
from pointsman.routing.work import Work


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


def explain_project(project: Project, goal: str | None, tasks: Tasks | None, options: Mapping[str, Any]) -> Explanation:
    """Explains as the command would run. Only a custom router needs the config to be trusted, as nothing else acts."""
    if project.config.execution_routing.router is not None:
        project.require_trust()
    set_options = given(options)
    project = project.completed(set_options.pop("model", None))
    work = make_work("team" if tasks is None else "tasks", ModelRouter(project.config), set_options, None, goal, tasks)
    return explain(work, project.folder)


def explain(work: Work, folder: Path | None) -> Explanation:
    """A custom router is asked, as in a run. The profiler is not: its call is only listed."""
    decision = decide_unaided(work)
    if decision is None:
        from pointsman.api.background import run_blocking
        from pointsman.runtime.topology import ask_router

        decision = run_blocking(ask_router(load_instance(work.config.execution_routing.router, folder, "decide"), work))
    warnings = [why for _, why in dead_rules(work.config.model_routing.rules, work.models.rules, work.agents)]
    try:
        return Explanation(decision, forecast(work, decision), warnings)
    except NoModelError as error:
        return Explanation(decision, [], [*warnings, str(error)])
