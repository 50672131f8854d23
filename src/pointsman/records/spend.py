"""What was spent: sums for each minute and each day, which are kept as calls are recorded and outlive their runs."""

import json
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import add
from typing import Any, Literal

from pointsman.core.calls import CallRecord
from pointsman.records.database import Database
from pointsman.records.labels import has_labels, label_value
from pointsman.records.savings import Entry
from pointsman.records.schema import SPEND_KEYS, SPEND_SUMS

MINUTE, HOUR, DAY = 60, 3600, 86400
NO_LABEL = "(none)"
GROUPINGS = {
    "model": "endpoint || ':' || model",
    "endpoint": "endpoint",
    "phase": "phase",
    "agent": "agent",
    "rule": "rule",
    "day": f"start / {DAY} * {DAY}",
    "hour": f"start / {HOUR} * {HOUR}",
}
_TIMES = {"day": "%Y-%m-%d", "hour": "%Y-%m-%d %H:00"}
# A server may report any count, and SQLite's integers have 64 bits.
_MOST_TOKENS = 1 << 48
_ADD = f"""INSERT INTO spend VALUES ({", ".join("?" * len(SPEND_KEYS + SPEND_SUMS))})
    ON CONFLICT ({", ".join(SPEND_KEYS)}) DO UPDATE SET {", ".join(f"{n} = {n} + excluded.{n}" for n in SPEND_SUMS)}"""

Period = Literal["day", "hour"]
# The sums of some calls, by the minute and the other keys of the `spend` table.
Tally = dict[tuple[Any, ...], Sequence[float]]


@dataclass(frozen=True, slots=True)
class Spent:
    """The sum of some attempts, in USD.

    `cost` leaves out the `unpriced_calls`. `failed` counts attempts that failed or whose reply was rejected, and
    `estimated` those whose usage was not reported. `saved` is against no rules, and leaves out the `uncompared_calls`.
    """

    key: str
    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cost: float = 0.0
    failed_calls: int = 0
    failed_cost: float = 0.0
    estimated_calls: int = 0
    estimated_cost: float = 0.0
    unpriced_calls: int = 0
    saved: float = 0.0
    uncompared_calls: int = 0

    @property
    def known_cost(self) -> float | None:
        """`cost`, or None if all that was used has no price."""
        return None if self.unpriced_calls and not self.cost else self.cost

    @property
    def cache_share(self) -> float:
        """The share of input tokens that were read from a prompt cache."""
        return self.cache_read_tokens / self.input_tokens if self.input_tokens else 0.0


@dataclass(frozen=True, slots=True)
class Spend:
    """`rows` are by time for "day" and "hour", and otherwise the dearest first.

    `over_time`, if it was asked for, has each row's cost by the Unix time at which a day or an hour starts.
    """

    total: Spent
    rows: list[Spent]
    over_time: dict[int, dict[str, float]] = field(default_factory=dict)


def tally(sums: Tally, labels: str, entries: Iterable[Entry]) -> None:
    """Adds the entries of a run with these labels to `sums`."""
    for sign, charge in entries:
        call = charge.call
        cost, compared = call.cost or 0.0, charge.baseline is not None and call.cost is not None
        counts = (call.input_tokens, call.output_tokens, call.cache_read_tokens, call.cache_write_tokens)
        values: Sequence[float] = (
            1,
            *(counts if max(counts) < _MOST_TOKENS else [min(count, _MOST_TOKENS) for count in counts]),
            cost,
            charge.wasted,
            cost * charge.wasted,
            call.estimated,
            cost * call.estimated,
            call.cost is None,
            (charge.baseline or 0.0) - cost if compared else 0.0,
            not compared,
        )
        values = [sign * value for value in values]
        minute = int(charge.at // MINUTE) * MINUTE
        key = (minute, labels, call.endpoint, call.model, call.phase, call.agent, rule_name(call))
        sums[key] = list(map(add, sums[key], values)) if key in sums else values


def store_tally(database: Database, sums: Tally) -> None:
    rows = []
    for (minute, *names), values in sums.items():
        if not "".join(names).isascii():
            names = [name.encode(errors="backslashreplace").decode() for name in names]
        rows += [(MINUTE, minute, *names, *values), (DAY, minute // DAY * DAY, *names, *values)]
    database.changes(_ADD, *rows)


def rule_name(call: CallRecord) -> str:
    """The rule's number and its match, since the number alone changes with the config."""
    return "no rule" if call.rule is None else call.reason.partition("; ")[0].replace(" matches ", ": ", 1)


def read_spend(
    database: Database,
    by: str,
    since: float | None,
    until: float | None,
    labels: Mapping[str, str] | None,
    per: Period | None,
) -> Spend:
    """Whole days are read from their own rows, and the rest of the period from its minutes."""
    first = -(1 << 50) if since is None else int(since // MINUTE) * MINUTE
    end = 1 << 50 if until is None else -int(-until // MINUTE) * MINUTE
    first_day, end_day = -(-first // DAY) * DAY, end // DAY * DAY
    ranges = [(MINUTE, first, end)]
    if first_day < end_day and "hour" not in (by, per):
        ranges = [(MINUTE, first, first_day), (DAY, first_day, end_day), (MINUTE, end_day, end)]
    group, group_values = (GROUPINGS[by], []) if by in GROUPINGS else label_value(by.removeprefix("label:"))
    condition, wanted = has_labels(labels)
    sums = ", ".join(f"total({name})" for name in SPEND_SUMS)
    query = f"""SELECT {group}, {GROUPINGS[per] if per else "NULL"}, {sums} FROM spend
        WHERE span = ? AND start >= ? AND start < ? AND {condition} GROUP BY 1{", 2" if per else ""}"""
    groups: dict[Any, Sequence[float]] = {}
    over_time: dict[int, dict[str, float]] = {}
    with database.transaction(writes=False):
        for period in ranges:
            for key, start, *values in database.execute(query, (*group_values, *period, *wanted)):
                groups[key] = list(map(add, groups[key], values)) if key in groups else values
                if per:
                    costs, name = over_time.setdefault(start, {}), _key_text(by, key)
                    costs[name] = costs.get(name, 0.0) + values[SPEND_SUMS.index("cost")]
    rows = [_spent(_key_text(by, key), values) for key, values in groups.items() if values[0]]
    rows.sort(key=lambda row: row.key if by in _TIMES else (-row.cost, -row.calls, row.key))
    return Spend(_spent("total", map(sum, zip(*groups.values(), strict=True))), rows, over_time)


def _key_text(by: str, key: Any) -> str:
    if by in GROUPINGS:
        return time.strftime(_TIMES[by], time.gmtime(key)) if by in _TIMES else str(key)
    return NO_LABEL if key is None else str(json.loads(key))


_IS_MONEY = [name.endswith(("cost", "saved")) for name in SPEND_SUMS]


def _spent(key: str, values: Iterable[float]) -> Spent:
    # Adding zero turns the -0.0 that rounding can leave into 0.0.
    sums: list[Any] = [round(n, 11) + 0.0 if money else int(n) for money, n in zip(_IS_MONEY, values, strict=False)]
    return Spent(key, *sums)
