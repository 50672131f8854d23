"""The base of the adapters that speak their protocol directly, as JSON and server-sent events over aiohttp."""

import asyncio
import json
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from io import BytesIO
from typing import Any

import aiohttp
from pydantic_core import from_json

from pointsman.core.endpoints import Endpoint, WireProtocol
from pointsman.providers import addresses
from pointsman.providers.adapter import ProviderFailure, Request
from pointsman.providers.addresses import Address
from pointsman.providers.base import BaseAdapter, ResponseBuilder
from pointsman.providers.errors import causes_of, classify, network_failure
from pointsman.providers.servers import server_profile
from pointsman.providers.settings import Settings

MAX_REPLY_BYTES = 256 * 2**20
_DRAIN_SECONDS = 0.1
_STALE_TRIES = 8
_DROPPED = (aiohttp.ServerDisconnectedError, ConnectionResetError)
_NEVER_SENT = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError)


class Reader(ABC):
    """Parses one response. Servers ignore `stream` in both directions, so the first byte tells the form."""

    def __init__(self, builder: ResponseBuilder) -> None:
        self.builder = builder
        self.listener = builder.listener
        self.ended = False
        self._pending = bytearray()
        self._data: list[bytes] = []
        self._first = b""
        self._size = 0

    @abstractmethod
    def event(self, event: dict[str, Any]) -> bool | None:
        """Takes one server-sent event. True if it was the last."""

    @abstractmethod
    def whole(self, body: dict[str, Any]) -> None:
        """Takes a reply that was not streamed."""

    def feed(self, chunk: bytes) -> None:
        self._size += len(chunk)
        if self._size > MAX_REPLY_BYTES:
            raise ProviderFailure("transient", f"the reply is larger than {MAX_REPLY_BYTES >> 20} MiB", billable=True)
        self._first = self._first or chunk.lstrip()[:1]
        self._pending += chunk
        if self._first == b"{" or b"\n" not in chunk:
            return
        *lines, rest = bytes(self._pending).split(b"\n")
        self._pending[:] = rest
        data, take = self._data, self.event
        for line in lines:
            if line[:5] == b"data:":
                data.append(line[5:])
            elif data and (not line or line == b"\r"):
                payload = b"\n".join(data).strip()
                data.clear()
                if payload == b"[DONE]" or (payload and take(from_json(payload))):
                    self.ended = True
                    return

    def close(self) -> None:
        if self._first == b"{":
            self.whole(from_json(self._pending))
        elif self._first == b"<":
            raise ProviderFailure("transient", "the server sent a web page, not a model's reply; check base_url")
        else:
            self.feed(b"\n\n")


class HttpAdapter(BaseAdapter):
    """A protocol gives its path, the body of a request and a `Reader` for the response."""

    reader: type[Reader]
    protocol: WireProtocol

    def __init__(self, endpoint: Endpoint, address: Address) -> None:
        super().__init__()
        self.provider = endpoint.provider
        self.address = address
        self._headers = addresses.PLAIN_HEADERS | addresses.ambient_headers(endpoint) | addresses.headers_of(endpoint)
        self._drops_connections = False
        # aiohttp's own `trust_env` would also send credentials from netrc.
        proxy = addresses.proxy_of(endpoint, address)
        tls = addresses.tls_context(address)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=addresses.idle_seconds(address), ssl=tls),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=None, connect=addresses.CONNECT_TIMEOUT),
            proxy=proxy,
        )

    def url(self, request: Request, settings: Settings) -> str:
        return addresses.url_of(request.target.endpoint, self.address, self.protocol, request.target.model)

    @abstractmethod
    def body(self, request: Request, settings: Settings) -> dict[str, Any]: ...

    def headers(self, body: dict[str, Any]) -> Mapping[str, str]:
        return {}

    async def exchange(self, request: Request, settings: Settings, builder: ResponseBuilder) -> None:
        address, body = self.address, self.body(request, settings)
        try:
            content = json.dumps(body, ensure_ascii=False, allow_nan=False).encode(errors="replace")
        except (TypeError, ValueError) as error:
            raise ProviderFailure("bad-request", f"a setting cannot be sent as JSON: {error}") from None
        url = self.url(request, settings)
        try:
            response = await self._send(url, content, self.headers(body))
            refusal = None if response.status < 300 else await response.read()
        except Exception as error:
            raise network_failure(error, address.host, _NEVER_SENT) from None
        if refusal is not None:
            raise classify(response.status, refusal, response.headers, attachments=bool(request.attachments))
        if server_profile(response.headers.get("server", "")).drops_connections:
            self._drops_connections = True
            self._headers["connection"] = "close"
        try:
            async with response:
                await self._read(response.content.iter_any(), self.reader(builder))
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            # Broken JSON, or JSON of another shape than the protocol's.
            raise ProviderFailure("transient", f"the reply is malformed: {error!r:.200}", billable=True) from None

    async def aclose(self) -> None:
        await self._session.close()

    async def _send(
        self, url: str, content: bytes, headers: Mapping[str, str], spare: int = _STALE_TRIES
    ) -> aiohttp.ClientResponse:
        """Takes another connection if the server had closed this one. It never saw the request, so this is no retry."""
        try:
            # aiohttp warns of a large body unless it can send it in pieces.
            data = BytesIO(content) if len(content) > 2**20 else content
            return await self._session.post(url, data=data, headers={**headers, **self._headers}, allow_redirects=False)
        except Exception as error:
            stale = _DROPPED if self._drops_connections else aiohttp.ClientConnectionResetError
            if not spare or not any(isinstance(cause, stale) for cause in causes_of(error)):
                raise
        return await self._send(url, content, headers, spare - 1)

    async def _read(self, chunks: AsyncIterator[bytes], reader: Reader) -> None:
        while not reader.ended:
            try:
                chunk = await anext(chunks, None)
            except Exception as error:
                raise network_failure(error, self.address.host, _NEVER_SENT) from None
            if chunk is None:
                reader.close()
                return
            reader.feed(chunk)
        # A connection is reused only once its body has been read to the end, which a server may never send.
        with suppress(Exception):
            async with asyncio.timeout(_DRAIN_SECONDS):
                async for _ in chunks:
                    pass
