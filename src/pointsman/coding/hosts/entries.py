"""Pointsman's entries in a host's parsed settings. Whatever the user added to them, or wrote beside them, stays."""

import re
import shlex
from typing import Any, TypeVar

from pointsman.coding.hosts.launcher import launcher, own_arguments

Settings = dict[str, Any]
_Container = TypeVar("_Container", dict[str, Any], list[Any])

SERVER = "pointsman"
_EVENT = "UserPromptSubmit"
_HOOK_TIMEOUT = 10


def set_hook(settings: Settings, host: str, *, wanted: bool) -> None:
    """Adds, updates or removes the prompt hook, in the shape that Claude Code and Codex share."""
    events = _inner(settings, "hooks", {})
    groups = _inner(events, _EVENT, [])
    is_there = False
    for group in [group for group in groups if isinstance(group, dict)]:
        hooks = _inner(group, "hooks", [])
        for hook in [hook for hook in hooks if isinstance(hook, dict)]:
            command = str(hook.get("command"))
            arguments = _hook_arguments(command)
            # One that the user wrapped in another command is theirs, and a second would answer each prompt twice.
            is_there |= arguments is not None or re.search(r"pointsman\S* code hook", command) is not None
            if arguments is not None and wanted:
                hook["command"] = shlex.join(launcher() + arguments)
            elif arguments is not None:
                hooks.remove(hook)
                if not hooks:
                    groups.remove(group)
    if wanted and not is_there:
        command = shlex.join([*launcher(), "code", "hook", "--host", host])
        groups.append({"hooks": [{"type": "command", "command": command, "timeout": _HOOK_TIMEOUT}]})
    if wanted or is_there:
        _put(events, _EVENT, groups)
        _put(settings, "hooks", events)


def set_server(settings: Settings, key: str, *, wanted: bool) -> None:
    """Adds, updates or removes the MCP server in the table `key`."""
    servers = _inner(settings, key, {})
    server = _inner(servers, SERVER, {})
    arguments = own_arguments([str(server.get("command")), *_inner(server, "args", [])]) if server else ["mcp"]
    if arguments is None or not (wanted or server):
        return
    command, *arguments = launcher() + arguments
    _put(servers, SERVER, server | {"command": command, "args": arguments} if wanted else {})
    _put(settings, key, servers)


def _hook_arguments(command: str) -> list[str] | None:
    try:
        arguments = own_arguments(shlex.split(command))
    except ValueError:
        return None
    is_plain = arguments and all(shlex.quote(argument) == argument for argument in arguments)
    return arguments if arguments and is_plain and arguments[:2] == ["code", "hook"] else None


def _inner(table: Settings, key: str, empty: _Container) -> _Container:
    value = table.get(key)
    if value is None:
        return empty
    if not isinstance(value, type(empty)):
        raise ValueError(f'"{key}" should hold {"a list" if isinstance(empty, list) else "keys and values"}')
    return value


def _put(table: Settings, key: str, value: object) -> None:
    if value:
        table[key] = value
    else:
        table.pop(key, None)
