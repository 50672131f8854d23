"""Terminal output and questions. Text from users, models and tools goes through `plain`, so it stays text."""

import json
import math
import os
import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout

# Control characters other than tab and newline, and the marks that reorder text on screen.
_UNSAFE = "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
# A file keeps its CRLF and form feeds, and the isolates that Arabic and Hebrew text needs.
_UNSAFE_IN_A_FILE = "\r(?!\n)|[\x00-\x08\x0b\x0e-\x1f\x7f-\x9f\u202a-\u202e\ud800-\udfff]"


def plain(text: str) -> str:
    """The text with each control character escaped, so that no escape sequence reaches a terminal."""
    return text if text.isprintable() else _escaped(_UNSAFE, text.replace("\r\n", "\n"))


def _escaped(unsafe: str, text: str) -> str:
    return re.sub(unsafe, lambda found: ascii(found[0])[1:-1], text)


def one_line(text: str, width: int | None = None) -> str:
    """Plain text on one line, cut to `width` characters."""
    line = " ".join(plain(text if width is None else text[: width * 8]).split())
    return line if width is None or len(line) <= width else line[: width - 1] + "…"


def answer(text: str) -> None:
    """Writes a command's result to stdout."""
    print(plain(text) if sys.stdout.isatty() else _escaped(_UNSAFE_IN_A_FILE, text), flush=True)


def note(text: str) -> None:
    """Writes progress, a summary or a warning to stderr."""
    print(plain(text), file=sys.stderr, flush=True)


def answer_json(value: object) -> None:
    """Writes the one JSON value that `--json` promises. It is ASCII, so it is safe on any terminal."""
    print(json.dumps(value, indent=2 if sys.stdout.isatty() else None), flush=True)


def respond(as_json: bool, value: object, text: str) -> None:
    """Writes a command's result: `value` under `--json`, and `text` otherwise."""
    if as_json:
        answer_json(value)
    else:
        answer(text)


def interactive() -> bool:
    return bool(sys.stdin and sys.stdin.isatty() and sys.stderr.isatty())


def confirm(question: str) -> bool:
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    # Unbuffered, since a thread that is left holding stdin's lock would abort the interpreter's exit.
    return os.read(sys.stdin.fileno(), 4096).strip().lower() in (b"y", b"yes")


@contextmanager
def progress_counter() -> Iterator[Callable[[int, int, str], None]]:
    """Shows "3 of 10 things" on stderr: one line that is redrawn on a terminal, or a line every 5 seconds in a log."""
    terminal, shown_at = sys.stderr.isatty(), -math.inf

    def show(done: int, total: int, what: str) -> None:
        nonlocal shown_at
        if done >= total or time.monotonic() - shown_at >= (0.1 if terminal else 5):
            shown_at, line = time.monotonic(), one_line(f"{done:,} of {total:,} {what}", 78)
            print(f"\r{line}\x1b[K" if terminal else f"{line}\n", end="", file=sys.stderr, flush=True)

    try:
        yield show
    finally:
        if terminal:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)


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


def table(rows: Sequence[Sequence[str]], *, indent: int = 0, numeric: bool = False) -> list[str]:
    """The rows as aligned lines, which are never wrapped. `numeric` right-aligns every column but the first."""
    # rich's own Table is slow to import, and takes seconds to lay out a long listing.
    from rich.cells import cell_len

    columns = []
    for index, given in enumerate(zip(*rows, strict=True)):
        cells = [one_line(cell, 60 if numeric else 600) for cell in given]
        width = max(map(cell_len, cells))
        pad = str.rjust if numeric and index else str.ljust
        columns.append([pad(cell, len(cell) + width - cell_len(cell)) for cell in cells])
    return [(" " * indent + "  ".join(row)).rstrip() for row in zip(*columns, strict=True)]


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def dollars(cost: float | None) -> str:
    if cost is None:
        return "cost unknown"
    return f"${cost:,.2f}" if cost == 0 or abs(cost) >= 1 else f"${cost:.{4 if abs(cost) >= 0.01 else 6}f}"
