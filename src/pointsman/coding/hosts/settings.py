"""Edits Pointsman's entries in a host's settings and leaves the rest. A ValueError says why a file cannot be edited."""

import json
import re
import shlex
import shutil
import sys
import sysconfig
import tomllib
from collections.abc import Callable
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import Any, TypeVar

import tomlkit
from tomlkit.items import Table

Settings = dict[str, Any]
_Container = TypeVar("_Container", dict[str, Any], list[Any])

_SERVER = "pointsman"
_EVENT = "UserPromptSubmit"
_HOOK_TIMEOUT = 10
_SERVERS = "mcp_servers"
# -P keeps a folder named pointsman in the host's project from being imported in place of this package.
_AS_MODULE = ["-P", "-m", "pointsman"]


def launcher() -> list[str]:
    """An absolute command for this installation, because a host's PATH is seldom the shell's."""
    if script := shutil.which("pointsman", path=sysconfig.get_path("scripts")):
        return [Path(script).absolute().as_posix()]
    return [Path(sys.executable).as_posix(), *_AS_MODULE]


def _own_arguments(command: list[str]) -> list[str] | None:
    """What follows the launcher of this or another installation; None for any other command."""
    if command and re.search(r"(?:^|[/\\])pointsman(?:\.exe)?$", command[0], re.IGNORECASE):
        return command[1:]
    return command[4:] if command[1:4] == _AS_MODULE else None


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
    server = _inner(servers, _SERVER, {})
    arguments = _own_arguments([str(server.get("command")), *_inner(server, "args", [])]) if server else ["mcp"]
    if arguments is None or not (wanted or server):
        return
    command, *arguments = launcher() + arguments
    _put(servers, _SERVER, server | {"command": command, "args": arguments} if wanted else {})
    _put(settings, key, servers)


def _hook_arguments(command: str) -> list[str] | None:
    try:
        arguments = _own_arguments(shlex.split(command))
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


def edit_json(text: str, change: Callable[[Settings], None]) -> str:
    """The text after `change`, with its own indent; empty when no setting is left."""
    before, settings = (json.loads(text if text.strip() else "{}") for _ in range(2))
    if not isinstance(settings, dict):
        raise ValueError("it should hold a JSON object")
    change(settings)
    if settings == before:
        return text
    if not settings:
        return ""
    indent = re.search(r"^[ \t]+", text, re.MULTILINE)
    written = json.dumps(settings, indent=indent[0] if indent else 2, ensure_ascii=False)
    # JavaScript hosts save half an emoji as an escape, and it must go back as one.
    return written.encode(errors="backslashreplace").decode() + ("\n" if text.endswith("\n") or not before else "")


def edit_toml_server(text: str, *, wanted: bool) -> str:
    """The text with or without the MCP server, and with its comments. The result is parsed again as a check."""
    settings = tomllib.loads(text)
    set_server(settings, _SERVERS, wanted=wanted)
    if settings == tomllib.loads(text):
        return text
    document = tomlkit.parse(text)
    # TOML lets a table be written in several places.
    bodies = [part.value.body for key, part in document.body if key == _SERVERS and isinstance(part, Table)]
    ours = [(body, at, item) for body in bodies for at, (key, item) in enumerate(body) if key == _SERVER]
    for body, at, item in ours:
        if not wanted:
            # The parser gives a table the comments below it, which are about what follows.
            below = takewhile(lambda line: line.strip()[:1] in ("", "#"), reversed(item.as_string().splitlines(True)))
            body[at] = None, tomlkit.ws("".join(reversed(list(below))).lstrip("\n"))
        elif isinstance(item, dict) and ("command" in item or not item):
            item.update({key: settings[_SERVERS][_SERVER][key] for key in ("command", "args")})
    text = document.as_string().rstrip("\n")
    text += "\n" if text else ""
    if wanted and not ours:
        text += ("\n" if text else "") + tomlkit.dumps({_SERVERS: {_SERVER: settings[_SERVERS][_SERVER]}})
    with suppress(tomllib.TOMLDecodeError):
        if {_SERVERS: {}} | tomllib.loads(text) == {_SERVERS: {}} | settings:
            return text
    raise ValueError(f"its servers are not written as [{_SERVERS}.NAME] tables")
