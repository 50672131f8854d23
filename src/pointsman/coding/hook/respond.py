"""Decides whether a prompt gets advice, and logs the decision."""

import json
import os
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pointsman.coding.decision import CodingDecision
from pointsman.coding.hook.advice import advise
from pointsman.coding.paths import find_root
from pointsman.coding.request.estimate import chances, is_question
from pointsman.coding.request.signals import Signals
from pointsman.coding.request.topics import topic
from pointsman.coding.route import decide
from pointsman.core.errors import InputError
from pointsman.core.files import home, write_text

_HOST_NOTICES = (
    "!",
    "<task-notification",
    "<system-reminder",
    "<command-",
    "<local-command",
    "<bash-",
    "[Request interrupted",
    "This session is being continued",
)
# How likely a prompt must be to be a new request. Needless advice to act or look costs little, but to plan a lot.
_SURE_TO_ADVISE, _SURE_TO_DIVIDE = 0.34, 0.6
# The estimate knows far less of other languages.
_SURE_IF_FOREIGN = 0.2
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
    if why := _skip_prompt(prompt, signals):
        log.add(session_id=session, host=host, silent=why)
        return None
    cwd = event.get("cwd")
    root = find_root(cwd if isinstance(cwd, str) else ".")
    decision = decide(signals, root)
    why = _skip_decision(signals, decision, log.of_session(session))
    facts = {name: getattr(decision, name) for name in ("routing", "confidence", "reason", "subtasks")}
    log.add(session_id=session, host=host, silent=why, **facts)
    if why:
        return None
    return advise(decision, _likely_files(signals, decision, root), planning=event.get("permission_mode") == "plan")


def _likely_files(signals: Signals, decision: CodingDecision, root: Path) -> list[str]:
    if decision.subtasks or decision.routing not in ("execute_direct", "needs_context_first"):
        return []
    if decision.routing == "execute_direct" and signals.files:
        return [path for path in signals.files if os.path.isfile(f"{root}/{path}")]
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


def _skip_prompt(prompt: str, signals: Signals) -> str | None:
    """Why the prompt needs no routing, as far as its words alone can tell."""
    # A slash command, a shell escape, or a notice that the host wrote itself.
    first = next(iter(prompt[:200].split()), "")
    is_command = first.startswith("/") and first.count("/") == 1 and "." not in first
    if is_command or prompt[:200].lstrip().startswith(_HOST_NOTICES):
        return "command"
    if is_question(signals):
        return "question"
    words = signals.words
    if signals.is_report or signals.parallel_evidence or not signals.is_brief:
        return None
    # "Commit and push" is a chore, but "run the tests and fix what fails" is work.
    if words.has("chore") and not (signals.jobs or words.has("wish")):
        return "chat"
    if signals.jobs <= 1 and words.has("writing") and not signals.files:
        return "chat"
    goes_on = signals.asks_for_work or words.has("go_on", "steering")
    says_little = len(words.text) < 20 or len(topic(words.text)) < 3
    return "chat" if words.has("thanks") and says_little and not goes_on else None


def _skip_decision(signals: Signals, decision: CodingDecision, earlier: list[dict[str, Any]]) -> str | None:
    """Why the decision needs no advice. `earlier` is the log of the session so far."""
    words = signals.words
    if decision.confidence == "low":
        return "low confidence"
    if decision.subtasks:
        advised = next((entry for entry in reversed(earlier) if entry.get("silent") is None), None)
        # A bare "continue" in the middle of other work means that work, not the task folder.
        names_tasks = topic(words.text) or words.has("backlog")
        is_new = not advised or (
            advised.get("subtasks") != decision.subtasks and (advised.get("subtasks") or names_tasks)
        )
        return None if is_new else "follow-up"
    if signals.is_brief and not signals.is_correction and (words.affirms("breakdown") or signals.parallel_evidence > 1):
        return None
    # A reply's numbered answers and corrections look like the parts of a new feature.
    divides = decision.routing in ("delegate_taskmanager", "batch_delegate_coder")
    if divides and (signals.is_correction or (earlier and re.match(r"1[.):]", words.text))):
        return "follow-up"
    if signals.files and not (signals.asks_for_work or topic(words.text)):
        return "chat"  # an attached file, with nothing asked yet
    if earlier and _leans_on_earlier_turns(signals):
        return "follow-up"
    needed = _SURE_TO_DIVIDE if divides else _SURE_TO_ADVISE if words.has("english") else _SURE_IF_FOREIGN
    if chances(signals, in_session=bool(earlier)).request > needed:
        return None
    return "follow-up" if earlier or signals.is_correction else "chat"


def _leans_on_earlier_turns(signals: Signals) -> bool:
    words = signals.words
    if not signals.is_brief or (signals.pastes_failure and not re.search("still|same|again", words.text)):
        return False
    if words.has("refers_back") or signals.is_correction or (words.has("go_on_alone") and not signals.jobs):
        return True
    return words.has("pronoun") and not signals.files and len(topic(words.text)) < 3
