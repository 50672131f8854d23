"""How an activity records: in order, in batches, to its own workflow's history."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from temporalio import activity

from pointsman.core import events as ev
from pointsman.temporal.connection import TemporalConnection
from pointsman.temporal.messages import RunEvent, Signal
from pointsman.temporal.workflows import APPEND

# Temporal ends a history at 10,000 signals, 51,200 events or 50 MB. A signal adds at most four events, and others
# send a task at most one answer for each of its own.
_MAX_SIGNALS = 3_000
_MAX_BYTES = 8_000_000
_BEAT_SECONDS = 0.5
_TEXT_SECONDS = 1.0


class Fenced(Exception):
    """Nothing more can be recorded from here, so nothing more may be done."""


class Outbox:
    def __init__(self, connection: TemporalConnection) -> None:
        self._connection = connection
        info = activity.info()
        self.name, self.execution = str(info.workflow_id), str(info.workflow_run_id)
        self.failure: BaseException | None = None
        self.sealed = False
        self._messages: list[Signal] = []
        self._timer: asyncio.TimerHandle | None = None
        self._sending = asyncio.Lock()
        self._flushes: set[asyncio.Task[None]] = set()
        self._signals = self._bytes = 0

    @property
    def full(self) -> bool:
        return self._signals >= _MAX_SIGNALS or self._bytes >= _MAX_BYTES

    def put(self, message: Signal, within: float = 0.0) -> None:
        """Messages that are put with no wait between them arrive together or not at all."""
        if self.sealed:
            return
        self._messages.append(message)
        loop = asyncio.get_running_loop()
        if self._timer is None or self._timer.when() > loop.time() + within:
            if self._timer:
                self._timer.cancel()
            self._timer = loop.call_later(within, self._flush)

    def put_text(self, delta: ev.TextDelta) -> None:
        last = self._messages[-1] if self._messages else None
        if isinstance(last, RunEvent) and isinstance(last.event, ev.TextDelta) and last.event.key == delta.key:
            last.event.text += delta.text
        else:
            self.put(RunEvent(replace(delta)), _TEXT_SECONDS)

    async def commit(self) -> None:
        """Returns once Temporal has all that was put."""
        await asyncio.shield(self._flush())
        if self.sealed:
            raise Fenced

    async def close(self) -> None:
        self.sealed = True
        # A large last batch can take longer to send than a worker may be silent.
        await heartbeat_until_done(self._flush(), lambda: None, lambda: None)

    def _flush(self) -> asyncio.Task[None]:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        flush = asyncio.create_task(self._send())
        self._flushes.add(flush)
        flush.add_done_callback(self._flushes.discard)
        return flush

    async def _send(self) -> None:
        async with self._sending:
            messages, self._messages = self._messages, []
            if messages and not self.failure:
                try:
                    self._bytes += await self._connection.send(self.name, APPEND, messages, self.execution)
                    self._signals += 1
                except Exception as error:
                    self.failure, self.sealed = error, True


async def heartbeat_until_done(
    work: asyncio.Task[Any], on_beat: Callable[[], None], on_cancel: Callable[[], None]
) -> None:
    """Heartbeats until the work ends, calling `on_beat` at each beat, and `on_cancel` if the activity is."""
    while not work.done():
        on_beat()
        try:
            await asyncio.wait([work], timeout=_BEAT_SECONDS)
        except asyncio.CancelledError:
            on_cancel()
        if not work.done():
            activity.heartbeat()
