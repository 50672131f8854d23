"""Tunes the router's cost weight: the cheapest setting whose cross-validated quality is within the tolerance."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pointsman.core.errors import InputError
from pointsman.learning.outcomes import Outcomes
from pointsman.learning.predictor import MIN_PROMPTS, Floats, Predictor
from pointsman.learning.report import LAST_SETTING, Estimate, FitReport, ModelComparison, Point, Verdict, signed_points

_ONE_SIDED, _TWO_SIDED = 1.645, 1.96
# Below this, a saving is as likely to be the luckiest of many settings as to be real.
_LEAST_SAVING = 0.05
# The quality that a setting would give up to save the whole cost of the best single model.
_EXCHANGE_RATES = np.r_[0, np.geomspace(0.001, 10, LAST_SETTING)]


@dataclass(frozen=True, slots=True)
class Setting:
    """A weight on cost, or one model for every prompt, with what it gives on each row."""

    cost_weight: float
    always: int | None
    picks: NDArray[np.int8]
    cost: float
    quality: float
    number: int | None


class Tuner:
    """The settings that were tried, and the one chosen."""

    def __init__(
        self, outcomes: Outcomes, predictor: Predictor, predicted_costs: Floats, tolerance: float, wanted: int | None
    ) -> None:
        self._outcomes, self._tolerance, self._wanted = outcomes, tolerance, wanted
        self._scores, self._costs = np.array(outcomes.scores, dtype=float), np.array(outcomes.costs, dtype=float)
        self._rows = np.arange(len(self._scores))
        models = range(len(outcomes.models))
        self.best = max(models, key=lambda m: (round(self._scores[:, m].mean(), 9), -self._costs[:, m].mean()))
        self._baseline = self._setting(np.full(len(self._rows), self.best), always=self.best)
        self._weighted: list[Setting] = []
        singles = []
        if predictor.out_of_fold_scores is not None and self._baseline.cost > 0:
            for number, weight in enumerate(_EXCHANGE_RATES / self._baseline.cost):
                picks = (predictor.out_of_fold_scores - weight * predicted_costs).argmax(axis=1)
                self._weighted.append(
                    self._setting(np.where(predictor.familiar, picks, self.best), weight, number=number)
                )
            singles = [self._setting(np.where(predictor.familiar, m, self.best), always=m) for m in models]
        self._cheaper = [
            setting
            for setting in singles + self._weighted
            if setting.cost <= (1 - _LEAST_SAVING) * self._baseline.cost
            and (setting.always is not None or self._beats_chance(setting))
        ]
        proven = [setting for setting in self._cheaper if self._lowest_difference(setting) >= -tolerance]
        cheapest = min(proven, key=lambda setting: (setting.cost, -setting.quality), default=self._baseline)
        # Of the weights that route these rows alike, the middle one leaves the most room for error on new prompts.
        alike = [setting for setting in self._weighted if np.array_equal(setting.picks, cheapest.picks)]
        self.chosen = alike[len(alike) // 2] if cheapest.always is None else cheapest
        if wanted is not None:
            if not self._weighted:
                needs = f"it needs {MIN_PROMPTS} distinct prompts, and a best model that is not free"
                raise InputError(f"this router has no settings to choose from: {needs}")
            self.chosen = self._weighted[wanted]

    def report(self) -> FitReport:
        quality, cost = self._scores[self._rows, self.chosen.picks], self._costs[self._rows, self.chosen.picks]
        models = [
            ModelComparison(
                name,
                _mean(self._scores[:, m], 0, 1, padded=True),
                _mean(self._costs[:, m], 0),
                float(np.mean(self.chosen.picks == m)),
                _mean(quality - self._scores[:, m], -1, 1, padded=self.chosen is not self._baseline or m != self.best),
                _ratio(cost, self._costs[:, m]),
                0.0 if self.chosen is self._baseline and m == self.best else self._lowest_difference(self.chosen, m),
            )
            for m, name in enumerate(self._outcomes.models)
        ]
        return FitReport(
            *self._verdict(),
            prompts=len(self._rows),
            tolerance=self._tolerance,
            expense=self._outcomes.expense,
            best=self._outcomes.models[self.best],
            quality=_mean(quality, 0, 1, padded=True),
            cost=_mean(cost, 0),
            models=sorted(models, key=lambda model: -model.quality.value),
            frontier=self._frontier(),
            setting=self.chosen.number,
        )

    def _frontier(self) -> list[Point]:
        alike: dict[tuple[float, float], list[Setting]] = {}
        for setting in self._weighted:
            alike.setdefault((setting.cost, setting.quality), []).append(setting)
        points = []
        for _, group in sorted(alike.items()):
            one = next((each for each in group if each is self.chosen), group[len(group) // 2])
            shares = dict(zip(self._outcomes.models, self._shares(one).tolist(), strict=True))
            points.append(Point(one.cost, one.quality, one.number or 0, self._lowest_difference(one), shares))
        return points

    def _shares(self, setting: Setting) -> Floats:
        return np.bincount(setting.picks, minlength=self._scores.shape[1]) / len(self._rows)

    def _setting(
        self, picks: NDArray[np.intp], weight: float = 0.0, always: int | None = None, number: int | None = None
    ) -> Setting:
        cost, quality = self._costs[self._rows, picks].mean(), self._scores[self._rows, picks].mean()
        return Setting(float(weight), always, picks.astype(np.int8), float(cost), float(quality), number)

    def _lowest_difference(self, setting: Setting, model: int | None = None) -> float:
        """Against one model alone, by default the best."""
        differences = self._scores[self._rows, setting.picks] - self._scores[:, self.best if model is None else model]
        return float(differences.mean() - _ONE_SIDED * _standard_error(differences, padded=True))

    def _beats_chance(self, setting: Setting) -> bool:
        """Whether reading the prompt does better than picking models at random in the same shares."""
        centred = self._scores - self._scores.mean(axis=0)
        gains = centred[self._rows, setting.picks] - centred @ self._shares(setting)
        return bool(gains.mean() > _ONE_SIDED * _standard_error(gains) + 1e-9)

    def _verdict(self) -> tuple[Verdict, str]:
        names, count = self._outcomes.models, len(self._rows)
        best, points = names[self.best], f"{self._tolerance * 100:g} point{'' if self._tolerance == 0.01 else 's'}"
        if self.chosen is not self._baseline:
            saved = "cost" if self._outcomes.expense == "cost" else "time"
            saving, least = 1 - self.chosen.cost / self._baseline.cost, self._lowest_difference(self.chosen)
            claim = (
                f"{abs(saving):.0%} {'less' if saving >= 0 else 'more'} {saved} than {best}, the best single model. "
                f"Quality differs by {signed_points(self.chosen.quality - self._baseline.quality)} points, "
                f"and at worst by {signed_points(least)} with 95% confidence, which is "
                f"{'within' if least >= -self._tolerance else 'outside'} the tolerance of {points}."
            )
            if self._wanted is not None:
                return "chosen", f"Setting {self._wanted}: {claim}"
            if self.chosen.always is None:
                return "routes", f"Routing pays: {claim}"
            return "cheaper-model", f"{names[self.chosen.always]} is enough for these prompts: {claim}"
        ending = f"The router always picks {best}, the best single model."
        if count < MIN_PROMPTS:
            reason = f"{count} distinct prompts, where fitting needs {MIN_PROMPTS} and proof usually a thousand"
            return "too-few-rows", f"Too few rows to tell: {reason}. {ending}"
        if any(setting.quality >= self._baseline.quality - self._tolerance for setting in self._cheaper):
            reason = f"a saving looks possible, but {count:,} prompts cannot show that quality stays within {points}"
            return "too-few-rows", f"Too few rows to tell: {reason}. Measure more, or raise --tolerance. {ending}"
        if self._baseline.cost == 0:
            reason = "the best model costs nothing (to save time instead, use --minimise seconds)"
        else:
            reason = f"no setting beats chance and saves {_LEAST_SAVING:.0%} with quality within {points}"
        return "does-not-pay", f"Routing does not pay here: {reason}. {ending}"


def _standard_error(values: Floats, *, padded: bool = False) -> float:
    """Padding adds half a win and half a loss, so that a short run with no losses does not look certain."""
    return float(np.sqrt(((values - values.mean()) ** 2).sum() + padded) / len(values))


def _mean(values: Floats, floor: float, ceiling: float = np.inf, *, padded: bool = False) -> Estimate:
    mean, margin = float(values.mean()), _TWO_SIDED * _standard_error(values, padded=padded)
    return Estimate(mean, max(floor, mean - margin), min(ceiling, mean + margin))


def _ratio(costs: Floats, others: Floats) -> Estimate | None:
    """The ratio of two totals on the same rows, with its interval by the delta method."""
    if not others.any():
        return None
    ratio = costs.sum() / others.sum()
    return _mean(ratio + (costs - ratio * others) / others.mean(), 0)
