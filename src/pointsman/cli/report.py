"""`pointsman report`."""

from pathlib import Path
from typing import Annotated

import typer

from pointsman.cli import options as opt
from pointsman.cli.output import answer, answer_json, plain
from pointsman.cli.runs import Scope


def report(
    run: opt.RunId = "last",
    out: Annotated[
        Path | None,
        typer.Option("--out", "--output", "-o", help="A file, a folder, or - for stdout.", show_default="this folder"),
    ] = None,
    open_it: Annotated[bool, typer.Option("--open", help="Open the page in a browser.")] = False,
    workspace: Scope = Path(),
    temporal: opt.Temporal = None,
    as_json_object: opt.AsJson = False,
) -> None:
    """Writes a run as one HTML page that works offline."""
    from pointsman.api.stored_runs import read_run
    from pointsman.core.errors import InputError
    from pointsman.core.files import write_text
    from pointsman.records.report.page import render
    from pointsman.records.store import Store

    if str(out) == "-" and (as_json_object or open_it):
        raise InputError("--out - prints the page, so it cannot go with --json or --open; name a file")
    with Store() as store:
        recorded = read_run(store, run, workspace, temporal)
    run_id, page = recorded.state.started.run_id, render(recorded)
    if str(out) == "-":
        # The page says that it is UTF-8, whatever the terminal's encoding is.
        typer.echo(plain(page).encode())
        return
    path = (out or Path()).absolute()
    if path.is_dir():
        path /= f"pointsman-{run_id}.html"
    write_text(path, plain(page))
    if as_json_object:
        answer_json({"run_id": run_id, "path": str(path)})
    else:
        answer(str(path))
    if open_it:
        import webbrowser

        webbrowser.open(path.as_uri())
