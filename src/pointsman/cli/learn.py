"""`pointsman learn`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from pointsman.cli.options import AsJson
from pointsman.cli.output import answer, answer_json, note


def learn(
    outcomes: Annotated[Path, typer.Argument(help="Each model's score and cost on each prompt, as measure writes.")],
    out: Annotated[Path, typer.Option(help="The router file to write.")] = Path("router.json"),
    tolerance: Annotated[float, typer.Option(help="Points of quality, of 100, that may be lost.")] = 1.0,
    models: Annotated[str, typer.Option(help="Use only these models: a,b.", show_default=False)] = "",
    minimise: Annotated[Literal["cost", "seconds"], typer.Option(help="What the router saves.")] = "cost",
    html: Annotated[Path | None, typer.Option(help="The page to write. [default: OUT as .frontier.html]")] = None,
    json: AsJson = False,
) -> None:
    """Fits a router that picks a model for each prompt, and shows what it saves."""
    from dataclasses import asdict

    from pointsman.cli.options import split_names
    from pointsman.cli.tables import columns
    from pointsman.core.files import write_text
    from pointsman.learning.chart import Chart, page
    from pointsman.learning.fitting import check_targets, fit_router
    from pointsman.learning.outcomes import read_outcomes

    html = html or out.parent / f"{out.stem}.frontier.html"
    check_targets(outcomes, out, html)
    fitted = fit_router(read_outcomes(outcomes, models=split_names(models), minimise=minimise), tolerance=tolerance)
    fitted.save(out)
    write_text(html, page(fitted.findings))
    if json:
        answer_json({"status": "ok", "router": str(out), "html": str(html), **asdict(fitted.findings)})
        return
    chart = Chart(fitted.findings)
    method = f"{fitted.findings.prompts:,} distinct prompts, cross-validated, with 95% intervals."
    parts = "\n".join(chart.lines()), columns(chart.singles()), columns(chart.comparisons()), method
    answer("\n\n".join([*parts, fitted.findings.summary]))
    note(f"Wrote {out} and {html}.")
