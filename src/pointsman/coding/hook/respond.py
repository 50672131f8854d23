"""Turns a host's event into advice, and logs the decision."""

import json
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pointsman.coding.hook.filters import skip_decision, skip_prompt
from pointsman.coding.paths import find_root
from pointsman.coding.request.signals import Signals
from pointsman.core.errors import InputError
from pointsman.core.files import home, write_text

_SCAN_SECONDS = 1.0
_LOG_FORMAT = 1
_LOG_LIMIT = 200_000
_SESSION_SECONDS = 12 * 3600


def respond(event: Mapping[str, Any], host: str) -> str | None:
    prompt = event.get("prompt")
    if not isinstance(prompt, str) or not prompt.strip():
        return None
    if event.get("hook_event_name", "UserPromptSubmit") != "UserPromptSubmit":
        return None
    session = str(event.get("session_id") or "")[:200]
    log = DecisionLog()
    signals = Signals(prompt)
    if why := skip_prompt(prompt, signals):
        log.add(session_id=session, host=host, silent=why)
        return None

    from pointsman.coding.hook.advice import advise
    from pointsman.coding.route import decide

    cwd = event.get("cwd")
    root = find_root(cwd if isinstance(cwd, str) else ".")
    decision = decide(signals, root)
    why = skip_decision(signals, decision, log.last_advised(session))
    facts = {name: getattr(decision, name) for name in ("routing", "confidence", "reason", "subtasks")}
    log.add(session_id=session, host=host, silent=why, **facts)
    if why:
        return None
    return advise(decision, host, _likely_files(prompt, root) if decision.routing == "needs_context_first" else ())


def _likely_files(prompt: str, root: Path) -> list[str]:
    if root in (Path.home(), Path(root.anchor)):
        return []  # not a project
    from pointsman.coding.context import find_context

    return find_context(prompt, root=root, deadline=_SCAN_SECONDS)


class DecisionLog:
    """Recent decisions, without prompt text, by which the hook recognises a follow-up in a session.

    If the log cannot be read or written, advice is still given.
    """

    def __init__(self) -> None:
        self.path: Path = home() / "hook.jsonl"
        self._lines: list[bytes] = []
        self._full = False
        with suppress(OSError), open(self.path, "rb") as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(max(0, size - _LOG_LIMIT))
            self._lines = file.read().splitlines(keepends=True)
            self._full = size > _LOG_LIMIT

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
        line = json.dumps({"format": _LOG_FORMAT, "time": int(time.time()), **entry}) + "\n"
        with suppress(OSError, InputError):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            if self._full:
                write_text(self.path, b"".join(self._lines[len(self._lines) // 2 + 1 :]).decode(errors="replace"))
            with open(self.path, "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                file.write(line.encode())
