"""Places a run's calls on a time axis, as percentages of its width."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from heapq import heappop, heappush
from itertools import pairwise
from math import floor, log10
from typing import NamedTuple

from pointsman.core.calls import CallRecord
from pointsman.core.events import RunResumed, StoredEvent

_MOST_NAMED_ROWS = 40


class Bar(NamedTuple):
    number: int
    call: CallRecord
    left: float
    width: float


@dataclass(frozen=True, slots=True)
class Timeline:
    """`rows` has a row for each task, or, when there are many, as few unnamed rows as hold the calls."""

    rows: list[tuple[str, list[Bar]]]
    named: bool
    seconds: float
    ticks: list[tuple[float, float]]
    resumes: list[float]


def lay_out(events: Sequence[StoredEvent], calls: Sequence[CallRecord], titles: dict[str, str]) -> Timeline:
    """The time that a run spent waiting to be resumed is cut out."""
    starts, idle = [events[0].at], [events[0].at]
    for previous, event in pairwise(events):
        if isinstance(event, RunResumed):
            starts.append(event.at)
            idle.append(idle[-1] + event.at - previous.at)

    def elapsed(at: float) -> float:
        return max(0.0, at - idle[max(0, bisect_right(starts, at) - 1)])

    seconds = max([elapsed(events[-1].at), 0.001, *(elapsed(call.started_at) + call.seconds for call in calls)])
    scale = 100 / seconds
    bars = [Bar(n, call, elapsed(call.started_at) * scale, call.seconds * scale) for n, call in enumerate(calls, 1)]
    groups: dict[tuple[str | None, str], list[Bar]] = {}
    for bar in bars:
        call = bar.call
        name = f"↳ {call.agent}" if call.phase == "delegated" else titles.get(call.task or "") or call.phase.title()
        groups.setdefault((call.task, name), []).append(bar)
    named = len(groups) <= _MOST_NAMED_ROWS
    if named:
        first = {task: index for index, (task, _) in reversed(list(enumerate(groups)))}
        place = {key: index if key[0] is None else first[key[0]] for index, key in enumerate(groups)}
        rows = [(key[1], lane) for key in sorted(groups, key=place.__getitem__) for lane in _pack(groups[key])]
    else:
        rows = [("", lane) for lane in _pack(bars)]
    step = _round_step(seconds / 6)
    ticks = [(n * step, n * step * scale) for n in range(int(seconds * 0.93 / step) + 1)]
    return Timeline(rows, named, seconds, ticks, [elapsed(at) * scale for at in starts[1:]])


def _pack(bars: list[Bar]) -> list[list[Bar]]:
    lanes: list[list[Bar]] = []
    ends: list[tuple[float, int]] = []
    for bar in sorted(bars, key=lambda each: each.left):
        if ends and ends[0][0] <= bar.left + 0.01:
            lane = heappop(ends)[1]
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
