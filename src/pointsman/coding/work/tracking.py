"""Keeps the status of subtasks in step with what their coders really do."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pointsman.coding.paths import overlap
from pointsman.coding.tasks import Subtask, changes
from pointsman.coding.tasks.model import TASKS_FOLDER
from pointsman.coding.work.completion import Attempt
from pointsman.core import events as ev

_WRITING_TOOLS = ("file_write", "file_edit")


@dataclass
class _Progress:
    subtask: Subtask
    attempt: Attempt
    files: list[str]
    """What it said it would write, and what it has asked to write since."""
    calls: dict[str, str | None] = field(default_factory=dict)
    """The key of each consequential call, and the file that it writes, if that is known."""


class Tracker:
    """Follows a run whose task ids are the numbers of `subtasks`."""

    def __init__(self, root: Path, subtasks: Sequence[Subtask]) -> None:
        self._root = root
        self._subtasks = {subtask.seq: subtask for subtask in subtasks}
        self._running: dict[str | None, _Progress] = {}
        self._approvals: dict[str, tuple[Attempt, str | None]] = {}

    def watch(self, event: ev.Event) -> None:
        progress = self._running.get(getattr(event, "task", None))
        match event:
            case ev.TaskStarted():
                subtask = self._subtasks[event.task]
                changes.start(subtask.feature, subtask.seq, root=self._root, resume=subtask.status == "in_progress")
                self._running[event.task] = _Progress(subtask, Attempt(self._root, subtask), list(subtask.files))
            case ev.ApprovalRequested() if progress:
                written = progress.calls[event.key] = self._written(event)
                # Coders that know the format try to mark their own subtask, which is no part of the work.
                if not _is_task_file(written):
                    self._approvals[event.id] = progress.attempt, written
            case ev.ApprovalDecided() if event.id in self._approvals:
                attempt, written = self._approvals.pop(event.id)
                if not event.approved:
                    attempt.denied(written=written)
            case ev.ToolFinished(is_error=False) if progress:
                calls = progress.calls
                progress.attempt.succeeded(written=calls.get(event.key), consequential=event.key in calls)
            case ev.TaskFinished(status="completed") if progress:
                summary = progress.attempt.summary(event.output or "")
                changes.complete(progress.subtask.feature, event.task, summary, root=self._root)
                del self._running[event.task]
            case ev.TaskFinished() if progress:
                self._release(event.task)

    def release_all(self) -> None:
        for seq in list(self._running):
            self._release(seq)

    def may_write(self, request: ev.ApprovalRequested) -> bool:
        """False for a task file, or one that another running subtask has. Any other becomes this one's."""
        progress, path = self._running.get(request.task), self._written(request)
        if progress is None or path is None:
            return True
        others = (other for other in self._running.values() if other is not progress)
        # The leading slash keeps "utils.py" in the root apart from "lib/utils.py".
        taken = (f"/{file.lstrip('/')}" for other in others for file in other.files)
        if _is_task_file(path) or overlap([f"/{path}"], taken):
            return False
        progress.files.append(path)
        return True

    def objection(self, seq: str, reply: str) -> str | None:
        return self._running[seq].attempt.objection(reply)

    def _written(self, request: ev.ApprovalRequested) -> str | None:
        if request.tool not in _WRITING_TOOLS:
            return None
        real = os.path.realpath(self._root / str(request.arguments["path"]))
        return Path(os.path.relpath(real, os.path.realpath(self._root))).as_posix()

    def _release(self, seq: str | None) -> None:
        subtask = self._running.pop(seq).subtask
        # Someone may have completed it by hand in the meantime.
        with suppress(changes.ClaimError):
            changes.release(subtask.feature, subtask.seq, root=self._root)


def _is_task_file(path: str | None) -> bool:
    return path is not None and path.casefold().startswith(f"{TASKS_FOLDER}/")
