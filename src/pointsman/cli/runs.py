"""The commands on recorded runs: `pointsman runs`, `show`, `prune`, `salvage`, `report` and `whatif`."""

import os
import re
import shlex
import shutil
import time
from collections.abc import Iterator, Sequence
from hashlib import sha256
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

from pointsman.cli import options as opt
from pointsman.cli.output import answer, answer_json, counted, dollars, note, one_line, plain, respond, table
from pointsman.cli.periods import Since, read_time
from pointsman.cli.summary import (
    approval_lines,
    call_lines,
    next_step,
    route_lines,
    saving_lines,
    summary_lines,
    tool_lines,
    usage_text,
)
from pointsman.core.errors import InputError, StoreError
from pointsman.core.files import home, write_text
from pointsman.core.results import Result, TaskResult
from pointsman.core.serialization import as_json
from pointsman.records.store import RecordedRun, RunSummary, Store

_AllOption = Annotated[bool, Option("--all", help="Take the runs of every workspace.")]

_MOST_TASKS = 40


def runs(
    limit: Annotated[int, Option("--limit", "-n", min=0, help="How many to list; 0 lists all.")] = 20,
    label: opt.Label = None,
    everywhere: _AllOption = False,
    workspace: opt.Scope = Path(),
    as_json_object: opt.AsJson = False,
) -> None:
    """Lists this workspace's runs, the newest first."""
    labels = opt.read_label_options(label)
    with Store() as store:
        found = store.runs(
            workspace=None if everywhere else workspace, labels=labels, limit=limit + 1 if limit else None
        )
        elsewhere = not found and bool(store.runs(labels=labels, limit=1))
        _warn_of_damage(store)
    listed = found[: limit or None]
    if as_json_object:
        answer_json({"runs": as_json(listed), "more": len(found) > len(listed)})
    elif listed:
        answer(_listing(listed, with_workspace=everywhere))
        if len(found) > len(listed):
            note("There are older runs; --limit 0 lists them all.")
    else:
        none = f"No {'such ' if labels else ''}run is recorded"
        note(f"{none} for this workspace; --all lists the others." if elsewhere else f"{none}.")


def show(
    run: opt.RunId = "last",
    workspace: opt.Scope = Path(),
    temporal: opt.Temporal = None,
    as_json_object: opt.AsJson = False,
) -> None:
    """Prints a recorded run: its route, tasks, model and tool calls, and answer."""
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
    label: opt.Label = None,
    dry_run: Annotated[bool, Option("--dry-run", help="List what would go, and delete nothing.")] = False,
    everywhere: _AllOption = False,
    workspace: opt.Scope = Path(),
    as_json_object: opt.AsJson = False,
) -> None:
    """Deletes recorded runs, but not what they spent.

    A run that waits for an approval goes only if named, and one in progress never.
    """
    labels, scope = opt.read_label_options(label), None if everywhere else workspace
    if bool(names) == (older_than is not None or keep is not None or bool(labels)):
        raise InputError("say what to delete: either name runs, or give any of --older-than AGE, --keep N and --label")
    before = None if older_than is None else read_time("--older-than", older_than)
    with Store() as store:
        if names:
            chosen = [store.summary(each) for each in dict.fromkeys(store.resolve(name, workspace) for name in names)]
        else:
            chosen = store.stale(before=before, keep=keep or 0, workspace=scope, labels=labels)
        for run in chosen:
            if run.status == "running":
                raise InputError(f"run {run.run_id} is in progress; stop it before deleting it")
        ids = [run.run_id for run in chosen]
        ids = ids if dry_run else store.delete(ids)
        # Someone who deletes one customer's records must hear of any that remain.
        if labels and older_than is None and keep is None:
            _tell_what_remains(store.runs(labels=labels), set(ids))
        if store.damage and len(ids) < len(chosen):
            note(f"warning: {counted(len(chosen) - len(ids), 'run')} on damaged pages could not be deleted")
        _warn_of_damage(store)
    where = "" if names or everywhere else " of this workspace"
    text = f"{'Would delete' if dry_run else 'Deleted'} {counted(len(ids), 'run')}{where}."
    if dry_run and chosen and not as_json_object:
        answer(_listing(chosen, with_workspace=everywhere))
    respond(as_json_object, {"deleted": ids, "dry_run": dry_run}, text)


def _tell_what_remains(labelled: Sequence[RunSummary], deleted: set[str]) -> None:
    left = [run for run in labelled if run.run_id not in deleted]
    held = [run.run_id for run in left if run.status in ("running", "awaiting_approval")]
    if held:
        shown = ", ".join(held[:5]) + (", ..." if len(held) > 5 else "")
        note(f"Kept {counted(len(held), 'run')} in progress or waiting for an approval: {shown}")
    if others := sum(run.status not in ("running", "awaiting_approval", "damaged") for run in left):
        note(f"Kept {counted(others, 'run')} of other workspaces; --all takes those too.")


def salvage(
    folder: Annotated[
        Path | None, Argument(metavar="[FOLDER]", help="Where the new store goes. Default: beside the damaged one.")
    ] = None,
    as_json_object: opt.AsJson = False,
) -> None:
    """Copies what is readable in a damaged store into a new one, and leaves the damaged one as it is."""
    from pointsman.records.salvage import salvage

    now = time.strftime("%Y%m%d-%H%M%S")
    target = (folder or home() / f"salvaged-{now}").expanduser().absolute()
    found = salvage(home(), target)
    lines = [f"Copied {counted(len(found.whole), 'run')} whole to {target}."]
    if found.with_gaps:
        lines.append(f"Copied {counted(len(found.with_gaps), 'run')} with a note in place of a text that was lost.")
    if found.cut_short:
        lines.append(f"Copied {counted(len(found.cut_short), 'run')} up to the damage, marked as failed.")
    if found.lost:
        lines.append(f"Could not read {counted(len(found.lost), 'run')}.")
    old, aside = home() / "runs", home() / f"runs-damaged-{now}"
    lines += ["To use the new store, stop every program that records runs, and then:"]
    lines += [f"  {shlex.join(['mv', str(a), str(b)])}" for a, b in ((old, aside), (target / "runs", old))]
    respond(as_json_object, {"path": str(target), **as_json(found)}, "\n".join(lines))


def report(
    run: opt.RunId = "last",
    out: Annotated[
        Path | None,
        Option("--out", "--output", "-o", help="A file, a folder, or - for stdout.", show_default="this folder"),
    ] = None,
    open_it: Annotated[bool, Option("--open", help="Open the page in a browser.")] = False,
    no_content: Annotated[
        bool, Option("--no-content", help="Leave out goals, conversations and answers, for sharing.")
    ] = False,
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
    run_id = recorded.state.started.run_id
    steps = [step for step in _next_steps(recorded, recorded.state.result()) if not step.startswith("Recorded as")]
    page = render(recorded, content=not no_content, next_steps=steps)
    if str(out) == "-":
        # The page says that it is UTF-8, whatever the terminal's encoding is.
        echo(plain(page).encode())
        return
    path = (out or Path()).absolute()
    if path.is_dir():
        path /= _file_name(run_id)
    write_text(path, plain(page), private=True)
    respond(as_json_object, {"run_id": run_id, "path": str(path)}, str(path))
    if open_it:
        import webbrowser

        webbrowser.open(path.as_uri())


def whatif(
    config: Annotated[Path, Option(metavar="FILE", help="The config whose policy to try.")],
    runs: Annotated[
        list[str] | None, Argument(metavar="[RUN]...", help='Run ids, their first characters, or "last".')
    ] = None,
    since: Since = None,
    label: opt.Label = None,
    workspace: opt.Scope = Path(),
    as_json_object: opt.AsJson = False,
) -> None:
    """Prices recorded runs, or a period of every workspace, under another policy. No model is called."""
    from pointsman.config.loading import read_config
    from pointsman.records.whatif import what_if

    labels = opt.read_label_options(label)
    if bool(runs) == (since is not None or bool(labels)):
        raise InputError("say what to price: either name runs, or give --since WHEN, --label K=V or both")
    start, other = 0.0 if since is None else read_time("--since", since), read_config(config)
    with Store() as store:
        if runs:
            recorded: Iterator[RecordedRun] = map(store.read, dict.fromkeys(store.resolve(n, workspace) for n in runs))
        else:
            recorded = _readable(store, [run for run in store.runs(labels=labels)[::-1] if run.updated_at >= start])
        outcome = what_if(recorded, other, start)
        _warn_of_damage(store)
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
        which = "this run" if len(outcome.runs) == 1 else f"these {len(outcome.runs):,} runs"
        answer(f"Under {config}, {which} would cost {change}.")
    elif outcome.difference is None and (known := [move for move in outcome.by_rule if move.difference is not None]):
        before, after = (sum(getattr(move, cost) for move in known) for cost in ("recorded_cost", "cost"))
        answer(f"The calls that have prices would cost {dollars(after)}, against {dollars(before)}.")
    if outcome.cache_tokens_lost:
        answer(
            f"That includes {counted(outcome.cache_tokens_lost, 'token')} that would no longer come from a warm cache."
        )
    if outcome.unpriced:
        answer(f"No price was known for {', '.join(outcome.unpriced)}; prices go under [prices] in the config.")
    answer(outcome.assumption)


def _readable(store: Store, listed: Sequence[RunSummary]) -> Iterator[RecordedRun]:
    for run in listed:
        try:
            yield store.read(run.run_id)
        except (StoreError, InputError) as error:
            note(f"warning: left out, since {error}")


def _run_lines(run: RecordedRun, result: Result) -> Iterator[str]:
    started = run.state.started
    yield f"Run {result.run_id}: {run.status}, started {time.strftime('%Y-%m-%d %H:%M', time.localtime(started.at))}"
    yield one_line(f"Workspace: {run.state.workspace}")
    if started.labels:
        yield f"Labels: {one_line(_labels_text(started.labels), 400)}"
    if result.goal:
        yield f"{'Session' if started.kind == 'gateway' else 'Goal'}: {one_line(result.goal, 400)}"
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
    if result.tool_calls:
        yield "Tool calls:"
        yield from tool_lines(result.tool_calls, started.at)
    if result.calls:
        yield "Calls:"
    if run.status in ("running", "interrupted"):
        yield from call_lines(result.calls)
        yield f"{run.status.title()}: {counted(len(result.calls), 'call')}, {usage_text(result.usage)}."
        for request in result.pending_approvals:
            yield from approval_lines(request)
    else:
        yield from summary_lines(result, recorded=False)
    yield from saving_lines(run.events)
    yield from _next_steps(run, result)


def _next_steps(run: RecordedRun, result: Result) -> list[str]:
    started = run.state.started
    if run.status == "running" or (started.kind == "gateway" and run.status != "ok"):
        return []
    if started.setup.needs_python and not run.state.done:
        return ["It used Python objects that are not recorded, so only the program that started it can go on with it."]
    return [next_step(result)]


def _labels_text(labels: dict[str, str]) -> str:
    return ",".join(f"{name}={value}" for name, value in labels.items())


def _task_row(task: TaskResult) -> tuple[str, ...]:
    problem = one_line(task.error.message, 200) if task.error else ""
    return task.status, one_line(task.title, 50), one_line(task.assignee, 30), dollars(task.cost), problem


def _listing(listed: Sequence[RunSummary], *, with_workspace: bool) -> str:
    with_labels = any(run.labels for run in listed)
    rows = [["RUN", "STATUS", "MODE", "CALLS", "COST", *["WORKSPACE"] * with_workspace, *["LABELS"] * with_labels]]
    for run in listed:
        place = [one_line(os.path.basename(run.workspace), 20)] if with_workspace else []
        labels = [one_line(_labels_text(run.labels), 40) or "-"] if with_labels else []
        stored = map(plain, (run.run_id, run.status, run.mode or "-"))
        rows.append([*stored, f"{run.calls:,}", dollars(run.cost), *place, *labels])
    # The goal is cut to the width that the other columns leave.
    taken = sum(max(map(len, column)) + 2 for column in zip(*rows, strict=True))
    room = max(24, shutil.get_terminal_size((160, 0)).columns - taken)
    goals = ["GOAL", *(one_line(run.goal, room) for run in listed)]
    return "\n".join(table([[*row, goal] for row, goal in zip(rows, goals, strict=True)]))


def _warn_of_damage(store: Store) -> None:
    if store.damage:
        note(f"warning: {store.damage}")


def _file_name(run_id: str) -> str:
    """A caller's id may hold anything, and two ids must not share a file."""
    safe = re.sub(r"[^A-Za-z0-9._-]", "_", run_id)
    return f"pointsman-{safe}{'' if safe == run_id else '-' + sha256(run_id.encode()).hexdigest()[:8]}.html"


def _costs(before: float | None, after: float | None, difference: float | None) -> tuple[str, str, str]:
    sign = "" if not difference else "+" if difference > 0 else "-"
    return dollars(before), dollars(after), "" if difference is None else sign + dollars(abs(difference))
