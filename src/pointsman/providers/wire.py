"""The adapter for protocols that are spoken directly, as JSON and server-sent events."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

from pointsman.providers.adapter import Listener, ProviderFailure, Request
from pointsman.providers.base import BaseAdapter, has_attachments
from pointsman.providers.draft import Draft
from pointsman.providers.settings import Settings
from pointsman.providers.transport import Reader, Transport


class WireAdapter(BaseAdapter):
    def __init__(self, transport: Transport, reader: Callable[[Draft, Listener], Reader]) -> None:
        super().__init__()
        self._transport = transport
        self._reader = reader

    @abstractmethod
    def path(self, model: str) -> str: ...

    @abstractmethod
    def body(self, request: Request, settings: Settings) -> dict[str, Any]: ...

    def headers(self, body: dict[str, Any]) -> Mapping[str, str]:
        return {}

    async def exchange(self, request: Request, settings: Settings, draft: Draft, listener: Listener) -> None:
        path, body = self.path(request.target.model), self.body(request, settings)
        reader = self._reader(draft, listener)
        try:
            await self._transport.post(path, body, self.headers(body), reader, attachments=has_attachments(request))
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            # Broken JSON, or JSON of another shape than the protocol's.
            raise ProviderFailure("transient", f"the reply is malformed: {error!r:.200}", billable=True) from None

    async def aclose(self) -> None:
        await self._transport.aclose()
