"""Who may use a gateway, and what the path of their request means."""

import hmac
import os
import secrets
from collections.abc import Mapping
from typing import NamedTuple, Protocol

from aiohttp import web

from pointsman.config.schema import Config
from pointsman.core.errors import ConfigError
from pointsman.core.http_syntax import HEADER_VALUE
from pointsman.gateway.routes import Upstream

KEY_VARIABLE = "POINTSMAN_GATEWAY_KEY"
# For a wrapped program that is given its address on the command line, which other users can read.
SECRET_HEADER = "x-pointsman-secret"
_NO_SECRET = "-"


class Admitted(NamedTuple):
    """`client` names the key, `labels` cannot be changed, and `path` follows the base URL."""

    client: str
    labels: Mapping[str, str]
    path: str
    upstream: Upstream | None = None


class Access(Protocol):
    refusal: str

    def admit(self, request: web.BaseRequest) -> Admitted | None: ...


class Keys:
    """Access to `serve`. `made` is the key that was made, if the environment and the config name none."""

    refusal = f"the key is missing or wrong; send {KEY_VARIABLE}, or one of [gateway.keys], as the API key"

    def __init__(self, config: Config) -> None:
        self._keys: dict[bytes, tuple[str, Mapping[str, str]]] = {}
        for name, entry in config.gateway.keys.items():
            if not (key := _key_in(entry.key_env)):
                raise ConfigError(f"the variable {entry.key_env} is not set; export the key of gateway.keys.{name}")
            if key in self._keys:
                raise ConfigError(f"gateway.keys.{name} has the same key as {self._keys[key][0]}; give each its own")
            self._keys[key] = name, entry.labels
        key = _key_in(KEY_VARIABLE)
        self.made = None if key or self._keys else f"pm-{secrets.token_urlsafe(24)}"
        if key := key or (self.made or "").encode():
            self._keys.setdefault(key, ("", {}))

    def admit(self, request: web.BaseRequest) -> Admitted | None:
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        for given in (bearer if scheme.lower() == "bearer" else "", request.headers.get("x-api-key", "")):
            for key, (name, labels) in self._keys.items():
                if _same(given.strip(), key):
                    return Admitted(name, labels, request.rel_url.raw_path)
        return None


class Secret:
    """Access to the gateway of one wrapped program. The secret is in its base URL, so its own credential can stay."""

    refusal = "this port belongs to a program that runs under pointsman wrap"

    def __init__(self, labels: Mapping[str, str]) -> None:
        self.value = secrets.token_hex(16)
        self.root = ""
        self._labels = labels
        self.upstreams: list[Upstream] = []

    def base_url(self, upstream: Upstream, *, public: bool = False) -> str:
        """What to give the program in place of the upstream's URL. A `public` one needs SECRET_HEADER beside it."""
        self.upstreams.append(upstream)
        return f"{self.root}/{_NO_SECRET if public else self.value}/{len(self.upstreams)}{_version(upstream)}"

    def admit(self, request: web.BaseRequest) -> Admitted | None:
        _, given, number, path = [*request.rel_url.raw_path.split("/", 3), "", "", ""][:4]
        given = request.headers.get(SECRET_HEADER, "") if given == _NO_SECRET else given
        if not (_same(given, self.value.encode()) and number in map(str, range(1, len(self.upstreams) + 1))):
            return None
        upstream = self.upstreams[int(number) - 1]
        path = f"/{path}".removeprefix(_version(upstream))
        if upstream.with_chatgpt_login and "chatgpt-account-id" in request.headers:
            upstream = upstream.with_chatgpt_login
        # Anything else would change the host that the upstream's URL names.
        return Admitted("", self._labels, path, upstream) if path.startswith("/") or not path else None


def _version(upstream: Upstream) -> str:
    """Some clients add /v1 to a base URL that lacks it, so the stand-in must end as the real one does."""
    return "/v1" if (upstream.url or "").endswith("/v1") else ""


def _same(given: str, key: bytes) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), key)


def _key_in(variable: str) -> bytes:
    key = os.environ.get(variable, "").strip()
    if key and not HEADER_VALUE.fullmatch(key):
        raise ConfigError(f"the key in {variable} holds a character that a header cannot; use letters and digits")
    return key.encode()
