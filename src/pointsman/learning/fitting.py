"""Fits a router to measured outcomes, and saves it."""

import json
import os
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

from pointsman.core.errors import InputError, MissingExtraError
from pointsman.core.files import write_text
from pointsman.learning.outcomes import Outcomes
from pointsman.learning.report import LAST_SETTING, FitReport
from pointsman.routing.learned import FORMAT, KIND


@dataclass(frozen=True, slots=True)
class FittedRouter:
    data: dict[str, Any]
    """The router file's content, which `LearnedRouter` takes."""
    report: FitReport

    def save(self, path: str | os.PathLike[str]) -> None:
        write_text(path, json.dumps(self.data, separators=(",", ":"), allow_nan=False) + "\n")


def fit_router(outcomes: Outcomes, *, tolerance: float = 1.0, setting: int | None = None) -> FittedRouter:
    """The cheapest router whose quality is within `tolerance` points, of 100, of the best single model's.

    With a `setting`, from a report's `frontier`, it is that router instead.
    """
    if setting is not None and setting not in range(LAST_SETTING + 1):
        raise InputError(f"a setting is a whole number from 0 to {LAST_SETTING}, not {setting}")
    if not 0 <= tolerance <= 100:
        raise InputError(f"the tolerance is in points of quality, from 0 to 100, not {tolerance:g}")
    if find_spec("sklearn") is None:
        raise MissingExtraError("Fitting a router", "learn")
    import numpy as np
    from scipy.optimize import nnls

    from pointsman.learning.predictor import fit_predictor
    from pointsman.learning.tuning import Tuner

    predictor = fit_predictor(outcomes.prompts, np.array(outcomes.scores, dtype=float))
    # A reply's length is unknown before the call, so cost is predicted from the prompt's.
    lengths = np.array([[1.0, len(prompt)] for prompt in outcomes.prompts])
    cost_lines = np.array([nnls(lengths, costs)[0] for costs in np.transpose(outcomes.costs)])
    tuner = Tuner(outcomes, predictor, lengths @ cost_lines.T, tolerance / 100, setting)
    report, always = tuner.report(), tuner.chosen.always
    data = {
        "kind": KIND,
        "format": FORMAT,
        "summary": report.summary,
        "models": list(outcomes.models),
        "best": report.best,
        "always": None if always is None else outcomes.models[always],
        "cost_weight": tuner.chosen.cost_weight,
        "costs": cost_lines.tolist(),
    }
    return FittedRouter(data | predictor.stored, report)
