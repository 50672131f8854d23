"""Writes to the terminal. Text from users, models and tools goes through `plain`, so it stays text."""

import json
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout

# Control characters other than tab and newline, and the marks that reorder text on screen.
_UNSAFE = "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
# A file keeps its CRLF and form feeds, and the isolates that Arabic and Hebrew text needs.
_UNSAFE_IN_A_FILE = "\r(?!\n)|[\x00-\x08\x0b\x0e-\x1f\x7f-\x9f\u202a-\u202e\ud800-\udfff]"


def plain(text: str) -> str:
    """The text with each control character spelled out, so that no escape sequence reaches a terminal."""
    return _spelled_out(_UNSAFE, text.replace("\r\n", "\n"))


def _spelled_out(unsafe: str, text: str) -> str:
    return re.sub(unsafe, lambda found: ascii(found[0])[1:-1], text)


def one_line(text: str, width: int | None = None) -> str:
    """Plain text on one line, cut to `width` characters."""
    line = " ".join(plain(text if width is None else text[: width * 8]).split())
    return line if width is None or len(line) <= width else line[: width - 1] + "…"


def answer(text: str) -> None:
    """Writes a command's result to stdout."""
    print(plain(text) if sys.stdout.isatty() else _spelled_out(_UNSAFE_IN_A_FILE, text), flush=True)


def note(text: str) -> None:
    """Writes progress, a summary or a warning to stderr."""
    print(plain(text), file=sys.stderr, flush=True)


def answer_json(value: object) -> None:
    """Writes the one JSON value that `--json` promises. It is ASCII, so it is safe on any terminal."""
    print(json.dumps(value, indent=2 if sys.stdout.isatty() else None), flush=True)


@contextmanager
def stdout_guarded() -> Iterator[None]:
    """For running users' code: whatever it or its child processes print goes to stderr, and not into the answer."""
    sys.stdout.flush()
    kept = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(kept, 1)
        os.close(kept)


def dollars(cost: float | None) -> str:
    if cost is None:
        return "cost unknown"
    return f"${cost:,.2f}" if cost == 0 or abs(cost) >= 1 else f"${cost:.{4 if abs(cost) >= 0.01 else 6}f}"
