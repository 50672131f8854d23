"""Counts a query's words and identifiers in files."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import compress, filterfalse, groupby
from pathlib import Path

from pointsman.coding.context.kinds import Kind
from pointsman.coding.context.query import Query, words

# Only this much of a file is read.
FILE_LIMIT = 500_000
_REMEMBERED_FILES = 2000

_ASCII_NAMES = bytes(byte if byte < 128 and (chr(byte).isalnum() or byte == 95) else 32 for byte in range(256))
_ANY_NAMES = _ASCII_NAMES[:128] + bytes(range(128, 256))
_GENERATED = re.compile(rb"^[/#* ]+(?:@generated|Code generated .{0,200}DO NOT EDIT)", re.MULTILINE)
_DEFINITION = re.compile(
    rb"\n[ \t]*+(?:(?:export|default|pub|pub\(crate\)|public|private|protected|internal|static|abstract|final|async"
    rb"|data|sealed|open|override) ){0,4}+"
    rb"(?:def|class|function|func(?: \([^)\n]{1,80}\))?|fn|fun|struct|enum|trait|interface|type|module|object|const"
    rb"|record|defp|defmodule|sub|#define) (\w+)"
)
# Where no keyword marks a function: its name, its parameters, then a brace.
_BRACED_DEFINITION = re.compile(
    rb"\n[ \t]*+(?:[\w<>\[\],*&:?]++[ *&]++){0,6}+\**(?:\w++::)?(\w++)\([^;(){}]{0,400}+\)[^;(){}=]{0,80}+\{"
)
_BRACED = (".c", ".cc", ".cpp", ".h", ".hpp", ".cs", ".java", ".dart", ".js", ".jsx", ".ts", ".tsx", ".vue", ".sh")


@dataclass
class File:
    path: str
    kind: Kind
    name_words: set[str]
    """The request's words in the file's name; and next, in its folders."""
    folder_words: set[str]
    length: int = 0
    """In tokens; 0 for a file that was not read."""
    words: dict[str, int] = field(default_factory=dict)
    names: dict[str, int] = field(default_factory=dict)
    definitions: frozenset[bytes] = frozenset()
    defines: list[str] = field(default_factory=list)
    """Those of its definitions that the request names."""


class Scanner:
    """Counts a request's words in files. Each distinct token is split once, however many files hold it."""

    def __init__(self, root: Path, query: Query) -> None:
        self._root = root
        self._wanted = set(query.words)
        self._may_match = _any_of(query.words).search
        self._names = {name.encode(): name for name in query.names}
        self._table = _ASCII_NAMES if all(map(str.isascii, query.words)) else _ANY_NAMES
        self._seen: set[bytes] = set()
        self._matches: dict[bytes, set[str]] = {}

    def read(self, path: str) -> bytes:
        return read_source(os.path.join(self._root, path))

    def scan(self, file: File) -> None:
        path = os.path.join(self._root, file.path)
        try:
            stat = os.stat(path)
        except OSError:
            return
        version = (stat.st_mtime_ns, stat.st_ctime_ns, stat.st_size)
        file.length, counts, file.definitions = _digest(path, version, self._table)
        new = list(filterfalse(self._seen.__contains__, counts))
        self._seen.update(new)
        for token in compress(new, map(self._may_match, map(bytes.lower, new))):
            if found := self._wanted.intersection(words(token.decode("utf-8", "replace"))):
                self._matches[token] = found
        for token in counts.keys() & self._matches.keys():
            for word in self._matches[token]:
                file.words[word] = file.words.get(word, 0) + counts[token]
        file.names = {self._names[token]: counts[token] for token in counts.keys() & self._names.keys()}
        file.defines = [self._names[name] for name in self._names.keys() & file.definitions]

    def tokens(self, data: bytes) -> list[bytes]:
        return data.translate(self._table).split()

    def words_in(self, tokens: Iterable[bytes]) -> set[str]:
        """The request's words in tokens of a file that has been scanned."""
        return {word for token in self._matches.keys() & tokens for word in self._matches[token]}


def read_source(path: str) -> bytes:
    """The start of a text file; nothing of a binary, minified, generated or unreadable one."""
    try:
        with open(path, "rb") as file:
            data = file.read(FILE_LIMIT)
    except OSError:
        return b""
    is_minified = len(data) > 5000 and data.count(b"\n", 0, 20_000) < 4
    return b"" if is_minified or _GENERATED.search(data, 0, 500) or b"\0" in data else data


@lru_cache(maxsize=_REMEMBERED_FILES)
def _digest(path: str, version: object, table: bytes) -> tuple[int, Mapping[bytes, int], frozenset[bytes]]:
    """A file's length, tokens and definitions. They hold for any request, until its `version` changes."""
    data = b"\n" + read_source(path)
    tokens = data.translate(table).split()
    braced = _BRACED_DEFINITION.findall(data) if path.endswith(_BRACED) else []
    return len(tokens), dict(Counter(tokens)), frozenset(_DEFINITION.findall(data) + braced)


def _any_of(stems: Iterable[str]) -> re.Pattern[bytes]:
    """A quick test that every token with one of the stems passes. Grouping by first letter spares most comparisons."""
    groups = groupby(sorted(filter(str.isascii, stems)), key=lambda stem: stem[0])
    branches = [f"{first}(?:{'|'.join(stem[1:] for stem in group)})" for first, group in groups]
    return re.compile("|".join([*branches, r"[\x80-\xff]"]).encode())
