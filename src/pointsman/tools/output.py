"""Turns what a tool returns into text and images for a model."""

import base64
import dataclasses
import inspect
import re
from collections import deque
from collections.abc import AsyncIterable, Iterable, Iterator, Mapping, MappingView
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_json

from pointsman.core.errors import InputError
from pointsman.core.files import MEGABYTE
from pointsman.core.messages import Attachment
from pointsman.providers.attachments import attach
from pointsman.tools.contract import ToolOutput

# In base64 this is 5 MB, the most that every provider takes.
MAX_IMAGE_BYTES = 3_750_000
MAX_IMAGES = 10
# Where an iterator, which may have no end, is left.
MAX_ITEMS = 100_000
_MAX_READ = 20 * MEGABYTE

_BINARY = re.compile(rb"\A%PDF-|[\x00-\x08\x0e-\x1a]")
_BYTES = (bytes, bytearray, memoryview)


class OutputReader:
    """Reads one result. `read` may block, so it runs where the function ran; `finish` reads what is async."""

    def __init__(self) -> None:
        self._images: list[Attachment] = []
        self._waiting: list[tuple[AsyncIterable[Any], list[Any]]] = []
        self._open: set[int] = set()
        self._items = self._size = 0

    def read(self, value: Any) -> Any:
        """The value with lists in place of iterators, and notes in place of images and other bytes."""
        if value is None or isinstance(value, str | int | float):
            self._size += len(value) if isinstance(value, str) else 0
            return value
        if id(value) in self._open:
            return "[A value that contains itself.]"
        self._open.add(id(value))
        try:
            return self._read(value)
        finally:
            self._open.remove(id(value))

    def _read(self, value: Any) -> Any:
        if isinstance(value, _BYTES):
            return self.describe(bytes(value))
        if isinstance(value, Attachment):
            data = Path(value.path).read_bytes() if value.path else base64.b64decode(value.data or "")
            return self.describe(data, value.media_type)
        if isinstance(value, ToolOutput):
            return "\n".join(filter(None, [value.text, *map(self.read, value.attachments)]))
        if isinstance(value, Mapping):
            return {key: self.read(item) for key, item in value.items()}
        if isinstance(value, list | tuple | set | frozenset | deque | MappingView):
            return [self.read(item) for item in value]  # type: ignore[union-attr]
        if isinstance(value, BaseModel) or (dataclasses.is_dataclass(value) and not isinstance(value, type)):
            return self._read_record(value)
        if hasattr(type(value), "_repr_png_") and isinstance(png := value._repr_png_(), bytes):  # Pillow's images
            return self.describe(png)
        if isinstance(value, Iterator | range) or (isinstance(value, Iterable) and _has_no_text(value)):
            return self._read_items(value)
        if isinstance(value, AsyncIterable):
            items: list[Any] = []
            self._waiting.append((value, items))
            return items
        return value

    async def finish(self, value: Any) -> str | ToolOutput:
        """The output for a value from `read`."""
        while self._waiting:
            source, items = self._waiting.pop(0)
            async for item in source:
                if not self._take(item, items):
                    if inspect.isasyncgen(source):
                        await source.aclose()
                    break
            items[:] = self._joined(items)
        try:
            text = value if isinstance(value, str) else to_json(value, fallback=_text_of).decode()
        except ValueError:  # The work is done; an error here would invite the model to do it again.
            text = repr(value)
        return ToolOutput(str(text), tuple(self._images)) if self._images else str(text)

    def abandon(self) -> None:
        """Stops a thread that is still reading an iterator at its next item."""
        self._items = MAX_ITEMS

    def describe(self, data: bytes, media_type: str | None = None) -> str:
        """Text as it is; for anything else a note. An image is kept, to be sent with the text."""
        self._size += len(data)
        if kind := _image_type(data):
            if len(data) > MAX_IMAGE_BYTES or len(self._images) == MAX_IMAGES:
                limits = f"{MAX_IMAGES} images of {MAX_IMAGE_BYTES / MEGABYTE:g} MB"
                return f"[An image, {kind} of {len(data):,} bytes, is left out: a result may have {limits}.]"
            name = f"image-{len(self._images) + 1}.{kind.removeprefix('image/')}"
            self._images.append(Attachment(kind, name, data=base64.b64encode(data).decode()))
            return f"[An image: {name}, {kind} of {len(data):,} bytes.]"
        if not _BINARY.search(data) and not (media_type or "").startswith(("image/", "audio/")):
            try:
                return data.decode("utf-8-sig")
            except UnicodeDecodeError:
                pass
        return f"[{len(data):,} bytes of {media_type or 'binary data'}, which cannot be shown.]"

    def _read_record(self, record: Any) -> Any:
        if not isinstance(record, BaseModel) and not hasattr(record, "__pydantic_serializer__"):
            return {field.name: self.read(getattr(record, field.name)) for field in dataclasses.fields(record)}
        dump = partial(record.__pydantic_serializer__.to_python, record, by_alias=True)
        try:
            return self.read(dump(mode="json"))
        except ValueError:  # It holds what JSON cannot, such as an image.
            return self.read(dump())

    def _read_items(self, source: Iterable[Any]) -> Any:
        items: list[Any] = []
        for item in source:
            if not self._take(item, items):
                if inspect.isgenerator(source):
                    source.close()
                break
        return self._joined(items)

    def _take(self, item: Any, items: list[Any]) -> bool:
        if self._items >= MAX_ITEMS or self._size > _MAX_READ:
            items.append(f"[The result goes on. Only its first {len(items):,} items were read.]")
            return False
        self._items += 1
        if not isinstance(item, _BYTES):
            items.append(self.read(item))
            return True
        # A stream of bytes comes in pieces, which mean something only together.
        self._size += len(item)
        if items and isinstance(items[-1], bytearray) and not _image_type(item):
            items[-1] += item
        else:
            items.append(bytearray(item))
        return True

    def _joined(self, items: list[Any]) -> list[Any]:
        return [self.describe(bytes(item)) if isinstance(item, bytearray) else item for item in items]


def _image_type(data: bytes | bytearray | memoryview) -> str | None:
    try:
        kind = attach(bytes(data[:16])).media_type
    except InputError:
        return None
    return kind if kind.startswith("image/") else None


def _has_no_text(value: object) -> bool:
    kind: Any = type(value)
    return kind.__repr__ is object.__repr__ and kind.__str__ is object.__str__


def _text_of(value: object) -> str:
    return f"[An object of type {type(value).__name__}, which has no text.]" if _has_no_text(value) else str(value)
