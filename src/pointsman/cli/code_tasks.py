"""`pointsman code tasks`: reads and updates the task folders under .tmp/tasks/."""

from collections.abc import Iterable
from typing import Annotated, Any

import typer

from pointsman.cli.code_options import RootOption, TextCommand
from pointsman.cli.options import AsJson
from pointsman.cli.output import note, one_line, respond
from pointsman.coding.tasks import changes, views
from pointsman.coding.tasks.board import Subtask, read_board, split_key

AnyFeature = Annotated[str | None, typer.Argument(metavar="[FEATURE]", help="Only this feature.")]
OneFeature = Annotated[str, typer.Argument(metavar="FEATURE", help="The feature's folder name, or FEATURE/NN.")]
Seq = Annotated[str | None, typer.Argument(metavar="[NN]", help="The subtask's number.")]

tasks = typer.Typer(help="Reads and updates the task folders under .tmp/tasks/.", rich_markup_mode=None)


@tasks.command(cls=TextCommand)
def status(feature: AnyFeature = None, root: RootOption = None, as_json: AsJson = False) -> None:
    """Shows the progress of each feature."""
    view = views.status(feature, root=root)
    lines = []
    for one in view["features"]:
        lines.append(f"{one['feature']}: {one['status']}, {one['percent']}% ({one['completed']}/{one['total']})")
        if one["status"] in ("active", "blocked") or feature:
            lines += [f"  {_row(subtask)}" for subtask in one["subtasks"]]
    _show(view, lines, "No task folders.", as_json)


@tasks.command("next", cls=TextCommand)
def ready(feature: AnyFeature = None, root: RootOption = None, as_json: AsJson = False) -> None:
    """Lists the pending subtasks whose dependencies are completed."""
    view = views.ready(feature, root=root)
    _show(view, _titled(view["ready"], root), "No subtask is ready.", as_json)


@tasks.command(cls=TextCommand)
def parallel(feature: AnyFeature = None, root: RootOption = None, as_json: AsJson = False) -> None:
    """Lists the ready subtasks that are marked parallel."""
    view = views.parallel(feature, root=root)
    lines = (
        line if key in view["batch"] else f"{line} (shares a file with one above)"
        for key, line in zip(view["parallel"], _titled(view["parallel"], root), strict=True)
    )
    _show(view, lines, "No parallel subtask is ready.", as_json)


@tasks.command(cls=TextCommand)
def deps(feature: OneFeature, seq: Seq = None, root: RootOption = None, as_json: AsJson = False) -> None:
    """Shows what a subtask depends on."""
    view = views.deps(*split_key(feature, seq), root=root)
    _show(view, [_row(view), *("  " * row["depth"] + _row(row) for row in view["dependencies"])], "", as_json)


@tasks.command(cls=TextCommand)
def blocked(feature: AnyFeature = None, root: RootOption = None, as_json: AsJson = False) -> None:
    """Lists the subtasks that are blocked or waiting."""
    view = views.blocked(feature, root=root)
    lines = (
        _row(row) + (f" (waits for {one_line(', '.join(row['waiting_for']))})" if row["waiting_for"] else "")
        for row in view["blocked"]
    )
    _show(view, lines, "Nothing is blocked.", as_json)


@tasks.command(cls=TextCommand)
def start(
    feature: OneFeature,
    seq: Seq = None,
    agent: Annotated[str, typer.Option(help="Who takes the subtask.")] = "pointsman",
    root: RootOption = None,
    as_json: AsJson = False,
) -> None:
    """Claims a ready subtask; without NN, the first. Exits 1 if it is taken or not ready."""
    slug, _, inline = feature.partition("/")
    _changed(changes.start(slug, inline or seq, root=root, agent=agent), as_json)


@tasks.command(cls=TextCommand)
def complete(
    feature: OneFeature,
    words: Annotated[
        list[str] | None, typer.Argument(metavar="NN [SUMMARY]", help="The number, then what was done.")
    ] = None,
    summary: Annotated[str, typer.Option(help="What was done, in at most 200 characters.")] = "",
    root: RootOption = None,
    as_json: AsJson = False,
) -> None:
    """Marks a subtask completed, and closes the feature after its last one."""
    rest = list(words or [])
    seq = rest.pop(0) if rest and not feature.partition("/")[2] else None
    _changed(changes.complete(*split_key(feature, seq), summary or " ".join(rest), root=root), as_json)


@tasks.command(cls=TextCommand)
def release(feature: OneFeature, seq: Seq = None, root: RootOption = None, as_json: AsJson = False) -> None:
    """Returns a started or blocked subtask to pending."""
    _changed(changes.release(*split_key(feature, seq), root=root), as_json)


@tasks.command(cls=TextCommand)
def validate(feature: AnyFeature = None, root: RootOption = None, as_json: AsJson = False) -> None:
    """Checks the files and their dependencies. Exits 1 on an error."""
    view = views.validate(feature, root=root)
    lines = [f"{kind}: {one_line(text)}" for kind in ("error", "warning") for text in view[f"{kind}s"]]
    respond(as_json, view, "\n".join(lines) or "All checks passed.")
    if not view["valid"]:
        raise typer.Exit(1)


def _row(subtask: dict[str, Any]) -> str:
    return f"{one_line(subtask['subtask'])}  {subtask['status']:<11}  {one_line(subtask['title'], 100)}"


def _titled(keys: list[str], root: str | None) -> Iterable[str]:
    titles = {one.key: one.title for feature in read_board(root, open_only=True).features for one in feature.subtasks}
    for key in keys:
        yield f"{one_line(key)}  {one_line(titles.get(key, ''), 100)}"


def _show(view: dict[str, Any], lines: Iterable[str], empty: str, as_json: bool) -> None:
    for error in view.get("errors", ()):
        note(f"warning: {one_line(error)}")
    respond(as_json, view, "\n".join(lines) or empty)


def _changed(subtask: Subtask, as_json: bool) -> None:
    row = views.describe(subtask)
    _show(row, [_row(row)], "", as_json)
