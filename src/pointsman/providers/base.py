"""What every network adapter does around its own protocol."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace

from pointsman.core.errors import InputError
from pointsman.core.messages import Attachment, Message, Reply
from pointsman.core.threads import in_thread
from pointsman.providers.adapter import Listener, ProviderFailure, Request
from pointsman.providers.attachments import encoded
from pointsman.providers.draft import Draft
from pointsman.providers.profiles import quirks_of
from pointsman.providers.settings import Settings, settings_of

_SCHEMA_REFUSED = re.compile(
    r"response_?format|json_?schema|output_?config\.(text)?format|text\.format|response_?(schema|mime)"
    r"|structured output|schema is too|grammar",
    re.IGNORECASE,
)
_SIGNATURE_REFUSED = re.compile(r"signature|thinking.{0,30}block|encrypted.content", re.IGNORECASE)
_REMEMBERED_REFUSALS = 256


class BaseAdapter(ABC):
    """Loads attachments, and words a request more plainly if the server refuses an optional part of it."""

    def __init__(self) -> None:
        self._refused_schemas: set[tuple[str, str]] = set()

    @abstractmethod
    async def exchange(self, request: Request, settings: Settings, draft: Draft, listener: Listener) -> None:
        """Sends the request once, and writes what arrives into `draft`."""

    @abstractmethod
    async def aclose(self) -> None: ...

    def takes(self, attachment: Attachment, request: Request) -> bool:
        return quirks_of(request.target.model).images

    async def prepare(self, model: str) -> None:  # noqa: B027
        pass

    async def complete(self, request: Request, listener: Listener) -> Reply:
        if has_attachments(request):
            request = await self._with_files(request)
        while True:
            settings, draft = settings_of(request), Draft(request.target.name)
            if self._refused_schemas and _schema_key(request) in self._refused_schemas:
                settings.structured_output = "prompt"
            prompted = settings.structured_output == "prompt"
            try:
                await self.exchange(request, settings, draft, listener)
                return draft.reply()
            except ProviderFailure as failure:
                failure.usage = failure.usage or draft.usage
                failure.billable = failure.billable or bool(draft.pieces or failure.usage)
                if failure.kind != "bad-request" or failure.billable:
                    raise
                if request.output_schema and not prompted and _SCHEMA_REFUSED.search(str(failure)):
                    if len(self._refused_schemas) >= _REMEMBERED_REFUSALS:
                        self._refused_schemas.clear()
                    self._refused_schemas.add(_schema_key(request))
                elif _SIGNATURE_REFUSED.search(str(failure)) and any(each.native for each in request.messages):
                    # A signature is bound to the turns before it, which an application may have trimmed.
                    request = replace(request, messages=[replace(each, native=None) for each in request.messages])
                else:
                    raise

    async def _with_files(self, request: Request) -> Request:
        for message in request.messages:
            for attachment in message.attachments:
                if not self.takes(attachment, request):
                    raise ProviderFailure(
                        "unavailable", f"{request.target.name} cannot take {attachment.name} ({attachment.media_type})"
                    )
        try:
            return replace(request, messages=await in_thread(_loaded, request.messages))
        except (OSError, InputError) as error:
            raise ProviderFailure("bad-request", f"cannot read an attachment: {error}") from None


def has_attachments(request: Request) -> bool:
    return any(message.attachments for message in request.messages)


def data_url(attachment: Attachment) -> str:
    return f"data:{attachment.media_type};base64,{attachment.data}"


def _loaded(messages: Sequence[Message]) -> list[Message]:
    return [
        replace(message, attachments=tuple(replace(each, data=encoded(each)) for each in message.attachments))
        for message in messages
    ]


def _schema_key(request: Request) -> tuple[str, str]:
    return request.target.model, repr(request.output_schema)
