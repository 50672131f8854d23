"""The `bash` tool, and a runner for child processes that limits time and output and kills their descendants."""

import asyncio
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from pointsman.core.files import MEGABYTE
from pointsman.core.secrets import without_keys
from pointsman.tools.contract import MAX_OUTPUT, ToolContext, ToolError
from pointsman.tools.function import tool

_MAX_PRINTED = 200 * MEGABYTE

# The start and the end of the output are both kept, with room left for notes.
_KEPT = MAX_OUTPUT // 2 - 200
# A process that left the group can hold the pipe open for ever.
_DRAIN_SECONDS = 0.25


@dataclass(frozen=True, slots=True)
class ProcessResult:
    """`output` is stdout and stderr together. `status` is the exit status, or the limit that ended the process."""

    output: str
    status: int | Literal["timeout", "output_limit"]


class _Capture(asyncio.SubprocessProtocol):
    def __init__(self) -> None:
        self.kept = bytearray()
        self.total = 0
        self.over = asyncio.Event()
        self.drained = asyncio.Event()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self.total += len(data)
        self.kept += data
        if len(self.kept) > 2 * _KEPT:
            del self.kept[_KEPT:-_KEPT]
        if self.total > _MAX_PRINTED:
            self.over.set()

    def process_exited(self) -> None:
        self.over.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.drained.set()

    def text(self) -> str:
        lost = self.total - len(self.kept)
        gap = f"\n[{lost} bytes of output are left out here.]\n".encode() if lost else b""
        return (self.kept[:_KEPT] + gap + self.kept[_KEPT:]).decode(errors="replace")


async def run_process(
    command: Sequence[str], context: ToolContext, *, timeout: float, folder: Path | None = None
) -> ProcessResult:
    transport, capture = await asyncio.get_running_loop().subprocess_exec(
        _Capture,
        *command,
        stdin=subprocess.DEVNULL,
        stderr=subprocess.STDOUT,
        cwd=folder,
        env=without_keys(context.key_variables),
        start_new_session=True,
    )
    try:
        try:
            await _wait(capture.over, timeout)
            status = transport.get_returncode()
        finally:
            _kill_group(transport)
        await _wait(capture.drained, _DRAIN_SECONDS)
    finally:
        transport.close()
    if status is None:
        return ProcessResult(capture.text(), "output_limit" if capture.total > _MAX_PRINTED else "timeout")
    return ProcessResult(capture.text(), status)


async def _wait(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()


def _kill_group(transport: asyncio.SubprocessTransport) -> None:
    with suppress(ProcessLookupError, PermissionError):
        if sys.platform == "win32":
            transport.kill()
        else:
            os.killpg(transport.get_pid(), signal.SIGKILL)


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
        outcome = await run_process([shell, "-c", "--", command], context, timeout=timeout, folder=context.workspace)
    except (OSError, ValueError) as error:
        raise ToolError(f"The command could not be started: {error}") from None
    if outcome.status == "timeout":
        raise ToolError(f"The command timed out after {timeout:g} seconds and was stopped.\n{outcome.output}")
    if outcome.status == "output_limit":
        raise ToolError(f"The command printed over {_MAX_PRINTED // MEGABYTE} MB and was stopped.\n{outcome.output}")
    if outcome.status:
        return f"{outcome.output.rstrip()}\n[Exit status {outcome.status}.]".lstrip("\n")
    return outcome.output or "[No output. Exit status 0.]"
