"""Turns a prompt into what a learned router weighs. Fitting and choosing both use it.

Stored routers depend on every detail here: a change needs a new format version in `learned`.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import log1p
from typing import NamedTuple
from unicodedata import normalize

# Instructions stand at the start or the end of a long prompt, and reading only those bounds the time.
_HEAD, _TAIL = 800, 400
# These scripts have no spaces, so each character is a token; elsewhere a word, a number or a sign is.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_TOKEN = re.compile(rf"[^\W\d{_UNSPACED}]+|[0-9]+|\S")
_NUMBER = re.compile("[0-9]+")
# Only a number's size is kept, so no account or phone number reaches a router file.
_MASK_DIGITS = str.maketrans("123456789", "000000000")

_NOT_CAPITALS = bytes(byte for byte in range(256) if not 65 <= byte <= 90)

SHAPE_SIZE = 14


class PromptFeatures(NamedTuple):
    terms: set[str]
    """Tokens, and pairs of neighbouring tokens."""
    shape: list[float]
    """Measures of length, numbers, layout and wording."""


def features(prompt: str) -> PromptFeatures:
    text = prompt if len(prompt) <= _HEAD + _TAIL else f"{prompt[:_HEAD]} {prompt[-_TAIL:]}"
    lower = normalize("NFC", text).lower()
    tokens = _TOKEN.findall(lower.translate(_MASK_DIGITS))
    terms = set(tokens)
    distinct, count = len(terms), len(tokens) or 1
    terms.update(map(" ".join, pairwise(["<start>", *tokens, "<end>"])))
    numbers = _NUMBER.findall(text)
    words = list(filter(str.isalpha, tokens))
    shape = [
        log1p(len(prompt)),
        log1p(count),
        log1p(len(numbers)),
        log1p(len(set(numbers))),
        log1p(max(map(len, numbers), default=0)),
        len(numbers) / count,
        (count - len(words) - len(numbers)) / count,
        len("".join(words)) / (len(words) or 1),
        distinct / count,
        log1p(text.count("\n")),
        log1p(text.count(". ") + text.count("? ")),
        log1p(text.count(",")),
        log1p(len(text.partition("\n")[0])),
        len(text.encode(errors="replace").translate(None, _NOT_CAPITALS)) / (len(text) or 1),
    ]
    return PromptFeatures(terms, shape)


@dataclass(frozen=True, slots=True)
class Familiarity:
    """The limits within which a prompt is like those that a router was fitted on."""

    least_known: float
    """The least share of a prompt's terms that the router must know."""
    shortest: int
    longest: int
    template: Sequence[str]
    """Terms that nearly all of those prompts had, such as the labels of a form."""

    def admits(self, terms: set[str], known: int, length: int) -> bool:
        # Everyday words make any English look known, so a prompt that is off the template must be known almost whole.
        off_template = 3 * len(terms.intersection(self.template)) < len(self.template)
        least = max(self.least_known, 0.85 * off_template)
        return known >= least * len(terms) and self.shortest <= length <= self.longest


def tree_inputs(linear_scores: Sequence[float], shape: Sequence[float]) -> list[float]:
    """What the trees split on: each model's lead over the average, that average, and the prompt's shape."""
    average = sum(linear_scores) / len(linear_scores)
    return [*(score - average for score in linear_scores), average, *shape]
