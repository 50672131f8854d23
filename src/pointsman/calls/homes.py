"""The homes of state that processes share: a SQLite file for one machine, and Redis or Valkey for many."""

import os
import re
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic_core import from_json, to_json

from pointsman.calls.shared_state import Busy, Change, T, Unreachable
from pointsman.core.errors import ConfigError

_LOCK_SECONDS = 10.0
_SWEEP_SECONDS = 3600.0
_REDIS_SECONDS = 2.0
_REMEMBERED_KEYS = 1_024
_NAMESPACE = "pointsman:"
# Writes the new values if the old ones still stand, and otherwise returns those that do. "" is no value.
_COMPARE_AND_SET = """
local count = #KEYS
for i = 1, count do
  if (redis.call('GET', KEYS[i]) or '') ~= ARGV[i] then return redis.call('MGET', unpack(KEYS)) end
end
for i = 1, count do
  if ARGV[count + i] == '' then redis.call('DEL', KEYS[i])
  else redis.call('SET', KEYS[i], ARGV[count + i], 'EX', ARGV[2 * count + 1]) end
end
return {}
"""


def _apply(keys: Sequence[str], stored: Sequence[bytes], change: Change[T]) -> tuple[T, list[bytes]]:
    values = {key: from_json(data) for key, data in zip(keys, stored, strict=True) if data}
    result = change(values)
    return result, [to_json(values[key]) if key in values else b"" for key in keys]


class SqliteHome:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._connection: sqlite3.Connection | None = None
        self._lock = threading.Lock()
        self._sweep_at = 0.0
        self._last_seen: dict[str, bytes] = {}

    def transact(self, keys: Sequence[str], change: Change[T], keep: float, *, wait: bool) -> T:
        return self._use(lambda connection: self._transact(connection, keys, change, keep), wait=wait)

    def scan(self, prefix: str) -> dict[str, Any]:
        if not self._path.exists():
            return {}
        query = "SELECT key, value FROM state WHERE key >= ?1 AND key < ?1 || x'ff'"
        rows = self._use(lambda connection: connection.execute(query, (prefix,)).fetchall(), wait=True)
        return {key: from_json(data) for key, data in rows if data}

    def close(self) -> None:
        with self._lock:
            if self._connection:
                self._connection.close()
            self._connection = None

    def _transact(self, connection: sqlite3.Connection, keys: Sequence[str], change: Change[T], keep: float) -> T:
        # If no other process has written since, one statement does it, at half the cost of a transaction.
        if len(keys) == 1 and (old := self._last_seen.get(key := keys[0])):
            result, (new,) = _apply(keys, [old], change)
            query = "UPDATE state SET value = ? WHERE key = ? AND value = ?"
            if new != old and connection.execute(query, (new, key, old)).rowcount:
                self._last_seen[key] = new
                return result
        connection.execute("BEGIN IMMEDIATE")
        if (now := time.time()) > self._sweep_at:
            connection.execute("DELETE FROM state WHERE expires < ?", (now,))
            self._sweep_at = now + _SWEEP_SECONDS
        rows = (connection.execute("SELECT value FROM state WHERE key = ?", (key,)).fetchone() for key in keys)
        stored = [row[0] if row else b"" for row in rows]
        result, changed = _apply(keys, stored, change)
        for key, old, new in zip(keys, stored, changed, strict=True):
            if new != old:
                connection.execute("REPLACE INTO state VALUES (?, ?, ?)", (key, new, now + keep))
        if len(self._last_seen) > _REMEMBERED_KEYS:
            self._last_seen.clear()
        self._last_seen.update(zip(keys, changed, strict=True))
        return result

    def _use(self, work: Callable[[sqlite3.Connection], T], *, wait: bool) -> T:
        deadline = time.monotonic() + _LOCK_SECONDS
        while self._lock.acquire(blocking=wait):
            try:
                with (connection := self._connection or self._connect()):
                    self._connection = connection
                    return work(connection)
            except (sqlite3.Error, OSError) as error:
                locked = getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_PROTOCOL)
                if not locked or time.monotonic() > deadline:
                    raise Unreachable(f"cannot use {self._path}: {getattr(error, 'strerror', None) or error}") from None
            finally:
                self._lock.release()
            if not wait:
                break
            time.sleep(0.001)
        raise Busy

    def _connect(self) -> sqlite3.Connection:
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # SQLite's own wait for a lock would block the event loop.
        connection = sqlite3.connect(self._path, timeout=0, isolation_level=None, check_same_thread=False)
        try:
            if not self._path.stat().st_size:
                os.chmod(self._path, 0o600)  # Labels name customers.
            connection.executescript(
                "PRAGMA page_size = 1024; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
                "CREATE TABLE IF NOT EXISTS state (key TEXT PRIMARY KEY, value BLOB, expires REAL) WITHOUT ROWID"
            )
        except BaseException:
            connection.close()
            raise
        return connection


class RedisHome:
    """Errors name the variable, never its value, which may hold a password."""

    def __init__(self, variable: str, url: str) -> None:
        import redis
        from redis.backoff import NoBackoff
        from redis.retry import Retry

        self._variable = variable
        self._error = redis.RedisError
        # One more try replaces a connection that the server has closed.
        retry = Retry(NoBackoff(), 1, (redis.ConnectionError,))
        try:
            self._client: Any = redis.Redis.from_url(
                url, socket_timeout=_REDIS_SECONDS, socket_connect_timeout=_REDIS_SECONDS, retry=retry
            )
        except ValueError:
            raise ConfigError(f"the variable {variable} should hold a URL such as redis://127.0.0.1:6379/0") from None
        self._compare_and_set = self._client.register_script(_COMPARE_AND_SET)

    def transact(self, keys: Sequence[str], change: Change[T], keep: float, *, wait: bool) -> T:
        if not wait:
            raise Busy
        names = [_NAMESPACE + key for key in keys]
        with self._reached():
            current = self._client.mget(names)
            while True:
                stored = [data or b"" for data in current]
                result, changed = _apply(keys, stored, change)
                if changed == stored or not (current := self._compare_and_set(names, [*stored, *changed, int(keep)])):
                    return result

    def scan(self, prefix: str) -> dict[str, Any]:
        with self._reached():
            pattern = re.sub(r"[][*?\\]", r"\\\g<0>", _NAMESPACE + prefix) + "*"
            names = list(self._client.scan_iter(pattern, count=1000))
            found = zip(names, self._client.mget(names) if names else (), strict=True)
            return {name.decode().removeprefix(_NAMESPACE): from_json(data) for name, data in found if data}

    def close(self) -> None:
        self._client.close()

    @contextmanager
    def _reached(self) -> Iterator[None]:
        try:
            yield
        except (self._error, OSError) as error:
            raise Unreachable(f"cannot use the Redis at ${self._variable}: {str(error).rstrip('.')}") from None
