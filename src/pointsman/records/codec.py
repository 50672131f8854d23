"""Events as JSON, for the store, for `result.state` and for Temporal."""

from functools import cache
from typing import Annotated, Any

from pydantic import Field, TypeAdapter

from pointsman.core.events import StoredEvent

FORMAT = 1


@cache
def _events() -> TypeAdapter[StoredEvent]:
    return TypeAdapter(Annotated[StoredEvent, Field(discriminator="type")])


def decode_event(data: dict[str, Any]) -> StoredEvent:
    """The event that `core.plain.as_json` wrote. Raises pydantic's ValidationError for anything else."""
    return _events().validate_python(data)
