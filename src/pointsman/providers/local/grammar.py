"""Limits what a model can write, so that even a small one gives valid JSON and well-formed tool calls."""

import json
from typing import Any

from pointsman.providers.adapter import Request

# The form that SmolLM2 was trained on, and close to Qwen's.
CALL_OPEN, CALL_CLOSE = "<tool_call>[", "]</tool_call>"

# Free white space lets a model pad without end. A keyword that the engine cannot enforce is left to the caller's check.
_OPTIONS = {
    "whitespace_flexible": False,
    "item_separator": ", ",
    "key_separator": ": ",
    "coerce_one_of": True,
    "lenient": True,
}


def grammar_of(request: Request) -> str | None:
    """A Lark grammar for one tool call or the answer, or None if any text will do."""
    if not request.tools and request.output_schema is None:
        return None
    choices = [
        f"{json.dumps(call_opening(tool.name))} {_json(tool.parameters)} {json.dumps('}' + CALL_CLOSE)}"
        for tool in request.tools
    ]
    schema = request.output_schema
    choices.append(r"/[^<\s](.|\n)*/" if schema is None else _json(schema))
    return "start: " + " | ".join(choices)


def call_opening(name: str) -> str:
    return f'{CALL_OPEN}{{"name": {json.dumps(name)}, "arguments": '


def _json(schema: dict[str, Any]) -> str:
    # The parts of an allOf would each forbid the others' keys.
    closed = schema if '"allOf"' in json.dumps(schema) else _closed(schema)
    return f"%json {json.dumps({**closed, 'x-guidance': _OPTIONS})}"


def _closed(node: Any) -> Any:
    """Forbids keys that the schema does not name. A small model would invent them without end."""
    if isinstance(node, list):
        return [_closed(each) for each in node]
    if not isinstance(node, dict):
        return node
    closed = {key: value if key in ("const", "enum") else _closed(value) for key, value in node.items()}
    named = node.get("properties")
    if node.get("type") == "object" and named and set(node.get("required", ())) <= set(named):
        closed.setdefault("additionalProperties", False)
    return closed
