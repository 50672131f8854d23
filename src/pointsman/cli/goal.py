"""Reads the goal of `run` and `explain`: the argument, what is piped in, and attached text files."""

import re
import select
import sys
from pathlib import Path

from pointsman.cli.output import note
from pointsman.core.errors import InputError
from pointsman.core.files import read_text
from pointsman.routing.run_spec import MAX_GOAL_CHARACTERS, read_tasks

# A parent process may leave stdin open and never write to it.
_STDIN_SECONDS = 3
_MAX_BYTES = 4 * MAX_GOAL_CHARACTERS


def read_goal(goal: str | None, tasks: Path | None, texts: list[Path] | None = None) -> str | None:
    """The goal, with each text after it in a fence, where routing takes it for material and not for orders."""
    piped = _read_stdin() if goal == "-" or _stdin_has_input(needed=goal is None and tasks is None) else ""
    if goal == "-" or (goal is None and tasks is None):
        goal, piped = piped.strip() or (goal and ""), ""
    if goal is None and tasks is None:
        raise InputError('there is no goal; give one, as in: pointsman run "Explain what a mutex is"')
    material = [_fenced(piped)] if piped.strip() else []
    material += [f"{path.name}:\n{_fenced(read_text(path, limit=_MAX_BYTES))}" for path in texts or ()]
    if material and goal is None and tasks:
        goal = read_tasks(tasks).goal
    return "\n\n".join(filter(None, [goal, *material])) if material else goal


def split_attachments(paths: list[Path] | None) -> tuple[list[Path], list[Path]]:
    """The text files, and the rest, which should be images and PDFs."""
    texts = [path for path in paths or () if _is_text(path)]
    return texts, [path for path in paths or () if path not in texts]


def _is_text(path: Path) -> bool:
    try:
        # What is read from a pipe, such as <(git diff), cannot be read again.
        if path.is_fifo():
            return True
        with path.open("rb") as file:
            start = file.read(4096)
    except OSError:
        return False  # The run names the cause.
    binary = (
        b"\0" in start or start.startswith((b"\x89PNG", b"\xff\xd8\xff", b"GIF8", b"RIFF")) or b"%PDF-" in start[:8]
    )
    return not binary or start.startswith((b"\xff\xfe", b"\xfe\xff"))


def _stdin_has_input(*, needed: bool) -> bool:
    try:
        if sys.stdin is None or sys.stdin.isatty():
            return False
        if select.select([sys.stdin], [], [], _STDIN_SECONDS)[0]:
            return True
    except (OSError, ValueError):
        return False
    if needed:
        raise InputError(
            f"there is no goal, and none came on stdin in {_STDIN_SECONDS} s; give one, or - to wait for it"
        )
    note(f"Nothing came on stdin in {_STDIN_SECONDS} s, so it is left out. Add </dev/null to skip this wait.")
    return False


def _read_stdin() -> str:
    data = sys.stdin.buffer.read(_MAX_BYTES + 1)
    if len(data) > _MAX_BYTES:
        raise InputError(f"the goal is longer than the limit of {MAX_GOAL_CHARACTERS:,} characters")
    try:
        return data.decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError:
        raise InputError("what came on stdin is not UTF-8 text; convert it, or --attach an image or PDF") from None


def _fenced(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`{3,}", text))])
    return "\n".join([fence, text.replace("\r\n", "\n").strip("\n"), fence])
