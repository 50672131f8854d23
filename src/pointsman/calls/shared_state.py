"""State that outlives a call: small JSON values by key, changed atomically in memory, SQLite or Redis."""

import asyncio
import logging
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache
from hashlib import sha256
from typing import Any, Protocol, TypeVar

from pointsman.calls.log import log
from pointsman.core.endpoints import Endpoint
from pointsman.core.errors import StoreError

T = TypeVar("T")
# Edits the values in place; a key with no value is absent. It may be run again, so it has no other effect.
Change = Callable[[dict[str, Any]], T]
# How long calls that can do without a home leave it alone after it has failed.
_REST_SECONDS = 10.0


class Busy(Exception):
    """The home cannot answer without waiting."""


class Unreachable(StoreError):
    code = "SHARED_STATE_UNAVAILABLE"


class Home(Protocol):
    def transact(self, keys: Sequence[str], change: Change[T], keep: float, *, wait: bool) -> T:
        """Applies `change` atomically, and keeps a new key for `keep` seconds. Raises Busy or Unreachable."""

    def scan(self, prefix: str) -> dict[str, Any]: ...

    def close(self) -> None: ...


class MemoryHome:
    """For one client. Its keys are as few as the endpoints, so nothing expires."""

    def __init__(self) -> None:
        self._values: dict[str, Any] = {}
        self._lock = threading.Lock()

    def transact(self, keys: Sequence[str], change: Change[T], keep: float, *, wait: bool) -> T:
        with self._lock:
            return change(self._values)

    def scan(self, prefix: str) -> dict[str, Any]:
        with self._lock:
            return {key: value for key, value in self._values.items() if key.startswith(prefix)}

    def close(self) -> None:
        """There is nothing to close."""


class SharedState:
    """Uses a home from any event loop without blocking it: what has to wait does so, in order, on one thread."""

    def __init__(self, home: Home) -> None:
        self.home = home
        self._worker = ThreadPoolExecutor(1, "pointsman-shared-state")
        self._failure: tuple[float, str] | None = None
        weakref.finalize(self, home.close)

    @property
    def resting(self) -> bool:
        return self._failure is not None and time.monotonic() < self._failure[0] + _REST_SECONDS

    async def update(self, keys: Sequence[str], change: Change[T], keep: float) -> T:
        """The change is made even if the caller is cancelled. Raises Unreachable."""
        try:
            return self.home.transact(keys, change, keep, wait=False)
        except Busy:
            done = asyncio.wrap_future(self.submit(keys, change, keep))
        done.add_done_callback(lambda _: done.cancelled() or done.exception())
        return await asyncio.shield(done)

    def post(self, keys: Sequence[str], change: Change[None], keep: float) -> None:
        """Makes a change that nobody waits for, and that may be lost."""
        if not self.resting:
            with suppress(Unreachable):
                try:
                    self.home.transact(keys, change, keep, wait=False)
                except Busy:
                    self.submit(keys, change, keep)

    def submit(self, keys: Sequence[str], change: Change[T], keep: float) -> Future[T]:
        return self._worker.submit(self._transact, time.monotonic(), keys, change, keep)

    async def aclose(self) -> None:
        """Waits for the changes that were posted. The home opens again if it is used."""
        with suppress(RuntimeError):  # The interpreter is shutting down, and has waited for them itself.
            await asyncio.wrap_future(self._worker.submit(self.home.close))

    def _transact(self, asked_at: float, keys: Sequence[str], change: Change[T], keep: float) -> T:
        # Those who queued behind a failure share it, or each would wait for a timeout of its own.
        if self._failure and asked_at < self._failure[0]:
            raise Unreachable(self._failure[1])
        try:
            result = self.home.transact(keys, change, keep, wait=True)
        except Unreachable as error:
            if not self._failure:
                log(logging.WARNING, "%s", error)
            self._failure = time.monotonic(), str(error)
            raise
        self._failure = None
        return result


@lru_cache(maxsize=1024)
def _digest(*parts: str | None) -> str:
    return sha256(repr(parts).encode()).hexdigest()[:16]


def endpoint_key(endpoint: Endpoint) -> str:
    """The same in every process that has the same endpoint. It shows no address or key."""
    address = endpoint.provider, endpoint.base_url, endpoint.region, endpoint.api_key_env, endpoint.api_key
    return f"{endpoint.name}:{_digest(*address)}"
