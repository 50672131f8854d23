"""Appends one run's events to the store."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from zlib import crc32

from pointsman.core import events as ev
from pointsman.core.errors import StoreError
from pointsman.records.codec import event_bytes
from pointsman.records.database import RUN_SPAN, Database


class _Totals:
    """A run's status and running totals, for listings. They agree with its result, and take constant time to update."""

    def __init__(self) -> None:
        self.status: str | None = None
        self.mode: str | None = None
        self.calls = self.tokens = self._unpriced = 0
        self._cost = 0.0
        self._reserved: dict[str, tuple[int, float | None]] = {}

    @property
    def cost(self) -> float | None:
        return None if self._unpriced else round(self._cost, 12)

    def apply(self, event: ev.StoredEvent) -> None:
        if isinstance(event, ev.CallStarted | ev.CallFinished):
            call = event.call
            charge = (call.input_tokens + call.output_tokens, call.cost)
            if isinstance(event, ev.CallStarted):
                self._reserved[call.key] = charge
            elif reserved := self._reserved.pop(call.key, None):
                self._add(-1, *reserved)
            self._add(1, *charge)
        elif isinstance(event, ev.Routed):
            self.mode = event.decision.mode
        elif isinstance(event, ev.RunFinished | ev.RunResumed):
            self.status = event.status if isinstance(event, ev.RunFinished) else None
            self._reserved.clear()

    def _add(self, sign: int, tokens: int, cost: float | None) -> None:
        self.calls += sign
        self.tokens += sign * tokens
        self._unpriced += sign * (cost is None)
        self._cost += sign * (cost or 0.0)


class RunWriter:
    """Holds a run's lock and records its events. Get one from `Store.begin` or `Store.reopen`."""

    def __init__(
        self, database: Database, number: int, earlier: Sequence[ev.StoredEvent], release: Callable[[], None]
    ) -> None:
        self._database = database
        self._key = number * RUN_SPAN + len(earlier)
        self._release: Callable[[], None] | None = release
        self._error: str | None = None
        self._totals = _Totals()
        for event in earlier:
            self._totals.apply(event)

    def append(self, event: ev.StoredEvent) -> None:
        """Commits the event, and syncs it to disk if it begins a consequential tool.

        After one failure every append fails, so the record never has a hole: it resumes as a killed run does.
        """
        if self._error:
            raise StoreError(self._error)
        self._error = "an earlier event of this run was not recorded; resume the run"
        try:
            if isinstance(event, ev.ToolStarted) and event.consequential:
                with self._database.synced():
                    self._insert(event)
            else:
                self._insert(event)
        except StoreError as error:
            self._error = str(error)
            raise
        self._error = None

    def close(self) -> None:
        """Releases the run's lock."""
        self._error = "this run's writer is closed; reopen the run"
        release, self._release = self._release, None
        if release:
            with suppress(OSError):
                release()

    def _insert(self, event: ev.StoredEvent) -> None:
        try:
            body = event_bytes(event)
        except (TypeError, ValueError, RecursionError) as error:
            raise StoreError(f"cannot record a {event.type} event, because it is not JSON: {error}") from None
        totals = self._totals
        totals.apply(event)
        self._database.execute(
            "INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            # A server may report any count, and SQLite's integers have 64 bits.
            (
                self._key,
                event.at,
                totals.status,
                totals.mode,
                totals.calls,
                min(totals.tokens, 1 << 62),
                totals.cost,
                crc32(body),
                body,
            ),
        )
        self._key += 1
