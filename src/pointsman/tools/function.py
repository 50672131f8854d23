"""Makes a tool of a typed Python function."""

import copy
import inspect
import re
import sys
from collections.abc import Callable, Mapping
from functools import cached_property, partial, update_wrapper
from types import MethodType
from typing import Any, Generic, ParamSpec, TypeVar, overload
from weakref import WeakKeyDictionary

from pydantic_core import to_json

from pointsman.core.errors import ConfigError
from pointsman.core.messages import ToolSpec
from pointsman.core.threads import invoke
from pointsman.tools.contract import Tool, ToolContext
from pointsman.tools.names import provider_name
from pointsman.tools.signature import Signature, read_signature

P = ParamSpec("P")
R = TypeVar("R")

# Keyed by the underlying function, so that a method or partial made for each request is cheap and is not kept alive.
_signatures: WeakKeyDictionary[Any, dict[tuple[int, frozenset[str]], Signature]] = WeakKeyDictionary()


class FunctionTool(Tool, Generic[P, R]):
    """A function that a model can call. It can still be called, or bound as a method, as before."""

    def __init__(
        self,
        function: Callable[P, R],
        *,
        consequential: bool = False,
        name: str | None = None,
        description: str | None = None,
        namespace: Mapping[str, Any] | None = None,
    ) -> None:
        """`namespace` has the local names that the function's string annotations may use."""
        if not callable(function):
            raise ConfigError(f"a tool is a function, not {type(function).__name__}; to name one, use tool(name=...)")
        if name is not None and provider_name(name) != name:
            raise ConfigError(f'providers would refuse the tool name "{name}"; use "{provider_name(name)}"')
        update_wrapper(self, function, updated=())
        self.function = function
        # A partial or a wrapper of a consequential tool must not slip past approval.
        inner = _inner_tool(function)
        self.consequential = consequential or bool(inner and inner.consequential)
        self._name: str | None = name or (inner._name if inner else None)
        self._description: str | None = description or (inner._description if inner else None)
        self._namespace: Mapping[str, Any] = namespace or (inner._namespace if inner else {})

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
    def _signature(self) -> Signature:
        function, count, names = _unbind(self.function)
        try:
            known = _signatures.setdefault(function, {})
        except TypeError:  # Some built-in callables cannot be weakly referred to.
            known = {}
        if (count, names) not in known:
            known[count, names] = read_signature(function, count, names, self._namespace)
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
        self._signature.validate(arguments)
        return arguments

    async def run(self, arguments: dict[str, Any], context: ToolContext) -> str:
        positional, named = self._signature.bind(arguments, context)
        function: Callable[..., Any] = self.function
        return _as_text(await invoke(partial(function, *positional, **named)))


@overload
def tool(function: Callable[P, R], /) -> FunctionTool[P, R]: ...
@overload
def tool(
    function: Callable[P, R], /, *, consequential: bool = ..., name: str | None = ..., description: str | None = ...
) -> FunctionTool[P, R]: ...
@overload
def tool(
    *, consequential: bool = ..., name: str | None = ..., description: str | None = ...
) -> Callable[[Callable[P, R]], FunctionTool[P, R]]: ...
def tool(
    function: Callable[..., Any] | None = None,
    /,
    *,
    consequential: bool = False,
    name: str | None = None,
    description: str | None = None,
) -> Any:
    """Marks a function as a tool. A consequential one changes something outside the run, and needs approval."""
    scope = sys._getframe(1).f_locals

    def decorate(target: Callable[..., Any]) -> FunctionTool[..., Any]:
        used = re.findall(r"\w+", " ".join(each for each in _annotations(target) if isinstance(each, str)))
        namespace = {word: scope[word] for word in used if word in scope}
        return FunctionTool(
            target, consequential=consequential, name=name, description=description, namespace=namespace
        )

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


def _annotations(function: object) -> list[Any]:
    try:
        return list(getattr(function, "__annotations__", {}).values())
    except NameError:  # From Python 3.14, reading them evaluates names that may not be defined yet.
        return []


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


def _as_text(result: Any) -> str:
    if isinstance(result, str):
        return result
    try:
        return to_json(result, fallback=str).decode()
    except ValueError:  # The work is done; an error here would invite the model to do it again.
        return repr(result)
