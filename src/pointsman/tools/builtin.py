"""The tools that an agent is granted by name."""

from importlib import import_module

from pointsman.core.errors import ConfigError, did_you_mean
from pointsman.tools.contract import Tool

_MODULES = {
    "file_read": "files",
    "file_write": "files",
    "file_edit": "files",
    "grep": "search",
    "glob": "search",
    "bash": "shell",
}
BUILTIN_NAMES = tuple(_MODULES)


def builtin(name: str) -> Tool:
    if name not in _MODULES:
        raise ConfigError(f'there is no built-in tool "{name}"; {did_you_mean(name, BUILTIN_NAMES)}')
    found: Tool = getattr(import_module(f"pointsman.tools.{_MODULES[name]}"), name)
    return found
