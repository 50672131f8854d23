"""`pointsman code`: routes coding requests and carries them out."""

from typing import Annotated

import typer

from pointsman.cli.code_install import install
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
from pointsman.cli.output import answer, answer_json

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
code.command()(install)
code.add_typer(tasks, name="tasks")
