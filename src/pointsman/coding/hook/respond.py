"""Answers a prompt with advice or with nothing, and logs the decision."""

import json
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pointsman.coding.decision import CodingDecision
from pointsman.coding.hook.advice import advise
from pointsman.coding.hook.silence import skip_decision, skip_prompt
from pointsman.coding.paths import find_root
from pointsman.coding.request.signals import Signals
from pointsman.coding.route import decide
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
    cwd = event.get("cwd")
    root = find_root(cwd if isinstance(cwd, str) else ".")
    decision = decide(signals, root)
    why = skip_decision(signals, decision, log.of_session(session))
    facts = {name: getattr(decision, name) for name in ("routing", "confidence", "reason", "subtasks")}
    log.add(session_id=session, host=host, silent=why, **facts)
    if why:
        return None
    return advise(decision, _likely_files(signals, decision, root), planning=event.get("permission_mode") == "plan")


def _likely_files(signals: Signals, decision: CodingDecision, root: Path) -> list[str]:
    if decision.subtasks or decision.routing not in ("execute_direct", "needs_context_first"):
        return []
    if decision.routing == "execute_direct" and signals.files:
        named = [path.removeprefix(f"{root}/") for path in signals.files]
        if all("/" in path or os.path.isfile(root / path) for path in named):
            return [path for path in named if os.path.isfile(f"{root}/{path}")]
        from pointsman.coding.context.footprint import locate

        return locate(root, named)
    if root in (Path.home(), Path(root.anchor)):
        return []  # not a project
    from pointsman.coding.context.search import find_context

    limit = 3 if decision.routing == "execute_direct" else 5
    return find_context(signals.request, root=root, limit=limit, deadline=_SCAN_SECONDS)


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

    def of_session(self, session: str) -> list[dict[str, Any]]:
        """The session's recent entries, oldest first."""
        mark, entries = json.dumps(session).encode(), []
        for line in [line for line in self._lines if session and mark in line][-20:]:
            with suppress(ValueError, KeyError, TypeError):
                entry = json.loads(line)
                if entry["session_id"] == session and time.time() - entry["time"] < _SESSION_SECONDS:
                    entries.append(entry)
        return entries

    def add(self, **entry: object) -> None:
        line = json.dumps({"format": _LOG_FORMAT, "time": int(time.time()), **entry}) + "\n"
        with suppress(OSError, InputError):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            if self._full:
                write_text(self.path, b"".join(self._lines[len(self._lines) // 2 + 1 :]).decode(errors="replace"))
            with open(self.path, "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                file.write(line.encode())
