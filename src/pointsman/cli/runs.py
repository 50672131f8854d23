"""`pointsman runs`, `show` and `prune`."""

import re
import shutil
import time
from collections.abc import Container, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pointsman.cli.output import answer, answer_json, dollars, note, one_line
from pointsman.core.errors import InputError
from pointsman.core.plain import as_json

if TYPE_CHECKING:
    from pointsman.records.store import RunSummary

RunArgument = Annotated[str, typer.Argument(help='A run\'s id, its first characters, or "last".')]
WorkspaceOption = Annotated[Path, typer.Option(help="The workspace whose runs are meant.", show_default="this folder")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
_AllOption = Annotated[bool, typer.Option("--all", help="Take the runs of every workspace.")]

_SECONDS = {"h": 3600, "hour": 3600, "d": 86400, "day": 86400, "": 86400, "w": 604800, "week": 604800}


def runs(
    limit: Annotated[int, typer.Option("--limit", "-n", min=0, help="How many to list; 0 lists all.")] = 20,
    everywhere: _AllOption = False,
    workspace: WorkspaceOption = Path(),
    as_json_object: JsonOption = False,
) -> None:
    """List this workspace's runs, the newest first."""
    from pointsman.records.store import Store

    with Store() as store:
        found = store.runs(workspace=None if everywhere else workspace, limit=limit + 1 if limit else None)
        elsewhere = not found and bool(store.runs(limit=1))
    listed = found[: limit or None]
    if as_json_object:
        answer_json({"runs": as_json(listed), "more": len(found) > len(listed)})
    elif listed:
        answer(_listing(listed, with_workspace=everywhere))
        if len(found) > len(listed):
            note("There are older runs; --limit 0 lists them all.")
    else:
        note("No run is recorded for this workspace; --all lists the others." if elsewhere else "No run is recorded.")


def show(run: RunArgument = "last", workspace: WorkspaceOption = Path(), as_json_object: JsonOption = False) -> None:
    """Print a recorded run: its answer, its routing, and its calls."""
    from pointsman.records.store import Store

    with Store() as store:
        recorded = store.read(store.resolve(run, workspace))
    result = recorded.fold.result()
    if as_json_object:
        answer_json(result.to_dict())
        return


def prune(
    names: Annotated[list[str] | None, typer.Argument(metavar="[RUN]...", help="Runs to delete.")] = None,
    older_than: Annotated[str | None, typer.Option(metavar="AGE", help="Runs idle this long: 12h, 30d, 8w.")] = None,
    keep: Annotated[int | None, typer.Option(min=0, help="Spare this many of the newest.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List what would go, and delete nothing.")] = False,
    everywhere: _AllOption = False,
    workspace: WorkspaceOption = Path(),
    as_json_object: JsonOption = False,
) -> None:
    """Delete recorded runs. A run that waits for an approval goes only if named, and one in progress never."""
    from pointsman.records.store import Store

    if bool(names) == (older_than is not None or keep is not None):
        raise InputError("say what to delete: either name runs, or give --older-than AGE, --keep N or both")
    before = None if older_than is None else time.time() - _age(older_than)
    with Store() as store:
        if names:
            chosen = [store.summary(each) for each in dict.fromkeys(store.resolve(name, workspace) for name in names)]
        else:
            chosen = store.stale(before=before, keep=keep or 0, workspace=None if everywhere else workspace)
        for run in chosen:
            if run.status == "running":
                raise InputError(f"run {run.run_id} is in progress; stop it before deleting it")
        ids = [run.run_id for run in chosen]
        ids = ids if dry_run else store.delete(ids)
    if as_json_object:
        answer_json({"deleted": ids, "dry_run": dry_run})
        return
    if dry_run and chosen:
        answer(_listing(chosen, with_workspace=everywhere))
    scope = "" if names or everywhere else " of this workspace"
    answer(f"{'Would delete' if dry_run else 'Deleted'} {len(ids):,} {'run' if len(ids) == 1 else 'runs'}{scope}.")


def table(rows: Sequence[Sequence[str]], *, right: Container[int]) -> str:
    """Rows as aligned text, with the columns in `right` set to the right."""
    cells = [[one_line(cell, 200) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    pads = [str.rjust if index in right else str.ljust for index in range(len(widths))]
    return "\n".join(
        "  ".join([pad(cell, width) for pad, cell, width in zip(pads, row, widths, strict=True)]).rstrip()
        for row in cells
    )


def _listing(listed: Sequence["RunSummary"], *, with_workspace: bool) -> str:
    rows = [["RUN", "STATUS", "MODE", "CALLS", "COST", "WORKSPACE" if with_workspace else ""]]
    for run in listed:
        place = one_line(Path(run.workspace).name, 20) if with_workspace else ""
        rows.append([run.run_id, run.status, run.mode or "-", f"{run.calls:,}", dollars(run.cost), place])
    lines = table(rows, right=(3, 4)).split("\n")
    used = max(map(len, lines))
    room = max(24, shutil.get_terminal_size((160, 0)).columns - used - 2)
    goals = ["GOAL", *(one_line(run.goal, room) for run in listed)]
    return "\n".join(f"{line.ljust(used)}  {goal}".rstrip() for line, goal in zip(lines, goals, strict=True))


def _age(text: str) -> float:
    found = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) *([a-z]*)", text.strip().lower())
    unit = found and (found[2].removesuffix("s") if len(found[2]) > 3 else found[2])
    if not found or unit not in _SECONDS:
        raise InputError(f'--older-than "{text}" is not an age; write it in hours, days or weeks, as 12h, 30d or 8w')
    return float(found[1]) * _SECONDS[unit]
