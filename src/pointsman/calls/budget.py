"""A run's budget: reserve before each call, and settle afterwards."""

import asyncio
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from pointsman.core.tasks import budget_stop

# No provider wraps a message in fewer tokens than this.
_LEAST_MARGIN = 8


@dataclass(frozen=True, slots=True)
class Reservation:
    """The most that an attempt could use. The rates are USD a token, at their dearest."""

    input_tokens: int
    output_tokens: int
    input_rate: float = 0.0
    output_rate: float = 0.0
    # The part of the input that allows for what a server adds. It shrinks when little is left, so tight caps work.
    margin: int = 0

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @property
    def cost(self) -> float:
        return self.input_tokens * self.input_rate + self.output_tokens * self.output_rate


@dataclass(slots=True)
class Ledger:
    max_tokens: int | None = None
    max_cost: float | None = None
    spent_tokens: int = 0
    spent_cost: float = 0.0
    held_tokens: int = 0
    held_cost: float = 0.0
    in_flight: int = 0
    # Why no further call may start, once that is so.
    exhausted: str | None = None

    @property
    def capped(self) -> bool:
        return self.max_tokens is not None or self.max_cost is not None

    def reserve(self, need: Reservation) -> Reservation | None:
        """What was reserved, or None if the call should wait for others to settle.

        With nothing in flight, the output is lowered to what fits; if nothing does, the run stops.
        """
        if self.exhausted:
            raise budget_stop(self.exhausted)
        if self._room_for_output(need) < need.output_tokens:
            if self.in_flight:
                return None
            need = self._lowered(need)
        return self.hold(need)

    def hold(self, need: Reservation) -> Reservation:
        """Also takes a reservation that an earlier holder of the run's ledger made."""
        self.held_tokens += need.tokens
        self.held_cost += need.cost
        self.in_flight += 1
        return need

    def settle(self, held: Reservation, tokens: int, cost: float) -> None:
        self.in_flight -= 1
        self.held_tokens -= held.tokens
        self.held_cost = self.held_cost - held.cost if self.in_flight else 0.0
        self.spent_tokens += tokens
        self.spent_cost += cost

    def exhaust(self, what: str) -> Exception:
        """Closes the ledger, and gives the stop to raise."""
        caps = [f"{self.max_tokens:,} tokens"] if self.max_tokens is not None else []
        caps += [f"${self.max_cost:g}"] if self.max_cost is not None else []
        self.exhausted = self.exhausted or f"{what} the budget of {' and '.join(caps)}"
        return budget_stop(self.exhausted)

    def _lowered(self, need: Reservation) -> Reservation:
        bare = replace(need, input_tokens=need.input_tokens - need.margin)
        margin = int(min(need.margin, max(self._room_for_output(bare) / 3, _LEAST_MARGIN)))
        padded = replace(bare, input_tokens=bare.input_tokens + margin)
        if (room := self._room_for_output(padded)) < 1:
            raise self.exhaust("the next call does not fit")
        return replace(padded, output_tokens=int(min(room, need.output_tokens)))

    def _room_for_output(self, need: Reservation) -> float:
        room = math.inf
        if self.max_tokens is not None:
            room = self.max_tokens - self.spent_tokens - self.held_tokens - need.input_tokens
        if self.max_cost is not None and need.cost:
            left = self.max_cost - self.spent_cost - self.held_cost - need.input_tokens * need.input_rate
            room = min(room, left / need.output_rate if need.output_rate else math.inf if left >= 0 else 0)
        return room


class BudgetTracker:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        # The most that each model has counted beyond an estimate, as a server that adds a prompt of its own does.
        self.hidden_tokens: dict[str, int] = {}
        # The output cap of each model that has refused the default one.
        self.accepted_caps: dict[str, int] = {}
        self._queue = asyncio.Lock()
        self._settled = asyncio.Event()

    async def reserve(self, need: Callable[[], Reservation]) -> Reservation:
        """`need` is asked again after each wait, since a call that settles can correct the estimate."""
        # First come, first served, so that small calls cannot starve a large one.
        async with self._queue:
            while (held := self.ledger.reserve(need())) is None:
                self._settled.clear()
                await self._settled.wait()
            return held

    def settle(self, held: Reservation, tokens: int, cost: float) -> None:
        self.ledger.settle(held, tokens, cost)
        self._settled.set()
