"""Mends one slip of the fingers in the few words that a route can turn on."""

import re
from functools import cache

_KEY_WORDS = """
continue resume parallel subtask subtasks independent concurrently simultaneously sequentially delegate directly
yourself explore investigate break smaller tasks typo these files remaining finish implement broken something
separate improve refactor rename update change comment everywhere next
"""
# Real words that are one slip away from a key word.
_REAL_WORDS = "task file beak bream thee net ext fies flies fils finis chang filles tass"
_VOWELS = "aeiou"


def mended(text: str) -> str:
    slips = _slips()
    return re.sub(r"[a-z]{3,}", lambda word: slips.get(word[0], word[0]), text)


@cache
def _slips() -> dict[str, str]:
    slips = {}
    for word in _KEY_WORDS.split():
        for at in range(1, len(word)):
            head, letter, tail = word[:at], word[at], word[at + 1 :]
            slips[head + tail] = slips[head + letter * 2 + tail] = slips[head + tail[:1] + letter + tail[1:]] = word
            if letter in _VOWELS and len(word) > 7:
                slips.update({head + vowel + tail: word for vowel in _VOWELS})
    for word in f"{_KEY_WORDS} {_REAL_WORDS}".split():
        slips.pop(word, None)
    return slips
