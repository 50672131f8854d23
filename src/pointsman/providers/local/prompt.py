"""A request as a local model takes it: plain turns, and a grammar that keeps its JSON and tool calls well-formed."""

import json
from collections.abc import Iterator
from typing import Any

from pointsman.core.messages import ToolSpec
from pointsman.providers.adapter import Request
from pointsman.providers.schemas import portable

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


def turns_of(request: Request) -> list[dict[str, str]]:
    """Neighbours with one role are joined, since many templates insist that the roles alternate."""
    turns: list[dict[str, str]] = []
    for role, text in _parts(request):
        # The engine takes only valid UTF-8, which a lone surrogate is not.
        text = text.encode(errors="replace").decode()
        if turns and turns[-1]["role"] == role:
            turns[-1]["content"] += f"\n\n{text}" if text else ""
        elif text or role != "system":
            turns.append({"role": role, "content": text})
    return turns


def _parts(request: Request) -> Iterator[tuple[str, str]]:
    schema = request.output_schema
    form = "in plain text" if schema is None else "as JSON"
    yield "system", request.system
    if request.tools:
        example = call_opening("function_name") + '{"argument": "value"}}' + CALL_CLOSE
        yield (
            "system",
            f"You can call these functions:\n<tools>{_dumps([_described(tool) for tool in request.tools])}</tools>\n\n"
            f"If the request needs one of them, reply only with:\n{example}\nIf none of them is needed, answer {form}.",
        )
    if schema is not None and not _is_explained(schema, request.system):
        yield "system", f"Give your answer as JSON that fits this schema:\n{_dumps(schema)}"
    names: dict[str | None, str] = {}
    for message in request.messages:
        if message.role == "tool":
            outcome = "failed" if message.is_error else "returned"
            yield "user", f"{names.get(message.tool_call_id, 'The function')} {outcome}:\n{message.content}"
        elif message.content or not message.tool_calls:
            yield message.role, message.content
        for call in message.tool_calls:
            names[call.id] = call.name
            yield "assistant", f"{call_opening(call.name)}{call.arguments}}}{CALL_CLOSE}"
    # Without this a small model makes the same call again.
    if request.messages and request.messages[-1].role == "tool":
        yield "user", f"If that is enough, give me the answer {form}."


def _described(tool: ToolSpec) -> dict[str, Any]:
    schema = portable(tool.parameters)
    shown = {"name": tool.name, "description": tool.description, "parameters": schema.get("properties", {})}
    return shown | ({"$defs": schema["$defs"]} if "$defs" in schema else {})


def _is_explained(schema: dict[str, Any], system: str) -> bool:
    """Reading a prompt is slow on a CPU, so a schema whose keys the prompt already lists is not spelt out."""
    keys = schema.get("properties")
    return bool(keys) and "JSON" in system and all(f'"{key}"' in system or f"{key}:" in system for key in keys or ())


def _dumps(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
