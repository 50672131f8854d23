"""Judges one coder's work by what it did, as the run's events show it, and not by what it says."""

import os
import re
from collections.abc import Sequence
from math import inf
from pathlib import Path

from pointsman.coding.context.kinds import TOOL_FOLDERS
from pointsman.coding.paths import TASKS_FOLDER, is_file
from pointsman.coding.tasks.changes import SUMMARY_LIMIT
from pointsman.coding.work.edits import Edits
from pointsman.coding.work.prompts import GAVE_UP, NOTHING_TO_DO
from pointsman.coding.work.weakening import WeakeningGuard
from pointsman.core import events as ev
from pointsman.tools.contract import ToolError
from pointsman.tools.files import apply_edit
from pointsman.tools.walk import walk_files

READING_TOOLS = ("file_read", "grep", "glob")
_WRITING_TOOLS = ("file_write", "file_edit")
_FILE_CLOCK_LAG = 0.01
_GIVES_UP = (
    # "Blocked users can no longer sign in" is a summary, so in lower case the word needs its colon.
    rf"(?m)^[\s*#_>-]{{0,9}}(?:{GAVE_UP}\b|(?i:{GAVE_UP})[*_ ]{{0,3}}:)"
    r"|\bI(?: am| was|'m)? (?:cannot|can't|could not|couldn't|unable to|not able to) (?:finish|complete|fix)\b"
)
_ADMITS_FAILURE = (
    r"(?i)(?<!no )\b(?:tests?|test_\w+|build|check|suite)\b[^.,;\n]{0,30}"
    r"\bstill (?:fail|red|broken|do(?:es)?(?: not|n't))"
    r"|\b(?:[1-9]\d*|one|two|three|some|several) (?:\w+ )?tests? (?:(?:is|are) failing|fails?)\b(?! (?:before|without))"
)
_NEEDS_NO_CHANGE = (
    rf"(?i)^\W*{NOTHING_TO_DO}|\bnothing to (?:add|change|do|fix)\b|\bno changes? (?:\w+ )?(?:needed|necessary)"
)
# These exit with 1 to say "not found" or "different", which is no failure of the work. Nor does an echo end one.
_LOOKS_ONLY = (
    r"(?:cd \S+ *(?:&&|;) *)?(?:grep|rg|find|ls|cat|head|tail|sed -n|diff|which|git|wc)\b|(?:echo|pwd)\b[^;&|>\n]*$"
)
_ACT = "Code in a reply changes no file. Your next reply must be a tool call, with no other text"
_CHANGE_THE_CODE = "Change the code instead; tests are changed only if the request says so"
_HOW_TO_ALLOW = 'To allow that, say "update the tests" in the request.'
_EDIT_INSTEAD = "To change a part, use file_edit. If the rest is meant to go, make this call again"
_NO_CHANGE = "no file was changed"
_NO_EDIT = "nothing has been edited yet"
_WEAKENED = r"the change to (.+?) (?:skips|alters|removes) "
_SHORT_FILE = 200
_HOW_TO_GO_ON = (
    f'Do what is left, with your tools. If the work is complete as it is, start your reply with "{NOTHING_TO_DO}:" '
    f'and say why; if it cannot be done, with "{GAVE_UP}:"'
)


def gives_up(reply: str) -> bool:
    return re.search(_GIVES_UP, reply) is not None


def is_task_file(path: str | None) -> bool:
    return path is not None and path.casefold().startswith(f"{TASKS_FOLDER}/")


class Attempt:
    """One coder's work on one change. A `guard` says that a check follows, which then speaks for the tests.

    Deliverables are evidence, not a checklist: real ones are phrases, a planner's guesses, files to delete, and files
    that turn out to need no change. So a missing one costs a reminder, and only a plain lack of work is a failure.
    """

    def __init__(
        self,
        root: Path,
        files: Sequence[str] = (),
        *,
        guard: WeakeningGuard | None = None,
        taken_over: Sequence[str] = (),
        has_read: bool = False,
        must_change: bool = False,
    ) -> None:
        """`has_read`: its prompt quotes the code. `must_change`: a failing check proves that there is work to do."""
        self._taken_over = taken_over
        self._root = root
        self._guard = guard
        self._checked = guard is not None
        self._must_change = must_change
        self._deliverables = [path.lstrip("/") for path in files if is_file(path) and "*" not in path]
        self._existed = {path for path in self._deliverables if os.path.exists(root / path)}
        self._requests: dict[str, ev.ToolStarted] = {}
        self.edits = Edits(root)
        self._changed_earlier: list[str] = []
        self._has_read = has_read
        self._reminded = self._denied_other = self._is_idle = False
        self._denied_writes: set[str] = set()
        self._warned_of_loss: set[str] = set()
        self._failed_command: str | None = None
        self._unfinished: str | None = None
        self.refusal_note: str | None = None
        """For the user, if the work fails: the guard may have misread what was asked for."""

    def written_by(self, request: ev.ApprovalRequested | ev.ToolStarted) -> str | None:
        """The file that a call writes, if that is known."""
        if request.tool not in _WRITING_TOOLS:
            return None
        return self.edits.real_path(str(request.arguments["path"]))

    def recall(self, events: Sequence[ev.StoredEvent]) -> None:
        """Takes in what the coder did before its run was resumed."""
        self._has_read |= any(isinstance(event, ev.ToolFinished) and not event.is_error for event in events)
        # Calls whose edits had been taken back by the time of a verdict are no work.
        idle = [at for at, event in enumerate(events) if _verdict(event).startswith((_NO_CHANGE, _NO_EDIT))]
        events = events[max(idle, default=0) :]
        refused = {event.key for event in events if isinstance(event, ev.ToolFinished) and event.is_error}
        calls = [event for event in events if isinstance(event, ev.ToolStarted) and event.tool not in READING_TOOLS]
        self._changed_earlier = [path for call in calls if call.key not in refused and (path := self.written_by(call))]
        if commands := [call for call in calls if call.tool not in _WRITING_TOOLS]:
            self._changed_earlier += self.edits.modified_since(commands[0].at - _FILE_CLOCK_LAG)
        self._requests = {call.key: call for call in calls}
        asked = {event.id: event for event in events if isinstance(event, ev.ApprovalRequested)}
        for event in events:
            if isinstance(event, ev.ToolFinished):
                self.finished(event)
            elif isinstance(event, ev.ApprovalDecided) and not (event.approved or _is_objection(event.reason)):
                self.denied(asked[event.id])

    def test_in_doubt(self, events: Sequence[ev.StoredEvent]) -> str | None:
        """A test that is still as a command left it before the run was resumed. The record lacks its earlier text."""
        if self._guard is None:
            return None
        for event in [event for event in events if _verdict(event)][-1:]:
            if (found := re.match(_WEAKENED, _verdict(event))) and found[1] not in self.edits.modified_since(event.at):
                return found[1]
        ends = {event.key: event.at for event in events if isinstance(event, ev.ToolFinished)}
        spans = [
            (event.at - _FILE_CLOCK_LAG, ends.get(event.key, inf))
            for event in events
            if isinstance(event, ev.ToolStarted) and event.tool not in (*READING_TOOLS, *_WRITING_TOOLS)
        ]
        for path in filter(self._guard.is_failing, self.edits.modified_since(spans[0][0]) if spans else ()):
            if any(start <= os.path.getmtime(self._root / path) <= end for start, end in spans):
                return path
        named = re.findall(r"[\w./-]+", " ".join(_command(one) for one in events if isinstance(one, ev.ToolStarted)))
        there = {os.path.basename(path) for path in walk_files(self._root, skip=TOOL_FOLDERS)} if named else ()
        return next((one for one in named if self._guard.is_failing(one) and os.path.basename(one) not in there), None)

    def started(self, request: ev.ToolStarted) -> None:
        """Notes how things stand before a call that may change them."""
        if request.tool in READING_TOOLS:
            return
        self._requests[request.key] = request
        if written := self.written_by(request):
            self.edits.before_write(written)
        elif guard := self._guard:
            command = _command(request)
            self.edits.before_command(
                self._deliverables,
                lambda path: guard.is_failing(path) or (os.path.basename(path) in command and guard.covers(path)),
            )
        else:
            self.edits.before_command(self._deliverables)

    def objection(self, request: ev.ApprovalRequested) -> str | None:
        """Why a write is refused before it is made. The work can still be finished without it."""
        if (path := self.written_by(request)) is None:
            return None
        now = _text(self.edits.content(path)) or ""
        given = {name: str(value).replace("\r\n", "\n") for name, value in request.arguments.items()}
        if is_whole := request.tool == "file_write":
            after = given["content"]
        else:
            try:
                # With replace_all, an edit that the tool accepts comes out the same.
                after = apply_edit(now, given["old_text"], given["new_text"], replace_all=True)[0]
            except ToolError:
                return None
        if self._guard and (how := self._guard.weakens(path, _text(self.edits.original(path)), after)):
            self.refusal_note = f"Note: an edit to {path} was refused, as it {how}. {_HOW_TO_ALLOW}"
            return f"that edit {how}. {_CHANGE_THE_CODE}."
        # Small models take file_write for a way to change one line, or leave out the "unchanged" rest.
        if is_whole and len(now) >= max(_SHORT_FILE, 3 * len(after)) and path not in self._warned_of_loss:
            self._warned_of_loss.add(path)
            return f"that would replace all of {path} with a far shorter text. {_EDIT_INSTEAD}."
        return None

    def denied(self, request: ev.ApprovalRequested) -> None:
        if (written := self.written_by(request)) is None:
            self._denied_other = True
        elif not is_task_file(written):  # Coders that know the format try to mark their own subtask.
            self._denied_writes.add(written)

    def finished(self, event: ev.ToolFinished) -> None:
        self._has_read |= not event.is_error
        if (request := self._requests.pop(event.key, None)) is None:
            return
        command = _command(request)
        if written := self.written_by(request):
            self.edits.after_write(written)
        else:
            self.edits.after_command(command)
        if not event.is_error:
            self._unfinished, self._is_idle = None, False
            self._denied_writes.discard(written or "")
            # The last coder may have been stopped just after writing the very same text.
            if written and written in self._taken_over:
                self._changed_earlier.append(written)
        if command and not re.match(_LOOKS_ONLY, command) and (not event.is_error or "was stopped" in event.output):
            failed = event.is_error or re.search(r"\[Exit status -?[1-9]\d*\.\]\s*$", event.output[-50:])
            self._failed_command = command[:200] if failed else None

    def fault(self, reply: str) -> str | None:
        """Why the work is not finished, in words for the coder and, if it stays so, for the user."""
        # Asked again, a coder that gave up may just say what is wanted. It has to act first.
        if gives_up(reply) or (not self._checked and re.search(_ADMITS_FAILURE, reply)):
            self._unfinished = reply
        if self._unfinished:
            return f"the work is not finished: {' '.join(self._unfinished[:300].split())}"
        if self._denied_writes:
            return f"the work is not finished, since writing {', '.join(sorted(self._denied_writes))} was denied"
        changed, missing = self.changed_files(), self._missing()
        if self._denied_other and not changed:
            return "the work is not finished, since a call that it needed was denied"
        if self._failed_command and not self._checked:
            return f"the work is not finished, since `{self._failed_command}` failed\n\nPut that right and run it again"
        if weakened := self._weakened(changed):
            self.refusal_note = f"Note: {weakened}. {_HOW_TO_ALLOW}"
            return f"{weakened}, which the request does not ask for\n\nPut that back. {_CHANGE_THE_CODE}."
        if not changed and self._must_change:
            return f"{_NO_EDIT}, and the check still fails\n\n{_ACT}."
        explained = re.search(_NEEDS_NO_CHANGE, reply) is not None
        if not changed and not (explained and self._has_read):
            expected = f"; the deliverables are {', '.join(self._deliverables)}" if self._deliverables else ""
            return f"{_NO_CHANGE}{expected}\n\n{_HOW_TO_GO_ON}"
        if self._reminded or explained or not (warning := self._warning(changed, missing)):
            return None
        self._reminded = True
        return f"{warning}\n\n{_HOW_TO_GO_ON}"

    def check_failed(self, fault: str) -> str:
        """The check's `fault`, with what to do. A coder that only wrote code in its reply thinks that it was tried."""
        was_idle, self._is_idle = self._is_idle, True
        if was_idle:
            return f"{fault}\n\nYou have edited nothing since it last ran. {_ACT}."
        return f"{fault}\n\nChange the code so that it passes."

    def summary(self, reply: str) -> str:
        """The coder's final reply, after any warning that remains, so that the task folder does not hide it."""
        warning = self._warning(self.changed_files(), self._missing())
        return " ".join((f"({warning[: SUMMARY_LIMIT // 2]}) {reply}" if warning else reply).split())[:SUMMARY_LIMIT]

    def changed_files(self) -> list[str]:
        return list(dict.fromkeys([*self._changed_earlier, *self.edits.changed()]))

    def _weakened(self, changed: Sequence[str]) -> str | None:
        if self._guard is None:
            return None
        for path, before, now in self.edits.differences(self._guard.covers):
            if how := self._guard.weakens(path, _text(before), _text(now)):
                return f"the change to {path} {how}"
        return f"only tests were changed ({', '.join(changed)})" if self._guard.only_tests(changed) else None

    def _warning(self, changed: Sequence[str], missing: Sequence[str]) -> str | None:
        if missing:
            return f"not written: {', '.join(missing)}"
        if self._denied_other:
            return "a call was denied"
        return None if changed else "no file was seen to change"

    def _missing(self) -> list[str]:
        """Deliverables that never existed. A phrase may give only the end of a path, or "README" for README.md."""
        missing = [
            path for path in self._deliverables if not (path in self._existed or os.path.exists(self._root / path))
        ]
        for file in walk_files(self._root, skip=TOOL_FOLDERS) if missing else ():
            whole = f"/{file.casefold()}"
            names = (whole, os.path.splitext(whole)[0])
            missing = [path for path in missing if not any(name.endswith(f"/{path.casefold()}") for name in names)]
        return missing


def _command(request: ev.ToolStarted) -> str:
    return str(request.arguments.get("command", "")).strip() if request.tool == "bash" else ""


def _verdict(event: ev.StoredEvent) -> str:
    return (event.fault or "") if isinstance(event, ev.Validated) else ""


def _is_objection(reason: str | None) -> bool:
    return any(advice in (reason or "") for advice in (_CHANGE_THE_CODE, _EDIT_INSTEAD))


def _text(content: bytes | None) -> str | None:
    return None if content is None else content.decode("utf-8-sig", "replace").replace("\r\n", "\n")
