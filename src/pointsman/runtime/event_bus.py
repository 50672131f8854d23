"""Delivers a run's events to its state, its store, its spans and its listeners."""

import asyncio
import inspect
import time
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from typing import Any

from pointsman.core import events as ev
from pointsman.core.errors import StoreError
from pointsman.core.events import Event, TextDelta
from pointsman.core.state import RunState
from pointsman.core.tasks import ErrorInfo, Halt

# Past this many unread events, text deltas are merged and the run waits before its next call.
BACKLOG = 256
# How long a listener gets to catch up once its run was cancelled or is out of time.
_GRACE_SECONDS = 1.0
_NOT_STORED = (TextDelta, ev.TextWithdrawn)


class EventQueue:
    """Carries events to a reader that may be slow."""

    def __init__(self) -> None:
        self._events: deque[Event] = deque()
        self._growing: dict[str, TextDelta] = {}
        self._filled = asyncio.Event()
        self._drained = asyncio.Event()
        self._closed = False

    def put(self, event: Event) -> None:
        if not isinstance(event, TextDelta):
            self._growing.clear()
        elif (unread := self._growing.get(event.key)) is not None:
            unread.text += event.text
            return
        elif len(self._events) >= BACKLOG:
            event = self._growing[event.key] = replace(event)
        if not self._events:
            self._filled.set()
        self._events.append(event)

    def close(self) -> None:
        self._closed = True
        self._filled.set()

    async def wait_for_capacity(self) -> None:
        while len(self._events) >= BACKLOG:
            self._drained.clear()
            await self._drained.wait()

    def __aiter__(self) -> "EventQueue":
        return self

    async def __anext__(self) -> Event:
        while not self._events:
            if self._closed:
                raise StopAsyncIteration
            self._filled.clear()
            await self._filled.wait()
        event = self._events.popleft()
        if self._growing and isinstance(event, TextDelta) and self._growing.get(event.key) is event:
            del self._growing[event.key]
        if len(self._events) == BACKLOG - 1:
            self._drained.set()
        return event


def hook_error(name: str, error: BaseException) -> ErrorInfo:
    return ErrorInfo("HOOK_FAILED", f"{name} raised {type(error).__name__}: {error}")


class EventBus:
    """Emitting never raises. A store or listener that fails stops the run before it spends or acts again."""

    def __init__(self, earlier: Sequence[ev.StoredEvent] = ()) -> None:
        self.events = list(earlier)
        self.state = RunState(earlier)
        self.store: Callable[[ev.StoredEvent], None] | None = None
        self.spans: Callable[[ev.Event], None] | None = None
        self.listeners: list[Callable[[ev.Event], object]] = []
        self.queues: list[EventQueue] = []
        self.streams_text = True
        self.failure: ErrorInfo | None = None

    @property
    def wants_text(self) -> bool:
        return self.streams_text and bool(self.listeners or self.queues)

    def emit(self, event: ev.Event) -> None:
        if not isinstance(event, _NOT_STORED):
            self.events.append(event)
            self.state.apply(event)
            if self.store:
                try:
                    self.store(event)
                except StoreError as error:
                    self.store = None
                    self.failure = ErrorInfo(error.code, str(error))
        elif not self.streams_text:
            return
        self.announce(event)

    def announce(self, event: ev.Event) -> None:
        """Tells the listeners without recording, as for the route and plan of a run that is resumed."""
        if self.spans and not isinstance(event, _NOT_STORED):
            self.spans(event)
        for queue in self.queues:
            queue.put(event)
        for listener in self.listeners:
            try:
                listener(event)
            except Exception as error:
                self.listeners = [each for each in self.listeners if each is not listener]
                self.failure = self.failure or hook_error("on_event", error)

    def check(self) -> None:
        if self.failure:
            raise Halt("failed", self.failure)

    async def wait_for_capacity(self) -> None:
        """Waits for slow readers to catch up."""
        for queue in self.queues:
            await queue.wait_for_capacity()


def listen(bus: EventBus, on_event: Any, timeout: float | None, stack: AsyncExitStack) -> None:
    """A listener is called as each event happens. Once it returns an awaitable, it gets the rest in order instead."""
    queue, due = EventQueue(), timeout and time.monotonic() + timeout
    delivery: asyncio.Task[None] | None = None

    def listener(event: ev.Event) -> None:
        nonlocal delivery
        if inspect.isawaitable(outcome := on_event(event)):
            bus.listeners = [each for each in bus.listeners if each is not listener]
            bus.queues.append(queue)
            delivery = asyncio.create_task(deliver(outcome))

    async def deliver(first: Awaitable[object]) -> None:
        try:
            await first
            async for event in queue:
                if inspect.isawaitable(outcome := on_event(event)):
                    await outcome
        except Exception as error:
            bus.failure = bus.failure or hook_error("on_event", error)
            async for _ in queue:  # The run waits for a queue that is full.
                pass

    async def finish() -> None:
        queue.close()
        if delivery:
            # A listener that is stuck must not hold up a run that was cancelled or is out of time.
            end = bus.state.finished
            grace = (
                _GRACE_SECONDS
                if end is None or end.status == "cancelled"
                else due and max(due - time.monotonic(), _GRACE_SECONDS)
            )
            with suppress(TimeoutError):
                await asyncio.wait_for(delivery, grace)

    bus.listeners.append(listener)
    stack.push_async_callback(finish)
