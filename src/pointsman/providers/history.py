"""Makes a conversation acceptable to any provider, wherever its turns came from."""

import json
import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, count, groupby
from typing import Any

from pointsman.core.endpoints import Target
from pointsman.core.messages import Attachment, Message, ToolCall
from pointsman.providers.profiles import profile_of

_ID = re.compile(r"[\w-]{1,40}", re.ASCII)
_MISTRAL_ID = re.compile(r"[a-zA-Z0-9]{9}")
# Kimi's template names a tool only through the id of its call.
_KIMI_ID = re.compile(r"functions\.[\w-]+:\d+", re.ASCII)
_ID_OR_KIMI_ID = re.compile(f"{_ID.pattern}|{_KIMI_ID.pattern}", re.ASCII)
_NOT_IN_NAME = re.compile(r"[^\w-]", re.ASCII)
_EMPTY = "(empty)"


def normalize_messages(messages: Sequence[Message], target: Target, *, tool_turns: bool = True) -> list[Message]:
    """The conversation as `target` may see it.

    It starts with the user, nothing in it is blank, each call has its own id, an object for arguments and one result
    straight after it, and only the target's own signatures remain. Without `tool_turns`, calls and results become text.
    """
    valid_id = _id_pattern(target)
    used: set[str] = set()
    turns: list[Message] = []
    exchanges = _exchanges(messages)
    for position, (message, results) in enumerate(exchanges, 1):
        if message.role != "assistant":
            message = _as_text(message) if message.role == "tool" else message
            blank = not message.attachments and not message.content.strip()
            turns.append(replace(message, content=_EMPTY) if blank else message)
            continue
        if message.native and message.native.origin != target.name:
            message = replace(message, native=None)
        calls = tuple(_clean(call, valid_id, used) for call in message.tool_calls) if tool_turns else ()
        answers, strays = _pair(message.tool_calls, results)
        if calls:
            turns.append(replace(message, tool_calls=calls))
            turns += (replace(answer, tool_call_id=call.id) for call, answer in zip(calls, answers, strict=True))
        elif message.tool_calls:
            said = (f"[Called the tool {call.name} with {call.arguments}]" for call in message.tool_calls)
            turns.append(Message("assistant", "\n".join((message.content, *said)).strip()))
            strays = answers + strays
        elif message.content.strip():
            turns.append(message)
        elif turns and turns[-1].role == "user" and position < len(exchanges):
            # Some chat templates insist that the two sides take turns.
            turns.append(Message("assistant", _EMPTY))
        turns += map(_as_text, strays)
        # Few protocols take a file in a tool's result, so it follows the results.
        if calls and (files := tuple(file for answer in answers for file in answer.attachments)):
            turns.append(Message("user", "", attachments=files))
    if not turns or turns[0].role != "user":
        turns.insert(0, Message("user", _EMPTY))
    return turns


def alternating(turns: Sequence[Message], *, always: bool = False) -> list[Message]:
    """Normalized turns for a chat template that insists that the two sides take turns.

    Neighbours of one side are joined, and the assistant answers tool results before the user speaks. Files that
    only follow those results are left beside them, unless `always`.
    """
    joined: list[Message] = []
    for turn in turns:
        last = joined[-1] if joined else None
        if last and last.role == turn.role != "tool":
            text = "\n\n".join(filter(None, (last.content, turn.content)))
            joined[-1] = replace(turn, content=text, attachments=last.attachments + turn.attachments, native=None)
        else:
            joined.append(turn)
    for at in range(len(joined) - 1, 0, -1):
        if (joined[at - 1].role, joined[at].role) == ("tool", "user") and (always or joined[at].content):
            joined.insert(at, Message("assistant", _EMPTY))
    return joined


def without_tool_files(messages: Sequence[Message], takes: Callable[[Attachment], bool]) -> list[Message]:
    """A file in a tool's result that the model cannot take becomes a note, so that the work can go on."""

    def noted(result: Message) -> Message:
        left = (each for each in result.attachments if not takes(each))
        notes = (f"[{each.name} ({each.media_type}) is left out: this model cannot read it]" for each in left)
        text = "\n".join((result.content, *notes)).strip()
        return replace(result, content=text, attachments=tuple(filter(takes, result.attachments)))

    return [noted(each) if each.role == "tool" and each.attachments else each for each in messages]


def drop_unpaired(messages: Sequence[Message]) -> list[Message]:
    """Trimming a history can part a tool call from its result; the stray half is dropped."""
    kept: list[Message] = []
    for message, results in _exchanges(messages):
        paired = {call.id for call in message.tool_calls} & {result.tool_call_id for result in results}
        if len(calls := tuple(call for call in message.tool_calls if call.id in paired)) < len(message.tool_calls):
            message = replace(message, tool_calls=calls, native=None)
        if message.role != "tool" and (message.content or calls or message.attachments):
            kept += [message, *(result for result in results if result.tool_call_id in paired)]
    return kept


def by_side(messages: Sequence[Message]) -> Iterator[tuple[str, Iterator[Message]]]:
    """Runs of messages, for protocols in which a tool's result is part of the user's turn."""
    return groupby(messages, lambda message: "assistant" if message.role == "assistant" else "user")


def open_turn(messages: Sequence[Message]) -> list[Message]:
    """The assistant's messages since the user last spoke."""
    start = max((at for at, message in enumerate(messages) if message.role == "user" and message.content), default=0)
    return [message for message in messages[start:] if message.role == "assistant"]


def parts_of(message: Message) -> list[tuple[str | ToolCall | None, dict[str, Any]]]:
    """An assistant's message in the order in which it was written: text, a call or neither, each with opaque fields.

    The order is in `message.native` (see `ResponseBuilder.reply`). It is ignored if the message was edited since.
    """
    layout = message.native.data if message.native else None
    if (
        not isinstance(layout, list)
        or sum(part.get("text", 0) for part in layout) != len(message.content)
        or sum("call" in part for part in layout) != len(message.tool_calls)
    ):
        layout = [{"text": len(message.content)}, *({"call": True} for _ in message.tool_calls)]
    found: list[tuple[str | ToolCall | None, dict[str, Any]]] = []
    calls, start = iter(message.tool_calls), 0
    for part in layout:
        fields = part.get("fields", {})
        if "text" in part:
            text = message.content[start : start + part["text"]]
            start += part["text"]
            if text.strip():
                found.append((text, fields))
        else:
            found.append((next(calls) if "call" in part else None, fields))
    return found


def _exchanges(messages: Sequence[Message]) -> list[tuple[Message, list[Message]]]:
    """Each message, with the results that came before the assistant spoke again. A stray result stands alone."""
    exchanges: list[tuple[Message, list[Message]]] = []
    results: list[Message] | None = None
    for message in messages:
        if message.role != "tool":
            exchanges.append((message, []))
            if message.role == "assistant":
                results = exchanges[-1][1] if message.tool_calls else None
        elif results is None:
            exchanges.append((message, []))
        else:
            results.append(message)
    return exchanges


def _pair(calls: Sequence[ToolCall], results: Sequence[Message]) -> tuple[list[Message], list[Message]]:
    """One result for each call, and the results that answer none. Calls that share an id are answered in order."""
    waiting: defaultdict[str, deque[Message]] = defaultdict(deque)
    for result in results:
        waiting[result.tool_call_id or ""].append(result if result.content.strip() else replace(result, content=_EMPTY))
    missing = Message("tool", "The call did not run.", is_error=True)
    answers = [waiting[call.id].popleft() if waiting[call.id] else missing for call in calls]
    return answers, [result for left in waiting.values() for result in left]


def _as_text(result: Message) -> Message:
    heading = "[The tool failed]" if result.is_error else "[The tool returned]"
    return Message("user", f"{heading}\n{result.content}", attachments=result.attachments)


def _id_pattern(target: Target) -> re.Pattern[str]:
    maker, provider = profile_of(target.model).maker, target.endpoint.provider
    if "mistral" in (maker, provider):
        return _MISTRAL_ID
    if provider in ("anthropic", "gemini", "bedrock"):
        return _ID
    # A private name may stand for Kimi.
    return _KIMI_ID if "moonshot" in (maker, provider) else _ID if maker else _ID_OR_KIMI_ID


def _clean(call: ToolCall, valid_id: re.Pattern[str], used: set[str]) -> ToolCall:
    name = _NOT_IN_NAME.sub("_", call.name)[:64] or "unnamed"
    form = f"functions.{name}:{{}}" if valid_id is _KIMI_ID else "c{:08d}"
    # Numbered by position, so that a longer conversation keeps the same start and the provider's cache of it.
    ids = chain([call.id], map(form.format, count(len(used))))
    used.add(call_id := next(each for each in ids if each not in used and valid_id.fullmatch(each)))
    return ToolCall(call_id, name, _as_object(call.arguments))


def _as_object(arguments: str) -> str:
    try:
        # `int` refuses NaN and Infinity, which Python reads but JSON lacks.
        value = json.loads(arguments, parse_constant=int)
        if isinstance(value, str):  # Encoded twice.
            return _as_object(value)
        if isinstance(value, dict):
            return arguments
    except (ValueError, RecursionError):
        pass
    return json.dumps({"invalid_arguments": arguments}) if arguments.strip() else "{}"
