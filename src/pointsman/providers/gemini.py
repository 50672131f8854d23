"""Google's Gemini protocol."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import quote

from pointsman.core.messages import Finish, Message, ToolCall, Usage
from pointsman.providers import schemas
from pointsman.providers.adapter import Request
from pointsman.providers.base import ResponseBuilder, count, tier_of
from pointsman.providers.errors import classify
from pointsman.providers.history import by_side, normalize_messages, parts_of
from pointsman.providers.http import HttpAdapter, Reader
from pointsman.providers.settings import Settings, in_camel_case, merged

_BLOCKED = ("SAFETY", "RECITATION", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "MODEL_ARMOR", "IMAGE_SAFETY")
_FINISHES: dict[str, Finish] = {
    "STOP": "complete",
    "MAX_TOKENS": "cut-off",
    "CONTINUATION": "cut-off",
    **dict.fromkeys(_BLOCKED, "filtered"),
}
_SIGNATURE = "thoughtSignature"
_UNSIGNED = "skip_thought_signature_validator"
# The settings that go in `generationConfig`, with their names there. Every model refuses the two penalties.
_GENERATION = {
    **{name: name for name in ("temperature", "topP", "topK", "seed", "stopSequences")},
    **{name: name for name in ("thinkingConfig", "mediaResolution")},
    "videoResolution": "mediaResolution",
    "logprobs": "responseLogprobs",
    "topLogprobs": "logprobs",
}
_TOP_LEVEL = frozenset({"safetySettings", "cachedContent", "serviceTier"})
# Gemini 2.5 takes a number of tokens in place of an effort.
_BUDGETS = {"none": 0, "minimal": 512, "low": 2048, "medium": 8192, "high": 24_576}
_BEFORE_3 = ("gemini-1", "gemini-2")
_NEVER_THINKS = re.compile(r"gemini-(1|2\.0)|gemma-[1-3]|.*2\.5-flash-image")
_TOOL_MODES = {"none": "NONE", "required": "ANY"}


class _Reader(Reader):
    def __init__(self, builder: ResponseBuilder) -> None:
        super().__init__(builder)
        self._usage: Usage | None = None
        self._calls = 0

    def whole(self, body: dict[str, Any]) -> None:
        self.event(body)
        if self.builder.parts and not self.builder.finish:
            self.builder.finish, self.builder.usage = "complete", self._usage

    def event(self, event: dict[str, Any]) -> None:
        builder = self.builder
        if event.get("error"):
            builder.finish = None
            raise classify(None, event)
        for candidate in (event.get("candidates") or ())[:1]:
            for part in (candidate.get("content") or {}).get("parts") or ():
                self._add(part)
            if reason := candidate.get("finishReason"):
                builder.finish = _FINISHES.get(reason, "invalid")
        if "promptFeedback" in event and event["promptFeedback"].get("blockReason"):
            builder.finish = "filtered"
        if counts := event.get("usageMetadata"):
            if not self._usage and (early := _usage(counts)):
                self.listener.on_usage(early)
            self._usage = (_usage(counts) if builder.finish or not self._usage else None) or self._usage
            if builder.finish:  # Until then, the counts are running ones.
                builder.usage = self._usage

    def _add(self, part: dict[str, Any]) -> None:
        builder, key = self.builder, ("text", self._calls)
        if call := part.get("functionCall"):
            self._calls += 1
            key = ("call", self._calls)
            builder.add_call(key, call.get("id"), call["name"])
            builder.add_arguments(key, json.dumps(call.get("args") or {}, ensure_ascii=False))
        elif part.get("thought"):
            builder.part("thought", "opaque")
            if thought := part.get("text"):
                self.listener.on_activity(len(thought))
        elif text := part.get("text"):
            builder.add_text(key, text)
        if signature := part.get(_SIGNATURE):
            builder.part(key, "text").fields[_SIGNATURE] = signature


class GeminiAdapter(HttpAdapter):
    reader = _Reader

    def url(self, request: Request, settings: Settings) -> str:
        model, address = request.target.model, self.connection.address
        name = model if model.startswith(("models/", "tunedModels/")) else f"models/{model}"
        method = "streamGenerateContent?alt=sse&" if request.target.endpoint.stream else "generateContent?"
        return f"{address.url}/v1beta/{quote(name)}:{method}{address.query}".rstrip("?&")

    def body(self, request: Request, settings: Settings) -> dict[str, Any]:
        system, model = request.system, request.target.model.removeprefix("models/")
        messages = normalize_messages(request.messages, request.target, tool_turns=bool(request.tools))
        body, config = _translate(settings, model)
        body["contents"] = _contents(messages)
        if settings.cap:
            config["maxOutputTokens"] = settings.cap
        if request.tools:
            described = [schemas.function(tool, "parametersJsonSchema") for tool in request.tools]
            for each in described:
                each["parametersJsonSchema"] = schemas.map_schemas(each["parametersJsonSchema"], _in_dialect)
            body["tools"] = [{"functionDeclarations": described}]
            if model.startswith("gemini") and "image" not in model and not _NEVER_THINKS.match(model):
                # Like AUTO, but a call is held to its tool's schema.
                body.setdefault("toolConfig", {"functionCallingConfig": {"mode": "VALIDATED"}})
        if (schema := request.output_schema) is not None:
            # Before Gemini 3, a schema and tools cannot go together.
            enforceable = schema.get("type") == "object" and not (request.tools and model.startswith(_BEFORE_3))
            if enforceable and settings.structured_output in (None, "schema"):
                config["responseMimeType"] = "application/json"
                config["responseJsonSchema"] = schemas.map_schemas(schema, _in_dialect)
            else:
                system = schemas.with_schema(system, schema)
        if system.strip():
            body["systemInstruction"] = {"parts": [{"text": system}]}
        body = merged(settings.extra_body, {**body, "generationConfig": config})
        # A stored cache holds these itself, and Gemini refuses them beside it.
        for name in ("systemInstruction", "tools", "toolConfig") if body.get("cachedContent") else ():
            body.pop(name, None)
        return body


def _translate(settings: Settings, model: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """The settings that Gemini has: those of the request, and those of its `generationConfig`."""
    given = in_camel_case(settings, model, "(google|gemini)")
    body = {name: given[name] for name in _TOP_LEVEL.intersection(given)}
    config = {field: given[name] for name, field in _GENERATION.items() if name in given}
    if not _NEVER_THINKS.match(model) and (thinking := _thinking(given, model)):
        config.setdefault("thinkingConfig", thinking)
    if isinstance(choice := given.get("toolChoice"), list):
        body["toolConfig"] = {"functionCallingConfig": {"mode": "ANY", "allowedFunctionNames": choice}}
    elif isinstance(choice, str) and choice in _TOOL_MODES:
        body["toolConfig"] = {"functionCallingConfig": {"mode": _TOOL_MODES[choice]}}
    if body.get("serviceTier") in ("auto", "default"):
        del body["serviceTier"]
    return body, config


def _thinking(given: Mapping[str, Any], model: str) -> dict[str, Any]:
    effort = given.get("reasoningEffort")
    # Summaries of the thinking show that the model is at work.
    summaries = {"includeThoughts": given.get("thinkingSummary", effort != "none")}
    if not isinstance(effort, str):
        return summaries if given.get("thinking") is True or given.get("thinkingSummary") else {}
    if model.startswith(_BEFORE_3):
        return {"thinkingBudget": _BUDGETS.get(effort, -1), **summaries}
    return {"thinkingLevel": "MINIMAL" if effort == "none" else effort.upper(), **summaries}


def _in_dialect(node: schemas.Schema) -> schemas.Schema:
    if "const" in node:
        node["enum"] = [node.pop("const")]
    for name in ("$schema", "discriminator", "examples", "exclusiveMinimum", "exclusiveMaximum"):
        node.pop(name, None)
    if isinstance(node.get("format"), str) and node.get("type") == "string":
        node["description"] = f"{node.get('description', '')} (format: {node.pop('format')})".lstrip()
    return node


def _contents(messages: Sequence[Message]) -> list[dict[str, Any]]:
    names = {call.id: call.name for message in messages for call in message.tool_calls}
    contents: list[dict[str, Any]] = []
    for role, side in by_side(messages):
        parts = [part for message in side for part in _parts(message, names)]
        # A turn that answers calls may hold nothing else.
        results = sum("functionResponse" in part for part in parts)
        turns = (parts[:results], parts[results:])
        contents += ({"role": "model" if role == "assistant" else role, "parts": each} for each in turns if each)
    return contents


def _parts(message: Message, names: Mapping[str, str]) -> Iterator[dict[str, Any]]:
    if message.role == "tool":
        call_id, response = message.tool_call_id or "", {"error" if message.is_error else "output": message.content}
        yield {"functionResponse": {"id": call_id, "name": names[call_id], "response": response}}
        return
    for file in message.attachments if message.role == "user" else ():
        yield {"inlineData": {"mimeType": file.media_type, "data": file.data}}
    for part, fields in parts_of(message):
        signed = {_SIGNATURE: fields[_SIGNATURE]} if _SIGNATURE in fields else {}
        if isinstance(part, ToolCall):
            if part is message.tool_calls[0]:
                signed.setdefault(_SIGNATURE, _UNSIGNED)
            yield {"functionCall": {"id": part.id, "name": part.name, "args": json.loads(part.arguments)}, **signed}
        elif part:
            yield {"text": part, **signed}


def _usage(counts: dict[str, Any]) -> Usage | None:
    given = count(counts, "promptTokenCount") + count(counts, "toolUsePromptTokenCount")
    thought = count(counts, "thoughtsTokenCount")
    written = count(counts, "candidatesTokenCount") + thought
    cached, tier = count(counts, "cachedContentTokenCount"), tier_of(counts.get("serviceTier"))
    return Usage(given, written, cached, 0, thought, tier=tier) if given else None
