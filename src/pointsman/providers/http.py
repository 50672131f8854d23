"""The base of the adapters that speak their protocol directly, as JSON and server-sent events over aiohttp."""

import asyncio
import json
from abc import ABC, abstractmethod
from codecs import BOM_UTF8
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from typing import Any

from pydantic_core import from_json

from pointsman.core.endpoints import Endpoint, WireProtocol
from pointsman.providers.adapter import ProviderFailure, Request
from pointsman.providers.addresses import Address, url_of
from pointsman.providers.base import BaseAdapter, ResponseBuilder
from pointsman.providers.connection import Connection
from pointsman.providers.errors import blames_path, classify
from pointsman.providers.settings import Settings

MAX_REPLY_BYTES = 256 * 2**20
_DRAIN_SECONDS = 0.1


class Reader(ABC):
    """Parses one response. Servers ignore `stream` in both directions, so the first byte tells the form."""

    def __init__(self, builder: ResponseBuilder) -> None:
        self.builder = builder
        self.listener = builder.listener
        self.ended = False
        self.pending = bytearray()
        self._data: list[bytes] = []
        self._first = b""
        self._size = self._searched = 0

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
        self.pending += chunk
        if not self._first:
            if BOM_UTF8.startswith(self.pending):
                return
            self.pending[:] = self.pending.removeprefix(BOM_UTF8).lstrip()
            self._first = bytes(self.pending[:1])
        if self._first not in (b"{", b"<"):
            self.take()

    def take(self) -> None:
        """Takes the whole events out of `pending`."""
        if self.pending.find(b"\n", self._searched) < 0:
            self._searched = len(self.pending)
            return
        *lines, rest = bytes(self.pending).split(b"\n")
        self.pending[:], self._searched = rest, len(rest)
        data, take = self._data, self.event
        for line in lines:
            if line and line != b"\r":
                if line[:5] == b"data:":
                    data.append(line[5:])
            elif data:
                payload = b"\n".join(data).strip()
                data.clear()
                if payload == b"[DONE]" or (payload and take(from_json(payload, cache_strings="keys"))):
                    self.ended = True
                    self.end()
                    return

    def take_last(self) -> None:
        """The last event may lack its blank line."""
        self.feed(b"\n\n")

    def end(self) -> None:  # noqa: B027
        """The server has said that the stream is over."""

    def close(self) -> None:
        if self._first == b"{":
            self.whole(from_json(self.pending))
        elif self._first == b"<":
            raise ProviderFailure("transient", "the server sent a web page, not a model's reply; check base_url")
        else:
            self.take_last()


class HttpAdapter(BaseAdapter):
    """A protocol gives the address and body of a request, and a `Reader` for the response."""

    reader: type[Reader]
    protocol: WireProtocol
    connection: Connection

    def __init__(self, endpoint: Endpoint, address: Address | None) -> None:
        super().__init__()
        self.endpoint = endpoint
        if address:
            self.connect(address)

    def connect(self, address: Address) -> None:
        self.connection = Connection(self.endpoint, address)

    def url(self, request: Request, settings: Settings) -> str:
        return url_of(self.endpoint, self.connection.address, self.protocol, request.target.model)

    @abstractmethod
    def body(self, request: Request, settings: Settings) -> dict[str, Any]: ...

    async def headers(self, url: str, body: dict[str, Any], content: bytes) -> Mapping[str, str]:
        return {}

    def wording(self, request: Request, settings: Settings) -> object:
        return self.url(request, settings), self.body(request, settings)

    async def exchange(self, request: Request, settings: Settings, builder: ResponseBuilder) -> None:
        connection, url, body = self.connection, self.url(request, settings), self.body(request, settings)
        try:
            content = json.dumps(body, ensure_ascii=False, allow_nan=False).encode(errors="replace")
        except (TypeError, ValueError) as error:
            raise ProviderFailure("bad-request", f"a setting cannot be sent as JSON: {error}") from None
        response = await connection.send(url, content, {**await self.headers(url, body, content), **connection.headers})
        if response.status >= 300:
            refusal = await connection.read_start(response)
            failure = classify(response.status, refusal, response.headers, attachments=bool(request.attachments))
            raise self._with_hint(failure)
        try:
            async with response:
                await self._read(response.content.iter_any(), self.reader(builder))
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            # Broken JSON, or JSON of another shape than the protocol's.
            raise ProviderFailure("transient", f"the reply is malformed: {error!r:.200}", billable=True) from None
        except ProviderFailure as failure:
            raise self._with_hint(failure) from None

    async def aclose(self) -> None:
        if hasattr(self, "connection"):
            await self.connection.aclose()

    def _with_hint(self, failure: ProviderFailure) -> ProviderFailure:
        """The hint comes first, as a long error is cut. The path is not quoted, since it may hold a secret."""
        if blames_path(failure):
            speaks_openai = getattr(self, "protocol", None) in ("chat", "responses")
            lacks_version = speaks_openai and not self.connection.address.url.endswith("/v1")
            advice = "it usually ends in /v1" if lacks_version else "the server may speak another protocol"
            failure.args = (f"{self.connection.address.host} has no such path; check base_url: {advice} ({failure})",)
        return failure

    async def _read(self, chunks: AsyncIterator[bytes], reader: Reader) -> None:
        while not reader.ended:
            try:
                chunk = await anext(chunks, None)
            except Exception as error:
                raise self.connection.failure(error) from None
            if chunk is None:
                reader.close()
                return
            reader.feed(chunk)
        # A connection is reused only once its body has been read to the end, which a server may never send.
        with suppress(Exception):
            async with asyncio.timeout(_DRAIN_SECONDS):
                async for _ in chunks:
                    pass
