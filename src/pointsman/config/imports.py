"""Loads the Python objects that a config or tasks file names."""

import sys
from functools import reduce
from importlib import import_module
from pathlib import Path
from typing import Any

from pointsman.core.errors import ConfigError


def load(value: Any, folder: Path | None) -> Any:
    """The object at the import path "module:name"; any other kind of value is returned as it is.

    The module may be installed, or lie in `folder`, which is the config's.
    """
    if not isinstance(value, str):
        return value
    module, _, name = value.partition(":")
    if not module or not name:
        raise ConfigError(f'"{value}" is not an import path; write "module:name"')
    if folder and str(folder) not in sys.path:
        # Last, so that a file there cannot stand in for an installed module.
        sys.path.append(str(folder))
    try:
        return reduce(getattr, name.split("."), import_module(module))
    except (Exception, SystemExit) as error:
        raise ConfigError(f'cannot import "{value}": {type(error).__name__}: {error}') from error


def load_instance(value: Any, folder: Path | None, method: str) -> Any:
    """An object that has `method`, such as a router. A class is made into one, with no arguments."""
    if value is None:
        return None
    found = load(value, folder)
    if not callable(getattr(found, method, None)):
        raise ConfigError(f"{value if isinstance(value, str) else type(value).__name__} has no {method}() method")
    try:
        return found() if isinstance(found, type) else found
    except Exception as error:
        raise ConfigError(f"cannot make a {found.__name__}: {type(error).__name__}: {error}") from error
