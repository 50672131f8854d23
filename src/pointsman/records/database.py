"""The store's SQLite file: its schema, permissions and format version, and what its failures mean."""

import os
import sqlite3
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from weakref import WeakSet

from pointsman.core.errors import StoreError
from pointsman.records.codec import FORMAT

# An event's key is its run's number times this, plus its place in the run. One tree then holds each run's events
# together and in order, and an append writes one page.
RUN_SPAN = 1 << 32
_BUSY_SECONDS = 30

# Each event's row also holds the run's state after it, so that a listing reads one row, even of a killed run.
_SCHEMA = (
    """CREATE TABLE runs (
        number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, started_at REAL NOT NULL,
        workspace BLOB NOT NULL, goal BLOB NOT NULL)""",
    """CREATE TABLE events (
        key INTEGER PRIMARY KEY, at REAL NOT NULL, status TEXT, mode TEXT,
        calls INTEGER NOT NULL, tokens INTEGER NOT NULL, cost REAL, checksum INTEGER NOT NULL, body BLOB NOT NULL)""",
    f"PRAGMA user_version = {FORMAT}",
)


class Database:
    """One connection, opened on first use and shared by threads. Every failure is a StoreError."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._connection: sqlite3.Connection | None = None
        self._mutex = threading.RLock()
        with _CREATING:
            _DATABASES.add(self)

    def exists(self) -> bool:
        with self.as_store_errors():
            return self._connection is not None or self.path.exists()

    def execute(self, statement: str, values: Sequence[Any] = ()) -> list[Any]:
        """Runs one statement, which commits by itself outside a transaction, and returns its rows."""
        with self._mutex, self.as_store_errors():
            return self.open().execute(statement, values).fetchall()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._mutex:
            try:
                self.execute("BEGIN IMMEDIATE")
                yield
                self.execute("COMMIT")
            except BaseException:
                with suppress(sqlite3.Error):
                    if self._connection:
                        self._connection.rollback()
                raise

    @contextmanager
    def synced(self) -> Iterator[None]:
        """Commits made inside survive a power cut. Other commits survive only the death of the process."""
        with self._mutex:
            self.execute("PRAGMA synchronous = FULL")
            try:
                yield
            finally:
                self.execute("PRAGMA synchronous = NORMAL")

    def shrink(self) -> None:
        """Gives the pages of deleted rows back to the file system."""
        with self._mutex, self.as_store_errors():
            [(free, pages)] = self.execute("SELECT * FROM pragma_freelist_count, pragma_page_count")
            # The first takes time for what is kept, and the second, which only a script completes, for what went.
            self.open().executescript("VACUUM" if free > 0.75 * pages else "PRAGMA incremental_vacuum")

    def open(self) -> sqlite3.Connection:
        with self._mutex:
            if self._connection is None:
                with self.as_store_errors():
                    _create_private(self.path)
                    self._connection = _connect(self.path)
            return self._connection

    def close(self) -> None:
        with self._mutex:
            if self._connection is not None:
                self._connection.close()
                self._connection = None

    @contextmanager
    def as_store_errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, UnicodeDecodeError) as error:
            raise self._store_error(error) from None

    def _store_error(self, error: Exception) -> StoreError:
        if isinstance(error, OSError):
            cause = error.strerror or str(error)
            return StoreError(f"cannot use the run store in {self.path.parent}: {cause}; {_ELSEWHERE}")
        code = _primary_code(error)
        if code == sqlite3.SQLITE_FULL:
            return StoreError(f"the disk that holds {self.path} is full; free some space there")
        if code == sqlite3.SQLITE_IOERR:
            return StoreError(f"cannot read or write {self.path}; check that its disk works and is not full")
        if code == sqlite3.SQLITE_BUSY:
            return StoreError(f"another program has kept {self.path} locked for {_BUSY_SECONDS} s; close it")
        if code in (sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY, sqlite3.SQLITE_PERM, sqlite3.SQLITE_TOOBIG):
            return StoreError(f"cannot use the run store {self.path}: {error}; {_ELSEWHERE}")
        return StoreError(f"the run store {self.path} is damaged ({error}); move its folder aside to start a new one")


_ELSEWHERE = "fix that, or set POINTSMAN_HOME to another folder"
_CREATING = threading.Lock()
_DATABASES: WeakSet[Database] = WeakSet()


def _primary_code(error: Exception) -> int:
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF


def _create_private(path: Path) -> None:
    """Makes the file readable by its owner alone. SQLite gives the WAL files the same mode."""
    with _CREATING:
        if path.exists():
            return
        path.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.parent.mkdir(mode=0o700, exist_ok=True)
        # A store may lie in a workspace. This keeps it out of commits, and out of the agents' searches.
        for file, content in ((path.with_name(".gitignore"), b"*\n"), (path, b"")):
            with (
                suppress(FileExistsError),
                open(os.open(file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as new,
            ):
                new.write(content)


def _connect(path: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False)
    try:
        version = _version(connection)
        if version > FORMAT:
            raise StoreError(
                f"the run store {path} has format {version}, and this Pointsman reads up to {FORMAT}; upgrade Pointsman"
            )
        connection.executescript("PRAGMA synchronous = NORMAL; PRAGMA fullfsync = ON; PRAGMA secure_delete = FAST")
        if version == 0:
            _create_schema(connection)
    except BaseException:
        connection.close()
        raise
    return connection


def _version(connection: sqlite3.Connection) -> int:
    return int(connection.execute("PRAGMA user_version").fetchone()[0])


def _create_schema(connection: sqlite3.Connection) -> None:
    deadline = time.monotonic() + _BUSY_SECONDS
    while True:
        try:
            connection.executescript("PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError as error:
            # When two processes turn WAL on at once, SQLite fails one of them without waiting.
            if _primary_code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.005)
    connection.execute("BEGIN IMMEDIATE")
    if _version(connection) == 0:
        for statement in _SCHEMA:
            connection.execute(statement)
    connection.execute("COMMIT")


_FORKING: list[Database] = []


def _before_fork() -> None:
    """A connection that crosses a fork can corrupt its file, so each is closed, and reopens when it is next used."""
    with _CREATING:
        databases = sorted(_DATABASES, key=id)
    for database in databases:
        database._mutex.acquire()
        _FORKING.append(database)
        database.close()


def _after_fork() -> None:
    for database in _FORKING[:]:
        _FORKING.remove(database)
        database._mutex.release()


if sys.platform != "win32":
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
