"""One endpoint's HTTP connections."""

from collections.abc import Mapping
from io import BytesIO

import aiohttp
from yarl import URL

from pointsman.core.endpoints import Endpoint
from pointsman.providers import addresses
from pointsman.providers.adapter import ProviderFailure
from pointsman.providers.addresses import Address
from pointsman.providers.errors import causes_of, network_failure
from pointsman.providers.servers import server_profile

MAX_ERROR_BYTES = 256 * 2**10
_STALE_TRIES = 8
_DROPPED = (aiohttp.ServerDisconnectedError, ConnectionResetError)
_NEVER_SENT = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError)


class Connection:
    """`headers` are the endpoint's own, with its key."""

    def __init__(self, endpoint: Endpoint, address: Address) -> None:
        self.address = address
        self.headers = addresses.PLAIN_HEADERS | addresses.ambient_headers(endpoint) | addresses.headers_of(endpoint)
        self._drops_connections = False
        # A signature covers the path exactly as it is written.
        self._keeps_path = endpoint.provider == "bedrock"
        # aiohttp's own `trust_env` would also send credentials from netrc.
        proxy = addresses.proxy_of(endpoint, address)
        tls = addresses.tls_context(address)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=addresses.idle_seconds(address), ssl=tls),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=None, connect=addresses.CONNECT_TIMEOUT),
            proxy=proxy,
        )

    async def send(
        self, url: str, content: bytes, headers: Mapping[str, str], method: str = "POST"
    ) -> aiohttp.ClientResponse:
        """Takes another connection if the server had closed this one. It never saw the request, so this is no retry."""
        to, spare = URL(url, encoded=self._keeps_path), _STALE_TRIES
        while True:
            # aiohttp warns of a large body unless it can send it in pieces.
            data = BytesIO(content) if len(content) > 2**20 else content or None
            sent = {**headers, "connection": "close"} if self._drops_connections else headers
            try:
                response = await self._session.request(method, to, data=data, headers=sent, allow_redirects=False)
            except Exception as error:
                stale = _DROPPED if self._drops_connections else aiohttp.ClientConnectionResetError
                if not spare or not any(isinstance(cause, stale) for cause in causes_of(error)):
                    raise self.failure(error) from None
                spare -= 1
            else:
                self._drops_connections |= server_profile(response.headers.get("server", "")).drops_connections
                return response

    async def read_start(self, response: aiohttp.ClientResponse) -> bytes:
        """As much of a body as an error needs. It releases the response."""
        body = b""
        try:
            async with response:
                while chunk := await response.content.read(MAX_ERROR_BYTES - len(body)):
                    body += chunk
        except (aiohttp.ClientError, OSError):
            pass  # The status still says what happened.
        return body

    def failure(self, error: BaseException) -> ProviderFailure:
        return network_failure(error, self.address.host, _NEVER_SENT)

    async def aclose(self) -> None:
        await self._session.close()
