"""Lays out the frontier and the comparison once, for the terminal and for the page."""

import math
import string
from dataclasses import dataclass
from itertools import pairwise

from pointsman.learning.findings import Estimate, Findings, SingleModel

_LABELS = string.ascii_uppercase + string.ascii_lowercase + string.digits + "#%"


@dataclass(frozen=True, slots=True)
class Axis:
    ticks: list[float]

    @classmethod
    def covering(cls, low: float, high: float) -> "Axis":
        """Round ticks from at most `low` to at least `high`."""
        span = (high - low) or 0.1
        power = 10.0 ** math.floor(math.log10(span / 6))
        step = next(power * factor for factor in (1, 2, 5, 10) if span / (power * factor) <= 6)
        first = math.floor(low / step + 1e-9)
        return cls([index * step for index in range(first, max(first + 1, math.ceil(high / step - 1e-9)) + 1)])

    def position(self, value: float) -> float:
        """From 0 at the first tick to 1 at the last."""
        return min(1.0, max(0.0, (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])))


class Chart:
    """Cost across and quality up. Models far below the frontier are left to the table, to keep its detail."""

    def __init__(self, findings: Findings) -> None:
        self.findings = findings
        self.labelled = list(zip(_LABELS, findings.models, strict=False))
        top = findings.models[0].quality.value
        self.floor = top - findings.tolerance
        qualities = [point.quality for point in findings.frontier] or [m.quality.value for m in findings.models]
        lowest = min(qualities) - max(top - min(qualities), 0.1)
        self.shown = [(label, model) for label, model in self.labelled if model.quality.value >= lowest]
        qualities += [model.quality.value for _, model in self.shown] + [max(0.0, self.floor)]
        costs = [point.cost for point in findings.frontier] + [model.cost.value for _, model in self.shown]
        self.across, self.up = Axis.covering(0, max(costs)), Axis.covering(min(qualities), max(qualities))
        self.cost_title = "$ per 1,000 prompts" if findings.expense == "cost" else "Seconds per prompt"

    def cost(self, amount: float) -> str:
        amount *= 1000 if self.findings.expense == "cost" else 1
        return f"{amount:,.0f}" if amount >= 100 else f"{amount:.3g}"

    def singles(self) -> list[list[str]]:
        """A header, the router, and each model alone."""
        rows = [("* router", self.findings.quality, self.findings.cost)]
        rows += [(f"{label} {model.name}", model.quality, model.cost) for label, model in self.labelled]
        return [["", "Quality, of 100", self.cost_title]] + [
            [
                name,
                _points(quality, ".1f"),
                f"{self.cost(cost.value)} ({self.cost(cost.low)} to {self.cost(cost.high)})",
            ]
            for name, quality, cost in rows
        ]

    def comparisons(self) -> list[list[str]]:
        """A header, and the router against each model."""
        ratio = "Cost ratio" if self.findings.expense == "cost" else "Time ratio"
        return [["The router against", "Quality gain", ratio, "Picked"]] + [
            [f"{label} {m.name}", _points(m.router_quality_difference, "+.1f"), _ratio(m), f"{m.router_share:.0%}"]
            for label, m in self.labelled
        ]

    def lines(self, width: int = 64, height: int = 14) -> list[str]:
        """The frontier in ASCII."""
        grid = [[" "] * (width + 1) for _ in range(height + 1)]

        def put(cost: float, quality: float, mark: str) -> None:
            row, column = (
                grid[round((1 - self.up.position(quality)) * height)],
                round(self.across.position(cost) * width),
            )
            # Two marks on one spot stand side by side.
            free = (at for at in sorted(range(width + 1), key=lambda at: abs(at - column)) if row[at] in " -.")
            row[column if mark in "-." else next(free, column)] = mark

        for column in range(0, width + 1, 2):
            put(self.across.ticks[-1] * column / width, self.floor, "-")
        for a, b in pairwise(self.findings.frontier):
            steps = 1 + int((self.across.position(b.cost) - self.across.position(a.cost)) * width)
            for step in range(steps + 1):
                put(a.cost + (b.cost - a.cost) * step / steps, a.quality + (b.quality - a.quality) * step / steps, ".")
        for label, model in self.shown:
            put(model.cost.value, model.quality.value, label)
        put(self.findings.cost.value, self.findings.quality.value, "*")
        ticks = {round((1 - self.up.position(tick)) * height): f"{tick * 100:g}" for tick in self.up.ticks}
        scale = ""
        for tick in self.across.ticks:
            scale = scale.ljust(round(self.across.position(tick) * width)) + self.cost(tick) + " "
        return [
            "Quality   * chosen   . other settings   - the tolerance",
            *(f"{ticks.get(index, ''):>5} |{''.join(row)}".rstrip() for index, row in enumerate(grid)),
            "      +" + "-" * (width + 1),
            f"       {scale}".rstrip(),
            f"       {self.cost_title}",
        ]


def page(findings: Findings) -> str:
    """The frontier and the comparison as one HTML file that loads nothing and runs no script."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    loader = PackageLoader("pointsman.learning", ".")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    html = environment.get_template("frontier.html").render(chart=Chart(findings), findings=findings)
    return html.encode(errors="backslashreplace").decode()


def _points(estimate: Estimate, style: str) -> str:
    return f"{estimate.value * 100:{style}} ({estimate.low * 100:{style}} to {estimate.high * 100:{style}})"


def _ratio(model: SingleModel) -> str:
    ratio = model.router_cost_ratio
    return "-" if ratio is None else f"{ratio.value:.2f} ({ratio.low:.2f} to {ratio.high:.2f})"
