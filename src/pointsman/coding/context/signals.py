"""The evidence for each file. A signal maps paths to strengths between 0 and 1."""

import math
import posixpath
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import pairwise

from pointsman.coding.context.clues import Clues
from pointsman.coding.context.kinds import Kind
from pointsman.coding.context.mentions import Mentions
from pointsman.coding.context.scan import File, Scanner
from pointsman.coding.context.words import words

Signal = dict[str, float]

# A test or a page repeats the words of the code that it is about, so its evidence counts for less.
_ASIDE = 0.5
_HALF_PASSAGE = 600


@dataclass
class _Reading:
    """What a second, closer reading of a file found."""

    passage: float
    title_passage: float
    definition: float
    quotations: set[tuple[bytes, ...]]
    tokens: set[bytes]


class Evidence:
    """Weighs files against the request and against each other."""

    def __init__(self, files: list[File], clues: Clues, kinds: frozenset[Kind]) -> None:
        self._files = files
        self._clues = clues
        self._share = {file.path: 1 if file.kind in kinds else _ASIDE for file in files}
        self._main = [file for file in files if file.kind in kinds] or files
        self._mean_length = max(1, sum(file.length for file in self._main) / len(self._main))
        self._word_rarity = self._rarity(clues.words, (file.words for file in self._main))
        self._word_worth = {word: weight * self._word_rarity[word] for word, weight in clues.words.items()}
        self._title_worth = {word: self._word_rarity.get(word, 0) for word in clues.title}

    def broad(self, mentions: Mentions) -> dict[str, Signal]:
        """The signals that are cheap enough to take of every file."""
        files, clues = self._files, self._clues
        name_rarity = self._rarity(clues.names, (file.names for file in self._main))
        name_worth = {name: weight * name_rarity[name] for name, weight in clues.names.items()}
        sure_worth = {name: worth for name, worth in name_worth.items() if clues.names[name] >= 1}
        path_rarity = self._rarity(clues.words, (file.name_words | file.folder_words for file in self._main))
        path_worth = {word: weight * path_rarity[word] for word, weight in clues.words.items()}
        definers = Counter(name for file in self._main for name in file.defines)
        # What a name is worth when it stands in the title and in one file.
        best_name = 3 * math.log(len(self._main) + 1)

        def defines(file: File) -> float:
            worth = max((name_worth[name] / max(1, definers[name]) ** 0.5 for name in file.defines), default=0)
            return min(1, worth / best_name)

        return {
            "words": self._relative({f.path: self._bm25(f.words, f.length, self._word_worth, 2, 0.8) for f in files}),
            "title": self._relative({f.path: self._bm25(f.words, f.length, self._title_worth, 4, 0.75) for f in files}),
            "names": self._relative({f.path: self._bm25(f.names, f.length, sure_worth, 4, 0.5) for f in files}),
            "path": self._relative({f.path: _total(path_worth, f.name_words | f.folder_words) for f in files}),
            "folder": self._relative({f.path: _total(path_worth, f.folder_words - f.name_words) for f in files}),
            "defines": self._shared({file.path: defines(file) for file in files}),
            "size": self._shared({f.path: min(1, math.log1p(10 * f.length / self._mean_length) / 5) for f in files}),
            "frame": self._shared({path: (1 + depth) ** -0.5 for depth, path in enumerate(mentions.frames)}),
            "named": {path: chance for path, chance in mentions.named.items() if path not in mentions.frames},
        }

    def close(self, shortlist: Iterable[File], scanner: Scanner) -> dict[str, Signal]:
        """The signals that take a second reading, of files in order of promise."""
        quotable = set(_runs(scanner.tokens(self._clues.text.encode(errors="replace"))))
        files, read = [], {}
        for file in shortlist:
            files.append(file)
            read[file.path] = self._read(file, scanner, quotable)
        holders = Counter(run for reading in read.values() for run in reading.quotations)
        quoted = {path: math.log1p(math.fsum(1 / holders[run] for run in r.quotations)) for path, r in read.items()}
        return {
            "passage": self._relative({path: reading.passage for path, reading in read.items()}),
            "title_passage": self._relative({path: reading.title_passage for path, reading in read.items()}),
            "definition": self._relative({path: reading.definition for path, reading in read.items()}),
            "quoted": self._relative(quoted, at_least=math.log(4)),
            "used": self._relative(_used_by_leaders(files, read)),
            "neighbour": self._shared(_beside_leaders(list(read))),
        }

    def _read(self, file: File, scanner: Scanner, quotable: set[tuple[bytes, ...]]) -> _Reading:
        data = scanner.read(file.path) if file.length else b""
        starts = range(0, len(data), _HALF_PASSAGE)
        halves = [scanner.words_in(scanner.tokens(data[start : start + _HALF_PASSAGE])) for start in starts]
        passages = [first | second for first, second in pairwise([set(), *halves, set()])]
        definitions = [set(words(name.decode())) for name in file.definitions]
        fits = [(parts & self._word_worth.keys(), len(parts)) for parts in definitions if parts]
        tokens = scanner.tokens(data)
        return _Reading(
            passage=max(_total(self._word_worth, passage) for passage in passages),
            title_passage=max(_total(self._title_worth, passage & self._clues.title) for passage in passages),
            definition=max((_total(self._word_worth, found) * len(found) / size for found, size in fits), default=0),
            quotations=quotable.intersection(_runs(tokens)),
            tokens=set(tokens),
        )

    def _rarity(self, terms: Iterable[str], holdings: Iterable[Iterable[str]]) -> dict[str, float]:
        holders = Counter(term for held in holdings for term in held)
        return {term: math.log((len(self._main) + 1) / (max(1, holders[term]) + 0.5)) for term in terms}

    def _bm25(self, counts: Mapping[str, int], length: int, worth: Mapping[str, float], k1: float, b: float) -> float:
        damping = k1 * (1 - b + b * length / self._mean_length)
        return math.fsum(worth[term] * count / (count + damping) for term, count in counts.items() if term in worth)

    def _shared(self, signal: Signal) -> Signal:
        return {path: strength * self._share[path] for path, strength in signal.items() if strength}

    def _relative(self, signal: Signal, at_least: float = 0) -> Signal:
        """Each strength as a part of the strongest."""
        shared = self._shared(signal)
        best = max([at_least, *shared.values()])
        return {path: strength / best for path, strength in shared.items()}


def _total(worth: Mapping[str, float], terms: Iterable[str]) -> float:
    # An exact sum, so that the order of a set cannot decide a tie.
    return math.fsum(map(worth.__getitem__, terms))


def _runs(tokens: list[bytes]) -> Iterable[tuple[bytes, ...]]:
    """Each four tokens in a row: enough to recognise a pasted message or line of code."""
    return zip(tokens, tokens[1:], tokens[2:], tokens[3:], strict=False)


def _used_by_leaders(files: list[File], read: dict[str, _Reading]) -> Signal:
    """The fault often lies in what the obvious file calls."""
    definers = Counter(name for file in files for name in file.definitions if len(name) > 4)
    users = Counter(name for reading in read.values() for name in reading.tokens & definers.keys())
    signal = dict.fromkeys(read, 0.0)
    for place, leader in enumerate(files[:3], 1):
        borrowed = (read[leader.path].tokens & definers.keys()) - leader.definitions
        for file in files:
            links = math.fsum(1 / definers[name] / users[name] for name in file.definitions & borrowed)
            signal[file.path] += math.log1p(links) / place
    return signal


def _beside_leaders(paths: list[str]) -> Signal:
    leaders = [(path, posixpath.dirname(path), 1 / place / 3) for place, path in enumerate(paths[:10], 1)]
    return {
        path: sum(pull for leader, folder, pull in leaders if leader != path and folder == posixpath.dirname(path))
        for path in paths
    }
