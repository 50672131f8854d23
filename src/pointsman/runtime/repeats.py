"""Tells when two tool calls are the same, and when a model is making one over and over."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pointsman.config.schema import DELEGATE_TOOL
from pointsman.core.messages import Message, ToolCall
from pointsman.runtime.structured_output import strict_json
from pointsman.tools.contract import ToolError

_WARN_AT = 3
_STOP_AT = 6
_WARNING = (
    "\n\n[You have repeated this call with the same result each time. Use the result that you have, or try something "
    "else. If you keep repeating it, the task will be stopped.]"
)
_DEAD_END = object()
Signature = tuple[str, str]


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


def signature_of(call: ToolCall) -> Signature:
    try:
        return call.name, json.dumps(arguments_of(call), sort_keys=True)
    except ToolError:
        return call.name, call.arguments


class LoopDetector:
    """Counts the turns in which each call gave the same result, since the conversation last learned anything new."""

    def __init__(self) -> None:
        self._results: dict[Signature, object] = {}
        self._counts: dict[Signature, int] = {}

    def observe(self, calls: Sequence[ToolCall], results: Sequence[Message]) -> list[Message]:
        """The results, with a warning on each that keeps coming back."""
        signatures, turn = [], dict[Signature, object]()
        for call, result in zip(calls, results, strict=True):
            # However it is worded, a delegation that fails again is the same dead end, and a costly one.
            dead_end = call.name == DELEGATE_TOOL and result.is_error
            signatures.append(signature := _delegation(call) if dead_end else signature_of(call))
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
        counts = [self._counts.get(signature_of(call)) or self._counts.get(_delegation(call), 0) for call in calls]
        return calls[counts.index(max(counts))].name if min(counts) and max(counts) >= _STOP_AT else None


def _delegation(call: ToolCall) -> Signature:
    try:
        return call.name, f"to {arguments_of(call).get('agent')}"
    except ToolError:
        return call.name, "to nobody"
