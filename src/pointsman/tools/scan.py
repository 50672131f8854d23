"""The child process behind `grep` and `glob`. It reads its job on stdin, and prints what it finds."""

import faulthandler
import json
import os
import re
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from pointsman.core.secrets import CUT_MARGIN, Redactor
from pointsman.tools.access import Access
from pointsman.tools.walk import walk_files

# Less than the parent keeps, so that it never cuts the middle out.
_MAX_BYTES = 28_000
_SHOWN = 300
_BLOCK = 1 << 20
_MAX_ALTERNATIVES = 256


def scan(
    root: str,
    start: str,
    granted: Sequence[str],
    secrets: Sequence[str],
    glob: str,
    pattern: str | None = None,
    ignore_case: bool = False,
) -> Iterator[str]:
    paths = filter(Access(root, granted).may_search, _files(Path(root), start, glob))
    if pattern is None:
        yield from paths
        return
    expression = re.compile(pattern, re.IGNORECASE if ignore_case else 0)
    redactor = Redactor(secrets)
    for path in paths:
        with suppress(OSError):
            yield from _matching_lines(os.path.join(root, path), path, expression, redactor)


def _files(root: Path, start: str, glob: str) -> Iterator[str]:
    if (root / start).is_file():
        yield start
        return
    prefix = "" if start == "." else f"{start}/"
    shapes = [_segments(each) for each in _alternatives(glob or "*")]
    # From the root, so that the ignore files above the folder apply. A folder that they hide was asked for by name.
    paths = [path.removeprefix(prefix) for path in walk_files(root) if path.startswith(prefix)] if prefix else []
    for path in paths or walk_files(root / start):
        if any(_matches(shape, path.split("/")) for shape in shapes):
            yield prefix + path


def _alternatives(glob: str) -> list[str]:
    """Expands braces, as in `*.{js,ts}`."""
    done, waiting = [], [glob]
    while waiting:
        each = waiting.pop()
        if braces := re.search(r"\{([^{}]*,[^{}]*)\}", each):
            waiting += [each[: braces.start()] + choice + each[braces.end() :] for choice in braces[1].split(",")]
        else:
            done.append(each)
        if len(done) > _MAX_ALTERNATIVES:
            sys.exit(f"The pattern has more than {_MAX_ALTERNATIVES} alternatives. Use fewer braces.")
    return done


def _segments(glob: str) -> list[str]:
    if glob.endswith("/"):
        glob += "**"
    return [part for part in glob.split("/") if part not in ("", ".")] if "/" in glob else ["**", glob]


def _matches(segments: list[str], parts: list[str]) -> bool:
    # Every count of parts that the segments so far can cover, which keeps many `**` from multiplying.
    reached = {0}
    for segment in segments:
        if segment == "**":
            reached = set(range(min(reached), len(parts) + 1))
        else:
            reached = {at + 1 for at in reached if at < len(parts) and fnmatchcase(parts[at], segment)}
        if not reached:
            return False
    return len(parts) in reached


def _matching_lines(location: str, path: str, expression: re.Pattern[str], redactor: Redactor) -> Iterator[str]:
    with open(location, encoding="utf-8-sig", errors="replace", newline="\n") as file:
        number, held = 1, ""
        # Whole lines, a block at a time. Only a line longer than a block is searched in pieces.
        while block := held + file.read(_BLOCK):
            if "\0" in block:
                return
            rest = file.readline(_BLOCK)
            # Before the search, so that neither an excerpt nor a clever pattern gives part of a key away.
            block, held = redactor.redact((block + rest).replace("\r\n", "\n")), ""
            if len(rest) == _BLOCK and not rest.endswith("\n"):
                block, held = block[:-CUT_MARGIN], block[-CUT_MARGIN:]
            for index, found in enumerate(map(expression.search, block.removesuffix("\n").split("\n"))):
                if found:
                    yield f"{path}:{number + index}:{_excerpt(found)}"
            number += block.count("\n")


def _excerpt(found: re.Match[str]) -> str:
    line = found.string
    start = max(0, min(found.start() - _SHOWN // 3, len(line) - _SHOWN))
    return f"{'...' * (start > 0)}{line[start : start + _SHOWN]}{'...' * (start + _SHOWN < len(line))}"


def main(seconds: str) -> None:
    # Ends this process even if its parent has died.
    faulthandler.dump_traceback_later(float(seconds) + 5, exit=True)
    warnings.simplefilter("ignore")
    printed = 0
    try:
        for line in scan(**json.load(sys.stdin)):
            data = f"{line}\n".encode(errors="replace")
            if (printed := printed + len(data)) > _MAX_BYTES:
                print("[There are more matches. Narrow the pattern or the path.]")
                return
            os.write(1, data)
    except (re.error, OverflowError, RecursionError) as error:
        sys.exit(f"The pattern is not a valid regular expression: {error}. Escape special characters with a backslash.")


if __name__ == "__main__":
    main(*sys.argv[1:])
