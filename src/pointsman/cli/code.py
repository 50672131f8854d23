"""`pointsman code`: routes coding requests and carries them out."""

from importlib.util import find_spec
from typing import Annotated

import typer

from pointsman.cli.code_options import (
    ContextFiles,
    FileCount,
    Request,
    RootOption,
    TextCommand,
    read_count,
    read_request,
)
from pointsman.cli.code_run import run
from pointsman.cli.code_tasks import tasks
from pointsman.cli.options import AsJson
from pointsman.cli.output import answer, answer_json, note
from pointsman.core.errors import MissingExtraError

_NEXT_STEP = {
    "claude": "Restart Claude Code to load it.",
    "codex": "Restart Codex and approve the hook under /hooks; Codex skips a new or changed hook until then.",
    "opencode": "Restart OpenCode to load it.",
}

code = typer.Typer(help="Routes coding requests and carries them out.", rich_markup_mode=None)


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
    as_json: AsJson = False,
) -> None:
    """Prints the plan to approve, after finding context if the request needs it. Changes nothing."""
    from pointsman.coding.plan import plan_request

    proposed = plan_request(
        read_request(request), root=root, context_files=context_files, file_count=read_count(file_count)
    )
    if as_json:
        answer_json(proposed.to_dict())
    else:
        answer(proposed.text())


@code.command()
def hook(host: Annotated[str | None, typer.Option(help="claude, codex or opencode.")] = None) -> None:
    """Advises a coding agent on each prompt. The agent runs this, with its event on stdin."""
    from pointsman.coding.hook import main

    main([host or ""])


code.command()(run)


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


code.add_typer(tasks, name="tasks")
