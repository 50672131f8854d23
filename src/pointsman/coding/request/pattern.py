"""Regular expressions in English, Chinese, Japanese and Korean, matched with or without negation."""

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from pointsman.routing.text import cjk_languages

FILE = "§"
"""Stands for a file's path in a RequestText."""
SYMBOL = "¤"
"""Stands for a name from the code."""

_NEGATION_WINDOW = 48


class RequestText(NamedTuple):
    """A request's own words in lower case, and the languages that they may be in."""

    text: str
    languages: tuple[str, ...]


def request_text(text: str) -> RequestText:
    languages = cjk_languages(text)
    if not languages or re.search("[a-z]+ [a-z]+ [a-z]", text):
        languages.append("en")
    return RequestText(text, tuple(languages))


class Pattern:
    """Regex source by language. Each is compiled when a request in that language first needs it.

    English is matched as whole words. `needs` lists fragments of which every English match holds one; looking for
    those first saves most of the compiling, which would otherwise be most of the hook's time.
    """

    def __init__(self, *, en: str, zh: str, ja: str, ko: str, needs: str = "") -> None:
        self._sources = {"en": rf"(?<!\w)(?<!\w-)(?:{en})(?!(?<=\w)\w)", "zh": zh, "ja": ja, "ko": ko}
        self._needs = needs.split()

    def matches(self, words: RequestText) -> Iterator[re.Match[str]]:
        for pattern in self._patterns(words):
            yield from pattern.finditer(words.text)

    def occurs(self, words: RequestText) -> bool:
        return any(pattern.search(words.text) for pattern in self._patterns(words))

    def affirmed(self, words: RequestText) -> bool:
        return any(not _is_negated(words, match) for match in self.matches(words))

    def negated(self, words: RequestText) -> bool:
        return any(_is_negated(words, match) for match in self.matches(words))

    def _patterns(self, words: RequestText) -> Iterator[re.Pattern[str]]:
        for language in words.languages:
            if language != "en" or not self._needs or any(part in words.text for part in self._needs):
                yield _compiled(self._sources[language])


@cache
def _compiled(source: str) -> re.Pattern[str]:
    # With re.ASCII a word ends where Chinese, Japanese or Korean begins.
    return re.compile(source, re.ASCII | re.MULTILINE)


_NEGATIONS_BEFORE = {
    "en": r"\b(?:don'?t|didn't|doesn't|won't|not|never|no|without|skip|avoid|stop|forget|instead of|rather than|needn't"
    r"|shouldn't"
    r"|can't|cannot|mustn't|nor)"
    r"(?: (?!forget|hesitate|wait|stop|sure|idea|and|but|so|just|then|please|until)[\w'§¤]+){0,4} $"
    r"|\b(?:don't|not) just $|\bnon-$",
    "zh": r"(?:不要|不用|不必|不需要?|无需|無需|无须|(?<![分特区识级类个])[别別]|勿|不能|不可以?|没必要|不想|禁止|跳过"
    r"|省去)"
    r"(?!忘|停)[^,.;:!?。、直就\n]{0,7}$|不$",
}
_NEGATIONS_AFTER = {
    "ja": r"[^,.;:!?。、て\n]{0,7}?(?:ないで|ずに?|不要|ではなく|じゃなく|なしで|無しで|いらな|いりま|要らな|禁止|やめ"
    r"|なくて"
    r"|必要[はも]?(?:な|ありま)|できな|できま|省い|省略|飛ば|抜きで)",
    "ko": r"[^,.;:!?고\n]{0,9}?(?:지[는도]? ?(?:말|마|않)|말고|없이|필요[는가도]? ?없|안 ?해도|생략|건너뛰|금지"
    r"|안 ?[돼됩])",
}


def _is_negated(words: RequestText, match: re.Match[str]) -> bool:
    """Whether the clause around the match negates it."""
    before = words.text[max(0, match.start() - _NEGATION_WINDOW) : match.start()]
    for language in words.languages:
        if language in _NEGATIONS_BEFORE:
            if _compiled(_NEGATIONS_BEFORE[language]).search(before.rpartition("\n")[2]):
                return True
        elif _compiled(_NEGATIONS_AFTER[language]).match(words.text, match.end()):
            return True
    return False
