"""Serves coding routes, context, task folders and `explain` to an MCP host. No tool calls a model."""

import functools
import os
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, Literal

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import Field

from pointsman.api.explanation import explain_project
from pointsman.coding.context import find_context, find_standards
from pointsman.coding.paths import project_root
from pointsman.coding.route import route_request
from pointsman.coding.tasks import changes, views
from pointsman.coding.tasks.board import split_key
from pointsman.config.project import open_project
from pointsman.core.errors import InputError, PointsmanError

Reply = dict[str, Any]
Request = Annotated[str, Field(description="The user's request in full, with any error output.")]
Folder = Annotated[str, Field(description="A folder inside the project to treat as its root.")]
Subtask = Annotated[str, Field(description="A subtask, as feature/NN.")]

_INSTRUCTIONS = (
    "Before a change to code, route_request says whether to act, plan, look first, resume or batch, "
    "and find_context lists the files to read. The task tools keep the folders under .tmp/tasks/."
)
_SEARCH_SECONDS = 20
_VIEWS = {
    "status": views.status,
    "next": views.ready,
    "parallel": views.parallel,
    "blocked": views.blocked,
    "validate": views.validate,
}


class _Tools:
    """Each public method is a tool, and its docstring is what the host's model reads."""

    def __init__(self, project: Path, config: Path | None) -> None:
        self._project = project
        self._config = config

    def route_request(
        self,
        request: Request,
        context_files: Annotated[list[str] | None, Field(description="Files that have been found already.")] = None,
        file_count: Annotated[int | None, Field(description="How many files will change, if known.")] = None,
        root: Folder = ".",
    ) -> Reply:
        """Choose how to handle a coding request, with the reason and the steps to take first.

        At low confidence, ask the user.
        """
        return route_request(
            request, root=self._root(root), context_files=context_files, file_count=file_count
        ).to_dict()

    def find_context(
        self, request: Request, limit: Annotated[int, Field(ge=1, le=200)] = 5, root: Folder = "."
    ) -> Reply:
        """List the files most likely to need the change, best first, and the written standards that apply."""
        folder = self._root(root)
        files = find_context(request, root=folder, limit=limit, deadline=_SEARCH_SECONDS)
        return {"files": files, "standards": find_standards(request, root=folder, paths=files)}

    def read_tasks(
        self,
        view: Literal["status", "next", "parallel", "blocked", "deps", "validate"] = "status",
        feature: Annotated[str | None, Field(description="Only this feature; for deps, feature/NN.")] = None,
        root: Folder = ".",
    ) -> Reply:
        """Read the task folders: progress, the ready, parallel or blocked subtasks, one's dependencies, or faults."""
        if view == "deps":
            return views.deps(*split_key(feature or ""), root=self._root(root))
        return _VIEWS[view](feature or None, root=self._root(root))

    def start_task(
        self,
        subtask: Annotated[str, Field(description="feature/NN, or a feature alone for its first ready subtask.")],
        agent: Annotated[str, Field(description="Who takes it.", max_length=100)] = "pointsman",
        root: Folder = ".",
    ) -> Reply:
        """Claim a ready subtask before working on it. Fails if it is taken or waits for another."""
        feature, _, seq = subtask.partition("/")
        return views.describe(changes.start(feature, seq or None, root=self._root(root), agent=agent))

    def complete_task(
        self,
        subtask: Subtask,
        summary: Annotated[str, Field(description="What was done.", max_length=changes.SUMMARY_LIMIT)] = "",
        root: Folder = ".",
    ) -> Reply:
        """Mark a subtask completed. The feature closes after its last one."""
        return views.describe(changes.complete(*split_key(subtask), summary, root=self._root(root)))

    def release_task(self, subtask: Subtask, root: Folder = ".") -> Reply:
        """Return a started or blocked subtask to pending."""
        return views.describe(changes.release(*split_key(subtask), root=self._root(root)))

    def explain(
        self,
        goal: Annotated[str, Field(description="The goal, as it would be given to `pointsman run`.")],
        mode: Annotated[Literal["single", "team"] | None, Field(description="Overrides the router.")] = None,
        model: Annotated[str | None, Field(description="The default model, as provider:model.")] = None,
        root: Folder = ".",
    ) -> Reply:
        """Say whether Pointsman would give a goal to one agent or a team, which model each call would use, and why."""
        # Read afresh, so that an edit or a change of trust holds from the next call.
        project = open_project(self._config, self._root(root))
        return explain_project(project, goal, None, {"mode": mode, "model": model}).to_dict()

    def _root(self, folder: str) -> Path:
        place = Path(os.path.realpath(self._project / folder))
        if not place.is_relative_to(os.path.realpath(self._project)):
            raise InputError(f"{folder} is outside {self._project}; start `pointsman mcp` with --root to serve it")
        return project_root(place)


def build_server(*, root: Path | None = None, config: Path | None = None) -> MCPServer[Any]:
    """A server for the project at `root`, by default the one around the current folder."""
    tools = _Tools(project_root(root), config)
    server: MCPServer[Any] = MCPServer(
        "pointsman", instructions=_INSTRUCTIONS, version=version("pointsman"), log_level="WARNING"
    )
    reading = (tools.route_request, tools.find_context, tools.read_tasks, tools.explain)
    for tool in (*reading, tools.start_task, tools.complete_task, tools.release_task):
        hints = ToolAnnotations(read_only_hint=tool in reading, destructive_hint=False, open_world_hint=False)
        server.add_tool(_with_tool_errors(tool), description=" ".join(str(tool.__doc__).split()), annotations=hints)
    return server


def _with_tool_errors(tool: Callable[..., Reply]) -> Callable[..., Reply]:
    """The SDK hides the message of any error but its own, and ours say how to put the call right."""

    @functools.wraps(tool)
    def call(**arguments: Any) -> Reply:
        try:
            return tool(**arguments)
        except PointsmanError as error:
            raise ToolError(f"{error.code}: {error}") from None

    return call
