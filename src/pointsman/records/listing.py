"""Finds and lists runs. Where a page is damaged, it takes each run from whichever table still has it."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from pointsman.core.events import RunStarted
from pointsman.records.database import DamageError, Database
from pointsman.records.event_rows import read_events
from pointsman.records.labels import has_labels, labels_text
from pointsman.records.schema import RUN_SPAN, blob
from pointsman.records.writer import workspace_key

LISTED_GOAL = 200
# The start time of a deleted run whose row a damaged index keeps in place.
DELETED = -1
_MOST_PROBES = 5_000_000
# Damage can give a value any type, and a listing must still show the other runs.
_ROWS = """SELECT number, ifnull(id || '', ''), ifnull(started_at + 0, 0), CAST(ifnull(workspace, '') AS BLOB),
    CAST(ifnull(goal, '') AS BLOB), ifnull(labels || '', '') FROM runs LEFT JOIN labels ON run = number"""


class RunRow(NamedTuple):
    number: int
    run_id: str
    started_at: float
    workspace: bytes
    goal: bytes
    labels: str


class Listing:
    """`damage` is set once damage has been stepped over."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self.damage: DamageError | None = None

    def rows(self, workspace: bytes | None, labels: Mapping[str, str] | None, limit: int | None) -> list[RunRow]:
        """The newest first."""
        condition, wanted = has_labels(labels)
        query = f"""{_ROWS} WHERE workspace = coalesce(?, workspace) AND started_at IS NOT {DELETED} AND {condition}
            ORDER BY number DESC LIMIT ?"""
        try:
            found = self._database.execute(query, (workspace, *wanted, -1 if limit is None else min(limit, RUN_SPAN)))
            return list(map(RunRow._make, found))
        except DamageError as error:
            rows = [row for row in self._readable(error) if workspace in (None, row.workspace)]
            return [row for row in rows if all(line in row.labels for line in wanted)][:limit]

    def find(self, run_id: str) -> RunRow | None:
        try:
            found = self._database.execute(f"{_ROWS} WHERE id = ?", (run_id,))
            return RunRow._make(found[0]) if found else None
        except DamageError as error:
            return next((row for row in self._readable(error) if row.run_id == run_id), None)

    def ids_from(self, prefix: str) -> list[str]:
        try:
            query = "SELECT id || '' FROM runs WHERE id >= ? AND id < ? ORDER BY id"
            return [run_id for (run_id,) in self._database.execute(query, (prefix, prefix + "\x7f"))]
        except DamageError as error:
            return sorted(row.run_id for row in self._readable(error) if row.run_id.startswith(prefix))

    def _readable(self, error: DamageError) -> Iterator[RunRow]:
        self.damage, highest = error, []
        for query in (
            "SELECT max(number) FROM runs",
            f"SELECT max(key) / {RUN_SPAN} FROM events",
            "SELECT max(+number) FROM runs INDEXED BY sqlite_autoindex_runs_1",
        ):
            with suppress(DamageError):
                highest.append(self._database.execute(query)[0][0] or 0)
        if not highest:
            raise error
        for number in range(min(max(highest), _MOST_PROBES), 0, -1):
            if (row := self._row(number)) and row.started_at != DELETED:
                yield row

    def _row(self, number: int) -> RunRow | None:
        with suppress(DamageError):
            return next(map(RunRow._make, self._database.execute(f"{_ROWS} WHERE number = ?", (number,))), None)
        with suppress(DamageError, ValueError):
            [started] = read_events(self._database, number, limit=1)
            assert isinstance(started, RunStarted)
            return RunRow(number, *listed_fields(started), labels_text(started.labels))
        return None


def listed_fields(started: RunStarted) -> tuple[str, float, bytes, bytes]:
    return started.run_id, started.at, workspace_key(started.workspace), blob(started.goal[:LISTED_GOAL])
