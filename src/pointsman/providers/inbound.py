"""Reads a conversation in the shapes of Chat Completions, Responses or Messages, as core messages.

The three never give one name two meanings, so one reader takes them all. Another model's reasoning and cache marks
are left out. Anything else that a core message cannot hold is refused by name.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from pointsman.core.errors import InputError
from pointsman.core.messages import Attachment, Message, ToolCall

_SYSTEM_ROLES = ("system", "developer")
_TEXT_PARTS = ("text", "input_text", "output_text")
_REASONING = ("thinking", "redacted_thinking", "reasoning")
_MEDIA_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf")
# Claude Code opens its system prompt with a line for Anthropic's billing, which changes and so defeats other caches.
BILLING_LINE = "x-anthropic-billing-header"


class Untranslatable(InputError):
    """A part of a request that only its own protocol can carry."""


def read_conversation(items: Sequence[Any], where: str = "messages") -> tuple[str, list[Message]]:
    """The system prompt and the turns. A system message after the first turn keeps its place, as the user's."""
    system: list[str] = []
    turns: list[Message] = []
    for index, item in enumerate(items):
        for message in read_message(item, f"{where}[{index}]"):
            if not turns and item.get("role") in _SYSTEM_ROLES and not message.attachments:
                system.append(message.content)
            else:
                add_turn(turns, message)
    return "\n\n".join(filter(None, system)), turns


def add_turn(turns: list[Message], message: Message) -> None:
    """Responses lists a reply's text and each of its calls apart, and they are one turn."""
    last = turns[-1] if turns else None
    if last and last.role == message.role == "assistant" and (last.tool_calls or message.tool_calls):
        text = "\n".join(filter(None, (last.content, message.content)))
        turns[-1] = replace(last, content=text, tool_calls=last.tool_calls + message.tool_calls)
    else:
        turns.append(message)


def read_message(item: Any, where: str) -> list[Message]:
    """One message or Responses item. It may be several core messages, or none. A system message is the user's."""
    try:
        return list(_messages(item))
    except Untranslatable as error:
        raise Untranslatable(f"{where} has {error}") from None
    except KeyError as error:
        raise InputError(f"{where} lacks the field {error}") from None
    except (TypeError, AttributeError):
        raise InputError(f"{where} is not a message in OpenAI's or Anthropic's shape") from None


def tool_name(call: Mapping[str, Any]) -> str:
    """Responses can group tools in namespaces, which other protocols spell as part of the name."""
    return f"{call['namespace']}__{call['name']}" if call.get("namespace") else "" + call["name"]


def _messages(item: Mapping[str, Any]) -> Iterator[Message]:
    match item.get("type") or "message":
        case "message":
            yield from _spoken(item)
        case "function_call":
            yield Message("assistant", "", (_call(item["call_id"], tool_name(item), item.get("arguments")),))
        case "custom_tool_call":
            yield Message("assistant", "", (_call(item["call_id"], tool_name(item), {"input": item["input"]}),))
        case "function_call_output" | "custom_tool_call_output":
            yield _result(item["call_id"], item["output"])
        case kind if kind not in _REASONING:
            raise Untranslatable(f"an item of the type {_quoted(kind)}")


def _spoken(item: Mapping[str, Any]) -> Iterator[Message]:
    role, parts = item["role"], _parts(item.get("content"))
    if role == "tool":
        yield _result(item["tool_call_id"], parts, item.get("is_error"))
    elif role == "assistant":
        for name in ("audio", "function_call"):
            if item.get(name):
                raise Untranslatable(f"the field {name}")
        calls = [_call(part["id"], part["name"], part.get("input")) for part in parts if _is(part, "tool_use")]
        calls += map(_chat_call, item.get("tool_calls") or ())
        text, files = _content([part for part in parts if not _is(part, "tool_use")])
        if files:
            raise Untranslatable("a file from the assistant")
        if text or calls or not parts:
            yield Message("assistant", text or "" + (item.get("refusal") or ""), tuple(calls))
    elif role == "user" or role in _SYSTEM_ROLES:
        results = [part for part in parts if _is(part, "tool_result")]
        yield from (_result(part["tool_use_id"], part.get("content"), part.get("is_error")) for part in results)
        text, files = _content([part for part in parts if not _is(part, "tool_result")])
        if text or files or (role == "user" and not results):
            yield Message("user", text, attachments=files)
    else:
        raise Untranslatable(f"the role {_quoted(role)}")


def _parts(content: Any) -> Sequence[Mapping[str, Any]]:
    if isinstance(content, str):
        return [{"text": content}]
    if not isinstance(content, list | tuple | None):
        raise TypeError
    return [{"text": part} if isinstance(part, str) else part for part in content or ()]


def _is(part: Mapping[str, Any], kind: str) -> bool:
    return bool(part.get("type") == kind)


def _content(parts: Sequence[Mapping[str, Any]]) -> tuple[str, tuple[Attachment, ...]]:
    texts: list[str] = []
    files: list[Attachment] = []
    for part in parts:
        match kind := part.get("type", "text"):
            case _ if kind in _TEXT_PARTS:
                texts += [] if part["text"].startswith(BILLING_LINE) else [part["text"]]
            case "refusal":
                texts.append(part["refusal"])
            case "tool_reference":
                texts.append(f"The tool {part['tool_name']} is now available.")
            case "image_url" | "input_image":
                url = part.get("image_url")
                files.append(_from_url(url["url"] if isinstance(url, Mapping) else url))
            case "file" | "input_file":
                file = part.get("file", part)
                files.append(_from_url(file.get("file_data"), file.get("filename")))
            case "document" if (part.get("citations") or {}).get("enabled"):
                raise Untranslatable("a document with citations")
            case "document" if _is(part["source"], "text"):
                texts += filter(None, (part.get("title"), part.get("context"), part["source"]["data"]))
            case "image" | "document":
                source = part["source"]
                files.append(_attachment(source.get("media_type"), source.get("data"), part.get("title")))
            case _ if kind not in _REASONING:
                raise Untranslatable(f"a part of the type {_quoted(kind)}")
    return "\n".join(texts), tuple(files)


def _from_url(url: str | None, name: str | None = None) -> Attachment:
    head, _, data = (url or "").partition(";base64,")
    return _attachment(head.removeprefix("data:"), data if head.startswith("data:") else None, name)


def _attachment(media_type: str, data: str | None, name: str | None) -> Attachment:
    if not data:
        raise Untranslatable("a file that is given by its address or id, and not in base64")
    media_type = media_type.partition(";")[0].lower().replace("/jpg", "/jpeg")
    if media_type not in _MEDIA_TYPES:
        raise Untranslatable(f"a file of the type {_quoted(media_type)}")
    return Attachment(media_type, "" + (name or f"attachment.{media_type.partition('/')[2]}"), data="" + data)


def _chat_call(call: Mapping[str, Any]) -> ToolCall:
    if (kind := call.get("type") or "function") != "function":
        raise Untranslatable(f"a tool call of the type {_quoted(kind)}")
    function = call.get("function", call)
    return _call(call["id"], function["name"], function.get("arguments"))


def _call(call_id: str, name: str, arguments: Any) -> ToolCall:
    text = arguments if isinstance(arguments, str) else json.dumps(arguments or {}, ensure_ascii=False)
    return ToolCall("" + call_id, "" + name, text)


def _result(call_id: str, content: Any, failed: Any = False) -> Message:
    text, files = _content(_parts(content))
    return Message("tool", text, tool_call_id="" + call_id, is_error=bool(failed), attachments=files)


def _quoted(name: object) -> str:
    return json.dumps(str(name)[:60])
