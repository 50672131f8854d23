"""A run's budget: reserve before each call, cap the call's output, and settle afterwards."""

import asyncio
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from pointsman.core.endpoints import Target
from pointsman.core.tasks import budget_stop
from pointsman.providers.adapter import ProviderFailure
from pointsman.providers.errors import refuses
from pointsman.providers.profiles import profile_of

# No provider wraps a message in fewer tokens than this.
_LEAST_MARGIN = 8
# Small enough that calls still run side by side.
_DEFAULT_CAP = 8_192
# For a second try on a model whose limit is unknown.
_GENEROUS_CAP = 65_536
# No model's output limit is lower, and no model's minimum is higher.
SMALLEST_LIMIT = 1_024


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
    """What has been spent, and what calls in flight have reserved."""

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
    """Makes calls wait until the ledger has room for them."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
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

    def charge(self, tokens: int, cost: float) -> None:
        """Counts what was spent without a reservation."""
        self.ledger.spent_tokens += tokens
        self.ledger.spent_cost += cost


@dataclass(slots=True)
class Deployment:
    """What calls have shown about one model at one endpoint. Each fact has the size of the prompt that showed it."""

    # The most that it has counted beyond an estimate, as a server that adds a prompt of its own does.
    hidden_tokens: int | None = None
    hidden_at: int = 0
    # Lowered when it refuses the default output cap.
    accepted_cap: int = _DEFAULT_CAP
    accepted_at: int = 0


class OutputCap:
    """A call's output cap: the user's `own`, or under a budget one that is adjusted so as not to fail the call."""

    def __init__(self, target: Target, own: int | None, known: Deployment, prompt: int, *, budgeted: bool) -> None:
        self.own = own
        self._known = known
        self._prompt = prompt
        self._limit = profile_of(target.model).output_limit
        self._ours = own is None and budgeted
        self._grown = False
        # A cap that was refused beside a longer prompt may fit beside this one.
        start = known.accepted_cap if prompt + SMALLEST_LIMIT // 4 >= known.accepted_at else _DEFAULT_CAP
        self.tokens = min(start, self._limit or start) if self._ours else own

    @property
    def may_grow(self) -> bool:
        return self._ours and not self._grown and self.tokens == _DEFAULT_CAP and self._limit != _DEFAULT_CAP

    def grow(self) -> None:
        self.tokens, self._grown = self._limit or _GENEROUS_CAP, True

    def shrink(self, failure: ProviderFailure, sent: int | None) -> bool:
        """Whether the server refused our cap, and a smaller one is worth a try. A refusal costs nothing."""
        if not (self._ours and sent and refuses(failure, "output-cap")):
            return False
        smaller = 1 << ((sent - 1).bit_length() - 1) if sent > 1 else 0
        if smaller < (2 * _DEFAULT_CAP if self._grown else SMALLEST_LIMIT):
            return False
        self.tokens = smaller
        if not self._grown:
            self._known.accepted_cap, self._known.accepted_at = smaller, self._prompt
        return True
