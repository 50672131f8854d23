"""Reads the rows of a SQLite file page by page, for when the pages that lead to them are damaged.

The layout is that of SQLite's "Database File Format". SQLite's own recovery is not part of Python's `sqlite3`.
"""

import mmap
import struct
from collections.abc import Iterator
from typing import Any

# Each kind of page that holds rows, with the size of its header. An index has rows on its interior pages too.
_TABLE_LEAF, _INDEX_LEAF, _INDEX_INTERIOR = 13, 10, 2
_HEADER_SIZES = {_TABLE_LEAF: 8, _INDEX_LEAF: 8, _INDEX_INTERIOR: 12}
_INTEGER_SIZES = {1: 1, 2: 2, 3: 3, 4: 4, 5: 6, 6: 8}
_CONSTANTS = {0: None, 8: 0, 9: 1}

# The kind of a row's page, and the row's offset in the file.
Cell = tuple[int, int]


class Pages:
    def __init__(self, data: mmap.mmap) -> None:
        self._data = data
        stated = self._number(16, 2)
        self._size = stated if stated >= 512 and stated.bit_count() == 1 else 4096
        self._count = len(data) // self._size

    def rows(self) -> Iterator[tuple[Cell, int | None, list[Any]]]:
        """Each readable row, with its rowid if it has one. Free pages hold deleted rows, and are left out."""
        free = self._free_pages()
        for page in range(2, self._count + 1):
            start = self._start(page)
            kind = self._data[start]
            if kind not in _HEADER_SIZES or page in free:
                continue
            for index in range(min(self._number(start + 3, 2), self._size // 4)):
                cell = (kind, start + self._number(start + _HEADER_SIZES[kind] + 2 * index, 2))
                try:
                    key, values = self.row(cell)
                except (ValueError, IndexError, struct.error):
                    continue
                yield cell, key, values

    def row(self, cell: Cell) -> tuple[int | None, list[Any]]:
        kind, at = cell
        length, at = _varint(self._data, at + 4 * (kind == _INDEX_INTERIOR))
        key, most = None, (self._size - 12) * 64 // 255 - 23
        if kind == _TABLE_LEAF:
            (key, at), most = _varint(self._data, at), self._size - 35
        if length > len(self._data):
            raise ValueError("the row is longer than its file")
        local = length
        if length > most:
            least = (self._size - 12) * 32 // 255 - 23
            local = least + (length - least) % (self._size - 4)
            local = local if local <= most else least
        payload, page = bytearray(self._data[at : at + local]), self._number(at + local, 4)
        while len(payload) < length:
            if not 1 < page <= self._count:
                raise ValueError("the row's next page is missing")
            start = self._start(page)
            payload += self._data[start + 4 : start + self._size]
            page = self._number(start, 4)
        return key, _values(bytes(payload[:length]))

    def _free_pages(self) -> set[int]:
        free, trunk = set(), self._number(32, 4)
        while 1 < trunk <= self._count and trunk not in free:
            start = self._start(trunk)
            free.add(trunk)
            leaves = range(min(self._number(start + 4, 4), self._size // 4 - 2))
            free.update(self._number(start + 8 + 4 * index, 4) for index in leaves)
            trunk = self._number(start, 4)
        return free

    def _start(self, page: int) -> int:
        return (page - 1) * self._size

    def _number(self, at: int, size: int) -> int:
        return int.from_bytes(self._data[at : at + size])


def _values(record: bytes) -> list[Any]:
    header_end, at = _varint(record, 0)
    values: list[Any] = []
    start = header_end
    while at < header_end:
        kind, at = _varint(record, at)
        size = (kind - 12) // 2 if kind >= 12 else 8 if kind == 7 else _INTEGER_SIZES.get(kind, 0)
        content, start = record[start : start + size], start + size
        if kind >= 12:
            values.append(content.decode() if kind % 2 else content)
        elif kind == 7:
            values += struct.unpack(">d", content)
        else:
            values.append(int.from_bytes(content, signed=True) if size else _CONSTANTS.get(kind))
    if start != len(record):
        raise ValueError("the row's values do not fill it")
    return values


def _varint(data: bytes | mmap.mmap, at: int) -> tuple[int, int]:
    value = 0
    for index in range(at, at + 8):
        value = value << 7 | data[index] & 0x7F
        if data[index] < 0x80:
            return value, index + 1
    return value << 8 | data[at + 8], at + 9
