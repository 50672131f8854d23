"""The event loop behind the `_sync` methods. It has its own thread, so they also work where a loop is running."""

import asyncio
import atexit
import os
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import wait
from contextlib import suppress
from typing import Any, TypeVar

from pointsman.core.errors import InputError

T = TypeVar("T")
_THREAD = "pointsman-loop"
_starting = threading.Lock()
# By process id, since a forked child has the loop but not its thread.
_loops: dict[int, asyncio.AbstractEventLoop] = {}


def run_blocking(work: Coroutine[Any, Any, T], cancel: Callable[[], None] | None = None) -> T:
    """On Ctrl-C, `cancel` is called in the loop and the work gets a moment to close its record."""
    if threading.current_thread().name == _THREAD:
        work.close()
        raise InputError("a _sync method would block the run that called it; await the async one")
    loop = _loop()
    future = asyncio.run_coroutine_threadsafe(work, loop)
    try:
        return future.result()
    except KeyboardInterrupt:
        if cancel:
            loop.call_soon_threadsafe(cancel)
            wait([future], timeout=5)
        future.cancel()
        raise


def _loop() -> asyncio.AbstractEventLoop:
    with _starting:
        if (loop := _loops.get(os.getpid())) is None:
            loop = _loops[os.getpid()] = asyncio.new_event_loop()
            threading.Thread(target=loop.run_forever, name=_THREAD, daemon=True).start()
            atexit.register(_close_connections)
        return loop


def _close_connections() -> None:
    if loop := _loops.get(os.getpid()):
        with suppress(TimeoutError):
            asyncio.run_coroutine_threadsafe(loop.shutdown_asyncgens(), loop).result(timeout=2)
