"""`pointsman measure`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pointsman.cli.counter import Counter
from pointsman.cli.options import AsJson, ConfigFile, MaxConcurrency, split_names
from pointsman.cli.output import answer, answer_json, dollars, note, one_line
from pointsman.cli.tables import columns

if TYPE_CHECKING:
    from pointsman.learning.measuring import Measurement


def measure(
    cases: Annotated[Path, typer.Argument(help="JSON Lines or CSV, with a prompt and what is expected on each row.")],
    models: Annotated[list[str], typer.Option(help="The models to compare: NAME:MODEL,NAME:MODEL.")],
    out: Annotated[Path, typer.Option(help="The outcomes file to write or add to.")] = Path("outcomes.jsonl"),
    scorer: Annotated[
        str | None, typer.Option(help="contains (the default), exact, pattern, numeric, judge or module:function.")
    ] = None,
    judge: Annotated[str | None, typer.Option(help="The model that scores replies; makes judge the default.")] = None,
    agent: Annotated[str | None, typer.Option(help="Use this agent's system prompt and settings.")] = None,
    max_cost: Annotated[float | None, typer.Option(help="USD for the whole measurement, judge included.")] = None,
    max_tokens: Annotated[int | None, typer.Option(help="Tokens for the whole measurement.")] = None,
    max_output_tokens: Annotated[int | None, typer.Option(help="The longest reply; one that is cut scores 0.")] = None,
    max_concurrency: MaxConcurrency = None,
    config: ConfigFile = None,
    json: AsJson = False,
) -> None:
    """Runs each case on each model and scores it, for learn. Run it again to go on where it stopped."""
    import asyncio
    from dataclasses import asdict

    from pointsman.cli.project import ask_for_trust
    from pointsman.config.options import merge_config, normalize_options
    from pointsman.config.project import open_project
    from pointsman.learning.cases import read_cases
    from pointsman.learning.lineup import Lineup
    from pointsman.learning.measuring import measure_cases

    project = open_project(config)
    ask_for_trust(project)
    limits = {"max_cost": max_cost, "max_tokens": max_tokens, "max_concurrency": max_concurrency}
    settings = merge_config(project.config, normalize_options(limits))
    rows = read_cases(cases, scorer or ("judge" if judge else "contains"))
    names = split_names(",".join(models))
    lineup = Lineup(settings, names, judge=judge, agent=agent, max_output_tokens=max_output_tokens)
    for name, target in lineup.models.items():
        if lineup.price(target) is None:
            note(one_line(f'warning: learn needs a price for {name}; add [prices."{target.name}"] and run this again.'))
    with Counter() as counter:

        def progress(done: int, total: int, cost: float | None) -> None:
            counter.show(done, total, f"replies scored, {dollars(cost)}")

        result = asyncio.run(measure_cases(rows, lineup, out, progress))
    if json:
        answer_json({**asdict(result), "out": str(out)})
    elif result.models:
        answer(_table(result))
    note(f"{result.finished:,} of {result.cases:,} cases are in {out}. This time: {_spent(result)}.")
    if result.error:
        note(f"error: {one_line(result.error.message, 1000)}")
        note("Nothing paid for is lost: the same command goes on from here.")
        raise typer.Exit(1)


def _table(result: "Measurement") -> str:
    rows = [["Model", "Quality, of 100", "Cost a case", "Seconds a case", "Cut off, empty or refused"]]
    for model in result.models:
        seconds = "-" if model.seconds is None else f"{model.seconds:.2f}"
        rows.append([model.name, f"{model.quality * 100:.1f}", dollars(model.cost), seconds, str(model.unusable)])
    return columns(rows)


def _spent(result: "Measurement") -> str:
    return f"{result.usage.tokens:,} tokens, {dollars(result.usage.cost)}"
