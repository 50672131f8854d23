"""Ranks a repository's files for a request."""

import math
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from pointsman.coding.context.clues import Clues, read_clues
from pointsman.coding.context.kinds import TOOL_FOLDERS, Kind, kind_of, module_of
from pointsman.coding.context.mentions import Mentions
from pointsman.coding.context.scan import File, Scanner
from pointsman.coding.context.signals import Evidence, Signal
from pointsman.coding.context.words import words
from pointsman.coding.project import Root, project_root
from pointsman.core.errors import InputError
from pointsman.tools.walk import walk_files

_Item = TypeVar("_Item")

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
# These choose the files that get a second reading. They are not fitted.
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
# Kinds that the request does not ask for are read until the scan has seen this many tokens, or at least the second.
_READING, _READING_ASIDE = 600_000, 100_000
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
    def merit(candidate: Candidate) -> tuple[bool, float]:
        return candidate.is_asked_for, sum(weights[name] * value for name, value in candidate.signals.items())

    return [candidate.path for candidate in sorted(found, key=merit, reverse=True)]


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
    clues = read_clues(request)
    files = list(within(0.4, _listed(folder, clues)))
    mentions = Mentions((file.path for file in files), clues)
    files = [
        file
        for file in files
        if file.kind is not Kind.BULK or file.path in mentions.named or file.path in mentions.frames
    ]
    if not files:
        return []
    kinds = clues.kinds | {Kind.SOURCE}
    scanner = Scanner(folder, clues)
    for file in within(0.7, _worth_reading(files, mentions, kinds)):
        scanner.scan(file)

    evidence = Evidence(files, clues, kinds)
    signals = evidence.broad(mentions)
    promise = _promise(signals)
    asked_for = _asked_for(clues, mentions, files, promise)
    shortlist = sorted(
        (file for file in files if file.path in promise),
        key=lambda file: (file.path not in asked_for, -promise[file.path]),
    )[: max(_SHORTLIST, count)]
    signals |= evidence.close(within(0.9, shortlist[:_SHORTLIST]), scanner)
    return [
        Candidate(file.path, {name: signals[name].get(file.path, 0) for name in signals}, file.path in asked_for)
        for file in shortlist
    ]


def _listed(root: Path, clues: Clues) -> Iterator[File]:
    by_folder: dict[str, set[str]] = {}
    for path in walk_files(root, skip=TOOL_FOLDERS):
        folder, _, name = module_of(path).rpartition("/")
        if folder not in by_folder:
            by_folder[folder] = clues.words.keys() & words(folder)
        yield File(path, kind_of(path), clues.words.keys() & words(name), by_folder[folder])


def _worth_reading(files: list[File], mentions: Mentions, kinds: frozenset[Kind]) -> Iterator[File]:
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
        if is_aside and read > _READING and read_aside > _READING_ASIDE:
            return
        yield file
        read += file.length
        read_aside += is_aside * file.length


def _asked_for(clues: Clues, mentions: Mentions, files: list[File], promise: Signal) -> set[str]:
    """The files that the request names; for an instruction that names none, the best of each kind that it asks for."""
    named = {path for path, chance in mentions.named.items() if chance == 1}
    if len(clues.text) > _INSTRUCTION:
        title = clues.text.partition("\n")[0][:_INSTRUCTION]
        return {path for path in named if path.rpartition("/")[2] in title}
    by_kind = ([file.path for file in files if file.kind is kind and file.path in promise] for kind in clues.kinds)
    return named or {max(paths, key=promise.__getitem__) for paths in by_kind if paths}


def _promise(signals: dict[str, Signal]) -> Signal:
    """A first score for each file with anything but its size in its favour."""
    promise = {path: 0.0 for name, signal in signals.items() if name != "size" for path in signal}
    for name, weight in _SHORTLIST_WEIGHTS.items():
        for path in promise.keys() & signals[name].keys():
            promise[path] += weight * signals[name][path]
    return promise
