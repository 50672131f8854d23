"""The run store: records runs, so that they can be listed, read and resumed."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Literal, NamedTuple, Self
from zlib import crc32

from pointsman.core.errors import InputError, StoreError
from pointsman.core.events import RunResumed, RunStarted, StoredEvent
from pointsman.core.files import home
from pointsman.core.results import Result
from pointsman.core.state import RunState
from pointsman.core.tasks import RunStatus
from pointsman.records.codec import decode_event
from pointsman.records.database import RUN_SPAN, Database
from pointsman.records.locks import RunLocks
from pointsman.records.writer import RunWriter

_LISTED_GOAL = 200
_LONGEST_ID = 200
# Only the ids that Pointsman makes may be shortened: a caller's "order-1" must never stand for "order-10".
_MADE_ID = re.compile(r"\d{8}-\d{6}-[0-9a-f]+")
# Damage can give a value any type, and a listing must still show the other runs.
_RUN_ROWS = """SELECT rowid, ifnull(id || '', ''), ifnull(started_at + 0, 0), CAST(ifnull(workspace, '') AS BLOB),
    CAST(ifnull(goal, '') AS BLOB) FROM runs"""
_LAST_STATE = """SELECT ifnull(at + 0, 0), status || '', mode || '', ifnull(calls + 0, 0), ifnull(tokens + 0, 0),
    cost + 0 FROM events WHERE key BETWEEN ? AND ? ORDER BY key DESC LIMIT 1"""

ListedStatus = RunStatus | Literal["running", "interrupted", "damaged"]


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


class RunBusyError(InputError):
    """Another caller holds the run, or was the first to begin one with its id."""

    code = "RUN_BUSY"


class RecordedRun(NamedTuple):
    status: ListedStatus
    events: list[StoredEvent]
    state: RunState


class Store:
    """The runs recorded under a folder, by default `POINTSMAN_HOME`. Threads and processes may share it.

    Nothing is opened until it is needed, and nothing is created until a run is recorded.
    """

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        self.path = home() if path is None else Path(path).expanduser().absolute()
        self._database = Database(self.path / "runs" / "runs.db")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes the files. The store opens them again if it is used."""
        self._database.close()
        self._locks.close_if_idle()

    def begin(self, started: RunStarted) -> RunWriter:
        """Takes the lock of a new run and records its first event."""
        run_id = started.run_id
        if not _is_id(run_id):
            raise InputError(f"a run's id must be 1 to {_LONGEST_ID} printable characters")
        row = (run_id, started.at, _workspace_key(started.workspace), _blob(started.goal[:_LISTED_GOAL]))
        self._database.open()
        with self._locking(run_id), self._database.transaction():
            self._database.execute("INSERT OR IGNORE INTO runs VALUES (NULL, ?, ?, ?, ?)", row)
            [(added, number)] = self._database.execute("SELECT changes(), last_insert_rowid()")
            if not added:
                raise RunBusyError(f"run {run_id} is already recorded; resume it instead")
            writer = RunWriter(self._database, number, (), partial(self._locks.release, run_id))
            writer.append(started)
        return writer

    def reopen(self, run_id: str) -> RunWriter:
        """Takes the lock of a recorded run. Read its events after this, when nobody else can add to them."""
        self._number(run_id)
        with self._locking(run_id):
            # A prune that began before the lock was taken ends before this transaction starts.
            with self._database.transaction():
                number = self._number(run_id)
            return RunWriter(self._database, number, self.events(run_id), partial(self._locks.release, run_id))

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
            for event in events[len(stored) :]:
                writer.append(event)
            on_failure.pop_all()
        return [started, *stored[1:], *events[len(stored) :]], writer

    def resolve(self, run: str, workspace: str | os.PathLike[str]) -> str:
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
            query = "SELECT id FROM runs WHERE id >= ? AND id < ? ORDER BY id"
            found = [
                str(each) for (each,) in self._database.execute(query, (run, run + "\x7f")) if _MADE_ID.fullmatch(each)
            ]
        if not found:
            raise _unknown(run)
        if len(found) > 1 and found[0] != run:
            examples = ", ".join(found[:3]) + (", ..." if len(found) > 3 else "")
            raise InputError(f'several runs start with "{run}" ({examples}); give more of the id')
        return found[0]

    def events(self, run_id: str) -> list[StoredEvent]:
        """The run's events, in order. Raises StoreError if one is missing or has changed."""
        return self._events(run_id, *_keys(self._number(run_id)))

    def has(self, run_id: str) -> bool:
        return self._find(run_id) is not None

    def started(self, run_id: str) -> RunStarted:
        """The run's first event, without reading the rest."""
        first, _ = _keys(self._number(run_id))
        [event] = self._events(run_id, first, first)
        if not isinstance(event, RunStarted):
            raise _damaged(run_id, 0)
        return event

    def _events(self, run_id: str, first: int, last: int) -> list[StoredEvent]:
        query = "SELECT key, checksum, body FROM events WHERE key BETWEEN ? AND ? ORDER BY key"
        events = []
        for index, (key, checksum, body) in enumerate(self._database.execute(query, (first, last))):
            if key != first + index or not isinstance(body, bytes) or crc32(body) != checksum:
                raise _damaged(run_id, index)
            try:
                events.append(decode_event(json.loads(body)))
            except ValueError:
                raise _damaged(run_id, index) from None
        if not events:
            raise _damaged(run_id, 0)
        return events

    def read(self, run_id: str) -> RecordedRun:
        """The run as it stands. If its process has died, the calls that were in flight count as lost."""
        self._number(run_id)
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
        for row in self._database.execute(f"{_RUN_ROWS} WHERE number = ?", (self._number(run_id),)):
            return self._summary(*row)
        raise _unknown(run_id)

    def runs(self, *, workspace: str | os.PathLike[str] | None = None, limit: int | None = None) -> list[RunSummary]:
        """The newest runs first, of one workspace or of all."""
        if not self._database.exists():
            return []
        rows = self._database.execute(
            f"{_RUN_ROWS} WHERE workspace = coalesce(?, workspace) ORDER BY number DESC LIMIT ?",
            (None if workspace is None else _workspace_key(workspace), -1 if limit is None else min(limit, RUN_SPAN)),
        )
        return [self._summary(*row) for row in rows]

    def stale(
        self, *, before: float | None = None, keep: int = 0, workspace: str | os.PathLike[str] | None = None
    ) -> list[RunSummary]:
        """The runs past the newest `keep` that were last active before the Unix time `before`.

        A run that is in progress, or waits for an approval, is never stale.
        """
        return [
            run
            for run in self.runs(workspace=workspace)[keep:]
            if run.status not in ("running", "awaiting_approval") and (before is None or run.updated_at < before)
        ]

    def delete(self, run_ids: Iterable[str]) -> list[str]:
        """Deletes the runs, other than those in progress, and returns the ids of the deleted."""
        if not self._database.exists():
            return []
        deleted = []
        with self._database.transaction():
            for run_id in run_ids:
                number = self._find(run_id)
                if number is not None and not self._is_running(run_id):
                    self._database.execute("DELETE FROM events WHERE key BETWEEN ? AND ?", _keys(number))
                    self._database.execute("DELETE FROM runs WHERE number = ?", (number,))
                    deleted.append(run_id)
        self._database.shrink()
        return deleted

    @cached_property
    def _locks(self) -> RunLocks:
        return RunLocks.of(self._database.path.with_suffix(".lock"))

    @contextmanager
    def _locking(self, run_id: str) -> Iterator[None]:
        """Takes the run's lock, and keeps it unless the block fails."""
        with self._database.as_store_errors():
            if not self._locks.take(run_id):
                raise RunBusyError(f"run {run_id} is already running; wait for it to end, or stop its process")
        try:
            yield
        except BaseException:
            self._locks.release(run_id)
            raise

    def _is_running(self, run_id: str) -> bool:
        with self._database.as_store_errors():
            return self._locks.held(run_id)

    def _find(self, run_id: str) -> int | None:
        if _is_id(run_id) and self._database.exists():
            for (number,) in self._database.execute("SELECT rowid FROM runs WHERE id = ?", (run_id,)):
                return int(number)
        return None

    def _number(self, run_id: str) -> int:
        number = self._find(run_id)
        if number is None:
            raise _unknown(run_id)
        return number

    def _summary(self, number: int, run_id: str, started_at: float, workspace: bytes, goal: bytes) -> RunSummary:
        # The lock is read first: a run that ends between the two reads must not show as interrupted.
        running = self._is_running(run_id)
        try:
            [(at, status, mode, calls, tokens, cost)] = self._database.execute(_LAST_STATE, _keys(number))
        except (StoreError, ValueError):
            at, status, mode, calls, tokens, cost = started_at, "damaged", None, 0, 0, None
        listed: ListedStatus = "running" if running else status or "interrupted"
        return RunSummary(run_id, listed, mode, _text(goal), _text(workspace), started_at, at, calls, tokens, cost)


def _is_id(text: str) -> bool:
    return 0 < len(text) <= _LONGEST_ID and text.isprintable()


def _keys(number: int) -> tuple[int, int]:
    return number * RUN_SPAN, (number + 1) * RUN_SPAN - 1


def _blob(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _text(blob: bytes) -> str:
    try:
        return blob.decode(errors="surrogatepass")
    except UnicodeDecodeError:
        return blob.decode(errors="replace")


def _workspace_key(workspace: str | os.PathLike[str]) -> bytes:
    return _blob(os.path.realpath(workspace))


def _unknown(run: str) -> InputError:
    return InputError(f'no run "{run[:100]}" is recorded; `pointsman runs --all` lists the ids')


def _damaged(run_id: str, index: int) -> StoreError:
    return StoreError(
        f"the record of run {run_id} is damaged at event {index + 1}; `pointsman prune {run_id}` deletes it"
    )
