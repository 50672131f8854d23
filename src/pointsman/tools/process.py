"""Runs a tool's child process with no secret in its environment, and with limits on its time and output."""

import asyncio
import os
import signal
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, cast

from pointsman.core.files import MEGABYTE
from pointsman.core.secrets import CUT_MARGIN, Redactor
from pointsman.tools.contract import MAX_OUTPUT, ToolContext

MAX_PRINTED = 200 * MEGABYTE

# The start and the end of the output are both shown, with room left for notes.
_SHOWN = MAX_OUTPUT // 2 - 200
_KEPT = 4 * (_SHOWN + CUT_MARGIN)
_EXIT_SECONDS = 2.0
# A process that could not be killed can hold the pipe open for ever.
_DRAIN_SECONDS = 0.25


@dataclass(frozen=True, slots=True)
class ProcessResult:
    """`output` is stdout and stderr together, redacted. `status` is the exit status, or the limit that ended it."""

    output: str
    status: int | Literal["timeout", "output_limit"]


class _Capture(asyncio.SubprocessProtocol):
    def __init__(self) -> None:
        self.kept = bytearray()
        self.total = 0
        self.over = asyncio.Event()
        self.exited = asyncio.Event()
        self.drained = asyncio.Event()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self.total += len(data)
        self.kept += data
        if len(self.kept) > 2 * _KEPT:
            del self.kept[_KEPT:-_KEPT]
        if self.total > MAX_PRINTED:
            self.over.set()

    def process_exited(self) -> None:
        self.exited.set()
        self.over.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.drained.set()

    def text(self, redactor: Redactor) -> str:
        def redacted(data: bytearray) -> str:
            return redactor.redact(data.decode(errors="replace"))

        if self.kept[:_SHOWN].decode(errors="replace").count("\ufffd") > _SHOWN // 4:
            return f"[{self.total:,} bytes of output that is not UTF-8 text, which cannot be shown.]"
        if self.total > len(self.kept):
            start, end = redacted(self.kept[:_KEPT])[:-CUT_MARGIN], redacted(self.kept[_KEPT:])[CUT_MARGIN:]
        elif len(start := redacted(self.kept)) > 2 * _SHOWN:
            end = start
        else:
            return start
        start, end = start[:_SHOWN], end[-_SHOWN:]
        lost = max(0, self.total - len((start + end).encode()))
        return f"{start}\n[{lost} bytes of output are left out here.]\n{end}"


async def run_process(
    command: Sequence[str], context: ToolContext, *, timeout: float, folder: Path | None = None, stdin: bytes = b""
) -> ProcessResult:
    """At a limit, or when this is cancelled, the process gets SIGTERM, and SIGKILL if it lingers."""
    transport, capture = await asyncio.get_running_loop().subprocess_exec(
        _Capture,
        *command,
        stdin=subprocess.PIPE if stdin else subprocess.DEVNULL,
        stderr=subprocess.STDOUT,
        cwd=folder,
        env=context.redactor.environment(context.granted_variables),
        start_new_session=True,
    )
    try:
        if stdin:
            pipe = cast(asyncio.WriteTransport, transport.get_pipe_transport(0))
            pipe.write(stdin)
            pipe.close()
        await _wait(capture.over, timeout)
        status = transport.get_returncode()
    finally:
        if transport.get_returncode() is None:
            with suppress(ProcessLookupError):
                os.kill(transport.get_pid(), signal.SIGTERM)
        # Closing kills the process, which must first have had time to end its own children.
        await asyncio.shield(_close(transport, capture))
    output = capture.text(context.redactor)
    if status is None:
        return ProcessResult(output, "output_limit" if capture.total > MAX_PRINTED else "timeout")
    return ProcessResult(output, status)


async def _close(transport: asyncio.SubprocessTransport, capture: _Capture) -> None:
    await _wait(capture.exited, _EXIT_SECONDS)
    await _wait(capture.drained, _DRAIN_SECONDS)
    transport.close()


async def _wait(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
