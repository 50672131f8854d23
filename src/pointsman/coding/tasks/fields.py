"""Reads the values in a task file, however they were written."""

import re
from collections.abc import Mapping
from typing import Any

_LAST_NUMBER = re.compile(r"(?:^|[\W_]|task)0{0,9}(\d{1,4}[a-z]?)(?:\.json)?$")


def as_seq(value: object) -> str | None:
    """The two-digit number in any way of naming a subtask: 3, "03", "auth-03", "subtask_03.json"."""
    found = _LAST_NUMBER.search(str(value).strip().lower()[-40:])
    return found[1].zfill(2 if found[1].isdigit() else 3) if found else None


def letters(value: object) -> str:
    return "".join(str(value).lower().replace("_", "").replace("-", "").split())


def dependency(slug: str, written: str) -> str:
    """The number of the subtask that is meant. Another feature's id is kept whole, so it is never taken for ours."""
    own = written.lower().removeprefix(slug.lower())
    prefix = re.sub(r"\d.*", "", own).strip(" #_/-")
    return (as_seq(own) if prefix in ("", "subtask", "task") or slug.lower().startswith(prefix) else None) or written


def text_of(fields: Mapping[str, Any], *keys: str) -> str:
    return next((value.strip() for key in keys if isinstance(value := fields.get(key), str) and value.strip()), "")


def texts_of(fields: Mapping[str, Any], *keys: str) -> tuple[str, ...]:
    value: object = next((fields[key] for key in keys if fields.get(key)), [])
    entries = value if isinstance(value, list) else [value]
    # Later versions of the format write a file as {"path": ..., "lines": ...}.
    return tuple(
        text_of(entry, "path", "file", "id", "description") if isinstance(entry, dict) else str(entry)
        for entry in entries
        if entry is not None
    )
