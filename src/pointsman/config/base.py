"""The base of every settings class: the spellings that it accepts, and one-line errors."""

import re
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from pointsman.core.errors import ConfigError, did_you_mean

Count = Annotated[int, Field(strict=True, ge=1)]
Positive = Annotated[float, Field(strict=True, gt=0)]
AnyCase = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)


class ConfigModel(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        defer_build=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        hide_input_in_errors=True,
        protected_namespaces=(),
    )

    def __init__(self, /, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            raise ConfigError(describe_error(error, type(self).__name__)) from None

    # Nested sections must not go through __init__, or their errors would lose the path to the key.
    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]

    @classmethod
    def read(cls, value: Any, where: str) -> Self:
        """The value as this section. An error starts with `where`, which names the file or the option."""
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
    def _respell(cls, value: Any) -> Any:
        """Reads camelCase and other letter case as the snake_case key, and refuses any other key."""
        value = cls._from_shorthand(value)
        if not isinstance(value, Mapping) or value.keys() <= cls.__pydantic_fields__.keys():
            return value
        known = _spellings(cls)
        respelled: dict[str, Any] = {}
        for key, item in value.items():
            name = known.get(squash(str(key)))
            if name is None:
                raise ValueError(f'unknown key "{str(key)[:60]}"; {did_you_mean(str(key), known.values())}')
            if name in respelled:
                raise ValueError(f'"{name}" is given twice, once as "{key}"; keep one')
            respelled[name] = item
        return respelled


def sections_in(value: Any, where: str = "") -> Iterator[tuple[str, ConfigModel]]:
    """Every section within `value`, with the path to it."""
    if isinstance(value, ConfigModel):
        yield where, value
        for name, item in value:
            if item and name not in ("settings", "output_type"):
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
    """The first fault, with the path to its key. A value is shown only if it should have been one of a few words."""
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
