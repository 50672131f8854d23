"""Matches a request against named phrases, which are kept in one text file for each language.

The top of en.txt explains its notation. An English phrase is compiled only if the request has a word for each of its
slots, and then with those words alone. That saves nearly all compiling, which would be most of the hook's time.
"""

import os
import re
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import NamedTuple

from pointsman.routing.text import QUOTED, cjk_languages

FILE = "§"
"""Stands for a file's path in a Wording."""
SYMBOL = "¤"
"""Stands for a name from the code."""

_TOKEN = r"""(?a)""|[#$]?\w+(?:['.-]\w+)*%?|[^ ]"""
_MORE_FILES = r"^(?:(?:FILE|,|and|or) )*"
_PLACEHOLDERS = {FILE: "FILE", SYMBOL: "NAME", QUOTED: "QUOTE", "\n": "LINE"}
_DENIALS = "don't didn't doesn't won't can't cannot mustn't needn't shouldn't not never no nor without skip avoid stop"
_DENIES = frozenset(f"{_DENIALS} forget instead rather".split())
# A denial does not reach past these: "don't forget to plan".
_ENDS_DENIAL = frozenset(("forget", "hesitate", "wait", "stop", "sure", "idea", "and", "but", "so", "then", "until"))
_DENIAL_WORDS, _DENIAL_LETTERS = 5, 48


class Phrase(NamedTuple):
    source: str
    example: str


class _Slot(NamedTuple):
    mark: str
    """"" for a word of the phrase, "?" for an optional one, "=" or "!" for a neighbour, and "." for a gap."""
    choices: tuple[str, ...]
    """Each as it stands in the spaced text, with the spaces around it; a gap has its regex."""


class Wording:
    """A request's own words in lower case, which can be asked for the phrases that they hold."""

    def __init__(self, text: str, languages: tuple[str, ...] = ()) -> None:
        self.text = text
        cjk = () if languages else cjk_languages(text)
        self.languages = languages or (*cjk, *(["en"] if not cjk or re.search("[a-z]+ [a-z]+ [a-z]", text) else []))
        self.tokens = ["BEGIN", *map(_spelled, re.findall(_TOKEN, text.strip())), "END"]
        self._spaced = f" {' '.join(self.tokens)} "
        self._found: dict[str, list[tuple[str, int, re.Match[str]]]] = {}

    def part(self, text: str) -> "Wording":
        return Wording(text, self.languages)

    def has(self, *names: str) -> bool:
        return any(map(self._matches, names))

    def affirms(self, name: str) -> bool:
        return any(not self._is_denied(language, match) for language, _, match in self._matches(name))

    def denies(self, name: str) -> bool:
        return any(self._is_denied(language, match) for language, _, match in self._matches(name))

    def times(self, name: str) -> int:
        return len(self._matches(name))

    def kinds(self, name: str) -> int:
        """How many of the name's phrases it holds."""
        return len({number for _, number, _ in self._matches(name)})

    def files_in(self, name: str) -> int:
        """How many paths the name's phrases hold, with those that are listed straight after them."""
        return sum(
            match[0].count(FILE) + (match[0] + re.findall(_MORE_FILES, match.string[match.end() :])[0]).count("FILE")
            for _, _, match in self._matches(name)
        )

    def _matches(self, name: str) -> list[tuple[str, int, re.Match[str]]]:
        if name not in self._found:
            self._found[name] = [
                (language, number, match)
                for language in self.languages
                for number, phrase in enumerate(phrases(language, name))
                for match in self.find(language, phrase)
            ]
        return self._found[name]

    def find(self, language: str, phrase: Phrase) -> Iterator[re.Match[str]]:
        if language != "en":
            # With re.ASCII a word ends where Chinese, Japanese or Korean begins.
            return re.finditer(phrase.source, self.text, re.ASCII | re.MULTILINE)
        slots = []
        for mark, choices in _slots(phrase.source):
            present = choices if mark == "." else tuple(filter(self._spaced.__contains__, choices))
            if not present and mark in ("", "="):
                return iter(())
            slots.append(_Slot(mark, present))
        return _compiled(tuple(slots)).finditer(self._spaced)

    def _is_denied(self, language: str, match: re.Match[str]) -> bool:
        if language != "en":
            before = self.part(self.text[max(0, match.start() - _DENIAL_LETTERS) : match.start()].rpartition("\n")[2])
            after = self.part(self.text[match.end() : match.end() + _DENIAL_LETTERS])
            return before.has("denial_before") or after.has("denial_after")
        words = self._spaced[max(0, match.start() - 100) : match.start()].split()[: -_DENIAL_WORDS - 1 : -1]
        for word, earlier in zip(words, [*words[1:], ""], strict=False):
            if word in _DENIES and not (word in _ENDS_DENIAL and earlier in _DENIES):
                return True
            if word in _ENDS_DENIAL or word == "LINE" or not word[0].isalpha():
                break
            if word in ("just", "please") and earlier not in ("don't", "not"):
                break
        return False


def _spelled(token: str) -> str:
    if token.lstrip("#$v")[:1].isdigit():
        return "NUMBERs" if token in ("400s", "401s", "403s", "404s", "500s", "502s", "503s") else "NUMBER"
    return "error" if token.endswith(("error", "exception")) else _PLACEHOLDERS.get(token, token)


@cache
def sections(language: str) -> dict[str, str]:
    """The text under each name in a language's file, and the words of each <list>."""
    with open(os.path.join(os.path.dirname(__file__), f"{language}.txt"), encoding="utf-8") as file:
        text = file.read()
    found: dict[str, str] = {}
    for block in text.split("\n\n"):
        if block.startswith("<"):
            found.update(line.partition(" = ")[::2] for line in _unwrapped(block))
        elif not block.startswith("#"):
            found[block.partition(":")[0]] = block.partition("\n")[2]
    return found


@cache
def phrases(language: str, name: str) -> list[Phrase]:
    # English has every name but those for denial, so a misspelt one is an error.
    optional = language != "en" or name.startswith("denial_")
    lines = sections(language).get(name, "") if optional else sections(language)[name]
    return [Phrase(*line.split("  # ", 1)) for line in _unwrapped(lines)]


def _unwrapped(block: str) -> list[str]:
    return block.replace("\n    |", "|").replace("\n    ", " ").splitlines()


@cache
def _slots(source: str) -> list[_Slot]:
    slots = []
    for slot in source.split():
        if slot.startswith(".."):
            gap = r"(?:(?![.;!?] |LINE )\S+ ){0,16}?" if slot == "..." else rf"(?:(?!LINE )\w\S* ){{0,{slot[2:]}}}?"
            slots.append(_Slot(".", (gap,)))
        elif slot[0] in "=!" and slot[1] != "|":
            slots.append(_Slot(slot[0], _choices(slot[1:])))
        elif slot.endswith("?") and not slot.endswith("|?"):
            slots.append(_Slot("?", _choices(slot[:-1])))
        else:
            slots.append(_Slot("", _choices(slot)))
    return slots


@cache
def _choices(slot: str) -> tuple[str, ...]:
    choices: list[str] = []
    for choice in slot.replace("_", " ").split("|"):
        if choice.startswith("<"):
            choices += _choices(sections("en")[choice.replace(" ", "_")])
        else:
            choices.append(f" {choice[:-1]}" if choice[1:].endswith("*") else f" {choice} ")
    return tuple(choices)


@lru_cache(maxsize=2000)
def _compiled(slots: tuple[_Slot, ...]) -> re.Pattern[str]:
    source = "(?<= )"
    for at, (mark, choices) in enumerate(slots):
        words = [re.escape(choice[1:]) + ("" if choice.endswith(" ") else r"\S* ") for choice in choices]
        if mark == ".":
            source += choices[0]
        elif mark in ("", "?"):
            source += f"(?:{'|'.join(words)}){mark}" if words else ""
        elif at:
            source += f"(?{mark}{'|'.join(words)})" if words else ""
        else:
            behind = [f"(?<{mark} {word})" for word in words]
            source += f"(?:{'|'.join(behind)})" if mark == "=" else "".join(behind)
    return re.compile(source)
