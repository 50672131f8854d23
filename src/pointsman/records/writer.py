"""Appends one run's events to the store."""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import chain
from typing import TYPE_CHECKING

from pointsman.core import events as ev
from pointsman.core.errors import StoreError
from pointsman.records.database import Database
from pointsman.records.event_rows import encode
from pointsman.records.labels import labels_text
from pointsman.records.savings import Charges, Entry
from pointsman.records.schema import RUN_SPAN, blob
from pointsman.records.spend import Tally, store_tally, tally

if TYPE_CHECKING:
    from asyncio import TimerHandle

_DEFERRED = (ev.Routed, ev.Planned, ev.TaskStarted, ev.TaskFinished)
_DEFERRED_SECONDS = 0.02
_NOT_RECORDED = "an earlier event of this run was not recorded; resume the run"


class _Totals:
    """A run's status and running totals, for listings. They agree with its result, and take constant time to update."""

    def __init__(self, started: ev.RunStarted) -> None:
        self._charges = Charges(started)
        self._status: str | None = None
        self._mode: str | None = started.kind if started.kind in ("complete", "gateway") else None
        self._calls = self._tokens = self._unpriced = 0
        self._cost = 0.0

    def apply(self, event: ev.StoredEvent) -> list[Entry]:
        if isinstance(event, ev.Routed):
            self._mode = self._mode or event.decision.mode
        elif isinstance(event, ev.RunFinished):
            self._status = event.status
        elif isinstance(event, ev.RunResumed):
            self._status = None
        entries = self._charges.apply(event)
        for sign, charge in entries:
            call = charge.call
            self._calls += sign
            self._tokens += sign * (call.input_tokens + call.output_tokens)
            self._unpriced += sign * (call.cost is None)
            self._cost += sign * (call.cost or 0.0)
        return entries

    def row(self) -> tuple[object, ...]:
        # A server may report any count, and SQLite's integers have 64 bits.
        cost = None if self._unpriced else round(self._cost, 12)
        return self._status, self._mode, self._calls, min(self._tokens, 1 << 62), cost


class RunWriter:
    """Holds a run's lock and records its events. Get one from `Store.begin` or `Store.reopen`."""

    def __init__(
        self,
        database: Database,
        number: int,
        started: ev.RunStarted,
        earlier: Sequence[ev.StoredEvent],
        release: Callable[[], None],
    ) -> None:
        self._database = database
        self._number = number
        self._key = number * RUN_SPAN + len(earlier)
        self._labels = labels_text(started.labels)
        self._release: Callable[[], None] | None = release
        self._error: str | None = None
        self._deferred: list[ev.StoredEvent] = []
        self._timer: TimerHandle | None = None
        self._totals = _Totals(started)
        for event in earlier:
            self._totals.apply(event)

    def append(self, event: ev.StoredEvent) -> None:
        """Commits the event, and syncs it to disk if it begins a consequential tool.

        Under an event loop, a route, a plan and a task's start and end wait a moment to share the next commit.
        Nothing is paid for or done before that, and a resume works them out again.
        """
        if isinstance(event, _DEFERRED) and not self._error and self._flush_is_due():
            self._deferred.append(event)
        elif isinstance(event, ev.ToolStarted) and event.consequential:
            with self._database.synced():
                self.extend((event,))
        else:
            self.extend((event,))

    def extend(self, events: Iterable[ev.StoredEvent], counted_until: float = 0.0) -> None:
        """Commits the events together, from any thread. Those up to the time `counted_until` are in `spend` already.

        After one failure every write fails, so the record never has a hole: it resumes as a killed run does.
        """
        if self._error:
            raise StoreError(self._error)
        try:
            with self._database.transaction():
                deferred, self._deferred = self._deferred, []
                self._insert(chain(deferred, events), counted_until)
        except BaseException as error:
            self._error = str(error) if isinstance(error, StoreError) else _NOT_RECORDED
            raise

    def close(self) -> None:
        """Releases the run's lock."""
        if self._timer:
            self._timer.cancel()
        self._flush()
        self._error = "this run's writer is closed; reopen the run"
        release, self._release = self._release, None
        if release:
            with suppress(OSError):
                release()

    def _flush_is_due(self) -> bool:
        if self._timer is None:
            import asyncio

            with suppress(RuntimeError):
                self._timer = asyncio.get_running_loop().call_later(_DEFERRED_SECONDS, self._flush)
        return self._timer is not None

    def _flush(self) -> None:
        """A failure is raised by the next write."""
        self._timer = None
        if self._deferred:
            with suppress(StoreError):
                self.extend(())

    def _insert(self, events: Iterable[ev.StoredEvent], counted_until: float) -> None:
        database, totals, rows = self._database, self._totals, []
        sums: Tally = {}
        for event in events:
            if (entries := totals.apply(event)) and event.at > counted_until:
                tally(sums, self._labels, entries)
            elif isinstance(event, ev.RunStarted) and self._labels:
                database.execute("INSERT OR REPLACE INTO labels VALUES (?, ?)", (self._number, self._labels))
            if isinstance(event, ev.RunResumed) and event.workspace:
                moved = (workspace_key(event.workspace), self._number)
                database.execute("UPDATE runs SET workspace = ? WHERE number = ?", moved)
            rows.append((self._key, event.at, *totals.row(), *encode(database, event)))
            self._key += 1
        database.changes("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", *rows)
        if sums:
            store_tally(database, sums)


def workspace_key(workspace: str | os.PathLike[str]) -> bytes:
    return blob(os.path.realpath(workspace))
