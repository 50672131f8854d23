"""What to do when a model makes a call that it has made before: in a loop, or after a correction."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from pointsman.config.schema import DELEGATE_TOOL
from pointsman.core.messages import Message, ToolCall
from pointsman.runtime.structured_output import strict_json
from pointsman.tools.contract import Tool, ToolError

_WARN_AT = 3
_STOP_AT = 6
_WARNING = (
    "\n\n[You have repeated this call with the same result each time. Use the result that you have, or try something "
    "else. If you keep repeating it, the task will be stopped.]"
)
_DEAD_END = object()
_Signature = tuple[str, str]


def arguments_of(call: ToolCall) -> dict[str, Any]:
    """Raises a ToolError that tells the model what is wrong."""
    try:
        arguments = strict_json(call.arguments.strip() or "{}")
        while isinstance(arguments, str):  # Some servers encode the model's JSON again.
            arguments = strict_json(arguments.strip() or "{}")
    except (ValueError, RecursionError) as error:
        raise ToolError(f"the arguments are not valid JSON ({error}); call the tool again") from None
    if not isinstance(arguments, dict | None):
        raise ToolError("the arguments should be a JSON object; call the tool again")
    return arguments or {}


def _signature(call: ToolCall) -> _Signature:
    try:
        return call.name, json.dumps(arguments_of(call), sort_keys=True)
    except ToolError:
        return call.name, call.arguments


class LoopDetector:
    """Counts the turns in which each call gave the same result, since the conversation last learned anything new."""

    def __init__(self) -> None:
        self._results: dict[_Signature, object] = {}
        self._counts: dict[_Signature, int] = {}

    def observe(self, calls: Sequence[ToolCall], results: Sequence[Message]) -> list[Message]:
        """The results, with a warning on each that keeps coming back."""
        signatures, turn = [], dict[_Signature, object]()
        for call, result in zip(calls, results, strict=True):
            # However it is worded, a delegation that fails again is the same dead end, and a costly one.
            dead_end = call.name == DELEGATE_TOOL and result.is_error
            signatures.append(signature := _delegation(call) if dead_end else _signature(call))
            turn[signature] = _DEAD_END if dead_end else (result.content, result.attachments)
        if any(self._results.get(signature) != result for signature, result in turn.items()):
            self._counts.clear()
        self._results |= turn
        for signature, outcome in turn.items():
            self._counts[signature] = self._counts.get(signature, 0) + (2 if outcome is _DEAD_END else 1)
        return [
            replace(result, content=result.content + _WARNING) if self._counts[signature] >= _WARN_AT else result
            for signature, result in zip(signatures, results, strict=True)
        ]

    def stuck_on(self, calls: Sequence[ToolCall]) -> str | None:
        """The tool that these calls would repeat once too often, if they try nothing new."""
        if max(self._counts.values(), default=0) < _STOP_AT:
            return None
        counts = [self._counts.get(_signature(call)) or self._counts.get(_delegation(call), 0) for call in calls]
        return calls[counts.index(max(counts))].name if min(counts) and max(counts) >= _STOP_AT else None


def _delegation(call: ToolCall) -> _Signature:
    try:
        return call.name, f"to {arguments_of(call).get('agent')}"
    except ToolError:
        return call.name, "to nobody"


_DONE = "This was already done, so it did not run again. Its result was:\n"
_DONE_BEFORE = "This call did NOT run now, because you made it earlier and it could take effect twice."
# A tool's name is all that says whether a second call does its work twice, unless it is declared idempotent.
_CHECKS = frozenset(("test", "tests", "pytest", "check", "checks", "lint", "build", "compile", "verify", "status"))
_OVERWRITES = frozenset(("write", "set", "save", "put", "store", "update", "edit", "replace", "switch", "configure"))
_ACCUMULATES = frozenset(("pay", "payment", "charge", "send", "order", "transfer", "balance", "cheque", "invoice"))
_ACCUMULATING_COMMAND = re.compile(r">>|\b(?:curl|wget|mail|sendmail|git (?:commit|push))\b")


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
        self._guarded: dict[_Signature, int] = {}
        # The reply in answer to which the model was told how to insist on a call.
        self._explained: dict[_Signature, str] = {}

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

    def instead_of(self, tool: Tool, arguments: dict[str, Any], reply_key: str) -> str | None:
        """What the model is told in place of a repeated call, or None if the call should run."""
        signature = (tool.spec.name, json.dumps(arguments, sort_keys=True))
        if tool.idempotent or (at := self._guarded.get(signature)) is None:
            return None
        earlier, since = self.actions[at], self.actions[at + 1 :]
        if since and _safe_to_redo(earlier, since):
            return None
        if not (changes := dict.fromkeys(action.tool for action in since if action.consequential)):
            return f"{_DONE}{earlier.output}"
        if self._explained.get(signature, reply_key) != reply_key:
            return None
        return (
            f"{_DONE_BEFORE} Since then, calls to {', '.join(changes)} may have undone it or changed its result. "
            "If it has to happen a second time, make the same call once more, and it will run."
        )

    def note_told(self, call: ToolCall, told: str, reply_key: str) -> None:
        if told.startswith(_DONE_BEFORE):
            self._explained.setdefault(_signature(call), reply_key)


def _safe_to_redo(earlier: Action, since: Sequence[Action]) -> bool:
    """Whether a repeat would look again or put something back, and not do its work a second time."""
    if earlier.tool in ("file_write", "file_edit"):
        return True
    if earlier.tool == "bash":
        return not _ACCUMULATING_COMMAND.search(earlier.arguments)
    words = {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", earlier.tool)}
    overwritten = words & _OVERWRITES and any(action.tool == earlier.tool for action in since)
    return bool(words & _CHECKS or overwritten) and not words & _ACCUMULATES
