"""Conversations that come from the application."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from pydantic import TypeAdapter, ValidationError

from pointsman.config.base import describe_error
from pointsman.core.errors import InputError
from pointsman.core.messages import Message

MAX_MESSAGES = 100_000


@cache
def _messages() -> TypeAdapter[list[Message]]:
    return TypeAdapter(list[Message])


def read_messages(given: Any, where: str) -> list[Message]:
    """Messages from `result.messages` or plain role and content dictionaries."""
    if not isinstance(given, list | tuple):
        raise InputError(f"{where} should be a list of messages, such as result.messages")
    if len(given) > MAX_MESSAGES:
        raise InputError(f"{where} has more than the limit of {MAX_MESSAGES:,} messages")
    try:
        return _paired(_messages().validate_python(list(map(_ordinary, given))))
    except ValidationError as error:
        raise InputError(describe_error(error, where)) from None


def read_history(given: Any) -> tuple[Message, ...]:
    messages = read_messages(given, "history")
    # A history often passes through a browser, which must not be able to name a file of this machine.
    if any(each.path or not each.data for message in messages for each in message.attachments):
        raise InputError("an attachment in history must carry its data, as result.messages gives it, and no path")
    return tuple(messages)


def without_tool_calls(history: Sequence[Message]) -> list[Message]:
    """What was said, without one agent's tool calls, for the other members of a team."""
    said = (message for message in history if message.role != "tool" and not message.tool_calls)
    return [replace(message, native=None) if message.native else message for message in said]


def _ordinary(message: Any) -> Any:
    """Reads a stored chat's other spellings. A system message becomes the user's, so that it has no authority."""
    if not isinstance(message, dict) or "content" not in message:
        return message
    role, content = message.get("role"), message["content"]
    if isinstance(content, list) and all(
        isinstance(part, dict) and isinstance(part.get("text"), str) for part in content
    ):
        content = "\n".join(part["text"] for part in content)
    return message | {
        "role": "user" if role in ("system", "developer") else role,
        "content": "" if content is None else content,
    }


def _paired(messages: Sequence[Message]) -> list[Message]:
    """Trimming can part a tool call from its result, which every provider refuses; the stray half is dropped."""
    kept: list[Message] = []
    for at, message in enumerate(messages):
        if message.role == "tool":
            continue
        end = at + 1
        while end < len(messages) and messages[end].role == "tool":
            end += 1
        answered = {result.tool_call_id for result in messages[at + 1 : end]}
        calls = tuple(call for call in message.tool_calls if call.id in answered)
        if len(calls) < len(message.tool_calls):
            message = replace(message, tool_calls=calls, native=None)
        if message.content or calls or message.attachments:
            asked = {call.id for call in calls}
            kept += [message, *(result for result in messages[at + 1 : end] if result.tool_call_id in asked)]
    return kept
