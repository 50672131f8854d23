"""The `bash` tool."""

import os
import shutil
import signal
import sys
from pathlib import Path
from typing import Annotated

from pydantic import Field

from pointsman.core.files import MEGABYTE
from pointsman.tools.contract import ToolContext, ToolError
from pointsman.tools.function import tool
from pointsman.tools.process import MAX_PRINTED, ProcessResult, run_process


async def run_shell(command: str, context: ToolContext, *, timeout: float) -> ProcessResult:
    """Runs a command line in the workspace. Nothing that it starts outlives it, its timeout or this process."""
    shell = shutil.which("bash")
    if shell is None or sys.platform == "win32":
        raise ToolError("This needs bash on Linux, macOS or WSL, and this machine has none.")
    supervisor = [sys.executable, "-IS", str(Path(__file__).with_name("supervisor.py")), str(os.getpid()), str(timeout)]
    try:
        outcome = await run_process(
            [*supervisor, shell, "-c", "--", command], context, timeout=timeout + 1, folder=context.workspace
        )
    except (OSError, ValueError) as error:
        raise ToolError(f"The command could not be started: {error}") from None
    return ProcessResult(outcome.output, "timeout") if outcome.status == -signal.SIGALRM else outcome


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
    outcome = await run_shell(command, context, timeout=timeout)
    if outcome.status == "timeout":
        raise ToolError(f"The command timed out after {timeout:g} seconds and was stopped.\n{outcome.output}")
    if outcome.status == "output_limit":
        raise ToolError(f"The command printed over {MAX_PRINTED // MEGABYTE} MB and was stopped.\n{outcome.output}")
    if outcome.status:
        return f"{outcome.output.rstrip()}\n[Exit status {outcome.status}.]".lstrip("\n")
    return outcome.output or "[No output. Exit status 0.]"
