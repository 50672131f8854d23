"""What network adapters share: building a reply from its stream, and resending a partly refused request."""

import json
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from pointsman.core.errors import InputError
from pointsman.core.messages import Attachment, Finish, Message, ProviderData, Reply, ToolCall, Usage
from pointsman.core.threads import in_thread
from pointsman.providers.adapter import Listener, ProviderFailure, Request
from pointsman.providers.attachments import encoded
from pointsman.providers.history import without_tool_files
from pointsman.providers.inline_reasoning import AnswerStream
from pointsman.providers.profiles import profile_of
from pointsman.providers.refusals import Refusals, adapted, candidates
from pointsman.providers.settings import Settings


@dataclass(slots=True)
class Part:
    """Text, a tool call or reasoning. `fields` is what only the model that wrote it can read."""

    kind: Literal["text", "call", "opaque"]
    chunks: list[str] = field(default_factory=list)
    fields: dict[str, Any] = field(default_factory=dict)
    id: str = ""
    name: str = ""


@dataclass(slots=True)
class ResponseBuilder:
    """Accumulates a streamed reply. `origin` names the target that writes it."""

    origin: str
    listener: Listener
    answer: AnswerStream
    on_call: Callable[[Hashable, str, str, str], None] | None = None
    parts: dict[Hashable, Part] = field(default_factory=dict)
    # Set by the protocol's terminal event.
    finish: Finish | None = None
    # The server gave no reason, but the reply was whole.
    finish_assumed: bool = False
    # Only final counts: those at the start of a stream would pass for the whole bill.
    usage: Usage | None = None

    def part(self, key: Hashable, kind: Literal["text", "call", "opaque"]) -> Part:
        return self.parts.get(key) or self.parts.setdefault(key, Part(kind))

    def add_call(self, key: Hashable, call_id: Any, name: Any, arguments: str = "") -> Part:
        self.parts[key] = Part("call", [arguments] if arguments else [], id=str(call_id or ""), name=str(name))
        return self.parts[key]

    def add_text(self, key: Hashable, text: str) -> None:
        self.part(key, "text").chunks.append("" + text)
        self.answer.add(text)

    def add_arguments(self, key: Hashable, piece: str) -> None:
        """Extends a call. A piece that is empty is no sign of life, unless it is the first."""
        part = self.parts[key]
        if piece or not part.chunks:
            part.chunks.append("" + piece)
            self.listener.on_activity(len(piece))
            if self.on_call and part.kind == "call":
                self.on_call(key, part.id, part.name, piece)

    def reached(self, cap: int | None) -> bool:
        """Whether a reply that is said to be complete used its whole output cap."""
        return bool(cap and self.usage and self.usage.output_tokens >= cap and self.finish == "complete")

    def text(self) -> str:
        return "".join([chunk for part in self.parts.values() if part.kind == "text" for chunk in part.chunks])

    def reply(self) -> Reply:
        if self.finish is None:
            raise ProviderFailure("transient", "the reply ended before it was finished", billable=True)
        text = self.text()
        skipped = start = self.answer.finish(text, whole=self.finish == "complete")
        calls: dict[str, ToolCall] = {}
        # The order of the parts, with their opaque fields. Text and calls are in the message, so not repeated.
        layout: list[dict[str, Any]] = []
        for part in _without_repeats(self.parts.values()):
            if part.kind == "text":
                size = sum(map(len, part.chunks))
                layout.append({"text": max(size - skipped, 0), "fields": part.fields})
                skipped = max(skipped - size, 0)
            elif part.kind == "call":
                call_id = part.id if part.id and part.id not in calls else f"call_{os.urandom(8).hex()}"
                calls[call_id] = ToolCall(call_id, part.name, "".join(part.chunks) or "{}")
                layout.append({"call": True, "fields": part.fields})
            elif part.fields:
                layout.append({"fields": part.fields})
        native = ProviderData(self.origin, layout) if any(each["fields"] for each in layout) else None
        return Reply(Message("assistant", text[start:], tuple(calls.values()), native=native), self.finish, self.usage)


def _without_repeats(parts: Collection[Part]) -> Collection[Part]:
    """A call sent again under its id is one call. Other arguments under that id make another."""
    named = [(part.id, part.name) for part in parts if part.id]
    if len(set(named)) == len(named):
        return parts
    written = {(part.id, part.name) for part in parts if any(part.chunks)}
    kept: dict[Hashable, Part] = {}
    for position, part in enumerate(parts):
        if not part.id:
            kept[position] = part
        elif any(part.chunks) or (part.id, part.name) not in written:
            kept.setdefault((part.id, part.name, _canonical("".join(part.chunks))), part)
    return kept.values()


def _canonical(arguments: str) -> str:
    try:
        return json.dumps(json.loads(arguments), sort_keys=True)
    except (ValueError, RecursionError):
        return arguments


def reported_cost(counts: dict[str, Any]) -> float | None:
    """OpenRouter's bill. With the user's own key for the upstream, that is only its fee, and the rest is beside it."""
    upstream = (counts.get("cost_details") or {}).get("upstream_inference_cost") if counts.get("is_byok") else 0
    amounts: tuple[Any, ...] = (counts.get("cost"), upstream)
    return float(sum(amounts)) if all(isinstance(each, (int, float)) and 0 <= each < 1e6 for each in amounts) else None


def tier_of(*reported: Any) -> str | None:
    """The first service tier named, by its name in the price list."""
    tier = next((each.lower() for each in reported if isinstance(each, str) and each), None)
    return "default" if tier in ("standard", "on_demand") else tier


def count(counts: Any, *path: str) -> int:
    """A token count that may be absent or null at any level."""
    for name in path:
        counts = counts.get(name) if isinstance(counts, dict) else None
    return int(counts) if isinstance(counts, (int, float)) and 0 < counts < 2**53 else 0


class BaseAdapter(ABC):
    """Loads attachments, and words a request more plainly if the server refuses an optional part of it."""

    def __init__(self) -> None:
        self._refusals = Refusals()
        # The models here whose reasoning has been seen to end in a bare closing tag.
        self._closing_bare: set[str] = set()

    @abstractmethod
    async def exchange(self, request: Request, settings: Settings, builder: ResponseBuilder) -> None:
        """Sends the request once, and writes what arrives into `builder`."""

    def takes(self, attachment: Attachment, request: Request) -> bool:
        return profile_of(request.target.model).images

    async def prepare(self, model: str) -> None:  # noqa: B027
        pass

    async def aclose(self) -> None:  # noqa: B027
        pass

    def wording(self, request: Request, settings: Settings) -> object:
        """What would be sent, to tell whether leaving something out changes it."""
        return request, settings.values, request.output_schema and settings.structured_output

    async def complete(self, request: Request, listener: Listener) -> Reply:
        if request.attachments:
            request = await self._with_files(request)
        model, profile = request.target.model, profile_of(request.target.model)
        # These makers' servers never leave reasoning in the text.
        bare = profile.maker not in ("openai", "anthropic", "google")
        refused = known = self._refusals.of(request)
        if known and request.on_left_out:
            sent = self.wording(*adapted(request, known))
            for each in sorted(known):
                if self.wording(*adapted(request, known - {each})) != sent:
                    request.on_left_out(each)
        while True:
            expected = profile.template_opens_reasoning or model in self._closing_bare
            answer = AnswerStream(listener, bare=bare, expected=expected)
            builder = ResponseBuilder(request.target.name, listener, answer, request.on_call)
            try:
                await self.exchange(*adapted(request, refused), builder)
                reply = builder.reply()
                break
            except ProviderFailure as failure:
                failure.usage = failure.usage or builder.usage
                failure.billable = failure.billable or bool(builder.parts or failure.usage)
                if failure.billable or not (part := self._refused_part(failure, request, refused)):
                    raise
                refused = refused | {part}
                if request.on_left_out:
                    request.on_left_out(part)
        if refused is not known:
            self._refusals.remember(request, refused)
        if answer.closed_bare:
            self._closing_bare.add(model)
        elif expected and reply.message.content and reply.finish == "complete":
            self._closing_bare.discard(model)
        return reply

    def _refused_part(self, failure: ProviderFailure, request: Request, refused: frozenset[str]) -> str | None:
        """A part that the failure names, and that the request had."""
        if not (named := [part for part in candidates(failure) if part not in refused]):
            return None
        sent = self.wording(*adapted(request, refused))
        return next((part for part in named if self.wording(*adapted(request, refused | {part})) != sent), None)

    async def _with_files(self, request: Request) -> Request:
        messages = without_tool_files(request.messages, lambda each: self.takes(each, request))
        request = replace(request, messages=messages)
        for each in request.attachments:
            if not self.takes(each, request):
                refusal = f"{request.target.name} cannot take {each.name} ({each.media_type})"
                raise ProviderFailure("unavailable", refusal)
        try:
            return replace(request, messages=await in_thread(_loaded, request.messages))
        except (OSError, InputError) as error:
            raise ProviderFailure("bad-request", f"cannot read an attachment: {error}") from None


def _loaded(messages: Sequence[Message]) -> list[Message]:
    return [
        replace(message, attachments=tuple(replace(each, data=encoded(each)) for each in message.attachments))
        for message in messages
    ]
