"""An event as the body and checksum of a row, and back."""

import json
from collections.abc import Iterator
from zlib import crc32

from pointsman.core.errors import StoreError
from pointsman.core.events import RunStarted, StoredEvent
from pointsman.records import parts
from pointsman.records.codec import decode_event, json_bytes
from pointsman.records.database import Database
from pointsman.records.schema import keys_of

_PAGE = 2000


def encode(database: Database, event: StoredEvent) -> tuple[int, bytes]:
    """The checksum and the body. Its parts are stored, so call it in the transaction that adds the row."""
    try:
        history = [json_bytes(message) for message in event.history] if isinstance(event, RunStarted) else []
        body = parts.share_texts(database, json_bytes(event, "history" if history else None))
    except (TypeError, ValueError, RecursionError) as error:
        raise StoreError(f"cannot record a {event.type} event, because it is not JSON: {error}") from None
    if history:
        body = b"%b%b%b]}" % (body[:-1], parts.HISTORY_OPENING, parts.share_list(database, history))
    return ~crc32(body), body


def is_sound(checksum: object, body: object) -> bool:
    return isinstance(body, bytes) and checksum in (found := crc32(body), ~found)


def decode(checksum: object, body: bytes, find_part: parts.FindPart, lost: list[str] | None = None) -> StoredEvent:
    """Raises ValueError if the row has changed, or a part of it unless `lost` is there to list those."""
    if not is_sound(checksum, body):
        raise ValueError("the event has changed")
    return decode_event(json.loads(parts.expand(body, find_part, lost)))


def read_events(database: Database, number: int, limit: int | None = None) -> Iterator[StoredEvent]:
    """A run's events, a page at a time. Raises ValueError at the first that is missing or has changed."""
    first, last = keys_of(number)
    query = "SELECT key, checksum, body FROM events WHERE key BETWEEN ? AND ? ORDER BY key LIMIT ?"

    def find_part(digest: str) -> list[tuple[object, object]]:
        return database.execute("SELECT checksum, body FROM parts WHERE digest = ?", (digest,))

    expected = first
    while True:
        rows = database.execute(query, (expected, last, limit or _PAGE))
        for key, checksum, body in rows:
            event = decode(checksum, body, find_part)
            if key != expected or isinstance(event, RunStarted) != (key == first):
                raise ValueError("an event is missing")
            yield event
            expected += 1
        if expected == first:
            raise ValueError("the run has no events")
        if limit or len(rows) < _PAGE:
            return
