"""OpenAI's Chat Completions protocol, which Azure and most other servers also speak."""

import json
from typing import Any

from pointsman.core.endpoints import Endpoint
from pointsman.core.messages import Attachment, Finish, Message, ToolCall, Usage
from pointsman.providers import ollama, schemas
from pointsman.providers.adapter import ProviderFailure, Request
from pointsman.providers.addresses import Address, is_openai
from pointsman.providers.attachments import PDF, data_url
from pointsman.providers.base import Part, ResponseBuilder, count, reported_cost, tier_of
from pointsman.providers.errors import classify
from pointsman.providers.history import alternating, normalize_messages, parts_of
from pointsman.providers.http import HttpAdapter, Reader
from pointsman.providers.openai_responses import ResponsesAdapter
from pointsman.providers.profiles import profile_of, uses_reasoning
from pointsman.providers.servers import server_profile
from pointsman.providers.settings import Settings, merged

FINISHES: dict[str, Finish] = {
    "stop": "complete",
    "tool_calls": "complete",
    "function_call": "complete",
    "eos": "complete",
    "eos_token": "complete",
    "end_turn": "complete",
    "stop_sequence": "complete",
    "tool_use": "complete",
    "max_tokens": "cut-off",
    "length": "cut-off",
    "model_length": "cut-off",
    "content_filter": "filtered",
}
_FAILED = ("error", "insufficient_system_resource")
_REASONING_FIELDS = ("reasoning_content", "reasoning")
# Where servers put the count of cached input.
_CACHED = (
    ("prompt_tokens_details", "cached_tokens"),
    ("prompt_cache_hit_tokens",),
    ("cached_tokens",),
    ("num_cached_tokens",),
)
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}


class _Reader(Reader):
    def __init__(self, builder: ResponseBuilder) -> None:
        super().__init__(builder)
        self._text: list[str] | None = None
        # The key in the builder of the latest call at each index.
        self._calls: dict[Any, int] = {}
        self._begun = self._refused = self._counted = False
        self._usage: Usage | None = None
        self._tier: str | None = None

    def whole(self, body: dict[str, Any]) -> None:
        for choice in body.get("choices") or ():
            self._counted = self._counted or isinstance(choice.get("message"), dict)
            choice["delta"] = message = choice.get("message") or {}
            for index, call in enumerate(message.get("tool_calls") or ()):
                call["index"] = index
        self.event(body)
        self.end()

    def event(self, event: dict[str, Any]) -> None:
        if "service_tier" in event:
            self._tier = event["service_tier"] or self._tier
        if event.get("usage") or "x_groq" in event:
            self._count(event)
        if event.get("error") or event.get("object") == "error":
            self.builder.finish = None
            raise classify(None, event)
        for choice in event.get("choices") or ():
            delta = choice.get("delta") or {}
            if len(delta) > 1 or "content" not in delta:
                self._beside_text(delta)
            if (text := delta.get("content")) and (type(text) is str or (text := self._text_of(text))):
                if self._text is None:
                    self._text = self.builder.part("text", "text").chunks
                self._text.append(text)
                self.builder.answer.add(text)
            if "usage" in choice:  # Moonshot's place for it.
                self._count(choice)
            if reason := choice.get("finish_reason"):
                if reason in _FAILED:
                    raise classify(None, choice.get("error") or f'the model stopped with "{reason}"')
                self.builder.finish = "filtered" if self._refused else FINISHES.get(reason.lower(), "invalid")
        if self.builder.finish:  # Until then, some servers send a running count.
            self.builder.usage = self._usage

    def end(self) -> None:
        """Some servers give no reason. A proxy may close a cut stream with [DONE], but has no usage for it."""
        if not self.builder.finish and self._counted and (self._begun or self.builder.parts):
            self.builder.finish, self.builder.usage = "filtered" if self._refused else "complete", self._usage
            self.builder.finish_assumed = True

    def _count(self, report: dict[str, Any]) -> None:
        if report.get("usage") or (report := report.get("x_groq") or {}).get("usage"):
            self._usage, self._counted = usage_of({**report, "service_tier": self._tier}) or self._usage, True

    def _text_of(self, parts: list[dict[str, Any]]) -> str:
        """Mistral's reasoning models send a list of typed parts."""
        if any(part.get("thinking") for part in parts):
            self.builder.part("reasoning", "opaque")  # A failure from here on is billed.
            self.listener.on_activity()
        return "".join(part["text"] for part in parts if part["type"] == "text")

    def _beside_text(self, delta: dict[str, Any]) -> None:
        if not self._begun and delta.get("role"):
            self._begun = True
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
                self.builder.answer.reasoning_is_apart()
                self.listener.on_activity(len(thought))
                break
        for detail in delta.get("reasoning_details") or ():
            _add_detail(self.builder.part("reasoning", "opaque").fields.setdefault("reasoning_details", []), detail)
            if any(map(detail.get, ("text", "summary", "data", "signature"))):
                self.listener.on_activity()
        for call in delta.get("tool_calls") or ():
            self._add_call(call)

    def _add_call(self, call: dict[str, Any]) -> None:
        builder, index, function = self.builder, call.get("index"), call.get("function") or {}
        call_id, name = str(call.get("id") or ""), str(function.get("name") or "")
        arguments = function.get("arguments") or ""
        arguments = arguments if isinstance(arguments, str) else json.dumps(arguments)
        last = builder.parts[self._calls[index]] if index in self._calls else None
        # Some servers give every call the same index, or none.
        if last is None or _is_another(last, call_id, name, arguments):
            self._calls[index] = len(builder.parts)
            if last and not name:
                call_id, name = last.id, last.name
        part = builder.part(self._calls[index], "call")
        part.id, part.name = part.id or call_id, part.name or name
        if signature := call.get("extra_content"):
            part.fields["extra_content"] = signature
        builder.add_arguments(self._calls[index], arguments)


class ChatAdapter(HttpAdapter):
    reader = _Reader
    protocol = "chat"

    def __init__(self, endpoint: Endpoint, address: Address) -> None:
        super().__init__(endpoint, address)
        self.provider = endpoint.provider
        self._server = server_profile(endpoint.provider)
        self._first_party = is_openai(address) or endpoint.provider == "azure"
        # The models whose calls this server has left as text, which shows that their template knows no calls.
        self._calling_in_text: set[str] = set()
        self._responses = ResponsesAdapter(endpoint, None)
        self._responses.connection = self.connection

    def takes(self, attachment: Attachment, request: Request) -> bool:
        return (self._server.pdfs or attachment.media_type != PDF) and super().takes(attachment, request)

    def wording(self, request: Request, settings: Settings) -> object:
        if self._needs_responses(request, settings):
            return self._responses.wording(request, settings)
        return super().wording(request, settings)

    async def exchange(self, request: Request, settings: Settings, builder: ResponseBuilder) -> None:
        if self._needs_responses(request, settings):
            await self._responses.exchange(request, settings, builder)
            return
        if self._server.truncates_input:
            await ollama.check_fits(self.connection, request)
        try:
            await super().exchange(request, settings, builder)
        except ProviderFailure:
            if builder.finish is None:  # Past the finish reason, only the usage can be lost.
                raise
        if request.tools and builder.text().rstrip().endswith("</tool_call>"):
            self._calling_in_text.add(request.target.model)
        if builder.finish_assumed and builder.reached(settings.cap):
            builder.finish = "cut-off"
        if self._server.truncates_input:
            await ollama.check_fits(self.connection, request)
            if builder.usage:
                ollama.check_nothing_dropped(request, builder.usage)

    def _needs_responses(self, request: Request, settings: Settings) -> bool:
        if self.endpoint.api or "chat" in settings.refused:
            return not self.endpoint.api
        needs = self._first_party and request.tools and profile_of(request.target.model).tools_need_responses
        return bool(needs) and uses_reasoning(request.target)

    def body(self, request: Request, settings: Settings) -> dict[str, Any]:
        target, system = request.target, request.system
        body: dict[str, Any] = {"model": target.model, "stream": target.endpoint.stream}
        if target.endpoint.stream and self._server.stream_options and "stream_options" not in settings.refused:
            body["stream_options"] = {"include_usage": True}
        if settings.cap:
            usual = self._server.cap_field or self._cap_field(target.model)
            other = "max_completion_tokens" if usual == "max_tokens" else "max_tokens"
            body[settings.cap_field or (other if "cap_field" in settings.refused else usual)] = settings.cap
        if request.tools:
            body["tools"] = [{"type": "function", "function": schemas.function(tool)} for tool in request.tools]
        if request.output_schema is not None:
            response_format, shown = self._format(request, request.output_schema, settings.structured_output)
            if response_format:
                body["response_format"] = response_format
            if not shown:
                system = schemas.with_schema(system, request.output_schema)
        # A template that still refuses alternating roles has no place for a tool's turn.
        messages = normalize_messages(request.messages, target, tool_turns="tool_turns" not in settings.refused)
        if not self._first_party:
            messages = alternating(messages, always=profile_of(target.model).maker == "mistral")
        turns = [self._turn(message, request) for message in messages]
        body["messages"] = [{"role": "system", "content": system}, *turns] if system else turns
        if self._server.reasoning_off and settings.values.get("reasoning_effort") == "none":
            settings.drop(("reasoning_effort",))
            settings.values = merged(self._server.reasoning_off, settings.values)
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
            elif "type" not in fields and "phase" not in fields:  # Those are from a turn sent as Responses.
                turn.update(fields)
        if calls:
            turn["tool_calls"] = calls
            profile = profile_of(request.target.model)
            if profile.template_drops_calls or request.target.model in self._calling_in_text:
                # Shown no call before the result, the model would make it again.
                turn["content"] = "\n".join((message.content, *map(_in_tags, message.tool_calls))).lstrip()
            maker = profile.maker
            if maker == "google" and self.provider != "openrouter":
                calls[0].setdefault("extra_content", _UNSIGNED)
            elif maker == "deepseek" and self.provider in ("deepseek", "openai") and uses_reasoning(request.target):
                turn.setdefault("reasoning_content", "")
        return turn


def _in_tags(call: ToolCall) -> str:
    return f'<tool_call>\n{{"name": "{call.name}", "arguments": {call.arguments}}}\n</tool_call>'


def _is_another(call: Part, call_id: str, name: str, arguments: str) -> bool:
    """Whether a fragment starts a call, perhaps this one again, rather than going on with this one."""
    if name and call.name and ((call_id and call.id and call_id != call.id) or name != call.name):
        return True
    if not ((name or call.id) and arguments.lstrip().startswith("{") and call.chunks):
        return False
    try:
        return call.chunks[-1].rstrip().endswith("}") and isinstance(json.loads("".join(call.chunks)), dict)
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


def usage_of(report: dict[str, Any]) -> Usage | None:
    """The usage in a body or an event. No real call has no input, so such a count is a missing one."""
    counts = report.get("usage")
    given, written = count(counts, "prompt_tokens"), count(counts, "completion_tokens")
    if not counts or not given or counts.get("completion_tokens") is None:
        return None
    # Gemini and Grok count reasoning only in the total.
    hidden = max(count(counts, "total_tokens") - given - written, 0)
    return Usage(
        given,
        written + hidden,
        max(count(counts, *path) for path in _CACHED),
        count(counts, "prompt_tokens_details", "cache_write_tokens"),
        count(counts, "completion_tokens_details", "reasoning_tokens") or hidden,
        tier=tier_of(report.get("service_tier")),
        cost=reported_cost(counts),
    )


def _file(attachment: Attachment) -> dict[str, Any]:
    if attachment.media_type == PDF:
        return {"type": "file", "file": {"filename": attachment.name, "file_data": data_url(attachment)}}
    return {"type": "image_url", "image_url": {"url": data_url(attachment)}}
