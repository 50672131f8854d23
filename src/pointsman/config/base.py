"""The base class of config models: key normalisation, input types and one-line validation errors."""

import re
from collections.abc import Iterator, Mapping
from functools import cache
from inspect import Parameter, Signature
from types import SimpleNamespace
from typing import TYPE_CHECKING, Annotated, Any, Generic, Self, TypeVar, get_type_hints

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from pointsman.core.errors import ConfigError, did_you_mean

Count = Annotated[int, Field(strict=True, ge=1)]
Positive = Annotated[float, Field(strict=True, gt=0)]
AnyCase = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
_Stored = TypeVar("_Stored")
_Given = TypeVar("_Given")

if TYPE_CHECKING:
    from pydantic._internal._model_construction import ModelMetaclass as _ConfigMeta

    class Coerced(Generic[_Stored, _Given]):
        """A field that reads as `_Stored`, while the constructor takes `_Given`, which validation converts.

        Type checkers take a descriptor's `__set__` type for the constructor. At run time this is just `_Stored`.
        """

        def __get__(self, instance: object, owner: object = None) -> _Stored: ...
        def __set__(self, instance: object, value: _Given) -> None: ...

else:

    class Coerced:
        def __class_getitem__(cls, types):
            return types[0]

    class _ConfigMeta(type(BaseModel)):
        # Nested models are not built through this call, so an error keeps the whole path to its key.
        def __call__(cls, /, *args, **values):
            try:
                return super().__call__(*args, **values)
            except ValidationError as error:
                raise ConfigError(describe_error(error, cls.__name__)) from None

        # Pydantic's own signature exists only once a model is built, and shows the validators among the types.
        __signature__ = property(lambda cls: _signature(cls), lambda cls, value: None)


class ConfigModel(BaseModel, metaclass=_ConfigMeta):
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        defer_build=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        hide_input_in_errors=True,
        protected_namespaces=(),
    )

    @classmethod
    def read(cls, value: Any, where: str) -> Self:
        """Validates the value as this model. An error starts with `where`, which names the file or the option."""
        if isinstance(value, cls):
            return value
        try:
            return cls.model_validate(value)
        except ValidationError as error:
            raise ConfigError(describe_error(error, where)) from None

    @classmethod
    def _from_shorthand(cls, value: Any) -> Any:
        return value

    @model_validator(mode="before")
    @classmethod
    def _normalize_keys(cls, value: Any) -> Any:
        """Reads camelCase and other letter case as the snake_case key, and refuses any other key."""
        value = cls._from_shorthand(value)
        if not isinstance(value, Mapping) or value.keys() <= cls.__pydantic_fields__.keys():
            return value
        known = _spellings(cls)
        normalized: dict[str, Any] = {}
        for key, item in value.items():
            name = known.get(squash(str(key)))
            if squash(str(key)) == "timeoutms" and "timeout" in known:
                name, item = "timeout", item / 1000 if type(item) in (int, float) else item
            if name is None:
                raise ValueError(f'unknown key "{str(key)[:60]}"; {did_you_mean(str(key), known.values())}')
            if name in normalized:
                raise ValueError(f'"{name}" is given twice, once as "{key}"; keep one')
            normalized[name] = item
        return normalized


def _signature(model: type[ConfigModel]) -> Signature:
    fields = model.__pydantic_fields__
    types = get_type_hints(SimpleNamespace(__annotations__={name: field.annotation for name, field in fields.items()}))
    defaults = {name: ... if f.default_factory else f.default for name, f in fields.items() if not f.is_required()}
    return Signature(
        [
            Parameter(name, Parameter.KEYWORD_ONLY, default=defaults.get(name, Parameter.empty), annotation=types[name])
            for name in fields
        ]
    )


def sections_in(value: Any, where: str = "") -> Iterator[tuple[str, ConfigModel]]:
    """Every config model nested in `value`, with its path."""
    if isinstance(value, ConfigModel):
        yield where, value
        for name, item in value:
            if item and name not in ("settings", "output_type", "labels"):
                yield from sections_in(item, f"{where}.{name}" if where else name)
    elif isinstance(value, dict):
        for name, item in value.items():
            yield from sections_in(item, f"{where}.{name}")
    elif isinstance(value, tuple):
        for index, item in enumerate(value):
            yield from sections_in(item, f"{where}[{index}]")


def squash(key: str) -> str:
    return key.strip().lower().replace("_", "")


@cache
def _spellings(section: type[ConfigModel]) -> dict[str, str]:
    return {squash(name): name for name in section.__pydantic_fields__}


def describe_error(error: ValidationError, where: str) -> str:
    """The first error, with the path to its key. A value could be a secret, so only a wrong literal is quoted."""
    fault = error.errors(include_url=False)[0]
    path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in fault["loc"]).lstrip(".")
    match fault["type"]:
        case "value_error":
            cause = str(fault["ctx"]["error"])
        case "literal_error":
            given = str(fault["input"])[:40]
            cause = f'unknown value "{given}"; {did_you_mean(given, re.findall(_QUOTED, fault["ctx"]["expected"]))}'
        case "missing":
            cause = "is required"
        case "model_type" | "dict_type" | "dataclass_type":
            cause = "should be a table of keys and values"
        case "tuple_type" | "list_type":
            cause = "should be a list (in TOML, a list of tables is written with [[double brackets]])"
        case "too_long":
            cause = f"has more than the limit of {fault['ctx']['max_length']:,} entries"
        case _:
            cause = fault["msg"].replace("Input should", "should").replace("String should", "should")
    return ": ".join(part for part in (where, path, cause) if part)


_QUOTED = r"'([^']*)'"
