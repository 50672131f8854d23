"""OpenAI's Chat Completions protocol, which Azure and most other servers also speak."""

import json
from typing import Any

from pointsman.core.endpoints import Endpoint
from pointsman.core.messages import Attachment, Finish, Message, ToolCall, Usage
from pointsman.providers import schemas
from pointsman.providers.adapter import ProviderFailure, Request
from pointsman.providers.addresses import Address, is_openai
from pointsman.providers.attachments import PDF, data_url
from pointsman.providers.base import Part, ResponseBuilder, count
from pointsman.providers.errors import classify
from pointsman.providers.history import normalize_messages, parts_of
from pointsman.providers.http import HttpAdapter, Reader
from pointsman.providers.profiles import profile_of, uses_reasoning
from pointsman.providers.servers import server_profile
from pointsman.providers.settings import Settings

_FINISHES: dict[str, Finish] = {
    "stop": "complete",
    "tool_calls": "complete",
    "function_call": "complete",
    "eos": "complete",
    "eos_token": "complete",
    "length": "cut-off",
    "model_length": "cut-off",
    "content_filter": "filtered",
}
_FAILED = ("error", "insufficient_system_resource")
_REASONING_FIELDS = ("reasoning_content", "reasoning")
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}
# No tokeniser packs ordinary text this tightly, and no default window of Ollama's is smaller than this text.
_MOST_CHARACTERS_A_TOKEN = 10
_SMALLEST_WINDOW_CHARACTERS = 16_000


class _Reader(Reader):
    def __init__(self, builder: ResponseBuilder) -> None:
        super().__init__(builder)
        self._text: list[str] | None = None
        self._calls: dict[Any, Part] = {}
        self._refused = False
        self._usage: Usage | None = None

    def whole(self, body: dict[str, Any]) -> None:
        for choice in body.get("choices") or ():
            choice["delta"] = message = choice.get("message") or {}
            for index, call in enumerate(message.get("tool_calls") or ()):
                call["index"] = index
        self.event(body)

    def event(self, event: dict[str, Any]) -> None:
        if counts := event.get("usage") or ("x_groq" in event and event["x_groq"].get("usage")):
            self._usage = _usage(counts)
        if event.get("error") or event.get("object") == "error":
            self.builder.finish = None
            raise classify(None, event)
        for choice in event.get("choices") or ():
            delta = choice.get("delta") or {}
            if len(delta) > 1 or "content" not in delta:
                self._beside_text(delta)
            if text := delta.get("content"):
                self._add_text(text)
            if reason := choice.get("finish_reason"):
                if reason in _FAILED:
                    raise classify(None, choice.get("error") or f'the model stopped with "{reason}"')
                self.builder.finish = "filtered" if self._refused else _FINISHES.get(reason, "invalid")
        if self.builder.finish:  # Until then, some servers send a running count.
            self.builder.usage = self._usage

    def _add_text(self, text: Any) -> None:
        if not isinstance(text, str):  # Mistral's reasoning models send a list of typed parts.
            text = "".join(part["text"] for part in text if part["type"] == "text")
        if self._text is None:
            self._text = self.builder.part("text", "text").chunks
        self._text.append(text)
        self.listener.on_text(text)

    def _beside_text(self, delta: dict[str, Any]) -> None:
        if delta.get("role") and self._text is None:
            self.listener.on_activity()
        if len(delta) == 2 and "role" in delta and "content" in delta:
            return
        if refusal := delta.get("refusal"):
            self._refused = True
            self.listener.on_activity(len(refusal))
        for name in _REASONING_FIELDS:
            if thought := delta.get(name):
                fields = self.builder.part("reasoning", "opaque").fields
                fields[name] = fields.get(name, "") + thought
                self.listener.on_activity(len(thought))
                break
        for detail in delta.get("reasoning_details") or ():
            _add_detail(self.builder.part("reasoning", "opaque").fields.setdefault("reasoning_details", []), detail)
            self.listener.on_activity()
        for call in delta.get("tool_calls") or ():
            self._add_call(call)

    def _add_call(self, call: dict[str, Any]) -> None:
        function, call_id = call.get("function") or {}, str(call.get("id") or "")
        part = self._calls.get(call.get("index"))
        # Some servers give every call the same index, or none.
        if part is None or (function.get("name") and part.name and _is_another(part, call_id, function)):
            part = self._calls[call.get("index")] = self.builder.part(len(self.builder.parts), "call")
        part.id = part.id or call_id
        part.name = part.name or str(function.get("name") or "")
        arguments = function.get("arguments") or ""
        part.chunks.append(arguments if isinstance(arguments, str) else json.dumps(arguments))
        if signature := call.get("extra_content"):
            part.fields["extra_content"] = signature
        self.listener.on_activity(len(part.chunks[-1]))


class ChatAdapter(HttpAdapter):
    reader = _Reader
    protocol = "chat"

    def __init__(self, endpoint: Endpoint, address: Address) -> None:
        super().__init__(endpoint, address)
        self._server = server_profile(endpoint.provider)
        self._first_party = is_openai(address) or endpoint.provider == "azure"

    def takes(self, attachment: Attachment, request: Request) -> bool:
        return (self._server.pdfs or attachment.media_type != PDF) and super().takes(attachment, request)

    async def exchange(self, request: Request, settings: Settings, builder: ResponseBuilder) -> None:
        try:
            await super().exchange(request, settings, builder)
        except ProviderFailure:
            if builder.finish is None:  # Past the finish reason, only the usage can be lost.
                raise
        if self._server.truncates_input and builder.usage:
            _check_nothing_dropped(request, builder.usage)

    def body(self, request: Request, settings: Settings) -> dict[str, Any]:
        target, system = request.target, request.system
        body: dict[str, Any] = {"model": target.model, "stream": target.endpoint.stream}
        if target.endpoint.stream and self._server.stream_options:
            body["stream_options"] = {"include_usage": True}
        if settings.cap:
            body[settings.cap_field or self._server.cap_field or self._cap_field(target.model)] = settings.cap
        if request.tools:
            body["tools"] = [{"type": "function", "function": schemas.function(tool)} for tool in request.tools]
        if request.output_schema is not None:
            response_format, shown = self._format(request, request.output_schema, settings.structured_output)
            if response_format:
                body["response_format"] = response_format
            if not shown:
                system = schemas.with_schema(system, request.output_schema)
        turns = [self._turn(message, request) for message in normalize_messages(request.messages, target)]
        body["messages"] = [{"role": "system", "content": system}, *turns] if system else turns
        if not self._server.tool_choice:
            settings.drop(("tool_choice",))
        if request.cache and self.provider == "openrouter" and profile_of(target.model).maker == "anthropic":
            settings.values.setdefault("cache_control", {"type": "ephemeral"})
        return settings.merge_into(body)

    def _cap_field(self, model: str) -> str:
        """OpenAI's reasoning models refuse the old name, and some servers silently ignore the new one."""
        profile = profile_of(model)
        reasons = profile.maker == "openai" and profile.reasoning != "never"
        new = profile.maker != "mistral" and (self._first_party or reasons)
        return "max_completion_tokens" if new else "max_tokens"

    def _format(self, request: Request, schema: schemas.Schema, way: str | None) -> tuple[dict[str, Any] | None, bool]:
        """The `response_format`, and whether the server is known to show its schema to the model."""
        profile = profile_of(request.target.model)
        like_openai = self._first_party or profile.maker == "openai"
        if way is None:
            # Elsewhere a format becomes a grammar for the whole reply, which leaves no way to call a tool.
            unsupported = not profile.schema or (request.tools and not like_openai)
            way = "prompt" if unsupported else "json" if self._server.json_only else "schema"
        hosted = like_openai or self.provider in ("groq", "openrouter")
        enforced = schemas.strict(schema, schemas.OPENAI) if way == "schema" else None
        if way == "prompt" or (not enforced and schema.get("type") != "object" and (hosted or way == "json")):
            return None, False
        if way == "json":
            return {"type": "json_object"}, False
        # A server that compiles the schema itself can enforce all of it, as written.
        sent = enforced if enforced and hosted else schema
        described = {"name": "answer", "schema": sent, "strict": sent == enforced}
        return {"type": "json_schema", "json_schema": described}, like_openai

    def _turn(self, message: Message, request: Request) -> dict[str, Any]:
        if message.role == "tool":
            return {"role": "tool", "tool_call_id": message.tool_call_id, "content": message.content}
        if message.role == "user":
            if not message.attachments:
                return {"role": "user", "content": message.content}
            text = [{"type": "text", "text": message.content}] if message.content.strip() else []
            return {"role": "user", "content": [*map(_file, message.attachments), *text]}
        turn: dict[str, Any] = {"role": "assistant", "content": message.content or None}
        calls: list[dict[str, Any]] = []
        for part, fields in parts_of(message):
            if isinstance(part, ToolCall):
                function = {"name": part.name, "arguments": part.arguments}
                calls.append({**fields, "id": part.id, "type": "function", "function": function})
            else:
                turn.update(fields)
        if calls:
            turn["tool_calls"] = calls
            maker = profile_of(request.target.model).maker
            if maker == "google" and self.provider != "openrouter":
                calls[0].setdefault("extra_content", _UNSIGNED)
            elif maker == "deepseek" and self.provider in ("deepseek", "openai") and uses_reasoning(request.target):
                turn.setdefault("reasoning_content", "")
        return turn


def _is_another(call: Part, call_id: str, function: dict[str, Any]) -> bool:
    """Whether a named fragment starts a call of its own, rather than repeating the name of this one."""
    if call_id:
        return call_id != call.id and bool(call.id)
    if function["name"] != call.name:
        return True
    try:
        return str(function.get("arguments")).startswith("{") and isinstance(json.loads("".join(call.chunks)), dict)
    except ValueError:
        return False


def _add_detail(details: list[dict[str, Any]], detail: dict[str, Any]) -> None:
    """OpenRouter streams one signed block of reasoning as many details, and wants it back whole."""
    last = details[-1] if details else {}
    name = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(detail.get("type", ""))
    if name and all(last.get(key) == detail.get(key) for key in ("type", "index")):
        text = (last.get(name) or "") + (detail.get(name) or "")
        last.update({key: value for key, value in detail.items() if value}, **{name: text})
    else:
        details.append(detail)


def _usage(counts: dict[str, Any]) -> Usage | None:
    if counts.get("prompt_tokens") is None or counts.get("completion_tokens") is None:
        return None
    given, written = count(counts, "prompt_tokens"), count(counts, "completion_tokens")
    # Gemini and Grok count reasoning only in the total.
    hidden = max(count(counts, "total_tokens") - given - written, 0)
    return Usage(
        given,
        written + hidden,
        count(counts, "prompt_tokens_details", "cached_tokens") or count(counts, "prompt_cache_hit_tokens"),
        count(counts, "prompt_tokens_details", "cache_write_tokens"),
        count(counts, "completion_tokens_details", "reasoning_tokens") or hidden,
    )


def _file(attachment: Attachment) -> dict[str, Any]:
    if attachment.media_type == PDF:
        return {"type": "file", "file": {"filename": attachment.name, "file_data": data_url(attachment)}}
    return {"type": "image_url", "image_url": {"url": data_url(attachment)}}


def _check_nothing_dropped(request: Request, usage: Usage) -> None:
    """Ollama drops input that does not fit and answers anyway. Only its token count shows that."""
    texts = (request.system, *(message.content for message in request.messages))
    characters = sum(sum(map(str.isalnum, text)) for text in texts)
    if characters > _SMALLEST_WINDOW_CHARACTERS and 0 < usage.input_tokens < characters / _MOST_CHARACTERS_A_TOKEN:
        raise ProviderFailure(
            "overflow",
            f"Ollama read only {usage.input_tokens} tokens of the input; start it with a larger OLLAMA_CONTEXT_LENGTH",
        )
