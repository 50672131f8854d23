"""Updates each subtask's status from a run's events, and checks that a coder did the work that it reports."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pointsman.coding.context.kinds import TOOL_FOLDERS
from pointsman.coding.paths import TASKS_FOLDER, is_file, overlap
from pointsman.coding.tasks import changes
from pointsman.coding.tasks.board import Subtask
from pointsman.coding.tasks.changes import SUMMARY_LIMIT
from pointsman.coding.work.prompts import GAVE_UP, NOTHING_TO_DO
from pointsman.core import events as ev
from pointsman.tools.walk import walk_files

_WRITING_TOOLS = ("file_write", "file_edit")
# "Blocked users can no longer sign in" is a summary, so in lower case the word needs its colon.
_GIVES_UP = (
    rf"(?m)^[\s*#_>-]{{0,9}}(?:{GAVE_UP}\b|(?i:{GAVE_UP})[*_ ]{{0,3}}:)"
    r"|\bI(?: am| was|'m)? (?:cannot|can't|could not|couldn't|unable to|not able to) (?:finish|complete)\b"
)
_HOW_TO_GO_ON = (
    f'Do what is left. If the work is complete as it is, start your reply with "{NOTHING_TO_DO}:" and say why; '
    f'if it cannot be done, with "{GAVE_UP}:"'
)


def gives_up(reply: str) -> bool:
    return re.search(_GIVES_UP, reply) is not None


class _RunningSubtask:
    """One coder's work on one subtask.

    Deliverables are evidence, not a checklist: real ones are phrases, a planner's guesses, files to delete, and files
    that turn out to need no change. So a warning costs one reminder, and only a plain lack of work fails the subtask.
    """

    def __init__(self, root: Path, subtask: Subtask) -> None:
        self.subtask = subtask
        self.files = list(subtask.files)
        """What it said it would write, and what it has asked to write since."""
        self.calls: dict[str, str | None] = {}
        """The key of each consequential call, and the file that it writes, if that is known."""
        self._root = root
        self._deliverables = [path.lstrip("/") for path in subtask.files if is_file(path) and "*" not in path]
        self._before = self._versions()
        self._used_tools = self._wrote = self._reminded = False
        self._gave_up: str | None = None
        self._denied_writes: set[str] = set()
        self._denied_other = False

    def succeeded(self, call: str) -> None:
        """Notes that the tool call with this key worked."""
        self._used_tools = True
        if call in self.calls:
            self._gave_up = None
        if written := self.calls.get(call):
            self._wrote = True
            self._denied_writes.discard(written)

    def denied(self, *, written: str | None) -> None:
        if written:
            self._denied_writes.add(written)
        else:
            self._denied_other = True

    def validate(self, reply: str) -> str | None:
        """Why the subtask is not finished, in words for the coder and, if it stays so, for the user."""
        # Asked again, a coder that gave up may just say what is wanted. It has to act first.
        self._gave_up = reply if gives_up(reply) else self._gave_up
        if self._gave_up:
            return f"the subtask is not finished: {self._gave_up[:300]}"
        if self._denied_writes:
            return f"the subtask is not finished, since writing {', '.join(sorted(self._denied_writes))} was denied"
        changed, missing = self._changed(), self._missing()
        if self._denied_other and not changed:
            return "the subtask is not finished, since a call that it needed was denied"
        explained = NOTHING_TO_DO in reply[:40].upper()
        if not changed and self._deliverables:
            nothing_there = missing == self._deliverables
            believable = (self._used_tools and explained) if nothing_there else (self._used_tools or explained)
            if not believable:
                return f"no file was changed; the deliverables are {', '.join(self._deliverables)}. {_HOW_TO_GO_ON}"
        if self._reminded or explained or not (warning := self._warning(changed, missing)):
            return None
        self._reminded = True
        return f"{warning}. {_HOW_TO_GO_ON}"

    def summary(self, reply: str) -> str:
        """The coder's final reply, after any warning that remains, so that the task folder does not hide it."""
        warning = self._warning(self._changed(), self._missing())
        return " ".join((f"({warning[: SUMMARY_LIMIT // 2]}) {reply}" if warning else reply).split())[:SUMMARY_LIMIT]

    def _warning(self, changed: bool, missing: list[str]) -> str | None:
        if missing:
            return f"not written: {', '.join(missing)}"
        if self._denied_other:
            return "a call was denied"
        return None if changed else "no file was seen to change"

    def _changed(self) -> bool:
        # A command may have written or deleted a deliverable.
        return self._wrote or self._versions() != self._before

    def _versions(self) -> list[tuple[int, int] | None]:
        def version(path: str) -> tuple[int, int] | None:
            try:
                stat = os.stat(self._root / path)
            except (OSError, ValueError):
                return None
            return stat.st_mtime_ns, stat.st_size

        return [version(path) for path in self._deliverables]

    def _missing(self) -> list[str]:
        """Deliverables that never existed. A phrase may give only the end of a path, or "README" for README.md."""
        versions = zip(self._deliverables, self._before, self._versions(), strict=True)
        missing = [path for path, before, now in versions if not (before or now)]
        for file in walk_files(self._root, skip=TOOL_FOLDERS) if missing else ():
            whole = f"/{file.casefold()}"
            names = (whole, os.path.splitext(whole)[0])
            missing = [path for path in missing if not any(name.endswith(f"/{path.casefold()}") for name in names)]
        return missing


class Tracker:
    """Follows a run whose task ids are the numbers of `subtasks`."""

    def __init__(self, root: Path, subtasks: Sequence[Subtask]) -> None:
        self._root = root
        self._subtasks = {subtask.seq: subtask for subtask in subtasks}
        self._running: dict[str | None, _RunningSubtask] = {}
        self._approvals: dict[str, tuple[_RunningSubtask, str | None]] = {}

    def watch(self, event: ev.Event) -> None:
        running = self._running.get(getattr(event, "task", None))
        match event:
            case ev.TaskStarted():
                subtask = self._subtasks[event.task]
                changes.start(subtask.feature, subtask.seq, root=self._root, resume=subtask.status == "in_progress")
                self._running[event.task] = _RunningSubtask(self._root, subtask)
            case ev.ApprovalRequested() if running:
                written = running.calls[event.key] = self._written(event)
                # Coders that know the format try to mark their own subtask, which is no part of the work.
                if not _is_task_file(written):
                    self._approvals[event.id] = running, written
            case ev.ApprovalDecided() if event.id in self._approvals:
                asker, written = self._approvals.pop(event.id)
                if not event.approved:
                    asker.denied(written=written)
            case ev.ToolFinished(is_error=False) if running:
                running.succeeded(event.key)
            case ev.TaskFinished(status="completed") if running:
                summary = running.summary(event.output or "")
                changes.complete(running.subtask.feature, event.task, summary, root=self._root)
                del self._running[event.task]
            case ev.TaskFinished() if running:
                self._release(event.task)

    def release_all(self) -> None:
        for seq in list(self._running):
            self._release(seq)

    def may_write(self, request: ev.ApprovalRequested) -> bool:
        """False for a task file, or one that another running subtask has. Any other becomes this one's."""
        running, path = self._running.get(request.task), self._written(request)
        if running is None or path is None:
            return True
        others = (other for other in self._running.values() if other is not running)
        # The leading slash keeps "utils.py" in the root apart from "lib/utils.py".
        taken = (f"/{file.lstrip('/')}" for other in others for file in other.files)
        if _is_task_file(path) or overlap([f"/{path}"], taken):
            return False
        running.files.append(path)
        return True

    def validate(self, seq: str, reply: str) -> str | None:
        return self._running[seq].validate(reply)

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
