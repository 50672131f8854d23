"""The gateway's HTTP server: it admits a request, reads it, and hands it to an exchange."""

import asyncio
import os
import signal
import socket
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Self
from urllib.parse import unquote

import aiohttp
from aiohttp import web
from aiohttp.http_exceptions import HttpProcessingError

from pointsman.calls.client import ModelClient
from pointsman.config.schema import Config, read_labels
from pointsman.core.endpoints import Endpoint
from pointsman.core.errors import InputError, PointsmanError
from pointsman.gateway.access import Access, Admitted
from pointsman.gateway.body import Body
from pointsman.gateway.delivery import refusal
from pointsman.gateway.exchange import Exchange, Incoming, Memory
from pointsman.gateway.hosts import caller_of
from pointsman.gateway.outbound import own_headers
from pointsman.gateway.protocols import CHAT, COUNT_TOKENS, MESSAGES, PROTOCOLS
from pointsman.gateway.protocols.base import Problem, Protocol
from pointsman.gateway.relay import reply_headers
from pointsman.gateway.routes import Routes, Upstream
from pointsman.gateway.sessions import Sessions
from pointsman.providers.adapter import ProviderFailure
from pointsman.providers.http import HttpAdapter
from pointsman.records.store import Store

MAX_BODY_BYTES = 64 * 2**20
_UPLOAD_SECONDS = 300
_LONGEST_NAME = 200
_BUILT_IN = {protocol.provider: Upstream(protocol.provider) for protocol in PROTOCOLS.values()}
_PATHS = "POST /v1/chat/completions, /v1/responses, /v1/messages and /v1/messages/count_tokens, and GET /v1/models"


class TooLarge(Exception):
    pass


class Gateway:
    """Listens from `async with` until its end. With a `title`, all its calls are one session of that name."""

    def __init__(
        self,
        config: Config,
        access: Access,
        host: str = "127.0.0.1",
        port: int = 0,
        *,
        title: str | None = None,
        optional_rules: int = 0,
    ) -> None:
        self.routes = Routes(config, optional_rules)
        self.store = Store()
        # The requests of a wrapped program that were no model call, or none that the gateway can read, by path.
        self.passed_on: dict[str, int] = {}
        self._config = config
        self._access = access
        self._title = title
        self._client = ModelClient()
        self._stopping = False
        self._in_flight: set[asyncio.Task[object]] = set()
        self._socket = _listen(host, port)
        port = self._socket.getsockname()[1]
        shown = f"[{host}]" if ":" in host else host
        self.url = f"http://{shown}:{port}"
        self._memory = Memory(frozenset(f"{name}:{port}" for name in (shown, "127.0.0.1", "localhost", "[::1]")))

    async def __aenter__(self) -> Self:
        self.sessions = Sessions(self._config, self._client, self.store, self._title)
        # For requests that cost nothing, and so belong to no session.
        self._unrecorded = self._client.context(self._config, (), emit=lambda event: None)
        server = web.Server(self._handle, access_log=None, handler_cancellation=True, max_field_size=2**16)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.1)
        await self._runner.setup()
        self._site = web.SockSite(self._runner, self._socket, backlog=4096)
        await self._site.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        for task in self._in_flight:
            task.cancel()
        await self.drain()
        await self._runner.cleanup()
        await self.sessions.aclose()
        await self._client.aclose()
        self.store.close()

    async def drain(self) -> None:
        """Stops listening, and waits for the requests under way."""
        if not self._stopping:
            self._stopping = True
            await self._site.stop()
        while self._in_flight:
            await asyncio.wait(self._in_flight)

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        task = asyncio.current_task()
        assert task is not None
        self._in_flight.add(task)
        task.add_done_callback(self._in_flight.discard)
        headers, path = request.headers, request.rel_url.raw_path.rstrip("/")
        protocol = MESSAGES if "anthropic-version" in headers or "/v1/messages" in path else CHAT
        if "origin" in headers or headers.get("sec-fetch-site", "none") != "none":
            return refusal(protocol, Problem(403, "forbidden", "the gateway does not serve web pages"))
        if self._stopping:
            response = refusal(protocol, Problem(503, "stopping", "the gateway is stopping"))
            response.force_close()
            return response
        if path == "/health" and request.method in ("GET", "HEAD"):
            return web.json_response({"status": "ok"})
        if (admitted := self._access.admit(request)) is None:
            return refusal(protocol, Problem(401, "invalid_api_key", self._access.refusal))
        try:
            return await self._dispatch(request, admitted, protocol)
        except TooLarge:
            message = f"the body is larger than the limit of {MAX_BODY_BYTES >> 20} MiB"
            return refusal(protocol, Problem(413, "request_too_large", message))
        except PointsmanError as error:
            return refusal(
                protocol, Problem(400 if isinstance(error, InputError) else 500, error.code.lower(), str(error))
            )
        except ConnectionError:
            raise asyncio.CancelledError from None

    async def _dispatch(self, request: web.BaseRequest, admitted: Admitted, spoken: Protocol) -> web.StreamResponse:
        path = admitted.path.rstrip("/").removeprefix("/v1")
        if request.method == "POST" and path in PROTOCOLS:
            return await self._call(request, admitted, PROTOCOLS[path], counts=path == COUNT_TOKENS)
        if admitted.upstream:
            return await self._pass_on(request, admitted.upstream, admitted.path, spoken)
        if request.method == "GET" and path == "/models":
            return web.json_response(_model_list(self.routes.named))
        if request.method == "GET" and path.startswith("/models/"):
            name = unquote(path.removeprefix("/models/"))
            if self.routes.knows(name, _BUILT_IN[spoken.provider], admitted.labels):
                return web.json_response(_model(name))
            problem = f'the gateway has no route for the model "{name[:100]}"; GET /v1/models lists those of its config'
            return refusal(spoken, Problem(404, "model_not_found", problem))
        problem = f"the gateway does not serve {request.method} {admitted.path[:100]}; it serves {_PATHS}"
        return refusal(spoken, Problem(405 if path in PROTOCOLS else 404, "unknown_path", problem))

    async def _call(
        self, request: web.BaseRequest, admitted: Admitted, protocol: Protocol, *, counts: bool
    ) -> web.StreamResponse:
        headers, body = request.headers, Body(await _read_body(request))
        if not isinstance(model := body.get("model"), str):
            raise InputError('the request needs a model, such as "openai:gpt-6.1-sol" or "auto"')
        caller = caller_of(headers, body)
        agent = _name(headers.get("x-pointsman-agent"), "x-pointsman-agent") or caller.agent
        session_name = _name(headers.get("x-pointsman-session") or caller.session, "the session's name")
        caller = caller._replace(agent=agent, session=session_name)
        labels = admitted.labels
        if "x-pointsman-labels" in headers:
            labels = {**_read_labels(",".join(headers.getall("x-pointsman-labels"))), **labels}
        upstream = admitted.upstream or _BUILT_IN[protocol.provider]
        choice = self.routes.choose(model, upstream, caller, labels, body)
        incoming = Incoming(request, protocol, upstream, admitted.path, body, model, caller, admitted.client, labels)
        exchange = Exchange(incoming, choice, self._memory)
        if counts:
            return await exchange.count_tokens(self._unrecorded)
        session, context = self.sessions.enter(admitted.client, agent, session_name, labels)
        try:
            return await exchange.answer(self._client, session, context, self.sessions.call_key(exchange.conversation))
        finally:
            self.sessions.leave(session)

    async def _pass_on(
        self, request: web.BaseRequest, upstream: Upstream, path: str, spoken: Protocol
    ) -> web.StreamResponse:
        """A wrapped program's other requests, such as for embeddings, go where they would have gone."""
        if "upgrade" in request.headers:
            return refusal(spoken, Problem(426, "upgrade_required", "the gateway speaks HTTP, not WebSocket"))
        if request.method == "POST":
            name = "/".join(path.removeprefix("/v1").split("/")[:3])[:100]
            self.passed_on[name] = self.passed_on.get(name, 0) + 1
        adapter, _ = await self._unrecorded.adapters.get(Endpoint("", upstream.provider, upstream.url), None)
        assert isinstance(adapter, HttpAdapter)
        query = request.rel_url.raw_query_string
        url, content = f"{upstream.url}{path}{query and '?'}{query}", await _read_body(request)
        try:
            response = await adapter.connection.send(url, content, own_headers(request.headers), request.method)
        except ProviderFailure as failure:
            return refusal(spoken, Problem(502, "provider_unavailable", str(failure)))
        async with response:
            reply = web.StreamResponse(status=response.status, headers=reply_headers(response))
            await reply.prepare(request)
            try:
                async for chunk in response.content.iter_any():
                    await reply.write(chunk)
            except aiohttp.ClientError:
                raise asyncio.CancelledError from None  # This drops the connection, as the provider did.
        return reply


async def serve_until_signalled(gateway: Gateway, on_ready: Callable[[], None]) -> None:
    """The first SIGTERM or Ctrl-C lets the requests under way finish, and the second ends them."""
    loop, signalled = asyncio.get_running_loop(), asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(signalled.set))
    _allow_many_connections()
    async with gateway:
        on_ready()
        await signalled.wait()
        signalled.clear()
        waits = [asyncio.ensure_future(each) for each in (gateway.drain(), signalled.wait())]
        await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)


def _allow_many_connections() -> None:
    """Each stream takes two file descriptors, and the usual limit is 1,024."""
    with suppress(ImportError, ValueError, OSError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, hard if hard > 0 else 10_240), hard))


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError, TypeError) as error:
        reason = os.strerror(error.errno or 0) if isinstance(error, OSError) and (error.errno or 0) > 0 else error
        raise InputError(f"cannot listen on {host} port {port}: {reason}; choose another --host or --port") from None


async def _read_body(request: web.BaseRequest) -> bytes:
    if (request.content_length or 0) > MAX_BODY_BYTES:
        raise TooLarge
    if request.headers.get("expect", "").lower() == "100-continue":
        await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    chunks, size = [], 0
    try:
        if request.content.is_eof() and "content-encoding" not in request.headers and request.content_length:
            return request.content.read_nowait()
        async with asyncio.timeout(_UPLOAD_SECONDS):
            while chunk := await request.content.readany():
                chunks.append(chunk)
                if (size := size + len(chunk)) > MAX_BODY_BYTES:
                    raise TooLarge
    except TimeoutError:
        raise InputError(f"the body did not arrive within {_UPLOAD_SECONDS} s") from None
    except (web.RequestPayloadError, HttpProcessingError):
        raise InputError("the body cannot be decoded; check its content-encoding") from None
    return b"".join(chunks)


def _name(given: str | None, what: str) -> str | None:
    if given and not (len(given) <= _LONGEST_NAME and given.isprintable()):
        raise InputError(f"{what} should be at most {_LONGEST_NAME} printable characters")
    return (given or "").strip() or None


@lru_cache(maxsize=1024)
def _read_labels(header: str) -> Mapping[str, str]:
    labels: dict[str, str] = {}
    for pair in filter(str.strip, header.split(",")):
        name, equals, value = (part.strip() for part in pair.partition("="))
        if not equals:
            raise InputError("x-pointsman-labels takes NAME=VALUE pairs, as in customer=acme,plan=free")
        if labels.setdefault(name, value) != value:
            raise InputError(f'x-pointsman-labels gives "{name[:64]}" two values; keep one')
    return read_labels(labels, "x-pointsman-labels")


def _model(name: str) -> dict[str, object]:
    """With the fields of both OpenAI's and Anthropic's, so that either client reads it."""
    fixed = {"object": "model", "type": "model", "created": 0, "created_at": "1970-01-01T00:00:00Z"}
    return {"id": name, "display_name": name, "owned_by": name.partition(":")[0], **fixed}


def _model_list(names: list[str]) -> dict[str, object]:
    ends = {"first_id": names[0] if names else None, "last_id": names[-1] if names else None}
    return {"object": "list", "data": list(map(_model, names)), "has_more": False, **ends}
