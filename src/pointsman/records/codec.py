"""Events as JSON, for the store, for `result.state` and for Temporal."""

import json
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any

from pointsman.core.events import StoredEvent
from pointsman.core.serialization import as_json

if TYPE_CHECKING:
    from pydantic import TypeAdapter

FORMAT = 2


def decode_event(data: dict[str, Any]) -> StoredEvent:
    """The event that `core.serialization.as_json` wrote. Raises pydantic's ValidationError for anything else."""
    return _adapter().validate_python(data)


def json_bytes(value: Any, without: str | None = None) -> bytes:
    """An event or a message as JSON in UTF-8. Lone surrogates pass through, and `json.loads` gives them back."""
    import pydantic_core

    try:
        return pydantic_core.to_json(value, exclude={without} if without else None)
    except pydantic_core.PydanticSerializationError:
        # The fast encoder refuses a lone surrogate.
        fields = {name: item for name, item in as_json(value).items() if name != without}
        return json.dumps(fields, ensure_ascii=False).encode(errors="surrogatepass")


@cache
def _adapter() -> "TypeAdapter[StoredEvent]":
    # A listing decodes nothing, so it does not wait for pydantic.
    from pydantic import Field, TypeAdapter

    return TypeAdapter(Annotated[StoredEvent, Field(discriminator="type")])
