"""Makes calls wait their turn for the ledger."""

import asyncio
from collections.abc import Callable

from pointsman.calls.ledger import Ledger, Need


class Budget:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        # The most that each model has counted beyond an estimate, as a server that adds a prompt of its own does.
        self.hidden_tokens: dict[str, int] = {}
        # The output cap of each model that has refused the default one.
        self.accepted_caps: dict[str, int] = {}
        self._queue = asyncio.Lock()
        self._settled = asyncio.Event()

    async def reserve(self, need: Callable[[], Need]) -> Need:
        """`need` is asked again after each wait, since a call that settles can correct the estimate."""
        # First come, first served, so that small calls cannot starve a large one.
        async with self._queue:
            while (held := self.ledger.reserve(need())) is None:
                self._settled.clear()
                await self._settled.wait()
            return held

    def settle(self, held: Need, tokens: int, cost: float) -> None:
        self.ledger.settle(held, tokens, cost)
        self._settled.set()
