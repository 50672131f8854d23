"""Stores each message of a history, and each long text or attachment, once for all the runs that hold it.

In a stored body, a part's digest between two NUL bytes stands for the part. JSON never holds that byte. A history
is a chain: each message's part begins with a reference to the one before it, so a run adds only its new messages.
"""

import re
from collections.abc import Callable, Iterable
from hashlib import sha256
from zlib import crc32

from pointsman.records.database import Database

# A shorter text costs less to repeat than to look up.
LONG = 4096
# Uses are counted from here, so that the number keeps its size and SQLite need not rewrite the part to change it.
_ONE_USE = 1 << 40
_LOST_TEXT = b'"[lost to damage]"'
_LOST_MESSAGES = b'{"role":"user","content":%b}' % _LOST_TEXT
HISTORY_OPENING = b',"history":['
_STRING = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"')
# Gives the checksum and the body of the part with a digest, if there is one.
FindPart = Callable[[str], Iterable[tuple[object, object]]]


def share_texts(database: Database, body: bytes) -> bytes:
    """The JSON with its long strings moved into parts."""

    def shared(found: re.Match[bytes]) -> bytes:
        text = found[0]
        if len(text) < LONG:
            return text
        digest = _digest(text)
        # This mends a damaged part, which would spoil the new run too. SQLite writes only the pages that differ.
        again = "UPDATE parts SET uses = uses + 1, checksum = ?, body = ? WHERE digest = ?"
        stored = database.changes(again, (_checksum(digest, text), text, digest))
        return _reference(digest) if stored else _add(database, digest, text)

    return _STRING.sub(shared, body) if len(body) >= LONG else body


def share_list(database: Database, items: list[bytes]) -> bytes:
    """A reference that stands for these JSON values with commas between them."""
    digests: list[str] = []
    for item in items:
        digests.append(_digest(b"," + "".join(digests[-1:]).encode() + item))
    stored = len(items)
    while stored and not _use(database, digests[stored - 1]):
        stored -= 1
    reference = _reference(digests[stored - 1]) if stored else b""
    for digest, item in zip(digests[stored:], items[stored:], strict=True):
        reference = _add(database, digest, (reference and reference + b",") + share_texts(database, item))
    return reference


def expand(body: bytes, find: FindPart, lost: list[str] | None = None) -> bytes:
    """The body with its parts in place.

    A part that is missing or has changed raises ValueError or, given `lost`, is listed there and replaced by a note.
    """
    if b"\0" not in body:
        return body
    pieces: list[bytes] = []
    # A stack of text and, as strings, of digests. A chain is too long for recursion.
    waiting: list[bytes | str] = _pieces(body)
    while waiting:
        if isinstance(piece := waiting.pop(), bytes):
            pieces.append(piece)
            continue
        checksum, part = next(iter(find(piece)), (None, None))
        if isinstance(part, bytes) and _checksum(piece, part) == checksum:
            waiting += _pieces(part)
        elif lost is None:
            raise ValueError("a part has changed")
        else:
            lost.append(piece)
            before = next(filter(None, reversed(pieces)), b"")
            pieces.append(_LOST_MESSAGES if before.endswith(HISTORY_OPENING) else _LOST_TEXT)
    return b"".join(pieces)


def release(database: Database, body: bytes) -> None:
    """Gives up a deleted body's references, and deletes the parts that nothing else uses."""
    waiting = _references(body)
    while waiting:
        digest = waiting.pop()
        if not database.changes("UPDATE parts SET uses = uses - 1 WHERE digest = ? AND uses > ?", (digest, _ONE_USE)):
            for checksum, part in database.execute("SELECT checksum, body FROM parts WHERE digest = ?", (digest,)):
                if isinstance(part, bytes) and _checksum(digest, part) == checksum:
                    waiting += _references(part)
            database.execute("DELETE FROM parts WHERE digest = ?", (digest,))


def _pieces(body: bytes) -> list[bytes | str]:
    """The body's text and digests, the last first."""
    return [piece.decode() if index % 2 else piece for index, piece in enumerate(reversed(body.split(b"\0")))]


def _references(body: bytes) -> list[str]:
    return [piece for piece in _pieces(body) if isinstance(piece, str)]


def _use(database: Database, digest: str) -> bool:
    return bool(database.changes("UPDATE parts SET uses = uses + 1 WHERE digest = ?", (digest,)))


def _add(database: Database, digest: str, body: bytes) -> bytes:
    database.execute("INSERT INTO parts VALUES (?, ?, ?, ?)", (digest, _ONE_USE, _checksum(digest, body), body))
    return _reference(digest)


def _digest(content: bytes) -> str:
    return sha256(content).hexdigest()[:40]


def _checksum(digest: str, body: bytes) -> int:
    return crc32(body, crc32(digest.encode()))


def _reference(digest: str) -> bytes:
    return b"\0%b\0" % digest.encode()
