"""`pointsman runs`, `show` and `prune`."""

import os
import re
import shutil
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pointsman.cli import options as opt
from pointsman.cli.output import answer, answer_json, dollars, note, one_line
from pointsman.cli.summary import approval_lines, call_lines, counted, route_lines, spend_text, summary_lines
from pointsman.cli.tables import table
from pointsman.core.errors import InputError
from pointsman.core.results import Result, TaskResult
from pointsman.core.serialization import as_json

if TYPE_CHECKING:
    from pointsman.records.store import RecordedRun, RunSummary

Scope = Annotated[
    Path, typer.Option("--workspace", metavar="FOLDER", help="The workspace whose runs are meant.", show_default=False)
]
_AllOption = Annotated[bool, typer.Option("--all", help="Take the runs of every workspace.")]

_MOST_TASKS = 40
_SECONDS = {"h": 3600, "hour": 3600, "d": 86400, "day": 86400, "": 86400, "w": 604800, "week": 604800}


def runs(
    limit: Annotated[int, typer.Option("--limit", "-n", min=0, help="How many to list; 0 lists all.")] = 20,
    everywhere: _AllOption = False,
    workspace: Scope = Path(),
    as_json_object: opt.AsJson = False,
) -> None:
    """Lists this workspace's runs, the newest first."""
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


def show(
    run: opt.RunId = "last",
    workspace: Scope = Path(),
    temporal: opt.Temporal = None,
    as_json_object: opt.AsJson = False,
) -> None:
    """Prints a recorded run: its route, tasks, calls and answer."""
    from pointsman.api.stored_runs import read_run
    from pointsman.records.store import Store

    with Store() as store:
        recorded = read_run(store, run, workspace, temporal)
    result = recorded.state.result()
    if as_json_object:
        answer_json(result.to_dict())
        return
    answer("\n".join(_story(recorded, result)))
    if result.output:
        answer(f"\n{result.output}")


def prune(
    names: Annotated[list[str] | None, typer.Argument(metavar="[RUN]...", help="Runs to delete.")] = None,
    older_than: Annotated[str | None, typer.Option(metavar="AGE", help="Runs idle this long: 12h, 30d, 8w.")] = None,
    keep: Annotated[int | None, typer.Option(min=0, help="Spare this many of the newest.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List what would go, and delete nothing.")] = False,
    everywhere: _AllOption = False,
    workspace: Scope = Path(),
    as_json_object: opt.AsJson = False,
) -> None:
    """Deletes recorded runs. A run that waits for an approval goes only if named, and one in progress never."""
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
    answer(f"{'Would delete' if dry_run else 'Deleted'} {counted(len(ids), 'run')}{scope}.")


def _story(run: "RecordedRun", result: Result) -> Iterator[str]:
    started = run.state.started
    yield f"Run {result.run_id}: {run.status}, started {time.strftime('%Y-%m-%d %H:%M', time.localtime(started.at))}"
    yield one_line(f"Workspace: {started.workspace}")
    if result.goal:
        yield f"Goal: {one_line(result.goal, 400)}"
    if result.routing_decision:
        yield from route_lines(result.routing_decision)
    if len(result.tasks) > 1:
        # Of a large graph, the tasks that went wrong are the ones to see.
        ranked = sorted(result.tasks, key=lambda task: (task.status != "failed", task.status == "completed"))
        shown = result.tasks if len(ranked) <= _MOST_TASKS else ranked[:_MOST_TASKS]
        yield "Tasks:"
        yield from table([_task_row(task) for task in shown])
        if len(shown) < len(ranked):
            yield f"  and {len(ranked) - len(shown):,} more; --json lists them all"
    if result.calls:
        yield "Calls:"
    resumable = result.status in ("ok", "planned") or not started.setup.needs_python
    if run.status in ("running", "interrupted"):
        yield from call_lines(result.calls)
        yield f"{run.status.title()}: {counted(len(result.calls), 'call')}, {spend_text(result.usage)}."
        for request in result.pending_approvals:
            yield from approval_lines(request)
        if run.status == "interrupted" and resumable:
            yield f"Go on with: pointsman resume {result.run_id}"
    else:
        yield from summary_lines(result, recorded=resumable)
    if not resumable and run.status != "running":
        yield "It used Python objects that are not recorded, so only the program that started it can go on with it."


def _task_row(task: TaskResult) -> tuple[str, ...]:
    problem = one_line(task.error.message, 200) if task.error else ""
    return task.status, one_line(task.title, 50), one_line(task.assignee, 30), dollars(task.cost), problem


def _listing(listed: Sequence["RunSummary"], *, with_workspace: bool) -> str:
    rows = [["RUN", "STATUS", "MODE", "CALLS", "COST", *(["WORKSPACE"] if with_workspace else [])]]
    for run in listed:
        place = [one_line(os.path.basename(run.workspace), 20)] if with_workspace else []
        rows.append([run.run_id, run.status, run.mode or "-", f"{run.calls:,}", dollars(run.cost), *place])
    lines = [line.lstrip() for line in table(rows)]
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
