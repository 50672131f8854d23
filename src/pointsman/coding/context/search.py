"""Ranks a repository's files for a request: a first pass over all of them, then a second over a shortlist."""

import math
import posixpath
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import TypeVar

from pointsman.coding.context.kinds import TOOL_FOLDERS, Kind, kind_of, module_of
from pointsman.coding.context.query import PathMentions, Query, parse_query, words
from pointsman.coding.context.scan import File, Scanner
from pointsman.coding.paths import Root, project_root
from pointsman.core.errors import InputError
from pointsman.tools.walk import walk_files

_Item = TypeVar("_Item")
# Maps paths to strengths between 0 and 1.
Signal = dict[str, float]

# A test or a page repeats the words of the code that it is about, so its evidence counts for less.
_OTHER_KIND_WEIGHT = 0.5
_HALF_PASSAGE = 600

# Fitted by benchmarks/localisation.py --fit.
WEIGHTS = {
    "words": 1.0,
    "title": 1.9,
    "names": 1.9,
    "path": 1.7,
    "folder": 0.6,
    "defines": 1.5,
    "size": 1.0,
    "frame": 1.0,
    "named": 1.3,
    "passage": 1.2,
    "title_passage": 0.6,
    "definition": 1.1,
    "quoted": 0.9,
    "used": 0.8,
    "neighbour": 1.6,
}
# These choose the files for the second pass. They are not fitted.
_SHORTLIST_WEIGHTS = {
    "words": 3,
    "title": 1.5,
    "names": 1,
    "path": 1.5,
    "defines": 1.5,
    "size": 1,
    "frame": 2,
    "named": 3,
}
_SHORTLIST = 40
# Kinds of file that the request does not ask for are read until both of these are spent.
_TOKEN_BUDGET, _OTHER_KINDS_TOKEN_BUDGET = 600_000, 100_000
# A request of up to this many characters is an instruction; a longer one names files in passing too.
_INSTRUCTION = 600


@dataclass(frozen=True)
class Candidate:
    path: str
    signals: dict[str, float]
    is_asked_for: bool
    """The request asks for it outright, which no other evidence outweighs."""


def find_context(request: str, *, root: Root = None, limit: int = 5, deadline: float | None = None) -> list[str]:
    """The files most likely to matter, best first, as POSIX paths relative to `root`.

    After about `deadline` seconds it gives the best of what it has read. Nothing is written.
    """
    if limit < 0:
        raise InputError(f"limit is {limit}; give the number of files to list")
    return ranked(candidates(request, root=root, count=limit, deadline=deadline), WEIGHTS)[:limit]


def ranked(found: Iterable[Candidate], weights: Mapping[str, float]) -> list[str]:
    def score(candidate: Candidate) -> tuple[bool, float]:
        return candidate.is_asked_for, sum(weights[name] * value for name, value in candidate.signals.items())

    return [candidate.path for candidate in sorted(found, key=score, reverse=True)]


def candidates(request: str, *, root: Root, count: int = 0, deadline: float | None = None) -> list[Candidate]:
    """The shortlist, of at least `count` files where so many match, with the evidence for each."""
    started = time.monotonic()

    def within(part: float, items: Iterable[_Item]) -> Iterator[_Item]:
        """The items, until that part of the time has gone."""
        end = math.inf if deadline is None else started + part * deadline
        for item in items:
            if time.monotonic() > end:
                return
            yield item

    folder = project_root(root)
    query = parse_query(request)
    files = list(within(0.4, _listed(folder, query)))
    mentions = PathMentions((file.path for file in files), query)
    files = [
        file
        for file in files
        if file.kind is not Kind.BULK or file.path in mentions.named or file.path in mentions.frames
    ]
    if not files:
        return []
    kinds = query.kinds | {Kind.SOURCE}
    scanner = Scanner(folder, query)
    for file in within(0.7, _files_to_scan(files, mentions, kinds)):
        scanner.scan(file)

    scorer = _Scorer(files, query, kinds)
    signals = scorer.first_pass(mentions)
    scores = _first_scores(signals)
    asked_for = _asked_for(query, mentions, files, scores)
    shortlist = sorted(
        (file for file in files if file.path in scores),
        key=lambda file: (file.path not in asked_for, -scores[file.path]),
    )[: max(_SHORTLIST, count)]
    signals |= scorer.second_pass(within(0.9, shortlist[:_SHORTLIST]), scanner)
    return [
        Candidate(file.path, {name: signals[name].get(file.path, 0) for name in signals}, file.path in asked_for)
        for file in shortlist
    ]


def _listed(root: Path, query: Query) -> Iterator[File]:
    by_folder: dict[str, set[str]] = {}
    for path in walk_files(root, skip=TOOL_FOLDERS):
        folder, _, name = module_of(path).rpartition("/")
        if folder not in by_folder:
            by_folder[folder] = query.words.keys() & words(folder)
        yield File(path, kind_of(path), query.words.keys() & words(name), by_folder[folder])


def _files_to_scan(files: list[File], mentions: PathMentions, kinds: frozenset[Kind]) -> Iterator[File]:
    """Files to scan, the likeliest first, so that a deadline cuts off those that matter least."""
    mentioned = {*mentions.frames, *mentions.named}

    def is_main(file: File) -> bool:
        return file.kind in kinds or file.path in mentioned

    def order(file: File) -> tuple[bool, bool, int, int]:
        fit = 2 * len(file.name_words) + len(file.folder_words)
        return file.path not in mentioned, not is_main(file), -fit, file.path.count("/")

    read = read_aside = 0
    for file in sorted((file for file in files if file.kind is not Kind.BULK), key=order):
        is_aside = not is_main(file)
        if is_aside and read > _TOKEN_BUDGET and read_aside > _OTHER_KINDS_TOKEN_BUDGET:
            return
        yield file
        read += file.length
        read_aside += is_aside * file.length


def _asked_for(query: Query, mentions: PathMentions, files: list[File], scores: Signal) -> set[str]:
    """The files that the request names; for an instruction that names none, the best of each kind that it asks for."""
    named = {path for path, chance in mentions.named.items() if chance == 1}
    if len(query.text) > _INSTRUCTION:
        title = query.text.partition("\n")[0][:_INSTRUCTION]
        return {path for path in named if path.rpartition("/")[2] in title}
    by_kind = ([file.path for file in files if file.kind is kind and file.path in scores] for kind in query.kinds)
    return named or {max(paths, key=scores.__getitem__) for paths in by_kind if paths}


def _first_scores(signals: dict[str, Signal]) -> Signal:
    """A first score for each file with anything but its size in its favour."""
    scores = {path: 0.0 for name, signal in signals.items() if name != "size" for path in signal}
    for name, weight in _SHORTLIST_WEIGHTS.items():
        for path in scores.keys() & signals[name].keys():
            scores[path] += weight * signals[name][path]
    return scores


@dataclass
class _Detail:
    """What the second pass found in one file."""

    passage: float
    title_passage: float
    definition: float
    quotations: set[tuple[bytes, ...]]
    tokens: set[bytes]


class _Scorer:
    """Computes the ranking signals of files for one query."""

    def __init__(self, files: list[File], query: Query, kinds: frozenset[Kind]) -> None:
        self._files = files
        self._query = query
        self._share = {file.path: 1 if file.kind in kinds else _OTHER_KIND_WEIGHT for file in files}
        self._main = [file for file in files if file.kind in kinds] or files
        self._mean_length = max(1, sum(file.length for file in self._main) / len(self._main))
        self._word_idf = self._idf(query.words, (file.words for file in self._main))
        self._word_weights = {word: weight * self._word_idf[word] for word, weight in query.words.items()}
        self._title_weights = {word: self._word_idf.get(word, 0) for word in query.title}

    def first_pass(self, mentions: PathMentions) -> dict[str, Signal]:
        """The signals that are cheap enough to take of every file."""
        files, query = self._files, self._query
        name_idf = self._idf(query.names, (file.names for file in self._main))
        name_weights = {name: weight * name_idf[name] for name, weight in query.names.items()}
        sure_weights = {name: weight for name, weight in name_weights.items() if query.names[name] >= 1}
        path_idf = self._idf(query.words, (file.name_words | file.folder_words for file in self._main))
        path_weights = {word: weight * path_idf[word] for word, weight in query.words.items()}
        definers = Counter(name for file in self._main for name in file.defines)
        # The weight of a name that stands in the title and in one file.
        best_name = 3 * math.log(len(self._main) + 1)

        def defines(file: File) -> float:
            weight = max((name_weights[name] / max(1, definers[name]) ** 0.5 for name in file.defines), default=0)
            return min(1, weight / best_name)

        return {
            "words": self._relative({f.path: self._bm25(f.words, f.length, self._word_weights, 2, 0.8) for f in files}),
            "title": self._relative(
                {f.path: self._bm25(f.words, f.length, self._title_weights, 4, 0.75) for f in files}
            ),
            "names": self._relative({f.path: self._bm25(f.names, f.length, sure_weights, 4, 0.5) for f in files}),
            "path": self._relative({f.path: _total(path_weights, f.name_words | f.folder_words) for f in files}),
            "folder": self._relative({f.path: _total(path_weights, f.folder_words - f.name_words) for f in files}),
            "defines": self._shared({file.path: defines(file) for file in files}),
            "size": self._shared({f.path: min(1, math.log1p(10 * f.length / self._mean_length) / 5) for f in files}),
            "frame": self._shared({path: (1 + depth) ** -0.5 for depth, path in enumerate(mentions.frames)}),
            "named": {path: chance for path, chance in mentions.named.items() if path not in mentions.frames},
        }

    def second_pass(self, shortlist: Iterable[File], scanner: Scanner) -> dict[str, Signal]:
        """The signals that need each file read again. `shortlist` is best first."""
        quotable = set(_runs(scanner.tokens(self._query.text.encode(errors="replace"))))
        files, read = [], {}
        for file in shortlist:
            files.append(file)
            read[file.path] = self._read(file, scanner, quotable)
        holders = Counter(run for detail in read.values() for run in detail.quotations)
        quoted = {path: math.log1p(math.fsum(1 / holders[run] for run in r.quotations)) for path, r in read.items()}
        return {
            "passage": self._relative({path: detail.passage for path, detail in read.items()}),
            "title_passage": self._relative({path: detail.title_passage for path, detail in read.items()}),
            "definition": self._relative({path: detail.definition for path, detail in read.items()}),
            "quoted": self._relative(quoted, at_least=math.log(4)),
            "used": self._relative(_used_by_top_files(files, read)),
            "neighbour": self._shared(_beside_top_files(list(read))),
        }

    def _read(self, file: File, scanner: Scanner, quotable: set[tuple[bytes, ...]]) -> _Detail:
        data = scanner.read(file.path) if file.length else b""
        starts = range(0, len(data), _HALF_PASSAGE)
        halves = [scanner.words_in(scanner.tokens(data[start : start + _HALF_PASSAGE])) for start in starts]
        passages = [first | second for first, second in pairwise([set(), *halves, set()])]
        definitions = [set(words(name.decode())) for name in file.definitions]
        fits = [(parts & self._word_weights.keys(), len(parts)) for parts in definitions if parts]
        tokens = scanner.tokens(data)
        return _Detail(
            passage=max(_total(self._word_weights, passage) for passage in passages),
            title_passage=max(_total(self._title_weights, passage & self._query.title) for passage in passages),
            definition=max((_total(self._word_weights, found) * len(found) / size for found, size in fits), default=0),
            quotations=quotable.intersection(_runs(tokens)),
            tokens=set(tokens),
        )

    def _idf(self, terms: Iterable[str], holdings: Iterable[Iterable[str]]) -> dict[str, float]:
        holders = Counter(term for held in holdings for term in held)
        return {term: math.log((len(self._main) + 1) / (max(1, holders[term]) + 0.5)) for term in terms}

    def _bm25(self, counts: Mapping[str, int], length: int, weights: Mapping[str, float], k1: float, b: float) -> float:
        damping = k1 * (1 - b + b * length / self._mean_length)
        return math.fsum(weights[term] * count / (count + damping) for term, count in counts.items() if term in weights)

    def _shared(self, signal: Signal) -> Signal:
        return {path: strength * self._share[path] for path, strength in signal.items() if strength}

    def _relative(self, signal: Signal, at_least: float = 0) -> Signal:
        """Each strength as a part of the strongest."""
        shared = self._shared(signal)
        best = max([at_least, *shared.values()])
        return {path: strength / best for path, strength in shared.items()}


def _total(weights: Mapping[str, float], terms: Iterable[str]) -> float:
    # An exact sum, so that the order of a set cannot decide a tie.
    return math.fsum(map(weights.__getitem__, terms))


def _runs(tokens: list[bytes]) -> Iterable[tuple[bytes, ...]]:
    """Each four tokens in a row: enough to recognise a pasted message or line of code."""
    return zip(tokens, tokens[1:], tokens[2:], tokens[3:], strict=False)


def _used_by_top_files(files: list[File], read: dict[str, _Detail]) -> Signal:
    """The fault often lies in what the obvious file calls."""
    definers = Counter(name for file in files for name in file.definitions if len(name) > 4)
    users = Counter(name for detail in read.values() for name in detail.tokens & definers.keys())
    signal = dict.fromkeys(read, 0.0)
    for place, leader in enumerate(files[:3], 1):
        borrowed = (read[leader.path].tokens & definers.keys()) - leader.definitions
        for file in files:
            links = math.fsum(1 / definers[name] / users[name] for name in file.definitions & borrowed)
            signal[file.path] += math.log1p(links) / place
    return signal


def _beside_top_files(paths: list[str]) -> Signal:
    leaders = [(path, posixpath.dirname(path), 1 / place / 3) for place, path in enumerate(paths[:10], 1)]
    return {
        path: sum(pull for leader, folder, pull in leaders if leader != path and folder == posixpath.dirname(path))
        for path in paths
    }
