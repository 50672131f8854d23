"""Turns a function's signature and docstring into a JSON Schema, and a model's arguments into a call."""

import inspect
import json
import sys
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from types import SimpleNamespace, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema

from pointsman.core.errors import ConfigError
from pointsman.tools.contract import ToolContext, ToolError

_MAX_PROBLEMS = 8


class _LeanSchema(GenerateJsonSchema):
    """Leaves out what would cost tokens, or raise a warning, and tell the model nothing."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


@dataclass(frozen=True, slots=True)
class Signature:
    """What a model may pass to a function. It holds no reference to the function or to its bound values."""

    description: str
    schema: dict[str, Any]
    model: type[BaseModel]
    context_names: tuple[str, ...]
    positional_names: tuple[str, ...]

    def validate(self, arguments: dict[str, Any]) -> BaseModel:
        # For `limit: int = None` the schema shows a default of null, so a model may well send it.
        optional = {name for name, each in self.schema["properties"].items() if each.get("default", ...) is None}
        arguments = {name: value for name, value in arguments.items() if value is not None or name not in optional}
        try:
            # As JSON, so that a strict type still accepts a date or a tuple in the only form a model can write.
            return self.model.model_validate_json(json.dumps(arguments))
        except ValidationError as error:
            problems = [
                f"{'.'.join(map(str, each['loc']))[:100] or 'arguments'}: "
                f"{'no such argument' if each['type'] == 'extra_forbidden' else each['msg']}"
                for each in error.errors()[:_MAX_PROBLEMS]
            ]
            expected = ", ".join(self.schema["properties"]) or "no arguments"
            raise ToolError(f"Invalid arguments. {'; '.join(problems)}. This tool takes: {expected}.") from None

    def bind(self, arguments: dict[str, Any], context: ToolContext) -> tuple[list[Any], dict[str, Any]]:
        values = self.validate(arguments)
        named = {str(field.alias): getattr(values, key) for key, field in self.model.model_fields.items()}
        named |= dict.fromkeys(self.context_names, context)
        return [named.pop(name) for name in self.positional_names], named


def read_signature(
    function: Callable[..., Any], bound_count: int, bound_names: frozenset[str], namespace: Mapping[str, Any]
) -> Signature:
    """The signature that is left once the first `bound_count` parameters, and those named, have values."""
    import docstring_parser

    label = getattr(function, "__qualname__", type(function).__name__)
    if inspect.isasyncgenfunction(function) or inspect.isgeneratorfunction(function):
        raise ConfigError(f"the tool {label} is a generator; make it return its whole result")
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:
        raise ConfigError(f"the tool {label} has no signature; wrap it in a typed function") from None
    docstring = docstring_parser.parse(inspect.getdoc(function) or "")
    fields: dict[str, Any] = {}
    context_names, positional_names = [], []
    for index, parameter in enumerate(parameters):
        name = parameter.name
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD) or name in bound_names:
            continue
        if index < bound_count and parameter.kind is not parameter.KEYWORD_ONLY:
            continue
        if parameter.kind is parameter.POSITIONAL_ONLY:
            positional_names.append(name)
        hint = _resolve(parameter, function, label, namespace)
        if _is_context(hint):
            context_names.append(name)
        else:
            # Under an alias, because pydantic reserves names such as `schema`, `copy` and `_id`.
            fields[f"field_{index}"] = _field(parameter, hint)
    try:
        model = create_model("Arguments", __config__=ConfigDict(extra="forbid"), **fields)
        schema = model.model_json_schema(schema_generator=_LeanSchema)
    except PydanticUserError as error:
        cause = error.message.splitlines()[0].partition(". ")[0]
        raise ConfigError(
            f"the tool {label} has a parameter that a model cannot write as JSON ({cause}); "
            "use a plain type, or pass the value through ToolContext"
        ) from None
    del schema["title"]
    for documented in docstring.params:
        if documented.description and documented.arg_name in schema["properties"]:
            schema["properties"][documented.arg_name].setdefault("description", documented.description)
    description = (docstring.description or "").strip()
    return Signature(description, schema, model, tuple(context_names), tuple(positional_names))


def _field(parameter: inspect.Parameter, hint: Any) -> Any:
    name = parameter.name
    alias = Field(alias=name, validation_alias=name)
    if isinstance(parameter.default, FieldInfo):
        return Annotated[hint, parameter.default, alias]
    if parameter.default is parameter.empty:
        return Annotated[hint, alias]
    default = parameter.default
    if isinstance(default, Hashable):
        return Annotated[hint, alias], default
    # Pydantic would hand the function a copy of a mutable default.
    return Annotated[hint, alias], Field(default_factory=lambda: default)


def _resolve(parameter: inspect.Parameter, function: Any, label: str, namespace: Mapping[str, Any]) -> Any:
    """One annotation at a time, so that a return type imported only for type checkers does no harm."""
    if parameter.annotation is parameter.empty:
        return Any
    original = inspect.unwrap(function)
    module = getattr(original, "__globals__", None) or vars(sys.modules[original.__module__])
    holder = SimpleNamespace(__annotations__={"hint": parameter.annotation})
    names = {"ToolContext": ToolContext, **module, **namespace}
    try:
        return get_type_hints(holder, names, include_extras=True)["hint"]
    except (NameError, AttributeError, SyntaxError, TypeError) as error:
        raise ConfigError(
            f'the type of "{parameter.name}" in the tool {label} cannot be resolved ({error}); '
            "import or define it at the top of the module"
        ) from None


def _is_context(hint: Any) -> bool:
    if get_origin(hint) in (Annotated, Union, UnionType):
        return any(_is_context(part) for part in get_args(hint))
    return hint is ToolContext
