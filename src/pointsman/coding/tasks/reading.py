"""Reads task folders as people and models really write them."""

import json
import os
import re
from pathlib import Path
from typing import Any, NoReturn

from pointsman.coding.project import Root, project_root
from pointsman.coding.tasks.fields import as_seq, letters, text_of
from pointsman.coding.tasks.model import TASKS_FOLDER, Board, Feature, Status, Subtask
from pointsman.core.errors import InputError
from pointsman.core.files import MEGABYTE, read_text

FILE_LIMIT = MEGABYTE
SUBTASK_LIMIT = 1000

_SUBTASK_FILE = re.compile(r"subtask[_-]?(\d{1,4}[a-z]?)(?:[_ -].*)?\.json", re.IGNORECASE)
_SPELLINGS: dict[Status, str] = {
    "pending": "pending todo notstarted open ready new planned queued",
    "in_progress": "inprogress started running doing wip active ongoing",
    "completed": "completed complete done finished closed",
    "blocked": "blocked failed onhold paused waiting cancelled canceled skipped",
}
_STATUSES = {word: status for status, words in _SPELLINGS.items() for word in words.split()}


def read_board(root: Root = None, *, open_only: bool = False) -> Board:
    """Every feature of the project. A broken file becomes a fault of its feature and hides nothing else.

    `open_only` saves reading the subtasks of completed and archived features.
    """
    project = project_root(root)
    try:
        with os.scandir(project / TASKS_FOLDER) as entries:
            slugs = sorted(entry.name for entry in entries if os.path.isdir(entry))
    except (FileNotFoundError, NotADirectoryError):
        slugs = []
    except OSError as error:
        raise InputError(f"cannot read {project / TASKS_FOLDER}: {error.strerror}") from None
    wanted = (slug for slug in slugs if slug != "completed" and not slug.startswith("."))
    return Board(project, tuple(read_feature(project, slug, open_only=open_only) for slug in wanted))


def read_feature(root: Path, slug: str, *, open_only: bool = False) -> Feature:
    folder = f"{TASKS_FOLDER}/{slug}"
    unreadable: list[str] = []
    try:
        names = sorted(os.listdir(f"{root}/{folder}"))
    except OSError as error:
        names = []
        unreadable.append(f"cannot read {folder}: {error.strerror}")
    fields = None
    if "task.json" in names:
        try:
            fields = _read_object(root, f"{folder}/task.json")
        except InputError as error:
            unreadable.append(str(error))
    known = fields or {}
    status = _feature_status(known.get("status"))
    files = (
        []
        if open_only and status in ("completed", "archived")
        else [*filter(None, map(_SUBTASK_FILE.fullmatch, names))]
    )
    if len(files) > SUBTASK_LIMIT:
        unreadable.append(f"{folder} has more than the limit of {SUBTASK_LIMIT} subtasks; split the feature")
        files = []
    subtasks: dict[str, Subtask] = {}
    for file in files:
        try:
            subtask = _read_subtask(root, slug, file[0], file[1])
        except InputError as error:
            unreadable.append(str(error))
            continue
        if (first := subtasks.setdefault(subtask.seq, subtask)) is not subtask:
            unreadable.append(f"{subtask.path} has the same number as {first.path}; renumber one")
    return Feature(
        slug=slug,
        name=text_of(known, "name", "title") or slug,
        objective=text_of(known, "objective", "description"),
        status=status,
        subtasks=tuple(
            sorted(subtasks.values(), key=lambda one: (int(one.seq if one.seq.isdigit() else one.seq[:-1]), one.seq))
        ),
        unreadable=tuple(unreadable),
        fields=fields,
    )


def _read_subtask(root: Path, slug: str, name: str, number: str) -> Subtask:
    path = f"{TASKS_FOLDER}/{slug}/{name}"
    fields = _read_object(root, path)
    status = _STATUSES.get(letters(fields.get("status") or "pending"))
    if status is None:
        raise InputError(f"{path} has the status {str(fields['status'])[:40]!r}; use one of {', '.join(_SPELLINGS)}")
    seq = as_seq(fields.get("seq")) or as_seq(number) or number
    return Subtask(slug, seq, status, path, fields)


def _read_object(root: Path, path: str) -> dict[str, Any]:
    full = f"{root}/{path}"
    if not os.path.isfile(full):
        raise InputError(f"{path} is not a regular file")
    try:
        value = _DECODER.decode(read_text(full, limit=FILE_LIMIT))
    except InputError as error:
        raise InputError(str(error).replace(full, path)) from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise InputError(f"{path} must hold a JSON object")
    return value


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not a JSON value")


_DECODER = json.JSONDecoder(parse_constant=_refuse)


def _feature_status(value: object) -> str:
    word = letters(value)
    if word in ("archived", "cancelled", "canceled", "abandoned"):
        return "archived"
    status = _STATUSES.get(word)
    return status if status in ("completed", "blocked") else "active"
