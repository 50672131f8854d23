"""The run store: records runs, so that they can be listed, read and resumed."""

import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from hashlib import sha256
from itertools import product
from pathlib import Path
from typing import Literal, NamedTuple, Self

from pointsman.core.errors import InputError, RunBusyError, StoreError
from pointsman.core.events import RunResumed, RunStarted, StoredEvent
from pointsman.core.files import home
from pointsman.core.results import Result
from pointsman.core.state import RunState
from pointsman.core.tasks import RunStatus
from pointsman.records import parts
from pointsman.records.backfill import count_old_runs, tally_run
from pointsman.records.database import SALVAGE, DamageError, Database
from pointsman.records.event_rows import is_sound, read_events
from pointsman.records.labels import read_labels
from pointsman.records.listing import DELETED, Listing, RunRow, listed_fields
from pointsman.records.locks import RunLocks
from pointsman.records.schema import keys_of
from pointsman.records.spend import Period, Spend, Spent, read_spend, store_tally
from pointsman.records.writer import RunWriter, workspace_key

_LONGEST_ID = 200
# Only the ids that Pointsman makes may be shortened: a caller's "order-1" must never stand for "order-10".
_MADE_ID = re.compile(r"\d{8}-\d{6}-[0-9a-f]+")
_LAST_STATE = """SELECT ifnull(at + 0, 0), status || '', mode || '', ifnull(calls + 0, 0), ifnull(tokens + 0, 0),
    cost + 0 FROM events WHERE key BETWEEN ? AND ? ORDER BY key DESC LIMIT 1"""
_NOTE_PRUNED = """INSERT INTO pruned SELECT ?, ifnull(max(at + 0), 0) FROM events WHERE key BETWEEN ? AND ?
    ON CONFLICT (run) DO UPDATE SET until = max(until, excluded.until)"""
# The write-ahead log holds all that one transaction touches, and other writers wait for it.
_DELETED_AT_ONCE = 20

ListedStatus = RunStatus | Literal["running", "interrupted", "damaged"]
Folder = str | os.PathLike[str]


@dataclass(frozen=True, slots=True)
class RunSummary:
    """A run in a listing. `goal` is its first 200 characters; a call in flight counts as its reservation."""

    run_id: str
    status: ListedStatus
    mode: str | None
    goal: str
    workspace: str
    started_at: float
    updated_at: float
    calls: int
    tokens: int
    cost: float | None
    labels: dict[str, str] = field(default_factory=dict, hash=False)


class RecordedRun(NamedTuple):
    status: ListedStatus
    events: list[StoredEvent]
    state: RunState


class Store:
    """The runs recorded under a folder, by default `POINTSMAN_HOME`. Threads and processes may share it.

    Nothing is opened until it is needed, and nothing is created until a run is recorded.
    """

    def __init__(self, path: Folder | None = None) -> None:
        self.path = home() if path is None else Path(path).expanduser().absolute()
        self._database = Database(self.path / "runs" / "runs.db")
        self._listing = Listing(self._database)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes the files. The store opens them again if it is used."""
        self._database.close()
        self._locks.close_if_idle()

    @property
    def damage(self) -> StoreError | None:
        """Damage that was stepped over, so that what was listed, totalled or deleted may be incomplete."""
        return self._listing.damage or self._database.outdated

    def begin(self, started: RunStarted) -> RunWriter:
        """Takes the lock of a new run and records its first event. Raises RunBusyError if the id is taken."""
        run_id, database = started.run_id, self._database
        if not _is_id(run_id):
            raise InputError(f"a run's id must be 1 to {_LONGEST_ID} printable characters")
        row = listed_fields(started)
        with self._locking(run_id), database.transaction():
            if not database.changes("INSERT OR IGNORE INTO runs VALUES (NULL, ?, ?, ?, ?)", row):
                raise RunBusyError(f"run {run_id} is already recorded; resume it instead")
            [(number,)] = database.execute("SELECT last_insert_rowid()")
            writer = RunWriter(database, number, started, (), partial(self._locks.release, run_id))
            writer.append(started)
        return writer

    def reopen(self, run_id: str) -> RunWriter:
        """Takes the lock of a recorded run. Read its events after this, when nobody else can add to them."""
        self._row(run_id)
        with self._locking(run_id):
            # A prune that began before the lock was taken ends before this transaction starts.
            with self._database.transaction():
                number = self._row(run_id).number
            events = self.events(run_id)
            assert isinstance(events[0], RunStarted)
            count_old_runs(self._database, number)
            return RunWriter(self._database, number, events[0], events, partial(self._locks.release, run_id))

    def catch_up(self, events: Sequence[StoredEvent]) -> tuple[list[StoredEvent], RunWriter] | None:
        """Takes the run's lock and records the events that the store lacks.

        Gives the longer of the two records, or None if they have diverged.
        """
        started = events[0]
        assert isinstance(started, RunStarted)
        writer = self.reopen(started.run_id) if self.has(started.run_id) else self.begin(started)
        with ExitStack() as on_failure:
            on_failure.callback(writer.close)
            stored = self.events(started.run_id)
            if any((old.type, old.at) != (new.type, new.at) for old, new in zip(stored, events, strict=False)):
                return None
            query = "SELECT total(until) FROM pruned WHERE run = ?"
            [(counted_until,)] = self._database.execute(query, (_identity(started.run_id, started.at),))
            writer.extend(events[len(stored) :], counted_until)
            on_failure.pop_all()
        return [started, *stored[1:], *events[len(stored) :]], writer

    def resolve(self, run: str, workspace: Folder) -> str:
        """The id that `run` stands for: an id, the start of only one made id, or "last" for the workspace's newest."""
        if self.has(run):
            return run
        run = run.strip()
        if run.lower() == "last":
            for summary in self.runs(workspace=workspace, limit=1):
                return summary.run_id
            raise InputError(f"no run is recorded for {workspace}; `pointsman runs --all` lists other workspaces' runs")
        found = []
        if _is_id(run) and self._database.exists():
            found = list(filter(_MADE_ID.fullmatch, self._listing.ids_from(run)))
        if not found:
            raise self._unknown(run)
        if len(found) > 1 and found[0] != run:
            examples = ", ".join(found[:3]) + (", ..." if len(found) > 3 else "")
            raise InputError(f'several runs start with "{run}" ({examples}); give more of the id')
        return found[0]

    def has(self, run_id: str) -> bool:
        return self._find(run_id) is not None

    def events(self, run_id: str) -> list[StoredEvent]:
        """The run's events, in order. Raises StoreError if one is missing or has changed."""
        return self._events(run_id)

    def started(self, run_id: str) -> RunStarted:
        """The run's first event, without reading the rest."""
        [event] = self._events(run_id, limit=1)
        assert isinstance(event, RunStarted)
        return event

    def read(self, run_id: str) -> RecordedRun:
        """The run as it stands. If its process has died, the calls that were in flight count as lost."""
        self._row(run_id)
        running = self._is_running(run_id)
        events = self.events(run_id)
        state = RunState(events)
        if state.finished or running:
            return RecordedRun(state.finished.status if state.finished else "running", events, state)
        state.apply(RunResumed(max_tokens=state.max_tokens, max_cost=state.max_cost))
        return RecordedRun("interrupted", events, state)

    def result(self, run_id: str) -> Result:
        """The run's result so far."""
        return self.read(run_id).state.result()

    def summary(self, run_id: str) -> RunSummary:
        return self._summary(self._row(run_id))

    def runs(
        self, *, workspace: Folder | None = None, labels: Mapping[str, str] | None = None, limit: int | None = None
    ) -> list[RunSummary]:
        """The newest runs first, of one workspace or of all, that have all of these labels."""
        if not self._database.exists():
            return []
        rows = self._listing.rows(None if workspace is None else workspace_key(workspace), labels, limit)
        return [self._summary(row) for row in rows]

    def spend(
        self,
        *,
        by: str = "model",
        since: float | None = None,
        until: float | None = None,
        labels: Mapping[str, str] | None = None,
        per: Period | None = None,
    ) -> Spend:
        """What every workspace spent between two Unix times, to the minute. Deleted runs still count.

        `by` is "model", "endpoint", "phase", "agent", "rule", "day", "hour" or a label's name. `per` fills `over_time`.
        """
        if not self._database.exists():
            return Spend(Spent("total"), [])
        try:
            count_old_runs(self._database)
            if not self._database.outdated:
                return read_spend(self._database, by, since, until, labels, per)
        except DamageError as error:
            self._listing.damage = error
        with tempfile.TemporaryDirectory() as folder, closing(Database(Path(folder, "spend.db"))) as recounted:
            for row in self._listing.rows(None, None, None):
                store_tally(recounted, tally_run(self._database, row.number)[0])
            return read_spend(recounted, by, since, until, labels, per)

    def stale(
        self,
        *,
        before: float | None = None,
        keep: int = 0,
        workspace: Folder | None = None,
        labels: Mapping[str, str] | None = None,
    ) -> list[RunSummary]:
        """The runs past the newest `keep` that were last active before the Unix time `before`.

        A run that is in progress, or waits for an approval, is never stale.
        """
        return [
            run
            for run in self.runs(workspace=workspace, labels=labels)[keep:]
            if run.status not in ("running", "awaiting_approval") and (before is None or run.updated_at < before)
        ]

    def delete(self, run_ids: Iterable[str]) -> list[str]:
        """Deletes the runs, other than those in progress or on a damaged page, and returns the ids of the deleted."""
        if not self._database.exists():
            return []
        ids, deleted = list(run_ids), []
        for first in range(0, len(ids), _DELETED_AT_ONCE):
            deleted += self._delete(ids[first : first + _DELETED_AT_ONCE])
        try:
            self._database.shrink()
        except DamageError as error:
            self._listing.damage = error
        return deleted

    def _delete(self, run_ids: Sequence[str]) -> list[str]:
        # Rows are looked up first, since SQLite commits nothing of a transaction that has met damage.
        rows = [row for row in map(self._find, run_ids) if row]
        try:
            with self._database.transaction():
                return [row.run_id for row in rows if self._delete_run(row)]
        except DamageError as error:
            self._listing.damage = error
        deleted = []
        for row in rows:
            with suppress(DamageError):
                self._keep_spend(row)
            for keep_parts, keep_row in product((False, True), repeat=2):
                with suppress(DamageError):
                    with self._database.transaction():
                        gone = self._delete_run(row, counted=True, keep_parts=keep_parts, keep_row=keep_row)
                    deleted += [row.run_id] * gone
                    break
        return deleted

    def _delete_run(
        self, row: RunRow, *, counted: bool = False, keep_parts: bool = False, keep_row: bool = False
    ) -> bool:
        """The options are for a damaged store: each leaves some of its tables alone."""
        database, keys = self._database, keys_of(row.number)
        same = database.execute("SELECT 1 FROM runs WHERE number = ? AND +id = ?", (row.number, row.run_id))
        if not same or self._is_running(row.run_id):
            return False
        if not counted:
            self._keep_spend(row)
        sharing = "SELECT checksum, body FROM events WHERE key BETWEEN ? AND ? AND checksum < 0 AND instr(body, x'00')"
        for checksum, body in () if keep_parts else database.execute(sharing, keys):
            if is_sound(checksum, body):
                parts.release(database, body)
        database.execute("DELETE FROM events WHERE key BETWEEN ? AND ?", keys)
        emptied = f"UPDATE runs SET started_at = {DELETED}, workspace = x'', goal = x''"
        database.execute(f"{emptied if keep_row else 'DELETE FROM runs'} WHERE number = ?", (row.number,))
        return True

    def _keep_spend(self, row: RunRow) -> None:
        """Counts the run's calls if they are not counted yet, and notes that they must not be counted again."""
        count_old_runs(self._database, row.number)
        self._database.execute(_NOTE_PRUNED, (_identity(row.run_id, row.started_at), *keys_of(row.number)))

    @cached_property
    def _locks(self) -> RunLocks:
        return RunLocks.of(self._database.path.with_suffix(".lock"))

    @contextmanager
    def _locking(self, run_id: str) -> Iterator[None]:
        """Takes the run's lock, and keeps it unless the block fails."""
        self._database.open()
        if self._database.outdated:
            raise self._database.outdated
        with self._database.as_store_errors():
            if not self._locks.take(run_id):
                raise RunBusyError(f"run {run_id} is already running; wait for it to end, or stop its process")
        try:
            yield
        except BaseException:
            self._locks.release(run_id)
            raise

    def _is_running(self, run_id: str) -> bool:
        try:
            return self._locks.held(run_id)
        except OSError as error:
            raise self._database.store_error(error) from None

    def _find(self, run_id: str) -> RunRow | None:
        return self._listing.find(run_id) if _is_id(run_id) and self._database.exists() else None

    def _row(self, run_id: str) -> RunRow:
        if (row := self._find(run_id)) is None:
            raise self._unknown(run_id)
        return row

    def _events(self, run_id: str, limit: int | None = None) -> list[StoredEvent]:
        self._row(run_id)
        events: list[StoredEvent] = []
        with self._database.transaction(writes=False):
            number = self._row(run_id).number
            with suppress(ValueError, DamageError):
                for event in read_events(self._database, number, limit):
                    events.append(event)
                return events
        raise DamageError(f"the record of run {run_id} is damaged at event {len(events) + 1}; {SALVAGE}")

    def _summary(self, row: RunRow) -> RunSummary:
        # The lock is read first: a run that ends between the two reads must not show as interrupted.
        running = self._is_running(row.run_id)
        try:
            [(at, status, mode, calls, tokens, cost)] = self._database.execute(_LAST_STATE, keys_of(row.number))
        except (DamageError, ValueError):
            at, status, mode, calls, tokens, cost = row.started_at, "damaged", None, 0, 0, None
        listed: ListedStatus = "running" if running else status or "interrupted"
        texts, labels = (_text(row.goal), _text(row.workspace)), read_labels(row.labels) if row.labels else {}
        return RunSummary(row.run_id, listed, mode, *texts, row.started_at, at, calls, tokens, cost, labels)

    def _unknown(self, run: str) -> InputError:
        hint = f"the store is damaged, and {SALVAGE}" if self.damage else "`pointsman runs --all` lists the ids"
        return InputError(f'no run "{run[:100]}" is recorded; {hint}')


def _is_id(text: str) -> bool:
    return 0 < len(text) <= _LONGEST_ID and text.isprintable()


def _identity(run_id: str, started_at: float) -> int:
    """A caller's id may name a customer, and may be used again for another run."""
    return int.from_bytes(sha256(ascii((run_id, float(started_at))).encode()).digest()[:7])


def _text(blob: bytes) -> str:
    try:
        return blob.decode(errors="surrogatepass")
    except UnicodeDecodeError:
        return blob.decode(errors="replace")
