"""Loads a project's task folders into a snapshot, accepting the common variations in how they are written."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple, NoReturn

from pointsman.coding.paths import TASKS_FOLDER, Root, deliverable_paths, overlap, project_root
from pointsman.core.errors import InputError, did_you_mean
from pointsman.core.files import MEGABYTE, read_text

Status = Literal["pending", "in_progress", "completed", "blocked"]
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
_LAST_NUMBER = re.compile(r"(?:^|[\W_]|task)0{0,9}(\d{1,4}[a-z]?)(?:\.json)?$")


# Named tuples, since importing dataclasses would add a tenth to the hook's time. A subclass can cache properties.
class _SubtaskFile(NamedTuple):
    feature: str
    seq: str
    status: Status
    path: str
    """The subtask's file, relative to the project's root."""
    fields: Mapping[str, Any]
    """The file as it was written, with the fields that Pointsman does not know."""


class Subtask(_SubtaskFile):
    """One subtask file. Fields are parsed on first use, since routing loads every subtask and inspects few."""

    @property
    def key(self) -> str:
        return f"{self.feature}/{self.seq}"

    @property
    def title(self) -> str:
        return _text_of(self.fields, "title", "name", "description", "objective") or f"Subtask {self.seq}"

    @cached_property
    def depends_on(self) -> tuple[str, ...]:
        entries = _texts_of(self.fields, "depends_on", "dependsOn", "dependencies")
        parts = (part.strip() for entry in entries for part in entry.split(","))
        return tuple(dict.fromkeys(_dependency_seq(self.feature, part) for part in parts if part))

    @property
    def parallel(self) -> bool:
        return _normalize_word(self.fields.get("parallel")) in ("true", "yes")

    @property
    def deliverables(self) -> tuple[str, ...]:
        return _texts_of(self.fields, "deliverables")

    @property
    def acceptance_criteria(self) -> tuple[str, ...]:
        return _texts_of(self.fields, "acceptance_criteria", "exit_criteria")

    @property
    def context_files(self) -> tuple[str, ...]:
        return _texts_of(self.fields, "context_files") + _texts_of(self.fields, "reference_files")

    @property
    def changed_files(self) -> tuple[str, ...]:
        """What earlier attempts have changed."""
        return _texts_of(self.fields, "changed_files")

    @cached_property
    def files(self) -> list[str]:
        """The paths that the subtask says it will write."""
        return [path for deliverable in self.deliverables for path in deliverable_paths(deliverable)]


class _FeatureFolder(NamedTuple):
    slug: str
    name: str
    objective: str
    status: str
    subtasks: tuple[Subtask, ...]
    unreadable: tuple[str, ...]
    """What is wrong with each file that could not be understood."""
    fields: Mapping[str, Any] | None
    """task.json as it was written; None if it is missing or broken."""


class Feature(_FeatureFolder):
    @property
    def path(self) -> str:
        return f"{TASKS_FOLDER}/{self.slug}/task.json"

    @property
    def closed(self) -> bool:
        return self.status in ("completed", "archived")

    @property
    def live(self) -> bool:
        """Whether work is left in it."""
        return not self.closed and (bool(self.unreadable) or any(one.status != "completed" for one in self.subtasks))

    @cached_property
    def by_seq(self) -> dict[str, Subtask]:
        return {subtask.seq: subtask for subtask in self.subtasks}

    def having(self, status: Status) -> list[Subtask]:
        return [subtask for subtask in self.subtasks if subtask.status == status]

    def waits_for(self, subtask: Subtask) -> list[str]:
        """The subtask's direct dependencies that are not completed."""
        return [seq for seq in subtask.depends_on if seq not in self.by_seq or self.by_seq[seq].status != "completed"]

    @cached_property
    def ready(self) -> list[Subtask]:
        return [] if self.closed else [one for one in self.having("pending") if not self.waits_for(one)]

    @property
    def remaining(self) -> list[Subtask]:
        """The unfinished subtasks that no blocked one holds up, each after those that it depends on."""
        left: dict[str, Subtask] = {}
        waiting = [*self.having("in_progress"), *self.having("pending")]
        while free := [one for one in waiting if one.seq not in left and left.keys() >= set(self.waits_for(one))]:
            left |= {one.seq: one for one in free}
        return list(left.values())

    @cached_property
    def faults(self) -> list[str]:
        """Everything that keeps a subtask from ever being ready."""
        faults = list(self.unreadable)
        if not faults:
            faults += [
                f"{subtask.path} depends on {seq}, which does not exist"
                for subtask in self.subtasks
                for seq in subtask.depends_on
                if seq not in self.by_seq
            ]
        if cycle := _find_cycle({subtask.seq: subtask.depends_on for subtask in self.subtasks}):
            faults.append(f"{TASKS_FOLDER}/{self.slug} has a dependency cycle: {' -> '.join(cycle)}")
        return faults

    def subtask(self, seq: str | int) -> Subtask:
        if found := self.by_seq.get(as_seq(seq) or ""):
            return found
        hint = self.unreadable[0] if self.unreadable else f"it has {', '.join(list(self.by_seq)[:30]) or 'none'}"
        raise InputError(f"{self.slug} has no readable subtask {seq}; {hint}")


class Board(NamedTuple):
    """The features of a project, without those moved to `completed/`."""

    root: Path
    features: tuple[Feature, ...]

    def feature(self, slug: str) -> Feature:
        for feature in self.features:
            if feature.slug == slug:
                return feature
        hint = did_you_mean(slug, [feature.slug for feature in self.features])
        raise InputError(f'there is no feature "{slug}" in {self.root / TASKS_FOLDER}; {hint}')

    def select(self, slug: str | None) -> tuple[Feature, ...]:
        """The named feature, or all of them."""
        return self.features if slug is None else (self.feature(slug),)


def split_key(key: str, seq: str | None = None) -> tuple[str, str]:
    """The feature and the number in `feature/NN`. `seq` is the number if it was given separately."""
    feature, _, inline = key.partition("/")
    if not (number := inline or seq):
        raise InputError(f"name the subtask as feature/NN, such as {feature or 'login'}/01")
    return feature, number


def batch_of(subtasks: Iterable[Subtask]) -> list[Subtask]:
    """The subtasks that may run together: marked parallel, and no two writing to one file."""
    batch: list[Subtask] = []
    taken: list[str] = []
    for subtask in subtasks:
        if subtask.parallel and not overlap(subtask.files, taken):
            batch.append(subtask)
            taken += subtask.files
    return batch


def _find_cycle(dependencies: Mapping[str, Iterable[str]]) -> list[str] | None:
    from graphlib import CycleError, TopologicalSorter

    try:
        TopologicalSorter(dependencies).prepare()
    except CycleError as error:
        return list(error.args[1])
    return None


def as_seq(value: object) -> str | None:
    """The two-digit number in any way of naming a subtask: 3, "03", "auth-03", "subtask_03.json"."""
    found = _LAST_NUMBER.search(str(value).strip().lower()[-40:])
    return found[1].zfill(2 if found[1].isdigit() else 3) if found else None


def _normalize_word(value: object) -> str:
    return "".join(str(value).lower().replace("_", "").replace("-", "").split())


def _dependency_seq(slug: str, written: str) -> str:
    """The number of the subtask that is meant. Another feature's id is kept whole, so it is never taken for ours."""
    own = written.lower().removeprefix(slug.lower())
    prefix = re.sub(r"\d.*", "", own).strip(" #_/-")
    return (as_seq(own) if prefix in ("", "subtask", "task") or slug.lower().startswith(prefix) else None) or written


def _text_of(fields: Mapping[str, Any], *keys: str) -> str:
    return next((value.strip() for key in keys if isinstance(value := fields.get(key), str) and value.strip()), "")


def _texts_of(fields: Mapping[str, Any], *keys: str) -> tuple[str, ...]:
    value: object = next((fields[key] for key in keys if fields.get(key)), [])
    entries = value if isinstance(value, list) else [value]
    # Later versions of the format write a file as {"path": ..., "lines": ...}.
    return tuple(
        _text_of(entry, "path", "file", "id", "description") if isinstance(entry, dict) else str(entry)
        for entry in entries
        if entry is not None
    )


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
        name=_text_of(known, "name", "title") or slug,
        objective=_text_of(known, "objective", "description"),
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
    status = _STATUSES.get(_normalize_word(fields.get("status") or "pending"))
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
    word = _normalize_word(value)
    if word in ("archived", "cancelled", "canceled", "abandoned"):
        return "archived"
    status = _STATUSES.get(word)
    return status if status in ("completed", "blocked") else "active"
