"""Asks for schema-constrained output in each provider's dialect, or in the prompt."""

import json
from collections.abc import Callable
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
_NOT_AT_ROOT = frozenset({"anyOf", "oneOf", "allOf", "not", "enum", "const", "$ref", "if", "then", "else"})
_HOLD_SCHEMAS = frozenset(
    {"items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf", "not", "then", "else"}
)
_NAME_SCHEMAS = frozenset({"properties", "patternProperties", "$defs", "definitions"})
# A root may refer to itself.
_DEEPEST_ROOT = 5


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
    return {"name": tool.name, "description": tool.description, parameters: portable(tool.parameters)}


def portable(schema: Schema) -> Schema:
    """A tool's schema as every provider takes it: a plain object at the root, and `items` in each array.

    It may allow more than the original, which the tool still checks its arguments against.
    """
    root: Schema = map_schemas(schema, _with_items)
    if root.get("type") == "object" and "properties" in root and _NOT_AT_ROOT.isdisjoint(root):
        return root
    properties, required, choices = _fields(root, root, _DEEPEST_ROOT)
    flat = {key: value for key, value in root.items() if key not in _NOT_AT_ROOT and key != "required"}
    if choices:
        note = "Give one of these sets of fields: " + "; ".join(", ".join(each) or "none" for each in choices) + "."
        flat["description"] = f"{root.get('description', '')} {note}".lstrip()
    return flat | {"type": "object", "properties": properties} | ({"required": required} if required else {})


def map_schemas(node: Any, change: Callable[[Schema], Schema]) -> Any:
    """A copy with `change` applied to the schema and each one within it."""
    if isinstance(node, list):
        return [map_schemas(each, change) for each in node]
    if not isinstance(node, dict):
        return node
    copy = dict(node)
    for key in _HOLD_SCHEMAS.intersection(node):
        copy[key] = map_schemas(node[key], change)
    for key in _NAME_SCHEMAS.intersection(node):
        if isinstance(node[key], dict):
            copy[key] = {name: map_schemas(each, change) for name, each in node[key].items()}
    return change(copy)


def _with_items(node: Schema) -> Schema:
    if isinstance(items := node.get("items"), list):  # The old way to write a tuple.
        node["items"] = {"anyOf": items} if items else {}
    elif _is(node, "array") and not isinstance(items, dict):
        node["items"] = {}
    return node


def _fields(node: Any, root: Schema, depth: int) -> tuple[Schema, list[str], list[list[str]]]:
    """The properties of any form of `node`, those that every form requires, and what each form requires."""
    if not isinstance(node, dict) or not depth:
        return {}, [], []
    properties, choices = dict(node.get("properties") or {}), list[list[str]]()
    required = list(node["required"]) if isinstance(node.get("required"), list) else []
    parts = list(node.get("allOf", ()))
    if isinstance(reference := node.get("$ref"), str):
        section, _, name = reference.removeprefix("#/").partition("/")
        parts.append(root.get(section, {}).get(name))
    for part in parts:
        more, needed, forms = _fields(part, root, depth - 1)
        properties, required, choices = more | properties, required + needed, choices + forms
    if options := [_fields(each, root, depth - 1) for each in (*node.get("anyOf", ()), *node.get("oneOf", ()))]:
        for name in dict.fromkeys(name for named, _, _ in options for name in named if name not in properties):
            kinds = list({json.dumps(named[name]): named[name] for named, _, _ in options if name in named}.values())
            properties[name] = kinds[0] if len(kinds) == 1 else {"anyOf": kinds}
        required += [name for name in options[0][1] if all(name in needed for _, needed, _ in options)]
        choices += [needed for _, needed, _ in options]
    return properties, list(dict.fromkeys(required)), choices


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
