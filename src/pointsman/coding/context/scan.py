"""Reads a file once and keeps only what bears on the request."""

import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from pointsman.coding.context.clues import Clues
from pointsman.coding.context.kinds import Kind
from pointsman.coding.context.words import words

# Only this much of a file is read.
FILE_LIMIT = 500_000

_ASCII_NAMES = bytes(byte if byte < 128 and (chr(byte).isalnum() or byte == 95) else 32 for byte in range(256))
_ANY_NAMES = _ASCII_NAMES[:128] + bytes(range(128, 256))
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
    length: int = 0
    """In tokens; 0 for a file that was not read."""
    words: dict[str, int] = field(default_factory=dict)
    names: dict[str, int] = field(default_factory=dict)
    defines: frozenset[str] = frozenset()


class Scanner:
    """Counts a request's words in files. Each distinct token is split once, however many files hold it."""

    def __init__(self, root: Path, clues: Clues) -> None:
        self._root = root
        self._wanted = clues.words
        self._names = {name.encode(): name for name in clues.names}
        self._table = _ASCII_NAMES if all(map(str.isascii, clues.words)) else _ANY_NAMES
        self._seen: set[bytes] = set()
        self._matches: dict[bytes, list[str]] = {}

    def read(self, path: str) -> bytes:
        """The start of a text file; nothing of a binary or unreadable one."""
        try:
            with open(self._root / path, "rb") as file:
                data = file.read(FILE_LIMIT)
        except OSError:
            return b""
        return b"" if b"\0" in data else data

    def scan(self, file: File) -> None:
        data = self.read(file.path)
        tokens = data.translate(self._table).split()
        counts = Counter(tokens)
        for token in set(counts).difference(self._seen):
            self._seen.add(token)
            if found := [word for word in words(token.decode(errors="replace")) if word in self._wanted]:
                self._matches[token] = found
        file.length = len(tokens)
        for token in counts.keys() & self._matches.keys():
            for word in self._matches[token]:
                file.words[word] = file.words.get(word, 0) + counts[token]
        file.names = {self._names[token]: counts[token] for token in counts.keys() & self._names.keys()}
        if file.names:
            defined = _DEFINITION.findall(b"\n" + data)
            if file.path.endswith(_BRACED):
                defined += _BRACED_DEFINITION.findall(b"\n" + data)
            file.defines = frozenset(self._names[name] for name in self._names.keys() & defined)

    def words_in(self, data: bytes) -> set[str]:
        """The request's words in a piece of a file that has been scanned."""
        tokens = self._matches.keys() & data.translate(self._table).split()
        return {word for token in tokens for word in self._matches[token]}
