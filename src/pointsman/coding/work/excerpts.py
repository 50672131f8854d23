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
_DEFINITION = re.compile(r"([ \t]*)(?:\w+ ){0,4}(?:def|class|function|func(?: \([^)]*\))?|fn|fun|const) (\w+)")


def excerpts(root: Path, paths: Sequence[str], request: str, failure: str, redactor: Redactor) -> list[str]:
    """Of the first `paths`, a short file whole; of a long one, the definitions that the request or failure names."""
    names = {name: weight / 10 for name, weight in parse_query(failure).names.items() if weight >= 1}
    names |= parse_query(request).names
    access, room, quoted = Access(root), _CHARACTERS, []
    # A failure shows the part of its test that matters. Beside the likeliest file, only source is worth the tokens.
    wanted = [path for path in paths if kind_of(path) is not Kind.BULK and not (failure and kind_of(path) is Kind.TEST)]
    wanted[1:] = [path for path in wanted[1:] if kind_of(path) is Kind.SOURCE]
    for path in wanted[:_FILES]:
        with suppress(InputError, OSError, ValueError):
            if access.refusal(path) or not (root / path).is_file():
                continue
            text = redactor.redact(read_text(root / path, limit=MEGABYTE)).replace("\r\n", "\n")
            for place, part in [("", text)] if len(text) <= _WHOLE_FILE_CHARACTERS else _definitions(text, names):
                if len(part) <= room and "\0" not in part:
                    room -= len(part)
                    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", part))])
                    quoted.append(f"{path}{place}, before your work:\n{fence}\n{part.rstrip()}\n{fence}")
    return quoted


def _definitions(text: str, names: Mapping[str, float]) -> Iterator[tuple[str, str]]:
    """The place and text of each. One ends before the next line that is indented no further, closing brackets aside."""
    lines = text.split("\n")
    named = [(at, found) for at, line in enumerate(lines) if (found := _DEFINITION.match(line)) and found[2] in names]
    for start, found in sorted(named, key=lambda each: -names[each[1][2]])[:_DEFINITIONS_OF_A_FILE]:
        beside = re.compile(rf"[ \t]{{0,{len(found[1])}}}[^\s)\]{{}}]")
        end = next((at for at in range(start + 1, len(lines)) if beside.match(lines[at])), len(lines))
        yield f" from line {start + 1}", "\n".join(lines[start:end])
