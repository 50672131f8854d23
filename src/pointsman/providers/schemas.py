"""Asks for schema-constrained output in each provider's dialect, or in the prompt."""

import json
from dataclasses import dataclass
from typing import Any

from pointsman.core.messages import ToolSpec

Schema = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Dialect:
    """What a provider can enforce. Other limits move into descriptions, and are checked when the reply arrives."""

    keywords: frozenset[str]
    formats: frozenset[str]
    all_required: bool = False
    recursive: bool = False


_PLAIN = frozenset({"type", "enum", "const", "title", "description", "required"})
_FORMATS = frozenset({"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"})
_BOUNDS = frozenset({"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "minItems", "maxItems"})
OPENAI = Dialect(_PLAIN | _BOUNDS, _FORMATS, all_required=True, recursive=True)
ANTHROPIC = Dialect(_PLAIN, _FORMATS | {"uri"})

_INEXPRESSIBLE = frozenset({"allOf", "not", "if", "patternProperties", "prefixItems", "dependentSchemas"})
_IGNORED = frozenset({"$schema", "$id", "$comment", "discriminator", "additionalProperties"})


class _NotStrictError(Exception):
    pass


def strict(schema: Schema, dialect: Dialect) -> Schema | None:
    """A form of `schema` that the provider can enforce, or None if every such form would rule out wanted answers."""
    definitions = {
        f"#/{section}/{name}": each
        for section in ("$defs", "definitions")
        for name, each in schema.get(section, {}).items()
    }
    if "$ref" in schema:  # Providers want the root itself to be an object.
        schema = {**definitions.get(schema["$ref"], {}), **{k: v for k, v in schema.items() if k != "$ref"}}
    if schema.get("type") != "object" or "anyOf" in schema or "oneOf" in schema:
        return None
    if not dialect.recursive and _has_cycle(definitions):
        return None
    try:
        return _convert(schema, dialect, definitions)
    except _NotStrictError:
        return None


def function(tool: ToolSpec, parameters: str = "parameters") -> dict[str, Any]:
    """A tool's definition. `parameters` is the protocol's name for the schema of its arguments."""
    return {"name": tool.name, "description": tool.description, parameters: tool.parameters}


def with_schema(system: str, schema: Schema) -> str:
    """The system prompt, extended for a model that the provider will not hold to the schema or show it to."""
    text = json.dumps(schema, ensure_ascii=False, separators=(",", ":"))
    request = "Give your final answer as JSON only, with no other text. It must match this schema:"
    return f"{system}\n\n{request}\n{text}".lstrip()


def _convert(node: Any, dialect: Dialect, definitions: Schema) -> Schema:
    if not isinstance(node, dict) or _INEXPRESSIBLE & node.keys():
        raise _NotStrictError
    if "$ref" in node:
        if node["$ref"] not in definitions:
            raise _NotStrictError
        # Nothing may stand beside a reference.
        reference = {"$ref": node["$ref"]}
        return {"anyOf": [reference], "description": node["description"]} if "description" in node else reference
    if not node.keys() & {"type", "anyOf", "oneOf", "enum", "const"} or (_is(node, "array") and "items" not in node):
        raise _NotStrictError
    converted: Schema = {}
    notes = []
    for keyword, value in node.items():
        if keyword in ("properties", "$defs", "definitions"):
            converted[keyword] = {name: _convert(each, dialect, definitions) for name, each in value.items()}
        elif keyword in ("anyOf", "oneOf"):
            converted["anyOf"] = [_convert(each, dialect, definitions) for each in value]
        elif keyword == "items":
            converted[keyword] = _convert(value, dialect, definitions)
        elif keyword in dialect.keywords or (keyword == "format" and value in dialect.formats):
            converted[keyword] = value
        elif keyword not in _IGNORED:
            notes.append(f"{keyword}: {json.dumps(value, ensure_ascii=False)}")
    if notes:
        converted["description"] = f"{node.get('description', '')} ({', '.join(notes)})".lstrip()
    if _is(node, "object"):
        converted.update(_closing(node, dialect))
    return converted


def _closing(node: Schema, dialect: Dialect) -> Schema:
    properties, required = node.get("properties", {}), node.get("required", [])
    # A mapping would be left with no keys at all.
    if node.get("additionalProperties", not properties) is not False or set(required) - properties.keys():
        raise _NotStrictError
    if not dialect.all_required:
        return {"additionalProperties": False}
    if not all(name in required or _can_be_left_blank(each) for name, each in properties.items()):
        raise _NotStrictError
    return {"additionalProperties": False, "required": list(properties)}


def _can_be_left_blank(node: Schema) -> bool:
    """Whether a model that must write this optional field need not invent its value."""
    choices = (node, *node.get("anyOf", ()))
    empty_list = _is(node, "array") and not node.get("minItems")
    return "default" in node or empty_list or any(_is(choice, "null") for choice in choices)


def _is(node: Schema, name: str) -> bool:
    kind = node.get("type")
    return kind == name or (isinstance(kind, list) and name in kind)


def _has_cycle(definitions: Schema) -> bool:
    from graphlib import CycleError, TopologicalSorter

    try:
        TopologicalSorter({name: _references(each) for name, each in definitions.items()}).prepare()
    except CycleError:
        return True
    return False


def _references(node: Any) -> set[str]:
    if isinstance(node, list):
        return set[str]().union(*map(_references, node))
    if not isinstance(node, dict):
        return set()
    return _references(list(node.values())) | ({node["$ref"]} if isinstance(node.get("$ref"), str) else set())
