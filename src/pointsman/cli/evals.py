"""`pointsman eval`, `measure` and `learn`."""

import os
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Exit, Option

from pointsman.cli.options import AsJson, ConfigFile, MaxConcurrency, split_names
from pointsman.cli.output import answer, answer_json, dollars, note, one_line, progress_counter, table
from pointsman.core.errors import InputError
from pointsman.core.files import write_text

if TYPE_CHECKING:
    from pointsman.evals.scorecard import RoutedGoal, Scorecard

_MISSES_SHOWN = 50


def evaluate(
    file: Annotated[Path, Argument(help="JSON Lines or CSV: goal, expected (single or team), lang, critical.")],
    router: Annotated[str | None, Option(help="A custom router to score, as module:name.")] = None,
    model: Annotated[str | None, Option(help="Score hybrid routing with this model as the profiler.")] = None,
    profiler: Annotated[str | None, Option(help="Score hybrid routing with this module:name profiler.")] = None,
    strategy: Annotated[Literal["deterministic", "hybrid"] | None, Option(help="Overrides the config's.")] = None,
    timeout: Annotated[float | None, Option(help="Seconds that a router or profiler has for a goal.")] = None,
    baseline: Annotated[
        list[Path] | None, Option(help="Results of run --json, as a file or folder, for the overhead gates.")
    ] = None,
    max_cost: Annotated[float | None, Option(help="USD for all the goals together.")] = None,
    max_tokens: Annotated[int | None, Option(help="Tokens for all the goals together.")] = None,
    config: ConfigFile = None,
    json: AsJson = False,
) -> None:
    """Scores execution routing on labelled goals, with no worker run. Exits 1 unless the gates hold."""
    import asyncio

    from pointsman.cli.config import open_trusted
    from pointsman.evals.router_eval import read_baseline, read_goals, route_goals, with_routing
    from pointsman.evals.scorecard import score

    goals, runs = read_goals(file), read_baseline(baseline or [])
    project = open_trusted(config)
    project = with_routing(project, router=router, model=model, profiler=profiler, strategy=strategy, timeout=timeout)
    for line in project.notes:
        note(line)
    with progress_counter() as show:
        card = score(asyncio.run(route_goals(project, goals, show, max_tokens=max_tokens, max_cost=max_cost)), runs)
    if json:
        answer_json(_as_json(card))
    else:
        sections = [_confusion_matrix(card), _misses(card.misses), _faults(card), _thresholds(card)]
        answer("\n\n".join(filter(None, sections)))
    if card.tokens:
        note(f"The profiler used {card.tokens:,} tokens, {dollars(card.cost)}.")
    if not card.passed:
        raise Exit(1)


def measure(
    cases: Annotated[Path, Argument(help="JSON Lines or CSV, with a prompt and what is expected on each row.")],
    models: Annotated[list[str], Option(help="The models to compare: NAME:MODEL,NAME:MODEL.")],
    out: Annotated[Path, Option(help="The outcomes file to write or add to.")] = Path("outcomes.jsonl"),
    scorer: Annotated[
        str | None, Option(help="contains (the default), exact, pattern, numeric, judge or module:function.")
    ] = None,
    judge: Annotated[str | None, Option(help="The model that scores replies; makes judge the default.")] = None,
    agent: Annotated[str | None, Option(help="Use this agent's system prompt and settings.")] = None,
    max_cost: Annotated[float | None, Option(help="USD for the whole measurement, judge included.")] = None,
    max_tokens: Annotated[int | None, Option(help="Tokens for the whole measurement.")] = None,
    max_output_tokens: Annotated[int | None, Option(help="The longest reply; one that is cut scores 0.")] = None,
    max_concurrency: MaxConcurrency = None,
    config: ConfigFile = None,
    json: AsJson = False,
) -> None:
    """Runs each case on each model and scores it, for learn. Run it again to go on where it stopped."""
    import asyncio

    from pointsman.cli.config import open_trusted
    from pointsman.config.options import merge_config, normalize_options
    from pointsman.evals.cases import read_cases
    from pointsman.evals.runner import EvalRunner

    limits = {"max_cost": max_cost, "max_tokens": max_tokens, "max_concurrency": max_concurrency}
    settings = merge_config(open_trusted(config).config, normalize_options(limits))
    rows = read_cases(cases, scorer or ("judge" if judge else "contains"))
    names = split_names(",".join(models))
    runner = EvalRunner(settings, rows, names, out, judge=judge, agent=agent, max_output_tokens=max_output_tokens)
    for name, target in runner.models.items():
        if runner.prices.of(target) is None:
            note(one_line(f'warning: learn needs a price for {name}; add [prices."{target.name}"] and run this again.'))
    with progress_counter() as show:
        result = asyncio.run(runner.run(lambda done, of, cost: show(done, of, f"replies scored, {dollars(cost)}")))
    if json:
        answer_json({**asdict(result), "out": str(out)})
    elif result.models:
        cells = [["Model", "Quality, of 100", "Cost a case", "Seconds a case", "Cut off, empty or refused"]]
        for model in result.models:
            seconds = "-" if model.seconds is None else f"{model.seconds:.2f}"
            cells.append([model.name, f"{model.quality * 100:.1f}", dollars(model.cost), seconds, str(model.unusable)])
        answer("\n".join(table(cells, numeric=True)))
    spent = f"{result.usage.tokens:,} tokens, {dollars(result.usage.cost)}"
    note(f"{result.finished:,} of {result.cases:,} cases are in {out}. This time: {spent}.")
    if result.error:
        note(f"error: {one_line(result.error.message, 1000)}")
        note("Nothing paid for is lost: the same command goes on from here.")
        raise Exit(1)


def learn(
    outcomes: Annotated[Path, Argument(help="Each model's score and cost on each prompt, as measure writes.")],
    out: Annotated[Path, Option(help="The router file to write.")] = Path("router.json"),
    tolerance: Annotated[float, Option(help="Points of quality, of 100, that may be lost.")] = 1.0,
    setting: Annotated[int | None, Option(help="Use this point of the frontier, not the cheapest safe one.")] = None,
    models: Annotated[str, Option(help="Use only these models: a,b.", show_default=False)] = "",
    minimise: Annotated[Literal["cost", "seconds"], Option(help="What the router saves.")] = "cost",
    html: Annotated[Path | None, Option(help="The page to write. [default: OUT as .frontier.html]")] = None,
    json: AsJson = False,
) -> None:
    """Fits a router that picks a model for each prompt, and shows what it saves."""
    from pointsman.learning.fitting import fit_router
    from pointsman.learning.outcomes import read_outcomes
    from pointsman.learning.report import Chart

    command = ["pointsman", "learn", str(outcomes), "--out", str(out)]
    for name, value, default in (
        ("tolerance", tolerance, 1),
        ("models", models, ""),
        ("minimise", minimise, "cost"),
        ("html", html, None),
    ):
        command += [f"--{name}", str(value)] * (value != default)
    html = html or out.parent / f"{out.stem}.frontier.html"
    if len({os.path.realpath(path) for path in (outcomes, out, html)}) < 3:
        raise InputError("the outcomes, --out and --html must be three different files")
    for target in (out, html):
        if target.is_dir() or not target.parent.is_dir():
            raise InputError(f"cannot write {target}: name a file in a folder that exists")
    measured = read_outcomes(outcomes, models=split_names(models), minimise=minimise)
    fitted = fit_router(measured, tolerance=tolerance, setting=setting)
    fitted.save(out)
    chart = Chart(fitted.report, command, str(out))
    write_text(html, chart.html())
    if json:
        answer_json(
            {"status": "ok", "router": str(out), "html": str(html), "rule": chart.rule(), **asdict(fitted.report)}
        )
        return
    method = (
        f'{fitted.report.prompts:,} distinct prompts, cross-validated. Ranges and "at worst" hold with 95% confidence.'
    )
    blocks = [chart.lines(), table(chart.model_rows(), numeric=True), table(chart.comparison_rows(), numeric=True)]
    if chart.points:
        heading = one_line(f"The router's settings, against {fitted.report.best}:")
        blocks.append([heading, *table(chart.setting_rows(), numeric=True), f"Choose one with: {chart.command('N')}"])
    rule = f"Add this to pointsman.toml, with the router's path relative to that file:\n\n{chart.rule()}"
    answer("\n\n".join([*map("\n".join, blocks), method, fitted.report.summary, rule]))
    note(f"Wrote {out} and {html}.")


def _as_json(card: "Scorecard") -> dict[str, Any]:
    found = asdict(card)
    found["misses"] = [miss.pop("goal") | miss for miss in found["misses"]]
    found["gates"] = found.pop("thresholds")
    failed = ", ".join(each.name for each in card.thresholds if each.passed is False)
    error = {"code": "GATES_FAILED", "message": f"these gates failed: {failed}"} if failed else None
    return {"status": "failed" if error else "ok", "error": error, **found}


def _confusion_matrix(card: "Scorecard") -> str:
    everything = card.confusion["all"]
    routes = ["single", "team", *(["stopped"] if any(row["stopped"] for row in everything.values()) else [])]
    rows = [["Language", "Expected", *(f"Routed: {route}" for route in routes), "Right"]]
    for lang, by_label in card.confusion.items():
        for label, counts in by_label.items():
            right = f"{counts[label] / total:.1%}" if (total := sum(counts.values())) else "-"
            rows.append([lang if label == "single" else "", label, *(str(counts[route]) for route in routes), right])
    return "\n".join(table(rows, numeric=True))


def _misses(misses: Sequence["RoutedGoal"]) -> str:
    lines = [f"Misses ({len(misses):,})"] if misses else []
    for miss in misses[:_MISSES_SHOWN]:
        goal = miss.goal
        label = f"{'critical, ' * goal.critical}expected {goal.expected}, routed {miss.routed}"
        lines.append(f"  {one_line(goal.id, 60)} ({one_line(goal.lang, 20)}; {label}): {one_line(goal.goal, 100)}")
        lines.append(f"    {one_line(' '.join(miss.reasons), 240)}")
    if len(misses) > _MISSES_SHOWN:
        lines.append(f"  and {len(misses) - _MISSES_SHOWN:,} more, which --json lists")
    return "\n".join(lines)


def _faults(card: "Scorecard") -> str:
    return "\n".join(f"{fault.code} on {fault.count:,} goals. {one_line(fault.example, 300)}" for fault in card.faults)


def _thresholds(card: "Scorecard") -> str:
    marks = {True: "pass", False: "FAIL", None: "not checked"}
    lines = table([(each.name, marks[each.passed], each.detail) for each in card.thresholds])
    return "\n".join([*lines, "", "The gates that were checked hold." if card.passed else "The gates do not hold."])
