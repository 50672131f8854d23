"""The calls that change something: which they are, and whether one that a corrected model repeats should run."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pointsman.core.messages import ToolCall
from pointsman.runtime.repeats import Signature, signature_of
from pointsman.tools.contract import Tool

_DONE = "This was already done, so it did not run again. Its result was:\n"
_DONE_BEFORE = "This call did NOT run now, because you made it earlier and it could take effect twice."
# A tool's name is all that says whether a second call does its work twice, unless it is declared idempotent.
_CHECKS = frozenset(("test", "tests", "pytest", "check", "checks", "lint", "build", "compile", "verify", "status"))
_OVERWRITES = frozenset(("write", "set", "save", "put", "store", "update", "edit", "replace", "switch", "configure"))
_ACCUMULATES = frozenset(("pay", "payment", "charge", "send", "order", "transfer", "balance", "cheque", "invoice"))
_CHANGING_VERBS = _OVERWRITES.union(
    ("add", "append", "cancel", "charge", "clear", "copy", "create", "delete", "deposit", "insert", "move", "pay"),
    ("post", "remove", "rename", "reset", "send", "transfer", "upload", "withdraw"),
)
_ACCUMULATING_COMMAND = re.compile(r">>|\b(?:curl|wget|mail|sendmail|git (?:commit|push))\b")


def changes_something(tool: Tool) -> bool:
    """Whether it is consequential, or is named as a change. Nothing else is known of a plain function."""
    return tool.consequential or (not tool.read_only and _named_as_change(tool.spec.name))


def _named_as_change(name: str) -> bool:
    return not _CHANGING_VERBS.isdisjoint(_words(name))


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name)]


@dataclass(frozen=True, slots=True)
class Action:
    """A call that ran and may have changed something. `output` is None if it failed."""

    tool: str
    arguments: str
    output: str | None
    consequential: bool


class ActionLog:
    """What a task and its delegates have done. A model that is corrected may start over, and must not act twice."""

    def __init__(self) -> None:
        self.actions: list[Action] = []
        self._guarded: dict[Signature, int] = {}
        # The reply in answer to which the model was told how to insist on a call.
        self._explained: dict[Signature, str] = {}
        # Other tasks may have changed things since the first this many actions.
        self._exposed = 0

    def record(self, tool: str, arguments: dict[str, Any], output: str | None, *, consequential: bool) -> None:
        self.actions.append(action := Action(tool, json.dumps(arguments, sort_keys=True), output, consequential))
        self._guarded.pop((tool, action.arguments), None)

    def guard(self) -> None:
        """From now on, a repeat of a consequential call so far is not taken at its word."""
        self._explained.clear()
        self._guarded = {
            (action.tool, action.arguments): at
            for at, action in enumerate(self.actions)
            if action.consequential and action.output is not None
        }

    def expose(self) -> None:
        """Other tasks have had their turn since all that is logged so far."""
        self._exposed = len(self.actions)

    def instead_of(self, tool: Tool, arguments: dict[str, Any], reply_key: str) -> str | None:
        """What the model is told in place of a repeated call, or None if the call should run."""
        signature = (tool.spec.name, json.dumps(arguments, sort_keys=True))
        if tool.idempotent or (at := self._guarded.get(signature)) is None:
            return None
        earlier, since = self.actions[at], self.actions[at + 1 :]
        if (since or at < self._exposed) and _safe_to_redo(earlier, since):
            return None
        changes = dict.fromkeys(each.tool for each in since if each.consequential or _named_as_change(each.tool))
        if not changes:
            return f"{_DONE}{earlier.output}"
        if self._explained.get(signature, reply_key) != reply_key:
            return None
        return (
            f"{_DONE_BEFORE} Since then, calls to {', '.join(changes)} may have undone it or changed its result. "
            "If it has to happen a second time, make the same call once more, and it will run."
        )

    def note_told(self, call: ToolCall, told: str, reply_key: str) -> None:
        if told.startswith(_DONE_BEFORE):
            self._explained.setdefault(signature_of(call), reply_key)


def _safe_to_redo(earlier: Action, since: Sequence[Action]) -> bool:
    """Whether a repeat would look again or put something back, and not do its work a second time."""
    if earlier.tool in ("file_write", "file_edit"):
        return True
    if earlier.tool == "bash":
        words = set(_words(earlier.arguments))
        return not _ACCUMULATING_COMMAND.search(earlier.arguments) and bool(words & _CHECKS or not words & _ACCUMULATES)
    words = set(_words(earlier.tool))
    overwritten = words & _OVERWRITES and any(action.tool == earlier.tool for action in since)
    return bool(words & _CHECKS or overwritten) and not words & _ACCUMULATES
