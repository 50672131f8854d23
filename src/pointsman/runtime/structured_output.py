"""Reads a reply as the structured value that was asked for."""

import json
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from pydantic import BaseModel, ConfigDict, PydanticUserError, TypeAdapter, ValidationError

from pointsman.core.errors import ConfigError

_FENCED = re.compile(r"```[a-zA-Z]*[ \t]*\r?\n(.*?)```[ \t]*(?:\r?\n|$)", re.DOTALL)
# What starts JSON, and not a "{name}" or a "[link]" in a sentence.
_OPENING = re.compile(r"""\{\s*(?:["'}]|\w+\s*:|$)|\[\s*(?:["'{\[\]\d-]|true|false|null|$)""")
_FOOTNOTE = re.compile(r"\[\d+\]")
_DECODER = json.JSONDecoder()


class OutputValidationError(Exception):
    """What is wrong with a reply, in words that the model can act on."""


@dataclass(frozen=True, slots=True)
class OutputSchema:
    """`read` gives the typed value and its JSON, or raises OutputFault."""

    schema: dict[str, Any]
    read: Callable[[str], tuple[Any, Any]]
    invalid_code: str = "INVALID_OUTPUT"


class Verdict(BaseModel):
    """A gate's judgement of the work before it."""

    model_config = ConfigDict(strict=True, defer_build=True)

    reason: str
    approved: bool


def output_schema_of(output_type: Any) -> OutputSchema | None:
    """The shape of a Python type or a JSON Schema. Plain text has none."""
    if output_type is None or output_type is str:
        return None
    try:
        return _schema_shape(json.dumps(output_type)) if isinstance(output_type, dict) else _type_shape(output_type)
    except (PydanticUserError, TypeError) as error:
        cause = str(error).partition("\n")[0]
        raise ConfigError(f"output_type should be a type that pydantic can check, or a JSON Schema: {cause}") from None


def json_text(text: str) -> str:
    """Models that were only asked for JSON often put it in a code fence, after their thinking, or amid a sentence."""
    text = text.strip()
    if text.startswith("<think>"):
        text = text.partition("</think>")[2].strip()
    if not text.startswith(("{", "[", '"')) and (fenced := _FENCED.match(text, max(text.find("```"), 0))):
        return fenced[1]
    return text if _is_json(text) else _only_value_in(text) or text


def _only_value_in(text: str) -> str | None:
    """The text's one object or array. With several, or with a broken one, it is not clear what the answer is."""
    found: dict[str, None] = {}
    at = 0
    while opening := _OPENING.search(text, at):
        try:
            at = _DECODER.raw_decode(text, opening.start())[1]
        except (ValueError, RecursionError):
            return None
        found[text[opening.start() : at]] = None
    # A footnote's mark, such as [1], is an array too.
    values = [each for each in found if not _FOOTNOTE.fullmatch(each)] or list(found)
    return values[0] if len(values) == 1 else None


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def json_value(text: str) -> Any:
    try:
        return strict_json(json_text(text))
    except (ValueError, RecursionError) as error:
        raise OutputValidationError(f"it is not valid JSON ({error}). Give only the JSON.") from None


def strict_json(text: str) -> Any:
    """Refuses NaN and infinities, which Python would read and then write as something that is not JSON."""
    return json.loads(text, parse_constant=_finite, parse_float=_finite)


def _finite(number: str) -> float:
    if not math.isfinite(value := float(number)):
        raise ValueError(f"{number[:20]} is not a finite number")
    return value


@lru_cache(maxsize=256)
def _type_shape(output_type: Any) -> OutputSchema:
    adapter: TypeAdapter[Any] = TypeAdapter(output_type)

    def read(text: str) -> tuple[Any, Any]:
        try:
            value = adapter.validate_json(json_text(text))
        except ValidationError as error:
            faults = (f"{'.'.join(map(str, each['loc'])) or 'the JSON'}: {each['msg']}" for each in error.errors()[:10])
            raise OutputValidationError("; ".join(faults)) from None
        return value, json.loads(adapter.dump_json(value, by_alias=True), parse_constant=lambda _: None)

    return OutputSchema(adapter.json_schema(), read)


@lru_cache(maxsize=256)
def _schema_shape(schema_text: str) -> OutputSchema:
    from jsonschema import Draft202012Validator, SchemaError
    from jsonschema.exceptions import best_match
    from referencing import Registry

    schema = json.loads(schema_text)
    try:
        Draft202012Validator.check_schema(schema)
    except SchemaError as error:
        raise ConfigError(f"output_type is not a valid JSON Schema: {error.message}") from None
    # An empty registry, so that a $ref is never fetched.
    validator = Draft202012Validator(schema, registry=Registry())

    def read(text: str) -> tuple[Any, Any]:
        value = json_value(text)
        if fault := best_match(validator.iter_errors(value)):
            raise OutputValidationError(f"{fault.json_path}: {fault.message[:500]}")
        return value, value

    return OutputSchema(schema, read)
