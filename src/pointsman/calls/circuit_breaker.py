"""The circuit breaker: a failing model's circuit opens, so that later calls go straight to a backup."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pointsman.calls.shared_state import SharedState, Unreachable, endpoint_key
from pointsman.core.endpoints import Endpoint, Target
from pointsman.providers.adapter import ProviderFailure

FIRST_PAUSE = 5.0
LONGEST_PAUSE = 60.0
NO_CREDIT_PAUSE = 600.0
# For shared health: how long a reading is trusted, how long an outage is kept, and what converting its times can add.
_FRESH_SECONDS = 0.1
_KEPT_SECONDS = 3600.0
_CLOCK_ERROR = 0.05
# An endpoint, and one of its models or "" for them all.
_Key = tuple[Endpoint, str]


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
        self._outages: dict[_Key, _Outage] = {}
        self._refreshed: dict[_Key, float] = {}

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

    def succeeded(self, target: Target, began: float, shared: SharedState | None) -> None:
        # A slow call that began before the outage says nothing about its end.
        for key in _keys(target) if self._outages else ():
            if (outage := self._outages.get(key)) and began >= outage.since:
                self._set(key, None, shared)

    def failed(
        self, target: Target, began: float, failure: ProviderFailure, shared: SharedState | None, *, pooled: bool
    ) -> None:
        """Only a pool has somewhere else to go after a refused key or a missing model, so only it remembers those."""
        now = time.monotonic()
        whole_endpoint, this_model = _keys(target)
        if failure.kind == "no-credit":
            outage = _Outage(now, now + NO_CREDIT_PAUSE, NO_CREDIT_PAUSE, "its credit is gone")
            self._set(whole_endpoint, outage, shared)
        elif pooled and (failure.kind == "auth" or (failure.kind == "unavailable" and failure.status == 404)):
            reason = "its key was refused" if failure.kind == "auth" else "it does not have the model"
            self._set(this_model, _Outage(now, now + LONGEST_PAUSE, LONGEST_PAUSE, reason), shared)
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
            self._set(this_model, _Outage(now, now + wait, pause, reason, named, failure.status), shared)

    async def refresh(self, targets: Sequence[Target], shared: SharedState) -> None:
        """Takes over the outages that other machines have met, and drops those that they have seen end."""
        asked = time.monotonic()
        keys = {key for target in targets for key in _keys(target)}
        due = {_shared_key(key): key for key in keys if asked > self._refreshed.get(key, -math.inf) + _FRESH_SECONDS}
        if not due or shared.resting:
            return
        try:
            found = await shared.update(list(due), dict, _KEPT_SECONDS)
        except Unreachable:
            return
        offset = time.time() - time.monotonic()
        for name, key in due.items():
            self._refreshed[key], known = asked, self._outages.get(key)
            if name in found:
                since, until, *rest = found[name]
                if not known or since - offset > known.since + _CLOCK_ERROR:
                    self._outages[key] = _Outage(min(since - offset, asked), until - offset, *rest)
            elif known and known.since < asked:
                self._outages.pop(key, None)

    def _set(self, key: _Key, outage: _Outage | None, shared: SharedState | None) -> None:
        if outage:
            self._outages[key] = outage
        else:
            self._outages.pop(key, None)
        if not shared:
            return
        name, offset = _shared_key(key), time.time() - time.monotonic()

        def publish(values: dict[str, Any]) -> None:
            values.pop(name, None)
            if outage:
                times = outage.since + offset, outage.until + offset
                values[name] = [*times, outage.pause, outage.reason, outage.named, outage.status]

        shared.post([name], publish, _KEPT_SECONDS)

    def _of(self, target: Target) -> list[_Outage]:
        return [outage for key in _keys(target) if (outage := self._outages.get(key))] if self._outages else []


def _keys(target: Target) -> tuple[_Key, _Key]:
    return (target.endpoint, ""), (target.endpoint, target.model)


def _shared_key(key: _Key) -> str:
    return f"health:{endpoint_key(key[0])}:{key[1]}"
