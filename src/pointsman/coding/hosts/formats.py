"""Changes the text of a settings file, and as little of it as can be. A ValueError says why it cannot."""

import json
import re
import tomllib
from collections.abc import Callable
from contextlib import suppress

from pointsman.coding.hosts.entries import SERVER, Settings, set_server

_SERVERS = "mcp_servers"
# A table of the server, up to the next one. Comments at its end are about what follows, so they are not part of it.
_TABLE = re.compile(
    rf"""(?:^\n)?^[ \t]*\[[ \t]*{_SERVERS}\.["']?{SERVER}["']?[ \t]*(?P<below>\.[^\]\n]+)?\].*\n"""
    r"(?:(?:[ \t]*(?:#.*)?\n)*+[ \t]*+[^\[\n].*\n)*",
    re.MULTILINE,
)
_LAUNCH_KEY = re.compile(r"^[ \t]*(?:command[ \t]*=.*|args[ \t]*=[ \t]*\[[^\]]*\].*)\n", re.MULTILINE)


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
    """The text with or without the MCP server. Lines are spliced, so comments stay; the result is parsed to check."""
    settings = tomllib.loads(text)
    set_server(settings, _SERVERS, wanted=wanted)
    if settings == tomllib.loads(text):
        return text
    text += "\n" if text and not text.endswith("\n") else ""
    if wanted:
        server = settings[_SERVERS][SERVER]
        lines = "".join(f"{key} = {json.dumps(server[key], ensure_ascii=False)}\n" for key in ("command", "args"))
        table = next((table for table in _TABLE.finditer(text) if not table["below"]), None)
        if table:
            body = text.index("\n", table.start() + 1) + 1
            text = text[:body] + lines + _LAUNCH_KEY.sub("", text[body : table.end()]) + text[table.end() :]
        else:
            text += ("\n" if text else "") + f"[{_SERVERS}.{SERVER}]\n{lines}"
    else:
        text = _TABLE.sub("", text)
    with suppress(tomllib.TOMLDecodeError):
        if {_SERVERS: {}} | tomllib.loads(text) == {_SERVERS: {}} | settings:
            return text
    raise ValueError(f"its servers are not written as [{_SERVERS}.NAME] tables")
