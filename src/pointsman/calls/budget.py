"""Reserve before each call, and settle afterwards: the logic of a run's budget and of a quota."""

import asyncio
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from pointsman.core.tasks import budget_stop

# No provider wraps a message in fewer tokens than this.
_LEAST_MARGIN = 8
# The output that a call waits for, unless earlier replies show that far less will do.
LONG_REPLY = 8_192
# How many calls are taken to draw on a cap when nobody can tell.
_CROWD = 32
# The share of what is left that a call may risk on a lower output cap, since a reply that is cut is bought twice.
_RISKED = 1 / 32


@dataclass(frozen=True, slots=True)
class Reservation:
    """The most that an attempt could use. The rates are USD a token, at their dearest."""

    input_tokens: int
    output_tokens: int
    input_rate: float = 0.0
    output_rate: float = 0.0
    # The part of the input that allows for what a server adds. It shrinks when little is left, so tight caps work.
    margin: int = 0
    # The output that the call will make do with rather than wait for others to settle. By default, all of it.
    enough: int | None = None
    # The output below which the call is not worth making.
    least: int = 1
    # How many calls, this one included, are drawing on the cap now. None if that is not known.
    peers: int | None = 1
    # Whether it takes all of its output when that fits, whatever its share.
    greedy: bool = False

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @property
    def cost(self) -> float:
        return self.input_tokens * self.input_rate + self.output_tokens * self.output_rate


class NoRoom(Exception):
    """The call would not fit even with nothing in flight."""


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

    @property
    def caps(self) -> str:
        caps = [f"{self.max_tokens:,} tokens"] if self.max_tokens is not None else []
        if self.max_cost is not None:
            caps.append(f"${self.max_cost:,.10f}".rstrip("0").rstrip("."))
        return " and ".join(caps)

    def fit(self, need: Reservation) -> Reservation | None:
        """What may be reserved, or None if the call should wait for others to settle. Raises NoRoom.

        The output is lowered so that its peers can run beside it, but only where a cut is unlikely or costs little.
        """
        peers, wanted = need.peers or _CROWD, need.output_tokens
        if self.room(need, 1 if need.greedy else 1 / (peers + 1)) >= wanted:
            return need
        if not self.in_flight:
            need = self._with_less_margin(need)
        elif self.room(need, holds=False) + need.margin < need.least:
            raise NoRoom
        room, risked = self.room(need), self.room(need, _RISKED, holds=False)
        usual = need.enough or wanted
        enough = min(max(usual, min(risked, LONG_REPLY) if usual <= risked else LONG_REPLY), wanted)
        if self.in_flight and room < enough:
            return None
        if room < need.least:
            raise NoRoom
        ways = max(peers - self.in_flight, 1) + 1 if need.peers else peers
        share = self.room(need, 1 / ways)
        output = room if peers == 1 and not self.in_flight else max(share, enough) if share >= LONG_REPLY else enough
        return replace(need, output_tokens=int(min(output, room, wanted)))

    def reserve(self, need: Reservation) -> Reservation | None:
        """Holds what `fit` allows. If nothing can fit, the ledger closes and the run stops."""
        if self.exhausted:
            raise budget_stop(self.exhausted)
        try:
            granted = self.fit(need)
        except NoRoom:
            self.exhausted = f"{misfit(need)} the budget of {self.caps}"
            raise budget_stop(self.exhausted) from None
        return granted and self.hold(granted)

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

    def room(self, need: Reservation, share: float = 1.0, *, holds: bool = True) -> float:
        """The output tokens that fit beside the call's input, in a share of what is left."""
        room = math.inf
        if self.max_tokens is not None:
            room = (self.max_tokens - self.spent_tokens - holds * self.held_tokens) * share - need.input_tokens
        if self.max_cost is not None and (need.input_rate or need.output_rate):
            left = (self.max_cost - self.spent_cost - holds * self.held_cost) * share
            left -= need.input_tokens * need.input_rate
            room = min(room, left / need.output_rate if need.output_rate else math.inf if left >= 0 else -math.inf)
        return room

    def _with_less_margin(self, need: Reservation) -> Reservation:
        bare = replace(need, input_tokens=need.input_tokens - need.margin)
        margin = int(min(need.margin, max(self.room(bare) / 3, _LEAST_MARGIN)))
        return replace(bare, input_tokens=bare.input_tokens + margin, margin=margin)


def misfit(need: Reservation) -> str:
    return "a reply did not fit" if need.least > 1 else "the next call does not fit"


class BudgetTracker:
    """Makes calls wait until the ledger has room for them."""

    # Whether the ledger also serves calls whose number cannot be seen from here: other workers', or a client's.
    unseen_peers = False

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
