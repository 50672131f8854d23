"""Fills the page's template from a run's events. The template escapes every value."""

import json
import shlex
from base64 import b64encode
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from functools import cache, partial
from hashlib import sha256
from heapq import nlargest
from importlib.resources import files
from typing import Any, NamedTuple

from jinja2 import Environment, FunctionLoader, StrictUndefined, Template

from pointsman.core.calls import CallRecord
from pointsman.core.results import RunUsage
from pointsman.records.report import graph, timeline
from pointsman.records.report.conversations import Conversation, Conversations
from pointsman.records.savings import model_of, saving
from pointsman.records.store import RecordedRun

MOST_TASKS = 5_000
MOST_CALLS = 10_000
_COLOURS = 8
_TOP = 5


class _Share(NamedTuple):
    name: str
    colour: str
    calls: int
    spend: RunUsage
    percent: float


class _Problem(NamedTuple):
    """`what` completes a sentence about some of `noun`, and holds nothing that a user or a model wrote."""

    noun: str
    what: str
    detail: str | None
    anchor: str
    conversation: Conversation


def render(run: RecordedRun, *, content: bool = True, next_steps: Sequence[str] = ()) -> str:
    """The run as one HTML page that loads nothing else. Without `content` it has no word of a user, model or tool."""
    status, events, state = run
    result, conversations = state.result(), Conversations(run, content=content)
    tasks = list(conversations.tasks.values())[:MOST_TASKS]
    left_out = set(conversations.tasks.values()).difference(tasks)
    listed = [each for each in conversations.all if each not in left_out]
    by_model = _shares(result.calls, lambda call: model_of(call).name)
    colours = {share.name: f"m{index % _COLOURS}" for index, share in enumerate(by_model)}
    problems: dict[tuple[str, str], list[_Problem]] = {}
    for problem in _problems(listed):
        problems.setdefault(problem[:2], []).append(problem)
    worked = [each for each in listed if each.attempts]
    script = _asset("page.js")
    return _template().render(
        style=_asset("page.css") + _asset("run.css"),
        script=script,
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
        content=content,
        next_steps=next_steps,
        result=result,
        status=status,
        start=state.started,
        finished=state.finished is not None,
        started=f"{datetime.fromtimestamp(state.started.at).astimezone():%Y-%m-%d %H:%M %Z}",
        money=partial(_money, decimals=_decimals(result.calls)),
        saving=saving(events),
        models=colours,
        by_model=[share._replace(colour=colours[share.name]) for share in by_model],
        by_phase=_shares(result.calls, lambda call: call.phase),
        by_rule=_shares(result.calls, _rule_name),
        problems=sorted(problems.values(), key=lambda group: group[0].noun != "task"),
        slowest=nlargest(_TOP, worked, key=lambda each: each.seconds),
        dearest=nlargest(_TOP, worked, key=lambda each: (each.usage.cost or 0, each.usage.tokens)),
        conversations=listed,
        tasks=tasks,
        tasks_by_id=conversations.tasks,
        graph=graph.lay_out([each.task.node for each in tasks if each.task]),
        attempts=conversations.attempts,
        most_calls=MOST_CALLS,
        timeline=timeline.lay_out(conversations, MOST_CALLS),
    )


def _problems(conversations: Sequence[Conversation]) -> Iterator[_Problem]:
    for each in conversations:
        if each.task and each.state == "failed" and (error := each.task.error):
            yield _Problem("task", f"failed with {error.code}", error.message, each.anchor, each)
        for attempt in each.attempts:
            call, anchor = attempt.call, f"call-{attempt.number}"
            if attempt.state == "failed":
                yield _Problem("call", f"to {attempt.model} failed ({call.outcome})", call.error, anchor, each)
            elif attempt.state == "rejected":
                yield _Problem("answer", f"from {attempt.model} rejected", attempt.fault, anchor, each)
        for use in each.tools:
            if use.state in ("failed", "interrupted"):
                yield _Problem("call", f"of the tool {use.name} {use.state}", use.output, f"tool-{use.number}", each)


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


def _rule_name(call: CallRecord) -> str:
    return "no rule" if call.rule is None else call.reason.partition("; ")[0].replace(" matches ", ": ", 1)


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
    if 0 < seconds < 0.0001:
        return "<0.1 ms"
    if 0 < seconds < 1:
        return f"{round(seconds * 1000, 1 if seconds < 0.01 else 0):g} ms" if seconds < 0.999 else "1 s"
    size, unit = (3600, "h") if seconds >= 7200 else (60, "min") if seconds >= 120 else (1, "s")
    return f"{round(seconds / size, 1):g} {unit}"


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)


def _as_arguments(arguments: Any) -> str | None:
    """As they would be written in a call, if that fits on a line or two."""
    if not isinstance(arguments, dict):
        return None
    written = ", ".join(f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in arguments.items())
    return written if len(written) <= 160 else None


def _brief(text: str, limit: int = 200) -> str:
    return text if len(text) <= limit else f"{text[:limit]}…"


def _asset(name: str) -> str:
    return files("pointsman.records.report").joinpath(name).read_text("utf-8")


@cache
def _template() -> Template:
    environment = Environment(
        loader=FunctionLoader(_asset), autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {
        "as_arguments": _as_arguments,
        "as_text": _as_text,
        "brief": _brief,
        "counted": lambda count, noun: f"{count:,} {noun}{'' if count == 1 else 's'}",
        "duration": _duration,
        "grouped": "{:,}".format,
        "quoted": shlex.quote,
    }
    return environment.get_template("page.html")
