"""Anthropic's Messages protocol."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from pointsman.core.messages import Attachment, Finish, Message, ToolCall, Usage
from pointsman.providers import schemas
from pointsman.providers.adapter import Request
from pointsman.providers.attachments import PDF
from pointsman.providers.base import ResponseBuilder, count, reported_cost, tier_of
from pointsman.providers.errors import classify
from pointsman.providers.history import by_side, normalize_messages, parts_of
from pointsman.providers.http import HttpAdapter, Reader
from pointsman.providers.profiles import profile_of
from pointsman.providers.settings import PENALTIES, SAMPLING, Settings, claude_thinking, merged

_VERSION = "2026-10-21"
# The last version that takes sampling values, and the one that other servers know.
_OLD_VERSION = "2023-06-01"
FINISHES: dict[str, Finish] = {
    "end_turn": "complete",
    "tool_use": "complete",
    "stop_sequence": "complete",
    "max_tokens": "cut-off",
    "model_context_window_exceeded": "cut-off",
    "refusal": "filtered",
}
_CACHE = {"type": "ephemeral"}


class _Reader(Reader):
    def __init__(self, builder: ResponseBuilder) -> None:
        super().__init__(builder)
        self._counts: dict[str, Any] = {}
        self._finish: Finish | None = None

    def whole(self, body: dict[str, Any]) -> None:
        if body.get("error"):
            raise classify(None, body)
        for index, block in enumerate(body["content"]):
            self._start(index, block)
            if block["type"] == "tool_use" and not block.get("input"):
                self.builder.add_arguments(index, "{}")
        self._end(body.get("stop_reason"), body.get("usage"))
        self.builder.finish = self._finish or "complete"

    def event(self, event: dict[str, Any]) -> bool:
        match event.get("type"):
            case "content_block_delta":
                self._extend(event["index"], event["delta"])
            case "content_block_start":
                self._start(event["index"], event["content_block"])
            case "message_start" if "begun" not in self.builder.parts:
                self._counts = event["message"].get("usage") or {}
                self.builder.part("begun", "opaque")  # A failure from here on is billed.
                self.listener.on_activity()
                if early := usage_of(event["message"]):
                    self.listener.on_usage(early)
            case "message_delta":
                self._end(event["delta"].get("stop_reason"), event.get("usage"))
            case "message_stop":
                # With no reason given, the last counts show that the reply was whole.
                self.builder.finish = self._finish or ("complete" if self.builder.usage else None)
                return True
            case kind if kind == "error" or event.get("error"):
                raise classify(None, event)
        return False

    def _start(self, index: int, block: dict[str, Any]) -> None:
        if index not in self.builder.parts:
            self.listener.on_activity()
        if block["type"] == "text":
            self.builder.part(index, "text")
            self._extend(index, {"type": "text_delta", "text": block.get("text")})
        elif block["type"] == "tool_use":
            arguments = json.dumps(block["input"], ensure_ascii=False) if block.get("input") else ""
            self.builder.add_call(index, block.get("id"), block["name"])
            self.builder.add_arguments(index, arguments)
        else:
            kept = block["type"] in ("thinking", "redacted_thinking")
            self.builder.part(index, "opaque").fields = block if kept else {}

    def _extend(self, index: int, delta: dict[str, Any]) -> None:
        kind = delta["type"]
        if kind == "text_delta":
            if text := delta["text"]:
                self.builder.add_text(index, text)
        elif kind == "input_json_delta":
            self.builder.add_arguments(index, delta["partial_json"])
        elif kind in ("thinking_delta", "signature_delta"):
            name, fields = kind.removesuffix("_delta"), self.builder.parts[index].fields
            fields[name] = (fields.get(name) or "") + delta[name]
            self.builder.answer.reasoning_is_apart()
            if delta[name]:
                self.listener.on_activity(len(delta.get("thinking", "")))

    def _end(self, reason: str | None, counts: dict[str, Any] | None) -> None:
        self._finish = FINISHES.get(reason, "invalid") if reason else self._finish
        # The last counts are cumulative, and leave out, null or zero what has not changed.
        given = {name: value for name, value in (counts or {}).items() if value is not None}
        kept = {name: number for name, number in self._counts.items() if "input" in name and not given.get(name)}
        total = self._counts | given | kept
        if "output_tokens" in given and total.get("input_tokens") is not None:
            self.builder.usage = usage_of({"usage": total})


class MessagesAdapter(HttpAdapter):
    reader = _Reader
    protocol = "messages"

    async def headers(self, url: str, body: dict[str, Any], content: bytes) -> Mapping[str, str]:
        current = self.connection.address.host == "api.anthropic.com" and body.keys().isdisjoint(SAMPLING)
        return {"anthropic-version": _VERSION if current else _OLD_VERSION}

    def body(self, request: Request, settings: Settings) -> dict[str, Any]:
        target, system = request.target, request.system
        profile = profile_of(target.model)
        messages = normalize_messages(request.messages, target, tool_turns=bool(request.tools))
        thinking, messages = claude_thinking(target.model, settings, messages)
        body = {"model": target.model, "max_tokens": settings.cap, "stream": target.endpoint.stream, **thinking}
        body["messages"] = turns = _turns(messages)
        if request.tools:
            body["tools"] = [schemas.function(tool, "input_schema") for tool in request.tools]
        if (schema := request.output_schema) is not None:
            way = settings.structured_output or ("schema" if profile.schema else "prompt")
            enforced = schemas.strict(schema, schemas.ANTHROPIC) if way == "schema" else None
            if enforced:
                body = merged(body, {"output_config": {"format": {"type": "json_schema", "schema": enforced}}})
            if not enforced or profile.maker != "anthropic":  # Another maker's server may ignore the field.
                system = schemas.with_schema(system, schema)
        if system.strip():
            body["system"] = [{"type": "text", "text": system, "cache_control": _CACHE}] if request.cache else system
        if request.cache:
            # One mark serves the agent's other tasks, and this one the next turn of the same task.
            turns[-1]["content"][-1]["cache_control"] = _CACHE
        _translate(settings)
        return settings.merge_into(body)


def _translate(settings: Settings) -> None:
    values = settings.values
    settings.drop((*PENALTIES, "seed", "verbosity", "store", "reasoning"))
    if stop := values.pop("stop", None):
        values["stop_sequences"] = [stop] if isinstance(stop, str) else stop
    if user := values.pop("user", None):
        values.setdefault("metadata", {"user_id": user})
    if isinstance(choice := values.get("tool_choice"), str):
        values["tool_choice"] = {"type": "any" if choice == "required" else choice}
    if values.pop("parallel_tool_calls", True) is False and values.get("tool_choice") != {"type": "none"}:
        values["tool_choice"] = {"type": "auto", **values.get("tool_choice", {}), "disable_parallel_tool_use": True}


def _turns(messages: Sequence[Message]) -> list[dict[str, Any]]:
    sides = by_side(messages)
    return [{"role": role, "content": [block for each in side for block in _blocks(each)]} for role, side in sides]


def _blocks(message: Message) -> list[dict[str, Any]]:
    if message.role == "tool":
        result = {"type": "tool_result", "tool_use_id": message.tool_call_id, "content": message.content}
        return [{**result, "is_error": True} if message.is_error else result]
    blocks = [_file(attachment) for attachment in message.attachments if message.role == "user"]
    for part, fields in parts_of(message):
        if isinstance(part, ToolCall):
            blocks.append({"type": "tool_use", "id": part.id, "name": part.name, "input": json.loads(part.arguments)})
        else:
            blocks.append({"type": "text", "text": part} if part else dict(fields))
    return blocks


def _file(attachment: Attachment) -> dict[str, Any]:
    source = {"type": "base64", "media_type": attachment.media_type, "data": attachment.data}
    return {"type": "document" if attachment.media_type == PDF else "image", "source": source}


def usage_of(message: dict[str, Any]) -> Usage | None:
    """No real call has no input, so such a count is a missing one."""
    counts = message.get("usage")
    read, written = count(counts, "cache_read_input_tokens"), count(counts, "cache_creation_input_tokens")
    if not counts or not (given := count(counts, "input_tokens") + read + written):
        return None
    return Usage(
        given,
        count(counts, "output_tokens"),
        read,
        written,
        count(counts, "output_tokens_details", "thinking_tokens"),
        count(counts, "cache_creation", "ephemeral_1h_input_tokens"),
        tier_of(counts.get("speed")),
        reported_cost(counts),
    )
