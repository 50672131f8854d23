"""Tags the words of a goal's instruction from the word lists, so that rules and weights serve every language."""

import re
from functools import cache
from itertools import product
from pathlib import Path
from typing import NamedTuple

from pointsman.routing.text import cjk_languages, head_and_tail, instruction, length_units

_WORD_LISTS = {"ja": "japanese", "zh": "chinese", "ko": "korean"}
_TOKEN = (
    r"(?P<item>^[ \t]*+(?:\d{1,2}[.)、．](?!\d)|[a-h]\))|[(（]\d{1,2}[)）]|(?<=[ :：。；])\d[.)](?!\d)(?=.)|[①-⑩])"
    r"|(?P<bullet>^[ \t]*+[-*•](?= ))"
    r"|(?P<address>https?://[!-~]*[\w/])"
    r"|(?P<number>\d+(?:[.,:/]\d+)*%?)"
    r"|(?P<word>[A-Za-zÀ-ÖØ-öø-ӿء-ي]+(?:[._][a-z]+|\d+)*)"
    r"|(?P<stop>[.!](?![A-Za-z0-9])|[。！])|(?P<question>[?？])|(?P<comma>[,，、،])|(?P<semicolon>[;；])"
    r"|(?P<colon>[:：])|(?P<line>\n(?![ \t]*+[a-z]))|(?P<quotation>\"\")|(?P<symbol>[=\\^{}<>\[\]|]+)"
)
# Letters that no group above takes: Chinese, Japanese, Korean with its spaces, and scripts with no word list.
_OTHER_LETTERS = r"|(?P<run>(?:[^\W\dA-Za-z_①-⑩][ ・·]?+)++(?:(?<=제)3자[^\W\d]*+ ?)?)"
# No token starts at a space, except an indented item, so no alternative is tried there.
_ASCII_TOKEN = f"(?m)(?:(?! )|^)(?:{_TOKEN})"
_ANY_TOKEN = f"(?m)(?:(?! )|^)(?:{_TOKEN}{_OTHER_LETTERS})"

ENDS_SENTENCE = frozenset({"stop", "question", "line"})
_ENDS_CLAUSE = ENDS_SENTENCE | {"comma", "semicolon", "colon", "item", "bullet", "and", "then"}
_BEFORE_VERB = _ENDS_CLAUSE | {"opener", "first", "person", "checker", "alone", "each", "parallel", "number", "told"}
_VERBS = frozenset({"research", "build", "make", "act"})
_ASKS = frozenset({"request", "delegate", "question", "barred", "wants", "item", "bullet", "on_text", "explain"})
_BEFORE_PARTICIPLE = frozenset({"a", "an", "the", "be", "is", "are", "it", "this", "them", "and", "then", "of", ","})
_COUNTS = frozenset({"two", "several"})
_TRADES = ("ist", "ician", "arian", "eer", "ographer")
_LARGEST_COUNT = 60
_LONGEST_HEADING = 80
_LONGEST_ITEM = 4.6
_WORDS_A_CHARACTER = 0.45
_MOST_READ = 4_000


Span = tuple[int, int]


class Mark(NamedTuple):
    """A tagged phrase. `place` counts the words before it, or their equivalent in characters."""

    place: float
    start: int
    end: int
    tags: tuple[str, ...]


class WordList(NamedTuple):
    """The tags of each phrase, and the size of the longest one that opens with each two words, or each character."""

    tags: dict[str, tuple[str, ...]]
    longest: dict[str, int]


@cache
def word_list(*names: str, spaced: bool) -> WordList:
    """The named files of `words/`, joined. A size counts words if the languages are `spaced`, else characters."""
    tags: dict[str, tuple[str, ...]] = {}
    for name in names:
        text = (Path(__file__).parent / "words" / f"{name}.txt").read_text(encoding="utf-8")
        for tag, phrases in (line.split(":") for line in text.replace("\n ", " ").splitlines() if line[:1].isalpha()):
            for phrase in _spelled_out(phrases):
                if phrase not in tags:
                    tags[phrase] = (tag,)
                elif tag not in tags[phrase]:
                    tags[phrase] += (tag,)
    longest: dict[str, int] = {}
    if spaced:
        openings = [(" ".join(words[:2]), len(words)) for words in (each.split() for each in tags if " " in each)]
    else:
        openings = [(phrase[0], len(phrase)) for phrase in tags]
    for opening, size in openings:
        if size > longest.get(opening, 0):
            longest[opening] = size
    return WordList(tags, longest)


def _spelled_out(entries: str) -> list[str]:
    phrases: list[str] = []
    for entry in entries.replace("}", "{").split():
        entry = entry.replace("_", " ")
        phrases += map("".join, product(*[part.split(",") for part in entry.split("{")])) if "{" in entry else (entry,)
    return phrases


class Reading:
    """What a goal asks, without what it quotes or pastes, and the marks in it. Of a long text, the ends are read."""

    def __init__(self, goal: str) -> None:
        self.text = head_and_tail(instruction(goal), _MOST_READ)
        self.has_material = len(self.text) < 0.7 * len(goal.strip()) and len(self.text) < _MOST_READ
        self.units = length_units(self.text)
        self.marks: list[Mark] = []
        self.sentences: list[list[Mark]] = []
        self._place = 0.0
        self._item_began: float | None = None
        languages = cjk_languages(self.text)
        self.language = languages[-1] if languages else None
        self._read(word_list(_WORD_LISTS[self.language], spaced=False) if self.language else None)
        self._leave_out_prose()

    def tags_between(self, start: int, end: int) -> set[str]:
        return {tag for mark in self.marks if start <= mark.start < end for tag in mark.tags}

    def _leave_out_prose(self) -> None:
        """Drops a passage under a heading such as "Make this shorter", and sentences that only tell of the past."""
        heading, last = self.text.find("\n\n"), self.text.rfind("\n\n")
        marks = self.marks
        if 0 < heading < _LONGEST_HEADING and "on_text" in self.tags_between(0, heading):
            last = last if last > heading else len(self.text)
            marks = [mark for mark in marks if not heading < mark.start <= last]
        sentences: list[list[Mark]] = [[]]
        for mark in marks:
            sentences[-1].append(mark)
            if not ENDS_SENTENCE.isdisjoint(mark.tags):
                sentences.append([])
        if len(sentences) > 2:
            sentences = [sentence for sentence in sentences if not _only_tells(sentence, self.language)]
            marks = [mark for sentence in sentences for mark in sentence]
        self.has_material |= len(marks) < 0.7 * len(self.marks)
        self.marks, self.sentences = marks, list(filter(None, sentences))

    def _add(self, start: int, end: int, tags: tuple[str, ...]) -> None:
        marks = self.marks
        if "unit" in tags and marks and start - (last := marks[-1]).end <= 1:
            marks[-1] = last._replace(tags=tuple(tag for tag in last.tags if tag not in _COUNTS))
        if "comma" in tags or "and" in tags:
            # Chinese keeps "，" for clauses and "、" for items.
            longest = _LONGEST_ITEM / 2 if self.text[start] == "，" else _LONGEST_ITEM
            if self._item_began is not None and 0 < self._place - self._item_began <= longest:
                tags = (*tags, "list")
            self._item_began = self._place if "comma" in tags or self.language else None
        elif not ENDS_SENTENCE.isdisjoint(tags):
            self._item_began = None
            tags = (*tags, "past") if self.text.endswith("た。", 0, end) else tags
        marks.append(tuple.__new__(Mark, (self._place, start, end, tags)))  # Twice as fast as Mark().

    def _read(self, unspaced: WordList | None) -> None:
        tokens = list(re.finditer(_ASCII_TOKEN if self.text.isascii() else _ANY_TOKEN, self.text))
        lowered = [token[0].lower() for token in tokens]
        spaced = word_list("english", "european", spaced=True)
        resume, verb_may_follow = 0, True
        for index, token in enumerate(tokens):
            if index < resume:
                continue
            kind, word, size = token.lastgroup or "", lowered[index], 1
            tags: tuple[str, ...] = (kind,)
            if kind == "word":
                size, tags = _longest_phrase(spaced, lowered, index)
                if not tags:
                    tags = _tags_of_form(spaced, token[0])
                if word[-2:] == "ed" and word[-3:] != "eed" and len(word) > 4 and index:
                    tags = tags if lowered[index - 1] in _BEFORE_PARTICIPLE else (*tags, "past")
                if not verb_may_follow and not unspaced and not _VERBS.isdisjoint(tags):
                    # After an ordinary word, "design", "plan" and "research" are nouns.
                    tags = tuple([tag for tag in tags if tag not in _VERBS])
            elif kind == "number":
                tags = _tags_of_number(word)
            elif kind == "run":
                self._read_run(token.start(), token.end(), unspaced)
                tags = ()
            if tags:
                resume = index + size
                self._add(token.start(), tokens[resume - 1].end(), tags)
            verb_may_follow = not _BEFORE_VERB.isdisjoint(tags) or word[-2:] == "ly"
            if kind in ("word", "number", "quotation"):
                self._place += size

    def _read_run(self, at: int, end: int, words: WordList | None) -> None:
        text, start, place = self.text, at, self._place
        if words is None:
            self._place += text.count(" ", at, end) + 1
            return
        for index in [index for index in range(at, end) if text[index] in words.longest]:
            for size in range(words.longest[text[index]], 0, -1) if index >= at else ():
                if tags := words.tags.get(phrase := text[index : index + size]):
                    self._place = place + (index - start) * _WORDS_A_CHARACTER
                    at = index + len(phrase)
                    self._add(index, at, tags)
                    break
        self._place = place + (end - start) * _WORDS_A_CHARACTER


def _only_tells(sentence: list[Mark], language: str | None) -> bool:
    tags = {tag for mark in sentence for tag in mark.tags}
    if "past" not in tags or not tags.isdisjoint(_ASKS):
        return False
    # A verb after "to" is no order. In Chinese, Japanese and Korean, an order's verb looks like any other.
    first = next((mark for mark in sentence if not _VERBS.isdisjoint(mark.tags) or {"edit", "to"} & {*mark.tags}), None)
    return language is not None or first is None or "to" in first.tags


def _longest_phrase(words: WordList, text: list[str], index: int) -> tuple[int, tuple[str, ...]]:
    for size in range(words.longest.get(" ".join(text[index : index + 2]), 1), 1, -1):
        if tags := words.tags.get(" ".join(text[index : index + size])):
            return min(size, len(text) - index), tags
    return 1, words.tags.get(text[index], ())


def _tags_of_form(words: WordList, word: str) -> tuple[str, ...]:
    """What an unlisted word shows by its form: the plural of a listed one, a trade, a name or a plural."""
    lowered = word.lower()
    is_plural = len(word) > 3 and lowered[-1] == "s" and lowered[-2] not in "sui"
    if is_plural and (tags := words.tags.get(lowered[:-1])) and "causes" not in tags:  # "Routes" hand nothing over.
        return tags
    if len(word) > 7 and lowered.removesuffix("s").endswith(_TRADES) and not lowered.endswith(("list", "lists")):
        return ("person",)
    if word[0].isupper():
        return ("name",)
    return ("plural",) if is_plural else ()


def _tags_of_number(digits: str) -> tuple[str, ...]:
    if len(digits) <= 2 and digits.isdecimal() and 2 <= int(digits) <= _LARGEST_COUNT:
        return "number", "two" if int(digits) == 2 else "several"
    return ("year",) if len(digits) == 4 and digits.startswith(("19", "20")) else ("number",)
