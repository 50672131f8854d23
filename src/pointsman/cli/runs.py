"""The commands on recorded runs: `pointsman runs`, `show`, `prune`, `report` and `whatif`."""

import os
import re
import shutil
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

from pointsman.cli import options as opt
from pointsman.cli.output import answer, answer_json, counted, dollars, note, one_line, plain, respond, table
from pointsman.cli.summary import approval_lines, call_lines, route_lines, summary_lines, usage_text
from pointsman.core.errors import InputError
from pointsman.core.files import write_text
from pointsman.core.results import Result, TaskResult
from pointsman.core.serialization import as_json
from pointsman.records.store import RecordedRun, RunSummary, Store

_AllOption = Annotated[bool, Option("--all", help="Take the runs of every workspace.")]

_MOST_TASKS = 40
_SECONDS = {"h": 3600, "hour": 3600, "d": 86400, "day": 86400, "": 86400, "w": 604800, "week": 604800}


def runs(
    limit: Annotated[int, Option("--limit", "-n", min=0, help="How many to list; 0 lists all.")] = 20,
    everywhere: _AllOption = False,
    workspace: opt.Scope = Path(),
    as_json_object: opt.AsJson = False,
) -> None:
    """Lists this workspace's runs, the newest first."""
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
    workspace: opt.Scope = Path(),
    temporal: opt.Temporal = None,
    as_json_object: opt.AsJson = False,
) -> None:
    """Prints a recorded run: its route, tasks, calls and answer."""
    from pointsman.api.stored_runs import read_run

    with Store() as store:
        recorded = read_run(store, run, workspace, temporal)
    result = recorded.state.result()
    if as_json_object:
        answer_json(result.to_dict())
        return
    answer("\n".join(_run_lines(recorded, result)))
    if result.output:
        answer(f"\n{result.output}")


def prune(
    names: Annotated[list[str] | None, Argument(metavar="[RUN]...", help="Runs to delete.")] = None,
    older_than: Annotated[str | None, Option(metavar="AGE", help="Runs idle this long: 12h, 30d, 8w.")] = None,
    keep: Annotated[int | None, Option(min=0, help="Spare this many of the newest.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="List what would go, and delete nothing.")] = False,
    everywhere: _AllOption = False,
    workspace: opt.Scope = Path(),
    as_json_object: opt.AsJson = False,
) -> None:
    """Deletes recorded runs. A run that waits for an approval goes only if named, and one in progress never."""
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
    scope = "" if names or everywhere else " of this workspace"
    text = f"{'Would delete' if dry_run else 'Deleted'} {counted(len(ids), 'run')}{scope}."
    if dry_run and chosen and not as_json_object:
        answer(_listing(chosen, with_workspace=everywhere))
    respond(as_json_object, {"deleted": ids, "dry_run": dry_run}, text)


def report(
    run: opt.RunId = "last",
    out: Annotated[
        Path | None,
        Option("--out", "--output", "-o", help="A file, a folder, or - for stdout.", show_default="this folder"),
    ] = None,
    open_it: Annotated[bool, Option("--open", help="Open the page in a browser.")] = False,
    workspace: opt.Scope = Path(),
    temporal: opt.Temporal = None,
    as_json_object: opt.AsJson = False,
) -> None:
    """Writes a run as one HTML page that works offline."""
    from pointsman.api.stored_runs import read_run
    from pointsman.records.report.page import render

    if str(out) == "-" and (as_json_object or open_it):
        raise InputError("--out - prints the page, so it cannot go with --json or --open; name a file")
    with Store() as store:
        recorded = read_run(store, run, workspace, temporal)
    run_id, page = recorded.state.started.run_id, render(recorded)
    if str(out) == "-":
        # The page says that it is UTF-8, whatever the terminal's encoding is.
        echo(plain(page).encode())
        return
    path = (out or Path()).absolute()
    if path.is_dir():
        path /= f"pointsman-{run_id}.html"
    write_text(path, plain(page))
    respond(as_json_object, {"run_id": run_id, "path": str(path)}, str(path))
    if open_it:
        import webbrowser

        webbrowser.open(path.as_uri())


def whatif(
    runs: Annotated[list[str], Argument(metavar="RUN...", help='Run ids, their first characters, or "last".')],
    config: Annotated[Path, Option(metavar="FILE", help="The config whose policy to try.")],
    workspace: opt.Scope = Path(),
    as_json_object: opt.AsJson = False,
) -> None:
    """Prices recorded runs under another policy, with no model call."""
    from pointsman.config.loading import read_config
    from pointsman.records.whatif import what_if

    other = read_config(config)
    with Store() as store:
        ids = dict.fromkeys(store.resolve(run, workspace) for run in runs)
        outcome = what_if(map(store.read, ids), other)
    if as_json_object:
        answer_json(as_json(outcome))
        return
    rows = [
        (
            "no rule" if move.rule is None else f"rule {move.rule}: {move.match}",
            move.model,
            move.recorded_model + ("" if move.recorded_rule is None else f" (rule {move.recorded_rule})"),
            f"{move.calls:,}",
            *_costs(move.recorded_cost, move.cost, move.difference),
        )
        for move in outcome.by_rule
    ]
    totals = ("total", "", "", f"{outcome.calls:,}", *_costs(outcome.recorded_cost, outcome.cost, outcome.difference))
    header = ("RULE", "MODEL", "WAS", "CALLS", "RECORDED", "WHAT IF", "DIFFERENCE")
    answer("\n".join([*table([header, *rows, totals]), ""]))
    if outcome.difference and outcome.recorded_cost:
        change = f"{abs(outcome.difference) / outcome.recorded_cost:.0%} {'less' if outcome.difference < 0 else 'more'}"
        answer(f"Under {config}, {'this run' if len(ids) == 1 else f'these {len(ids):,} runs'} would cost {change}.")
    if outcome.unpriced:
        answer(f"No price was known for {', '.join(outcome.unpriced)}; prices go under [prices] in the config.")
    answer(outcome.assumption)


def _run_lines(run: RecordedRun, result: Result) -> Iterator[str]:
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
        yield from table([_task_row(task) for task in shown], indent=2)
        if len(shown) < len(ranked):
            yield f"  and {len(ranked) - len(shown):,} more; --json lists them all"
    if result.calls:
        yield "Calls:"
    resumable = result.status in ("ok", "planned") or not started.setup.needs_python
    if run.status in ("running", "interrupted"):
        yield from call_lines(result.calls)
        yield f"{run.status.title()}: {counted(len(result.calls), 'call')}, {usage_text(result.usage)}."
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


def _listing(listed: Sequence[RunSummary], *, with_workspace: bool) -> str:
    rows = [["RUN", "STATUS", "MODE", "CALLS", "COST", *(["WORKSPACE"] if with_workspace else [])]]
    for run in listed:
        place = [one_line(os.path.basename(run.workspace), 20)] if with_workspace else []
        rows.append([run.run_id, run.status, run.mode or "-", f"{run.calls:,}", dollars(run.cost), *place])
    # The goal is cut to the width that the other columns leave.
    used = sum(max(map(len, column)) + 2 for column in zip(*rows, strict=True))
    room = max(24, shutil.get_terminal_size((160, 0)).columns - used)
    goals = ["GOAL", *(one_line(run.goal, room) for run in listed)]
    return "\n".join(table([[*row, goal] for row, goal in zip(rows, goals, strict=True)]))


def _age(text: str) -> float:
    found = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) *([a-z]*)", text.strip().lower())
    unit = found and (found[2].removesuffix("s") if len(found[2]) > 3 else found[2])
    if not found or unit not in _SECONDS:
        raise InputError(f'--older-than "{text}" is not an age; write it in hours, days or weeks, as 12h, 30d or 8w')
    return float(found[1]) * _SECONDS[unit]


def _costs(before: float | None, after: float | None, difference: float | None) -> tuple[str, str, str]:
    sign = "" if not difference else "+" if difference > 0 else "-"
    return dollars(before), dollars(after), "" if difference is None else sign + dollars(abs(difference))
