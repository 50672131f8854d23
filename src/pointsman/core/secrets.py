"""Keeps keys out of errors and tool outputs, which are recorded and sent on to other endpoints."""

import os
from collections.abc import Iterable
from functools import cached_property

from pointsman.core.endpoints import KEY_REMOVED, KEY_VARIABLES, Endpoint

# Shorter values are placeholders such as "none", and removing them would mangle ordinary text.
_SHORTEST_KEY = 8
_OTHER_VARIABLES = ("AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "TEMPORAL_API_KEY", "HF_TOKEN")
_SECRET_HEADERS = ("auth", "key", "tok", "secret", "cookie", "pass")


class Redactor:
    def __init__(self, endpoints: Iterable[Endpoint]) -> None:
        self._given = endpoints

    @cached_property
    def _endpoints(self) -> list[Endpoint]:
        return list(self._given)

    @cached_property
    def variables(self) -> frozenset[str]:
        usual = (name for names in KEY_VARIABLES.values() for name in names)
        named = (name for endpoint in self._endpoints for name in endpoint.key_variables)
        return frozenset((*usual, *named, *_OTHER_VARIABLES))

    @cached_property
    def _values(self) -> list[str]:
        values = {os.environ.get(name, "").strip() for name in self.variables}
        for endpoint in self._endpoints:
            values.add(endpoint.api_key or "")
            secret = (value for name, value in endpoint.headers if any(w in name.lower() for w in _SECRET_HEADERS))
            values.update(value.rpartition(" ")[2] for value in secret)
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
