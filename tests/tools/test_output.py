"""What a model gets for each kind of result, and what a function gets for arguments sent as strings."""

import asyncio
import base64
import io
import itertools
import sqlite3
import threading
from dataclasses import dataclass
from functools import partial, wraps

import pytest
from PIL import Image
from pydantic import BaseModel

from pointsman import ToolContext, ToolError, tool

Image.new("RGB", (2, 2)).save(_file := io.BytesIO(), "PNG")
PNG = _file.getvalue()


async def call(function, **arguments):
    found = tool(function)
    return await found.run(found.parse(arguments, ToolContext()), ToolContext())


def counts():
    yield from (1, 2)


async def counts_async():
    for each in (1, 2):
        yield each


async def returns_a_generator():
    return counts()


@dataclass
class Chart:
    image: bytes


class Page(BaseModel):
    image: bytes


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (counts, "[1,2]"),
        (counts_async, "[1,2]"),
        (returns_a_generator, "[1,2]"),
        (lambda: map(int, "12"), "[1,2]"),
        (lambda: {1: 0, 2: 0}.keys(), "[1,2]"),
        (lambda: {"a": counts(), "b": [counts_async()]}, '{"a":[1,2],"b":[[1,2]]}'),
        (lambda: sqlite3.connect(":memory:").execute("SELECT 1, 2"), "[[1,2]]"),
        (lambda: "grüß".encode(), "grüß"),
        (lambda: bytes(range(256)) * 1000, "[256,000 bytes of binary data, which cannot be shown.]"),
        (lambda: object(), '"[An object of type object, which has no text.]"'),
    ],
)
async def test_iterators_are_read_and_bytes_described(function, expected):
    assert await call(function) == expected


@pytest.mark.parametrize(
    "result",
    [PNG, {"shot": PNG}, Chart(PNG), Page(image=PNG), io.BytesIO(PNG), Image.new("RGB", (2, 2))],
    ids=lambda each: type(each).__name__,
)
async def test_an_image_is_passed_as_one(result):
    output = await call(lambda: result)
    [image] = output.attachments
    assert image.media_type == "image/png"
    assert Image.open(io.BytesIO(base64.b64decode(image.data))).size == (2, 2)
    assert "An image" in output.text
    assert len(output.text) < 100


async def test_limits_on_results_are_stated():
    assert "Only its first 100,000 items" in await call(lambda: itertools.count())
    assert "is left out" in await call(lambda: PNG + bytes(4_000_000))
    assert len((await call(lambda: [PNG] * 11)).attachments) == 10


async def test_an_error_in_an_iterator_is_the_tools_error():
    with pytest.raises(ZeroDivisionError):
        await call(lambda: (1 / each for each in (1, 0)))


async def test_a_timeout_says_whether_the_call_may_have_taken_effect():
    release = threading.Event()
    with pytest.raises(ToolError, match=r"after 0.05 seconds. It may have taken effect"):
        await call(tool(timeout=0.05)(lambda: release.wait()))
    release.set()
    with pytest.raises(ToolError, match=r"after 0.05 seconds.$"):
        await call(tool(timeout=0.05, idempotent=True)(lambda: asyncio.sleep(60)))


def test_a_partial_stays_idempotent_and_a_wrapper_does_not():
    safe = tool(idempotent=True)(lambda order: order)
    assert tool(partial(safe, 7)).idempotent
    assert not tool(wraps(safe)(lambda order: safe(order))).idempotent


class Line(BaseModel):
    skus: list[str]
    note: str = ""


async def test_a_list_or_object_sent_as_a_string_is_read_against_the_schema():
    def order(lines: list[Line] | None, text: str, either: str | list[int]):
        return [lines[0].skus, lines[0].note, text, either]

    sent = {"lines": '[{"skus": "[\\"a\\"]", "note": "[1]"}]', "text": "[2]", "either": "[3]"}
    assert await call(order, **sent) == '[["a"],"[1]","[2]","[3]"]'
    with pytest.raises(ToolError, match="lines"):
        await call(order, **sent | {"lines": "[not JSON"})
