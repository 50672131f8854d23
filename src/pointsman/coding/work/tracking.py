"""Keeps the status of subtasks in step with what their coders really do."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pointsman.coding.paths import overlap
from pointsman.coding.tasks import Subtask, changes
from pointsman.coding.tasks.model import TASKS_FOLDER
from pointsman.coding.work.briefs import GAVE_UP, NOTHING_TO_DO
from pointsman.core import events as ev

_WRITING_TOOLS = ("file_write", "file_edit")


@dataclass
class _Progress:
    subtask: Subtask
    files: list[str]
    """What it said it would write, and what it has asked to write since."""
    calls: set[str] = field(default_factory=set)
    changed: bool = False
    refused: bool = False
    reminded: bool = False


class Tracker:
    """Follows a run whose task ids are the numbers of `subtasks`."""

    def __init__(self, root: Path, subtasks: Sequence[Subtask]) -> None:
        self._root = root
        self._subtasks = {subtask.seq: subtask for subtask in subtasks}
        self._running: dict[str | None, _Progress] = {}
        self._approvals: dict[str, _Progress] = {}

    def watch(self, event: ev.Event) -> None:
        progress = self._running.get(getattr(event, "task", None))
        match event:
            case ev.TaskStarted():
                subtask = self._subtasks[event.task]
                changes.start(subtask.feature, subtask.seq, root=self._root, resume=subtask.status == "in_progress")
                self._running[event.task] = _Progress(subtask, list(subtask.files))
            case ev.ApprovalRequested() if progress:
                self._approvals[event.id] = progress
            case ev.ApprovalDecided() if event.id in self._approvals:
                self._approvals.pop(event.id).refused |= not event.approved
            case ev.ToolStarted(consequential=True) if progress:
                progress.calls.add(event.key)
            case ev.ToolFinished(is_error=False) if progress and event.key in progress.calls:
                progress.changed = True
            case ev.TaskFinished(status="completed") if progress:
                summary = " ".join((event.output or "").split())[: changes.SUMMARY_LIMIT]
                changes.complete(progress.subtask.feature, event.task, summary, root=self._root)
                del self._running[event.task]
            case ev.TaskFinished() if progress:
                self._release(event.task)

    def release_all(self) -> None:
        for seq in list(self._running):
            self._release(seq)

    def may_write(self, request: ev.ApprovalRequested) -> bool:
        """False for a task file, or one that another running subtask has. Any other becomes this one's."""
        progress = self._running.get(request.task)
        if progress is None or request.tool not in _WRITING_TOOLS:
            return True
        real = os.path.realpath(self._root / str(request.arguments["path"]))
        # The leading slash keeps "utils.py" in the root apart from "lib/utils.py".
        path = "/" + Path(os.path.relpath(real, os.path.realpath(self._root))).as_posix()
        if path.startswith(f"/{TASKS_FOLDER}/"):
            return False
        others = (other for other in self._running.values() if other is not progress)
        if any(overlap([path], ("/" + file.lstrip("/") for file in other.files)) for other in others):
            return False
        progress.files.append(path)
        return True

    def objection(self, seq: str, reply: str) -> str | None:
        """Why the coder's last word does not finish the subtask. A model's say-so alone is not enough."""
        progress = self._running[seq]
        opening = reply.lstrip("*#_ \n").upper()
        if opening.startswith(GAVE_UP):
            return f"the subtask is not finished: {reply[:300]}"
        if progress.refused:
            return "the subtask is not finished, since a call that it needed was denied"
        promised = [path for path in progress.subtask.files if "*" not in path]
        missing = [path for path in promised if not os.path.lexists(self._root / path)]
        if not progress.changed and promised and (missing == promised or not opening.startswith(NOTHING_TO_DO)):
            return f"no file was changed; the deliverables are {', '.join(promised)}"
        # A deliverable can be a planner's guess, or a file to delete, so one reminder has to do.
        if missing and not progress.reminded:
            progress.reminded = True
            return f"these deliverables do not exist: {', '.join(missing)}. Write them, or say why they are not needed"
        return None

    def _release(self, seq: str | None) -> None:
        subtask = self._running.pop(seq).subtask
        # Someone may have completed it by hand in the meantime.
        with suppress(changes.ClaimError):
            changes.release(subtask.feature, subtask.seq, root=self._root)
