"""Adds the calls of runs that were recorded in format 1 to the store's spend, each exactly once."""

from contextlib import suppress

from pointsman.core.events import RunStarted
from pointsman.records.database import DamageError, Database
from pointsman.records.event_rows import read_events
from pointsman.records.labels import labels_text
from pointsman.records.savings import Charges
from pointsman.records.schema import keys_of
from pointsman.records.spend import Tally, store_tally, tally

_RUNS_AT_ONCE = 200


def count_old_runs(database: Database, only: int | None = None) -> None:
    """Runs are read outside the transaction that counts them, so that writers are not kept waiting."""
    first_run, last_run = (0, 1 << 31) if only is None else (only, only)
    query = f"SELECT run, first FROM uncounted WHERE run BETWEEN ? AND ? ORDER BY run LIMIT {_RUNS_AT_ONCE}"
    while waiting := database.execute(query, (first_run, last_run)):
        with database.transaction(writes=False):
            read = [(number, first, *tally_run(database, number, first)) for number, first in waiting]
        with database.transaction():
            for number, first, sums, following in read:
                # Another process may have counted the run meanwhile, or one of format 1 may have added to it.
                if database.changes("DELETE FROM uncounted WHERE run = ? AND first = ?", (number, first)):
                    store_tally(database, sums)
                    later = "INSERT INTO uncounted SELECT ?, key FROM events WHERE key = ? AND checksum >= 0"
                    database.execute(later, (number, following))
        first_run = waiting[-1][0] + 1


def tally_run(database: Database, number: int, first: int = 0) -> tuple[Tally, int | None]:
    """The sums of a run's readable events from the key `first` on, and the key after them unless it met damage."""
    sums: Tally = {}
    with suppress(ValueError, DamageError):
        started = next(events := read_events(database, number))
        assert isinstance(started, RunStarted)
        charges, labels, key = Charges(started), labels_text(started.labels), keys_of(number)[0] + 1
        for event in events:
            entries = charges.apply(event)
            if entries and key >= first:
                tally(sums, labels, entries)
            key += 1
        return sums, key
    return sums, None
