"""Estimates what phrases alone cannot tell about a prompt, by logistic regression on its words and signals.

benchmarks/coding_weights.py fits the weights, and must be run again when the features change.
"""

import math
import os
from functools import cache, lru_cache
from itertools import pairwise
from typing import NamedTuple

from pointsman.coding.request.signals import Signals
from pointsman.coding.request.topics import topic

WEIGHTS_FILE = os.path.join(os.path.dirname(__file__), "weights.tsv")

_LIKELY_REQUEST = 0.6
# Up to the plain length a phrase is believed. Beyond it, the chance that is asked for rises by 1 over a span.
_PLAIN_LENGTH, _SPAN, _LENIENT_SPAN, _SURE = 35, 125, 350, 0.85
# Acting or planning wrongly, against a needless look at the code.
_COST_OF_HARM = 1.7
# What a plan gains for a large job even where a look first would do.
_WORTH_OF_PLAN = 0.15
_OPENING_WORDS, _LEAD_WORDS = 4, 11
_SHORT_LENGTH = 120
_SIGNAL_VALUE, _LEAD_WORD_VALUE, _WORDS_VALUE = 0.5, 0.25, 3
_FLAGS = (
    "is_report",
    "is_question",
    "is_correction",
    "asks_for_work",
    "pastes_failure",
    "pastes_static_error",
    "names_symbol",
)
_SCOPE_PHRASES = (
    *("builds", "builds_much", "system", "product", "one_piece", "document", "sweeping", "whole_project", "repeated"),
    *("small", "exact_edit", "code_unit", "detail", "targets_file", "inside_file", "edits_document"),
    *("file_as_source", "works_through"),
)
_PHRASES = (
    *_SCOPE_PHRASES,
    *("order", "polite", "wish", "symptom", "chore", "thanks", "writing", "refers_back", "pronoun", "go_on"),
    *("steering", "open_ended", "rebuild", "beyond_file", "spreads", "complex", "one_detail", "bystanders"),
    *("reworks_file", "starts_from_file", "breakdown", "a_plan", "english"),
)


class Chances(NamedTuple):
    """How likely each statement about a prompt is."""

    request: float
    """It is a new request for work."""
    small: float
    """One coder can simply make the change."""
    plainly_small: float
    """So plainly that a look at the code first would be wasted."""
    large: float
    """It deserves a plan."""
    plainly_large: float


def chances(signals: Signals, *, in_session: bool = False) -> Chances:
    """`in_session` says that other prompts came before this one."""
    # The cache would tell a default from the same value given by name.
    return _chances(signals, in_session)


@lru_cache(maxsize=2)
def _chances(signals: Signals, in_session: bool) -> Chances:
    weights, found = shipped_weights(), features(signals, in_session=in_session) | {"@bias": 1}
    terms = [[int(each) * value for each in weights[name].split()] for name, value in found.items() if name in weights]
    return Chances(*(1 / (1 + math.exp(-sum(column) / 100)) for column in zip(*terms, strict=True)))


def is_question(signals: Signals) -> bool:
    """Whether a prompt that is worded as a question wants only an answer. Many are reports or wishes."""
    return signals.is_question and (signals.words.has("no_edits") or chances(signals).request < _LIKELY_REQUEST)


def gains(signals: Signals) -> tuple[float, float]:
    """What acting at once, and what planning at once, can be expected to gain over a look at the code."""
    estimate = chances(signals)
    return (
        estimate.plainly_small - _COST_OF_HARM * (1 - estimate.small),
        estimate.plainly_large + _WORTH_OF_PLAN - _COST_OF_HARM * (1 - estimate.large),
    )


def may_be_small(signals: Signals) -> bool:
    """Whether the estimate bears out a phrase that speaks for acting at once."""
    return chances(signals).small > _needed(signals, _SPAN) or gains(signals)[0] > 0


def may_be_large(signals: Signals, *, lenient: bool = False) -> bool:
    """Whether the estimate bears out a phrase that speaks for a plan."""
    return chances(signals).large > _needed(signals, _LENIENT_SPAN if lenient else _SPAN) or gains(signals)[1] > 0


def _needed(signals: Signals, span: float) -> float:
    return min(_SURE, (signals.length - _PLAIN_LENGTH) / span)


@cache
def shipped_weights() -> dict[str, str]:
    """Each feature's weight for each chance, in hundredths. They stay text, since a prompt needs few of them."""
    with open(WEIGHTS_FILE, encoding="utf-8") as file:
        cells = file.read().replace("\n", "\t").split("\t")
    return dict(zip(cells[::2], cells[1::2], strict=False))


def features(signals: Signals, *, in_session: bool) -> dict[str, float]:
    """Words, pairs of words, opening words ("^") and signals ("@"), which count again in a short prompt ("@@").

    The words and phrases of the sentence that first asks for something count again too (">").
    """
    tokens = signals.words.tokens
    words = {*tokens, *map(" ".join, pairwise(tokens)), *(f"^{token}" for token in tokens[1 : _OPENING_WORDS + 1])}
    marks = ("@@", "@") if len(signals.words.text) <= _SHORT_LENGTH else ("@",)
    # Scaled so that a long prompt does not outweigh its signals.
    found = dict.fromkeys(words, _WORDS_VALUE / math.sqrt(len(words) + 5))
    found |= {mark + name: _SIGNAL_VALUE for name in _signals_shown(signals, in_session) for mark in marks}
    if lead := signals.lead:
        found |= {f">{token}": _LEAD_WORD_VALUE for token in lead.tokens[1 : _LEAD_WORDS + 1]}
        marks = (">@", ">@documents@") if signals.names_only_documents else (">@",)
        found |= {mark + name: _SIGNAL_VALUE for name in filter(lead.has, _SCOPE_PHRASES) for mark in marks}
        found |= {">@file": _SIGNAL_VALUE} if "FILE" in lead.tokens else {}
    return found


def _signals_shown(signals: Signals, in_session: bool) -> list[str]:
    words = signals.words
    counts = (
        ("length", signals.length, (15, 30, 50, 80, 130, 220, 360, 650, 1100, 1800)),
        ("lines", words.text.count("\n"), (0, 3, 8, 20)),
        ("pasted", len(signals.request) - len(signals.own_words), (50, 500)),
        ("subjects", len(topic(words.text[:_SHORT_LENGTH])), (0, 1, 2, 4)),
        ("paths", len(signals.files), (0, 1, 2, 3)),
        ("files", signals.named_files, (0, 1, 2, 3)),
        ("pasted_files", len(signals.pasted_files) if signals.pastes_failure else 0, (0, 1, 2)),
        ("documents", signals.names_only_documents, (0,)),
        ("jobs", signals.jobs, (0, 1, 2, 4)),
        ("listed", len(signals.listed), (1, 2, 3, 5)),
        ("capabilities", words.kinds("capability"), (1, 2, 3, 5)),
        ("earlier", in_session, (0,)),
    )
    return [
        *(f"{name}>{step}" for name, count, steps in counts for step in steps if count > step),
        *(name for name in _FLAGS if getattr(signals, name)),
        *filter(words.has, _PHRASES),
        *words.languages,
    ]
