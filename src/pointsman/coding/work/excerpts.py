"""Quotes the code that a change is most likely about, which saves its coder the calls that would read it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from pointsman.coding.context.kinds import Kind, kind_of
from pointsman.coding.context.query import parse_query
from pointsman.core.errors import InputError
from pointsman.core.files import MEGABYTE, read_text
from pointsman.core.secrets import Redactor
from pointsman.tools.access import Access

_FILES = 3
_CHARACTERS = 8000
_WHOLE_FILE_CHARACTERS = 4000
_DEFINITIONS_OF_A_FILE = 2
_DEFINITION = re.compile(
    r"(?m)^([ \t]*)(?:(?:export|default|pub(?:\(\w+\))?|public|private|protected|internal|static|async|abstract|final"
    r"|sealed|open|data|override|suspend|unsafe|local) ){0,4}"
    r"(?:def|class|function|func(?: \([^)\n]*\))?|fn|fun|const) (\w+)(?= ?[(:{=<\[]| extends| implements|$)"
)
# A query gives this weight or more to what is written as an identifier, and less to a plain word.
_IDENTIFIER = 1


def excerpts(root: Path, paths: Sequence[str], request: str, failure: str, redactor: Redactor) -> list[str]:
    """Of the first `paths`, a short file whole; of a long one, the definitions that the request or failure names."""
    # A failure shows the part of its test that matters. Beside the likeliest file, only source is worth the tokens.
    wanted = [path for path in paths if kind_of(path) is not Kind.BULK and not (failure and kind_of(path) is Kind.TEST)]
    wanted[1:] = [path for path in wanted[1:] if kind_of(path) is Kind.SOURCE]
    texts = dict(_readable(root, wanted[:_FILES], redactor))
    defined = {path: {name for _, name in _DEFINITION.findall(text)} for path, text in texts.items()}
    names = {name: weight / 10 for name, weight in parse_query(failure).names.items() if weight >= _IDENTIFIER}
    names |= parse_query(request).names
    # Where the request names a definition outright, the other files and the plain words are distractions.
    if sure := {name: names[name] for own in defined.values() for name in own if names.get(name, 0) >= _IDENTIFIER}:
        names = sure
        texts = {path: text for path, text in texts.items() if defined[path] & sure.keys() or path == wanted[0]}
    room, quoted = _CHARACTERS, []
    for path, text in texts.items():
        for place, part in [("", text)] if len(text) <= _WHOLE_FILE_CHARACTERS else _definitions(text, names):
            if len(part) <= room:
                room -= len(part)
                fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", part))])
                quoted.append(f"{path}{place}, before your work:\n{fence}\n{part.rstrip()}\n{fence}")
    return quoted


def _readable(root: Path, paths: Sequence[str], redactor: Redactor) -> Iterator[tuple[str, str]]:
    """Each file that `file_read` would show, as it would show it."""
    access = Access(root)
    for path in paths:
        with suppress(InputError, OSError, ValueError):
            if access.refusal(path) or not (root / path).is_file():
                continue
            if "\0" not in (text := read_text(root / path, limit=MEGABYTE)):
                yield path, redactor.redact(text).replace("\r\n", "\n")


def _definitions(text: str, names: Mapping[str, float]) -> Iterator[tuple[str, str]]:
    """The place and text of each. One ends before the next line that is indented no further, closing brackets aside."""
    lines = text.split("\n")
    named = [(at, found) for at, line in enumerate(lines) if (found := _DEFINITION.match(line)) and found[2] in names]
    for start, found in sorted(named, key=lambda each: -names[each[1][2]])[:_DEFINITIONS_OF_A_FILE]:
        beside = re.compile(rf"[ \t]{{0,{len(found[1])}}}[^\s)\]{{}}]")
        end = next((at for at in range(start + 1, len(lines)) if beside.match(lines[at])), len(lines))
        yield f" from line {start + 1}", "\n".join(lines[start:end])
