"""`pointsman code`: routes coding requests and carries them out."""

import os
import signal
import sys
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from pointsman.cli import options as opt
from pointsman.cli.code_options import (
    ContextFiles,
    FileCount,
    Request,
    RootOption,
    TextCommand,
    read_count,
    read_request,
)
from pointsman.cli.code_tasks import tasks
from pointsman.cli.output import answer, answer_json, note, one_line, respond
from pointsman.core.errors import ConfigError, InputError, MissingExtraError

if TYPE_CHECKING:
    from pointsman.coding.plan import CodingPlan

_NEXT_STEP = {
    "claude": "Restart Claude Code to load it.",
    "codex": (
        "Restart Codex and approve the hook under /hooks. "
        "Until it has been approved once, Codex skips it, and `codex exec` does so without a warning."
    ),
    "opencode": "Restart OpenCode to load it.",
}

code = typer.Typer(help="Routes coding requests and carries them out.", rich_markup_mode=None)
code.add_typer(tasks, name="tasks")


@code.command(cls=TextCommand)
def route(
    request: Request,
    root: RootOption = None,
    context_files: ContextFiles = None,
    file_count: FileCount = None,
    as_json: Annotated[bool, typer.Option("--json", help="Also report an error as JSON.")] = False,
) -> None:
    """Prints the route for a request, as JSON. Calls no model and changes nothing."""
    from pointsman.coding.route import route_request

    decision = route_request(
        read_request(request), root=root, context_files=context_files, file_count=read_count(file_count)
    )
    answer_json(decision.to_dict())


@code.command(cls=TextCommand)
def plan(
    request: Request,
    root: RootOption = None,
    context_files: ContextFiles = None,
    file_count: FileCount = None,
    as_json: opt.AsJson = False,
) -> None:
    """Prints the plan to approve, after finding context if the request needs it. Changes nothing."""
    from pointsman.coding.plan import plan_request

    proposed = plan_request(
        read_request(request), root=root, context_files=context_files, file_count=read_count(file_count)
    )
    respond(as_json, proposed.to_dict(), proposed.text())


@code.command()
def hook(host: Annotated[str | None, typer.Option(help="claude, codex or opencode.")] = None) -> None:
    """Advises a coding agent on each prompt. The agent runs this, with its event on stdin."""
    from pointsman.coding.hook import main

    main([host or ""])


@code.command()
def run(
    request: Annotated[
        str | None, typer.Argument(metavar="REQUEST", help="What to change; - reads it from stdin. --all needs none.")
    ] = None,
    check: Annotated[
        str | None,
        typer.Option(metavar="COMMAND", help='Accept work only when this passes. Default: coding.check; "" for none.'),
    ] = None,
    all_subtasks: Annotated[bool, typer.Option("--all", help="Work the feature to its end, under one budget.")] = False,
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
    from pointsman.coding.work.execution import PlanRun
    from pointsman.routing.model_router import NoModelError

    if request is None and not all_subtasks:
        raise InputError("REQUEST is missing; say what to change, or give --all to finish a feature")
    make_plan = partial(
        plan_request,
        root=root,
        context_files=context_files,
        file_count=read_count(file_count),
        all_subtasks=all_subtasks,
    )
    plan = make_plan("continue" if request is None else read_request(request))
    if interactive() and not yes:
        plan = _clarified(plan, make_plan)
    project = open_trusted(config, plan.root if root else None)
    project = with_defaults(project, model)
    orchestrator = Orchestrator(project, store=not no_record)
    work = PlanRun(
        plan,
        orchestrator,
        lambda line: note(one_line(line)),
        check=check,
        max_tokens=max_tokens,
        max_cost=max_cost,
        max_concurrency=max_concurrency,
        timeout=timeout,
    )
    notes = [*project.notes, *([f"Work is accepted only when {work.check.name} passes."] if work.check else [])]
    can_go_on = yes or interactive()
    (note if can_go_on or as_json else answer)("\n".join([plan.text(), "", *map(one_line, notes)]))
    if not can_go_on:
        _stop(plan, "awaiting_approval", "Nothing was changed. Approve the plan with --yes, or on a terminal.", as_json)
    if not yes and not confirm("Proceed?"):
        _stop(plan, "cancelled", "Nothing was changed.", as_json)
    _cancel_on_hangup()
    try:
        result = work.run(partial(run_with_progress, orchestrator, yes=yes))
    except NoModelError:
        if project.source is None:
            raise ConfigError(NO_MODEL) from None
        raise
    try:
        print_result_and_exit(result, as_json=as_json, recorded=not no_record and (result.ok or work.resumable))
    finally:
        if not (no_record or result.ok or work.resumable):
            note(f"See the run with: pointsman report {result.run_id}")
        if work.feature:
            note(one_line(work.progress_note()))


@code.command()
def install(
    host: Annotated[str, typer.Argument(metavar="claude|codex|opencode", help="The coding agent.")],
    undo: Annotated[bool, typer.Option("--undo", "--uninstall", help="Remove what this command adds.")] = False,
    mcp: Annotated[
        bool | None,
        typer.Option("--mcp/--no-mcp", help='Add the MCP server too. Default: if the "mcp" extra is there.'),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the files that would change.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Adds the routing hook and the MCP server to your own settings for a coding agent."""
    from pointsman.coding import hosts

    host = host.lower()
    missing = None if undo or find_spec("mcp") else MissingExtraError("The MCP server", "mcp")
    if mcp and missing:
        raise missing
    edits = hosts.plan(host, undo=undo, mcp=not missing if mcp is None else mcp)
    if not dry_run:
        hosts.apply(edits)
    if as_json:
        files = [{"path": str(edit.path), "holds": edit.holds, "changed": edit.changes} for edit in edits]
        answer_json({"status": "planned" if dry_run else "ok", "host": host, "undo": undo, "files": files})
        return
    would, did = ("Would remove", "Removed") if undo else ("Would write", "Wrote")
    for edit in edits:
        done = f"{would if dry_run else did} the {edit.holds} {'from' if undo else 'to'}"
        answer(f"{done if edit.changes else f'No change to the {edit.holds} in'} {edit.path}")
    if missing and mcp is None:
        note(f"{missing}; it was left out.")
    if not undo and not dry_run and any(edit.changes for edit in edits):
        note(f"{_NEXT_STEP[host]} To undo: pointsman code install {host} --undo")


def _cancel_on_hangup() -> None:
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
