"""`pointsman code run`: shows the plan, waits for approval, and does the work."""

import os
import signal
import sys
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from pointsman.cli import options as opt
from pointsman.cli.code_options import ContextFiles, FileCount, Request, RootOption, read_count, read_request
from pointsman.cli.output import answer, answer_json, note, one_line
from pointsman.core.errors import ConfigError

if TYPE_CHECKING:
    from pointsman.coding.plan import CodingPlan


def run(
    request: Request,
    root: RootOption = None,
    context_files: ContextFiles = None,
    file_count: FileCount = None,
    config: opt.ConfigFile = None,
    model: opt.Model = None,
    max_tokens: opt.MaxTokens = None,
    max_cost: opt.MaxCost = None,
    max_concurrency: opt.MaxConcurrency = None,
    timeout: opt.Timeout = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Approves the plan and its edits without asking.")] = False,
    no_record: opt.NoRecord = False,
    as_json: opt.AsJson = False,
) -> None:
    """Shows the plan for a request and, once it is approved, carries it out."""
    from pointsman.api.defaults import NO_MODEL, with_defaults
    from pointsman.api.orchestrator import Orchestrator
    from pointsman.cli.config import open_trusted
    from pointsman.cli.output import confirm, interactive
    from pointsman.cli.runner import print_result_and_exit, run_with_progress
    from pointsman.coding.plan import plan_request
    from pointsman.coding.work.execution import UNFINISHED, PlanRun
    from pointsman.routing.model_router import NoModelError

    make_plan = partial(plan_request, root=root, context_files=context_files, file_count=read_count(file_count))
    plan = make_plan(read_request(request))
    if interactive() and not yes:
        plan = _clarified(plan, make_plan)
    project = open_trusted(config, plan.root if root else None)
    project = with_defaults(project, model)
    orchestrator = Orchestrator(project, store=not no_record)
    work = PlanRun(
        plan, orchestrator, max_tokens=max_tokens, max_cost=max_cost, max_concurrency=max_concurrency, timeout=timeout
    )
    can_go_on = yes or interactive()
    (note if can_go_on or as_json else answer)("\n".join([plan.text(), "", *map(one_line, project.notes)]))
    if not can_go_on:
        _stop(plan, "awaiting_approval", "Nothing was changed. Approve the plan with --yes, or on a terminal.", as_json)
    if not yes and not confirm("Proceed?"):
        _stop(plan, "cancelled", "Nothing was changed.", as_json)
    _end_tidily_on_hangup()
    try:
        result = work.run(partial(run_with_progress, orchestrator, yes=yes))
    except NoModelError:
        if project.source is None:
            raise ConfigError(NO_MODEL) from None
        raise
    resumable = work.resumable and not (result.error and result.error.code == UNFINISHED)
    try:
        print_result_and_exit(result, as_json=as_json, recorded=not no_record and (result.ok or resumable))
    finally:
        if not (no_record or result.ok or resumable):
            note(f"See the run with: pointsman report {result.run_id}")
        if work.feature:
            note(one_line(work.progress_note()))


def _end_tidily_on_hangup() -> None:
    """A closed terminal cancels the run as SIGTERM does, so that its subtasks are released. `nohup` still holds."""
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:
        signal.signal(signal.SIGHUP, lambda *_: signal.raise_signal(signal.SIGTERM))


def _clarified(plan: "CodingPlan", make_plan: "Callable[[str], CodingPlan]") -> "CodingPlan":
    """Asks until the request is clear, or the user has nothing to add."""
    while plan.question:
        note(f"{one_line(plan.decision.reason)}. {plan.question}")
        reply = os.read(sys.stdin.fileno(), 4096).decode(errors="replace").strip()
        if not reply:
            break
        # A reply that is a whole request stands alone, so that an unclear start cannot keep it unclear.
        together = make_plan(f"{plan.request}\n{reply}")
        plan = make_plan(reply) if together.question else together
    return plan


def _stop(plan: "CodingPlan", status: str, message: str, as_json: bool) -> NoReturn:
    note(message)
    if as_json:
        answer_json({"status": status, "error": None, "plan": plan.to_dict()})
    raise typer.Exit(3 if status == "awaiting_approval" else 1)
