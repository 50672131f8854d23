"""Fills the page's template from a run's events. The template escapes every value."""

import json
from base64 import b64encode
from collections import Counter
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import cache, partial
from hashlib import sha256
from importlib.resources import files
from typing import NamedTuple

from jinja2 import Environment, StrictUndefined, Template

from pointsman.core.calls import CallRecord
from pointsman.core.events import StoredEvent, ToolStarted
from pointsman.core.results import RunUsage
from pointsman.records.pricing import Model, prices_of, saving
from pointsman.records.report import graph, timeline
from pointsman.records.store import RecordedRun

MOST_TASKS = 5_000
MOST_CALLS = 10_000
_COLOURS = 8


class _Share(NamedTuple):
    name: str
    colour: str
    calls: int
    spend: RunUsage
    percent: float


def render(run: RecordedRun) -> str:
    """The run as one HTML page that loads nothing else."""
    status, events, state = run
    result = state.result()
    tasks, calls = result.tasks[:MOST_TASKS], result.calls[:MOST_CALLS]
    by_model = _shares(result.calls, _model)
    colours = {share.name: f"m{index % _COLOURS}" for index, share in enumerate(by_model)}
    script = _asset("page.js")
    return _template().render(
        style=_asset("page.css"),
        script=script,
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
        result=result,
        status=status,
        started=f"{datetime.fromtimestamp(state.started.at).astimezone():%Y-%m-%d %H:%M %Z}",
        money=partial(_money, decimals=_decimals(result.calls)),
        saving=saving(result.calls, prices_of(state.started)),
        models=colours,
        by_model=[share._replace(colour=colours[share.name]) for share in by_model],
        by_phase=_shares(result.calls, lambda call: call.phase),
        by_rule=_shares(result.calls, _rule_name),
        tasks=tasks,
        task_numbers={task.id: number for number, task in enumerate(tasks, 1)},
        task_colours={call.task: colours[_model(call)] for call in result.calls if call.phase != "delegated"},
        tools=_tools_by_task(events),
        graph=graph.lay_out([task.node for task in tasks]),
        calls=calls,
        timeline=timeline.lay_out(events, calls, {task.id: task.title for task in result.tasks}),
    )


def _shares(calls: Sequence[CallRecord], name_of: Callable[[CallRecord], str]) -> list[_Share]:
    """The calls in groups, by cost from the highest, or by tokens where a price is unknown or all are free."""
    groups: dict[str, list[CallRecord]] = {}
    for call in calls:
        groups.setdefault(name_of(call), []).append(call)
    whole = RunUsage.of(calls)
    shares = []
    for name, group in groups.items():
        spend = RunUsage.of(group)
        part = (spend.cost or 0) / whole.cost if whole.cost else spend.tokens / max(1, whole.tokens)
        shares.append(_Share(name, "", len(group), spend, 100 * part))
    return sorted(shares, key=lambda share: -share.percent)


def _model(call: CallRecord) -> str:
    return Model.of(call).name


def _rule_name(call: CallRecord) -> str:
    return "no rule" if call.rule is None else call.reason.partition("; ")[0].replace(" matches ", ": ", 1)


def _tools_by_task(events: Sequence[StoredEvent]) -> dict[str | None, Counter[str]]:
    used: dict[str | None, Counter[str]] = {}
    for event in events:
        if isinstance(event, ToolStarted):
            used.setdefault(event.task, Counter())[event.tool] += 1
    return used


def _decimals(calls: Sequence[CallRecord]) -> int:
    """Enough decimals that a typical call does not show as zero."""
    costs = sorted(call.cost for call in calls if call.cost)
    typical = costs[(len(costs) - 1) // 2] if costs else 1
    return 2 if typical >= 0.1 else 4 if typical >= 0.001 else 6


def _money(cost: float | None, decimals: int) -> str:
    if cost is None:
        return "unknown"
    if cost == 0:
        return "$0"
    if cost >= 0.01:
        return f"${cost:,.{2 if cost >= 1 else min(4, decimals)}f}"
    return f"${cost:.{decimals}f}" if cost >= 0.5 * 10**-decimals else f"<${10**-decimals:.{decimals}f}"


def _duration(seconds: float) -> str:
    if 0 < seconds < 1:
        return f"{seconds * 1000:.3g} ms" if seconds < 0.999 else "1 s"
    size, unit = (3600, "h") if seconds >= 7200 else (60, "min") if seconds >= 120 else (1, "s")
    return f"{round(seconds / size, 1):g} {unit}"


def _clipped(text: str, limit: int = 20_000) -> str:
    return text if len(text) <= limit else f"{text[:limit]}… ({len(text) - limit:,} more characters)"


def _asset(name: str) -> str:
    return files("pointsman.records.report").joinpath(name).read_text("utf-8")


@cache
def _template() -> Template:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {
        "as_text": partial(json.dumps, indent=2, ensure_ascii=False),
        "clipped": _clipped,
        "counted": lambda count, noun: f"{count:,} {noun}{'' if count == 1 else 's'}",
        "duration": _duration,
        "grouped": "{:,}".format,
        "model": _model,
    }
    return environment.from_string(_asset("page.html"))
