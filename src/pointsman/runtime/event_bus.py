"""Delivers a run's events to its state, its store, its spans and its listeners."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace

from pointsman.core import events as ev
from pointsman.core.errors import StoreError
from pointsman.core.events import Event, TextDelta
from pointsman.core.state import RunState
from pointsman.core.tasks import ErrorInfo, Halt

# Past this many unread events, text deltas are merged and the run waits before its next call.
BACKLOG = 256


class EventQueue:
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
        self._events.append(event)
        self._filled.set()

    def close(self) -> None:
        self._closed = True
        self._filled.set()

    async def room(self) -> None:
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
        if isinstance(event, TextDelta) and self._growing.get(event.key) is event:
            del self._growing[event.key]
        if len(self._events) < BACKLOG:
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
        self.feeds: list[EventQueue] = []
        self.streams_text = True
        self.broken: ErrorInfo | None = None

    @property
    def wants_text(self) -> bool:
        return self.streams_text and bool(self.listeners or self.feeds)

    def emit(self, event: ev.Event) -> None:
        if not isinstance(event, ev.TextDelta | ev.TextWithdrawn):
            self.events.append(event)
            self.state.apply(event)
            if self.store:
                try:
                    self.store(event)
                except StoreError as error:
                    self.store = None
                    self.broken = ErrorInfo(error.code, str(error))
        elif not self.streams_text:
            return
        self.announce(event)

    def announce(self, event: ev.Event) -> None:
        """Tells the listeners without recording, as for the route and plan of a run that is resumed."""
        if self.spans and not isinstance(event, ev.TextDelta | ev.TextWithdrawn):
            self.spans(event)
        for feed in self.feeds:
            feed.put(event)
        for listener in self.listeners:
            try:
                listener(event)
            except Exception as error:
                self.listeners = [each for each in self.listeners if each is not listener]
                self.broken = self.broken or hook_error("on_event", error)

    def check(self) -> None:
        if self.broken:
            raise Halt("failed", self.broken)

    async def room(self) -> None:
        """Waits for slow readers to catch up."""
        for feed in self.feeds:
            await feed.room()
