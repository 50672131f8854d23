"""Fits the quality predictor that `LearnedRouter` runs, with out-of-fold predictions for each row."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.preprocessing import normalize

from pointsman.routing.learned import Tree
from pointsman.routing.prompt_features import Familiarity, features, tree_inputs

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

FOLDS = 5
MIN_PROMPTS = 50
_MAX_TERMS = 40_000
_RIDGE_PENALTY = 5.0
_SHAPE_WEIGHT = 0.1
_TREES = 32


@dataclass(frozen=True, slots=True)
class Predictor:
    stored: dict[str, Any]
    """Its part of the router file."""
    out_of_fold_scores: Floats | None
    """Each row's scores as predicted by a fit on the other folds; None when there are too few rows."""
    familiar: Mask
    """Whether each row would count as familiar, had it been left out."""


def fit_predictor(prompts: Sequence[str], scores: Floats) -> Predictor:
    encoded = _FeatureMatrix(prompts)
    stored = encoded.export(*encoded.ridge(scores, np.ones(len(prompts), dtype=bool)))
    if len(prompts) < MIN_PROMPTS:
        return Predictor(stored | {"trees": [], "tree_share": 0.0}, None, encoded.familiar)

    # The trees learn from linear scores of rows that the linear model has not seen. To test them on a fold, those
    # scores must not have seen that fold either: without[a][rows of b] comes from a fit on neither a nor b.
    folds = _folds(prompts)
    without = np.zeros((FOLDS, *scores.shape))
    for a, b in [*combinations(range(FOLDS), 2), *((fold, fold) for fold in range(FOLDS))]:
        weights, intercepts = encoded.ridge(scores, (folds != a) & (folds != b))
        predicted = encoded.matrix @ weights + intercepts
        without[a, folds == b], without[b, folds == a] = predicted[folds == b], predicted[folds == a]

    # Trees need more rows than a linear model does before they help.
    tree_share = len(prompts) / (len(prompts) + 1000)
    out_of_fold = np.zeros_like(scores)
    for fold in range(FOLDS):
        held, inputs = folds == fold, encoded.tree_inputs(without[fold])
        refined = _forest(inputs[~held], scores[~held]).predict(inputs[held])
        out_of_fold[held] = tree_share * refined + (1 - tree_share) * without[fold, held]
    forest = _forest(encoded.tree_inputs(without[folds, np.arange(len(prompts))]), scores)
    trees = [_export_tree(estimator.tree_) for estimator in forest.estimators_]
    return Predictor(stored | {"trees": trees, "tree_share": tree_share}, out_of_fold.clip(0, 1), encoded.familiar)


class _FeatureMatrix:
    """The prompts as a matrix, and the limits of what counts as familiar. It never sees a score."""

    def __init__(self, prompts: Sequence[str]) -> None:
        # Terms become numbers as they are met, so that each is held once however many prompts have it.
        numbers: dict[str, int] = {}
        rows, self._shapes = [], []
        for terms, shape in map(features, prompts):
            rows.append(np.array([numbers.setdefault(term, len(numbers)) for term in terms], dtype=np.int32))
            self._shapes.append(shape)
        sizes, found = np.array([len(row) for row in rows]), np.concatenate(rows)
        present = sparse.csr_array((np.ones(len(found)), found, np.r_[0, sizes.cumsum()]))
        counts = np.bincount(found)
        shared = Counter({term: int(counts[numbers[term]]) for term in sorted(numbers) if counts[numbers[term]] > 1})
        self._terms = [term for term, _ in shared.most_common(_MAX_TERMS)]
        kept = [numbers[term] for term in self._terms]
        present, counts = present[:, kept].sorted_indices(), counts[kept]
        self._rarity = np.sqrt(1 + np.log((1 + len(prompts)) / (1 + counts)))

        shapes = np.array(self._shapes)
        self._centre, spread = shapes.mean(axis=0), shapes.std(axis=0)
        self._scale = np.divide(_SHAPE_WEIGHT, spread, out=np.zeros_like(spread), where=spread > 1e-9)
        self._bounds = self._centre - 3 * spread, self._centre + 3 * spread
        blocks = [(shapes.clip(*self._bounds) - self._centre) * self._scale]
        if kept:
            blocks.insert(0, normalize(present.multiply(self._rarity).tocsr()))
        self.matrix = sparse.hstack([sparse.csr_array(block) for block in blocks], format="csr")

        # Had a prompt been left out, only the terms that two others share would be known.
        known = present @ (counts > 2)
        template = [term for term, count in shared.items() if count >= 0.97 * len(prompts)]
        self._familiarity = Familiarity(
            least_known=float(max(0.05, min(np.quantile(known / sizes, 0.005), 0.6 * np.median(known / sizes)))),
            shortest=min(map(len, prompts)) // 4,
            longest=max(map(len, prompts)) * 4,
            template=template if len(template) >= 5 else [],
        )
        names = np.array(list(numbers), dtype=object)
        self.familiar: Mask = np.array(
            [self._familiarity.admits(set(names[row]), known[i], len(prompts[i])) for i, row in enumerate(rows)]
        )

    def ridge(self, scores: Floats, rows: Mask) -> tuple[Floats, Floats]:
        """Weights and intercepts. scikit-learn's Ridge passes over the matrix for each model; this does all at once."""
        matrix, targets, shape = self.matrix[rows], scores[rows], (self.matrix.shape[1], scores.shape[1])

        def back(values: Floats) -> Floats:
            return np.ravel(matrix.T @ (values - values.mean(axis=0)))

        size = shape[0] * shape[1]
        normal = LinearOperator(
            (size, size), lambda w: back(matrix @ w.reshape(shape)) + _RIDGE_PENALTY * w, dtype=float
        )
        weights = cg(normal, back(targets), rtol=1e-3)[0].reshape(shape)
        return weights, (targets - matrix @ weights).mean(axis=0)

    def tree_inputs(self, linear_scores: Floats) -> Floats:
        return np.array(list(map(tree_inputs, linear_scores.tolist(), self._shapes)))

    def export(self, weights: Floats, intercepts: Floats) -> dict[str, Any]:
        """The weights with all scaling folded in, so that choosing only adds."""
        term_weights, shape_weights = np.split(weights.T, [len(self._terms)], axis=1)
        shape_weights = shape_weights * self._scale
        terms = np.c_[self._rarity**2, (term_weights * self._rarity).T].round(4)
        return {
            "familiarity": asdict(self._familiarity),
            "shape_bounds": np.transpose(self._bounds).tolist(),
            "linear": np.c_[intercepts - shape_weights @ self._centre, shape_weights].tolist(),
            "terms": dict(zip(self._terms, terms.tolist(), strict=True)),
        }


def _folds(prompts: Sequence[str]) -> NDArray[np.intp]:
    digests = [hashlib.sha256(prompt.encode(errors="replace")).hexdigest() for prompt in prompts]
    return np.argsort(np.argsort(digests)) % FOLDS


def _forest(inputs: Floats, scores: Floats) -> ExtraTreesRegressor:
    leaf = max(min(20, len(inputs) // 10), len(inputs) // 300)
    forest = ExtraTreesRegressor(_TREES, min_samples_leaf=leaf, max_features=0.4, max_depth=24, random_state=0)
    return forest.fit(inputs, scores)


def _export_tree(tree: Any) -> Tree:
    low, high, inputs = tree.children_left.tolist(), tree.children_right.tolist(), tree.feature.tolist()
    thresholds, values = tree.threshold.round(6).tolist(), tree.value[:, :, 0].round(4).tolist()

    def branch(node: int) -> Tree:
        if low[node] < 0:
            return [values[node]]
        return [inputs[node], thresholds[node], branch(low[node]), branch(high[node])]

    return branch(0)
