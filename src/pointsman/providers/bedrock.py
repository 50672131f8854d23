"""Amazon Bedrock's Converse protocol. botocore finds the address and the credentials, and signs."""

import asyncio
import json
import re
import struct
import zlib
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any
from urllib.parse import quote

from pointsman.core.endpoints import Endpoint
from pointsman.core.messages import Finish, Message, ToolCall, Usage
from pointsman.core.threads import in_thread
from pointsman.providers import schemas
from pointsman.providers.adapter import ProviderFailure, Request
from pointsman.providers.addresses import Address, region_of
from pointsman.providers.attachments import PDF
from pointsman.providers.base import ResponseBuilder, count, tier_of
from pointsman.providers.errors import classify
from pointsman.providers.history import alternating, by_side, normalize_messages, parts_of
from pointsman.providers.http import HttpAdapter, Reader
from pointsman.providers.profiles import EFFORTS, profile_of
from pointsman.providers.settings import Settings, claude_thinking, in_camel_case, merged

_FINISHES: dict[str, Finish] = {
    "end_turn": "complete",
    "tool_use": "complete",
    "stop_sequence": "complete",
    "max_tokens": "cut-off",
    "model_context_window_exceeded": "cut-off",
    "guardrail_intervened": "filtered",
    "content_filtered": "filtered",
    "refusal": "filtered",
}
# A frame's length, the length of its headers, and the checksum of those two.
_PRELUDE = struct.Struct(">III")
# The settings that are fields of the request, with their names there.
_TOP_LEVEL = {
    **{name: name for name in ("guardrailConfig", "performanceConfig", "requestMetadata", "promptVariables")},
    **{name: name for name in ("serviceTier", "additionalModelResponseFieldPaths")},
    "performanceConfiguration": "performanceConfig",
    "additionalModelResponseFieldsPaths": "additionalModelResponseFieldPaths",
}
# The models besides Claude that take a schema.
_TAKE_SCHEMA = re.compile(r"qwen3|gemma|glm|kimi|minimax|nemotron|mistral-large-3|ministral|magistral|ergo")
# Those that take an effort: its field, and what stands for each effort that the model lacks here.
_TAKE_EFFORT: tuple[tuple[str, str, dict[str, str]], ...] = (
    (r"gpt-oss", "reasoning_effort", {}),
    (r"glm-5\.[3-9]", "reasoning_effort", {"none": "low", "minimal": "low"}),
    (r"glm|deepseek\.v3", "reasoning_effort", dict.fromkeys(EFFORTS[1:], "high")),
    (r"qwen3(?!-coder)", "reasoning_config", {"minimal": "low", **dict.fromkeys(EFFORTS[3:], "high")}),
    (r"openai\.|xai\.", "reasoning", {}),
)


class _Reader(Reader):
    def take(self) -> None:
        """Reads the frames of AWS's binary event stream. botocore's reader takes several times as long."""
        pending, start = self.pending, 0
        while len(pending) - start >= _PRELUDE.size:
            size, header_size, checksum = _PRELUDE.unpack_from(pending, start)
            if zlib.crc32(pending[start : start + 8]) != checksum or size < 16:
                raise ValueError("a damaged frame")
            if len(frame := bytes(pending[start : start + size])) < size:
                break
            if zlib.crc32(frame[:-4]) != int.from_bytes(frame[-4:]):
                raise ValueError("a damaged frame")
            start, payload = start + size, _PRELUDE.size + header_size
            name, failed = _frame_kind(frame[_PRELUDE.size : payload])
            fields = json.loads(frame[payload:-4] or b"{}")
            if failed:
                self.builder.finish = None
                raise classify(None, {"type": name, **fields})
            self.event({name: fields})
        del pending[:start]

    def take_last(self) -> None:
        """A frame is whole or useless."""

    def event(self, event: dict[str, Any]) -> None:
        if block := event.get("contentBlockDelta"):
            self._extend(block["contentBlockIndex"], block["delta"])
        elif block := event.get("contentBlockStart"):
            self._start(block["contentBlockIndex"], block["start"])
        elif "messageStart" in event and not self.builder.parts:
            self.builder.part("begun", "opaque")  # A failure from here on is billed.
            self.listener.on_activity()
        elif "messageStop" in event:
            self.builder.finish = _FINISHES.get(event["messageStop"].get("stopReason") or "end_turn", "invalid")
        elif "metadata" in event:
            self.builder.usage = _usage(event["metadata"])

    def whole(self, body: dict[str, Any]) -> None:
        if "output" not in body:
            raise classify(None, body)
        for index, block in enumerate(body["output"]["message"]["content"]):
            if call := block.get("toolUse"):
                self._start(index, block)
                block = {"toolUse": {"input": json.dumps(call.get("input") or {}, ensure_ascii=False)}}
            elif thought := block.get("reasoningContent"):
                block = {"reasoningContent": thought.get("reasoningText") or thought}
            elif cited := block.get("citationsContent"):
                block = {"text": "".join(each.get("text", "") for each in cited.get("content", ()))}
            self._extend(index, block)
        self.event({"messageStop": body})
        self.builder.usage = _usage(body)

    def _start(self, index: int, start: dict[str, Any]) -> None:
        if (call := start.get("toolUse")) and call.get("type") != "server_tool_use":
            self.builder.add_call(index, call.get("toolUseId"), call["name"])
        elif call:
            self.builder.part(index, "opaque")

    def _extend(self, index: int, delta: dict[str, Any]) -> None:
        if text := delta.get("text"):
            self.builder.add_text(index, text)
        elif call := delta.get("toolUse"):
            self.builder.add_arguments(index, call["input"])
        elif thought := delta.get("reasoningContent"):
            self.builder.answer.reasoning_is_apart()
            fields = self.builder.part(index, "opaque").fields
            for name in ("text", "signature", "redactedContent"):
                if piece := thought.get(name):
                    fields[name] = fields.get(name, "") + piece
                    self.listener.on_activity(len(piece) if name == "text" else 0)


@lru_cache(maxsize=64)
def _frame_kind(raw: bytes) -> tuple[str, bool]:
    """The event's name, and whether it is a failure. Converse sends only headers that are text."""
    headers, at = {}, 0
    while at < len(raw):
        value = at + raw[at] + 4
        end = value + int.from_bytes(raw[value - 2 : value])
        headers[raw[at + 1 : value - 3]], at = raw[value:end].decode(errors="replace"), end
    failure = headers.get(b":exception-type") or headers.get(b":error-code")
    return failure or headers[b":event-type"], bool(failure)


class BedrockAdapter(HttpAdapter):
    reader = _Reader

    def __init__(self, endpoint: Endpoint, address: Address | None) -> None:
        super().__init__(endpoint, address)
        self._given_address = address
        self._signs = not (endpoint.base_url or endpoint.api_key_env or endpoint.key())
        self._ready = bool(address) and not self._signs
        self._preparing = asyncio.Lock()
        self._credentials: Any = None
        self._region = ""

    async def prepare(self, model: str) -> None:
        async with self._preparing:
            if not self._ready:
                url = await in_thread(self._look_around)
                if not self._given_address:
                    self.connect(Address(url, url.partition("//")[2]))
                self._ready = True

    async def exchange(self, request: Request, settings: Settings, builder: ResponseBuilder) -> None:
        await self.prepare(request.target.model)
        await super().exchange(request, settings, builder)

    def url(self, request: Request, settings: Settings) -> str:
        model = settings.values.get("bedrock_inference_profile") or request.target.model
        address, method = self.connection.address, "converse-stream" if request.target.endpoint.stream else "converse"
        return f"{address.url}/model/{quote(model, safe='')}/{method}?{address.query}".removesuffix("?")

    async def headers(self, url: str, body: dict[str, Any], content: bytes) -> Mapping[str, str]:
        if not self._signs:
            return {}
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest

        frozen = self._credentials.get_frozen_credentials
        stale = getattr(self._credentials, "refresh_needed", bool)()
        try:
            credentials = await in_thread(frozen) if stale else frozen()
        except Exception as error:
            raise ProviderFailure("auth", f"cannot renew the AWS credentials: {error}") from None
        signed = AWSRequest("POST", url, data=content)
        SigV4Auth(credentials, "bedrock", self._region).add_auth(signed)
        return {name.lower(): value for name, value in signed.headers.items()}

    def body(self, request: Request, settings: Settings) -> dict[str, Any]:
        model, system = request.target.model, request.system
        profile, fields = profile_of(model), dict[str, Any]()
        claude = profile.maker == "anthropic"
        choice = settings.values.get("tool_choice")
        # Converse has no choice of "none", nor of some tools only, so the others are left out.
        tools = [
            tool for tool in request.tools if (tool.name in choice if isinstance(choice, list) else choice != "none")
        ]
        messages = normalize_messages(request.messages, request.target, tool_turns=bool(tools))
        if claude:
            fields, messages = claude_thinking(model, settings, messages)
        else:  # Several take nothing else in a turn that has a tool's result.
            messages = alternating(messages, always=True)
        given = in_camel_case(settings, model, "bedrock")
        body = _translate(given, settings.cap)
        own = merged(given.get("additionalModelRequestsFields", {}), settings.extra_body)
        if fields := merged(merged(_model_fields(given, model), own), fields):
            body["additionalModelRequestFields"] = fields
        body["messages"] = turns = _turns(messages, with_status=claude or "nova" in model)
        if tools:
            specs = [schemas.function(tool, "inputSchema") for tool in tools]
            for spec in specs:
                spec.update(inputSchema={"json": spec["inputSchema"]}, description=spec["description"] or spec["name"])
            body["toolConfig"] = {"tools": [{"toolSpec": spec} for spec in specs]}
            if choice == "required" or isinstance(choice, list):
                body["toolConfig"]["toolChoice"] = {"any": {}}
        if (schema := request.output_schema) is not None:
            takes = profile.schema if claude else _TAKE_SCHEMA.search(model) and not tools
            way = settings.structured_output or ("schema" if takes else "prompt")
            if enforced := schemas.strict(schema, schemas.ANTHROPIC) if way == "schema" else None:
                structure = {"jsonSchema": {"name": "answer", "schema": json.dumps(enforced)}}
                body["outputConfig"] = {"textFormat": {"type": "json_schema", "structure": structure}}
            if not enforced or not claude:
                system = schemas.with_schema(system, schema)
        if system.strip():
            body["system"] = [{"text": system}]
        if claude or "nova" in model:
            places = {
                "cacheToolDefinitions": body["toolConfig"]["tools"] if tools and claude else None,
                "cacheInstructions": body.get("system"),
                "cacheMessages": turns[-1]["content"],
            }
            _add_cache_points(places, given, by_default=request.cache and claude)
        return body

    def _look_around(self) -> str:
        """The address. It blocks: the credential chain may read files, run a program or ask the metadata service."""
        import botocore.session
        from botocore import UNSIGNED
        from botocore.config import Config
        from botocore.exceptions import BotoCoreError, NoRegionError

        try:
            session, config = botocore.session.Session(), Config(signature_version=UNSIGNED)
            client = session.create_client("bedrock-runtime", region_of(self.endpoint), config=config)
            self._credentials = session.get_credentials() if self._signs else None
        except NoRegionError:
            advice = 'give one, such as "us-east-1", or set AWS_REGION'
            raise ProviderFailure("bad-request", f"no AWS region; {advice}") from None
        except BotoCoreError as error:
            raise ProviderFailure("auth", f"cannot set up AWS: {error}") from None
        if self._signs and self._credentials is None:
            raise ProviderFailure("auth", "no AWS credentials; set AWS_BEARER_TOKEN_BEDROCK, or run aws configure")
        self._region = client.meta.region_name
        return str(client.meta.endpoint_url).rstrip("/")


def _translate(given: Mapping[str, Any], cap: int | None) -> dict[str, Any]:
    """The settings that Converse has for every model."""
    body = {field: given[name] for name, field in _TOP_LEVEL.items() if given.get(name)}
    if isinstance(tier := body.pop("serviceTier", "auto"), dict) or tier != "auto":
        body["serviceTier"] = tier if isinstance(tier, dict) else {"type": tier}
    config = {name: given.get(name) for name in ("temperature", "topP", "stopSequences")} | {"maxTokens": cap}
    body["inferenceConfig"] = {name: value for name, value in config.items() if value is not None}
    return body


def _model_fields(given: Mapping[str, Any], model: str) -> dict[str, Any]:
    """The settings that each maker spells in its own way."""
    fields: dict[str, Any] = {}
    if "topK" in given and profile_of(model).maker == "anthropic":
        fields["top_k"] = given["topK"]
    elif "topK" in given and "nova" in model:
        fields["inferenceConfig"] = {"topK": given["topK"]}
    effort = given.get("reasoningEffort") or ("medium" if given.get("thinking") is True else None)
    for pattern, field, nearest in _TAKE_EFFORT if isinstance(effort, str) else ():
        if re.search(pattern, model):
            return {**fields, field: {"effort": effort} if field == "reasoning" else nearest.get(str(effort), effort)}
    return fields


def _add_cache_points(places: Mapping[str, list[Any] | None], given: Mapping[str, Any], *, by_default: bool) -> None:
    """`places` are the request's lists in order, each under the setting that is true, false or how long to keep it."""
    for_hour = False
    for name, blocks in reversed(list(places.items())):
        if blocks and (asked := given.get(name, given.get("cache", by_default))):
            # An earlier point may not expire before a later one.
            for_hour = for_hour or asked == "1h"
            blocks.append({"cachePoint": {"type": "default", **({"ttl": "1h"} if for_hour else {})}})


def _turns(messages: Sequence[Message], *, with_status: bool) -> list[dict[str, Any]]:
    turns: list[dict[str, Any]] = []
    documents = 0
    for role, side in by_side(messages):
        blocks = [block for each in side for block in _blocks(each, with_status)]
        files = [block["document"] for block in blocks if "document" in block]
        # Each document needs a name of its own, and text beside it.
        for file in files:
            documents += 1
            file["name"] = f"Document {documents}"
        if files and not any("text" in block for block in blocks):
            blocks.append({"text": "(see the file)"})
        turns.append({"role": role, "content": blocks})
    return turns


def _blocks(message: Message, with_status: bool) -> Iterator[dict[str, Any]]:
    if message.role == "tool":
        status = {"status": "error"} if message.is_error and with_status else {}
        yield {"toolResult": {"toolUseId": message.tool_call_id, "content": [{"text": message.content}], **status}}
        return
    for file in message.attachments if message.role == "user" else ():
        kind = "document" if file.media_type == PDF else "image"
        yield {kind: {"format": file.media_type.partition("/")[2], "source": {"bytes": file.data}}}
    for part, fields in parts_of(message):
        if isinstance(part, ToolCall):
            yield {"toolUse": {"toolUseId": part.id, "name": part.name, "input": json.loads(part.arguments)}}
        elif part:
            yield {"text": part}
        elif "redactedContent" in fields:
            yield {"reasoningContent": {"redactedContent": fields["redactedContent"]}}
        elif "signature" in fields:
            # Stored runs may have the text under "content".
            thought = {"text": fields.get("text", fields.get("content", "")), "signature": fields["signature"]}
            yield {"reasoningContent": {"reasoningText": thought}}


def _usage(report: dict[str, Any]) -> Usage | None:
    counts = report.get("usage")
    read, written = count(counts, "cacheReadInputTokens"), count(counts, "cacheWriteInputTokens")
    if not counts or not (given := count(counts, "inputTokens") + read + written):
        return None
    for_hour = sum(count(each, "inputTokens") for each in counts.get("cacheDetails") or () if each.get("ttl") == "1h")
    tier = tier_of((report.get("serviceTier") or {}).get("type"))
    return Usage(given, count(counts, "outputTokens"), read, written, 0, for_hour, tier)
