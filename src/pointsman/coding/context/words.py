"""Splits prose, paths and identifiers into the same comparable words."""

import re
from functools import lru_cache

_CJK = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_PART = re.compile(rf"[A-Z]{{2,}}s(?![a-z])|[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W\dA-Z_a-z{_CJK}]+")
_UNSPACED = re.compile(f"[{_CJK}]+")
_ENDING = re.compile(r"(?<=...)(?:i[sz]ations?|ations?|ions?|ings?|ers?|ors?|ed|ly|ments?|(?<![su])s)$")
_TAIL = re.compile(r"(?<=...)(?:i[sz]e?|ate?|ie?|e|y|(?<=([b-df-hj-np-tv-z]))\1)$")


def words(text: str) -> list[str]:
    """The stems in `text`. Scripts that are written without spaces give each pair of neighbouring characters."""
    found = [stem(part) for part in _PART.findall(text) if len(part) > 1]
    if not text.isascii():
        found += [run[at : at + 2] for run in _UNSPACED.findall(text) for at in range(len(run) - 1)]
    return found


@lru_cache(maxsize=100_000)
def stem(word: str) -> str:
    """One spelling for "parse", "Parser", "parsed" and "parsing"."""
    return _TAIL.sub("", _ENDING.sub("", word.lower()))


FILLER = frozenset(
    words("""
    about above actually after again all already also am an and any anything are as at be because been before being
    below both but by can cannot could did didn do does doesn doing don each either etc even for from had has have
    having he hello her here hi him his how however if in into is isn it its just like ll may maybe me might more most
    much must my no nor not now of off on one only or other our out over own please probably quite rather re really
    same seems she should since so some something still such than thanks that the their them then there these they
    think this those though through to too under until up us ve very want was we were what when where whether which
    while who why will with would you your fix bug issue problem
    """)
)
