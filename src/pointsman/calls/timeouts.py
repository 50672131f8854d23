"""Tells silence from a long answer."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from pointsman.core.endpoints import Target
from pointsman.core.messages import Reply, Usage
from pointsman.providers.adapter import Adapter, ProviderFailure, Request
from pointsman.providers.profiles import uses_reasoning

FIRST_BYTE_SECONDS = 30.0
IDLE_SECONDS = 120.0
PATIENT_SECONDS = 600.0


@dataclass(frozen=True, slots=True)
class Timeouts:
    first_byte: float
    idle: float
    in_all: float | None = None

    @classmethod
    def for_attempt(cls, target: Target, *, has_backup: bool, call_timeout: float | None) -> "Timeouts":
        if call_timeout is not None:
            return cls(call_timeout, call_timeout)
        if has_backup and not may_be_silent(target):
            return cls(FIRST_BYTE_SECONDS, IDLE_SECONDS)
        return cls(PATIENT_SECONDS, PATIENT_SECONDS)


def may_be_silent(target: Target) -> bool:
    """Whether the model may be producing tokens while nothing arrives."""
    return not target.endpoint.stream or uses_reasoning(target)


class DeadlineExceeded(ProviderFailure):
    """The call's own time limit passed, which says nothing about the route's health."""


class StreamMonitor:
    """Listens to one attempt, and ends it when it has been silent for too long."""

    def __init__(self, on_text: Callable[[str], None] | None) -> None:
        self.received: list[str] = []
        self.other_characters = 0
        self.usage: Usage | None = None
        self._on_text = on_text
        self._clock = asyncio.get_running_loop().time
        self._last_heard: float | None = None

    @property
    def streamed(self) -> bool:
        return self._on_text is not None and any(self.received)

    def heard(self, characters: int = 0) -> None:
        self._last_heard = self._clock()
        self.other_characters += characters

    def counted(self, usage: Usage) -> None:
        self.usage = usage

    def text(self, delta: str) -> None:
        self._last_heard = self._clock()
        self.received.append(delta)
        if self._on_text and delta:
            self._on_text(delta)

    async def over(self, adapter: Adapter, request: Request, patience: Timeouts) -> Reply:
        loop = asyncio.get_running_loop()

        timer: asyncio.TimerHandle

        # One timer that moves itself on costs less than resetting a timeout for every chunk.
        def check() -> None:
            nonlocal timer
            if self._last_heard is not None and loop.time() < (due := self._last_heard + patience.idle):
                timer = loop.call_at(due, check)
            elif not scope.expired():
                scope.reschedule(loop.time())

        timer = loop.call_later(patience.first_byte, check)
        began = loop.time()
        try:
            async with asyncio.timeout(patience.in_all) as scope:
                return await adapter.complete(request, self)
        except TimeoutError:
            if patience.in_all is not None and loop.time() - began >= patience.in_all * 0.99:
                raise DeadlineExceeded(
                    "transient", f"no whole reply within {patience.in_all:g} s", billable=True
                ) from None
            waited = patience.first_byte if self._last_heard is None else patience.idle
            raise ProviderFailure("transient", f"timed out after {waited:g} s of silence", billable=True) from None
        finally:
            timer.cancel()
