"""Sends JSON through a maker's client, and hands back what arrives as plain dictionaries."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import suppress
from types import ModuleType
from typing import Any, Protocol

import aiohttp
import httpx2
from pydantic_core import from_json

from pointsman.core.endpoints import Endpoint
from pointsman.providers.addresses import (
    CONNECT_TIMEOUT,
    PLAIN_HEADERS,
    Address,
    headers_of,
    idle_seconds,
    may_use_proxy,
)
from pointsman.providers.contract import ProviderFailure
from pointsman.providers.failures import causes_of, classify, lost
from pointsman.providers.tls import tls_context

MAX_REPLY_BYTES = 256 * 2**20
# `pool` covers the name look-up.
_TIMEOUT = httpx2.Timeout(None, connect=CONNECT_TIMEOUT, pool=CONNECT_TIMEOUT)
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
    """`sdk` is the `openai` or `anthropic` module, and `client` its async client's class."""

    def __init__(self, sdk: ModuleType, client: Callable[..., Any], endpoint: Endpoint, address: Address) -> None:
        self._address = address
        self._status_error = sdk.APIStatusError
        self._headers = {**PLAIN_HEADERS, **headers_of(endpoint)}
        self._drops_connections = False
        self._ambient = endpoint.provider == sdk.__name__ and not endpoint.base_url
        http = sdk.DefaultAioHttpClient(
            # To aiohttp, 0 is no limit.
            limits=httpx2.Limits(max_connections=0, keepalive_expiry=idle_seconds(address)),
            follow_redirects=False,
            verify=tls_context(address),
            trust_env=may_use_proxy(endpoint, address),
            event_hooks={"request": [self._set_headers]},
        )
        # The placeholder stops the client from looking for a key. `_set_headers` removes it.
        self._client = client(api_key="unused", base_url=address.url, http_client=http, max_retries=0, timeout=_TIMEOUT)

    async def post(
        self, path: str, body: dict[str, Any], headers: Mapping[str, str], reader: Reader, *, attachments: bool
    ) -> None:
        try:
            content = json.dumps(body, ensure_ascii=False, allow_nan=False).encode(errors="replace")
        except (TypeError, ValueError) as error:
            raise ProviderFailure("bad-request", f"a setting cannot be sent as JSON: {error}") from None
        if self._address.query:
            path = f"{path}?{self._address.query}"
        try:
            response = await self._send(path, content, headers)
        except self._status_error as error:
            refusal = error.response
            raise classify(refusal.status_code, refusal.content, refusal.headers, attachments=attachments) from None
        except Exception as error:
            raise lost(error, self._address.host, _NEVER_SENT) from None
        if response.headers.get("server") == "llama.cpp":
            # It closes the connection just after each stream, without saying that it will.
            self._drops_connections = True
            self._headers["connection"] = "close"
        try:
            await self._read(response.aiter_bytes(), reader)
        finally:
            await response.aclose()

    async def aclose(self) -> None:
        await self._client.close()

    async def _send(self, path: str, content: bytes, headers: Mapping[str, str], spare: int = _STALE_TRIES) -> Any:
        """Takes another connection if the server had closed this one. It never saw the request, so this is no retry."""
        try:
            options = {"headers": headers}
            return await self._client.post(path, content=content, cast_to=httpx2.Response, stream=True, options=options)
        except Exception as error:
            stale = _DROPPED if self._drops_connections else aiohttp.ClientConnectionResetError
            if not spare or not any(isinstance(cause, stale) for cause in causes_of(error)):
                raise
        return await self._send(path, content, headers, spare - 1)

    async def _set_headers(self, request: httpx2.Request) -> None:
        """The clients add headers from the environment even when given a key. Only the maker's address gets them."""
        if self._ambient:
            if request.headers.get("authorization") == "Bearer unused":
                del request.headers["authorization"]
            request.headers.update(self._headers)
        else:
            version = request.headers.get("anthropic-version") if request.url.path.endswith("/messages") else None
            request.headers = httpx2.Headers(
                {"anthropic-version": version, **self._headers} if version else self._headers
            )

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
    """Splits server-sent events. Servers ignore `stream` in both directions, so the first byte tells the form.

    The clients' own decoder costs as much CPU as the rest of a call, and cannot read a body that is not a stream.
    """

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
