"""Keeps keys out of child processes, and out of errors and tool outputs, which are recorded and sent to models."""

import os
from collections.abc import Iterable, Iterator
from functools import cached_property

from pointsman.core.endpoints import KEY_REMOVED, KEY_VARIABLES, Endpoint

# Shorter values are placeholders such as "none", and removing them would mangle ordinary text.
_SHORTEST_KEY = 8
_SECRET_VARIABLES = frozenset(
    {
        *(name for names in KEY_VARIABLES.values() for name in names),
        "ANTHROPIC_CUSTOM_HEADERS",
        "ANTHROPIC_FOUNDRY_API_KEY",
        "ANTHROPIC_IDENTITY_TOKEN",
        "AWS_ACCESS_KEY_ID",
        "AWS_CONTAINER_AUTHORIZATION_TOKEN",
        "AWS_SECRET_ACCESS_KEY",
        "AWS_SECURITY_TOKEN",
        "AWS_SESSION_TOKEN",
        "AZURE_CLIENT_SECRET",
        "HF_TOKEN",
        "HUGGING_FACE_HUB_TOKEN",
        "OLLAMA_API_KEY",
        "OPENAI_ADMIN_KEY",
        "OPENAI_CUSTOM_HEADERS",
        "OPENAI_WEBHOOK_SECRET",
        "TEMPORAL_API_KEY",
        "TEMPORAL_CODEC_AUTH",
    }
)
# These name files, so their values are no secret, but they lead to one.
_SECRET_FILES = {
    "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "GOOGLE_APPLICATION_CREDENTIALS",
}
_SECRET_PREFIXES = ("POINTSMAN_TEMPORAL_", "TEMPORAL_TLS_", "TEMPORAL_GRPC_META_")
_SECRET_HEADERS = ("auth", "key", "tok", "secret", "cookie", "pass")


def without_keys(key_variables: Iterable[str]) -> dict[str, str]:
    """This process's environment, less the providers' secrets and the variables named."""
    hidden = _SECRET_VARIABLES.union(_SECRET_FILES, map(str.upper, key_variables))
    return {
        name: value
        for name, value in os.environ.items()
        if name.upper() not in hidden and not name.startswith(_SECRET_PREFIXES)
    }


def secret_values(headers: Iterable[tuple[str, str]]) -> Iterator[str]:
    """The values whose names suggest a secret, without a scheme such as "Bearer"."""
    return (value.rpartition(" ")[2] for name, value in headers if any(w in name.lower() for w in _SECRET_HEADERS))


class Redactor:
    """Removes `values`, and the values of `variables` and of the usual key variables. Both are read on first use."""

    def __init__(self, values: Iterable[str], variables: Iterable[str] = ()) -> None:
        self._given_values = values
        self._given_variables = variables

    @cached_property
    def variables(self) -> frozenset[str]:
        return _SECRET_VARIABLES.union(self._given_variables)

    @cached_property
    def _values(self) -> list[str]:
        values = {*self._given_values, *(os.environ.get(name, "").strip() for name in self.variables)}
        return sorted((value for value in values if len(value) >= _SHORTEST_KEY), key=len, reverse=True)

    def redact(self, text: str) -> str:
        for value in self._values:
            text = text.replace(value, KEY_REMOVED)
        return text

    def redact_failure(self, text: str, endpoint: Endpoint) -> str:
        """A server may quote whatever it was sent, so its own key and headers go, however short."""
        text = self.redact(text)
        for value in (endpoint.key(), *(value for _, value in endpoint.headers)):
            if value and len(value) >= 4:
                text = text.replace(value, KEY_REMOVED)
        return text
