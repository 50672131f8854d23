"""Turns records into values that `json` can write."""

from dataclasses import fields, is_dataclass
from typing import Any

_SCALARS = (str, int, float, type(None))


def as_json(value: Any) -> Any:
    """Dataclasses as dictionaries and tuples as lists, all the way down."""
    if isinstance(value, _SCALARS):
        return value
    if isinstance(value, dict):
        return {key: as_json(item) for key, item in value.items()}
    if is_dataclass(value):
        return {each.name: as_json(getattr(value, each.name)) for each in fields(value)}
    return [as_json(item) for item in value]
