"""`pointsman init`, `trust` and `schema`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Option

from pointsman.cli import options as opt
from pointsman.cli.output import answer, answer_json, one_line
from pointsman.core.errors import InputError


def init(
    model: opt.Model = None,
    force: Annotated[bool, Option("--force", help="Replaces a config that is already here.")] = False,
    as_json: opt.AsJson = False,
) -> None:
    """Writes a starter pointsman.toml in this folder, and trusts it."""
    from pointsman.api.defaults import starter_file
    from pointsman.config.loading import CONFIG_NAME, read_config
    from pointsman.config.trust import grant_trust
    from pointsman.core.files import write_text

    path = Path(CONFIG_NAME).absolute()
    if path.exists() and not force:
        raise InputError(f"{path} already exists; edit it, or replace it with --force")
    write_text(path, starter_file(model))
    grant_trust(path, read_config(path))
    if as_json:
        answer_json({"status": "ok", "config": str(path)})
    else:
        answer(one_line(f"Wrote {path}. Next: pointsman check"))


def trust(config: opt.ConfigFile = None, as_json: opt.AsJson = False) -> None:
    """Lets a found config use its addresses, imports and MCP commands, until they change."""
    from pointsman.config.project import open_project
    from pointsman.config.trust import grant_trust, privileged_actions

    project = open_project(config)
    path, powers = project.require_file(), privileged_actions(project.config)
    grant_trust(path, project.config)
    if as_json:
        answer_json({"status": "ok", "config": str(path), "powers": powers})
    else:
        heading = f"Trusted {path}." + (" It may:" if powers else " It names no address, import or command.")
        answer("\n".join([one_line(heading), *(f"  {one_line(power)}" for power in powers)]))


def schema() -> None:
    """Prints the config's JSON Schema, for editors."""
    from pointsman.config.loading import config_schema

    print(json.dumps(config_schema(), indent=2))
