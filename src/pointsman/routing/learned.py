"""Chooses a model for a prompt with a router that `pointsman learn` fitted."""

import json
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from pointsman.core.errors import InputError
from pointsman.core.files import MEGABYTE, read_text
from pointsman.routing.prompt_features import terms

KIND = "pointsman-learned-router"
FORMAT = 1


@dataclass(frozen=True, slots=True)
class LearnedChoice:
    """The model for a prompt. For a prompt unlike the training data, it is the best single model."""

    model: str
    scores: Mapping[str, float]
    """The predicted quality of each model, from 0 to 1."""
    familiar: bool


class LearnedRouter:
    """Predicts each model's quality on a prompt, and picks the one with the best quality net of its cost."""

    def __init__(self, data: Mapping[str, Any]) -> None:
        self.models: tuple[str, ...] = tuple(data["models"])
        self._best: str = data["best"]
        self._terms: dict[str, list[float]] = data["terms"]
        self._intercepts: list[float] = data["intercepts"]
        self._penalties: list[float] = data["penalties"]
        self._least_known: float = data["least_known"]

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Reads a router file. Raises InputError if it is not one, is damaged, or has a newer format."""
        try:
            data = json.loads(read_text(path, limit=200 * MEGABYTE))
            if data["kind"] != KIND:
                raise ValueError
            if data["format"] > FORMAT:
                raise InputError(
                    f"{path} has format {data['format']}, newer than this release reads; upgrade Pointsman"
                )
            return cls(data)
        except (ValueError, KeyError, TypeError, RecursionError):
            raise InputError(f"{path} is not a learned router, or is damaged; write it with pointsman learn") from None

    def choose(self, prompt: str) -> LearnedChoice:
        found = terms(prompt)
        known = [row for term in found if (row := self._terms.get(term))]
        squares, *sums = map(sum, zip([1e-9] + [0.0] * len(self.models), *known, strict=True))
        scores = {
            model: min(1.0, max(0.0, intercept + total / math.sqrt(squares)))
            for model, intercept, total in zip(self.models, self._intercepts, sums, strict=True)
        }
        if len(known) <= self._least_known * len(found):
            return LearnedChoice(self._best, scores, familiar=False)
        net = {model: scores[model] - penalty for model, penalty in zip(self.models, self._penalties, strict=True)}
        return LearnedChoice(max(net, key=net.__getitem__), scores, familiar=True)
