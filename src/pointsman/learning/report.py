"""The report of a router fit, and its chart for the terminal and for HTML."""

import math
import string
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from pointsman.learning.outcomes import Expense

Verdict = Literal["routes", "cheaper-model", "does-not-pay", "too-few-rows"]
_LABELS = string.ascii_uppercase + string.ascii_lowercase + string.digits + "#%"


@dataclass(frozen=True, slots=True)
class Estimate:
    """A value and its 95% interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True, slots=True)
class ModelComparison:
    """One model used for every prompt, and the router against it on the same prompts."""

    name: str
    quality: Estimate
    cost: Estimate
    router_share: float
    router_quality_difference: Estimate
    router_cost_ratio: Estimate | None
    """None when the model costs nothing."""


@dataclass(frozen=True, slots=True)
class Point:
    """One setting of the router: its mean cost for a prompt, and its quality."""

    cost: float
    quality: float


@dataclass(frozen=True, slots=True)
class FitReport:
    """Quality and tolerance run from 0 to 1. The router's figures are cross-validated."""

    verdict: Verdict
    summary: str
    prompts: int
    tolerance: float
    expense: Expense
    best: str
    quality: Estimate
    cost: Estimate
    models: Sequence[ModelComparison]
    frontier: Sequence[Point]


class Axis:
    """Round ticks from at most `low` to at least `high`."""

    def __init__(self, low: float, high: float) -> None:
        span = (high - low) or 0.1
        power = 10.0 ** math.floor(math.log10(span / 6))
        step = next(power * factor for factor in (1, 2, 5, 10) if span / (power * factor) <= 6)
        first = math.floor(low / step + 1e-9)
        self.ticks = [index * step for index in range(first, max(first + 1, math.ceil(high / step - 1e-9)) + 1)]

    def position(self, value: float) -> float:
        """From 0 at the first tick to 1 at the last."""
        return min(1.0, max(0.0, (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])))


class Chart:
    """Quality against cost. Models far below the frontier are only in the tables, so that the plot keeps its detail."""

    def __init__(self, report: FitReport) -> None:
        self.report = report
        self.labelled = list(zip(_LABELS, report.models, strict=False))
        top = report.models[0].quality.value
        self.floor = top - report.tolerance
        qualities = [point.quality for point in report.frontier] or [m.quality.value for m in report.models]
        lowest = min(qualities) - max(top - min(qualities), 0.1)
        self.shown = [(label, model) for label, model in self.labelled if model.quality.value >= lowest]
        qualities += [model.quality.value for _, model in self.shown] + [max(0.0, self.floor)]
        costs = [point.cost for point in report.frontier] + [model.cost.value for _, model in self.shown]
        self.x_axis, self.y_axis = Axis(0, max(costs)), Axis(min(qualities), max(qualities))
        self.cost_title = "$ per 1,000 prompts" if report.expense == "cost" else "Seconds per prompt"

    def cost(self, amount: float) -> str:
        amount *= 1000 if self.report.expense == "cost" else 1
        return f"{amount:,.0f}" if amount >= 100 else f"{amount:.3g}"

    def model_rows(self) -> list[list[str]]:
        """A header, the router, and each model alone."""
        rows = [("* router", self.report.quality, self.report.cost)]
        rows += [(f"{label} {model.name}", model.quality, model.cost) for label, model in self.labelled]
        cells = [[name, _interval(quality, _points), _interval(cost, self.cost)] for name, quality, cost in rows]
        return [["", "Quality, of 100", self.cost_title], *cells]

    def comparison_rows(self) -> list[list[str]]:
        """A header, and the router against each model."""
        ratio = "Cost ratio" if self.report.expense == "cost" else "Time ratio"
        rows = [["The router against", "Quality gain", ratio, "Picked"]]
        for label, model in self.labelled:
            gain = _interval(model.router_quality_difference, lambda share: f"{share * 100:+.1f}")
            cost = _interval(model.router_cost_ratio, "{:.2f}".format)
            rows.append([f"{label} {model.name}", gain, cost, f"{model.router_share:.0%}"])
        return rows

    def lines(self, width: int = 64, height: int = 14) -> list[str]:
        """The frontier in ASCII."""
        grid = [[" "] * (width + 1) for _ in range(height + 1)]

        def put(cost: float, quality: float, mark: str) -> None:
            row = grid[round((1 - self.y_axis.position(quality)) * height)]
            column = round(self.x_axis.position(cost) * width)
            # Two marks on one spot stand side by side.
            free = (at for at in sorted(range(width + 1), key=lambda at: abs(at - column)) if row[at] in " -.")
            row[column if mark in "-." else next(free, column)] = mark

        for column in range(0, width + 1, 2):
            put(self.x_axis.ticks[-1] * column / width, self.floor, "-")
        for a, b in pairwise(self.report.frontier):
            steps = 1 + int((self.x_axis.position(b.cost) - self.x_axis.position(a.cost)) * width)
            for step in range(steps + 1):
                put(a.cost + (b.cost - a.cost) * step / steps, a.quality + (b.quality - a.quality) * step / steps, ".")
        for label, model in self.shown:
            put(model.cost.value, model.quality.value, label)
        put(self.report.cost.value, self.report.quality.value, "*")
        ticks = {round((1 - self.y_axis.position(tick)) * height): f"{tick * 100:g}" for tick in self.y_axis.ticks}
        scale = ""
        for tick in self.x_axis.ticks:
            scale = scale.ljust(round(self.x_axis.position(tick) * width)) + self.cost(tick) + " "
        return [
            "Quality   * chosen   . other settings   - the tolerance",
            *(f"{ticks.get(index, ''):>5} |{''.join(row)}".rstrip() for index, row in enumerate(grid)),
            "      +" + "-" * (width + 1),
            f"       {scale}".rstrip(),
            f"       {self.cost_title}",
        ]

    def html(self) -> str:
        """The plot and the tables as one HTML file that loads nothing and runs no script."""
        from jinja2 import Environment, PackageLoader, StrictUndefined

        loader = PackageLoader("pointsman.learning", ".")
        environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
        page = environment.get_template("frontier.html").render(chart=self, report=self.report)
        return page.encode(errors="backslashreplace").decode()


def _points(share: float) -> str:
    return f"{share * 100:.1f}"


def _interval(estimate: Estimate | None, show: Callable[[float], str]) -> str:
    return f"{show(estimate.value)} ({show(estimate.low)} to {show(estimate.high)})" if estimate else "-"
