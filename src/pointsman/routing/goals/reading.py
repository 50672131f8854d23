"""Tags the words of an instruction, so that signals can be written once for every language."""

import re
from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, NamedTuple, TypeVar, cast

from pointsman.routing.goals.lexicons import Lexicon, load
from pointsman.routing.text import cjk_languages, head_and_tail, length_units

LENGTH_LIMIT = 200
"""The length units past which an instruction is long."""

_LEXICONS = {"ja": "japanese", "zh": "chinese", "ko": "korean"}
_TOKEN = (
    r"(?P<item>^[ \t]*+(?:\d{1,2}[.)、．](?!\d)|[-*•](?= )|[a-h]\))"
    r"|[(（]\d{1,2}[)）]|(?<=[ :：。；])\d[.)](?!\d)(?=.)|[①-⑩])"
    r"|(?P<address>https?://[!-~]*[\w/])"
    r"|(?P<number>\d+(?:[.,:/]\d+)*%?)"
    r"|(?P<word>@?[A-Za-zÀ-ÖØ-öø-ӿ]+(?:[._][a-z]+|\d+)*)"
    r"|(?P<stop>[.!。！](?![A-Za-z0-9])|[。！])|(?P<question>[?？])|(?P<comma>[,，、])|(?P<semicolon>[;；])"
    r"|(?P<colon>[:：])|(?P<line>\n)|(?P<quotation>\"\")"
)
# Letters that no group above takes: Chinese, Japanese, Korean with its spaces, and scripts with no lexicon.
_OTHER_LETTERS = r"|(?P<run>(?:[^\W\dA-Za-z_①-⑩][ ・·]?+)++(?:(?<=제)3자[^\W\d]*+ ?)?)"
# No token starts at a space, except an indented item, so no alternative is tried there.
_ASCII_TOKEN = f"(?m)(?:(?! )|^)(?:{_TOKEN})"
_ANY_TOKEN = f"(?m)(?:(?! )|^)(?:{_TOKEN}{_OTHER_LETTERS})"
_ENDS_SENTENCE = frozenset({"stop", "question", "line"})
_ENDS_CLAUSE = _ENDS_SENTENCE | {"comma", "semicolon", "colon", "item", "and", "then"}
_BEFORE_COMMAND = _ENDS_CLAUSE | {"opener", "first", "person", "checker", "alone", "each", "parallel", "number"}
_WORD_KINDS = frozenset({"word", "number", "quotation"})
_VERBS = frozenset({"research", "build", "make"})
_COUNTS = frozenset({"two", "several"})
_TRADES = ("ist", "ician", "arian", "eer", "ographer")
_NOT_TRADES = ("list", "exist")
_TELLING_ENDS = ("s", *_TRADES)
_LARGEST_COUNT = 60
_WORDS_A_CHARACTER = 0.45
_MOST_READ = 12_000
_Found = TypeVar("_Found")


class Mark(NamedTuple):
    """A tagged phrase. `place` counts the words before it, or their equivalent in characters."""

    place: float
    start: int
    end: int
    sentence: int
    clause: int
    tags: tuple[str, ...]


class Reading:
    """An instruction and its marks, by tag and in order. Of a very long one, the start and the end are read."""

    def __init__(self, instruction: str) -> None:
        self.text = instruction = head_and_tail(instruction, _MOST_READ)
        self.units = length_units(instruction)
        self.marks: list[Mark] = []
        self.tagged: dict[str, list[Mark]] = {}
        self.size = 0.0
        self.known: dict[object, Any] = {}
        self._sentence = self._clause = 0
        languages = cjk_languages(instruction)
        language = _LEXICONS[languages[-1]] if languages else None
        # In European languages a question word or a verb comes before what it governs; in the others it may follow.
        self.is_european = language is None
        self.verb_comes_last = language in ("japanese", "korean")
        self._read(load(language, spaced=False) if language else None)
        tagged = self.tagged
        for mark in self.marks:
            for tag in mark.tags:
                if tag in tagged:
                    tagged[tag].append(mark)
                else:
                    tagged[tag] = [mark]

    def all(self, *tags: str) -> Sequence[Mark]:
        """The marks that have any of the tags, in order."""
        tagged = self.tagged
        found: Sequence[Mark] = ()
        for tag in tags:
            if tag not in tagged:
                continue
            if found:
                return self._merged(tags)
            found = tagged[tag]
        return found

    def _merged(self, tags: tuple[str, ...]) -> Sequence[Mark]:
        """Sorted once, since a search may ask again at every mark."""
        if tags not in self.known:
            self.known[tags] = sorted({mark for tag in tags for mark in self.tagged.get(tag, ())})
        return cast("list[Mark]", self.known[tags])

    def words(self, mark: Mark) -> str:
        return self.text[mark.start : mark.end].strip()

    def distinct(self, *tags: str) -> Sequence[Mark]:
        """One mark for each different phrase that has any of the tags."""
        marks = self.all(*tags)
        if len(marks) < 2:
            return marks
        return sorted({self.words(mark).lower().removesuffix("s"): mark for mark in reversed(marks)}.values())

    def _add(self, start: int, end: int, tags: tuple[str, ...]) -> None:
        marks = self.marks
        if "unit" in tags and marks and start - (last := marks[-1]).end <= 1:
            marks[-1] = last._replace(tags=tuple(tag for tag in last.tags if tag not in _COUNTS))
        marks.append(tuple.__new__(Mark, (self.size, start, end, self._sentence, self._clause, tags)))  # Twice as fast.
        if not _ENDS_CLAUSE.isdisjoint(tags):
            self._clause += 1
            self._sentence += tags[0] in _ENDS_SENTENCE

    def _read(self, unspaced: Lexicon | None) -> None:
        text = self.text
        tokens = list(re.finditer(_ASCII_TOKEN if text.isascii() else _ANY_TOKEN, text))
        lowered = [token[0].lower() for token in tokens]
        spaced = load("english", "european", spaced=True)
        resume, may_command = 0, True
        for index, word in enumerate(lowered):
            if index < resume:
                continue
            token = tokens[index]
            kind, size = token.lastgroup or "", 1
            tags: tuple[str, ...] = ()
            if kind == "word":
                if word in spaced.sizes:
                    size, tags = _longest_phrase(spaced, lowered, index)
                elif word.endswith(_TELLING_ENDS) or word[0] == "@":
                    tags = _unlisted_tags(spaced, word)
                if tags and not may_command and not unspaced and not _VERBS.isdisjoint(tags):
                    # After an ordinary word, "design", "plan" and "research" are nouns.
                    tags = tuple([tag for tag in tags if tag not in _VERBS])
            elif kind == "run":
                self._read_run(token.start(), token.end(), unspaced)
            elif kind == "number":
                tags = _number_tags(word, text[token.start() - 1 : token.start()])
            elif kind != "line" or not _is_wrapped(text, token.start()):
                tags = (kind,)
            if tags:
                resume = index + size
                self._add(token.start(), tokens[resume - 1].end(), tags)
                may_command = not _BEFORE_COMMAND.isdisjoint(tags) or word[-2:] == "ly"
            else:
                may_command = word[-2:] == "ly"
            if kind in _WORD_KINDS:
                self.size += size

    def _read_run(self, at: int, end: int, lexicon: Lexicon | None) -> None:
        if lexicon is None:
            self.size += self.text.count(" ", at, end) + 1
            return
        text, sizes = self.text, lexicon.sizes
        start, place = at, self.size
        for index in [index for index in range(at, end) if text[index] in sizes]:
            for size in sizes[text[index]] if index >= at else ():
                if tags := lexicon.tags.get(phrase := text[index : index + size]):
                    self.size = place + (index - start) * _WORDS_A_CHARACTER
                    at = index + len(phrase)
                    self._add(index, at, tags)
                    break
        self.size = place + (end - start) * _WORDS_A_CHARACTER


def once(find: Callable[[Reading], _Found]) -> Callable[[Reading], _Found]:
    """Remembers, on the reading, a finding that several signals use."""

    @wraps(find)
    def remembered(goal: Reading) -> _Found:
        if find not in goal.known:
            goal.known[find] = find(goal)
        return cast(_Found, goal.known[find])

    return remembered


def _longest_phrase(lexicon: Lexicon, words: Sequence[str], index: int) -> tuple[int, tuple[str, ...]]:
    word = words[index]
    if " ".join(words[index : index + 2]) in lexicon.openings:
        for size in lexicon.sizes[word]:
            if tags := lexicon.tags.get(" ".join(words[index : index + size])):
                return min(size, len(words) - index), tags
    return 1, lexicon.tags.get(word) or _unlisted_tags(lexicon, word)


def _unlisted_tags(lexicon: Lexicon, word: str) -> tuple[str, ...]:
    """What the form of a word shows: a mention, the plural of a listed word, or a trade."""
    if word[0] == "@":
        return "person", "mention"
    if word[-1] == "s" and len(word) > 3:
        return lexicon.tags.get(word[:-1], ())
    return ("person",) if len(word) > 7 and word.endswith(_TRADES) and not word.endswith(_NOT_TRADES) else ()


def _number_tags(digits: str, before: str) -> tuple[str, ...]:
    if len(digits) <= 2 and digits.isdecimal() and 2 <= int(digits) <= _LARGEST_COUNT and before not in ("$", "€", "£"):
        return "number", "two" if int(digits) == 2 else "several"
    return ("number", "year") if len(digits) == 4 and digits.startswith(("19", "20")) else ("number",)


def _is_wrapped(text: str, newline: int) -> bool:
    """Whether a line break only wraps a sentence."""
    return text[newline + 1 : newline + 40].lstrip(" \t")[:1].islower()


def near(these: Sequence[Mark], those: Sequence[Mark], before: float, after: float) -> list[tuple[Mark, Mark]]:
    """Each of `these` with one of `those` in its sentence, at most so many words before or after it."""
    pairs = []
    if those:
        for mark in these:
            index = bisect_left(those, mark)
            for other in (*those[index : index + 2], *those[max(0, index - 1) : index]):
                if (
                    other is not mark
                    and other.sentence == mark.sentence
                    and -before <= other.place - mark.place <= after
                ):
                    pairs.append((mark, other))
                    break
    return pairs
