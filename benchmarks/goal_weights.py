"""Fits the goal heuristic's weights, and scores them by cross-validation.

    python benchmarks/goal_weights.py [FILE ...] [--keep FILE] [--write]

Each file holds labelled goals, one JSON object a line; a third of it is left out, for `goal_accuracy.py --aside`.
All of benchmarks/data/goals-tuning.jsonl is always used. Needs the `learn` extra.
"""

import argparse
import zlib
from pathlib import Path

import numpy as np
from goal_accuracy import is_set_aside, load
from scipy.optimize import minimize
from scipy.special import expit

from pointsman.routing.goals import weights as shipped
from pointsman.routing.goals.demands import demands
from pointsman.routing.goals.signals import SIGNALS, shown
from pointsman.routing.goals.verdict import read

TUNING = Path(__file__).parent / "data" / "goals-tuning.jsonl"
COMPATIBLE = Path(__file__).parents[1] / "tests" / "routing" / "compatible-goals.jsonl"
FOLDS = 10
# Every weight is drawn towards this size, so a signal that few goals show still counts in its own direction.
PRIOR = 1.0
PULL = 0.8
LEAST = 0.25
KEEP_TRIES = 100
# Each of these must choose a team when nothing speaks against it, whatever the labels say.
DECISIVE = ("long_instruction", "stages", "numbered_stages", "bare_list", "dense_enumeration", "shared_work")


def measure(rows):
    """Each goal's signal strengths after a constant 1, and whether a demand decides it without them."""
    readings = [read(row["goal"]) for row in rows]
    found = [{signal.name: evidence.strength for signal, evidence in shown(reading)} for reading in readings]
    strengths = [[1, *(each.get(signal.name, 0) for signal in SIGNALS)] for each in found]
    return np.array(strengths, float), np.array([bool(demands(reading)) for reading in readings])


def fit(strengths, team, kept):
    """Logistic regression in which each weight keeps its sign. A `kept` row counts more until it is right."""
    prior = np.array([0, *(PRIOR * signal.favours for signal in SIGNALS)])
    bounds = [(None, None), *((LEAST, None) if signal.favours > 0 else (None, -LEAST) for signal in SIGNALS)]
    alone = [[1, *(signal.name == name for signal in SIGNALS)] for name in DECISIVE]
    strengths = np.vstack([strengths, alone])
    team, kept = np.append(team, [True] * len(alone)), np.append(kept, [True] * len(alone))
    importance = np.ones(len(team))

    def loss(weights):
        odds = strengths @ weights
        value = importance @ (np.logaddexp(0, odds) - team * odds) + PULL * ((weights - prior) ** 2).sum()
        return value, strengths.T @ (importance * (expit(odds) - team)) + 2 * PULL * (weights - prior)

    for _ in range(KEEP_TRIES):
        weights = minimize(loss, prior, jac=True, bounds=bounds).x.round(2)
        unsafe = kept & (np.where(team, 1, -1) * (strengths @ weights) < 0.1)
        if not unsafe.any():
            break
        importance[unsafe] += 1
    return weights


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--keep", type=Path, default=COMPATIBLE, help="goals whose answers must not change")
    parser.add_argument("--write", action="store_true", help="replace the package's weights")
    arguments = parser.parse_args()
    rows = load(TUNING) + [row for path in arguments.files for row in load(path) if not is_set_aside(row)]
    rows += [{**row, "kept": True} for row in load(arguments.keep)]
    strengths, demanded = measure(rows)
    team, files = np.array([row["expected"] == "team" for row in rows]), np.array([row["file"] for row in rows])
    kept = np.array(["kept" in row for row in rows])
    # Translations of one goal share a fold.
    folds = np.array([zlib.crc32(row.get("group", row["goal"]).encode()) % FOLDS for row in rows])
    routed = demanded.copy()
    for fold in range(FOLDS):
        seen = ~demanded & (folds != fold)
        routed |= (folds == fold) & (strengths @ fit(strengths[seen], team[seen], kept[seen]) > 0)
    for name in dict.fromkeys(files):
        print(f"{name}: {(routed == team)[files == name].mean():.1%} right, {FOLDS}-fold cross-validated")
    weights = fit(strengths[~demanded], team[~demanded], kept[~demanded])
    names = ["bias", *(signal.name for signal in SIGNALS)]
    table = "".join(f'    "{name}": {weight + 0.0},\n' for name, weight in zip(names, weights, strict=True))
    if arguments.write:
        about = "What each signal adds to the log-odds of a team. Written by benchmarks/goal_weights.py."
        Path(shipped.__file__).write_text(f'"""{about}"""\n\nWEIGHTS = {{\n{table}}}\n', encoding="utf-8")
    else:
        print(table, end="")


if __name__ == "__main__":
    main()
