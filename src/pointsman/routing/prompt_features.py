"""Turns a prompt into the terms that a learned router weighs. Fitting and choosing both use it.

Stored routers depend on every detail here: a change needs a new format version in `learned`.
"""

import re
from itertools import pairwise

# Chinese and Japanese have no spaces, so each character is a token; elsewhere a word, a number or a sign is.
_TOKEN = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W\d\u3040-\u30ff\u3400-\u9fff]+|\d+|\S")


def terms(prompt: str) -> set[str]:
    """The prompt's tokens and pairs of neighbouring tokens."""
    tokens = _TOKEN.findall(prompt[:4000].lower())
    return {*tokens, *map(" ".join, pairwise(tokens))}
