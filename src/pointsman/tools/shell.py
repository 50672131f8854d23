"""The built-in tool that runs a shell command."""

import shutil
import sys
from typing import Annotated

from pydantic import Field

from pointsman.core.files import MEGABYTE
from pointsman.tools.contract import ToolContext, ToolError
from pointsman.tools.environment import without_keys
from pointsman.tools.function import tool
from pointsman.tools.process import MAX_PRINTED, run_process


@tool(consequential=True)
async def bash(
    context: ToolContext,
    command: Annotated[str, Field(min_length=1)],
    timeout: Annotated[float, Field(gt=0, le=3600)] = 120,
) -> str:
    """Run a command in a new bash shell in the workspace. It gets no input, and background jobs end with it.

    Args:
        command: The command line.
        timeout: Seconds after which the command is stopped.
    """
    shell = shutil.which("bash")
    if shell is None or sys.platform == "win32":
        raise ToolError("This tool needs bash on Linux, macOS or WSL, and this machine has none.")
    try:
        outcome = await run_process(
            [shell, "-c", "--", command],
            environment=without_keys(context.key_variables),
            timeout=timeout,
            folder=context.workspace,
        )
    except (OSError, ValueError) as error:
        raise ToolError(f"The command could not be started: {error}") from None
    if outcome.status == "timeout":
        raise ToolError(f"The command timed out after {timeout:g} seconds and was stopped.\n{outcome.output}")
    if outcome.status == "flood":
        raise ToolError(f"The command printed over {MAX_PRINTED // MEGABYTE} MB and was stopped.\n{outcome.output}")
    if outcome.status:
        return f"{outcome.output.rstrip()}\n[Exit status {outcome.status}.]".lstrip("\n")
    return outcome.output or "[No output. Exit status 0.]"
