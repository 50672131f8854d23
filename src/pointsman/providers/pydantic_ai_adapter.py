"""The adapter for a user's own pydantic-ai model object."""

import base64
import json
from collections.abc import Sequence
from typing import Any

from pydantic_ai import exceptions as errors
from pydantic_ai import messages as ai
from pydantic_ai.direct import model_request, model_request_stream
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.tools import ToolDefinition
from pydantic_core import to_jsonable_python

from pointsman.core.messages import Finish, Message, ToolCall, Usage
from pointsman.providers import schemas
from pointsman.providers.adapter import FailureKind, ProviderFailure, Request
from pointsman.providers.base import BaseAdapter, ResponseBuilder, count
from pointsman.providers.errors import causes_of, classify
from pointsman.providers.history import normalize_messages, parts_of
from pointsman.providers.settings import Settings

_FINISHES: dict[str | None, Finish] = {
    "stop": "complete",
    "tool_call": "complete",
    "length": "cut-off",
    "content_filter": "filtered",
}
_KINDS: tuple[tuple[type[Exception], FailureKind], ...] = (
    (errors.ModelContextWindowExceededError, "overflow"),
    (errors.ModelQuotaExceededError, "no-credit"),
    (errors.ModelAuthenticationError, "auth"),
    (errors.ModelNotFoundError, "unavailable"),
    (errors.ContentFilterError, "filtered"),
    (errors.ModelRequestRejectedError, "bad-request"),
    (errors.UserError, "bad-request"),
)
_OPAQUE_FIELDS = ("id", "signature", "provider_name", "provider_details")


class PydanticAIAdapter(BaseAdapter):
    """Any pydantic-ai model as an adapter. The model belongs to whoever made it, and is never closed here."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self._model = model
        # A FunctionModel has the method even when it was given nothing to stream.
        self._streams = getattr(model, "stream_function", True) is not None

    def _translate(self, request: Request, settings: Settings) -> None:
        """Respells `settings.values` as pydantic-ai's settings."""
        values = settings.values
        if effort := values.pop("reasoning_effort", None):
            values.setdefault("thinking", effort != "none" and effort)
        if stop := values.pop("stop", None):
            values["stop_sequences"] = [stop] if isinstance(stop, str) else stop
        if settings.extra_body:
            values["extra_body"] = settings.extra_body
        if settings.cap:
            values["max_tokens"] = settings.cap
        if request.cache and "claude" in request.target.model:
            values.setdefault("cache", True)
        if self._model.base_url:
            values["max_retries"] = 0

    async def exchange(self, request: Request, settings: Settings, builder: ResponseBuilder) -> None:
        model, system = self._model, request.system
        tools = [ToolDefinition(**schemas.function(tool, "parameters_json_schema")) for tool in request.tools]
        parameters = ModelRequestParameters(function_tools=tools)
        if (schema := request.output_schema) is not None:
            native = settings.structured_output in (None, "schema") and model.profile.get("supports_json_schema_output")
            # Left alone, some of pydantic-ai's models would close a mapping, and so forbid all its keys.
            if native and (enforced := schemas.strict(schema, schemas.ANTHROPIC)):
                parameters.output_mode = "native"
                parameters.output_object = OutputObjectDefinition(enforced, name="answer")
            else:
                system = schemas.with_schema(system, schema)
        messages = normalize_messages(request.messages, request.target, tool_turns=bool(tools))
        history = _history(system, messages)
        self._translate(request, settings)
        options: Any = {"model_settings": settings.values, "model_request_parameters": parameters, "instrument": False}
        streams = self._streams and type(model).request_stream is not Model.request_stream
        try:
            if streams and request.target.endpoint.stream:
                async with model_request_stream(model, history, **options) as stream:
                    async for event in stream:
                        builder.part("begun", "opaque")  # A failure from here on is billed.
                        _notify(builder, event)
                    response = stream.get()
            else:
                response = await model_request(model, history, **options)
                for index, part in enumerate(response.parts):
                    _notify(builder, ai.PartStartEvent(index=index, part=part))
        except Exception as error:
            raise _failure(error, request) from None
        _record(response, builder)


def _history(system: str, messages: Sequence[Message]) -> list[ai.ModelMessage]:
    history: list[ai.ModelMessage] = []
    asked: list[ai.ModelRequestPart] = [ai.SystemPromptPart(system)] if system.strip() else []
    names: dict[str, str] = {}
    for message in messages:
        if message.role == "assistant":
            names.update((call.id, call.name) for call in message.tool_calls)
            history += [ai.ModelRequest(asked)] if asked else []
            history.append(_response(message))
            asked = []
        elif message.tool_call_id and message.role == "tool":
            result = ai.ToolReturnPart(names[message.tool_call_id], message.content, message.tool_call_id)
            result.outcome = "failed" if message.is_error else "success"
            asked.append(result)
        else:
            files = [
                ai.BinaryContent(base64.b64decode(each.data or ""), media_type=each.media_type)
                for each in message.attachments
            ]
            # Bedrock refuses a document with no text beside it.
            content: Any = [message.content.strip() or "(see the file)", *files] if files else message.content
            asked.append(ai.UserPromptPart(content))
    return [*history, ai.ModelRequest(asked)] if asked else history


def _response(message: Message) -> ai.ModelResponse:
    parts: list[ai.ModelResponsePart] = []
    provider = None
    for part, fields in parts_of(message):
        provider = provider or fields.get("provider_name")
        if isinstance(part, ToolCall):
            parts.append(ai.ToolCallPart(part.name, part.arguments, part.id, **fields))
        else:
            parts.append(ai.TextPart(part, **fields) if part else ai.ThinkingPart(**fields))
    return ai.ModelResponse(parts, provider_name=provider)


def _notify(builder: ResponseBuilder, event: ai.ModelResponseStreamEvent) -> None:
    listener = builder.listener
    match getattr(event, "delta", None) or (event.part if isinstance(event, ai.PartStartEvent) else None):
        case ai.TextPart(content=text) | ai.TextPartDelta(content_delta=text):
            if text:
                builder.answer.add(text)
        case ai.ThinkingPart(content=thought) | ai.ThinkingPartDelta(content_delta=thought):
            builder.answer.reasoning_is_apart()
            listener.on_activity(len(thought or ""))
        case ai.ToolCallPart(args=arguments) | ai.ToolCallPartDelta(args_delta=arguments):
            listener.on_activity(len(str(arguments or "")))
        case _:
            listener.on_activity()


def _record(response: ai.ModelResponse, builder: ResponseBuilder) -> None:
    for index, part in enumerate(response.parts):
        if isinstance(part, ai.TextPart):
            built = builder.part(index, "text")
            built.chunks.append(part.content)
        elif isinstance(part, ai.ToolCallPart):
            arguments = part.args if isinstance(part.args, str) else json.dumps(part.args or {})
            built = builder.add_call(index, part.tool_call_id, part.tool_name, arguments)
        elif isinstance(part, ai.ThinkingPart):
            built = builder.part(index, "opaque")
            built.fields["content"] = part.content
        else:
            continue
        opaque = {name: value for name in _OPAQUE_FIELDS if (value := getattr(part, name, None))}
        built.fields.update(to_jsonable_python(opaque, bytes_mode="base64", serialize_unknown=True))
    used, stated = response.usage, (response.provider_details or {}).get("finish_reason")
    counted = used.input_tokens or used.output_tokens
    if not response.provider_url:  # A model inside the process need not give a reason.
        builder.finish = _FINISHES.get(response.finish_reason or "stop", "invalid")
    elif stated or (response.finish_reason and (counted or response.finish_reason != "stop")):
        # Not a bare "stop": pydantic-ai makes that up for some streams that were cut.
        builder.finish = _FINISHES.get(response.finish_reason, "invalid")
    if builder.finish and counted:
        thought = max(count(used.details, name) for name in ("reasoning_tokens", "thoughts_tokens", "thinking_tokens"))
        builder.usage = Usage(
            used.input_tokens, used.output_tokens, used.cache_read_tokens, used.cache_write_tokens, thought
        )


def _failure(error: BaseException, request: Request) -> ProviderFailure:
    while isinstance(error, BaseExceptionGroup):  # From a FallbackModel, whose last failure ended it.
        error = error.exceptions[-1]
    if known := next((cause for cause in causes_of(error) if isinstance(cause, ProviderFailure)), None):
        return known
    attachments = bool(request.attachments)
    if isinstance(error, errors.ModelHTTPError) and not error.in_stream:
        return classify(error.status_code, error.body, error.headers, attachments=attachments)
    if isinstance(error, errors.ModelAPIError) and error.in_stream:
        return classify(None, error.body or error.message, attachments=attachments)
    if isinstance(error, errors.ModelConnectionError):
        sent = error.phase not in ("pool", "connect")
        return ProviderFailure("transient", f"the connection {'broke' if sent else 'failed'}", billable=sent)
    message = " ".join(f"{type(error).__name__}: {error}".split())
    if isinstance(error, (errors.ModelFeatureUnsupportedError, NotImplementedError)) and "output" not in message:
        return ProviderFailure("unavailable", message)
    kind: FailureKind = next((kind for family, kind in _KINDS if isinstance(error, family)), "transient")
    return ProviderFailure(kind, message, billable=kind == "transient")
