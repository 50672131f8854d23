"""The report of a router fit, and its chart for the terminal and for HTML."""

import json
import math
import shlex
import string
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.resources import files
from itertools import pairwise
from typing import Literal

from pointsman.learning.outcomes import Expense

Verdict = Literal["routes", "cheaper-model", "does-not-pay", "too-few-rows", "chosen"]
# Settings run from 0, where cost counts for nothing, to this.
LAST_SETTING = 240
_LABELS = string.ascii_uppercase + string.ascii_lowercase + string.digits + "#%"
# As a share of the plot, so that a finger can pick one point on a phone.
_LEAST_GAP = 0.07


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
    router_least_difference: float
    """The one-sided 95% bound on the quality difference, which is what the tolerance is tested against."""


@dataclass(frozen=True, slots=True)
class Point:
    """One setting of the router: its mean cost for a prompt, its quality, and the share that each model gets."""

    cost: float
    quality: float
    setting: int
    least_difference: float
    """The one-sided 95% bound on its quality less the best single model's."""
    shares: dict[str, float]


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
    setting: int | None
    """The one that the router uses; None if it always picks one model."""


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

    def __init__(self, report: FitReport, command: Sequence[str], router_file: str) -> None:
        """`command` is the one that made the report, less any --setting."""
        self.report, self._command, self._router_file = report, command, router_file
        self.best = next(model for model in report.models if model.name == report.best)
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
        self.points = self._points_to_offer()

    def _points_to_offer(self) -> list[Point]:
        """The chosen setting, and some that no other beats on both counts, far enough apart to be told apart."""
        efficient: list[Point] = []
        for point in sorted(self.report.frontier, key=lambda each: (each.cost, -each.quality)):
            if not efficient or point.quality > efficient[-1].quality:
                efficient.append(point)
        kept = {p.setting: p for p in self.report.frontier if p.setting == self.report.setting or p in efficient[-1:]}
        for point in efficient:
            if all(math.dist(self.place(point), self.place(other)) >= _LEAST_GAP for other in kept.values()):
                kept[point.setting] = point
        return sorted(kept.values(), key=lambda each: each.cost)

    def place(self, point: Point) -> tuple[float, float]:
        return self.x_axis.position(point.cost), self.y_axis.position(point.quality)

    def command(self, setting: object) -> str:
        return shlex.join([*self._command, "--setting", str(setting)])

    def rule(self) -> str:
        """For pointsman.toml. It is the same for every setting, which the router file holds."""
        model, file = (json.dumps(each, ensure_ascii=False) for each in (self.report.best, self._router_file))
        route = f"route = {{ model = {model}, learned = {file} }}"
        return f'[[model_routing.rules]]\nmatch = {{ phase = "short-circuit" }}\n{route}'

    def setting_rows(self) -> list[list[str]]:
        """A header, and each setting on offer against the best single model."""
        rows = [["Setting", "Quality", "Gain (at worst)", self.cost_title, "Saving"]]
        for point in self.points:
            mark = "*" if point.setting == self.report.setting else " "
            gain = _gain(point.quality - self.best.quality.value, point.least_difference)
            saving = f"{round(100 * (1 - point.cost / self.best.cost.value))}%"
            rows.append([f"{mark} {point.setting}", _points(point.quality), gain, self.cost(point.cost), saving])
        return rows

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
        rows = [["The router against", "Gain (at worst)", ratio, "Picked"]]
        for label, model in self.labelled:
            gain = _gain(model.router_quality_difference.value, model.router_least_difference)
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
        for a, b in pairwise(self.points):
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
        style = files("pointsman.records.report").joinpath("page.css").read_text("utf-8")
        page = environment.get_template("frontier.html").render(chart=self, report=self.report, style=style)
        return page.encode(errors="backslashreplace").decode()


def _points(share: float) -> str:
    return f"{share * 100:.1f}"


def signed_points(share: float) -> str:
    return f"{share * 100:+z.1f}"


def _gain(mean: float, least: float) -> str:
    return f"{signed_points(mean)} ({signed_points(least)})"


def _interval(estimate: Estimate | None, show: Callable[[float], str]) -> str:
    return f"{show(estimate.value)} ({show(estimate.low)} to {show(estimate.high)})" if estimate else "-"
