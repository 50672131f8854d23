"""A conversation as plain turns, which every chat template can take."""

import json
from collections.abc import Iterator
from typing import Any

from pointsman.core.messages import ToolSpec
from pointsman.providers.adapter import Request
from pointsman.providers.local.grammar import CALL_CLOSE, call_opening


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
    schema = tool.parameters
    shown = {"name": tool.name, "description": tool.description, "parameters": schema.get("properties", {})}
    return shown | ({"$defs": schema["$defs"]} if "$defs" in schema else {})


def _is_explained(schema: dict[str, Any], system: str) -> bool:
    """Reading a prompt is slow on a CPU, so a schema whose keys the prompt already lists is not spelt out."""
    keys = schema.get("properties")
    return bool(keys) and "JSON" in system and all(f'"{key}"' in system or f"{key}:" in system for key in keys or ())


def _dumps(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
