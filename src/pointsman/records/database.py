"""The store's SQLite file: its permissions, its upgrades, and what its failures mean."""

import os
import sqlite3
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from weakref import WeakSet

from pointsman.core.errors import StoreError
from pointsman.records.codec import FORMAT
from pointsman.records.schema import FORMAT_2_TABLES, UPGRADES

_BUSY_SECONDS = 30
_VACUUM_PAGES = 512
_FAILURES = (sqlite3.Error, OSError, UnicodeDecodeError)
SALVAGE = "`pointsman salvage` copies what is readable into a new store"


class DamageError(StoreError):
    """A part of the store cannot be read."""


class Database:
    """One connection, opened on first use and shared by threads. Every failure is a StoreError."""

    def __init__(self, path: Path) -> None:
        self.path = path
        # Set when damage has kept the file in an earlier format. Its runs can be read and deleted, but none added.
        self.outdated: DamageError | None = None
        self._connection: sqlite3.Connection | None = None
        self._mutex = threading.RLock()
        with _CREATING:
            _DATABASES.add(self)

    def exists(self) -> bool:
        if self._connection is not None:
            return True
        with self.as_store_errors():
            return self.path.exists()

    def execute(self, statement: str, values: Sequence[Any] = ()) -> list[Any]:
        """Runs one statement, which commits by itself outside a transaction, and returns its rows."""
        with self._mutex:
            try:
                return (self._connection or self.open()).execute(statement, values).fetchall()
            except _FAILURES as error:
                raise self.store_error(error) from None

    def changes(self, statement: str, *rows: Sequence[Any]) -> int:
        """Runs the statement for each row of values, and returns how many rows that changed."""
        with self._mutex:
            try:
                return (self._connection or self.open()).executemany(statement, rows).rowcount
            except _FAILURES as error:
                raise self.store_error(error) from None

    @contextmanager
    def transaction(self, *, writes: bool = True) -> Iterator[None]:
        """One that only reads sees the store as it was at its first read. One inside another is part of that one."""
        with self._mutex:
            if self._connection and self._connection.in_transaction:
                yield
                return
            try:
                self.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
                yield
                self.execute("COMMIT" if writes else "ROLLBACK")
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
        """Gives the pages of deleted rows back to the file system, in steps that keep the write-ahead log small."""
        while self._empty_log():
            with self._mutex, self.as_store_errors():
                [(free, pages)] = self.execute("SELECT * FROM pragma_freelist_count, pragma_page_count")
                # The first takes time for what is kept, and the second, which only a script completes, for what went.
                self.open().executescript(
                    "VACUUM" if free > 0.9 * pages else f"PRAGMA incremental_vacuum({_VACUUM_PAGES})"
                )
                if not free or self.execute("PRAGMA page_count")[0][0] >= pages:
                    return

    def _empty_log(self) -> bool:
        """False if a program is in the middle of a long read, for which the log must keep every later write."""
        with self._mutex:
            self.execute("PRAGMA busy_timeout = 1000")
            try:
                return not self.execute("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]
            finally:
                self.execute(f"PRAGMA busy_timeout = {_BUSY_SECONDS * 1000}")

    def open(self) -> sqlite3.Connection:
        with self._mutex:
            if self._connection is None:
                with self.as_store_errors():
                    _create_private(self.path)
                    self._connection = self._connect()
            return self._connection

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(self.path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False)
        try:
            if (version := _version(connection)) > FORMAT:
                raise StoreError(
                    f"the run store {self.path} has format {version}, and this Pointsman reads up to {FORMAT}; "
                    "upgrade Pointsman"
                )
            connection.executescript(
                "PRAGMA synchronous = NORMAL; PRAGMA fullfsync = ON; PRAGMA secure_delete = FAST;"
                "PRAGMA journal_size_limit = 8000000; PRAGMA temp_store = MEMORY"
            )
            self.outdated = None
            try:
                if version < FORMAT:
                    _upgrade(connection)
            except sqlite3.Error as error:
                if not version or not isinstance(damage := self.store_error(error), DamageError):
                    raise
                connection.rollback()
                self.outdated = damage
                _run(connection, (table.replace("TABLE", "TEMP TABLE", 1) for table in FORMAT_2_TABLES))
        except BaseException:
            connection.close()
            raise
        return connection

    def close(self) -> None:
        with self._mutex:
            if self._connection is not None:
                self._connection.close()
                self._connection = None

    @contextmanager
    def as_store_errors(self) -> Iterator[None]:
        try:
            yield
        except _FAILURES as error:
            raise self.store_error(error) from None

    def store_error(self, error: Exception) -> StoreError:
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
        return DamageError(f"the run store {self.path} is damaged ({error}); {SALVAGE}")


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


def _version(connection: sqlite3.Connection) -> int:
    return int(connection.execute("PRAGMA user_version").fetchone()[0])


def _run(connection: sqlite3.Connection, statements: Iterable[str]) -> None:
    for statement in statements:
        connection.execute(statement)


def _upgrade(connection: sqlite3.Connection) -> None:
    """Brings the file to the current format in one transaction, so a kill leaves it in the one that it had."""
    deadline = time.monotonic() + _BUSY_SECONDS
    while not _version(connection):
        try:
            connection.executescript("PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError as error:
            # When two processes turn WAL on at once, SQLite fails one of them without waiting.
            if _primary_code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.005)
    connection.execute("BEGIN IMMEDIATE")
    for version in range(_version(connection), FORMAT):
        _run(connection, (*UPGRADES[version], f"PRAGMA user_version = {version + 1}"))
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
