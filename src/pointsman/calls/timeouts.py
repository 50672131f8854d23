"""The first-byte, idle and total timeouts of an attempt."""

import asyncio
from collections.abc import Awaitable, Callable

from pointsman.core.endpoints import Target
from pointsman.core.messages import Reply, Usage
from pointsman.providers.adapter import ProviderFailure
from pointsman.providers.profiles import uses_reasoning

FIRST_BYTE_SECONDS = 30.0
IDLE_SECONDS = 120.0
LONGEST_SECONDS = 600.0


def timeouts_for(target: Target, call_timeout: float | None, *, has_backup: bool) -> tuple[float, float]:
    """The first-byte and idle timeouts. They are short only if a backup can take over and silence means trouble."""
    if call_timeout is not None:
        return call_timeout, call_timeout
    if has_backup and not may_be_silent(target):
        return FIRST_BYTE_SECONDS, IDLE_SECONDS
    return LONGEST_SECONDS, LONGEST_SECONDS


def may_be_silent(target: Target) -> bool:
    """Whether the model may be producing tokens while nothing arrives."""
    return not target.endpoint.stream or uses_reasoning(target)


class DeadlineExceeded(ProviderFailure):
    """The call's own time limit passed, which says nothing about the route's health."""


class StreamMonitor:
    """An attempt's `Listener`: it keeps what has arrived, and enforces the timeouts."""

    def __init__(self, forward: Callable[[str], None] | None, withdraw: Callable[[], None]) -> None:
        self.received: list[str] = []
        self.other_characters = 0
        self.usage: Usage | None = None
        self._forward = forward
        self._withdraw = withdraw
        self._clock = asyncio.get_running_loop().time
        self._last_activity: float | None = None

    def on_activity(self, characters: int = 0) -> None:
        self._last_activity = self._clock()
        self.other_characters += characters

    def on_usage(self, usage: Usage) -> None:
        self.usage = usage

    def on_text(self, delta: str) -> None:
        self._last_activity = self._clock()
        self.received.append(delta)
        if self._forward and delta:
            self._forward(delta)

    def on_text_withdrawn(self) -> None:
        self._withdraw()
        self.other_characters += sum(map(len, self.received))
        self.received.clear()

    async def run(self, reply: Awaitable[Reply], first_byte: float, idle: float, total: float | None) -> Reply:
        loop = asyncio.get_running_loop()
        began, scope = loop.time(), asyncio.timeout(total)
        self._timer = loop.call_later(first_byte, self._check_idle, scope, idle)
        try:
            async with scope:
                return await reply
        except TimeoutError:
            if total is not None and loop.time() - began >= total * 0.99:
                raise DeadlineExceeded("transient", f"no whole reply within {total:g} s", billable=True) from None
            waited = first_byte if self._last_activity is None else idle
            raise ProviderFailure("transient", f"timed out after {waited:g} s of silence", billable=True) from None
        finally:
            self._timer.cancel()

    def _check_idle(self, scope: asyncio.Timeout, idle: float) -> None:
        """One timer that moves itself on costs less than resetting a timeout for every chunk."""
        if self._last_activity is not None and self._clock() < (due := self._last_activity + idle):
            self._timer = asyncio.get_running_loop().call_at(due, self._check_idle, scope, idle)
        elif not scope.expired():
            scope.reschedule(self._clock())
