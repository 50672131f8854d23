"""Chooses a model for a prompt with a router that `pointsman learn` fitted."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from math import isfinite, sqrt
from operator import mul
from typing import Any, Self

from pointsman.core.errors import InputError
from pointsman.core.files import MEGABYTE, read_text
from pointsman.routing.prompt_features import SHAPE_SIZE, Familiarity, features, tree_inputs

KIND = "pointsman-learned-router"
FORMAT = 1

# A split is [input, threshold, low branch, high branch]; a leaf is [[a score for each model]].
Tree = list[Any]


@dataclass(frozen=True, slots=True)
class LearnedChoice:
    """The model for a prompt. For a prompt unlike the training data, it is the best single model."""

    model: str
    scores: dict[str, float]
    """The predicted quality of each model, from 0 to 1."""
    familiar: bool


class LearnedRouter:
    """Predicts each model's quality on a prompt, and picks the best one net of its predicted cost.

    A linear model scores the prompt's terms and shape; trees refine those scores; the prediction blends the two.
    """

    def __init__(self, data: Mapping[str, Any]) -> None:
        self.models: tuple[str, ...] = tuple(data["models"])
        self.best: str = data["best"]
        """The best single model on the training data."""
        self._always: str | None = data["always"]
        self._cost_weight: float = data["cost_weight"]
        self._costs: list[list[float]] = data["costs"]  # for each model: a fixed part, and a part per character
        self._familiarity = Familiarity(**data["familiarity"])
        self._terms: dict[str, list[float]] = data["terms"]  # its squared rarity, then a weight for each model
        self._linear: list[list[float]] = data["linear"]  # for each model: an intercept, then the shape's weights
        self._shape_bounds: list[list[float]] = data["shape_bounds"]
        self._trees: list[Tree] = data["trees"]
        self._tree_share: float = data["tree_share"]
        self._check()

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Reads a router file. Raises InputError if it is not one, is damaged, or has a newer format."""
        text = read_text(path, limit=200 * MEGABYTE)
        try:
            data = json.loads(text)
            _require(data["kind"] == KIND and data["format"] >= 1)
            if data["format"] > FORMAT:
                raise InputError(f"{path} has format {data['format']}, which is newer than this Pointsman; upgrade it")
            return cls(data)
        except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
            raise InputError(f"{path} is not a learned router, or is damaged; write it with pointsman learn") from None

    def choose(self, prompt: str) -> LearnedChoice:
        terms, shape = features(prompt)
        known = list(filter(None, map(self._terms.get, terms)))
        scores = dict(zip(self.models, self._predict(known, shape), strict=True))
        if not self._familiarity.admits(terms, len(known), len(prompt)):
            return LearnedChoice(self.best, scores, familiar=False)
        if self._always is not None:
            return LearnedChoice(self._always, scores, familiar=True)
        net = [
            score - self._cost_weight * (fixed + per_character * len(prompt))
            for score, (fixed, per_character) in zip(scores.values(), self._costs, strict=True)
        ]
        return LearnedChoice(self.models[net.index(max(net))], scores, familiar=True)

    def _predict(self, known: list[list[float]], shape: list[float]) -> list[float]:
        squares, *totals = map(sum, zip(*known or [[1.0] + [0.0] * len(self.models)], strict=False))
        bounded = [1.0] + [
            low if value < low else high if value > high else value
            for value, (low, high) in zip(shape, self._shape_bounds, strict=True)
        ]
        scores = [
            total / sqrt(squares) + sum(map(mul, weights, bounded))
            for total, weights in zip(totals, self._linear, strict=True)
        ]
        if self._trees:
            inputs, leaves = tree_inputs(scores, shape), []
            for node in self._trees:
                while len(node) > 1:
                    node = node[2] if inputs[node[0]] <= node[1] else node[3]
                leaves.append(node[0])
            scores = [
                score + self._tree_share * (total / len(leaves) - score)
                for score, total in zip(scores, map(sum, zip(*leaves, strict=False)), strict=True)
            ]
        # Rounded, because the order of a set, and so the last bits of a sum, differ between processes.
        return [round(min(1.0, max(0.0, score)), 6) for score in scores]

    def _check(self) -> None:
        """Finds damage now, so that `choose` cannot fail in the middle of a run."""
        count = len(self.models)
        _require(all(isinstance(model, str) for model in self.models) and len(set(self.models)) == count)
        _require(self.best in self.models and self._always in (None, *self.models))
        _require(len(self._costs) == len(self._linear) == count and len(self._shape_bounds) == SHAPE_SIZE)
        limits = self._familiarity
        _require(all(isinstance(term, str) for term in limits.template))
        _require_table([[self._cost_weight, self._tree_share, limits.least_known, limits.shortest, limits.longest]], 5)
        _require_table([*self._costs, *self._shape_bounds], 2)
        _require_table(self._linear, 1 + SHAPE_SIZE)
        _require_table(list(self._terms.values()), 1 + count)
        _require(all(row[0] > 0 for row in self._terms.values()))
        nodes, leaves = list(self._trees), []
        for node in nodes:
            if len(node) == 1:
                leaves.append(node[0])
            else:
                _require(isinstance(node[0], int) and 0 <= node[0] <= count + SHAPE_SIZE and isfinite(node[1]))
                nodes += node[2], node[3]
        _require_table(leaves, count)


def _require(condition: bool) -> None:
    if not condition:
        raise ValueError("the router's data is damaged")


def _require_table(rows: Sequence[Sequence[float]], width: int) -> None:
    _require(set(map(len, rows)) <= {width} and isfinite(sum(chain.from_iterable(rows))))
