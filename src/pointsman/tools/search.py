"""The built-in tools that search the workspace.

They run in a child process. A regular expression that backtracks holds the interpreter's lock and cannot be
interrupted, so in a thread it would freeze every run.
"""

import json
import os
import sys
from pathlib import PurePath
from typing import Annotated, Any

from pydantic import Field

from pointsman.tools.contract import ToolContext, ToolError
from pointsman.tools.files import WorkspaceTool, confine
from pointsman.tools.process import run_process

TIMEOUT = 20

Pattern = Annotated[str, Field(min_length=1, max_length=2000)]


async def _grep(
    context: ToolContext,
    pattern: Pattern,
    path: str = ".",
    glob: Annotated[str, Field(max_length=2000)] = "",
    ignore_case: bool = False,
) -> str:
    """Find the lines that match a regular expression in the workspace's text files. Gives path:line:text.

    Args:
        pattern: A Python regular expression.
        path: The file or folder to search, relative to the workspace.
        glob: Search only the files that match this, such as *.py.
        ignore_case: Match letters in either case.
    """
    return await _search(context, path, glob, pattern=pattern, ignore_case=ignore_case)


async def _glob(context: ToolContext, pattern: Pattern, path: str = ".") -> str:
    """List the workspace's files whose path matches a pattern.

    Args:
        pattern: Such as src/**/*.py. One with no slash, such as *.py, matches at any depth.
        path: The folder to look in, relative to the workspace.
    """
    return await _search(context, path, pattern)


async def _search(context: ToolContext, path: str, glob: str, **options: Any) -> str:
    root, start = confine(".", context), confine(path, context)
    if not os.path.exists(start):
        raise ToolError(f"{path} does not exist. Check the path, which is relative to the workspace.")
    if glob.startswith(prefix := f"{start.as_posix()}/"):
        glob = f"./{glob.removeprefix(prefix)}"
    if glob.startswith("/") or ".." in PurePath(glob).parts:
        raise ToolError(f"{glob} reaches outside the folder searched. Give a pattern relative to the workspace.")
    job = {
        "root": str(root),
        "start": start.relative_to(root).as_posix(),
        "granted": context.granted_files,
        "secrets": context.redactor.values,
        "glob": glob,
        **options,
    }
    # -P keeps the current folder, which may be the workspace, off the import path.
    command = [sys.executable, "-P", "-m", "pointsman.tools.scan", str(TIMEOUT)]
    outcome = await run_process(command, context, timeout=TIMEOUT, stdin=json.dumps(job).encode())
    if outcome.status == "timeout":
        raise ToolError(
            f"The search timed out after {TIMEOUT} seconds. Simplify the pattern or narrow the path.\n{outcome.output}"
        )
    if outcome.status:
        raise ToolError(outcome.output.strip())
    return outcome.output.rstrip("\n") or "[No matches.]"


grep = WorkspaceTool("grep", _grep)
glob = WorkspaceTool("glob", _glob)
