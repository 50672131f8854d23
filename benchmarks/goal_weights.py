"""Fits the goal heuristic's weights, and scores the fit on goals that it did not see.

    python benchmarks/goal_weights.py [FILE ...] [--by-source] [--misses] [--write]

Each file holds labelled goals, one JSON object a line, as for `pointsman eval`. The project's own goals are always
used, but goals-unseen*.jsonl are only scored. Needs the `learn` extra.
"""

import argparse
import json
import zlib
from collections import Counter
from pathlib import Path

import numpy as np
from goal_accuracy import DATA, load, score
from scipy import sparse
from scipy.optimize import Bounds, minimize, minimize_scalar
from scipy.sparse.csgraph import connected_components
from scipy.special import expit

from pointsman.routing.goals.features import GRAMMAR, features, scale
from pointsman.routing.goals.reading import Reading
from pointsman.routing.goals.rules import exact_rule
from pointsman.routing.goals.verdict import WEIGHTS_FILE, judge, reason_of, tags_of, weigh
from pointsman.routing.text import words

OWN = [DATA / "goals-tuning.jsonl", DATA / "goals-varied.jsonl"]
UNSEEN = sorted(DATA.glob("goals-unseen*.jsonl"))
COMPATIBLE = Path(__file__).parents[1] / "tests" / "routing" / "compatible-goals.jsonl"
FOLDS = 5
FEWEST_GOALS = 6
PENALTY = 3.0
SMALLEST_WEIGHT = 0.035
# Real goals are scarcer than written ones, and a missed check is the dearest mistake.
REAL = 2.0
TEAM = {"check": 4.0, "work": 0.7}
KEEP_TRIES = 12
SAME_WORDS = 0.6


def incidence(sets, names):
    """A matrix with a row for each set, and a 1 in the column of each name that it holds."""
    column = {name: index for index, name in enumerate(names)}
    cells = [(row, column[name]) for row, held in enumerate(sets) for name in held if name in column]
    return sparse.csr_matrix((np.ones(len(cells)), tuple(zip(*cells, strict=True))), shape=(len(sets), len(names)))


def families(rows):
    """A number for each goal, which its translations and near-duplicates share."""
    sets = [set(words(row["goal"])) for row in rows]
    held = incidence(sets, sorted(set().union(*sets)))
    shared, sizes = (held @ held.T).tocoo(), np.array([len(each) for each in sets])
    alike = shared.data >= SAME_WORDS * (sizes[shared.row] + sizes[shared.col] - shared.data)
    groups = [{row.get("group", row["goal"])} for row in rows]
    grouped = incidence(groups, sorted(set().union(*groups)))
    links = sparse.csr_matrix((np.ones(alike.sum()), (shared.row[alike], shared.col[alike])), shape=shared.shape)
    return connected_components(links + grouped @ grouped.T)[1]


def fit(rows):
    """Both models. Each learns from every single goal, and from the team goals of its own kind."""
    checks = [row for row in rows if row["expected"] == "single" or row.get("critical")]
    work = [row for row in rows if not row.get("critical")]
    return {"check": regression("check", checks), "work": regression("work", work)}


def regression(model, rows):
    """Logistic regression. A feature may favour a team only if one of the model's reasons can say why."""
    counts = Counter(name for row in rows for name in row["features"])
    names = sorted(name for name, count in counts.items() if count >= FEWEST_GOALS)
    shown = incidence([row["features"] for row in rows], names)
    shown = sparse.diags([scale(row["features"]) for row in rows]) @ shown
    shown = sparse.hstack([np.ones((len(rows), 1)), shown]).tocsr()
    sign = np.array([1 if row["expected"] == "team" else -1 for row in rows])
    importance = np.where(sign > 0, TEAM[model], 1) * [REAL if row["real"] else 1 for row in rows]
    highest = [0, *(np.inf if reason_of(name, model) and not reason_of(name, "single") else 0 for name in names)]
    penalty = np.array([0, *map(penalty_of, names)])

    def loss(weights):
        margins = sign * (shown @ weights)
        value = importance @ np.logaddexp(0, -margins) + penalty @ weights**2 / 2
        return value, shown.T @ (-importance * sign * expit(-margins)) + penalty * weights

    # A goal of the compatible set counts for more until it is routed rightly.
    kept = np.array([row["file"] == COMPATIBLE.name and not row["ruled"] for row in rows])
    weights, bounds = np.zeros(len(highest)), Bounds(-np.inf, highest)
    for _ in range(KEEP_TRIES):
        weights = minimize(loss, weights, jac=True, bounds=bounds, options={"ftol": 1e-5, "maxcor": 5}).x
        rounded = np.where(abs(weights) < SMALLEST_WEIGHT, 0, weights.round(2))
        if not (unsafe := kept & (sign * (shown @ rounded) < 0.1)).any():
            break
        importance[unsafe] *= 3
    bias, *rest = rounded.tolist()
    return {"bias": bias} | {name: weight for name, weight in zip(names, rest, strict=True) if weight}


def penalty_of(feature):
    """A count of a tag is trusted most, and a feature of mere grammar least."""
    return PENALTY * (1 / 6 if "*" in feature else 1) * (4 if tags_of(feature) & GRAMMAR else 1)


def slopes(rows, models):
    """What turns odds into confidence on each side, from real goals under a fit that left them out."""
    rows = [row for row in rows if not row["ruled"]]
    rows = [row for row in rows if row["real"]] or rows
    odds = np.array([weigh(row["reading"], models[row["fold"]])[0] for row in rows])
    margins = odds * [1 if row["expected"] == "team" else -1 for row in rows]

    def slope(side):
        best = minimize_scalar(lambda slope: np.logaddexp(0, -slope * margins[side]).sum(), bounds=(0.2, 1.2))
        return round(float(best.x), 2)

    return {"confidence": {"team": slope(odds > 0), "single": slope(odds <= 0)}}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--by-source", action="store_true", help="leave out whole sources, not a fifth of each")
    parser.add_argument("--misses", action="store_true", help="print each left-out goal that is routed wrongly")
    parser.add_argument("--write", action="store_true", help="replace the package's weights")
    arguments = parser.parse_args()
    rows = [row for path in (*OWN, COMPATIBLE, *arguments.files) for row in load(path)]
    for row, family in zip(rows, families(rows), strict=True):
        goal, source = Reading(row["goal"]), row.get("source", "model-written")
        row["reading"] = goal
        row |= {"features": features(goal), "ruled": bool(exact_rule(goal)), "real": source != "model-written"}
        own = row["file"] if not row["real"] else source
        row["fold"] = own if arguments.by_source else zlib.crc32(str(family).encode()) % FOLDS
    models = {fold: fit([row for row in rows if row["fold"] != fold]) for fold in {row["fold"] for row in rows}}
    calibration = slopes(rows, models)
    models = {fold: weights | calibration for fold, weights in models.items()}
    for name in dict.fromkeys(row["file"] for row in rows):
        left_out = [row for row in rows if row["file"] == name]
        verdicts = [judge(row["goal"], models[row["fold"]]) for row in left_out]
        score(f"{name}, cross-validated", left_out, verdicts, arguments.misses)
    weights = calibration | fit(rows)
    for path in UNSEEN:
        unseen = load(path)
        score(f"{path.name}, never fitted", unseen, [judge(row["goal"], weights) for row in unseen], show_misses=False)
    if arguments.write:
        WEIGHTS_FILE.write_text(json.dumps(weights, indent=0) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
