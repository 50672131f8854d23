"""An attempt that sends the client's own bytes, and streams the reply's bytes back.

Once content has begun, an event is parsed only if a search of the bytes shows that it may hold usage or an ending.
"""

import asyncio
import json
import math
import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import aiohttp
import msgspec
from multidict import CIMultiDict

from pointsman.core.messages import Message, Reply
from pointsman.gateway.delivery import Answer, Delivery
from pointsman.gateway.protocols.base import USAGE_MARK, Json, Protocol, Tally, event_bytes
from pointsman.providers.adapter import Listener, ProviderFailure
from pointsman.providers.connection import Connection
from pointsman.providers.errors import classify
from pointsman.providers.http import MAX_REPLY_BYTES

# They describe one connection, or bytes that aiohttp has decoded.
HOP_HEADERS = frozenset(
    {"connection", "keep-alive", "transfer-encoding", "te", "trailer", "upgrade", "expect", "host"}
    | {"content-length", "content-encoding", "accept-encoding", "proxy-authorization", "proxy-connection"}
)
# These speak of the provider's own address.
_KEPT_BACK = HOP_HEADERS | {"set-cookie", "alt-svc", "strict-transport-security", "access-control-allow-origin"}
_BLANK_LINE = re.compile(rb"\n\r?\n")
_DONE = re.compile(rb"data: ?\[DONE\]")
_WRITTEN = re.compile(
    rb'"(?:content|text|delta|thinking|partial_json|arguments|reasoning\w*)":\s*"((?:[^"\\]++|\\.)*+)'
)
_NULL_USAGE = re.compile(rb', ?"usage": ?null')
_UNCOUNTED_BYTES = 2**16
_DRAIN_SECONDS = 0.1
_HOLD_SECONDS = 2
_NO_TEXT = Message("assistant", "")
_MISSHAPEN = (TypeError, LookupError, AttributeError)


def reply_headers(response: aiohttp.ClientResponse) -> CIMultiDict[str]:
    return CIMultiDict([(name, value) for name, value in response.headers.items() if name.lower() not in _KEPT_BACK])


class Relay:
    """Reads one response. With `hides_usage`, the gateway asked for the usage and the client did not."""

    def __init__(
        self,
        protocol: Protocol,
        delivery: Delivery,
        listener: Listener,
        redact: Callable[[str], str],
        *,
        hides_usage: bool,
        has_backup: bool,
    ) -> None:
        self.tally = Tally()
        self._protocol = protocol
        self._delivery = delivery
        self._listener = listener
        self._redact = redact
        self._hides_usage = hides_usage
        self._has_content = False
        # With no model to take over, keep-alives matter more than a retry does.
        self._hold_until = math.inf if has_backup else time.monotonic() + _HOLD_SECONDS
        # What the model wrote is measured only if the usage never comes, or to keep this short.
        self._uncounted = bytearray()

    async def run(self, connection: Connection, response: aiohttp.ClientResponse, added: Mapping[str, str]) -> Reply:
        status, headers = response.status, reply_headers(response)
        try:
            async with response:
                if status >= 300:
                    body = await connection.read_start(response)
                    # A client would follow a redirect with its key.
                    self._delivery.ending = Answer(status, headers, self._without_keys(body)) if status >= 400 else None
                    raise classify(status, body, response.headers)
                headers.update(added)
                await self._read_reply(connection, response, headers)
        except ProviderFailure as failure:
            failure.usage = self.tally.usage
            failure.billable = failure.billable or self._has_content or bool(self.tally.early_usage or failure.usage)
            raise
        finally:
            if self.tally.usage is None:
                self._count_written()
        return Reply(_NO_TEXT, self.tally.finish or "complete", self.tally.usage)

    async def _read_reply(
        self, connection: Connection, response: aiohttp.ClientResponse, headers: Mapping[str, str]
    ) -> None:
        first = b""
        while not first.strip() and (chunk := await _read(connection, response)):
            first += chunk
        if (start := first[:1024].removeprefix(b"\xef\xbb\xbf").lstrip()[:1]) == b"<":
            raise ProviderFailure("transient", "the server sent a web page, not a model's reply; check base_url")
        if start == b"{":
            self._take_whole(Answer(response.status, headers, await self._read_rest(connection, response, first)))
        else:
            await self._stream(connection, response, headers, first)

    def _take_whole(self, answer: Answer) -> None:
        if (reply := _parsed(answer.body)) is None:
            raise ProviderFailure("transient", "the reply is not valid JSON", billable=True)
        with suppress(*_MISSHAPEN):
            self._protocol.tally_whole(reply, self.tally)
        if error := self.tally.error or (reply if _is_error(reply) else None):
            self._delivery.ending = answer._replace(body=self._without_keys(answer.body))
            raise classify(None, error)
        self._delivery.ending = answer
        if self.tally.usage is None:
            self._uncounted += answer.body

    async def _stream(
        self, connection: Connection, response: aiohttp.ClientResponse, headers: Mapping[str, str], chunk: bytes
    ) -> None:
        tally, delivery = self.tally, self._delivery
        partial, held = bytearray(), bytearray()
        while True:
            searched = max(len(partial) - 2, 0)
            partial += chunk
            ended = not chunk or response.content.at_eof()
            # Only whole events go on, so that an error can follow whatever the client has.
            cut = _end_of_events(partial, searched)
            if ended and partial[cut:].strip() and (_DONE.search(partial, cut) or _event_in(bytes(partial[cut:]))):
                partial += b"\n\n"
                cut = len(partial)
            if cut:
                held += self._take_events(bytes(partial[:cut]))
                del partial[:cut]
            if tally.error:
                delivery.ending = Answer(response.status, headers, self._without_keys(bytes(held)))
                raise classify(None, tally.error)
            if tally.closed or (ended and tally.finish):
                delivery.ending = Answer(response.status, headers, bytes(held))
                return await _drain(response)
            if held and (self._has_content or time.monotonic() > self._hold_until):
                self._listener.on_activity()
                await delivery.write(response.status, headers, bytes(held))
                held.clear()
            if ended:
                raise ProviderFailure("transient", "the reply ended before it was finished", billable=True)
            _check_size(len(partial) + len(held))
            try:
                chunk = await _read(connection, response)
            except ProviderFailure:
                if not tally.finish or self._protocol.name != "chat":
                    raise
                chunk = b""  # Past the finish reason, only the usage can be lost.

    def _take_events(self, events: bytes) -> bytes:
        """Notes what whole events say, and gives them as the client should see them."""
        protocol, tally, early = self._protocol, self.tally, self.tally.early_usage
        start = 0
        while not self._has_content and (found := _BLANK_LINE.search(events, start)):
            if event := _event_in(events[start : found.end()]):
                if event.get("type") not in ("ping", "keepalive"):
                    self._listener.on_activity()
                with suppress(*_MISSHAPEN):
                    self._has_content = protocol.has_content(event)
            elif event is None and not _DONE.search(events, start, found.end()):
                raise ProviderFailure("transient", "the reply is malformed", billable=True)
            start = found.end()
        spans = {_span_at(events, found.start()) for mark in protocol.marks for found in mark.finditer(events)}
        for start, end in sorted(spans):
            if event := _event_in(events[start:end]):
                with suppress(*_MISSHAPEN):
                    protocol.tally_event(event, tally)
                tally.error = tally.error or (event if _is_error(event) else None)
        if protocol.name == "chat" and events[-64:].rstrip().endswith((b"data: [DONE]", b"data:[DONE]")):
            tally.closed = True
        if (counted := tally.usage or tally.early_usage) and counted is not early:
            self._listener.on_usage(counted)
        if tally.usage is None:
            self._uncounted += events
            if len(self._uncounted) > _UNCOUNTED_BYTES:
                self._count_written()
        return _without_usage(events, spans) if self._hides_usage else events

    def _count_written(self) -> None:
        if self._uncounted:
            self._listener.on_activity(sum(map(len, _WRITTEN.findall(self._uncounted))))
            self._uncounted.clear()

    async def _read_rest(self, connection: Connection, response: aiohttp.ClientResponse, first: bytes) -> bytes:
        body = bytearray(first)
        while not response.content.at_eof():
            body += await _read(connection, response)
            _check_size(len(body))
        return bytes(body)

    def _without_keys(self, error: bytes) -> bytes:
        return self._redact(error.decode(errors="surrogateescape")).encode(errors="surrogateescape")


async def _read(connection: Connection, response: aiohttp.ClientResponse) -> bytes:
    try:
        return await response.content.readany()
    except Exception as error:
        raise connection.failure(error) from None


async def _drain(response: aiohttp.ClientResponse) -> None:
    """A connection is reused only once its body has been read to the end, which a server may never send."""
    if not response.content.at_eof():
        with suppress(Exception):
            async with asyncio.timeout(_DRAIN_SECONDS):
                await response.content.read()


def _check_size(size: int) -> None:
    if size > MAX_REPLY_BYTES:
        raise ProviderFailure("transient", f"the reply is larger than {MAX_REPLY_BYTES >> 20} MiB", billable=True)


def _end_of_events(data: bytes | bytearray, start: int = 0, end: int | None = None) -> int:
    """Where the last whole event ends, or 0."""
    plain = data.rfind(b"\n\n", start, end)
    with_return = data.rfind(b"\n\r\n", max(plain, start), end)
    return with_return + 3 if with_return >= 0 else plain + 2 if plain >= 0 else 0


def _span_at(events: bytes, position: int) -> tuple[int, int]:
    after = _BLANK_LINE.search(events, position)
    return _end_of_events(events, 0, position), after.end() if after else len(events)


def _event_in(block: bytes) -> Json | None:
    """The event's data: empty if it has none, as a comment does, and None if that is not a JSON object."""
    data = b"\n".join([line[5:] for line in block.splitlines() if line[:5] == b"data:"])
    return _parsed(data) if data.strip() else {}


def _parsed(data: bytes) -> Json | None:
    found: Any = None
    try:
        found = msgspec.json.decode(data)
    except (ValueError, RecursionError):
        with suppress(ValueError, RecursionError):
            found = json.loads(data.decode("utf-8-sig", errors="replace"))  # Slower, and less strict.
    return found if isinstance(found, dict) else None


def _is_error(event: Json) -> bool:
    return (
        bool(event.get("error")) or event.get("type") in ("error", "response.error") or event.get("object") == "error"
    )


def _without_usage(events: bytes, spans: set[tuple[int, int]]) -> bytes:
    pieces, position = [], 0
    for start, end in sorted(spans):
        event = _event_in(events[start:end]) if USAGE_MARK.search(events, start, end) else None
        if event and event.pop("usage", None) is not None:
            pieces += [events[position:start], event_bytes(event) if event.get("choices") else b""]
            position = end
    return _NULL_USAGE.sub(b"", b"".join((*pieces, events[position:])))
