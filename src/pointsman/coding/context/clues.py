"""Reads what a request gives away: words, identifiers, paths, stack frames and quotations."""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass

from pointsman.coding.context.kinds import Kind
from pointsman.coding.context.words import FILLER, words
from pointsman.coding.glossary import translate
from pointsman.coding.paths import is_file

# Of a longer request, the start and the end are read: a pasted log has its cause at one or the other.
REQUEST_LIMIT = 40_000

_NAME = re.compile(r"[A-Za-z_]\w+", re.ASCII)
_PATH = re.compile(r"[\w@+./-]+", re.ASCII)
_FENCED = re.compile(r"```.*?(?:```|\Z)|^(?:>>>|\.\.\.|In \[|    |\t)[^\n]*", re.DOTALL | re.MULTILINE)
_MARKED = re.compile(r"`([^`\n]{1,200})`|\.(\w+)|\b(\w+)\(", re.ASCII)
_FRAME = re.compile(r'(?<![\w@+./-])([\w@+./-]+\.\w{1,6})(?:", line \d|:\d| in \S+\(|\(\d+,\d)', re.ASCII)
_INNERMOST_FIRST = re.compile(r"^(?:[ \t]+(?:at|from) |goroutine |#0 )", re.MULTILINE)
_OPTION = re.compile(r"\b[a-z]+(?:-[a-z]+)+", re.ASCII)
_ASKS_FOR = {
    Kind.TEST: re.compile(
        r"\b(?:add|write|fix|update|remove|delete|missing|flaky|failing|broken)\s+(?:\S+\s+){0,3}(?:tests?|specs?)\b"
        r"|\b(?:unit|integration|e2e) tests?\b|\btest coverage\b|测试|測試|テスト|테스트",
        re.IGNORECASE,
    ),
    Kind.DOCS: re.compile(
        r"\b(?:add|write|fix|update|improve|typos?|in|to)\s+(?:\S+\s+){0,3}(?:docs|readme|changelog|guide|tutorial"
        r"|documentation)\b|^document\b|^docs?:|文档|ドキュメント|문서",
        re.IGNORECASE,
    ),
    Kind.CONFIG: re.compile(
        r"\b(?:bump|upgrade|pin|dependency|dependencies|ci|workflow|docker\w*|makefile|deploy\w*|translations?)\b"
        r"|依赖|依存|의존성",
        re.IGNORECASE,
    ),
}


@dataclass(frozen=True)
class Clues:
    words: dict[str, float]
    title: frozenset[str]
    """The words of the first line."""
    names: dict[str, float]
    """Whatever may be an identifier, weighed by how sure that is."""
    paths: frozenset[str]
    frames: list[str]
    """The paths of a stack trace, innermost first."""
    text: str
    kinds: frozenset[Kind]
    """The kinds of file that the request asks for, beside source."""


def read_clues(request: str) -> Clues:
    if len(request) > REQUEST_LIMIT:
        request = f"{request[: REQUEST_LIMIT // 2]}\n{request[-REQUEST_LIMIT // 2 :]}"
    text = unicodedata.normalize("NFKC", request).strip()
    title = text.partition("\n")[0][:300]
    prose = _FENCED.sub(" ", text)
    in_title, in_prose = frozenset(_words(title)) - FILLER, set(_words(prose))
    slashed = re.sub(r"\\+", "/", text)
    frames = _FRAME.findall(slashed)
    tokens = (token.rstrip("./").removeprefix("@").removeprefix("./") for token in _PATH.findall(slashed))
    return Clues(
        words={
            word: count**0.5 * (1 if word in in_prose else 0.5) * (2 if word in in_title else 1)
            for word, count in Counter(_words(text)).items()
            if word not in FILLER
        },
        title=in_title,
        names=_names(text, title, prose),
        paths=frozenset(path for path in tokens if "." in path or "/" in path or is_file(path)),
        frames=frames if _INNERMOST_FIRST.search(text) else frames[::-1],
        text=slashed,
        kinds=frozenset(kind for kind, pattern in _ASKS_FOR.items() if pattern.search(title)),
    )


def _words(text: str) -> list[str]:
    return words(" ".join([text, *translate(text)[0]]))


def _names(text: str, title: str, prose: str) -> dict[str, float]:
    marked = {name for groups in _MARKED.findall(text) for name in _NAME.findall("".join(groups))}
    in_title, in_prose = set(_NAME.findall(title)), set(_NAME.findall(prose))
    names = {}
    for name in [*_NAME.findall(text), *(option.replace("-", "_") for option in _OPTION.findall(text))]:
        sure = name in marked or "_" in name or not name[1:].islower()
        names[name] = (1 if sure else 0.3) * (3 if name in in_title else 1.5 if name in in_prose else 1)
    return names
