"""Spend as one HTML page, with a chart over time. It has no script, and the template escapes every value."""

import math
import time
from collections.abc import Callable, Sequence
from importlib.resources import files
from typing import NamedTuple

from jinja2 import Environment, StrictUndefined

from pointsman.records.spend import DAY, HOUR, Spend

_COLOURS = 7
_MOST_ROWS = 500
_MOST_COLUMNS = 92
_DATES = 6


class _Column(NamedTuple):
    """`parts` are each a name, a colour and a cost. `date` is set for the columns that the axis names."""

    title: str
    date: str
    cost: float
    parts: list[tuple[str, str, float]]


def render(
    spend: Spend,
    by: str,
    scope: str,
    quotas: Sequence[tuple[str, float, str, str]],
    *,
    hourly: bool,
    money: Callable[[float], str],
) -> str:
    """Each quota is its name, the share that is used, that use in words, and when it renews."""
    named = [] if by in ("day", "hour") else spend.rows[:_COLOURS]
    colours = {row.key: f"m{index}" for index, row in enumerate(named)}
    unit = HOUR if hourly else DAY
    step, columns = _columns(spend.over_time, unit, colours) if spend.over_time else (unit, [])
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"grouped": "{:,}".format, "money": money, "percent": "{:.0%}".format}
    package = files("pointsman.records")
    return environment.from_string(package.joinpath("spend_page.html").read_text("utf-8")).render(
        style=package.joinpath("report", "page.css").read_text("utf-8"),
        by=by,
        scope=scope,
        total=spend.total,
        rows=spend.rows[:_MOST_ROWS],
        more_rows=max(len(spend.rows) - _MOST_ROWS, 0),
        dearest=max((row.cost for row in spend.rows), default=0) or 1,
        colours=colours,
        step="hour" if hourly else "day" if step == DAY else f"{step // DAY} days",
        columns=columns,
        marks=_axis(max((column.cost for column in columns), default=0)),
        quotas=quotas[:_MOST_ROWS],
    )


def _columns(over_time: dict[int, dict[str, float]], unit: int, colours: dict[str, str]) -> tuple[int, list[_Column]]:
    """One for each step from the first call to the last, with the seconds in a step."""
    first, last = min(over_time), max(over_time)
    step = unit * math.ceil(((last - first) // unit + 1) / _MOST_COLUMNS)
    sums = [dict.fromkeys([*colours, None], 0.0) for _ in range(first, last + 1, step)]
    for start, costs in over_time.items():
        for name, cost in costs.items():
            sums[(start - first) // step][name if name in colours else None] += cost
    rest = ("others", "") if colours else ("all calls", "m0")
    columns = []
    for index, parts in enumerate(sums):
        at = time.gmtime(first + index * step)
        title = time.strftime("%Y-%m-%d %H:00" if unit == HOUR else "%Y-%m-%d", at)
        date = "" if index % math.ceil(len(sums) / _DATES) else time.strftime("%H:00" if unit == HOUR else "%b %d", at)
        drawn = [(*(rest if n is None else (n, colours[n])), cost) for n, cost in parts.items() if cost > 1e-11]
        columns.append(_Column(title, date, sum(cost for *_, cost in drawn), drawn))
    return step, columns


def _axis(highest: float) -> list[tuple[float, str]]:
    """Round amounts from zero to `highest` or just above, each with its label. Empty if nothing was spent."""
    if highest <= 0:
        return []
    exponent = math.floor(math.log10(highest / 4))
    step = next(each * 10.0**exponent for each in (1, 2, 5, 10) if each * 10.0**exponent * 4 >= highest)
    decimals = 0 if step >= 1 else max(2, -math.floor(math.log10(step) + 1e-9))
    return [(n * step, f"${n * step:,.{decimals}f}") for n in range(math.ceil(highest / step) + 1)]
