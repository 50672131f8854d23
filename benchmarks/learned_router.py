"""Measures the learned router, with its default configuration, on prompts that it was not fitted on.

    python benchmarks/learned_router.py OUTCOMES... [--rotate]

Each argument is an outcomes file or a folder of them. A hash of the prompt holds out 30% of each set; the router's
design was chosen on the other 70% alone. With --rotate, every prompt is held out once, in five fits on 80% each:
less noisy, but it includes the prompts that the design saw.
"""

import argparse
import hashlib
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from pointsman.learning.fitting import fit_router
from pointsman.learning.outcomes import read_outcomes
from pointsman.routing.learned import LearnedRouter


def bucket(prompt):
    return int.from_bytes(hashlib.sha256(f"split:{prompt}".encode()).digest()[:4], "big") % 100


def fit(outcomes, rows):
    """The router as a user would load it, and the CPU seconds that fitting took."""
    part = {name: [getattr(outcomes, name)[row] for row in rows] for name in ("prompts", "scores", "costs")}
    started = time.process_time()
    fitted = fit_router(replace(outcomes, **part))
    seconds = time.process_time() - started
    with tempfile.TemporaryDirectory() as folder:
        fitted.save(Path(folder, "router.json"))
        return LearnedRouter.load(Path(folder, "router.json")), seconds


def apgr(preference, gains):
    """The share of the quality gap recovered, averaged over the share of prompts sent to the strong model."""
    recovered = np.r_[0, gains[np.argsort(-preference)].cumsum()] / gains.sum()
    return np.trapezoid(recovered, dx=1 / len(gains))


def measure(path, rotate):
    outcomes = read_outcomes(path)
    scores, costs = np.array(outcomes.scores), np.array(outcomes.costs)
    buckets = np.array([bucket(prompt) for prompt in outcomes.prompts])
    rows, picks, bests, predicted, waits = [], [], [], [], []
    for held in [buckets % 5 == fold for fold in range(5)] if rotate else [buckets < 30]:
        router, _ = fit(outcomes, np.flatnonzero(~held))
        for row in np.flatnonzero(held):
            started = time.perf_counter()
            choice = router.choose(outcomes.prompts[row])
            waits.append(time.perf_counter() - started)
            rows.append(row)
            picks.append(router.models.index(choice.model))
            bests.append(router.models.index(router.best))
            predicted.append(list(choice.scores.values()))
    area = "-"
    if len(outcomes.models) == 2:
        strong_less_weak = [1, -1] if scores[:, 0].mean() > scores[:, 1].mean() else [-1, 1]
        area = f"{apgr(np.array(predicted) @ strong_less_weak, scores[rows] @ strong_less_weak):.3f}"
    points = 100 * (scores[rows, picks] - scores[rows, bests])
    return [
        path.name.split(".")[0],
        f"{len(rows):,}",
        area,
        f"{costs[rows, picks].sum() / costs[rows, bests].sum():.2f}",
        f"{points.mean():+.1f} ± {1.96 * points.std() / len(rows) ** 0.5:.1f}",
        f"{np.median(waits) * 1e6:.0f} µs",
        f"{fit(outcomes, range(len(buckets)))[1]:.1f} s for {len(buckets):,}",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("outcomes", nargs="+", type=Path)
    parser.add_argument("--rotate", action="store_true")
    arguments = parser.parse_args()
    print("| Set | Unseen prompts | APGR | Cost | Quality, points | Median choice | Fit, CPU |\n" + "|---" * 7 + "|")
    for given in arguments.outcomes:
        for path in sorted(given.glob("*.jsonl*")) if given.is_dir() else [given]:
            print(f"| {' | '.join(measure(path, arguments.rotate))} |", flush=True)


if __name__ == "__main__":
    main()
