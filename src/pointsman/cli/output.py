"""Writes to the terminal. Text from users, models and tools goes through `plain`, so it stays text."""

import json
import re
import sys
from contextlib import AbstractContextManager, redirect_stdout

# Control characters other than tab and newline, and the marks that reorder text on screen.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(text: str) -> str:
    """The text with each control character spelled out, so that no escape sequence reaches a terminal."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str, width: int | None = None) -> str:
    """Plain text on one line, cut to `width` characters."""
    line = " ".join(plain(text if width is None else text[: width * 8]).split())
    return line if width is None or len(line) <= width else line[: width - 1] + "…"


def answer(text: str) -> None:
    """Writes a command's result to stdout."""
    print(plain(text), flush=True)


def note(text: str) -> None:
    """Writes progress, a summary or a warning to stderr."""
    print(plain(text), file=sys.stderr, flush=True)


def answer_json(value: object) -> None:
    """Writes the one JSON value that `--json` promises. It is ASCII, so it is safe on any terminal."""
    print(json.dumps(value, indent=2 if sys.stdout.isatty() else None), flush=True)


def stdout_guarded() -> AbstractContextManager[object]:
    """For running users' code: whatever it prints goes to stderr, so that it cannot get into the answer."""
    return redirect_stdout(sys.stderr)


def dollars(cost: float | None) -> str:
    if cost is None:
        return "cost unknown"
    return f"${cost:,.2f}" if cost == 0 or abs(cost) >= 1 else f"${cost:.{4 if abs(cost) >= 0.01 else 6}f}"
