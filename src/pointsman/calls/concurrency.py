"""A run's `max_concurrency`."""

import asyncio
from collections import deque
from collections.abc import Callable


class ConcurrencyLimiter:
    """A semaphore that gives a freed slot to work under way before it lets a new task start."""

    def __init__(self, count: int) -> None:
        self.free = count
        self.on_free: Callable[[], None] | None = None
        self._waiting: deque[asyncio.Future[None]] = deque()

    async def acquire(self) -> None:
        if self.free:
            self.free -= 1
            return
        turn = asyncio.get_running_loop().create_future()
        self._waiting.append(turn)
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                self.release()
            raise

    def release(self) -> None:
        while self._waiting:
            if not (turn := self._waiting.popleft()).done():
                turn.set_result(None)
                return
        self.free += 1
        if self.on_free:
            self.on_free()


class Permit:
    """One conversation's hold on a slot.

    It is kept from a task's start until its dependents are ready, so that they compete for it by priority. It is given
    up while waiting for a tool, a delegate or a busy endpoint, so that those cannot stall the run.
    """

    __slots__ = ("_held", "_slots")

    def __init__(self, slots: ConcurrencyLimiter) -> None:
        self._slots = slots
        self._held = False

    def acquire_now(self) -> "Permit":
        """Takes a slot that is known to be free."""
        self._slots.free -= 1
        self._held = True
        return self

    async def acquire(self) -> None:
        if not self._held:
            await self._slots.acquire()
            self._held = True

    def release(self) -> None:
        if self._held:
            self._held = False
            self._slots.release()
