"""Serialises a run's config as JSON with its secrets redacted, and restores it."""

from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import PurePath, PureWindowsPath
from typing import Any

from pointsman.config.base import ConfigModel
from pointsman.config.schema import Config
from pointsman.core.errors import ConfigError
from pointsman.core.snapshot import WITHHELD, has_withheld
from pointsman.core.tasks import WorkValidator


def dump_redacted(value: Any) -> Any:
    """The value as JSON. Of a section, only the keys that differ from their defaults are kept."""
    if isinstance(value, ConfigModel):
        defaults = _defaults(type(value))
        return {
            name: _dump_field(name, item)
            for name, item in value.__dict__.items()
            if name not in defaults or item != defaults[name]
        }
    if isinstance(value, Mapping):
        return {str(key): dump_redacted(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [dump_redacted(item) for item in value]
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, WorkValidator) and value.recorded is not None:
        return value.recorded
    if isinstance(value, PurePath):
        return str(value)
    named = getattr(value, "spec", value)
    return f"{WITHHELD} {getattr(named, 'name', None) or getattr(value, '__name__', type(value).__name__)}"


@cache
def _defaults(section: type[ConfigModel]) -> dict[str, Any]:
    """Asking pydantic for a default is slow, and every recorded run serialises its config."""
    fields = section.__pydantic_fields__.items()
    return {name: field.get_default(call_default_factory=True) for name, field in fields if not field.is_required()}


def _dump_field(name: str, value: Any) -> Any:
    if name == "api_key":
        return WITHHELD
    if name == "check":  # A command line may hold a secret. A run that needs its check records it redacted.
        return None
    if name in ("headers", "env") and isinstance(value, Mapping):
        return dict.fromkeys(value, WITHHELD)
    return dump_redacted(value)


def restore_config(recorded: Mapping[str, Any], current: Config) -> Config:
    """The recorded config. Keys and Python objects come from `current`, where it has the same setting."""
    sections: dict[str, Any] = {}
    for name, was in recorded.items():
        now = getattr(current, name, None)
        if isinstance(now, dict):
            sections[name] = {key: _restore_section(item, now.get(key), f"{name}.{key}") for key, item in was.items()}
        else:
            sections[name] = _restore_section(was, now, name)
    return Config.read(sections, "the run's config")


def _restore_section(was: Any, now: Any, where: str) -> Any:
    if dump_redacted(now) == was:
        return now
    if has_withheld(was):
        raise ConfigError(f"the run's {where} held a key or a Python object, which is not recorded; give it again")
    return was


def differences(was: Any, now: Any, place: str = "") -> Iterator[str]:
    """Where two dumped values differ. Only the places are named, since a value may be private."""
    if isinstance(was, dict) and isinstance(now, dict):
        for name in {**was, **now}:
            # A client of Temporal need not have the workers' secrets.
            if name in was or name not in ("api_key", "headers", "env"):
                yield from differences(was.get(name), now.get(name), f"{place}.{name}".lstrip("."))
    elif isinstance(was, list) and isinstance(now, list) and len(was) == len(now):
        for at, pair in enumerate(zip(was, now, strict=True)):
            yield from differences(pair[0], pair[1], f"{place}[{at}]")
    elif place.endswith(".route.learned") and was and now:
        # Each machine keeps the file beside its own config. A Windows path takes both kinds of separator.
        if PureWindowsPath(was).name != PureWindowsPath(now).name:
            yield place
    elif was != now:
        yield place
