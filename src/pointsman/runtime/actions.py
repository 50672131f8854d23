"""What a task has done, and whether a call that a corrected model repeats should run."""

import json
from dataclasses import dataclass
from typing import Any

from pointsman.core.messages import ToolCall
from pointsman.runtime.call_kinds import command_failed, only_reads, overwrites
from pointsman.runtime.repeats import Signature, signature_of
from pointsman.tools.contract import Tool

_DONE = "This was already done, so it did not run again. Its result was:\n"
_DONE_BEFORE = "This was already done earlier, and did NOT run now, because it could take effect twice."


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
        # Where in the log each consequential call last succeeded, and those from before the latest correction.
        self._succeeded: dict[Signature, int] = {}
        self._guarded: dict[Signature, int] = {}
        # The reply in answer to which the model was told how to insist on a call.
        self._explained: dict[Signature, str] = {}
        # Other tasks may have changed things since the first this many actions.
        self._exposed = 0

    def record(self, tool: Tool, arguments: dict[str, Any], output: str | None) -> None:
        if only_reads(tool, arguments):
            return
        signature = _signature(tool, arguments)
        self._guarded.pop(signature, None)
        if tool.consequential and output is not None:
            self._succeeded[signature] = len(self.actions)
        self.actions.append(Action(tool.spec.name, json.dumps(arguments, sort_keys=True), output, tool.consequential))

    def guard(self) -> None:
        """From now on, a repeat of a consequential call so far is not taken at its word."""
        self._explained.clear()
        self._guarded = dict(self._succeeded)

    def expose(self) -> None:
        """Other tasks have had their turn since all that is logged so far."""
        self._exposed = len(self.actions)

    def instead_of(self, call: ToolCall, tool: Tool, arguments: dict[str, Any], reply_key: str) -> str | None:
        """What the model is told in place of a repeated call, or None if the call should run."""
        if tool.idempotent or not self._guarded or (at := self._guarded.get(_signature(tool, arguments))) is None:
            return None
        output = self.actions[at].output or ""
        since = [f"a call to {each.tool}" for each in self.actions[at + 1 :]] + ["other tasks"] * (at < self._exposed)
        if not since:
            return f"{_DONE}{output}"
        insists = self._explained.get(signature_of(call), reply_key) != reply_key
        if insists or overwrites(tool, arguments) or command_failed(tool, output):
            return None
        return (
            f"{_DONE_BEFORE} Since then, {' or '.join(dict.fromkeys(since))} may have undone it or changed its result. "
            "If once is enough, go on. If it has to happen a second time, make the same call again, and it will run."
        )

    def note_told(self, call: ToolCall, told: str, reply_key: str) -> None:
        if told.startswith(_DONE_BEFORE):
            self._explained.setdefault(signature_of(call), reply_key)


def _signature(tool: Tool, arguments: dict[str, Any]) -> Signature:
    """The same however a model spells the call: 90, 90.0 or "90", and with a default given or left out."""
    fields = tool.spec.parameters.get("properties", {})
    defaults = {
        name: field["default"] for name, field in fields.items() if isinstance(field, dict) and "default" in field
    }
    given = {name: value for name, value in (defaults | arguments).items() if value is not None}
    if tool.spec.name == "bash":
        given.pop("timeout", None)
    plain = json.loads(json.dumps(given), parse_int=str, parse_float=lambda text: text.removesuffix(".0"))
    return tool.spec.name, json.dumps(plain, sort_keys=True)
