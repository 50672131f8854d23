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
from pointsman.providers.profiles import profile_of
from pointsman.providers.settings import Settings, camel_case, claude_thinking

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
_CACHE_POINT = {"cachePoint": {"type": "default"}}
_TOP_LEVEL = frozenset(
    {"guardrailConfig", "performanceConfig", "requestMetadata", "promptVariables", "serviceTier"}
    | {"additionalModelResponseFieldPaths"}
)
# Besides Claude: the models that take a schema, and those that take an effort.
_TAKE_SCHEMA = re.compile(r"qwen3|gemma|glm|kimi|minimax|nemotron|mistral-large-3|ministral|magistral|ergo")
_TAKE_EFFORT = re.compile(r"gpt-oss|glm|deepseek\.v3")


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
        messages = normalize_messages(request.messages, request.target, tool_turns=bool(request.tools))
        if claude:
            fields, messages = claude_thinking(model, settings, messages)
        else:  # Several take nothing else in a turn that has a tool's result.
            messages = alternating(messages, always=True)
        body = _translate(settings, model, fields)
        body["messages"] = turns = _turns(messages, with_status=claude or "nova" in model)
        if request.tools:
            specs = [schemas.function(tool, "inputSchema") for tool in request.tools]
            for spec in specs:
                spec.update(inputSchema={"json": spec["inputSchema"]}, description=spec["description"] or spec["name"])
            body["toolConfig"] = {"tools": [{"toolSpec": spec} for spec in specs]}
            if settings.values.get("tool_choice") == "required":
                body["toolConfig"]["toolChoice"] = {"any": {}}
        if (schema := request.output_schema) is not None:
            takes = profile.schema if claude else _TAKE_SCHEMA.search(model) and not request.tools
            way = settings.structured_output or ("schema" if takes else "prompt")
            if enforced := schemas.strict(schema, schemas.ANTHROPIC) if way == "schema" else None:
                structure = {"jsonSchema": {"name": "answer", "schema": json.dumps(enforced)}}
                body["outputConfig"] = {"textFormat": {"type": "json_schema", "structure": structure}}
            if not enforced or not claude:
                system = schemas.with_schema(system, schema)
        cache = [_CACHE_POINT] if request.cache and claude else []
        if system.strip():
            body["system"] = [{"text": system}, *cache]
        turns[-1]["content"] += cache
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
        return str(client.meta.endpoint_url)


def _translate(settings: Settings, model: str, fields: dict[str, Any]) -> dict[str, Any]:
    """The settings that Converse has. It takes a model's own `fields` in one place."""
    given = {camel_case(name.removeprefix("bedrock_")): value for name, value in settings.values.items()}
    given.setdefault("performanceConfig", given.get("performanceConfiguration"))
    body = {name: given[name] for name in _TOP_LEVEL if given.get(name)}
    if isinstance(tier := body.pop("serviceTier", "auto"), dict) or tier != "auto":
        body["serviceTier"] = tier if isinstance(tier, dict) else {"type": tier}
    stop = given.get("stop") or given.get("stopSequences")
    config = {name: given.get(name) for name in ("temperature", "topP")}
    config |= {"maxTokens": settings.cap, "stopSequences": [stop] if isinstance(stop, str) else stop}
    body["inferenceConfig"] = {name: value for name, value in config.items() if value is not None}
    if "topK" in given and profile_of(model).maker == "anthropic":
        fields["top_k"] = given["topK"]
    if (effort := given.get("reasoningEffort")) and _TAKE_EFFORT.search(model):
        fields["reasoning_effort"] = effort
    elif effort and "qwen3" in model:
        fields["reasoning_config"] = effort
    elif effort and re.search(r"openai\.|xai\.", model):
        fields["reasoning"] = {"effort": effort}
    if fields := {**given.get("additionalModelRequestsFields", {}), **settings.extra_body, **fields}:
        body["additionalModelRequestFields"] = fields
    return body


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
