"""`pointsman spend`: what was spent, as a table, JSON, CSV or a page."""

import csv
import io
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from pointsman.cli import options as opt
from pointsman.cli.output import answer, answer_json, counted, dollars, note, one_line, plain, table
from pointsman.cli.periods import Since, read_time, utc
from pointsman.cli.summary import saving_text
from pointsman.core.errors import InputError, PointsmanError
from pointsman.core.files import write_text
from pointsman.core.serialization import as_json
from pointsman.records.spend import GROUPINGS, NO_LABEL, Spend, Spent
from pointsman.records.store import Store

if TYPE_CHECKING:
    from pointsman.calls.quotas import QuotaUse

_MOST_ROWS = 50
_MOST_QUOTAS = 20
_BAR = 16
_By = Annotated[
    str, Option(metavar="KEY", help="model, endpoint, phase, agent, rule, day, hour, or the name of a label.")
]


def spend(
    since: Since = None,
    until: Annotated[str | None, Option(metavar="WHEN", help="The period's end, written as --since is.")] = None,
    by: _By = "model",
    label: opt.Label = None,
    config: Annotated[Path | None, Option(metavar="FILE", help="The config whose quotas to show.")] = None,
    as_json_object: opt.AsJson = False,
    as_csv: Annotated[bool, Option("--csv", help="Prints the rows as CSV.")] = False,
    html: Annotated[
        Path | None, Option(metavar="FILE", help="Writes one page, with a chart, that works offline.")
    ] = None,
) -> None:
    """Totals what every workspace has spent, pruned runs included."""
    if as_json_object + as_csv + (html is not None) > 1:
        raise InputError("--json, --csv and --html are different outputs; give one")
    start = None if since is None else read_time("--since", since)
    end = None if until is None else read_time("--until", until)
    if start is not None and end is not None and end <= start:
        raise InputError(f"the period ends at {utc(end)}, which is not after its start, {utc(start)}")
    labels, by = opt.read_label_options(label), by.strip()
    by = by.lower() if by.lower() in GROUPINGS else by
    with Store() as store:
        found = store.spend(by=by, since=start, until=end, labels=labels, per="day" if html else None)
        hourly = bool(found.over_time) and max(found.over_time) - min(found.over_time) <= 86400 and by != "day"
        if hourly:
            found = store.spend(by=by, since=start, until=end, labels=labels, per="hour")
        if store.damage:
            note(f"warning: this counts only the runs that are readable, since {store.damage}")
    if by not in GROUPINGS and [row.key for row in found.rows] == [NO_LABEL]:
        note(one_line(f'No call has a label "{by}"; --by also takes {", ".join(GROUPINGS)}.'))
    if as_csv:
        answer(_csv(found.rows))
        return
    quotas = _quotas(config, labels)
    ends = (f"{word} {utc(at)}" for word, at in (("since", start), ("until", end)) if at is not None)
    scope = " ".join(ends) or "to date"
    scope += "".join(f", {name}={value}" for name, value in labels.items())
    if as_json_object:
        rows = {"total": _fields(found.total), "rows": [_fields(row) for row in found.rows]}
        answer_json({"since": start, "until": end, "by": by, "labels": labels, **rows, "quotas": as_json(quotas)})
    elif html:
        from pointsman.records.spend_page import render

        path = html.expanduser().absolute()
        path = path / "pointsman-spend.html" if path.is_dir() else path
        gauges = [(quota.name, *_quota_use(quota), utc(quota.renews)) for quota in quotas]
        write_text(path, plain(render(found, by, scope, gauges, hourly=hourly, money=dollars)), private=True)
        answer(str(path))
    else:
        answer("\n".join([*_lines(found, by, scope), *_quota_lines(quotas)]))


def _fields(spent: Spent) -> dict[str, Any]:
    return {**as_json(spent), "cost": spent.known_cost, "cache_share": round(spent.cache_share, 4)}


def _csv(rows: Sequence[Spent]) -> str:
    text = io.StringIO()
    text.write(",".join(_fields(Spent(""))) + "\n")
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    for row in rows:
        # A spreadsheet runs a cell that starts like a formula, even a quoted one.
        key = one_line(row.key)
        writer.writerow((_fields(row) | {"key": f"'{key}" if key.startswith(tuple("=+-@＝＋－＠")) else key}).values())
    return text.getvalue().removesuffix("\n")


def _lines(found: Spend, by: str, scope: str) -> Iterator[str]:
    total = found.total
    if not total.calls:
        yield one_line(f"No call is recorded {scope}.")
        return
    yield one_line(f"Spend {scope}")
    shown = found.rows[-_MOST_ROWS:] if by in ("day", "hour") else found.rows[:_MOST_ROWS]
    header = (by.upper(), "CALLS", "INPUT", "OUTPUT", "CACHED", "COST")
    lines = table([header, *map(_cells, [*shown, total])], numeric=True)
    highest = max(row.cost for row in shown)
    for line, bar in zip(lines, ["", *(_bar(row.cost / (highest or 1)) for row in shown), ""], strict=True):
        yield f"{line}  {bar}".rstrip()
    if len(shown) < len(found.rows):
        yield f"The total includes {counted(len(found.rows) - len(shown), 'more row')}; --csv and --json give them all."
    yield ""
    if total.saved:
        apart = f" {counted(total.uncompared_calls, 'call')} could not be compared." if total.uncompared_calls else ""
        yield saving_text(total.saved, total.cost) + apart
    yield f"{total.cache_share:.0%} of the input came from the prompt cache."
    yield f"{dollars(total.failed_cost)} went to {counted(total.failed_calls, 'failed or rejected attempt')}."
    if total.estimated_calls:
        calls = counted(total.estimated_calls, "call")
        yield f"~ {dollars(total.estimated_cost)} is estimated, for {calls} with no reported usage."
    if total.unpriced_calls:
        yield f"+ The cost of {counted(total.unpriced_calls, 'call')} is unknown; add the models under [prices]."


def _cells(row: Spent) -> tuple[str, ...]:
    cost = f"{'~' * bool(row.estimated_calls)}{dollars(row.cost)}{'+' * bool(row.unpriced_calls)}"
    counts = (f"{count:,}" for count in (row.calls, row.input_tokens, row.output_tokens))
    return row.key, *counts, f"{row.cache_share:.0%}", "unknown" if row.known_cost is None else cost


def _bar(share: float) -> str:
    whole, eighths = divmod(max(round(min(share, 1) * _BAR * 8), share > 0), 8)
    if "utf" not in (sys.stdout.encoding or "").lower():
        return "#" * whole
    return "█" * whole + " ▏▎▍▌▋▊▉"[eighths].strip()


def _quotas(named: Path | None, labels: dict[str, str]) -> "list[QuotaUse]":
    """The quotas of the named or the nearest config, the fullest first. A found config's faults only warn."""
    from pointsman.config.project import open_project

    try:
        project = open_project(named)
        if not project.config.quotas:
            return []
        from pointsman.calls.quotas import quota_use

        if project.config.shared_state.redis_url_env:
            project.require_trust()
        uses = quota_use(project.config)
    except PointsmanError as error:
        if named:
            raise
        note(one_line(f"warning: quotas are not shown: {error}"))
        return []
    wanted = [use for use in uses if labels.get(use.per or "", use.value) == use.value]
    return sorted(wanted, key=lambda use: -_quota_use(use)[0])


def _quota_use(quota: "QuotaUse") -> tuple[float, str]:
    """The share that is used of the cap that is nearest to full, and the use in words."""
    caps = []
    if quota.max_cost:
        caps.append((quota.cost / quota.max_cost, f"{dollars(quota.cost)} of {dollars(quota.max_cost)}"))
    if quota.max_tokens:
        caps.append((quota.tokens / quota.max_tokens, f"{quota.tokens:,} of {quota.max_tokens:,} tokens"))
    return max((share for share, _ in caps), default=1.0), ", ".join(text for _, text in caps)


def _quota_lines(quotas: "Sequence[QuotaUse]") -> list[str]:
    rows = []
    for quota in quotas[:_MOST_QUOTAS]:
        share, text = _quota_use(quota)
        rows.append((quota.name, text, f"{share:.0%}", f"renews {utc(quota.renews)}"))
    more = [f"  and {len(quotas) - len(rows):,} more; --json lists them all"] * (len(quotas) > len(rows))
    return ["", "Quotas:", *table(rows, indent=2), *more] if rows else []
