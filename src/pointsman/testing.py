"""A scripted model, for testing teams and policies with no key."""

import inspect
import json
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from pointsman.core.messages import Message, MessageView, Reply, ToolCall, Usage
from pointsman.providers.adapter import FailureKind, Listener, ProviderFailure, Request

__all__ = ["Request", "ScriptedModel", "failure", "tool_call"]


def tool_call(tool: str, /, **arguments: Any) -> ToolCall:
    """A reply that calls a tool. A list of them calls several at once."""
    return ToolCall("", tool, json.dumps(arguments))


def failure(kind: FailureKind = "transient", message: str = "scripted failure") -> ProviderFailure:
    """A reply that fails as a provider would."""
    return ProviderFailure(kind, message)


class ScriptedModel:
    """Gives its replies in order, or asks a function of the request for each one.

    A reply is text, a dictionary (sent as JSON), `tool_call(...)`, a list of those, or `failure(...)`. Pass the model
    as `model=`, or as `stand_in=` to answer for every endpoint while rules choose real model names. Usage is a token
    for every four characters.
    """

    model_name = "scripted"
    system = "test"

    def __init__(self, replies: Iterable[Any] | Callable[[Request], Any]) -> None:
        self._respond = replies if callable(replies) else self._next
        self._left = deque(() if callable(replies) else [replies] if isinstance(replies, str) else replies)
        self._unexpected = 0
        self._measured = MessageView([]), 0
        self.requests: list[Request] = []

    def assert_finished(self) -> None:
        """Fails if a reply was never asked for, or a call came after the last one."""
        if self._left or self._unexpected:
            raise AssertionError(f"{len(self._left)} replies were not used, and {self._unexpected} calls had none")

    async def prepare(self, model: str) -> None:
        """There is nothing to load."""

    async def complete(self, request: Request, listener: Listener) -> Reply:
        self.requests.append(request)
        scripted = self._respond(request)
        if inspect.isawaitable(scripted):
            scripted = await scripted
        if isinstance(scripted, Exception):
            raise scripted
        if isinstance(scripted, Reply):
            return scripted
        message = self._message(scripted)
        sent = len(request.system) + self._characters_in(request.messages)
        written = (len(message.content) + sum(len(call.arguments) for call in message.tool_calls)) // 4 + 1
        cap = request.max_output_tokens
        if cap is not None and written > cap:
            return Reply(Message("assistant", message.content[: cap * 4]), "cut-off", Usage(sent // 4 + 1, cap))
        listener.on_text(message.content)
        return Reply(message, "complete", Usage(sent // 4 + 1, written))

    async def aclose(self) -> None:
        """There is nothing to close."""

    def _characters_in(self, messages: Sequence[Message]) -> int:
        """A request that only adds to the last one is measured from there, so that a long run stays linear."""
        view, (known, total) = MessageView.of(messages), self._measured
        if (added := view.added_since(known)) is None:
            added, total = list(view), 0
        total += sum(len(each.content) for each in added)
        self._measured = view, total
        return total

    def _next(self, request: Request) -> Any:
        if self._left:
            return self._left.popleft()
        self._unexpected += 1
        return failure("bad-request", f"the script has no reply for call {len(self.requests)}")

    def _message(self, scripted: Any) -> Message:
        parts = scripted if isinstance(scripted, list) else [scripted]
        if not any(isinstance(part, ToolCall) for part in parts):
            return Message("assistant", scripted if isinstance(scripted, str) else json.dumps(scripted))
        calls = [part for part in parts if isinstance(part, ToolCall)]
        numbered = (ToolCall(f"call_{len(self.requests)}_{n}", c.name, c.arguments) for n, c in enumerate(calls))
        return Message("assistant", "".join(part for part in parts if isinstance(part, str)), tuple(numbered))
