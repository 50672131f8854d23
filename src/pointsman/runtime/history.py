"""Reads the messages and attachments that come from the application."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError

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
    """Messages as `result.messages` has them, or in the shapes of OpenAI and Anthropic."""
    if not isinstance(given, list | tuple):
        raise InputError(f"{where} should be a list of messages, such as result.messages")
    if len(given) > MAX_MESSAGES:
        raise InputError(f"{where} has more than the limit of {MAX_MESSAGES:,} messages")
    try:
        return drop_unpaired(_messages().validate_python(_as_own(given, where)))
    except ValidationError as error:
        raise InputError(describe_error(error, where)) from None


def read_history(given: Any, where: str = "history") -> tuple[Message, ...]:
    messages = read_messages(given, where)
    # A history often passes through a browser, which must not be able to name a file of this machine.
    if any(each.path or not each.data for message in messages for each in message.attachments):
        raise InputError(f"an attachment in {where} must carry its data, as result.messages gives it, and no path")
    return tuple(messages)


def is_said(message: Message) -> bool:
    return message.role != "tool" and not message.tool_calls


def without_tool_calls(history: Sequence[Message]) -> list[Message]:
    """What was said, without one agent's tool calls, for the other members of a team."""
    said: list[Message] = []
    summary = None
    for message in history:
        summary = message.summary or summary
        if is_said(message):
            said.append(replace(message, native=None, summary=summary) if message.native or summary else message)
            summary = None
    return said


def _is_own(message: Any) -> bool:
    """Whether it is in the shape of `result.messages`, as against OpenAI's or Anthropic's."""
    if not isinstance(message, dict):
        return isinstance(message, Message)
    if not message.keys().isdisjoint(("attachments", "native", "summary", "cleared")):
        return message.get("type") is None
    calls = message.get("tool_calls", ())
    own_calls = isinstance(calls, list | tuple) and all(isinstance(call, dict) and "name" in call for call in calls)
    foreign = message.get("role") in _SYSTEM_ROLES or message.get("type") or message.get("function_call")
    return own_calls and not foreign and isinstance(message.get("content", ""), str)


def _as_own(given: Iterable[Any], where: str) -> list[Any]:
    """Reads the other shapes. A system message becomes the user's, so that it has no authority."""
    turns: list[Any] = []
    for index, item in enumerate(given):
        if _is_own(item):
            turns.append(item)
            continue
        from pointsman.providers.inbound import add_turn, read_message

        # The SDKs' replies are objects, which applications append to a history as they are.
        plain = item.model_dump(exclude_none=True) if isinstance(item, BaseModel) else item
        if isinstance(plain, dict) and isinstance(parts := plain.get("content"), list):
            dumped = [part.model_dump(exclude_none=True) if isinstance(part, BaseModel) else part for part in parts]
            plain = plain | {"content": dumped}
        for message in read_message(plain, f"{where}[{index}]"):
            if turns and isinstance(turns[-1], Message):
                add_turn(turns, message)
            else:
                turns.append(message)
    return turns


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
    """The messages of `complete`, as the system prompt, the earlier turns and the user's last message.

    That message is empty if the turns end with tool results.
    """
    if isinstance(given, str):
        given = [Message("user", given)]
    if not isinstance(given, list | tuple):
        raise InputError(f"messages should be text or a list of messages, not {type(given).__name__}")
    system: list[Any] = []
    others: list[Any] = []
    for each in given:
        (system if isinstance(each, dict) and each.get("role") in _SYSTEM_ROLES else others).append(each)
    turns = read_history(others, "messages")
    prompt = "\n\n".join(each.content for each in read_messages(system, "messages"))
    if turns and turns[-1].role == "tool":
        return prompt, turns, Message("user", "")
    if not turns or turns[-1].role != "user" or (turns[-1].empty and not turns[-1].attachments):
        raise InputError("messages should end with a user message that is not empty, or with a tool's result")
    return prompt, turns[:-1], turns[-1]
