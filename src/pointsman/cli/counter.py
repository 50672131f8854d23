"""Progress through a known number of steps."""

import math
import sys
import time
from typing import Self

from pointsman.cli.output import note, one_line


class Counter:
    """Progress on stderr: one line that is redrawn on a terminal, and a line every few seconds in a log."""

    def __init__(self) -> None:
        self._live, self._shown_at = sys.stderr.isatty(), -math.inf

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)

    def show(self, done: int, total: int, what: str) -> None:
        if done < total and time.monotonic() - self._shown_at < (0.1 if self._live else 5):
            return
        self._shown_at, line = time.monotonic(), one_line(f"{done:,} of {total:,} {what}", 78)
        if self._live:
            print(f"\r{line}\x1b[K", end="", file=sys.stderr, flush=True)
        else:
            note(line)
