"""Keeps tools inside the workspace."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pointsman.core.files import home
from pointsman.tools.contract import ToolContext, ToolError
from pointsman.tools.function import FunctionTool


def confine(path: str, context: ToolContext) -> Path:
    """The real location of `path`, with every link followed, if that lies in the workspace."""
    root = os.path.realpath(context.workspace)
    try:
        target = Path(os.path.realpath(os.path.join(root, path)))
    except (OSError, ValueError):
        raise ToolError(f"{path!r} is not a valid path.") from None
    # At a loop of links, realpath stops following them and only tidies the rest of the path.
    if not target.is_relative_to(root) or Path(os.path.realpath(target)) != target:
        raise ToolError(f"{path} is outside the workspace. Use a path inside it, relative to its root.")
    # It holds other runs' text, and merely opening and closing it here would drop SQLite's locks.
    if target.is_relative_to(run_store()):
        raise ToolError(f"{path} is part of Pointsman's record of runs, which tools may not touch.")
    return target


def run_store() -> str:
    return os.path.realpath(home() / "runs")


class WorkspaceTool(FunctionTool[..., Any]):
    """A tool with a `path` argument, which `check` can refuse before anyone is asked to approve the call."""

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        check: Callable[[str, ToolContext], object] = confine,
        *,
        consequential: bool = False,
    ) -> None:
        super().__init__(function, name=name, consequential=consequential)
        self._check = check

    def parse(self, arguments: dict[str, Any], context: ToolContext) -> dict[str, Any]:
        arguments = super().parse(arguments, context)
        self._check(arguments.get("path", "."), context)
        return arguments
