"""The bridge for providers whose SDK Pointsman sets up itself, on an HTTP client that it controls."""

import json
import re
from abc import abstractmethod
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import httpx2
from pydantic_ai.models import Model

from pointsman.core.endpoints import Endpoint
from pointsman.providers.adapter import Listener, Request
from pointsman.providers.addresses import (
    CONNECT_TIMEOUT,
    PLAIN_HEADERS,
    Address,
    headers_of,
    idle_seconds,
    proxy_of,
)
from pointsman.providers.base import has_attachments
from pointsman.providers.bridge import BridgeAdapter
from pointsman.providers.draft import Draft
from pointsman.providers.failures import classify, lost
from pointsman.providers.settings import Settings, merged
from pointsman.providers.tls import tls_context

_TIMEOUT = httpx2.Timeout(None, connect=CONNECT_TIMEOUT).as_dict()
_NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError)
_ERROR_BODY = re.compile(rb'\s*\{\s*"error"')


@dataclass(slots=True)
class _Attempt:
    request: Request
    extra_body: dict[str, Any]
    responses: list[httpx2.Response] = field(default_factory=list)


_attempt: ContextVar[_Attempt] = ContextVar("attempt")


class GuardedClient(httpx2.AsyncClient):
    """Holds an SDK to the rules of every adapter, whatever it would do by itself."""

    def __init__(self, endpoint: Endpoint, address: Address | None) -> None:
        limits = httpx2.Limits(max_connections=None, keepalive_expiry=idle_seconds(address))
        proxy = proxy_of(endpoint, address) if address else None
        super().__init__(limits=limits, verify=tls_context(address), proxy=proxy, trust_env=address is None)
        self._own_headers = headers_of(endpoint)
        self._custom = bool(endpoint.base_url)
        self._query = address.query if address else ""

    async def send(self, request: httpx2.Request, *, stream: bool = False, **_: Any) -> httpx2.Response:
        attempt, content = _attempt.get(), request.content
        if attempt.extra_body:
            content = json.dumps(merged(attempt.extra_body, json.loads(content))).encode()
        headers = dict(PLAIN_HEADERS if self._custom else request.headers)
        for name in ("content-length", "x-goog-api-key", "x-server-timeout"):
            headers.pop(name, None)
        url = request.url.copy_merge_params(self._query) if self._query else request.url
        sent = httpx2.Request(
            "POST", url, headers=headers | self._own_headers, content=content, extensions={"timeout": _TIMEOUT}
        )
        try:
            response = await super().send(sent, stream=stream, follow_redirects=False)
            attempt.responses.append(response)
            if response.is_success and (stream or not _ERROR_BODY.match(response.content)):
                return response
            body = await response.aread()
        except httpx2.RequestError as error:
            raise lost(error, url.netloc.decode(), _NEVER_SENT) from None
        status = None if response.is_success else response.status_code
        raise classify(status, body, response.headers, attachments=has_attachments(attempt.request))


class HostedAdapter(BridgeAdapter):
    def __init__(self, endpoint: Endpoint, address: Address | None) -> None:
        super().__init__()
        self.http = GuardedClient(endpoint, address)
        self._models: dict[str, Model] = {}

    @abstractmethod
    def make(self, name: str) -> Model: ...

    def model(self, name: str) -> Model:
        return self._models.get(name) or self._models.setdefault(name, self.make(name))

    async def exchange(self, request: Request, settings: Settings, draft: Draft, listener: Listener) -> None:
        # Shared with the client, so that `translate` can still take fields out of it.
        attempt = _Attempt(request, settings.extra_body)
        token = _attempt.set(attempt)
        try:
            await super().exchange(request, settings, draft, listener)
        finally:
            _attempt.reset(token)
            for response in attempt.responses:
                await response.aclose()

    async def aclose(self) -> None:
        await self.http.aclose()
