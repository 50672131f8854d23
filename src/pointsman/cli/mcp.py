"""`pointsman mcp`."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from pointsman.core.errors import MissingExtraError


def mcp(
    root: Annotated[Path | None, typer.Option(help="The project. By default, the one around this folder.")] = None,
    config: Annotated[Path | None, typer.Option(help="The config for `explain`. By default, the project's.")] = None,
) -> None:
    """Serves coding routes, context, task folders and `explain` over MCP, on stdin and stdout."""
    if not find_spec("mcp"):
        raise MissingExtraError("The MCP server", "mcp")
    from pointsman.mcp_server import build_server

    build_server(root=root, config=config).run("stdio")
