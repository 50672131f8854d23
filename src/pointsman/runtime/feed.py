"""Carries events to a reader that may be slow."""

import asyncio
from collections import deque
from dataclasses import replace

from pointsman.core.events import Event, TextDelta

# Past this many unread events, text deltas are merged and the run waits before its next call.
BACKLOG = 256


class Feed:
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

    def __aiter__(self) -> "Feed":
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
