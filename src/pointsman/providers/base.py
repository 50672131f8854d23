"""What network adapters share: building a reply from its stream, and resending a partly refused request."""

import os
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from pointsman.core.errors import InputError
from pointsman.core.messages import Attachment, Finish, Message, ProviderData, Reply, ToolCall, Usage
from pointsman.core.threads import in_thread
from pointsman.providers.adapter import Listener, ProviderFailure, Request
from pointsman.providers.attachments import encoded
from pointsman.providers.errors import refuses
from pointsman.providers.profiles import profile_of
from pointsman.providers.settings import Settings, settings_of

_REMEMBERED_REFUSALS = 256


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
    parts: dict[Hashable, Part] = field(default_factory=dict)
    # Set by the protocol's terminal event.
    finish: Finish | None = None
    # Only final counts: those at the start of a stream would pass for the whole bill.
    usage: Usage | None = None

    def part(self, key: Hashable, kind: Literal["text", "call", "opaque"]) -> Part:
        return self.parts.get(key) or self.parts.setdefault(key, Part(kind))

    def add_call(self, key: Hashable, call_id: Any, name: Any, arguments: str) -> Part:
        self.parts[key] = Part("call", [arguments], id=str(call_id or ""), name=str(name))
        return self.parts[key]

    def text(self) -> str:
        return "".join([chunk for part in self.parts.values() if part.kind == "text" for chunk in part.chunks])

    def reply(self) -> Reply:
        if self.finish is None:
            raise ProviderFailure("transient", "the reply ended before it was finished", billable=True)
        calls: dict[str, ToolCall] = {}
        # The order of the parts, with their opaque fields. Text and calls are in the message, so not repeated.
        layout: list[dict[str, Any]] = []
        for part in self.parts.values():
            if part.kind == "text":
                layout.append({"text": sum(map(len, part.chunks)), "fields": part.fields})
            elif part.kind == "call":
                call_id = part.id if part.id and part.id not in calls else f"call_{os.urandom(8).hex()}"
                calls[call_id] = ToolCall(call_id, part.name, "".join(part.chunks) or "{}")
                layout.append({"call": True, "fields": part.fields})
            elif part.fields:
                layout.append({"fields": part.fields})
        native = ProviderData(self.origin, layout) if any(each["fields"] for each in layout) else None
        return Reply(Message("assistant", self.text(), tuple(calls.values()), native=native), self.finish, self.usage)


def count(counts: Any, *path: str) -> int:
    """A token count that may be absent or null at any level."""
    for name in path:
        counts = counts.get(name) if isinstance(counts, dict) else None
    return int(counts) if isinstance(counts, (int, float)) and 0 < counts < 2**53 else 0


class BaseAdapter(ABC):
    """Loads attachments, and words a request more plainly if the server refuses an optional part of it."""

    def __init__(self) -> None:
        self._refused_schemas: set[tuple[str, str]] = set()

    @abstractmethod
    async def exchange(self, request: Request, settings: Settings, builder: ResponseBuilder) -> None:
        """Sends the request once, and writes what arrives into `builder`."""

    def takes(self, attachment: Attachment, request: Request) -> bool:
        return profile_of(request.target.model).images

    async def prepare(self, model: str) -> None:  # noqa: B027
        pass

    async def aclose(self) -> None:  # noqa: B027
        pass

    async def complete(self, request: Request, listener: Listener) -> Reply:
        if request.attachments:
            request = await self._with_files(request)
        while True:
            settings, builder = settings_of(request), ResponseBuilder(request.target.name, listener)
            if self._refused_schemas and _schema_key(request) in self._refused_schemas:
                settings.structured_output = "prompt"
            prompted = settings.structured_output == "prompt"
            try:
                await self.exchange(request, settings, builder)
                return builder.reply()
            except ProviderFailure as failure:
                failure.usage = failure.usage or builder.usage
                failure.billable = failure.billable or bool(builder.parts or failure.usage)
                if failure.billable:
                    raise
                if request.output_schema and not prompted and refuses(failure, "schema"):
                    if len(self._refused_schemas) >= _REMEMBERED_REFUSALS:
                        self._refused_schemas.clear()
                    self._refused_schemas.add(_schema_key(request))
                elif refuses(failure, "signature") and any(each.native for each in request.messages):
                    # A signature is bound to the turns before it, which an application may have trimmed.
                    request = replace(request, messages=[replace(each, native=None) for each in request.messages])
                else:
                    raise

    async def _with_files(self, request: Request) -> Request:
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


def _schema_key(request: Request) -> tuple[str, str]:
    return request.target.model, repr(request.output_schema)
