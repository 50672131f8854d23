"""`pointsman run`, `resume`, `approve` and `deny`."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from pointsman.cli import options as opt
from pointsman.cli.output import note, one_line
from pointsman.core.errors import ConfigError, InputError

CallId = Annotated[str | None, Argument(metavar="[ID]", help="One waiting call; by default, all of them.")]


def run(
    goal: opt.Goal = None,
    tasks: opt.TasksFile = None,
    config: opt.ConfigFile = None,
    model: opt.Model = None,
    mode: opt.Mode = None,
    plan_only: opt.PlanOnly = False,
    out: Annotated[Path | None, Option(metavar="FILE", help="With --plan-only, also saves the plan here.")] = None,
    max_tokens: opt.MaxTokens = None,
    max_cost: opt.MaxCost = None,
    max_concurrency: opt.MaxConcurrency = None,
    timeout: opt.Timeout = None,
    governance: opt.Intent = None,
    roles: opt.Roles = None,
    gates: opt.Gates = None,
    preferred_under_budget: opt.UnderBudget = None,
    attach: Annotated[list[Path] | None, Option(metavar="FILE", help="An image or PDF; may be repeated.")] = None,
    workspace: opt.Workspace = None,
    temporal: opt.Temporal = None,
    yes: opt.Yes = False,
    no_record: opt.NoRecord = False,
    as_json: opt.AsJson = False,
) -> None:
    """Routes a goal and runs it, or runs a task graph."""
    from pointsman.api.defaults import NO_MODEL, with_defaults
    from pointsman.api.orchestrator import Orchestrator
    from pointsman.cli.config import open_trusted
    from pointsman.cli.runner import print_result_and_exit, run_with_progress
    from pointsman.core.files import write_text
    from pointsman.routing.lint import dead_rules
    from pointsman.routing.model_router import NoModelError
    from pointsman.routing.rules import RuleIndex

    goal = opt.read_goal(goal, tasks)
    if out and not (plan_only and out.suffix.lower() == ".json" and out.parent.is_dir()):
        raise InputError("--out goes with --plan-only, and names a .json file in a folder that exists")
    project = with_defaults(open_trusted(config), model)
    orchestrator = Orchestrator(project, store=not no_record, temporal=temporal)
    options: dict[str, Any] = opt.topology_options(mode, plan_only, governance, roles, gates, preferred_under_budget)
    options |= {"max_tokens": max_tokens, "max_cost": max_cost, "max_concurrency": max_concurrency}
    options |= {"timeout": timeout, "workspace": workspace, "attachments": attach}
    team, rules = orchestrator.agents, project.config.model_routing.rules
    if tasks:
        start = partial(orchestrator.stream_tasks, team, tasks, goal, **options)
    else:
        start = partial(orchestrator.stream_team, team, goal or "", **options)
    warnings = [why for _, why in dead_rules(rules, RuleIndex(rules), [agent.name for agent in team])]
    notes = [*project.notes, *(f"warning: {warning}" for warning in warnings)]
    try:
        result = run_with_progress(orchestrator, start, yes=yes, notes=notes)
    except NoModelError:
        if project.source is None:
            raise ConfigError(NO_MODEL) from None
        raise
    if out and result.status == "planned":
        write_text(out, json.dumps(result.plan, indent=2) + "\n")
        note(one_line(f"Saved the plan; run it with: pointsman run --tasks {out}"))
    print_result_and_exit(result, as_json=as_json, recorded=not no_record)


def resume(
    run: opt.RunId,
    retry_failed: Annotated[bool, Option("--retry-failed", help="Also runs the tasks that got bad replies.")] = False,
    max_tokens: opt.MaxTokens = None,
    max_cost: opt.MaxCost = None,
    max_concurrency: opt.MaxConcurrency = None,
    timeout: opt.Timeout = None,
    workspace: opt.Workspace = None,
    temporal: opt.Temporal = None,
    yes: opt.Yes = False,
    as_json: opt.AsJson = False,
) -> None:
    """Goes on with a run, under its own config. A cap given here replaces the run's."""
    limits = {"max_tokens": max_tokens, "max_cost": max_cost, "max_concurrency": max_concurrency, "timeout": timeout}
    _resume(run, workspace, temporal, yes, as_json, retry_failed=retry_failed, **limits)


def _decision_command(verb: str, help_text: str) -> Callable[..., None]:
    """`approve` or `deny`, which differ only in the argument that they give to `resume`."""

    def command(
        run: opt.RunId,
        call: CallId = None,
        workspace: opt.Workspace = None,
        temporal: opt.Temporal = None,
        yes: opt.Yes = False,
        as_json: opt.AsJson = False,
    ) -> None:
        _resume(run, workspace, temporal, yes, as_json, **{verb: call or True})

    command.__doc__ = help_text
    return command


approve = _decision_command("approve", "Allows a run's waiting tool calls, and goes on with it.")
deny = _decision_command("deny", "Refuses a run's waiting tool calls, and goes on with it.")


def _resume(run: str, workspace: Path | None, temporal: str | None, yes: bool, as_json: bool, **arguments: Any) -> None:
    from pointsman.api.orchestrator import Orchestrator
    from pointsman.api.resume import recorded_project
    from pointsman.api.stored_runs import read_run
    from pointsman.cli.runner import print_result_and_exit, run_with_progress
    from pointsman.config.options import workspace_of
    from pointsman.records.store import Store

    with Store() as store:
        here = workspace_of({"workspace": workspace} if workspace else {})
        run_id = read_run(store, run, here, temporal).state.started.run_id
        orchestrator = Orchestrator(recorded_project(store.started(run_id)), store=store, temporal=temporal)
        result = run_with_progress(orchestrator, partial(orchestrator.stream_resume, run_id, **arguments), yes=yes)
    print_result_and_exit(result, as_json=as_json, recorded=True)
