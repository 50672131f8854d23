"""Measures how often `find_context` lists every file that a fix changed, and how long it takes.

    python benchmarks/localisation.py ROWS.jsonl CLONES [--commits CLONE ...] [--fit]

A row has `id`, `repo` (owner/name), `base_commit`, `request` and `files`. CLONES holds a git clone of each repository,
in a folder of its name. `--fit` also fits the weights, and scores each repository with weights fitted on the others.
`--commits` adds rows from those clones' own history: a subject line, and the one source file that its commit changed.
"""

import argparse
import json
import re
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path

from pointsman.coding.context.kinds import Kind, kind_of
from pointsman.coding.context.search import WEIGHTS, candidates, ranked

COMMITS_EACH = 40
# Subject lines are not the main use, but keep the weights honest on short requests and other languages.
COMMIT_SHARE = 0.3
SHRINKAGE = 0.5


def git(clone, *arguments):
    return subprocess.run(["git", "-C", clone, *arguments], capture_output=True, check=True).stdout


def commit_rows(clone):
    """The newest commits that change one source file and say more than a few words about it."""
    log = git(clone, "log", "--no-merges", "-1500", "--format=%x01%P%x02%s%x02", "--name-status")
    rows = []
    for commit in log.decode(errors="replace").split("\x01")[1:]:
        parent, subject, listing = commit.split("\x02")
        changes = [line.split("\t") for line in listing.strip().splitlines()]
        source = [change for change in changes if kind_of(change[-1]) is Kind.SOURCE]
        is_chore = re.search("typo|lint|doc|comment|chore|style", subject, re.IGNORECASE)
        if len(source) == 1 and source[0][0] == "M" and len(subject.split()) >= 5 and not is_chore:
            row = {"id": f"{clone.name}-{parent[:8]}", "repo": clone.name, "base_commit": parent}
            rows.append(row | {"request": subject, "files": source[0][1:], "set": "commits"})
    return rows[:COMMITS_EACH]


@contextmanager
def tree(row, clones, keep):
    with tempfile.TemporaryDirectory() as scratch:
        folder = (keep or Path(scratch)) / row["id"]
        if not folder.exists():
            archive = git(clones / row["repo"].rpartition("/")[2], "archive", row["base_commit"])
            folder.mkdir(parents=True)
            subprocess.run(["tar", "x", "-C", folder], input=archive, check=True)
        yield folder


def place(row, weights):
    """How long the list must be to hold every file of the fix."""
    paths = ranked(row["candidates"], weights)
    return max(paths.index(path) + 1 if path in paths else float("inf") for path in row["files"])


def fit(rows):
    """Weights, none negative, that make the changed files likeliest under a softmax over each shortlist."""
    import numpy as np
    from scipy.optimize import minimize
    from scipy.special import log_softmax

    cases = []
    for row in rows:
        share = (COMMIT_SHARE if row["set"] == "commits" else 1) / len(row["files"])
        wanted = np.array([share * (found.path in row["files"]) for found in row["candidates"]])
        if wanted.any():
            cases.append((np.array([[found.signals[name] for name in WEIGHTS] for found in row["candidates"]]), wanted))

    def loss(weights):
        total, slope = SHRINKAGE * weights @ weights, 2 * SHRINKAGE * weights
        for signals, wanted in cases:
            chances = log_softmax(signals @ weights)
            total -= wanted @ chances
            slope += (np.exp(chances) * wanted.sum() - wanted) @ signals
        return total, slope

    best = minimize(loss, np.zeros(len(WEIGHTS)), jac=True, bounds=[(0, None)] * len(WEIGHTS))
    return dict(zip(WEIGHTS, best.x.round(1).tolist(), strict=True))


def report(heading, rows):
    print(f"\n{heading:24} rows  top 1  top 5  top 10  CPU s (median, worst): first, again")
    groups = defaultdict(list)
    for key in ("repo", "set"):
        for row in rows:
            groups[row[key]].append(row)
    for name, group in groups.items():
        shares = "".join(f"{statistics.mean(row['place'] <= top for row in group):7.0%}" for top in (1, 5, 10))
        times = ([row[call] for row in group] for call in ("first", "again"))
        spans = "".join(f"{statistics.median(seconds):10.2f}{max(seconds):6.2f}" for seconds in times)
        print(f"{name:24}{len(group):5}{shares}{spans}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", type=Path)
    parser.add_argument("clones", type=Path)
    parser.add_argument("--commits", nargs="*", default=[], metavar="CLONE")
    parser.add_argument("--fit", action="store_true")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the unpacked trees between runs")
    options = parser.parse_args()
    rows = [json.loads(line) | {"set": "issues"} for line in options.rows.read_bytes().splitlines()]
    rows += [row for name in options.commits for row in commit_rows(options.clones / name)]
    for row in rows:
        with tree(row, options.clones, options.keep) as root:
            started = time.process_time()
            row["candidates"] = candidates(row["request"], root=root)
            row["place"] = place(row, WEIGHTS)
            row["first"] = time.process_time() - started
            candidates(row["request"], root=root)
            row["again"] = time.process_time() - started - row["first"]
    report("Shipped weights", rows)
    if options.fit:
        held_out = {repo: fit([row for row in rows if row["repo"] != repo]) for repo in {row["repo"] for row in rows}}
        report("Repository held out", [row | {"place": place(row, held_out[row["repo"]])} for row in rows])
        print("\nFitted on every row:", json.dumps(fit(rows)))


if __name__ == "__main__":
    main()
