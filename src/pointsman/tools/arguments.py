"""Reads a list or an object that a model sent as a string, where the tool's schema takes no string."""

import json
from contextlib import suppress
from typing import Any

_MAX_DEPTH = 20


def decode_strings(arguments: dict[str, Any], schema: dict[str, Any]) -> dict[str, Any]:
    try:
        decoded: dict[str, Any] = _decoded(arguments, [schema], schema)
    except (AttributeError, LookupError, TypeError, RecursionError):  # A faulty schema says nothing either way.
        return arguments
    return decoded


def _decoded(value: Any, schemas: list[Any], root: dict[str, Any]) -> Any:
    if not isinstance(value, str | list | dict) or (isinstance(value, str) and value.lstrip()[:1] not in ("[", "{")):
        return value
    choices = [choice for schema in schemas for choice in _choices(schema, root)]
    if isinstance(value, str):
        if any(_takes(choice, "string") for choice in choices):
            return value
        with suppress(ValueError):
            parsed = json.loads(value)
            if any(_takes(choice, "array" if isinstance(parsed, list) else "object") for choice in choices):
                value = parsed
    if isinstance(value, list):
        arrays = [choice for choice in choices if _takes(choice, "array")]
        return [_decoded(item, [_item(each, at) for each in arrays], root) for at, item in enumerate(value)]
    if isinstance(value, dict):
        objects = [choice for choice in choices if _takes(choice, "object")]
        return {name: _decoded(item, _member(objects, name), root) for name, item in value.items()}
    return value


def _choices(schema: Any, root: dict[str, Any], depth: int = 0) -> list[dict[str, Any]]:
    """The alternatives of a schema, with its references followed."""
    if not isinstance(schema, dict) or depth > _MAX_DEPTH:
        return [] if schema is False else [{}]
    parts = [part for key in ("anyOf", "oneOf", "allOf") for part in schema.get(key, ())]
    if reference := schema.get("$ref"):
        parts.append(root)
        for key in reference.split("/")[1:]:
            parts[-1] = parts[-1][key]
    own = [schema] if not parts or "type" in schema else []
    return own + [choice for part in parts for choice in _choices(part, root, depth + 1)]


def _takes(schema: dict[str, Any], kind: str) -> bool:
    declared = schema.get("type", kind)
    return bool(kind in declared if isinstance(declared, list) else kind == declared)


def _item(schema: dict[str, Any], index: int) -> Any:
    leading = schema.get("prefixItems", ())
    return leading[index] if index < len(leading) else schema.get("items", True)


def _member(objects: list[dict[str, Any]], name: str) -> list[Any]:
    named = [each["properties"][name] for each in objects if name in each.get("properties", ())]
    return named or [each.get("additionalProperties", True) for each in objects]
