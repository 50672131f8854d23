"""An endpoint's declared limits on concurrency and rate, and the slowing down that a run of 429s calls for."""

import asyncio
import math
import threading
import time
from collections import defaultdict, deque
from contextlib import nullcontext, suppress
from typing import Any

from pointsman.calls.concurrency import Permit, ThreadSafeSlots
from pointsman.calls.shared_state import MemoryHome, SharedState, Unreachable, endpoint_key
from pointsman.core.endpoints import Endpoint

_KEPT_SECONDS = 3600.0
# A lone 429 is left to its own call's retry.
_REFUSALS_TO_SLOW = 3
_SLOWEST_RATE = 2.0
# The rate has doubled this long after the last 429, and grows ever faster, so that three times as long ends the limit.
_RECOVERY_SECONDS = 2.0
# A server that has accepted nothing for longer than a per-minute limit explains is down, and queueing will not help.
_PATIENCE_SECONDS = 65.0


class Throttle:
    """Finds a limit that nobody declared: after 429s, calls go at the rate that the server accepted, and speed up."""

    def __init__(self) -> None:
        self.answered_at = -math.inf
        self._sent: deque[float] = deque()
        self._refused: deque[float] = deque()
        self._base_rate: float | None = None
        self._slowed_at = 0.0
        self._lock = threading.Lock()

    @property
    def rate(self) -> float:
        """Calls a second."""
        base = self._base_rate
        if base is None or (progress := (time.monotonic() - self._slowed_at) / _RECOVERY_SECONDS) > 3:
            return math.inf
        return base * math.pow(2, progress**2)

    def take(self) -> float:
        """Counts a call as sent, or gives the seconds until it may be."""
        with self._lock:
            now = time.monotonic()
            if self._sent and (wait := self._sent[-1] + 1 / self.rate - now) > 0:
                return wait
            self._sent.append(now)
            _keep_last_second(self._sent, now)
            return 0.0

    def refused(self, sent_at: float) -> None:
        with self._lock:
            now = time.monotonic()
            self._refused.append(sent_at)
            _keep_last_second(self._refused, now)
            if len(self._refused) >= _REFUSALS_TO_SLOW or self.rate < math.inf:
                _keep_last_second(self._sent, now)
                accepted = len(self._sent) - len(self._refused)
                alive = accepted > 0 or now < self.answered_at + _PATIENCE_SECONDS
                self._base_rate, self._slowed_at = max(0.9 * accepted, _SLOWEST_RATE) if alive else None, now


def _keep_last_second(times: deque[float], now: float) -> None:
    while times and times[0] < now - 1:
        times.popleft()


class EndpointLimits:
    """One endpoint's limits, for all of a client's event loops. The rates are also shared through `[shared_state]`.

    Each rate is kept as the time until which it is booked.
    """

    def __init__(self, endpoint: Endpoint) -> None:
        self.slots = ThreadSafeSlots(endpoint.max_concurrency) if endpoint.max_concurrency else None
        self.paced = endpoint.paced
        # The calls that have chosen this endpoint, and the tokens of those that have not been sent yet.
        self.calls: set[object] = set()
        self.waiting: dict[object, int] = {}
        self._endpoint = endpoint
        self._local = SharedState(MemoryHome()) if self.paced else None
        self._keys = [f"rate:{endpoint_key(endpoint)}"] if self.paced else []
        self._booked = [0.0, 0.0]
        rate = endpoint.requests_per_minute
        # Providers enforce a minute's limit over seconds, so the burst is small and comes out of the rate.
        self._burst = max(1.0, (rate or 0) // 600)
        self._request_seconds = 60 / (rate - self._burst + 1) if rate else 0.0
        self._token_seconds = 60 / endpoint.tokens_per_minute if endpoint.tokens_per_minute else 0.0

    def expected_wait(self, tokens: int) -> float:
        """Roughly how long one more call would wait. A call in flight is taken to last a second."""
        most = self._endpoint.max_concurrency
        wait = (len(self.calls) + 1 - most) / most if most else 0.0
        if self.paced:
            waiting = list(self.waiting.values())
            wait = max(wait, self._book(self._booked, len(waiting) + 1, sum(waiting) + tokens)[0])
        return max(wait, 0.0)

    async def take(self, tokens: int, shared: SharedState | None) -> float:
        """Books a call, or gives the seconds until there may be room for it."""
        assert self._local
        key = self._keys[0]

        def take(values: dict[str, Any]) -> tuple[float, list[float]]:
            booked = values.get(key, [0.0, 0.0])
            wait, after = self._book(booked, 1, tokens)
            if wait <= 0:
                booked = values[key] = after
            return wait, booked

        if shared and not shared.resting:
            with suppress(Unreachable):
                wait, self._booked = await shared.update(self._keys, take, _KEPT_SECONDS)
                return wait
        wait, self._booked = await self._local.update(self._keys, take, _KEPT_SECONDS)
        return wait

    def correct(self, extra_tokens: int, shared: SharedState | None) -> None:
        """`extra_tokens` is what a call used beyond what it booked."""
        if not (self._local and self._token_seconds and extra_tokens):
            return
        key, seconds = self._keys[0], extra_tokens * self._token_seconds

        def correct(values: dict[str, Any]) -> None:
            requests_until, tokens_until = values.get(key, [0.0, 0.0])
            values[key] = [requests_until, max(tokens_until, time.time()) + seconds]

        (shared if shared and not shared.resting else self._local).post(self._keys, correct, _KEPT_SECONDS)
        self._booked = [self._booked[0], max(self._booked[1], time.time()) + seconds]

    def _book(self, booked: list[float], requests: int, tokens: int) -> tuple[float, list[float]]:
        now, token_seconds = time.time(), tokens * self._token_seconds
        requests_ahead, tokens_ahead = max(booked[0] - now, 0), max(booked[1] - now, 0)
        request_wait = requests_ahead + (requests - self._burst) * self._request_seconds
        # Tokens may come in a burst of a minute's worth, and one call that is larger waits for the whole minute.
        token_wait = tokens_ahead + min(token_seconds, 60 * requests) - 60
        after = [now + requests_ahead + requests * self._request_seconds, now + tokens_ahead + token_seconds]
        return max(request_wait, token_wait), after


class RateLimiter:
    """One event loop's queues for an endpoint. A call that has to wait gives up its run's permit meanwhile."""

    def __init__(self) -> None:
        self._queues: defaultdict[Throttle | None, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def acquire(
        self, limits: EndpointLimits, throttle: Throttle, permit: Permit, tokens: int, shared: SharedState | None
    ) -> None:
        """Unless it raises, the caller holds one of `limits.slots`, and must release it."""
        if limits.slots:
            await limits.slots.acquire(before_waiting=permit.release)
        try:
            if limits.paced:
                async with self._in_turn(None, permit):
                    while (wait := await limits.take(tokens, shared)) > 0:
                        permit.release()
                        # A call that ends meanwhile may give tokens back.
                        await asyncio.sleep(min(wait, 1.0))
                    # Taken in turn, or calls that had each waited for the limit would be sent in a burst.
                    await permit.acquire()
            async with self._in_turn(throttle, permit) if throttle.rate < math.inf else nullcontext():
                while (wait := throttle.take()) > 0:
                    permit.release()
                    await asyncio.sleep(min(wait, 0.1))
            await permit.acquire()
        except BaseException:
            if limits.slots:
                limits.slots.release()
            raise

    def _in_turn(self, throttle: Throttle | None, permit: Permit) -> asyncio.Lock:
        if (queue := self._queues[throttle]).locked():
            permit.release()
        return queue
