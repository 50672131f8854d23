"""Delivers a run's events to `on_event`."""

import asyncio
import inspect
import time
from collections.abc import Awaitable
from contextlib import AsyncExitStack, suppress
from typing import Any

from pointsman.core import events as ev
from pointsman.runtime.event_bus import EventBus, EventQueue, hook_error

_GRACE = 1.0


def listen(recorder: EventBus, on_event: Any, timeout: float | None, stack: AsyncExitStack) -> None:
    """A listener is called as each event happens. Once it returns an awaitable, it gets the rest in order instead."""
    feed, due = EventQueue(), timeout and time.monotonic() + timeout
    delivery: asyncio.Task[None] | None = None

    def hear(event: ev.Event) -> None:
        nonlocal delivery
        if inspect.isawaitable(outcome := on_event(event)):
            recorder.listeners = [each for each in recorder.listeners if each is not hear]
            recorder.feeds.append(feed)
            delivery = asyncio.create_task(deliver(outcome))

    async def deliver(first: Awaitable[object]) -> None:
        try:
            await first
            async for event in feed:
                if inspect.isawaitable(outcome := on_event(event)):
                    await outcome
        except Exception as error:
            recorder.broken = recorder.broken or hook_error("on_event", error)
            async for _ in feed:  # The run waits for a feed that is full.
                pass

    async def finish() -> None:
        feed.close()
        if delivery:
            # A listener that is stuck must not hold up a run that was cancelled or is out of time.
            end = recorder.state.finished
            grace = _GRACE if end is None or end.status == "cancelled" else due and max(due - time.monotonic(), _GRACE)
            with suppress(TimeoutError):
                await asyncio.wait_for(delivery, grace)

    recorder.listeners.append(hear)
    stack.push_async_callback(finish)
