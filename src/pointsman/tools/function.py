"""Makes a tool of a typed Python function, with a JSON Schema from its signature and docstring."""

import asyncio
import copy
import inspect
import json
import sys
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property, partial, update_wrapper
from types import MethodType, SimpleNamespace, UnionType
from typing import (
    Annotated,
    Any,
    Generic,
    ParamSpec,
    TypedDict,
    TypeVar,
    Union,
    Unpack,
    get_args,
    get_origin,
    get_type_hints,
    overload,
)
from weakref import WeakKeyDictionary

from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema

from pointsman.core.errors import ConfigError, did_you_mean
from pointsman.core.messages import ToolSpec
from pointsman.core.threads import invoke
from pointsman.tools.arguments import decode_strings
from pointsman.tools.contract import Tool, ToolContext, ToolError, ToolOutput, provider_name
from pointsman.tools.output import OutputReader

P = ParamSpec("P")
R = TypeVar("R")
_MAX_PROBLEMS = 8


class _LeanSchema(GenerateJsonSchema):
    """Leaves out what would cost tokens, or raise a warning, and tell the model nothing."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


@dataclass(frozen=True, slots=True)
class _Signature:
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


# Keyed by the underlying function, so that a method or partial made for each request is cheap and is not kept alive.
_signatures: WeakKeyDictionary[Any, dict[tuple[int, frozenset[str]], _Signature]] = WeakKeyDictionary()


class ToolOptions(TypedDict, total=False):
    """What `@tool` takes."""

    consequential: bool
    idempotent: bool
    timeout: float | None
    name: str | None
    description: str | None


class FunctionTool(Tool, Generic[P, R]):
    """A function that a model can call. It can still be called, or bound as a method, as before."""

    def __init__(
        self,
        function: Callable[P, R],
        *,
        consequential: bool = False,
        idempotent: bool | None = None,
        timeout: float | None = None,
        name: str | None = None,
        description: str | None = None,
    ) -> None:
        if not callable(function):
            raise ConfigError(f"a tool is a function, not {type(function).__name__}; to name one, use tool(name=...)")
        if name is not None and provider_name(name) != name:
            raise ConfigError(f'providers would refuse the tool name "{name}"; use "{provider_name(name)}"')
        if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
            raise ConfigError(f"a tool's timeout is a number of seconds above 0, not {timeout!r}")
        update_wrapper(self, function, updated=())
        self.function = function
        # A partial or a wrapper of a consequential tool must not slip past approval.
        inner = _inner_tool(function)
        self.consequential = consequential or bool(inner and inner.consequential)
        # A wrapper may do more than the tool that it wraps, so only a partial is as safe to repeat.
        same = inner is not None and _unbind(inner)[0] is _unbind(function)[0]
        self.idempotent = bool(same and inner and inner.idempotent) if idempotent is None else idempotent
        self.timeout = timeout or (inner.timeout if inner else None)
        self._name: str | None = name or (inner._name if inner else None)
        self._description: str | None = description or (inner._description if inner else None)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> "FunctionTool[..., R]":
        if instance is None or not inspect.isfunction(self.function):
            return self
        bound = copy.copy(self)
        bound.function = MethodType(self.function, instance)
        for derived in ("spec", "_signature"):
            vars(bound).pop(derived, None)
        return bound

    # Read on first use, when the types that the annotations name have all been defined.
    @cached_property
    def _signature(self) -> _Signature:
        function, count, names = _unbind(self.function)
        try:
            known = _signatures.setdefault(function, {})
        except TypeError:  # Some built-in callables cannot be weakly referred to.
            known = {}
        if (count, names) not in known:
            known[count, names] = _read_signature(function, count, names)
        return known[count, names]

    @cached_property
    def spec(self) -> ToolSpec:  # type: ignore[override]
        function = _unbind(self.function)[0]
        own_name = function.__qualname__.removesuffix(".__call__").rpartition(".")[2]
        if function.__name__ != "__call__":
            own_name = function.__name__
        signature = self._signature
        return ToolSpec(
            self._name or provider_name(own_name), self._description or signature.description, signature.schema
        )

    def parse(self, arguments: dict[str, Any], context: ToolContext) -> dict[str, Any]:
        """The arguments stay JSON, so that they can be shown for approval and saved with a paused run."""
        arguments = decode_strings(arguments, self._signature.schema)
        self._signature.validate(arguments)
        return arguments

    async def run(self, arguments: dict[str, Any], context: ToolContext) -> str | ToolOutput:
        positional, named = self._signature.bind(arguments, context)
        function: Callable[..., Any] = self.function
        try:
            async with asyncio.timeout(self.timeout) as limit:
                return await _output_of(partial(function, *positional, **named))
        except ToolError as error:  # It may quote another exception.
            raise ToolError(context.redactor.redact_error(str(error))) from error
        except TimeoutError:
            if not limit.expired():
                raise
            warning = "" if self.idempotent else " It may have taken effect, or may still; check before you repeat it."
            raise ToolError(f"The tool timed out after {self.timeout:g} seconds.{warning}") from None


@overload
def tool(function: Callable[P, R], /, **options: Unpack[ToolOptions]) -> FunctionTool[P, R]: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> Callable[[Callable[P, R]], FunctionTool[P, R]]: ...
def tool(function: Callable[..., Any] | None = None, /, **options: Unpack[ToolOptions]) -> Any:
    """Marks a function as a tool.

    A `consequential` one changes something outside the run, and needs approval. An `idempotent` one is safe to run
    again after it was interrupted. `timeout` bounds one call, in seconds.
    """
    if unknown := options.keys() - ToolOptions.__annotations__:
        raise TypeError(
            f'tool() has no option "{min(unknown)}"; {did_you_mean(min(unknown), ToolOptions.__annotations__)}'
        )
    decorate = partial(FunctionTool, **options)
    return decorate if function is None else decorate(function)


def as_tool(value: object) -> Tool:
    """A Tool as it is, or the tool for a function. A function that cannot be one raises ConfigError here."""
    if isinstance(value, Tool):
        found = value
    elif callable(value):
        found = FunctionTool(value)
    else:
        raise ConfigError(f"a tool is a function or a Tool, not {type(value).__name__}")
    _ = found.spec
    return found


def _inner_tool(function: Any) -> "FunctionTool[..., Any] | None":
    while function is not None and not isinstance(function, FunctionTool):
        function = function.func if isinstance(function, partial) else getattr(function, "__wrapped__", None)
    return function


def _unbind(function: Any) -> tuple[Any, int, frozenset[str]]:
    """The plain function underneath, with the count and the names of the arguments already given to it."""
    count, names = 0, frozenset[str]()
    while True:
        if isinstance(function, FunctionTool):
            function = function.function
        elif isinstance(function, partial):
            function, count, names = function.func, count + len(function.args), names.union(function.keywords)
        elif inspect.ismethod(function):
            function, count = function.__func__, count + 1
        elif not hasattr(function, "__qualname__"):
            function = function.__call__
        else:
            return function, count, names


async def _output_of(call: Callable[[], Any]) -> str | ToolOutput:
    reader = OutputReader()
    try:
        if inspect.iscoroutinefunction(call):
            value = reader.read(await invoke(call))
        else:
            # On the function's own thread, since an iterator such as a database's cursor may be tied to it.
            [value] = await invoke(lambda: [reader.read(call())])
        while inspect.isawaitable(value):
            value = reader.read(await value)
        return await reader.finish(value)
    finally:
        reader.abandon()


def _read_signature(function: Callable[..., Any], bound_count: int, bound_names: frozenset[str]) -> _Signature:
    """The signature that is left once the first `bound_count` parameters, and those named, have values."""
    import docstring_parser

    label = getattr(function, "__qualname__", type(function).__name__)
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
        hint = _resolve(parameter, function, label)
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
    return _Signature(description, schema, model, tuple(context_names), tuple(positional_names))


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


def _resolve(parameter: inspect.Parameter, function: Any, label: str) -> Any:
    """One annotation at a time, so that a return type imported only for type checkers does no harm."""
    if parameter.annotation is parameter.empty:
        return Any
    original = inspect.unwrap(function)
    module = getattr(original, "__globals__", None) or vars(sys.modules[original.__module__])
    holder = SimpleNamespace(__annotations__={"hint": parameter.annotation})
    names = {"ToolContext": ToolContext, **module}
    try:
        return get_type_hints(holder, names, include_extras=True)["hint"]
    except (NameError, AttributeError, SyntaxError, TypeError) as error:
        raise ConfigError(
            f'the type of "{parameter.name}" in the tool {label} cannot be resolved ({error}); '
            "import or define it at the top level of the module, outside any function or TYPE_CHECKING block"
        ) from None


def _is_context(hint: Any) -> bool:
    if get_origin(hint) in (Annotated, Union, UnionType):
        return any(_is_context(part) for part in get_args(hint))
    return hint is ToolContext
