"""The hook's short record of its decisions. It holds no prompt text, and is also its memory of each session."""

import json
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from pointsman.core.errors import InputError
from pointsman.core.files import home, write_text

_FORMAT = 1
_SIZE_LIMIT = 200_000
_SESSION_SECONDS = 12 * 3600


class DecisionLog:
    """A log that cannot be read or written costs only the memory of follow-ups, never the advice."""

    def __init__(self) -> None:
        self.path: Path = home() / "hook.jsonl"
        self._lines: list[bytes] = []
        self._full = False
        with suppress(OSError), open(self.path, "rb") as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(max(0, size - _SIZE_LIMIT))
            self._lines = file.read().splitlines(keepends=True)
            self._full = size > _SIZE_LIMIT

    def last_advised(self, session: str) -> dict[str, Any] | None:
        """The latest entry for work in the session, unless the session has been idle for long."""
        mark = json.dumps(session).encode()
        for line in reversed(self._lines if session else []):
            if mark in line:
                with suppress(ValueError, KeyError, TypeError):
                    entry: dict[str, Any] = json.loads(line)
                    if entry["session_id"] == session and entry["silent"] is None:
                        return entry if time.time() - entry["time"] < _SESSION_SECONDS else None
        return None

    def add(self, **entry: object) -> None:
        line = json.dumps({"format": _FORMAT, "time": int(time.time()), **entry}) + "\n"
        with suppress(OSError, InputError):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            if self._full:
                write_text(self.path, b"".join(self._lines[len(self._lines) // 2 + 1 :]).decode(errors="replace"))
            with open(self.path, "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                file.write(line.encode())
