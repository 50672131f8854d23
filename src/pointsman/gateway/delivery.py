"""The response to one client, which is held back until no other model could take over."""

import asyncio
import json
import math
from collections.abc import Mapping
from typing import NamedTuple

from aiohttp import web

from pointsman.gateway.protocols.base import Problem, Protocol

JSON = {"content-type": "application/json"}
EVENTS = {"content-type": "text/event-stream", "cache-control": "no-cache"}


class Answer(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes


class Delivery:
    """`ending` is what the client gets if nothing else is tried: a whole response, or the rest of the stream."""

    def __init__(self, request: web.BaseRequest, protocol: Protocol) -> None:
        self.ending: Answer | None = None
        self._request = request
        self._protocol = protocol
        self._stream: web.StreamResponse | None = None

    def begun(self) -> bool:
        return self._stream is not None

    async def write(self, status: int, headers: Mapping[str, str], data: bytes) -> None:
        """Sends part of a stream. The status and headers count only the first time."""
        try:
            if self._stream is None:
                self.ending, self._stream = None, web.StreamResponse(status=status, headers=headers)
                await self._stream.prepare(self._request)
            await self._stream.write(data)
        except ConnectionError:
            # The server cancels a handler whose client has left, but a write can notice first.
            raise asyncio.CancelledError from None

    async def finish(self, problem: Problem | None = None) -> web.StreamResponse:
        """A provider's own error goes before the gateway's `problem`."""
        if self._stream is None:
            if self.ending is None:
                assert problem is not None
                return refusal(self._protocol, problem)
            return web.Response(status=self.ending.status, headers=self.ending.headers, body=self.ending.body)
        last = self.ending.body if self.ending else self._protocol.error_events(problem) if problem else b""
        try:
            await self._stream.write_eof(last)
        except ConnectionError:
            raise asyncio.CancelledError from None
        return self._stream


def refusal(protocol: Protocol, problem: Problem) -> web.Response:
    headers = dict(JSON)
    if problem.retry_after is not None:
        headers["retry-after"] = str(math.ceil(problem.retry_after))
    if problem.status < 500 and problem.status not in (408, 409, 429):
        headers["x-should-retry"] = "false"
    return web.Response(status=problem.status, headers=headers, body=json.dumps(protocol.error(problem)).encode())
