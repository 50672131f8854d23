"""Sends JSON, and hands back what arrives as plain dictionaries."""

import asyncio
import json
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from io import BytesIO
from typing import Any, Protocol

import aiohttp
from pydantic_core import from_json

from pointsman.core.endpoints import Endpoint
from pointsman.providers.adapter import ProviderFailure
from pointsman.providers.addresses import (
    CONNECT_TIMEOUT,
    PLAIN_HEADERS,
    Address,
    ambient_headers,
    headers_of,
    idle_seconds,
    proxy_of,
)
from pointsman.providers.failures import causes_of, classify, lost
from pointsman.providers.tls import tls_context

MAX_REPLY_BYTES = 256 * 2**20
_DRAIN_SECONDS = 0.1
_STALE_TRIES = 8
_DROPPED = (aiohttp.ServerDisconnectedError, ConnectionResetError)
_NEVER_SENT = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError)


class Reader(Protocol):
    def event(self, event: dict[str, Any]) -> bool | None:
        """Takes one event of a stream. True if it was the last."""

    def whole(self, body: dict[str, Any]) -> None:
        """Takes a reply that was not streamed."""


class Transport:
    def __init__(self, endpoint: Endpoint, address: Address) -> None:
        self._address = address
        self._headers = {**PLAIN_HEADERS, **ambient_headers(endpoint), **headers_of(endpoint)}
        self._drops_connections = False
        # aiohttp's own `trust_env` would also send credentials from netrc.
        proxy = proxy_of(endpoint, address)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=idle_seconds(address), ssl=tls_context(address)),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=None, connect=CONNECT_TIMEOUT),
            proxy=proxy,
        )

    async def post(
        self, path: str, body: dict[str, Any], headers: Mapping[str, str], reader: Reader, *, attachments: bool
    ) -> None:
        try:
            content = json.dumps(body, ensure_ascii=False, allow_nan=False).encode(errors="replace")
        except (TypeError, ValueError) as error:
            raise ProviderFailure("bad-request", f"a setting cannot be sent as JSON: {error}") from None
        address = self._address
        url = f"{address.url}{path}?{address.query}" if address.query else address.url + path
        try:
            response = await self._send(url, content, headers)
            refusal = None if response.status < 300 else await response.read()
        except Exception as error:
            raise lost(error, address.host, _NEVER_SENT) from None
        if refusal is not None:
            raise classify(response.status, refusal, response.headers, attachments=attachments)
        if response.headers.get("server") == "llama.cpp":
            # It closes the connection just after each stream, without saying that it will.
            self._drops_connections = True
            self._headers["connection"] = "close"
        async with response:
            await self._read(response.content.iter_any(), reader)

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
        events = _Events(reader)
        while not events.ended:
            try:
                chunk = await anext(chunks, None)
            except Exception as error:
                raise lost(error, self._address.host, _NEVER_SENT) from None
            if chunk is None:
                events.close()
                return
            events.feed(chunk)
        # A connection is reused only once its body has been read to the end, which a server may never send.
        with suppress(Exception):
            async with asyncio.timeout(_DRAIN_SECONDS):
                async for _ in chunks:
                    pass


class _Events:
    """Splits server-sent events. Servers ignore `stream` in both directions, so the first byte tells the form."""

    def __init__(self, reader: Reader) -> None:
        self.ended = False
        self._reader = reader
        self._pending = bytearray()
        self._data: list[bytes] = []
        self._first = b""
        self._size = 0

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
        data, take = self._data, self._reader.event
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
            self._reader.whole(from_json(self._pending))
        elif self._first == b"<":
            raise ProviderFailure("transient", "the server sent a web page, not a model's reply; check base_url")
        else:
            self.feed(b"\n\n")
