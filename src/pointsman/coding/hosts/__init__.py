"""Installs Pointsman in a coding agent's settings, or removes it. Edits go in the user's home, never a repository."""

import json
import os
import tomllib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.resources import files
from pathlib import Path

from tomlkit.exceptions import TOMLKitError

from pointsman.coding.hook import HOSTS
from pointsman.coding.hosts.settings import edit_json, edit_toml_server, launcher, set_hook, set_server
from pointsman.core.errors import InputError, did_you_mean
from pointsman.core.files import MEGABYTE, read_text, write_text

# Claude Code keeps its history beside its servers, so that file grows large.
_SETTINGS_LIMIT = 200 * MEGABYTE


@dataclass(frozen=True)
class Edit:
    """A file's text before and after. No text means no file."""

    path: Path
    holds: str
    before: str
    after: str

    @property
    def changes(self) -> bool:
        return self.before != self.after


def plan(host: str, *, undo: bool = False, mcp: bool = True) -> list[Edit]:
    """The edits that install the hook, and the MCP server if `mcp`, or with `undo` remove both. Nothing is written."""
    if host not in HOSTS:
        raise InputError(f'"{host}" is not a coding agent that Pointsman knows; {did_you_mean(host, HOSTS)}')
    if host == "opencode":
        folder = _folder("OPENCODE_CONFIG_DIR", _folder("XDG_CONFIG_HOME", Path.home() / ".config") / "opencode")
        return [_edit(folder / "plugins" / "pointsman.js", "plugin", partial(_plugin, wanted=not undo, mcp=mcp))]
    with_hook = partial(edit_json, change=partial(set_hook, host=host, wanted=not undo))
    if host == "claude":
        hooks = _folder("CLAUDE_CONFIG_DIR", Path.home() / ".claude") / "settings.json"
        servers = _folder("CLAUDE_CONFIG_DIR", Path.home()) / ".claude.json"
        with_server: Callable[[str], str] = partial(
            edit_json, change=partial(set_server, key="mcpServers", wanted=not undo)
        )
    else:
        hooks = _folder("CODEX_HOME", Path.home() / ".codex") / "hooks.json"
        servers = hooks.with_name("config.toml")
        with_server = partial(edit_toml_server, wanted=not undo)
    edits = [_edit(hooks, "hook", with_hook)]
    return [*edits, _edit(servers, "MCP server", with_server)] if mcp or undo else edits


def apply(edits: list[Edit]) -> None:
    """Makes the edits, each in one step."""
    for edit in [edit for edit in edits if edit.changes]:
        path = edit.path
        if _current(path) != edit.before:
            raise InputError(f"{path} was changed by another program just now; run the command again")
        try:
            if not edit.after and not path.is_symlink():
                path.unlink()
                continue
            path.parent.mkdir(parents=True, exist_ok=True)
            is_new = not path.exists()
            write_text(path, edit.after or ("{}\n" if path.suffix == ".json" else ""))
            if is_new:
                # The host will keep its own secrets in these files.
                path.chmod(0o600)
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}") from None


def _folder(variable: str, default: Path) -> Path:
    return Path(os.environ.get(variable) or default).expanduser().absolute()


def _current(path: Path) -> str:
    return read_text(path, limit=_SETTINGS_LIMIT) if os.path.exists(path) else ""


def _edit(path: Path, holds: str, change: Callable[[str], str]) -> Edit:
    before = _current(path)
    text = before.replace("\r\n", "\n")
    try:
        after = change(text)
    except (ValueError, RecursionError, TOMLKitError) as error:
        is_syntax = isinstance(error, json.JSONDecodeError | tomllib.TOMLDecodeError)
        cause = f"it is not valid {path.suffix[1:].upper()} ({error})" if is_syntax else error
        raise InputError(f"cannot edit {path}: {cause}. Nothing was changed; correct it and try again") from None
    return Edit(
        path, holds, before, before if after == text else after.replace("\n", "\r\n") if text != before else after
    )


def _plugin(text: str, *, wanted: bool, mcp: bool) -> str:
    template = files(__package__).joinpath("opencode.js").read_text(encoding="utf-8")
    if text and not text.startswith(template.partition(".")[0]):
        raise ValueError("Pointsman did not write it, and needs its name")
    settings = json.dumps({"launcher": launcher(), "mcp": mcp})
    return template.replace("SETTINGS", settings) if wanted else ""
