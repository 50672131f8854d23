"""The open adapters, one for each endpoint and event loop, each with its rate limiter."""

import asyncio
import weakref
from collections.abc import AsyncGenerator

from pointsman.calls.rate_limits import RateLimiter
from pointsman.core.endpoints import Endpoint
from pointsman.providers.adapter import Adapter
from pointsman.providers.registry import open_adapter


class AdapterPool:
    """Opens an endpoint's adapter when it is first needed. A `stand_in` adapter answers for every endpoint."""

    def __init__(self) -> None:
        self._by_loop: dict[asyncio.AbstractEventLoop, _LoopAdapters] = {}

    async def get(self, endpoint: Endpoint, stand_in: Adapter | None) -> tuple[Adapter, RateLimiter]:
        loop = asyncio.get_running_loop()
        if (here := self._by_loop.get(loop)) is None or here.closer.ag_frame is None:  # type: ignore[attr-defined]
            self._by_loop = {each: adapters for each, adapters in self._by_loop.items() if not each.is_closed()}
            here = self._by_loop[loop] = _LoopAdapters()
            await anext(here.closer)
        # A changed key variable gets a new client.
        key = (endpoint, endpoint.key(), stand_in)
        if (entry := here.entries.get(key)) is None:
            adapter = stand_in or open_adapter(endpoint)
            entry = here.entries[key] = adapter, RateLimiter()
            if adapter is not stand_in and adapter is not endpoint.model_object:
                here.owned.append(adapter)
        return entry

    async def aclose(self) -> None:
        by_loop, self._by_loop = self._by_loop, {}
        for loop, here in by_loop.items():
            if loop is asyncio.get_running_loop():
                await here.aclose()
            elif loop.is_running():
                # That loop may be the one that is blocked on this call, so it is not waited for long.
                closing = asyncio.wrap_future(asyncio.run_coroutine_threadsafe(here.aclose(), loop))
                await asyncio.wait([closing], timeout=0.25)


class _LoopAdapters:
    """One loop's adapters, which close even if the pool never does.

    asyncio finishes an open async generator when its loop shuts down or nothing refers to it any more.
    """

    def __init__(self) -> None:
        self.entries: dict[object, tuple[Adapter, RateLimiter]] = {}
        self.owned: list[Adapter] = []
        self.closer = _closing(self.owned)
        # Held from outside, so that a garbage cycle cannot finalise the clients before the generator closes them.
        weakref.finalize(self, lambda _: None, self.closer).atexit = False

    async def aclose(self) -> None:
        await self.closer.aclose()


async def _closing(adapters: list[Adapter]) -> AsyncGenerator[None, None]:
    try:
        yield
    finally:
        for adapter in adapters:
            await adapter.aclose()
