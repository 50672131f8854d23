"""The event loop's side of a worker process.

The model runs in a child because mistral.rs holds the interpreter's lock while it loads, logs to stdout, and
cannot be interrupted.
"""

import asyncio
import json
import logging
import os
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from queue import SimpleQueue
from typing import Any

from pointsman.core.threads import in_thread
from pointsman.providers.adapter import ProviderFailure

Event = dict[str, Any]

_logger = logging.getLogger("pointsman")
_ENVIRONMENT = {
    "RUST_LOG": "error",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    # Threads that spin while they wait run several times slower on a machine that has other work.
    "CANDLE_BARRIER_POOL_SPIN_LIMIT": "0",
}


class Engine:
    """One model, loading from the moment that this is made. Threads carry its lines, so any loop may use it."""

    def __init__(self, model: str) -> None:
        self.ready = False
        self.failure: Event | None = None
        self._model = model
        self._ids = count(1)
        self._inboxes: dict[int, tuple[asyncio.AbstractEventLoop, asyncio.Queue[Event]]] = {}
        self._outbox: SimpleQueue[Event | None] = SimpleQueue()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "pointsman.providers.local.worker", model],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env={**_ENVIRONMENT, **os.environ},
            # Ctrl-C is for the parent to act on.
            start_new_session=True,
        )
        self._kill = weakref.finalize(self, self._process.kill)
        for duty in (self._read, self._write):
            threading.Thread(target=duty, name="pointsman-local", daemon=True).start()

    async def loaded(self) -> None:
        try:
            with self._inbox() as (_, inbox):
                while not self.ready:
                    await receive(inbox)
        except asyncio.CancelledError:
            # Nobody is left to want the rest of a long download.
            if not self.ready and not self._inboxes:
                self.stop()
            raise

    @contextmanager
    def job(self, request: dict[str, Any]) -> Iterator["asyncio.Queue[Event]"]:
        """The job's events, to read with `receive`. Leaving the block cancels what is left of it."""
        with self._inbox() as (job, inbox):
            self._outbox.put({"id": job, "request": request})
            try:
                yield inbox
            finally:
                self._outbox.put({"id": job})

    def stop(self) -> None:
        self.failure = self.failure or {"failure": "the local model was closed", "kind": "transient"}
        self._kill()

    async def aclose(self) -> None:
        self.stop()
        await in_thread(self._process.wait)

    @contextmanager
    def _inbox(self) -> Iterator[tuple[int, "asyncio.Queue[Event]"]]:
        job, inbox = next(self._ids), asyncio.Queue[Event]()
        self._inboxes[job] = asyncio.get_running_loop(), inbox
        if self.failure:
            inbox.put_nowait(self.failure)
        try:
            yield job, inbox
        finally:
            del self._inboxes[job]

    def _write(self) -> None:
        assert self._process.stdin
        with suppress(OSError), self._process.stdin as pipe:
            while (job := self._outbox.get()) is not None:
                pipe.write(json.dumps(job).encode() + b"\n")
                pipe.flush()

    def _read(self) -> None:
        assert self._process.stdout
        with self._process.stdout as pipe, self._log:
            for line in pipe:
                with suppress(ValueError):  # Start-up code in the environment may print, and a kill can cut a line.
                    self._deliver(dict(json.loads(line)))
            self._deliver(self.failure or self._death())
        self._outbox.put(None)
        self._process.wait()
        self._kill.detach()

    def _deliver(self, event: Event) -> None:
        """To its job, or to every job if it names none."""
        job = event.get("id")
        if "notice" in event:
            _logger.warning("%s", event["notice"])
        elif "ready" in event:
            self.ready = True
        elif "failure" in event and job is None:
            self.failure = event
        for each in list(self._inboxes) if job is None else [job]:
            with suppress(KeyError, RuntimeError):  # The job, or its loop, has ended.
                loop, inbox = self._inboxes[each]
                loop.call_soon_threadsafe(inbox.put_nowait, event)

    def _death(self) -> Event:
        status = self._process.wait()
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - 2000))
        last = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
        cause = "it was killed, perhaps for lack of memory; try a smaller model" if status == -9 else last[:300]
        message = f"the process running {self._model} ended with status {status}: {cause}"
        return {"failure": message, "kind": "transient" if self.ready else "unavailable"}


async def receive(inbox: "asyncio.Queue[Event]") -> Event:
    event = await inbox.get()
    if "failure" in event:
        raise ProviderFailure(event["kind"], event["failure"], context_window=event.get("window"))
    return event
