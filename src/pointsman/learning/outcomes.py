"""Reads outcomes: how well each model did on each prompt, and what that cost."""

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from pointsman.core.errors import InputError, did_you_mean
from pointsman.learning.rows import Row, read_rows

MAX_MODELS = 64
COLUMNS = {"prompt": ("input", "question"), "outcomes": (), "model": (), "score": (), "cost": ("cost_(usd)",)}

Expense = Literal["cost", "seconds"]


@dataclass(frozen=True, slots=True)
class Outcomes:
    """One row of scores and of costs for each distinct prompt, with a column for each model."""

    models: Sequence[str]
    prompts: Sequence[str]
    scores: Sequence[Sequence[float]]
    costs: Sequence[Sequence[float]]
    expense: Expense = "cost"


def read_outcomes(path: str | os.PathLike[str], *, models: Sequence[str] = (), minimise: Expense = "cost") -> Outcomes:
    """Reads rows with an `outcomes` object, or a row for each prompt and model.

    Repeats of a prompt are averaged: they are not independent evidence, and must not be split between folds.
    """
    first_rows: dict[str, Row] = {}
    measured: dict[str, dict[str, list[tuple[float, float]]]] = {}
    seen: dict[str, object] = {}
    for row in read_rows(path, COLUMNS):
        key = " ".join(row.text("prompt").lower().split())
        first_rows.setdefault(key, row)
        by_model = measured.setdefault(key, {})
        for model, outcome in model_outcomes(row):
            # `measure` marks each outcome with a digest of the prompt and settings that it used.
            asked = outcome.fields.get("asked")
            if seen.setdefault(model, asked) not in (asked, None) and asked:
                raise outcome.error("was measured under other settings than the rows before; let measure finish")
            if not models or model in models:
                by_model.setdefault(model, []).append((_score(outcome), _expense(outcome, minimise)))
    for model in models:
        if model not in seen:
            raise InputError(f'{path} has no model "{model}"; {did_you_mean(model, seen)}')
    names = sorted(set(models or seen))
    if not 2 <= len(names) <= MAX_MODELS:
        raise InputError(f"a router chooses among 2 to {MAX_MODELS} models, and {path} gives {len(names)}")
    scores, costs = [], []
    for key, by_model in measured.items():
        if missing := next((name for name in names if name not in by_model), None):
            has = ", ".join(f'"{name}"' for name in by_model) or "none"
            problem = f'no outcome for "{missing}" (this prompt has {has})'
            raise first_rows[key].error(f"{problem}; check the spelling, measure it, or leave it out with --models")
        repeats = [by_model[name] for name in names]
        scores.append([sum(score for score, _ in pairs) / len(pairs) for pairs in repeats])
        costs.append([sum(cost for _, cost in pairs) / len(pairs) for pairs in repeats])
    return Outcomes(names, [row.text("prompt") for row in first_rows.values()], scores, costs, minimise)


def model_outcomes(row: Row) -> Iterator[tuple[str, Row]]:
    """Each model of a row, with its score and cost."""
    if not row.has("outcomes"):
        if not row.has("model"):
            raise row.error('needs "outcomes", or "model", "score" and "cost"; pointsman measure writes such rows')
        yield row.text("model"), row
        return
    outcomes = row.fields["outcomes"]
    try:
        outcomes = json.loads(outcomes) if isinstance(outcomes, str) else outcomes
    except (ValueError, RecursionError):
        outcomes = None
    if not isinstance(outcomes, dict):
        raise row.error('"outcomes" must be an object such as {"small": {"score": 1, "cost": 0.001}}')
    for model, outcome in outcomes.items():
        yield model.strip(), row.nested(f'model "{model}"', outcome)


def _score(outcome: Row) -> float:
    if not 0 <= (score := outcome.number("score")) <= 1:
        raise outcome.error(f'"score" is {score:g}; scale scores to lie between 0 and 1')
    return score


def _expense(outcome: Row, name: Expense) -> float:
    if name == "cost" and not outcome.has(name):
        raise outcome.error('"cost" is unknown; give the model a price and measure again, or use --minimise seconds')
    if not 0 <= (amount := outcome.number(name)) <= 1e9:
        raise outcome.error(f'"{name}" is {amount:g}; it must lie between 0 and a billion')
    return amount
