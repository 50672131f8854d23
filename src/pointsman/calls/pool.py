"""What an orchestrator's runs share for each endpoint: its connections and its limits."""

import asyncio
import weakref
from collections.abc import AsyncGenerator
from typing import TYPE_CHECKING

from pointsman.calls.concurrency import Permit
from pointsman.core.endpoints import OBJECT_PROVIDER, Endpoint
from pointsman.providers.adapter import Adapter
from pointsman.providers.registry import open_adapter

if TYPE_CHECKING:
    from aiolimiter import AsyncLimiter


class Line:
    """One endpoint on one event loop."""

    def __init__(self, endpoint: Endpoint, adapter: Adapter) -> None:
        self.adapter = adapter
        self._paced = endpoint.paced
        self._slots = asyncio.Semaphore(endpoint.max_concurrency) if endpoint.max_concurrency else None
        self._queue = asyncio.Lock()
        self._requests: AsyncLimiter | None = None
        self._tokens: AsyncLimiter | None = None
        self._owed = 0.0
        if self._paced:
            import aiolimiter

            if rate := endpoint.requests_per_minute:
                # Providers enforce a minute's limit over seconds, so the burst is small and comes out of the rate.
                burst = max(1.0, rate // 600)
                self._requests = aiolimiter.AsyncLimiter(burst, 60 * burst / (rate - burst + 1))
            if endpoint.tokens_per_minute:
                self._tokens = aiolimiter.AsyncLimiter(endpoint.tokens_per_minute)

    async def enter(self, permit: Permit, tokens: int) -> None:
        """Waits for the endpoint's limits. Unless it raises, `leave` must follow."""
        if self._slots:
            if self._slots.locked():
                permit.release()
            await self._slots.acquire()
        try:
            if self._paced:
                await self._pace(permit, tokens)
            await permit.acquire()
        except BaseException:
            self.leave(0)
            raise

    def leave(self, extra_tokens: int) -> None:
        """`extra_tokens` is what the call used beyond what it entered with; the next call makes up for it."""
        if self._tokens:
            self._owed = max(self._owed + extra_tokens, -self._tokens.max_rate)
        if self._slots:
            self._slots.release()

    async def _pace(self, permit: Permit, tokens: int) -> None:
        if self._queue.locked():
            permit.release()
        async with self._queue:
            if self._tokens:
                amount = min(max(tokens + self._owed, 0), self._tokens.max_rate)
                self._owed += tokens - amount
                await _wait_for(self._tokens, amount, permit)
            if self._requests:
                await _wait_for(self._requests, 1, permit)
            # Taken in turn, or calls that had each waited for the limit would be sent in a burst.
            await permit.acquire()


async def _wait_for(limiter: "AsyncLimiter", amount: float, permit: Permit) -> None:
    if not limiter.has_capacity(amount):
        permit.release()
    await limiter.acquire(amount)


class AdapterPool:
    """Opens each endpoint's line when it is first needed. A `stand_in` adapter answers for every endpoint."""

    def __init__(self) -> None:
        self._by_loop: dict[asyncio.AbstractEventLoop, _LoopLines] = {}

    async def to(self, endpoint: Endpoint, stand_in: Adapter | None) -> Line:
        loop = asyncio.get_running_loop()
        if (here := self._by_loop.get(loop)) is None or here.closer.ag_frame is None:  # type: ignore[attr-defined]
            self._by_loop = {each: lines for each, lines in self._by_loop.items() if not each.is_closed()}
            here = self._by_loop[loop] = _LoopLines()
            await anext(here.closer)
        # A changed key variable gets a new client.
        key = (endpoint, endpoint.key(), stand_in)
        if (line := here.lines.get(key)) is None:
            line = here.lines[key] = Line(endpoint, stand_in or open_adapter(endpoint))
            callers_own = endpoint.provider == OBJECT_PROVIDER and line.adapter is endpoint.model_object
            if stand_in is None and not callers_own:
                here.opened.append(line.adapter)
        return line

    async def aclose(self) -> None:
        by_loop, self._by_loop = self._by_loop, {}
        for loop, here in by_loop.items():
            if loop is asyncio.get_running_loop():
                await here.closer.aclose()
            elif loop.is_running():
                # That loop may be the one that is blocked on this call, so it is not waited for long.
                closing = asyncio.wrap_future(asyncio.run_coroutine_threadsafe(_close(here.closer), loop))
                await asyncio.wait([closing], timeout=0.25)


class _LoopLines:
    """asyncio finishes an open async generator when its loop shuts down or nothing refers to it any more.

    So the connections close even if the orchestrator never is closed.
    """

    def __init__(self) -> None:
        self.lines: dict[object, Line] = {}
        self.opened: list[Adapter] = []
        self.closer = _closing(self.opened)
        # Held from outside, so that a garbage cycle cannot finalise the clients before the generator closes them.
        weakref.finalize(self, lambda _: None, self.closer).atexit = False


async def _closing(adapters: list[Adapter]) -> AsyncGenerator[None, None]:
    try:
        yield
    finally:
        for adapter in adapters:
            await adapter.aclose()


async def _close(closer: AsyncGenerator[None, None]) -> None:
    await closer.aclose()
