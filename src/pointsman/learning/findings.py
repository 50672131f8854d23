"""What fitting a router found, as plain data for the terminal, the page and `--json`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from pointsman.learning.outcomes import Expense

Verdict = Literal["routes", "cheaper-model", "does-not-pay", "too-few-rows"]


@dataclass(frozen=True, slots=True)
class Estimate:
    """A value and its 95% interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True, slots=True)
class SingleModel:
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
class Findings:
    """Quality and tolerance run from 0 to 1. The router's figures are cross-validated."""

    verdict: Verdict
    summary: str
    prompts: int
    tolerance: float
    expense: Expense
    best: str
    quality: Estimate
    cost: Estimate
    models: Sequence[SingleModel]
    frontier: Sequence[Point]
