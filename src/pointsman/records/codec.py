"""Events as JSON, for the store, for `result.state` and for Temporal."""

import json
from collections.abc import Callable
from functools import cache
from typing import Annotated, Any

from pointsman.core.events import StoredEvent
from pointsman.core.serialization import as_json

FORMAT = 1


def decode_event(data: dict[str, Any]) -> StoredEvent:
    """The event that `core.serialization.as_json` wrote. Raises pydantic's ValidationError for anything else."""
    return _validator()(data)


def event_bytes(event: StoredEvent) -> bytes:
    """The event as JSON in UTF-8. Lone surrogates pass through, and `json.loads` gives them back."""
    from pydantic_core import PydanticSerializationError, to_json

    try:
        return to_json(event)
    except PydanticSerializationError:
        # The fast encoder refuses a lone surrogate.
        return json.dumps(as_json(event), ensure_ascii=False).encode(errors="surrogatepass")


@cache
def _validator() -> Callable[[Any], StoredEvent]:
    # A listing decodes nothing, so it does not wait for pydantic.
    from pydantic import Field, TypeAdapter

    adapter: TypeAdapter[StoredEvent] = TypeAdapter(Annotated[StoredEvent, Field(discriminator="type")])
    return adapter.validate_python
