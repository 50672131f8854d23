"""Recovers the tool calls of a reply that a server left as text, because it could not parse its model's format."""

import ast
import json
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any
from zlib import crc32

from pointsman.core.messages import Message, ToolCall, ToolSpec
from pointsman.runtime.repeats import arguments_of, signature_of
from pointsman.tools.contract import ToolError

# Each call's name and its arguments as JSON text, and where the calls end.
_Found = tuple[list[tuple[str, str]], int]
_Specs = Mapping[str, ToolSpec]

# What only a call has around it.
_MARKER = (
    r"</?(?:\w+:)?(?:tool_?calls?|function_?calls?|tool_use|tools?|tool_code)>|\[/?TOOL_(?:CALLS?|REQUEST)\]"
    r"|\[END_TOOL_REQUEST\]|<\W(?:tool[_▁]call|python_)[\w▁]*\W>|functools(?=\[)|```tool_(?:code|calls?)"
)
_HEADING = r"(?:#{1,4} |\*\*)?(?:tools?|(?:tool|function) calls?)[*:]{0,3} *\n"
_BETWEEN_CALLS = re.compile(
    rf"[\s,;]+|(?P<marker>{_MARKER})|```(?:json\w*|xml|python)?|<\|\w+\|>|{_HEADING}", re.IGNORECASE
)
# A name ahead of JSON arguments, as Mistral, Kimi, DeepSeek and gpt-oss write it.
_NAME_THEN_JSON = re.compile(
    r"(?:(?:assistant<\|channel\|>)?commentary to=|function<\Wtool▁sep\W>)?(?:functions\.)?(?P<name>[\w-]+)(?::\d+)?"
    r"(?:\s|\[ARGS\]|<\W[\w▁]+\W>|json|```)*(?=\{)"
)
_ELEMENT = re.compile(r"""\s*<([\w:-]+)(?:=([\w.-]+)|\s+name=["']([\w.-]+)["'][^<>]*)?>""")
_BARE_NAME = re.compile(r"([\w-]+)\s*(?=<arg_key>|</tool_call>)")
_PYTHON = re.compile(r"\[?\s*[\w.]+\(.*\)\s*\]?", re.DOTALL)
_BROKEN_JSON = re.compile(
    r"""\[?\s*(?:\{\s*["']type["']\s*:\s*["']function["']\s*,\s*["']function["']\s*:\s*)?"""
    r"""\{\s*["']name["']\s*:\s*["']([\w-]+)["']\s*,\s*["'](?:arguments|parameters)["']\s*:"""
)
_STRING_OR_BRACKET = re.compile(r"""'(?:[^'\\]|\\.)*+'?|"(?:[^"\\]|\\.)*+"?|(?P<opens>[\[{])|(?P<closes>[\]}])""")
_OPENS_A_LINE = re.compile(rf"""(?m)^(?:(?:{_MARKER}) *)?(?=(?:\[\s*)?\{{\s*["'](?:name|type|function|tool\w*)["'])""")
# In the line that leads up to a call, these show it rather than make it.
_ONLY_SHOWS = re.compile(
    r"(?i)\b(?:would|could|might|examples?|e\.g|such as|looks? like|if you|you (?:can|may)|blocked|left (?:\w+ )?out"
    r"|(?:do|did|will|I have) not|don't|didn't|won't|never|cannot|can't)\b"
)
_NAME_KEYS = ("name", "tool", "tool_name", "function", "function_name", "action")
ARGUMENT_KEYS = ("arguments", "parameters", "args", "input", "tool_input", "action_input", "params")
_DECODER = json.JSONDecoder(strict=False)
_UNREADABLE = (ValueError, SyntaxError, TypeError, RecursionError, MemoryError)


def with_text_calls(message: Message, key: str, specs: _Specs, *, any_tool: bool = False) -> Message:
    """The message as calls, if its whole text is calls to these tools. One that says anything else stays as it is."""
    try:
        calls = _calls_in(message.content, specs)
    except _UNREADABLE:
        return message
    calls = [(name if name in specs else name.removeprefix("functions."), arguments) for name, arguments in calls]
    return _as_calls(message, key, calls) if any_tool or any(name in specs for name, _ in calls) else message


def with_calls_among_prose(message: Message, key: str, specs: _Specs, earlier: Sequence[Message]) -> Message:
    """The message as the JSON calls that start its lines, less those that it only quotes from `earlier` ones."""
    if not (calls := _calls_among_prose(message.content, specs, only_meant=True)):
        return message
    made = [call for each in earlier for call in each.tool_calls]
    texts = [each.content for each in earlier if each.role != "assistant"]
    for call in made:
        with suppress(ToolError):
            texts += [value for value in arguments_of(call).values() if isinstance(value, str)]
    made += [ToolCall("", *call) for text in texts for call in _calls_among_prose(text, specs)]
    quoted = set(map(signature_of, made))
    return _as_calls(message, key, [call for call in calls if signature_of(ToolCall("", *call)) not in quoted])


def _as_calls(message: Message, key: str, calls: Sequence[tuple[str, str]]) -> Message:
    made = tuple(ToolCall(f"call_{crc32(key.encode()):08x}_{at}", *call) for at, call in enumerate(calls))
    return replace(message, content="", tool_calls=made, native=None) if made else message


def _calls_in(text: str, specs: _Specs) -> list[tuple[str, str]]:
    readers: tuple[Callable[[str, int, bool, _Specs], _Found | None], ...] = (_json, _xml, _named_json, _python)
    calls: list[tuple[str, str]] = []
    at, marked = 0, False
    while at < len(text):
        if between := _BETWEEN_CALLS.match(text, at):
            at, marked = between.end(), marked or bool(between["marker"]) or between[0].startswith("<|")
        elif found := next(filter(None, (read(text, at, marked, specs) for read in readers)), None):
            calls += found[0]
            at = found[1]
        else:
            return []
    return calls


def _calls_among_prose(text: str, specs: _Specs, *, only_meant: bool = False) -> list[tuple[str, str]]:
    calls: list[tuple[str, str]] = []
    at, is_shown = 0, False
    with suppress(*_UNREADABLE):
        while opening := _OPENS_A_LINE.search(text, at):
            prose = [line for line in text[at : opening.start()].splitlines() if _BETWEEN_CALLS.sub("", line)]
            if only_meant and prose:
                is_shown = _ONLY_SHOWS.search(prose[-1]) is not None
            found, at = _json(text, opening.end(), False, specs) or ([], opening.end() + 1)
            calls += [call for call in found if call[0] in specs and not is_shown]
    return calls


def _json(text: str, at: int, marked: bool, specs: _Specs) -> _Found | None:
    try:
        value, end = _value_at(text, at)
    except (ValueError, SyntaxError):
        # The model is told that its arguments are not JSON, and calls again.
        broken = _BROKEN_JSON.match(text, at)
        return ([(broken[1], text[broken.end() :])], len(text)) if broken else None
    if isinstance(value, dict) and value.keys() <= {"tool_calls", "tool_call", "function_call", "role", "content"}:
        value = value.get("tool_calls") or value.get("tool_call") or value.get("function_call")
    calls = [_json_call(each, marked, specs) for each in (value if isinstance(value, list) else [value])]
    return ([call for call in calls if call], end) if calls and all(calls) else None


def _value_at(text: str, at: int) -> tuple[Any, int]:
    """JSON, or the Python literal that a model writes when its chat template shows it the tools as one."""
    try:
        return _DECODER.raw_decode(text, at)
    except json.JSONDecodeError as error:
        if error.pos == at or not text.startswith(("'", "True", "False", "None"), error.pos):
            raise
    depth = 0
    for token in _STRING_OR_BRACKET.finditer(text, at):
        if not (depth := depth + bool(token["opens"]) - bool(token["closes"])):
            return ast.literal_eval(text[at : token.end()]), token.end()
    raise ValueError("the literal is not closed")


def _json_call(value: Any, marked: bool, specs: _Specs) -> tuple[str, str] | None:
    if not isinstance(value, dict):
        return None
    if isinstance(value.get("function"), dict):
        return _json_call(value["function"], True, specs)
    name = next((key for key in _NAME_KEYS if isinstance(value.get(key), str)), None)
    arguments = next((key for key in ARGUMENT_KEYS if key in value), None)
    if name is None or not (arguments or marked):
        return None
    given = value.get(arguments) or {}
    if stray := {key: value[key] for key in value if key not in (name, arguments, "id", "type", "index")}:
        # An argument may follow a brace closed too soon. Any other key, such as a description, makes it data.
        known = specs[value[name]].parameters.get("properties", {}) if value[name] in specs else {}
        if not (arguments and isinstance(given, dict) and stray.keys() <= known.keys() - {"description"}):
            return None
        given = stray | given
    return value[name], json.dumps(given, ensure_ascii=False)


def _named_json(text: str, at: int, marked: bool, specs: _Specs) -> _Found | None:
    if not marked:
        return None
    if named := _NAME_THEN_JSON.match(text, at):
        end = _DECODER.raw_decode(text, named.end())[1]
        return [(named["name"], text[named.end() : end])], end
    return None


def _xml(text: str, at: int, marked: bool, specs: _Specs) -> _Found | None:
    if marked and (bare := _BARE_NAME.match(text, at)):  # GLM
        parts, end = _elements(text, bare.end())
        pairs = {key.strip(): value for (_, key), (_, value) in zip(parts[::2], parts[1::2], strict=True)}
        return [(bare[1], _typed(pairs, specs.get(bare[1])))], end
    parts, end = _elements(text, at, most=1)
    if not parts:
        return None
    name, body = parts[0]
    if name in _NAME_KEYS:
        inner, close = _elements(body, 0, most=1)
        if inner:  # The name and the arguments are inside this element.
            name, body = inner[0][1].strip(), next((part for _, part in _elements(body, close)[0]), "")
        else:
            rest, end = _elements(text, end, most=1)
            name, body = body.strip(), rest[0][1] if rest else ""
    if body.lstrip().startswith("{"):
        return [(name, body.strip())], end
    parts, close = _elements(body, 0)
    return None if body[close:].strip() else ([(name, _typed(dict(parts), specs.get(name)))], end)


def _elements(text: str, at: int, most: int = -1) -> tuple[list[tuple[str, str]], int]:
    """The name and the text of each element in a row. Models escape nothing, so an XML parser would refuse them."""
    found: list[tuple[str, str]] = []
    while len(found) != most and (opening := _ELEMENT.match(text, at)):
        if (end := text.find(closing := f"</{opening[1]}>", opening.end())) < 0:
            break
        found.append((opening[2] or opening[3] or opening[1], text[opening.end() : end]))
        at = end + len(closing)
    return found, at


def _typed(texts: Mapping[str, str], spec: ToolSpec | None) -> str:
    """XML has only text, so the tool's schema says which values are JSON."""
    properties = spec.parameters.get("properties", {}) if spec else {}
    arguments: dict[str, Any] = {}
    for name, text in texts.items():
        arguments[name] = text = text.removeprefix("\n").removesuffix("\n")
        schema = properties.get(name)
        kinds = [each.get("type") for each in (schema, *schema.get("anyOf", ()))] if isinstance(schema, dict) else []
        if "string" not in json.dumps(kinds):
            try:
                arguments[name] = json.loads(text)
            except ValueError:
                continue
    return json.dumps(arguments, ensure_ascii=False)


def _python(text: str, at: int, marked: bool, specs: _Specs) -> _Found | None:
    """Llama's and Gemma's form. With neither brackets nor a marker, it is code that answers a question."""
    if not (marked or text.startswith("[", at)) or not (code := _PYTHON.match(text, at)):
        return None
    tree = ast.parse(code[0].strip(), mode="eval").body
    calls = []
    for call in tree.elts if isinstance(tree, ast.List) else [tree]:
        if not isinstance(call, ast.Call) or call.args:
            return None
        arguments = {each.arg: ast.literal_eval(each.value) for each in call.keywords}
        calls.append((ast.unparse(call.func), json.dumps(arguments, ensure_ascii=False)))
    return calls, code.end()
