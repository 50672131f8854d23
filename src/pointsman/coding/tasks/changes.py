"""Every write to a task folder. Each one holds the project's lock, reads afresh and replaces whole files."""

import json
import os
import re
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from typing import Any

from pointsman.coding.paths import TASKS_FOLDER, Root, project_root
from pointsman.coding.tasks.board import Feature, Subtask, read_board, read_feature
from pointsman.core.errors import InputError, PointsmanError
from pointsman.core.files import write_text

SUMMARY_LIMIT = 200
_NOTE_LIMIT = 2000
_MOST_NOTED_FILES = 100


class ClaimError(PointsmanError):
    """The subtask cannot be started now: it is taken, finished, blocked or waiting."""

    code = "SUBTASK_UNAVAILABLE"


def start(
    feature: str,
    seq: str | int | None = None,
    *,
    root: Root = None,
    agent: str = "pointsman",
    resume: bool = False,
    assume_done: Container[str] = (),
) -> Subtask:
    """Claims a ready subtask, or without `seq` the feature's first.

    `resume` also takes over one in progress. `assume_done` numbers the dependencies that need not be completed yet.
    """
    with _editing(root, feature) as (project, found):
        if found.closed:
            raise ClaimError(f"{feature} is {found.status}; set its status to active in {found.path} to go on")
        if seq is None and not found.ready:
            raise ClaimError(f"{feature} has no ready subtask; see `pointsman code tasks blocked`")
        subtask = found.ready[0] if seq is None else found.subtask(seq)
        if not (resume and subtask.status == "in_progress") and (obstacle := _obstacle(found, subtask, assume_done)):
            raise ClaimError(obstacle)
        return _update(project, subtask, status="in_progress", agent_id=agent, started_at=_now())


def complete(feature: str, seq: str | int, summary: str = "", *, root: Root = None) -> Subtask:
    """Marks a subtask completed, recounts its feature, and closes the feature after its last subtask."""
    if len(summary) > SUMMARY_LIMIT:
        raise InputError(f"the summary has {len(summary)} characters; shorten it to {SUMMARY_LIMIT}")
    with _editing(root, feature) as (project, found):
        subtask = found.subtask(seq)
        earlier = subtask.fields if subtask.status == "completed" else {}
        return _update(
            project,
            subtask,
            status="completed",
            completed_at=earlier.get("completed_at") or _now(),
            completion_summary=summary or earlier.get("completion_summary"),
        )


def release(feature: str, seq: str | int, *, root: Root = None) -> Subtask:
    """Returns a subtask that is in progress or blocked to pending."""
    with _editing(root, feature) as (project, found):
        subtask = found.subtask(seq)
        if subtask.status == "completed":
            raise ClaimError(f"{subtask.key} is completed; only a started or blocked subtask can be released")
        return _update(project, subtask, status="pending", agent_id=None, started_at=None)


def note_attempt(feature: str, seq: str, changed: Sequence[str], ending: str, *, root: Root = None) -> None:
    """Records for whoever takes over which files have been changed so far, and how the latest attempt ended."""
    with _editing(root, feature) as (project, found):
        subtask = found.subtask(seq)
        files = list(dict.fromkeys([*subtask.changed_files, *changed]))[:_MOST_NOTED_FILES]
        _update(project, subtask, changed_files=files, last_attempt=ending[:_NOTE_LIMIT])


def create(
    name: str,
    objective: str,
    subtasks: Sequence[Mapping[str, Any]],
    *,
    root: Root = None,
    context_files: Sequence[str] = (),
) -> Feature:
    """Writes a new feature under a free slug. Each subtask has a `title`; `depends_on` counts them from 1."""
    project = project_root(root)
    if not 0 < len(subtasks) < 100:
        raise InputError(f"a feature has 1 to 99 subtasks, not {len(subtasks)}")
    tasks = _inside(project, TASKS_FOLDER)
    with _locked(project):
        stem = "-".join(re.findall(r"[a-z0-9]+", name.lower()))[:50].strip("-") or "feature"
        slugs = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
        taken = ("completed", *os.listdir(tasks))
        slug = next(one for one in slugs if one not in taken and not (tasks / "completed" / one).exists())
        documents = {
            f"subtask_{number:02}.json": _new_subtask(slug, f"{number:02}", subtask, context_files)
            for number, subtask in enumerate(subtasks, 1)
        }
        documents["task.json"] = {
            "id": slug,
            "name": name[:100],
            "status": "active",
            "objective": objective[:200],
            "context_files": list(context_files),
            "exit_criteria": ["Every subtask is completed"],
            "subtask_count": len(subtasks),
            "completed_count": 0,
            "created_at": _now(),
            "completed_at": None,
        }
        _publish(tasks / slug, documents)
        return read_feature(project, slug)


def _obstacle(feature: Feature, subtask: Subtask, assume_done: Container[str]) -> str | None:
    if subtask.status == "in_progress":
        owner = subtask.fields.get("agent_id")
        return f"{subtask.key} is already in progress" + (f" with {owner}" if owner else "")
    if subtask.status != "pending":
        return f"{subtask.key} is {subtask.status}"
    waiting = [seq for seq in feature.waits_for(subtask) if seq not in assume_done]
    return f"{subtask.key} waits for {', '.join(waiting)}" if waiting else None


def lock_feature(feature: str, *, root: Root = None) -> AbstractContextManager[None]:
    """Marks this process as the one working through a feature, until the block ends or the process dies.

    A file that says `in_progress` cannot tell a crashed run, which should be resumed, from a live one.
    """
    return _locked(project_root(root), f".{feature}.lock", 0, f"another process is working on {feature}")


def _new_subtask(slug: str, seq: str, given: Mapping[str, Any], context_files: Sequence[str]) -> dict[str, Any]:
    return {
        "id": f"{slug}-{seq}",
        "seq": seq,
        "title": given["title"][:100],
        **{key: given[key] for key in ("description", "role", "priority") if given.get(key)},
        "status": "pending",
        "depends_on": [f"{number:02}" for number in given.get("depends_on", ())],
        "parallel": bool(given.get("parallel")),
        "context_files": list(context_files),
        "acceptance_criteria": list(given.get("acceptance_criteria", ())),
        "deliverables": list(given.get("deliverables", ())),
        **dict.fromkeys(("agent_id", "started_at", "completed_at", "completion_summary")),
    }


def _publish(folder: Path, documents: Mapping[str, Mapping[str, Any]]) -> None:
    """Makes the folder appear whole. It is drafted beside the tasks folder, where no tool looks for features."""
    from tempfile import TemporaryDirectory

    try:
        with TemporaryDirectory(dir=folder.parent.parent) as scratch:
            draft = Path(scratch, folder.name)
            draft.mkdir()
            for name, document in documents.items():
                _write(draft / name, document)
            draft.rename(folder)
    except OSError as error:
        raise InputError(f"cannot write {folder}: {error.strerror}") from None


@contextmanager
def _editing(root: Root, slug: str) -> Iterator[tuple[Path, Feature]]:
    project = project_root(root)
    if os.path.basename(slug) != slug or slug[:1] in ("", ".") or not os.path.isdir(project / TASKS_FOLDER / slug):
        read_board(project, open_only=True).feature(slug)  # raises, with the nearest name
    with _locked(project):
        yield project, read_feature(project, slug)


@contextmanager
def _locked(
    project: Path, name: str = ".lock", seconds: float = 30, busy: str = "another process is writing task files"
) -> Iterator[None]:
    from filelock import FileLock, Timeout  # slow to import, and only writes need it

    lock = FileLock(_inside(project, f"{TASKS_FOLDER}/{name}"))
    try:
        lock.acquire(timeout=seconds, poll_interval=0.005)
    except Timeout:
        raise ClaimError(f"{busy}; try again when it has ended") from None
    except OSError as error:
        raise InputError(f"cannot lock {lock.lock_file}: {error.strerror}") from None
    try:
        yield
    finally:
        lock.release()


def _update(project: Path, subtask: Subtask, **fields: object) -> Subtask:
    outdated = ("changed_files", "last_attempt") if fields.get("status") == "completed" else ()
    kept = {name: value for name, value in subtask.fields.items() if name not in outdated}
    _write(_inside(project, subtask.path), {**kept, **fields})
    feature = read_feature(project, subtask.feature)
    if feature.fields is not None and not feature.unreadable:
        done = len(feature.having("completed"))
        updated = {**feature.fields, "completed_count": done}
        promised = feature.fields.get("subtask_count")
        # A planner may still be writing the subtasks that task.json promises.
        if not feature.closed and not feature.live and not (isinstance(promised, int) and promised > done):
            updated |= {"status": "completed", "completed_at": _now()}
        if updated != feature.fields:
            _write(_inside(project, feature.path), updated)
    return feature.by_seq[subtask.seq]


def _inside(project: Path, path: str) -> Path:
    """The path, unless a link that came with the repository leads it out of the project."""
    if not Path(os.path.realpath(project / path)).is_relative_to(os.path.realpath(project)):
        raise InputError(f"{path} links to a place outside {project}; replace the link with the real thing")
    return project / path


def _write(path: Path, document: Mapping[str, Any]) -> None:
    # A lone surrogate cannot be UTF-8; its backslash form is the JSON escape that it came from.
    text = json.dumps(document, indent=2, ensure_ascii=False).encode(errors="backslashreplace").decode()
    write_text(path, text + "\n")


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
