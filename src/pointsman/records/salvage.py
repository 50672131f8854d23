"""Copies what is readable in a damaged store into a new one. The damaged files are only read."""

import mmap
import shutil
import sqlite3
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from pointsman.core import events as ev
from pointsman.core.errors import InputError, RunBusyError
from pointsman.core.state import RunState
from pointsman.core.tasks import ErrorInfo
from pointsman.records.database import Database
from pointsman.records.event_rows import decode, is_sound
from pointsman.records.listing import DELETED
from pointsman.records.schema import RUN_SPAN, SPEND_KEYS, SPEND_SUMS
from pointsman.records.spend import DAY, MINUTE
from pointsman.records.sqlite_pages import Cell, Pages
from pointsman.records.store import Store

_CUT_SHORT = ErrorInfo(
    "RECORD_DAMAGED", "part of this run's record was lost to damage; its later tool calls may have taken effect"
)
# A recovered sum also holds the calls of runs that were deleted or lost, so it replaces one with fewer calls.
_KEEP_LARGER = f"""INSERT INTO spend VALUES ({", ".join("?" * len(SPEND_KEYS + SPEND_SUMS))})
    ON CONFLICT ({", ".join(SPEND_KEYS)}) DO UPDATE SET {", ".join(f"{n} = excluded.{n}" for n in SPEND_SUMS)}
    WHERE excluded.calls > calls"""


@dataclass(slots=True)
class Salvaged:
    """Run ids. A run `with_gaps` has every event, but a note in place of a long text or of its oldest messages."""

    whole: list[str] = field(default_factory=list)
    with_gaps: list[str] = field(default_factory=list)
    cut_short: list[str] = field(default_factory=list)
    lost: list[str] = field(default_factory=list)


def salvage(damaged: Path, target: Path) -> Salvaged:
    """Both are folders such as `POINTSMAN_HOME`. The process must not have the damaged store open."""
    source = damaged / "runs" / "runs.db"
    if not source.is_file() or not source.stat().st_size:
        raise InputError(f"there is no store in {damaged}")
    if (target / "runs").exists():
        raise InputError(f"{target / 'runs'} exists, and a salvage never overwrites; name a new folder")
    target.mkdir(mode=0o700, parents=True, exist_ok=True)
    # The new store appears in one step, so that a salvage that is stopped can simply be run again.
    with tempfile.TemporaryDirectory(dir=target, prefix=".salvage-") as folder:
        with (
            _copy_with_log(source, Path(folder, "runs", "damaged.db")).open("rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
        ):
            salvaged = _copy_runs(Pages(data), Path(folder, "new"))
        Path(folder, "new", "runs").rename(target / "runs")
    return salvaged


def _copy_with_log(source: Path, copy: Path) -> Path:
    """The newest commits may be in the write-ahead log alone."""
    copy.parent.mkdir()
    shutil.copyfile(source, copy)
    with suppress(FileNotFoundError, sqlite3.Error):
        shutil.copyfile(f"{source}-wal", f"{copy}-wal")
        with closing(sqlite3.connect(copy)) as connection:
            connection.execute("PRAGMA wal_checkpoint")
    return copy


def _copy_runs(pages: Pages, target: Path) -> Salvaged:
    """Rows are told apart by their shape, since the pages that say which table holds them may be gone."""
    events: defaultdict[int, dict[int, Cell]] = defaultdict(dict)
    parts: dict[str, Cell] = {}
    ids: dict[int, str] = {}
    sums = []
    for cell, key, row in pages.rows():
        match row:
            case [_, _, _, _, _, _, _, checksum, body] if key and is_sound(checksum, body):
                events[key // RUN_SPAN][key % RUN_SPAN] = cell
            case [str(digest), int(), int(), bytes()]:
                parts[digest] = cell
            case [None, str(run_id), started_at, bytes(), bytes()] if key and started_at != DELETED:
                ids[key] = run_id
            case [span, int(), *rest] if span in (MINUTE, DAY) and len(row) == len(SPEND_KEYS + SPEND_SUMS):
                names, values = rest[: -len(SPEND_SUMS)], rest[-len(SPEND_SUMS) :]
                if all(isinstance(n, str) for n in names) and all(isinstance(n, int | float) for n in values):
                    sums.append(row)
    salvaged = Salvaged()
    with Store(target) as store:
        for number in sorted(ids.keys() | events.keys()):
            gaps: list[str] = []
            readable = list(_readable(pages, events[number], parts, gaps))
            if not readable:
                salvaged.lost += [ids[number]] if number in ids else []
                continue
            every_event = len(readable) > max(events[number])
            # A run with a gap must not seem fit to go on.
            ended = isinstance(last := readable[-1], ev.RunFinished) and last.status in ("ok", "failed")
            ids_like_it = (salvaged.with_gaps if gaps else salvaged.whole) if every_event else salvaged.cut_short
            with suppress(RunBusyError):
                ids_like_it.append(_record(store, readable, as_it_is=every_event and (ended or not gaps)))
    with closing(Database(target / "runs" / "runs.db")) as database, database.transaction():
        database.changes(_KEEP_LARGER, *sums)
    return salvaged


def _readable(
    pages: Pages, cells: dict[int, Cell], parts: dict[str, Cell], gaps: list[str]
) -> Iterator[ev.StoredEvent]:
    """A run's events, up to the first that is missing. The parts that they lack go into `gaps`."""
    state, find_part = RunState(), partial(_part, pages, parts)
    with suppress(KeyError, ValueError):
        for index in range(len(cells)):
            *_, checksum, body = pages.row(cells[index])[1]
            state.apply(event := decode(checksum, body, find_part, gaps))
            if isinstance(event, ev.RunStarted) != (index == 0):
                return
            yield event


def _part(pages: Pages, parts: dict[str, Cell], digest: str) -> list[tuple[object, object]]:
    if digest not in parts:
        return []
    *_, checksum, body = pages.row(parts[digest])[1]
    return [(checksum, body)]


def _record(store: Store, events: list[ev.StoredEvent], *, as_it_is: bool) -> str:
    started, *rest = events
    assert isinstance(started, ev.RunStarted)
    ending = [] if as_it_is else [ev.RunFinished(status="failed", error=_CUT_SHORT, at=events[-1].at)]
    with closing(store.begin(started)) as writer:
        writer.extend([*rest, *ending])
    return started.run_id
