"""Events as JSON, for the store, for `result.state` and for Temporal."""

import json
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Annotated, Any

from pointsman.core.events import StoredEvent

FORMAT = 1


def decode_event(data: dict[str, Any]) -> StoredEvent:
    """The event that `core.plain.as_json` wrote. Raises pydantic's ValidationError for anything else."""
    return _validator()(data)


def event_bytes(event: StoredEvent) -> bytes:
    """The event as JSON in UTF-8. Lone surrogates pass through, and `json.loads` gives them back."""
    return _encode(event).encode(errors="surrogatepass")


@cache
def _validator() -> Callable[[Any], StoredEvent]:
    # Recording and listing never decode, so they do not wait for pydantic.
    from pydantic import Field, TypeAdapter

    adapter: TypeAdapter[StoredEvent] = TypeAdapter(Annotated[StoredEvent, Field(discriminator="type")])
    return adapter.validate_python


@cache
def _field_names(kind: type) -> tuple[str, ...] | None:
    return tuple(each.name for each in fields(kind)) if is_dataclass(kind) else None


def _one_level(value: Any) -> Any:
    """One step of `as_json`. The encoder does the recursion in C, which matters on every call of a run."""
    names = _field_names(value.__class__)
    return list(value) if names is None else {name: getattr(value, name) for name in names}


_encode = json.JSONEncoder(default=_one_level, ensure_ascii=False, check_circular=False, separators=(",", ":")).encode
