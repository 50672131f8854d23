"""OpenAI's Responses protocol. Nothing is stored at the provider, so reasoning travels with the conversation."""

from collections.abc import Iterator
from typing import Any

from pointsman.core.messages import Attachment, Finish, Message, ToolCall, Usage
from pointsman.providers import schemas
from pointsman.providers.adapter import ProviderFailure, Request
from pointsman.providers.attachments import PDF, data_url
from pointsman.providers.base import ResponseBuilder, count, reported_cost, tier_of
from pointsman.providers.errors import classify
from pointsman.providers.history import normalize_messages, parts_of
from pointsman.providers.http import HttpAdapter, Reader
from pointsman.providers.profiles import profile_of, uses_reasoning
from pointsman.providers.settings import Settings, merged

INCOMPLETE: dict[str, Finish] = {
    "max_output_tokens": "cut-off",
    "max_messages": "cut-off",
    "reasoning_deadline_exceeded": "cut-off",
    "content_filter": "filtered",
}
_TERMINAL = ("response.completed", "response.incomplete", "response.failed", "response.cancelled")
_CHAT_ONLY = ("stop", "seed", "presence_penalty", "frequency_penalty", "logit_bias", "logprobs")
_MIN_CAP = 16


class _Reader(Reader):
    def __init__(self, builder: ResponseBuilder) -> None:
        super().__init__(builder)
        self._done: list[dict[str, Any]] = []
        self._calls: dict[Any, dict[str, Any]] = {}
        self._begun = False

    def event(self, event: dict[str, Any]) -> bool:
        kind = event.get("type", "")
        if kind == "response.output_text.delta":
            if event["delta"]:
                self.builder.add_text("streamed", event["delta"])
        elif kind in _TERMINAL:
            self.whole({"status": kind.removeprefix("response."), **event["response"]})
            return True
        elif kind in ("error", "response.error") or event.get("error"):
            raise classify(None, event)
        elif kind != "keepalive":
            self._progress(kind, event)
        return False

    def _progress(self, kind: str, event: dict[str, Any]) -> None:
        builder, index, piece = self.builder, event.get("output_index"), event.get("delta") or ""
        if kind == "response.output_item.done":
            self._done.append(event["item"])
        elif kind == "response.output_item.added":
            builder.part("streamed", "text")  # The model has begun, so a failure from here on is billed.
            if event["item"].get("type") == "function_call":
                self._calls[index] = event["item"]
        if piece or not self._begun or kind.startswith("response.output_item."):
            self._begun = True
            self.listener.on_activity(len(piece))
        arguments = kind in ("response.output_item.added", "response.function_call_arguments.delta")
        if builder.on_call and arguments and (call := self._calls.get(index)):
            builder.on_call(index, call.get("call_id") or "", call.get("name") or "", piece)

    def whole(self, body: dict[str, Any]) -> None:
        builder, status = self.builder, body.get("status") or (body.get("output") and "completed")
        builder.usage = usage_of(body)
        if body.get("error") or status in ("failed", "cancelled"):
            raise classify(None, {"error": body.get("error") or f"the response was {status}"})
        output = body.get("output") or []
        # Encrypted reasoning is whole only in its own event, but an item that was cut off may have none.
        done = {item["id"]: item for item in self._done if item.get("id")}
        items = self._done if len(self._done) >= len(output) else [done.get(item.get("id"), item) for item in output]
        streamed = builder.parts.pop("streamed", None)
        refused = sum(self._add(index, item) for index, item in enumerate(items))
        if streamed and streamed.chunks and not builder.text():
            builder.parts["streamed"] = streamed
        if status == "incomplete":
            builder.finish = INCOMPLETE.get((body.get("incomplete_details") or {}).get("reason", ""), "invalid")
        elif status:
            builder.finish = "filtered" if refused else "complete" if status in ("completed", "complete") else "invalid"

    def _add(self, index: int, item: dict[str, Any]) -> bool:
        """True if the item is a refusal."""
        if item["type"] == "message":
            part = self.builder.part(index, "text")
            part.chunks += ("" + each["text"] for each in item["content"] if each["type"] == "output_text")
            if item.get("phase"):
                part.fields["phase"] = item["phase"]
            return any(part["type"] == "refusal" for part in item["content"])
        if item["type"] == "function_call":
            self.builder.add_call(index, item.get("call_id"), item["name"], "" + (item.get("arguments") or ""))
        elif item["type"] == "reasoning" and (item.get("encrypted_content") or item.get("content")):
            names = ("type", "id", "summary", "content", "encrypted_content")
            self.builder.part(index, "opaque").fields = {n: item[n] for n in names if item.get(n) is not None}
        return False


class ResponsesAdapter(HttpAdapter):
    reader = _Reader
    protocol = "responses"

    async def exchange(self, request: Request, settings: Settings, builder: ResponseBuilder) -> None:
        await super().exchange(request, settings, builder)
        # llama.cpp calls a reply completed even when the cap ended it.
        if builder.reached(settings.cap) and profile_of(request.target.model).maker != "openai":
            builder.finish = "cut-off"

    def body(self, request: Request, settings: Settings) -> dict[str, Any]:
        target, system = request.target, request.system
        items = [item for message in normalize_messages(request.messages, target) for item in _items(message)]
        body: dict[str, Any] = {"model": target.model, "input": items, "stream": target.endpoint.stream}
        if settings.cap:
            if settings.cap < _MIN_CAP:
                raise ProviderFailure("unavailable", f"the Responses API needs an output cap of {_MIN_CAP} or more")
            body["max_output_tokens"] = settings.cap
        if request.tools:
            # Left out, `strict` would be on, and every optional parameter required.
            body["tools"] = [{"type": "function", **schemas.function(tool), "strict": False} for tool in request.tools]
        if (schema := request.output_schema) is not None:
            way = settings.structured_output or ("schema" if profile_of(target.model).schema else "prompt")
            enforced = schemas.strict(schema, schemas.OPENAI) if way == "schema" else None
            if enforced or (way == "schema" and schema.get("type") == "object"):
                described = {"name": "answer", "schema": enforced or schema, "strict": bool(enforced)}
                body["text"] = {"format": {"type": "json_schema", **described}}
            if "text" not in body or profile_of(target.model).maker != "openai":  # Other servers may ignore the field.
                system = schemas.with_schema(system, schema)
        if system:
            body["instructions"] = system
        settings.drop(_CHAT_ONLY)
        defaults: dict[str, Any] = {"store": False}
        if effort := settings.values.pop("reasoning_effort", None):
            defaults["reasoning"] = {"effort": effort}
        if verbosity := settings.values.pop("verbosity", None):
            defaults["text"] = {"verbosity": verbosity}
        if uses_reasoning(target):
            defaults["include"] = ["reasoning.encrypted_content"]
        if "include" in settings.refused:
            defaults.pop("include", None)
        settings.values = merged(defaults, settings.values)
        return settings.merge_into(body)


def usage_of(response: dict[str, Any]) -> Usage | None:
    """No real call has no input, so such a count is a missing one."""
    counts = response.get("usage")
    if not counts or not count(counts, "input_tokens") or counts.get("output_tokens") is None:
        return None
    return Usage(
        count(counts, "input_tokens"),
        count(counts, "output_tokens"),
        count(counts, "input_tokens_details", "cached_tokens"),
        count(counts, "input_tokens_details", "cache_write_tokens"),
        count(counts, "output_tokens_details", "reasoning_tokens"),
        tier=tier_of(response.get("service_tier")),
        cost=reported_cost(counts),
    )


def _items(message: Message) -> Iterator[dict[str, Any]]:
    if message.role == "tool":
        yield {"type": "function_call_output", "call_id": message.tool_call_id, "output": message.content}
    elif message.role == "assistant":
        for part, fields in parts_of(message):
            if isinstance(part, ToolCall):
                yield {"type": "function_call", "call_id": part.id, "name": part.name, "arguments": part.arguments}
            elif part:
                yield {"role": "assistant", "content": part, **fields}
            elif "type" in fields:  # Not reasoning from a turn sent as Chat Completions.
                yield fields
    elif message.attachments:
        text = [{"type": "input_text", "text": message.content}] if message.content.strip() else []
        yield {"role": "user", "content": [*map(_file, message.attachments), *text]}
    else:
        yield {"role": "user", "content": message.content}


def _file(attachment: Attachment) -> dict[str, Any]:
    if attachment.media_type == PDF:
        return {"type": "input_file", "filename": attachment.name, "file_data": data_url(attachment)}
    return {"type": "input_image", "image_url": data_url(attachment), "detail": "auto"}
