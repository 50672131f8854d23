"""A run's and an endpoint's `max_concurrency`."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress


class ConcurrencyLimiter:
    """A semaphore that gives a freed slot to work under way before it lets a new task start."""

    def __init__(self, count: int) -> None:
        self.free = self.count = count
        # Whether calls have run side by side.
        self.crowded = False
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

    def peers(self, *, final: bool) -> int:
        """How many of the run's calls are under way. A lone one may yet be joined by one that is using a tool."""
        slots = self._slots
        busy = max(slots.count - slots.free, 1)
        slots.crowded = slots.crowded or busy > 1
        return 2 if busy == 1 and slots.crowded and not final else busy


class ThreadSafeSlots:
    """A first-come semaphore for calls on any event loop."""

    def __init__(self, count: int) -> None:
        self._free = count
        self._waiting: dict[asyncio.Future[None], None] = {}
        self._lock = threading.Lock()

    async def acquire(self, before_waiting: Callable[[], None]) -> None:
        with self._lock:
            if self._free:
                self._free -= 1
                return
            turn = asyncio.get_running_loop().create_future()
            self._waiting[turn] = None
        before_waiting()
        try:
            await turn
        except asyncio.CancelledError:
            with self._lock:
                granted = self._waiting.pop(turn, True)
            if granted:
                self.release()
            raise

    def release(self) -> None:
        with self._lock:
            while self._waiting:
                del self._waiting[turn := next(iter(self._waiting))]
                with suppress(RuntimeError):  # Its loop has closed.
                    turn.get_loop().call_soon_threadsafe(_wake, turn)
                    return
            self._free += 1


def _wake(turn: asyncio.Future[None]) -> None:
    if not turn.done():
        turn.set_result(None)
