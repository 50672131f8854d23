"""An endpoint's limits on concurrency, requests a minute and tokens a minute."""

import asyncio
from typing import TYPE_CHECKING

from pointsman.calls.concurrency import Permit
from pointsman.core.endpoints import Endpoint

if TYPE_CHECKING:
    from aiolimiter import AsyncLimiter


class RateLimiter:
    """Belongs to one event loop. A call that has to wait gives up its run's permit meanwhile."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._slots = asyncio.Semaphore(endpoint.max_concurrency) if endpoint.max_concurrency else None
        self._queue = asyncio.Lock()
        self._requests: AsyncLimiter | None = None
        self._tokens: AsyncLimiter | None = None
        self._owed = 0.0
        if endpoint.paced:
            import aiolimiter

            if rate := endpoint.requests_per_minute:
                # Providers enforce a minute's limit over seconds, so the burst is small and comes out of the rate.
                burst = max(1.0, rate // 600)
                self._requests = aiolimiter.AsyncLimiter(burst, 60 * burst / (rate - burst + 1))
            if endpoint.tokens_per_minute:
                self._tokens = aiolimiter.AsyncLimiter(endpoint.tokens_per_minute)

    async def acquire(self, permit: Permit, tokens: int) -> None:
        """Waits for the endpoint's limits. Unless it raises, `release` must follow."""
        if self._slots:
            if self._slots.locked():
                permit.release()
            await self._slots.acquire()
        try:
            if self._requests or self._tokens:
                await self._wait_for_rates(permit, tokens)
            await permit.acquire()
        except BaseException:
            self.release(0)
            raise

    def release(self, extra_tokens: int) -> None:
        """`extra_tokens` is what the call used beyond what it acquired; the next call makes up for it."""
        if self._tokens:
            self._owed = max(self._owed + extra_tokens, -self._tokens.max_rate)
        if self._slots:
            self._slots.release()

    async def _wait_for_rates(self, permit: Permit, tokens: int) -> None:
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
