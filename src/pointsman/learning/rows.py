"""Reads the row files that users write: JSON Lines, a JSON array, CSV or TSV, gzipped or not."""

import csv
import gzip
import io
import json
import math
import os
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any
from unicodedata import normalize

from pointsman.core.errors import InputError
from pointsman.core.files import MEGABYTE, read_text

MAX_BYTES = 200 * MEGABYTE
MAX_ROWS = 500_000
_TITLE_ROWS = 20
_YES, _NO = {"true", "yes", "y", "1", "1.0", "x"}, {"false", "no", "n", "0", "0.0"}

# Each field, with the other names under which people write it. The first field is the one that every row has.
Columns = Mapping[str, Sequence[str]]


@dataclass(frozen=True, slots=True)
class Row:
    """One row. Keys are in lower snake case; a value from a table is always text."""

    place: str
    fields: Mapping[str, Any]

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.place}: {problem}")

    def has(self, name: str) -> bool:
        value = self.fields.get(name)
        return value is not None and not (isinstance(value, str) and not value.strip())

    def text(self, name: str, default: str | None = None) -> str:
        """The field as text without outer spaces. With no default, it is required."""
        if not self.has(name):
            if default is None:
                raise self.error(f'"{name}" is missing or empty; fill it in or remove the row')
            return default
        value = self.fields[name]
        if isinstance(value, list | dict):
            raise self.error(f'"{name}" must be text, not a list or an object')
        return normalize("NFC", value.strip()) if isinstance(value, str) else json.dumps(value)

    def number(self, name: str) -> float:
        """The field as a number, written as JSON or a spreadsheet would: 0.5, 0,5, 50%, $0.5 or TRUE."""
        value = self.fields.get(name)
        if isinstance(value, float) and math.isfinite(value):
            return value
        written = self.text(name)
        if written.lower() in ("true", "false"):
            return float(written.lower() == "true")
        if re.fullmatch(r"[1-9]\d{0,2},\d{3}", bare := written.strip("$% \u00a0\u202f")):
            raise self.error(f'"{name}" is {written}, where the comma could mean two things; write it with a point')
        try:
            number = float(bare.replace(",", ".")) / (100 if written.endswith("%") else 1)
        except ValueError:
            number = math.nan
        if not math.isfinite(number):
            raise self.error(f'"{name}" must be a number, not "{written[:40]}"')
        return number

    def flag(self, name: str) -> bool:
        """The field as yes or no; empty is no."""
        written = self.text(name, "false")
        if written.lower() not in _YES | _NO:
            raise self.error(f'"{name}" must be true or false, not "{written[:40]}"')
        return written.lower() in _YES

    def nested(self, label: str, value: object) -> "Row":
        """An object inside this row, as a row of its own."""
        if not isinstance(value, dict):
            raise self.error(f"{label} must be an object")
        return Row(f"{self.place}, {label}", {_snake_case(key): item for key, item in value.items()})


def read_rows(path: str | os.PathLike[str], columns: Columns) -> list[Row]:
    """The file's rows that are not empty. A table may have title rows, and commas, semicolons, tabs or bars."""
    name = Path(path).name.lower()
    if name.endswith((".xlsx", ".xls", ".ods", ".numbers", ".parquet")):
        raise InputError(f"{path} is not a text file; save it as CSV (UTF-8) or JSON Lines")
    text = _unzip(path) if name.endswith(".gz") else read_text(path, limit=MAX_BYTES)
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    suffix = Path(name.removesuffix(".gz")).suffix
    is_json = suffix in (".jsonl", ".ndjson", ".json") or (suffix != ".csv" and re.match(r"\s*[{\[]", text))
    records = _json_records(text, path) if is_json else _table_records(text, path, columns)
    rows: list[Row] = []
    for place, record in records:
        if len(rows) == MAX_ROWS:
            raise InputError(f"{path} has more than the limit of {MAX_ROWS:,} rows; use a sample")
        fields = dict(zip(_field_names(list(record), columns, place), record.values(), strict=True))
        rows.append(Row(place, fields))
    if not rows:
        raise InputError(f'{path} has no rows; each row needs a "{next(iter(columns))}"')
    return rows


def _unzip(path: str | os.PathLike[str]) -> str:
    try:
        with gzip.open(path, "rt", encoding="utf-8-sig") as file:
            text = file.read(MAX_BYTES + 1)
    except (OSError, EOFError, zlib.error, UnicodeDecodeError) as error:
        reason = getattr(error, "strerror", None) or "it is not complete, gzipped UTF-8 text"
        raise InputError(f"cannot read {path}: {reason}") from None
    if len(text) > MAX_BYTES:
        raise InputError(f"{path} unpacks to more than the limit of {MAX_BYTES // MEGABYTE} MB")
    return text


@lru_cache(maxsize=1024)
def _snake_case(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().lower())


def _field_names(written: Sequence[str], columns: Columns, place: str) -> list[str]:
    names = list(map(_snake_case, written))
    for field, aliases in columns.items():
        if names.count(field) > 1:
            raise InputError(f'{place}: "{field}" appears twice; rename or remove one')
        if field not in names and (alias := next((alias for alias in aliases if alias in names), None)):
            names[names.index(alias)] = field
    return names


def _json_records(text: str, path: object) -> Iterator[tuple[str, dict[str, Any]]]:
    """Objects one after another, on a line each or spread over several, or in arrays."""
    decode, gap = json.JSONDecoder().raw_decode, re.compile(r"(?:[\s,\ufeff]+|(?:#|//).*)*")
    line, counted, end = 1, 0, 0
    while (skipped := gap.match(text, end)) and (start := skipped.end()) < len(text):
        line, counted = line + text.count("\n", counted, start), start
        try:
            value, end = decode(text, start)
        except json.JSONDecodeError as error:
            at = line if text[start] == "{" and text[error.pos : error.pos + 1] in ("{", "") else error.lineno
            raise InputError(f"{path}, line {at}: not valid JSON ({error.msg}); fix or remove it") from None
        except (RecursionError, ValueError):
            raise InputError(f"{path}, line {line}: nested too deeply, or a number is too long") from None
        for index, item in enumerate(value if isinstance(value, list) else [value], 1):
            place = f"{path}, item {index}" if isinstance(value, list) else f"{path}, line {line}"
            if not isinstance(item, dict):
                raise InputError(f"{place}: a row must be a JSON object with named fields")
            if item:
                yield place, item


def _table_records(text: str, path: object, columns: Columns) -> Iterator[tuple[str, dict[str, Any]]]:
    if not text.strip():
        return
    csv.field_size_limit(max(csv.field_size_limit(), MAX_BYTES))
    separator, skipped = _find_header(text, path, columns)
    lines = io.StringIO(text)
    for _ in range(skipped):
        lines.readline()
    # Strict reading finds a quote that is never closed, which would swallow the rows after it.
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    place = f"{path}, line {skipped + 1}"
    try:
        header = next(reader)
        names = _field_names(header, columns, place)
        while True:
            place = f"{path}, line {skipped + reader.line_num + 1}"
            if (cells := next(reader, None)) is None:
                return
            if any(cell.strip() for cell in cells[len(names) :]):
                raise InputError(f'{place}: more cells than columns; put text that has a "{separator}" in quotes')
            if cells != header and any(cell.strip() for cell in cells):
                yield place, dict(zip(names, cells, strict=False))
    except csv.Error:
        raise InputError(
            f'{place}: a quote is not closed at the end of its cell; write a quote in text as ""'
        ) from None


def _find_header(text: str, path: object, columns: Columns) -> tuple[str, int]:
    """The separator and the line that give the most known columns, the first field among them."""
    first = next(iter(columns))
    spellings = {spelling: field for field, aliases in columns.items() for spelling in (field, *aliases)}
    found = []
    for index, line in enumerate(islice(io.StringIO(text[:MEGABYTE]), _TITLE_ROWS)):
        for separator in ",;\t|":
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            known = {spellings.get(_snake_case(cell)) for cell in cells if len(cell) < 100} - {None}
            if first in known:
                found.append((len(known), -index, separator))
    if not found:
        raise InputError(f'{path} has no column named "{first}"; start it with a header row of {", ".join(columns)}')
    _, index, separator = max(found, key=lambda candidate: candidate[:2])
    return separator, -index
