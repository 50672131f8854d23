"""Runs a child process within limits of time and output, and leaves none of its descendants behind."""

import asyncio
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pointsman.core.files import MEGABYTE
from pointsman.tools.contract import MAX_OUTPUT

MAX_PRINTED = 200 * MEGABYTE

# The start and the end of the output are both kept, with room left for notes.
_KEPT = MAX_OUTPUT // 2 - 200
# A process that left the group can hold the pipe open for ever.
_DRAIN_SECONDS = 0.25


@dataclass(frozen=True, slots=True)
class Outcome:
    """`output` is stdout and stderr together. `status` is the exit status, or the limit that ended the process."""

    output: str
    status: int | Literal["timeout", "flood"]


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
        if self.total > MAX_PRINTED:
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
    command: Sequence[str], *, environment: Mapping[str, str], timeout: float, folder: Path | None = None
) -> Outcome:
    transport, capture = await asyncio.get_running_loop().subprocess_exec(
        _Capture,
        *command,
        stdin=subprocess.DEVNULL,
        stderr=subprocess.STDOUT,
        cwd=folder,
        env=environment,
        start_new_session=True,
    )
    try:
        try:
            await _wait(capture.over, timeout)
            status = transport.get_returncode()
        finally:
            _end_group(transport)
        await _wait(capture.drained, _DRAIN_SECONDS)
    finally:
        transport.close()
    if status is None:
        return Outcome(capture.text(), "flood" if capture.total > MAX_PRINTED else "timeout")
    return Outcome(capture.text(), status)


async def _wait(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()


def _end_group(transport: asyncio.SubprocessTransport) -> None:
    with suppress(ProcessLookupError, PermissionError):
        if sys.platform == "win32":
            transport.kill()
        else:
            os.killpg(transport.get_pid(), signal.SIGKILL)
