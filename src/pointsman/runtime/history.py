"""Reads the messages and attachments that come from the application."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from pydantic import TypeAdapter, ValidationError

from pointsman.config.base import describe_error
from pointsman.core.errors import InputError
from pointsman.core.messages import Attachment, Message
from pointsman.providers.history import drop_unpaired

MAX_MESSAGES = 100_000
_SYSTEM_ROLES = ("system", "developer")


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
        return drop_unpaired(_messages().validate_python(list(map(_ordinary, given))))
    except ValidationError as error:
        raise InputError(describe_error(error, where)) from None


def read_history(given: Any, where: str = "history") -> tuple[Message, ...]:
    messages = read_messages(given, where)
    # A history often passes through a browser, which must not be able to name a file of this machine.
    if any(each.path or not each.data for message in messages for each in message.attachments):
        raise InputError(f"an attachment in {where} must carry its data, as result.messages gives it, and no path")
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
        "role": "user" if role in _SYSTEM_ROLES else role,
        "content": "" if content is None else content,
    }


def read_attachments(sources: Any) -> tuple[Attachment, ...]:
    if not sources:
        return ()
    from pointsman.providers.attachments import attach

    return tuple(map(attach, [sources] if isinstance(sources, str | bytes | os.PathLike) else sources))


def with_data(attachment: Attachment) -> Attachment:
    """The file's bytes in place of its path, for a reader on another machine or at a later time."""
    from pointsman.providers.attachments import encoded

    return replace(attachment, path=None, data=encoded(attachment))


def split_messages(given: Any) -> tuple[str, tuple[Message, ...], Message]:
    """The messages of `complete`, as the system prompt, the earlier turns and the user's last message."""
    if isinstance(given, str):
        return "", (), Message("user", given)
    if not isinstance(given, list | tuple):
        raise InputError(f"messages should be text or a list of messages, not {type(given).__name__}")
    system = [each for each in given if isinstance(each, dict) and each.get("role") in _SYSTEM_ROLES]
    turns = read_history([each for each in given if not any(each is other for other in system)], "messages")
    if not turns or turns[-1].role != "user":
        raise InputError("messages should end with a user message that is not empty")
    return "\n\n".join(each.content for each in read_messages(system, "messages")), turns[:-1], turns[-1]
