"""Fits the weights of the coding router's estimates, and cross-validates the router with them.

    python benchmarks/coding_weights.py PROMPTS.jsonl [...] [--misses] [--write]

The files hold people's own prompts, as docs/coding-estimate.md describes. The labelled batches in
benchmarks/data/ are added to them. Needs the `learn` extra.
"""

import argparse
import math
import zlib
from collections import Counter, defaultdict
from pathlib import Path

from coding_routes import DATA, laid_out, read_rows, report, score_prompts
from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import LogisticRegression

from pointsman.coding.request import estimate
from pointsman.coding.request.signals import Signals

DIRECT, PLAN, LOOK = "execute_direct", "delegate_taskmanager", "needs_context_first"
FOLDS = 5
# A word that few people use says more about them than about prompts, and must not be shipped.
FEWEST_SOURCES = 8
FULL_WEIGHT_ROWS = 25
OWN_ROW_WEIGHT = 0.5
INVERSE_PENALTY = 0.7
SMALLEST_WEIGHT = 5


def own_rows():
    """The repository's batches, as prompts. A request that depends on a task folder or known context is left out."""
    rows = read_rows(DATA / "coding_prompts.jsonl")
    for path in sorted(DATA.glob("coding_requests_*.jsonl")):
        for row in read_rows(path):
            if row["expected"] in (DIRECT, PLAN, LOOK) and not (row.get("context_files") or row.get("file_count")):
                rows.append({**row, "kind": "request", "first": True, "ok": [row["expected"]]})
    return rows


def labels(row):
    """Whether each claim holds. A row that only expects a look says nothing of whether direct work would do."""
    is_request = row["kind"] == "request"
    found = {"request": is_request, "large": PLAN in (row.get("ok") or ())}
    if is_request and row.get("expected") != LOOK:
        found["small"] = DIRECT in row["ok"]
    # The repository's rows mostly name one route, where a look first would also have been acceptable.
    if "source" in row:
        found["plainly_large"] = found["large"] and LOOK not in row["ok"]
        if is_request:
            found["plainly_small"] = found["small"] and LOOK not in row["ok"]
    return found


def fit(rows):
    users = defaultdict(set)
    for row in rows:
        for name in row["features"]:
            users[name].add(row.get("source", row["request"]))
    common = {name for name, sources in users.items() if len(sources) >= FEWEST_SOURCES}
    columns = [regression(claim, rows, common) for claim in estimate.Chances._fields]
    return {name: " ".join(str(each.get(name, 0)) for each in columns) for name in sorted(set().union(*columns))}


def regression(claim, rows, common):
    rows = [row for row in rows if claim in labels(row)]
    sizes = Counter(row.get("source") for row in rows)
    importance = [
        min(1, math.sqrt(FULL_WEIGHT_ROWS / sizes[row["source"]])) if "source" in row else OWN_ROW_WEIGHT
        for row in rows
    ]
    columns = DictVectorizer()
    shown = columns.fit_transform({name: row["features"][name] for name in common & {*row["features"]}} for row in rows)
    model = LogisticRegression(C=INVERSE_PENALTY, max_iter=1000)
    model.fit(shown, [labels(row)[claim] for row in rows], sample_weight=importance)
    weights = zip(columns.feature_names_, (100 * model.coef_[0]).tolist(), strict=True)
    kept = {name: round(weight) for name, weight in weights if abs(weight) >= SMALLEST_WEIGHT}
    return kept | {"@bias": round(100 * float(model.intercept_[0]))}


def cross_validate(rows, scored, folder):
    """The faults on the scored rows, each under weights that were fitted without its source."""
    faults = defaultdict(lambda: ([], 0))
    for fold in range(FOLDS):
        estimate.shipped_weights().clear()
        estimate.shipped_weights().update(fit([row for row in rows if row["fold"] != fold]))
        for fault, (misses, of) in score_prompts([row for row in scored if row["fold"] == fold], folder).items():
            faults[fault] = (faults[fault][0] + misses, faults[fault][1] + of)
    return faults


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--misses", action="store_true", help="print each fault")
    parser.add_argument("--write", action="store_true", help="replace the package's weights")
    arguments = parser.parse_args()
    given = [row for path in arguments.files for row in read_rows(path)]
    rows = [*own_rows(), *given]
    for row in rows:
        row["features"] = estimate.features(Signals(row["request"]), in_session=not row["first"])
        row["fold"] = zlib.crc32(row.get("source", row["request"]).encode()) % FOLDS
    if arguments.write:
        text = "".join(f"{name}\t{weights}\n" for name, weights in fit(rows).items())
        Path(estimate.WEIGHTS_FILE).write_text(text, encoding="utf-8")
    with laid_out() as folder:
        report("cross-validated", cross_validate(rows, given, folder), arguments.misses)


if __name__ == "__main__":
    main()
