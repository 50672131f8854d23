"""`pointsman resume`, `approve` and `deny`."""

from functools import partial
from typing import Annotated, Any

from typer import Argument, Option

from pointsman.cli import options as opt

CallId = Annotated[str | None, Argument(metavar="[ID]", help="One waiting call; by default, all of them.")]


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
    _go_on(run, workspace, temporal, yes, as_json, retry_failed=retry_failed, **limits)


def approve(
    run: opt.RunId,
    call: CallId = None,
    workspace: opt.Workspace = None,
    temporal: opt.Temporal = None,
    yes: opt.Yes = False,
    as_json: opt.AsJson = False,
) -> None:
    """Allows a run's waiting tool calls, and goes on with it."""
    _go_on(run, workspace, temporal, yes, as_json, approve=call or True)


def deny(
    run: opt.RunId,
    call: CallId = None,
    workspace: opt.Workspace = None,
    temporal: opt.Temporal = None,
    yes: opt.Yes = False,
    as_json: opt.AsJson = False,
) -> None:
    """Refuses a run's waiting tool calls, and goes on with it."""
    _go_on(run, workspace, temporal, yes, as_json, deny=call or True)


def _go_on(run: str, workspace: Any, temporal: str | None, yes: bool, as_json: bool, **arguments: Any) -> None:
    from pointsman.api.orchestrator import Orchestrator
    from pointsman.api.resume import recorded_project
    from pointsman.api.stored_runs import read_run
    from pointsman.cli.session import carry_out, conclude
    from pointsman.config.options import workspace_of
    from pointsman.records.store import Store

    with Store() as store:
        here = workspace_of({"workspace": workspace} if workspace else {})
        run_id = read_run(store, run, here, temporal).state.started.run_id
        orchestrator = Orchestrator(recorded_project(store.started(run_id)), store=store, temporal=temporal)
        result = carry_out(orchestrator, partial(orchestrator.stream_resume, run_id, **arguments), yes=yes)
    conclude(result, as_json=as_json, recorded=True)
