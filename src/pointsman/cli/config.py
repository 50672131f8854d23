"""`pointsman init`, `trust` and `schema`, and the trust prompt that other commands show."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from pointsman.cli import options as opt
from pointsman.cli.output import (
    confirm,
    interactive,
    note,
    one_line,
    respond,
)
from pointsman.core.errors import InputError
from pointsman.core.files import write_text

if TYPE_CHECKING:
    from pointsman.config.project import Project


def init(
    model: opt.Model = None,
    force: Annotated[bool, Option("--force", help="Replaces a config that is already here.")] = False,
    as_json: opt.AsJson = False,
) -> None:
    """Writes a starter pointsman.toml in this folder, and trusts it."""
    from pointsman.api.defaults import starter_file
    from pointsman.config.loading import CONFIG_NAME, read_config
    from pointsman.config.trust import grant_trust

    path = Path(CONFIG_NAME).absolute()
    if path.exists() and not force:
        raise InputError(f"{path} already exists; edit it, or replace it with --force")
    write_text(path, starter_file(model))
    grant_trust(path, read_config(path))
    respond(as_json, {"status": "ok", "config": str(path)}, one_line(f"Wrote {path}. Next: pointsman check"))


def trust(config: opt.ConfigFile = None, as_json: opt.AsJson = False) -> None:
    """Lets a found config use its addresses, imports and MCP commands, until they change."""
    from pointsman.config.project import open_project
    from pointsman.config.trust import grant_trust, privileged_actions

    project = open_project(config)
    path, actions = project.require_file(), privileged_actions(project.config)
    grant_trust(path, project.config)
    heading = f"Trusted {path}." + (" It may:" if actions else " It names no address, import or command.")
    lines = [one_line(heading), *(f"  {one_line(action)}" for action in actions)]
    respond(as_json, {"status": "ok", "config": str(path), "powers": actions}, "\n".join(lines))


def schema() -> None:
    """Prints the config's JSON Schema, for editors."""
    from pointsman.config.loading import config_schema

    print(json.dumps(config_schema(), indent=2))


def open_trusted(config: Path | None, root: Path | None = None) -> "Project":
    """Opens the project. A config that is not trusted is refused, unless the user trusts it now on a terminal."""
    from pointsman.config.project import open_project
    from pointsman.config.trust import grant_trust, is_trusted, privileged_actions

    project = open_project(config, root)
    source = project.source
    if source and source.found and interactive() and not is_trusted(source.path, project.config):
        note(f"{one_line(str(source.path))} is not trusted yet. It would:")
        for action in privileged_actions(project.config):
            note(f"  {one_line(action)}")
        if confirm("Trust it?"):
            grant_trust(source.path, project.config)
    project.require_trust()
    return project
