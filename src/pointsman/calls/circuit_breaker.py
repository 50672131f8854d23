"""The circuit breaker: a failing model's circuit opens, so that later calls go straight to a backup."""

import time
from collections.abc import Hashable
from dataclasses import dataclass

from pointsman.core.endpoints import Target
from pointsman.providers.adapter import ProviderFailure

FIRST_PAUSE = 5.0
LONGEST_PAUSE = 60.0
NO_CREDIT_PAUSE = 600.0


@dataclass(slots=True)
class _Outage:
    since: float
    until: float
    pause: float
    reason: str
    # The server named the wait, so trying sooner is pointless.
    named: bool = False
    status: int | None = None
    probing: bool = False


class CircuitBreaker:
    """Outages by endpoint and model. Once one has run its time, the circuit is half-open: one call probes it."""

    def __init__(self) -> None:
        self._outages: dict[Hashable, _Outage] = {}

    def open_reason(self, target: Target) -> str | None:
        """Why the target's circuit is open, or None if calls may pass."""
        for outage in self._of(target):
            if outage.probing or time.monotonic() < outage.until:
                return outage.reason
        return None

    def open_until(self, target: Target) -> float:
        return max((outage.until for outage in self._of(target)), default=0.0)

    def retry_after(self, target: Target) -> float:
        """The seconds left of a wait that the server asked for."""
        return max([0.0, *(outage.until - time.monotonic() for outage in self._of(target) if outage.named)])

    def rate_limited(self, target: Target) -> bool:
        """Whether the target's circuit is open only because it answered 429."""
        outages = self._of(target)
        return bool(outages) and all(outage.status == 429 for outage in outages)

    def begin_probe(self, target: Target) -> list[_Outage]:
        """Marks an attempt as the probe of any outage that has run its time. Pass the result to `end_probe`."""
        probes = [each for each in self._of(target) if not each.probing and time.monotonic() >= each.until]
        for outage in probes:
            outage.probing = True
        return probes

    def end_probe(self, probes: list[_Outage]) -> None:
        for outage in probes:
            outage.probing = False

    def succeeded(self, target: Target, began: float) -> None:
        # A slow call that began before the outage says nothing about its end.
        for key in _keys(target) if self._outages else ():
            if (outage := self._outages.get(key)) and began >= outage.since:
                self._outages.pop(key, None)

    def failed(self, target: Target, began: float, failure: ProviderFailure) -> None:
        now = time.monotonic()
        whole_endpoint, this_model = _keys(target)
        if failure.kind == "no-credit":
            self._outages[whole_endpoint] = _Outage(now, now + NO_CREDIT_PAUSE, NO_CREDIT_PAUSE, "its credit is gone")
        elif failure.kind == "transient":
            known = self._outages.get(this_model)
            if known and began < known.since and failure.retry_after is None:
                return  # Calls that were in flight together are one outage.
            pause = FIRST_PAUSE
            if known:
                pause = min(known.pause * 2, LONGEST_PAUSE) if began >= known.until else known.pause
            wait = pause if failure.retry_after is None else failure.retry_after
            reason = f"it failed, and is skipped for {wait:g} s"
            named = failure.retry_after is not None
            self._outages[this_model] = _Outage(now, now + wait, pause, reason, named, failure.status)

    def _of(self, target: Target) -> list[_Outage]:
        return [outage for key in _keys(target) if (outage := self._outages.get(key))] if self._outages else []


def _keys(target: Target) -> tuple[Hashable, Hashable]:
    return target.endpoint, (target.endpoint, target.model)
