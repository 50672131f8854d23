"""A snapshot of a project's task folders, and what follows from it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from pointsman.coding.paths import delivered_paths, overlap
from pointsman.coding.tasks.fields import as_seq, dependency, letters, text_of, texts_of
from pointsman.core.errors import InputError, did_you_mean

TASKS_FOLDER = ".tmp/tasks"
Status = Literal["pending", "in_progress", "completed", "blocked"]


@dataclass(frozen=True)
class Subtask:
    """Values are worked out when they are asked for: routing reads every subtask of a project, and looks into few."""

    feature: str
    seq: str
    status: Status
    path: str
    """The subtask's file, relative to the project's root."""
    fields: Mapping[str, Any]
    """The file as it was written, with the fields that Pointsman does not know."""

    @property
    def key(self) -> str:
        return f"{self.feature}/{self.seq}"

    @property
    def title(self) -> str:
        return text_of(self.fields, "title", "name", "description", "objective") or f"Subtask {self.seq}"

    @cached_property
    def depends_on(self) -> tuple[str, ...]:
        entries = texts_of(self.fields, "depends_on", "dependsOn", "dependencies")
        parts = (part.strip() for entry in entries for part in entry.split(","))
        return tuple(dict.fromkeys(dependency(self.feature, part) for part in parts if part))

    @property
    def parallel(self) -> bool:
        return letters(self.fields.get("parallel")) in ("true", "yes")

    @property
    def deliverables(self) -> tuple[str, ...]:
        return texts_of(self.fields, "deliverables")

    @property
    def acceptance_criteria(self) -> tuple[str, ...]:
        return texts_of(self.fields, "acceptance_criteria", "exit_criteria")

    @property
    def context_files(self) -> tuple[str, ...]:
        return texts_of(self.fields, "context_files") + texts_of(self.fields, "reference_files")

    @cached_property
    def files(self) -> list[str]:
        """The paths that the subtask says it will write."""
        return [path for deliverable in self.deliverables for path in delivered_paths(deliverable)]


@dataclass(frozen=True)
class Feature:
    slug: str
    name: str
    objective: str
    status: str
    subtasks: tuple[Subtask, ...]
    unreadable: tuple[str, ...]
    """What is wrong with each file that could not be understood."""
    fields: Mapping[str, Any] | None
    """task.json as it was written; None if it is missing or broken."""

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
        if cycle := find_cycle({subtask.seq: subtask.depends_on for subtask in self.subtasks}):
            faults.append(f"{TASKS_FOLDER}/{self.slug} has a dependency cycle: {' -> '.join(cycle)}")
        return faults

    def subtask(self, seq: str | int) -> Subtask:
        if found := self.by_seq.get(as_seq(seq) or ""):
            return found
        hint = self.unreadable[0] if self.unreadable else f"it has {', '.join(list(self.by_seq)[:30]) or 'none'}"
        raise InputError(f"{self.slug} has no readable subtask {seq}; {hint}")


@dataclass(frozen=True)
class Board:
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


def batch_of(subtasks: Iterable[Subtask]) -> list[Subtask]:
    """The subtasks that may run together: marked parallel, and no two writing to one file."""
    batch: list[Subtask] = []
    taken: list[str] = []
    for subtask in subtasks:
        if subtask.parallel and not overlap(subtask.files, taken):
            batch.append(subtask)
            taken += subtask.files
    return batch


def find_cycle(dependencies: Mapping[str, Iterable[str]]) -> list[str] | None:
    from graphlib import CycleError, TopologicalSorter

    try:
        TopologicalSorter(dependencies).prepare()
    except CycleError as error:
        return list(error.args[1])
    return None
