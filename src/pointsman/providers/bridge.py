"""Any pydantic-ai model as an adapter."""

import base64
import json
from collections.abc import Sequence
from typing import Any, cast

from pydantic_ai import exceptions as errors
from pydantic_ai import messages as ai
from pydantic_ai.direct import model_request, model_request_stream
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition
from pydantic_core import to_jsonable_python

from pointsman.core.messages import Finish, Message, ToolCall, Usage
from pointsman.providers import schemas
from pointsman.providers.adapter import FailureKind, Listener, ProviderFailure, Request
from pointsman.providers.base import BaseAdapter, has_attachments
from pointsman.providers.draft import Draft, count
from pointsman.providers.failures import causes_of, classify
from pointsman.providers.history import normalize_messages, pieces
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


class BridgeAdapter(BaseAdapter):
    """The model belongs to whoever made it, and is never closed here."""

    def __init__(self, model: Model | None = None) -> None:
        super().__init__()
        self._model = model
        # A FunctionModel has the method even when it was given nothing to stream.
        self._streams = getattr(model, "stream_function", True) is not None

    def model(self, name: str) -> Model:
        assert self._model is not None
        return self._model

    def translate(self, request: Request, settings: Settings, messages: list[Message]) -> list[Message]:
        """Respells `settings.values` as pydantic-ai's settings. Gives the history that suits them."""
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
        if self._model is not None and self._model.base_url:
            values["max_retries"] = 0
        return messages

    def enforceable(self, request: Request, schema: schemas.Schema) -> schemas.Schema | None:
        """Left alone, some of pydantic-ai's models would close a mapping, and so forbid all its keys."""
        return schemas.strict(schema, schemas.ANTHROPIC)

    async def exchange(self, request: Request, settings: Settings, draft: Draft, listener: Listener) -> None:
        model, system = self.model(request.target.model), request.system
        tools = [
            ToolDefinition(name=tool.name, description=tool.description, parameters_json_schema=tool.parameters)
            for tool in request.tools
        ]
        parameters = ModelRequestParameters(function_tools=tools)
        if (schema := request.output_schema) is not None:
            native = settings.structured_output in (None, "schema") and model.profile.get("supports_json_schema_output")
            if native and (enforced := self.enforceable(request, schema)):
                parameters.output_mode = "native"
                parameters.output_object = OutputObjectDefinition(enforced, name="answer")
            else:
                system = schemas.with_schema(system, schema)
        messages = self.translate(
            request, settings, normalize_messages(request.messages, request.target, tool_turns=bool(tools))
        )
        history = _history(system, messages)
        try:
            response = await self._send(model, history, settings, parameters, request, draft, listener)
        except Exception as error:
            raise _failure(error, request) from None
        _record(response, draft)

    async def aclose(self) -> None:
        pass

    async def _send(
        self,
        model: Model,
        history: list[ai.ModelMessage],
        settings: Settings,
        parameters: ModelRequestParameters,
        request: Request,
        draft: Draft,
        listener: Listener,
    ) -> ai.ModelResponse:
        options: dict[str, Any] = {
            "model_settings": cast(ModelSettings, settings.values),
            "model_request_parameters": parameters,
            "instrument": False,
        }
        if self._streams and request.target.endpoint.stream and type(model).request_stream is not Model.request_stream:
            async with model_request_stream(model, history, **options) as stream:
                async for event in stream:
                    draft.piece("begun", "opaque")  # A failure from here on is billed.
                    _tell(listener, event)
                return stream.get()
        response = await model_request(model, history, **options)
        for index, part in enumerate(response.parts):
            _tell(listener, ai.PartStartEvent(index=index, part=part))
        return response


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
            asked.append(
                ai.UserPromptPart([message.content.strip() or "(see the file)", *files] if files else message.content)
            )
    return [*history, ai.ModelRequest(asked)] if asked else history


def _response(message: Message) -> ai.ModelResponse:
    parts: list[ai.ModelResponsePart] = []
    provider = None
    for piece, fields in pieces(message):
        provider = provider or fields.get("provider_name")
        if isinstance(piece, ToolCall):
            parts.append(ai.ToolCallPart(piece.name, piece.arguments, piece.id, **fields))
        else:
            parts.append(ai.TextPart(piece, **fields) if piece else ai.ThinkingPart(**fields))
    return ai.ModelResponse(parts, provider_name=provider)


def _tell(listener: Listener, event: ai.ModelResponseStreamEvent) -> None:
    match event:
        case (
            ai.PartStartEvent(part=ai.TextPart(content=text))
            | ai.PartDeltaEvent(delta=ai.TextPartDelta(content_delta=text))
        ):
            if text:
                listener.text(text)
        case (
            ai.PartStartEvent(part=ai.ThinkingPart(content=other) | ai.ToolCallPart(args=other))
            | ai.PartDeltaEvent(
                delta=ai.ThinkingPartDelta(content_delta=other) | ai.ToolCallPartDelta(args_delta=other)
            )
        ):
            listener.heard(len(str(other or "")))
        case _:
            listener.heard()


def _record(response: ai.ModelResponse, draft: Draft) -> None:
    for index, part in enumerate(response.parts):
        if isinstance(part, ai.TextPart):
            piece = draft.piece(index, "text")
            piece.parts.append(part.content)
        elif isinstance(part, ai.ToolCallPart):
            piece = draft.piece(index, "call")
            piece.id, piece.name = part.tool_call_id, part.tool_name
            piece.parts.append(part.args if isinstance(part.args, str) else json.dumps(part.args or {}))
        elif isinstance(part, ai.ThinkingPart):
            piece = draft.piece(index, "opaque")
            piece.fields["content"] = part.content
        else:
            continue
        opaque = {name: value for name in _OPAQUE_FIELDS if (value := getattr(part, name, None))}
        piece.fields.update(to_jsonable_python(opaque, bytes_mode="base64", serialize_unknown=True))
    used, stated = response.usage, (response.provider_details or {}).get("finish_reason")
    counted = used.input_tokens or used.output_tokens
    if not response.provider_url:  # A model inside the process need not give a reason.
        draft.finish = _FINISHES.get(response.finish_reason or "stop", "invalid")
    elif stated or (response.finish_reason and (counted or response.finish_reason != "stop")):
        # Not a bare "stop": pydantic-ai makes that up for some streams that were cut.
        draft.finish = _FINISHES.get(response.finish_reason, "invalid")
    if draft.finish and counted:
        thought = max(count(used.details, name) for name in ("reasoning_tokens", "thoughts_tokens", "thinking_tokens"))
        draft.usage = Usage(
            used.input_tokens, used.output_tokens, used.cache_read_tokens, used.cache_write_tokens, thought
        )


def _failure(error: BaseException, request: Request) -> ProviderFailure:
    while isinstance(error, BaseExceptionGroup):  # From a FallbackModel, whose last failure ended it.
        error = error.exceptions[-1]
    if known := next((cause for cause in causes_of(error) if isinstance(cause, ProviderFailure)), None):
        return known
    attachments = has_attachments(request)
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
