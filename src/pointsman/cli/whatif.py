"""`pointsman whatif`."""

from pathlib import Path
from typing import Annotated

import typer

from pointsman.cli import options as opt
from pointsman.cli.output import answer, answer_json, dollars
from pointsman.cli.runs import Scope
from pointsman.cli.tables import table


def whatif(
    runs: Annotated[list[str], typer.Argument(metavar="RUN...", help='Run ids, their first characters, or "last".')],
    config: Annotated[Path, typer.Option(metavar="FILE", help="The config whose policy to try.")],
    workspace: Scope = Path(),
    as_json_object: opt.AsJson = False,
) -> None:
    """Prices recorded runs under another policy, with no model call."""
    from pointsman.config.loading import read_config
    from pointsman.core.serialization import as_json
    from pointsman.records.store import Store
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
    for line in table([("RULE", "MODEL", "WAS", "CALLS", "RECORDED", "WHAT IF", "DIFFERENCE"), *rows, totals]):
        answer(line.lstrip())
    answer("")
    if outcome.difference and outcome.recorded_cost:
        change = f"{abs(outcome.difference) / outcome.recorded_cost:.0%} {'less' if outcome.difference < 0 else 'more'}"
        answer(f"Under {config}, {'this run' if len(ids) == 1 else f'these {len(ids):,} runs'} would cost {change}.")
    if outcome.unpriced:
        answer(f"No price was known for {', '.join(outcome.unpriced)}; prices go under [prices] in the config.")
    answer(outcome.assumption)


def _costs(before: float | None, after: float | None, difference: float | None) -> tuple[str, str, str]:
    change = (
        "" if difference is None else ("+" if difference > 0 else "-" if difference else "") + dollars(abs(difference))
    )
    return dollars(before), dollars(after), change
