"""Judges whether a coder's last word finishes its subtask, from what the coder really did."""

import os
import re
from pathlib import Path

from pointsman.coding.context.kinds import TOOL_FOLDERS
from pointsman.coding.paths import is_file
from pointsman.coding.tasks import Subtask
from pointsman.coding.tasks.changes import SUMMARY_LIMIT
from pointsman.coding.work.briefs import GAVE_UP, NOTHING_TO_DO
from pointsman.tools.walk import walk_files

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


class Attempt:
    """One coder's work on one subtask.

    Deliverables are evidence, not a checklist: real ones are phrases, a planner's guesses, files to delete, and files
    that turn out to need no change. So a doubt costs one reminder, and only a plain lack of work fails the subtask.
    """

    def __init__(self, root: Path, subtask: Subtask) -> None:
        self._root = root
        self._promised = [path.lstrip("/") for path in subtask.files if is_file(path) and "*" not in path]
        self._before = self._versions()
        self._used_tools = self._wrote = self._reminded = False
        self._gave_up: str | None = None
        self._denied_writes: set[str] = set()
        self._denied_other = False

    def succeeded(self, *, written: str | None, consequential: bool) -> None:
        """A tool call worked. `written` is the file, if the call was one that writes a file."""
        self._used_tools = True
        if consequential:
            self._gave_up = None
        if written:
            self._wrote = True
            self._denied_writes.discard(written)

    def denied(self, *, written: str | None) -> None:
        if written:
            self._denied_writes.add(written)
        else:
            self._denied_other = True

    def objection(self, reply: str) -> str | None:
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
        if not changed and self._promised:
            nothing_there = missing == self._promised
            believable = (self._used_tools and explained) if nothing_there else (self._used_tools or explained)
            if not believable:
                return f"no file was changed; the deliverables are {', '.join(self._promised)}. {_HOW_TO_GO_ON}"
        if self._reminded or explained or not (doubt := self._doubt(changed, missing)):
            return None
        self._reminded = True
        return f"{doubt}. {_HOW_TO_GO_ON}"

    def summary(self, reply: str) -> str:
        """The coder's last word, after any doubt that remains, so that the task folder does not hide it."""
        doubt = self._doubt(self._changed(), self._missing())
        return " ".join((f"({doubt[: SUMMARY_LIMIT // 2]}) {reply}" if doubt else reply).split())[:SUMMARY_LIMIT]

    def _doubt(self, changed: bool, missing: list[str]) -> str | None:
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

        return [version(path) for path in self._promised]

    def _missing(self) -> list[str]:
        """Deliverables that never existed. A phrase may give only the end of a path, or "README" for README.md."""
        versions = zip(self._promised, self._before, self._versions(), strict=True)
        missing = [path for path, before, now in versions if not (before or now)]
        for file in walk_files(self._root, skip=TOOL_FOLDERS) if missing else ():
            whole = f"/{file.casefold()}"
            names = (whole, os.path.splitext(whole)[0])
            missing = [path for path in missing if not any(name.endswith(f"/{path.casefold()}") for name in names)]
        return missing
