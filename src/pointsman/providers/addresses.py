"""Where an endpoint's requests go, and the headers, proxy and certificates that they use."""

import os
import re
import ssl
from dataclasses import dataclass, field
from functools import cache
from urllib.parse import quote

from pointsman.core.endpoints import Endpoint, WireProtocol
from pointsman.core.errors import ConfigError
from pointsman.core.http_syntax import HEADER_VALUE, split_url
from pointsman.providers.servers import server_profile

CONNECT_TIMEOUT = 5.0
# All that a custom address gets, besides its own key and headers.
PLAIN_HEADERS = {
    "accept": "application/json",
    "accept-encoding": "gzip",
    "content-type": "application/json",
    "user-agent": "pointsman",
}

_PATHS = {"chat": "/chat/completions", "responses": "/responses", "messages": "/v1/messages"}
# People paste the whole address of a request.
_PASTED_PATH = re.compile(r"/(chat/completions|responses|(?<=/v1/)messages)$")


@dataclass(frozen=True, slots=True)
class Address:
    """`url` has no query and no closing slash."""

    url: str = field(repr=False)
    host: str
    query: str = field(default="", repr=False)


def address_of(endpoint: Endpoint) -> Address | None:
    """None when the provider has no address of its own and none was given."""
    server = server_profile(endpoint.provider)
    own, variables = server.url, server.url_variables
    sources = [("base_url", endpoint.base_url), *((name, os.environ.get(name)) for name in variables), ("", own)]
    source, url = next(((name, value.strip()) for name, value in sources if value and value.strip()), ("", ""))
    if not url:
        return None
    parts = split_url(url)
    if parts is None:
        raise ConfigError(
            f'endpoint "{endpoint.name}": {source} is not a web address; write it like https://example.com/v1'
        )
    if parts.username and endpoint.key():
        raise ConfigError(f'endpoint "{endpoint.name}" has both a key and a user name in {source}; remove one of them')
    path, query = _PASTED_PATH.sub("", parts.path.rstrip("/")) or server.api_root, parts.query
    if endpoint.provider == "anthropic":
        path = path.removesuffix("/v1")
    elif endpoint.provider == "gemini":
        path = path.removesuffix("/v1beta")
    elif endpoint.provider == "azure" and not path.endswith("/v1"):
        if not endpoint.base_url and not query and (version := os.environ.get("OPENAI_API_VERSION")):
            query = f"api-version={quote(version)}"
        if "/deployments/" not in path:
            path = path.removesuffix("/openai") + ("/openai" if "api-version=" in query else "/openai/v1")
    return Address(f"{parts.scheme}://{parts.netloc}{path}", parts.netloc.rpartition("@")[2].lower(), query)


def protocols_of(endpoint: Endpoint) -> tuple[WireProtocol, ...]:
    """What may be relayed to the endpoint. At a custom address, that is only what Pointsman itself would speak."""
    if endpoint.protocols is not None:
        return endpoint.protocols
    server = server_profile(endpoint.provider)
    if "chat" not in server.protocols:
        return server.protocols
    if endpoint.api:
        return (endpoint.api,)
    address = address_of(endpoint)
    if endpoint.provider == "azure":
        return ("chat",) if address and "/deployments/" in address.url else server.protocols
    own = address and server.url and f"{address.url}/".startswith(f"{server.url}/")
    return server.protocols if own else ("chat",)


def url_of(endpoint: Endpoint, address: Address, protocol: WireProtocol, model: str) -> str:
    """The whole address of a request in this protocol."""
    server = server_profile(endpoint.provider)
    if protocol in server.paths and (server.url or "").endswith(f"//{address.host}"):
        url = f"{server.url}{server.paths[protocol]}"
    elif protocol == "messages":
        url = address.url.removesuffix("/v1") + _PATHS[protocol]
    elif endpoint.provider == "anthropic":
        url = f"{address.url}/v1{_PATHS[protocol]}"
    elif endpoint.provider == "azure" and protocol == "chat" and address.url.endswith("/openai"):
        url = f"{address.url}/deployments/{quote(model, safe='')}{_PATHS[protocol]}"
    elif endpoint.provider == "azure" and protocol == "responses":
        url = address.url.partition("/deployments/")[0] + _PATHS[protocol]
    else:
        url = address.url + _PATHS[protocol]
    return f"{url}?{address.query}" if address.query else url


def headers_of(endpoint: Endpoint) -> dict[str, str]:
    """The key as its provider wants it, then the endpoint's own headers. Names are in lower case."""
    headers = _key_headers(endpoint, key) if (key := endpoint.key()) else {}
    if key and not HEADER_VALUE.fullmatch(key):
        source = "api_key" if endpoint.api_key else " or ".join(endpoint.key_variables)
        raise ConfigError(
            f'the key of endpoint "{endpoint.name}" holds a line break or a character outside ASCII;'
            f" copy it into {source} again"
        )
    return headers | {name.lower(): value.strip() for name, value in endpoint.headers}


def ambient_headers(endpoint: Endpoint) -> dict[str, str]:
    """What the makers' own clients would add from the environment. A custom address gets none of it."""
    if endpoint.base_url or endpoint.provider not in ("openai", "anthropic"):
        return {}
    lines = _variable(f"{endpoint.provider.upper()}_CUSTOM_HEADERS").splitlines()
    if endpoint.provider == "openai":
        account = (
            f"openai-organization:{_variable('OPENAI_ORG_ID')}",
            f"openai-project:{_variable('OPENAI_PROJECT_ID')}",
        )
        lines = [*account, *lines]
    pairs = (line.partition(":") for line in lines)
    return {name.strip().lower(): value.strip() for name, _, value in pairs if value.strip()}


def region_of(endpoint: Endpoint) -> str | None:
    ambient = () if endpoint.base_url else (os.environ.get("AWS_REGION"), os.environ.get("AWS_DEFAULT_REGION"))
    return next(filter(None, (endpoint.region, *ambient)), None)


def proxy_of(endpoint: Endpoint, address: Address) -> str | None:
    """A proxy named in the environment can read plain HTTP, so a custom address uses it only as a tunnel."""
    from urllib.request import getproxies, proxy_bypass

    scheme = address.url.partition(":")[0]
    if scheme == "http" and (endpoint.base_url or server_profile(endpoint.provider).self_hosted):
        return None
    proxies = getproxies()
    kind = scheme if proxies.get(scheme) else "all"
    if not (proxy := proxies.get(kind, "").strip()) or proxy_bypass(address.host):
        return None
    url = proxy if "://" in proxy else f"http://{proxy}"
    if split_url(url) is None:  # The value is not quoted, as it may hold a password.
        raise ConfigError(
            f"{kind.upper()}_PROXY is not the address of an HTTP proxy; write it like http://proxy.example:8080,"
            f" or add {address.host} to NO_PROXY"
        )
    return url


def idle_seconds(address: Address | None) -> float:
    """How long a connection is kept. Self-hosted servers commonly close theirs at 5 s, perhaps as a request leaves."""
    return 4 if address and address.url.startswith("http:") else 30


def is_openai(address: Address) -> bool:
    return f".{address.host}".endswith(".api.openai.com")


def _key_headers(endpoint: Endpoint, key: str) -> dict[str, str]:
    bearer = {"authorization": f"Bearer {key}"}
    match endpoint.provider:
        case "gemini":
            return {"x-goog-api-key": key}
        case "azure" if key != _variable("AZURE_OPENAI_AD_TOKEN") and not key.startswith("eyJ"):
            return {"api-key": key}
        case "anthropic" if key != _variable("ANTHROPIC_AUTH_TOKEN"):
            # The current API version reads the first; the older one, and many gateways, only the second.
            return {**bearer, "x-api-key": key}
    return bearer


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def tls_context(address: Address | None) -> ssl.SSLContext:
    """Shared, as loading certificates is slow and holds up the event loop. Plain HTTP needs none."""
    if address and address.url.startswith("http:"):
        return _trusting_nothing()
    return _trusting(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))


@cache
def _trusting_nothing() -> ssl.SSLContext:
    return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


@cache
def _trusting(file: str | None, folder: str | None) -> ssl.SSLContext:
    """The certificates that the environment names, else the system's."""
    if file or folder:
        try:
            return ssl.create_default_context(cafile=file or None, capath=folder or None)
        except OSError as error:  # A folder is read only when a certificate is needed.
            reason = "it holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
            raise ConfigError(f"cannot use {file}, which SSL_CERT_FILE names: {reason}; correct or unset it") from None
    import truststore

    return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
