"""What the runs of one orchestrator have in common."""

import asyncio
import os
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Protocol

from pointsman.api.wiring import Reach
from pointsman.calls.call import CallContext
from pointsman.calls.client import ModelClient
from pointsman.config.project import Source
from pointsman.core.errors import InputError
from pointsman.runtime.event_bus import EventBus

if TYPE_CHECKING:
    from pointsman.records.store import Store

_CLOSING_SECONDS = 5


class Cancellable(Protocol):
    def cancel(self) -> None:
        """Makes the run end soon, as cancelled."""


class Shared:
    def __init__(self, source: Source | None) -> None:
        self.source = source
        self.client = ModelClient()
        # Each run under way, with its loop and a future that is done when it has ended.
        self.running: dict[Cancellable, tuple[asyncio.AbstractEventLoop, Future[None]]] = {}
        self._stores: dict[Any, Store] = {}

    def store(self, option: Any) -> "Store | None":
        """The `store` option as a Store: one is used as it is, a folder is opened, and True is the default folder."""
        if option is None or option is False:
            return None
        from pointsman.records.store import Store

        if isinstance(option, Store):
            return option
        if option is not True and not isinstance(option, str | os.PathLike):
            raise InputError(f"store should be a Store, a folder or True, not {type(option).__name__}")
        if option not in self._stores:
            self._stores[option] = Store(None if option is True else option)
        return self._stores[option]

    def wiring(self, reach: Reach, recorder: EventBus) -> CallContext:
        return self.client.context(
            reach.config,
            reach.targets,
            emit=recorder.emit,
            check=recorder.check,
            team=reach.team,
            stand_in=reach.stand_in,
            earlier=recorder.state.calls,
        )

    @contextmanager
    def tracking(self, run: Cancellable) -> Iterator[None]:
        self.running[run] = (asyncio.get_running_loop(), ended := Future[None]())
        try:
            yield
        finally:
            del self.running[run]
            ended.set_result(None)

    async def aclose(self) -> None:
        running = list(self.running.items())
        for run, (loop, _) in running:
            loop.call_soon_threadsafe(run.cancel)
        if running:
            await asyncio.wait([asyncio.wrap_future(ended) for _, (_, ended) in running], timeout=_CLOSING_SECONDS)
        await self.client.aclose()
        while self._stores:
            self._stores.popitem()[1].close()
