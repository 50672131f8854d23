"""How an activity records: in order, in batches, to its own workflow's history."""

import asyncio
from collections.abc import Callable
from typing import Any

from temporalio import activity

from pointsman.core import events as ev
from pointsman.records.codec import decode_event
from pointsman.temporal.connection import Record, TemporalConnection
from pointsman.temporal.workflows import POST

# Temporal ends a history at 10,000 signals, 51,200 events or 50 MB. A signal adds at most four events, and others
# tell a task at most one thing for each of its posts.
_MOST_POSTS = 3_000
_MOST_BYTES = 8_000_000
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
        self._records: list[Record] = []
        self._timer: asyncio.TimerHandle | None = None
        self._sending = asyncio.Lock()
        self._flushes: set[asyncio.Task[None]] = set()
        self._posts = self._bytes = 0

    @property
    def full(self) -> bool:
        return self._posts >= _MOST_POSTS or self._bytes >= _MOST_BYTES

    def put(self, record: Record, within: float = 0.0) -> None:
        """Records that are put with no wait between them arrive together or not at all."""
        if self.sealed:
            return
        self._records.append(record)
        loop = asyncio.get_running_loop()
        if self._timer is None or self._timer.when() > loop.time() + within:
            if self._timer:
                self._timer.cancel()
            self._timer = loop.call_later(within, self._flush)

    def put_text(self, delta: ev.TextDelta) -> None:
        last = self._records[-1].get("event", {}) if self._records else {}
        if last.get("type") == delta.type and last["key"] == delta.key:
            last["text"] += delta.text
        else:
            self.put({"event": delta.to_dict()}, _TEXT_SECONDS)

    async def commit(self) -> None:
        """Returns once Temporal has all that was put."""
        await asyncio.shield(self._flush())
        if self.sealed:
            raise Fenced

    async def close(self) -> None:
        self.sealed = True
        # A large last batch can take longer to send than a worker may be silent.
        await attend(self._flush(), lambda: None, lambda: None)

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
            records, self._records = self._records, []
            if records and not self.failure:
                try:
                    self._bytes += await self._connection.send(self.name, POST, records, self.execution)
                    self._posts += 1
                except Exception as error:
                    self.failure, self.sealed = error, True


async def attend(work: asyncio.Task[Any], look: Callable[[], None], cancelled: Callable[[], None]) -> None:
    """Heartbeats until the work ends, calling `look` at each beat, and `cancelled` if the activity is."""
    while not work.done():
        look()
        try:
            await asyncio.wait([work], timeout=_BEAT_SECONDS)
        except asyncio.CancelledError:
            cancelled()
        if not work.done():
            activity.heartbeat()


def event_of(record: Record) -> ev.Event:
    fields = record["event"]
    if fields["type"] == "text_delta":
        return ev.TextDelta(**fields)
    return ev.TextWithdrawn(**fields) if fields["type"] == "text_withdrawn" else decode_event(fields)
