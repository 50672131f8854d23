"""Places a run's calls and tool calls on a time axis, as percentages of its width."""

from dataclasses import dataclass
from heapq import heappop, heappush
from math import floor, log10
from typing import NamedTuple

from pointsman.records.report.conversations import Attempt, Conversation, Conversations, ToolUse

_MOST_NAMED_ROWS = 40


class Bar(NamedTuple):
    step: Attempt | ToolUse
    left: float
    width: float


class Row(NamedTuple):
    """`conversation` is None in the unnamed rows of a large run. `delegate` names a row under a task's own."""

    conversation: Conversation | None
    delegate: str | None
    lanes: list[list[Bar]]


@dataclass(frozen=True, slots=True)
class Timeline:
    """`rows` has a row for each conversation, or, when there are many, one with as few lanes as hold the bars."""

    rows: list[Row]
    named: bool
    seconds: float
    ticks: list[tuple[float, float]]
    resumes: list[float]


def lay_out(run: Conversations, most_bars: int) -> Timeline:
    seconds = max([run.seconds, 0.001, *(each.start + each.seconds for each in run.attempts)])
    scale = 100 / seconds
    groups: dict[tuple[Conversation, str | None], list[Bar]] = {}
    for conversation in run.all:
        steps: list[Attempt | ToolUse] = [*conversation.attempts, *conversation.timed_tools]
        for step in steps:
            if step.number <= most_bars and step.start is not None:
                agent = step.call.agent if isinstance(step, Attempt) else step.agent
                delegate = agent if agent != conversation.agent else None
                bar = Bar(step, step.start * scale, step.seconds * scale)
                groups.setdefault((conversation, delegate), []).append(bar)
    named = len(groups) <= _MOST_NAMED_ROWS
    if named:
        rows = [Row(*key, _pack(bars)) for key, bars in groups.items()]
    else:
        rows = [Row(None, None, _pack([bar for bars in groups.values() for bar in bars]))]
    gap = _round_step(seconds / 6)
    ticks = [(n * gap, n * gap * scale) for n in range(int(seconds * 0.93 / gap) + 1)]
    return Timeline(rows, named, seconds, ticks, [at * scale for at in run.clock.resumes])


def _pack(bars: list[Bar]) -> list[list[Bar]]:
    lanes: list[list[Bar]] = []
    ends: list[tuple[float, int]] = []
    free: list[int] = []
    for bar in sorted(bars, key=lambda each: each.left):
        while ends and ends[0][0] <= bar.left + 0.01:
            heappush(free, heappop(ends)[1])
        if free:
            lane = heappop(free)
        else:
            lane = len(lanes)
            lanes.append([])
        lanes[lane].append(bar)
        heappush(ends, (bar.left + bar.width, lane))
    return lanes


def _round_step(least: float) -> float:
    unit = 3600 if least >= 3600 else 60 if least >= 60 else 1
    power = unit * 10.0 ** floor(log10(least / unit))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least)
