"""`pointsman run`, `resume`, `approve` and `deny`."""

import json
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from pointsman.cli import options as opt
from pointsman.cli.output import note, one_line
from pointsman.core.errors import ConfigError, InputError

if TYPE_CHECKING:
    from pointsman.config.project import Project

CallId = Annotated[str | None, Argument(metavar="[ID]", help="One waiting call; by default, all of them.")]


def run(
    goal: opt.Goal = None,
    tasks: opt.TasksFile = None,
    config: opt.ConfigFile = None,
    model: opt.Model = None,
    agent: opt.AgentName = None,
    continued: Annotated[
        str | None, Option("--continue", metavar="RUN", help='Follows up on this run, or on "last".')
    ] = None,
    label: opt.Label = None,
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
    max_revisions: Annotated[int | None, Option(help="How often a gate may send the work back.")] = None,
    preferred_under_budget: opt.UnderBudget = None,
    attach: Annotated[
        list[Path] | None, Option(metavar="FILE", help="A text file, image or PDF; may be repeated.")
    ] = None,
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
    from pointsman.cli.goal import read_goal, split_attachments
    from pointsman.cli.runner import print_result_and_exit, run_with_progress
    from pointsman.core.files import write_text
    from pointsman.routing.model_router import NoModelError

    texts, attach = split_attachments(attach)
    goal = read_goal(goal, tasks, texts)
    if out and not (plan_only and out.suffix.lower() == ".json" and out.parent.is_dir()):
        raise InputError("--out goes with --plan-only, and names a .json file in a folder that exists")
    options: dict[str, Any] = opt.topology_options(mode, plan_only, governance, roles, gates, preferred_under_budget)
    options |= {"max_tokens": max_tokens, "max_cost": max_cost, "max_concurrency": max_concurrency}
    options |= {"timeout": timeout, "workspace": workspace, "attachments": attach, "max_revisions": max_revisions}
    options["labels"] = opt.read_label_options(label)
    if continued:
        opened, earlier_agent = _follow_up(continued, config, temporal, options)
        agent = agent or (None if mode or governance or tasks else earlier_agent)
    else:
        opened = open_trusted(config)
    project = with_defaults(opened, model)
    orchestrator = Orchestrator(project, store=not no_record, temporal=temporal)
    team = orchestrator.agents if agent is None else [project.agent(agent)]
    if tasks:
        start = partial(orchestrator.stream_tasks, team, tasks, goal, **options)
    elif agent:
        start = partial(orchestrator.stream_agent, team[0], goal or "", **options)
    else:
        start = partial(orchestrator.stream_team, team, goal or "", **options)
    try:
        result = run_with_progress(orchestrator, start, yes=yes, notes=project.notes)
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
    check: Annotated[
        str | None, Option(metavar="COMMAND", help="The check of a `code run` again, if it held a secret.")
    ] = None,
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
    _resume(run, workspace, temporal, yes, as_json, check, retry_failed=retry_failed, **limits)


def approve(
    run: opt.RunId,
    call: CallId = None,
    workspace: opt.Workspace = None,
    temporal: opt.Temporal = None,
    yes: opt.Yes = False,
    as_json: opt.AsJson = False,
) -> None:
    """Allows a run's waiting tool calls, and goes on with it."""
    _resume(run, workspace, temporal, yes, as_json, approve=call or True)


def deny(
    run: opt.RunId,
    call: CallId = None,
    reason: Annotated[str | None, Option(metavar="TEXT", help="Tells the model why.")] = None,
    workspace: opt.Workspace = None,
    temporal: opt.Temporal = None,
    yes: opt.Yes = False,
    as_json: opt.AsJson = False,
) -> None:
    """Refuses a run's waiting tool calls, and goes on with it."""
    _resume(run, workspace, temporal, yes, as_json, deny=call or True, reason=reason)


def _follow_up(
    run: str, config: Path | None, temporal: str | None, options: dict[str, Any]
) -> "tuple[Project, str | None]":
    """Adds the run's conversation, labels and workspace to `options`. Gives its config and any chosen agent."""
    from pointsman.api.stored_runs import conversation_of, read_run, recorded_project
    from pointsman.cli.config import open_trusted
    from pointsman.records.store import Store

    with Store() as store:
        state = read_run(store, run, options["workspace"] or Path.cwd(), temporal).state
        started = store.started(state.started.run_id)
    options |= {"history": conversation_of(state), "labels": started.labels | options["labels"]}
    if options["workspace"] is None and not started.setup.temporal:
        options["workspace"] = Path(state.workspace)
    # The conversation may be private, so it goes where it went before unless another config is named.
    project = open_trusted(config) if config else recorded_project(started, options["workspace"] or Path.cwd())
    return project, next(iter(started.grants), None) if started.kind == "agent" else None


def _resume(
    run: str,
    workspace: Path | None,
    temporal: str | None,
    yes: bool,
    as_json: bool,
    check: str | None = None,
    **arguments: Any,
) -> None:
    from pointsman.api.orchestrator import Orchestrator
    from pointsman.api.stored_runs import read_run, recorded_project
    from pointsman.cli.runner import print_result_and_exit, run_with_progress
    from pointsman.coding.work.execution import judged_again
    from pointsman.config.options import workspace_of
    from pointsman.config.schema import Budget
    from pointsman.records.store import Store

    with Store() as store:
        here = workspace_of({"workspace": workspace} if workspace else {})
        state = (recorded := read_run(store, run, here, temporal)).state
        run_id = state.started.run_id
        root = here if workspace else Path(state.workspace)
        project = recorded_project(store.started(run_id), root)
        # The caps are in the run's events, and here they would stop the command from raising them.
        project.config = project.config.model_copy(update={"budget": Budget()})
        orchestrator = Orchestrator(project, store=store, temporal=temporal)
        start = partial(orchestrator.stream_resume, run_id, workspace=workspace, **arguments)
        result = run_with_progress(orchestrator, judged_again(start, recorded, root, project.config, check), yes=yes)
    print_result_and_exit(result, as_json=as_json, recorded=True)
