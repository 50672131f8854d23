"""Follows a run's events to judge each coder's work, run the check, and keep the subtasks' files up to date."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from pointsman.coding.paths import overlap
from pointsman.coding.tasks import changes
from pointsman.coding.tasks.board import Subtask
from pointsman.coding.work.attempt import READING_TOOLS, Attempt, is_task_file
from pointsman.coding.work.check import Check
from pointsman.coding.work.weakening import WeakeningGuard
from pointsman.core import events as ev
from pointsman.core.threads import invoke

_INTERRUPTED = "it was interrupted"
# Stands for the last reply of a coder that ran out of turns, went round in circles or fell silent.
NO_LAST_REPLY = "The coder gave no summary, but its edits make the check pass."
# Only a check that failed before can show that a coder that never said so has finished.
_NOT_PROVEN = "the check passes, as it did before\n\nDo what is left, and end with one sentence on what you changed."


class DirectTracker:
    """Follows the one coder of a direct change."""

    def __init__(
        self, root: Path, request: str, check: Check | None, earlier: Sequence[ev.StoredEvent] = (), *, has_read: bool
    ) -> None:
        self._check = check
        guard = WeakeningGuard(check, request) if check else None
        self.attempt = Attempt(root, guard=guard, has_read=has_read, must_change=bool(check and check.failure_before))
        self.attempt.recall(earlier)

    def watch(self, event: ev.Event) -> None:
        if isinstance(event, ev.ToolStarted):
            self.attempt.started(event)
        elif isinstance(event, ev.ToolFinished):
            self.attempt.finished(event)

    async def approve(self, on_approval: Any, request: ev.ApprovalRequested) -> Any:
        return await _decided(self.attempt, on_approval, request)

    async def validate(self, reply: str) -> str | None:
        if (fault := self.attempt.fault(reply)) or self._check is None:
            return fault
        if failure := await self._check.run():
            return self.attempt.check_failed(self._check.fault(failure))
        return _NOT_PROVEN if reply == NO_LAST_REPLY and not self._check.failure_before else None


class SubtaskTracker:
    """Follows a run whose task ids are the numbers of `subtasks`.

    With a check, coders read side by side but take turns from their first edit to their last check, so that a check
    sees one subtask's new work and no other's.
    """

    def __init__(
        self,
        root: Path,
        request: str,
        subtasks: Sequence[Subtask],
        dependencies: Mapping[str, Sequence[str]],
        check: Check | None,
        warn: Callable[[str], None],
    ) -> None:
        self._warn = warn
        self._request = request
        self._dependencies = dependencies
        self._root = root
        self._check = check
        self._subtasks = {subtask.seq: subtask for subtask in subtasks}
        self._unfinished = set(self._subtasks)
        self._running: dict[str, Attempt] = {}
        self._files: dict[str, list[str]] = {}
        """What each running subtask said it would write, and what it has asked to write since."""
        self._turn: str | None = None
        self._turn_ended = asyncio.Event()
        self._passes = check is None or check.failure_before is None
        """Whether the check passed on the work accepted so far."""
        self._unchecked: dict[str, tuple[Attempt, str]] = {}
        """The subtasks, with their summaries, to complete once the check passes, which may take the later ones."""

    def watch(self, event: ev.Event) -> None:
        seq = getattr(event, "task", None) or ""
        attempt = self._running.get(seq)
        match event:
            case ev.TaskStarted():
                subtask = self._subtasks[seq]
                resume = subtask.status == "in_progress"
                changes.start(subtask.feature, seq, root=self._root, resume=resume, assume_done=self._unchecked)
                asked = f"{subtask.title}\n{self._request}"
                guard = WeakeningGuard(self._check, asked, subtask.files) if self._check else None
                self._running[seq] = Attempt(self._root, subtask.files, guard=guard, taken_over=subtask.changed_files)
                self._files[seq] = list(subtask.files)
            case ev.ToolStarted() if attempt:
                attempt.started(event)
            case ev.ToolFinished() if attempt:
                attempt.finished(event)
                if not event.is_error and event.tool not in READING_TOOLS:
                    self._leave_note(seq, attempt.edits.changed(by_commands=False), _INTERRUPTED)
            case ev.TaskFinished():
                self._unfinished.discard(seq)
                if attempt:
                    self._finish(event, attempt)

    async def approve(self, on_approval: Any, request: ev.ApprovalRequested) -> Any:
        seq = request.task or ""
        attempt = self._running[seq]
        await self._take_turn(seq)
        if path := attempt.written_by(request):
            # The leading slash keeps "utils.py" in the root apart from "lib/utils.py".
            taken = (f"/{file.lstrip('/')}" for other, files in self._files.items() if other != seq for file in files)
            if is_task_file(path) or overlap([f"/{path}"], taken):
                attempt.denied(request)
                return "task files are kept up for you" if is_task_file(path) else "another subtask has that file"
            self._files[seq].append(path)
        return await _decided(attempt, on_approval, request)

    async def validate(self, seq: str, reply: str) -> str | None:
        if (fault := self._running[seq].fault(reply)) or self._check is None:
            return fault
        await self._take_turn(seq)
        if (failure := await self._check.run()) is None:
            if reply == NO_LAST_REPLY and self._passes:
                return _NOT_PROVEN
            self._passes = True
        elif self._passes or self._unfinished == {seq} or reply == NO_LAST_REPLY:
            return self._running[seq].check_failed(self._check.fault(failure))
        return None

    def release_all(self) -> None:
        for seq, attempt in list(self._running.items()):
            self._keep_copies(seq, attempt)
            self._release(seq, attempt.changed_files(), _INTERRUPTED)
        for seq, (attempt, _) in self._unchecked.items():
            self._keep_copies(seq, attempt)
            self._release(seq, (), "its coder finished, but the check did not pass")

    def _finish(self, event: ev.TaskFinished, attempt: Attempt) -> None:
        seq = event.task
        if event.status == "completed":
            self._unchecked[seq] = attempt, attempt.summary(event.output or "")
            del self._running[seq]
            for done in list(self._unchecked) if self._passes else ():
                changes.complete(self._subtasks[done].feature, done, self._unchecked.pop(done)[1], root=self._root)
        else:
            subtask = self._subtasks[seq]
            ending = event.error.message if event.error else _INTERRUPTED
            if attempt.refusal_note:
                self._warn(attempt.refusal_note)
            # What a failed subtask wrote would fail the checks of those that are waiting for their turn.
            if event.status == "failed" and self._turn == seq and self._others_go_on(seq):
                if copies := attempt.edits.undo(f"{subtask.feature}-{seq}"):
                    self._warn(f"Note: {subtask.key} failed, so its edits were undone. Copies are in {copies}")
                    ending = f"its edits were undone, because {ending}"
                if kept := attempt.edits.changed(by_commands=False):
                    self._warn(f"Note: {subtask.key} failed. Not undone, as you may have saved it: {', '.join(kept)}")
                    # What had to stay is no fault of the others.
                    self._passes = False
            else:
                self._keep_copies(seq, attempt)
            self._release(seq, attempt.changed_files(), ending)
        del self._files[seq]
        if self._turn == seq:
            self._turn = None
            self._turn_ended.set()

    def _keep_copies(self, seq: str, attempt: Attempt) -> None:
        if note := attempt.edits.keep_copies(f"{self._subtasks[seq].feature}-{seq}"):
            self._warn(note)

    def _others_go_on(self, failed: str) -> bool:
        held_up = {failed}
        for seq, needs in self._dependencies.items():
            if held_up.intersection(needs):
                held_up.add(seq)
        return bool(self._unfinished - held_up)

    async def _take_turn(self, seq: str) -> None:
        while self._check and self._turn not in (None, seq):
            self._turn_ended.clear()
            await self._turn_ended.wait()
        self._turn = seq if self._check else None

    def _leave_note(self, seq: str, changed: Sequence[str], ending: str) -> None:
        changes.note_attempt(self._subtasks[seq].feature, seq, changed, ending, root=self._root)

    def _release(self, seq: str, changed: Sequence[str], ending: str) -> None:
        self._running.pop(seq, None)
        # Someone may have completed it by hand in the meantime.
        with suppress(changes.ClaimError):
            changes.release(self._subtasks[seq].feature, seq, root=self._root)
            if changed or ending != _INTERRUPTED:
                self._leave_note(seq, changed, ending)


async def _decided(attempt: Attempt, on_approval: Any, request: ev.ApprovalRequested) -> Any:
    if objection := attempt.objection(request):
        return objection
    answer = await invoke(on_approval, request) if on_approval else None
    if answer not in (True, None):
        attempt.denied(request)
    return answer
