"""Parses a request into a search query: words, identifiers, paths and stack frames."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import takewhile

from pointsman.coding.context.kinds import Kind
from pointsman.coding.glossary import translate
from pointsman.coding.paths import is_file
from pointsman.routing.text import CJK, STOP_WORDS, head_and_tail, stem

_PART = re.compile(rf"[A-Z]{{2,}}s(?![a-z])|[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W\dA-Z_a-z{CJK}]+")
_UNSPACED = re.compile(f"[{CJK}]+")


def words(text: str) -> list[str]:
    """The stems in `text`. Scripts that are written without spaces give each pair of neighbouring characters."""
    found = [stem(part) for part in _PART.findall(text) if len(part) > 1]
    if not text.isascii():
        found += [run[at : at + 2] for run in _UNSPACED.findall(text) for at in range(len(run) - 1)]
    return found


# Common in issue reports, whatever their subject.
_REPORT_WORDS = """
above actually again already anything because being below cannot didn doesn doing don either etc even having hello
here hi him however isn like ll maybe might much nor now off own probably quite rather re really same seems since
something still thanks think though through under until ve want whether fix bug issue problem
"""
STOP_STEMS = frozenset(words(" ".join([*STOP_WORDS, _REPORT_WORDS])))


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
class Query:
    words: dict[str, float]
    title: frozenset[str]
    """The words of the first line."""
    names: dict[str, float]
    """Possible identifiers, weighted by how likely each is to be one."""
    paths: frozenset[str]
    frames: list[str]
    """The paths of a stack trace, innermost first."""
    text: str
    kinds: frozenset[Kind]
    """The kinds of file that the request asks for, beside source."""


def parse_query(request: str) -> Query:
    text = unicodedata.normalize("NFKC", head_and_tail(request, REQUEST_LIMIT)).strip()
    title = text.partition("\n")[0][:300]
    prose = _FENCED.sub(" ", text)
    in_title, in_prose = frozenset(_translated_words(title)) - STOP_STEMS, set(_translated_words(prose))
    slashed = re.sub(r"\\+", "/", text)
    frames = _FRAME.findall(slashed)
    tokens = (token.rstrip("./").removeprefix("@").removeprefix("./") for token in _PATH.findall(slashed))
    return Query(
        words={
            word: count**0.5 * (1 if word in in_prose else 0.5) * (2 if word in in_title else 1)
            for word, count in Counter(_translated_words(text)).items()
            if word not in STOP_STEMS
        },
        title=in_title,
        names=_names(text, title, prose),
        paths=frozenset(path for path in tokens if "." in path or "/" in path or is_file(path)),
        frames=frames if _INNERMOST_FIRST.search(text) else frames[::-1],
        text=slashed,
        kinds=frozenset(kind for kind, pattern in _ASKS_FOR.items() if pattern.search(title)),
    )


def _translated_words(text: str) -> list[str]:
    return words(" ".join([text, *translate(text)[0]]))


def _names(text: str, title: str, prose: str) -> dict[str, float]:
    marked = {name for groups in _MARKED.findall(text) for name in _NAME.findall("".join(groups))}
    in_title, in_prose = set(_NAME.findall(title)), set(_NAME.findall(prose))
    names = {}
    for name in [*_NAME.findall(text), *(option.replace("-", "_") for option in _OPTION.findall(text))]:
        sure = name in marked or "_" in name or not name[1:].islower()
        names[name] = (1 if sure else 0.3) * (3 if name in in_title else 1.5 if name in in_prose else 1)
    return names


class PathMentions:
    """The repository's files that match the paths in a request, which may come from another machine."""

    def __init__(self, paths: Iterable[str], query: Query) -> None:
        self._by_name: defaultdict[str, list[str]] = defaultdict(list)
        spelled_out = []
        for path in paths:
            name = path.rpartition("/")[2].lower()
            self._by_name[name].append(path)
            if name.startswith(("readme.", "changelog.", "contributing.")):
                self._by_name[name.partition(".")[0]].append(path)
            # Such a path does not survive being cut out of prose.
            if (not path.isascii() or any(mark in path for mark in " [(")) and path in query.text:
                spelled_out.append(path)
        self.frames = list(dict.fromkeys(path for frame in query.frames for path in self._resolve(frame)))
        """The repository's files in a stack trace, innermost first."""
        self.named = dict.fromkeys(spelled_out, 1.0)
        """The other files that the request names, each with the chance that it is the one meant."""
        for mention in sorted(query.paths):
            if not any(path.endswith(mention) for path in spelled_out):
                found = self._resolve(mention)
                for path in found:
                    self.named[path] = max(self.named.get(path, 0), 1 / len(found))

    def _resolve(self, mention: str) -> list[str]:
        """The files whose paths end most like `mention`."""
        *folders, name = mention.lower().split("/")
        fits = {}
        for path in self._by_name.get(name, ()):
            own = path.lower().split("/")[:-1]
            shared = len(list(takewhile(lambda pair: pair[0] == pair[1], zip(folders[::-1], own[::-1], strict=False))))
            # The same name in another folder is another project's file.
            if shared or not folders or not own:
                fits[path] = (shared, shared == len(own))
        best = max(fits.values(), default=None)
        return [path for path, fit in fits.items() if fit == best]
