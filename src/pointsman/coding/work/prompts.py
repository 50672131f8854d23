"""The prompts for the planner and the coders."""

import os
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain, islice, zip_longest
from pathlib import Path

from pointsman.coding.context import find_context, find_standards
from pointsman.coding.context.kinds import TOOL_FOLDERS
from pointsman.coding.paths import is_file
from pointsman.coding.tasks.board import Subtask
from pointsman.coding.work.check import Check
from pointsman.config.schema import Agent
from pointsman.core.errors import InputError
from pointsman.core.files import MEGABYTE, read_text
from pointsman.runtime.prompts import joined
from pointsman.tools.access import Access
from pointsman.tools.walk import walk_files

CODER = "coder"
GAVE_UP = "BLOCKED"
NOTHING_TO_DO = "ALREADY DONE"
FILES_LINE = "Files:"
CRITERION_LINE = "Done when:"

_FILE_TOOLS = ("file_read", "file_write", "file_edit", "grep", "glob")
_STANDARDS_CHARACTERS = 16_000
_OUTLINE_FILES = 200
_LIKELY_FILES = 15
_CODING = """You change code in a repository, with your tools. Read what you have not been shown before you edit it, \
follow the conventions that you find, and do only the work that you are given. When your edits are made, end with one \
sentence on what you changed."""
_AMONG_OTHERS = "Others may be editing other files at the same time. Leave .tmp/tasks/ alone; it is kept up for you."
_WAYS_OUT = f"""If you cannot finish, start your reply with "{GAVE_UP}:" and say why. If there was nothing to change, \
start it with "{NOTHING_TO_DO}:"."""
_ACT = "Make the change by calling a tool. Code in a reply changes no file."
_PLANNING = f"""The goal is a change to a repository. Each task is a piece of code that can be checked alone. End each \
description with a line "{FILES_LINE} " that lists every path the task will write, separated by commas, and a line \
"{CRITERION_LINE} " that says how to tell it is finished. Nobody joins the pieces of code afterwards, so wiring \
them together must be part of a task."""
_INDEPENDENT = "The user says that the jobs are independent: make one task of each, with no dependencies."


def coder(configured: Sequence[Agent]) -> Agent:
    """The config's agent named "coder" if there is one. Without tools of its own it gets those for files."""
    agent = next((one for one in configured if one.name == CODER), Agent(name=CODER, description="Writes code."))
    return agent.model_copy(update={"tools": agent.tools or _FILE_TOOLS})


def direct_prompt(request: str, root: Path, context: Sequence[str], check: Check | None, quoted: Sequence[str]) -> str:
    # A small model takes any way out that it is shown, and a failing check proves that there is work to do.
    ways_out = "" if check and check.failure_before else _WAYS_OUT
    return joined(_CODING, ways_out, _background(request, root, context), _check_notice(check), *quoted, _ACT)


def feature_prompt(request: str, root: Path, context: Sequence[str], check: Check | None) -> str:
    """For the coders of all subtasks. No file is quoted, since an earlier subtask may change it."""
    return joined(_CODING, _AMONG_OTHERS, _WAYS_OUT, _background(request, root, context), _check_notice(check), _ACT)


def planner_prompt(request: str, root: Path, context: Sequence[str], *, independent: bool) -> str:
    likely = [*context, *find_context(request, root=root, limit=_LIKELY_FILES)]
    return joined(_PLANNING, _INDEPENDENT if independent else "", _outline(root), _background(request, root, likely))


def subtask_prompt(subtask: Subtask, root: Path) -> str:
    description = subtask.fields.get("description")
    return joined(
        description if isinstance(description, str) and description != subtask.title else "",
        _listed("Deliverables", subtask.deliverables),
        _listed("Acceptance criteria", subtask.acceptance_criteria),
        _listed("Read first", subtask.context_files),
        _handover(subtask, root),
    )


def _check_notice(check: Check | None) -> str:
    if check is None:
        return ""
    before = check.failure_before and f"It fails now, before any work: {check.failure_before}"
    return joined(
        f"When you have finished, {check.name} is run for you, and it has to pass. Never weaken it or its tests.",
        before or "",
    )


def _handover(subtask: Subtask, root: Path) -> str:
    """What an earlier coder left half done. One that was not Pointsman's leaves no note, so its files are looked at."""
    ending = subtask.fields.get("last_attempt")
    if subtask.status != "in_progress" and not ending:
        return ""
    there = [path for path in subtask.files if is_file(path) and os.path.exists(root / path)]
    return joined(
        "An earlier attempt did not finish, so part of this may be done. Read what it left before you write.",
        _listed("It changed", subtask.changed_files) or _listed("Deliverables that exist already", there),
        f"How it ended: {ending}" if ending else "",
    )


def _outline(root: Path) -> str:
    """Every top folder with its size, and files taken from each in turn, the shallowest first."""
    folders: dict[str, list[str]] = {}
    for path in walk_files(root, skip=TOOL_FOLDERS):
        folders.setdefault(f"{path.partition('/')[0]}/" if "/" in path else "./", []).append(path)
    turns = zip_longest(*(sorted(paths, key=lambda path: path.count("/")) for paths in folders.values()))
    files = sorted(islice(filter(None, chain.from_iterable(turns)), _OUTLINE_FILES))
    sizes = [f"{folder} ({len(paths)} files)" for folder, paths in folders.items()]
    return joined(
        _listed("The repository's top folders", sizes), _listed(f"Its files (at most {_OUTLINE_FILES})", files)
    )


def _background(request: str, root: Path, context: Sequence[str]) -> str:
    """The project's standards in full, as far as there is room, and the other context by name."""
    room = _STANDARDS_CHARACTERS
    access = Access(root, ())
    quoted: dict[str, str] = {}
    standards = find_standards(request, root=root, paths=context)
    for path in standards:
        with suppress(InputError):
            # A link named AGENTS.md may lead to a credential file.
            readable = access.may_search(Path(os.path.relpath((root / path).resolve(), root.resolve())).as_posix())
            if readable and len(text := read_text(root / path, limit=MEGABYTE)) <= room:
                quoted[path] = text
                room -= len(text)
    named = [path for path in dict.fromkeys([*context, *standards]) if path not in quoted]
    pages = (f"The project's standards in {path}:\n{text}" for path, text in quoted.items())
    return joined(_listed("Files that are likely to matter", named), *pages)


def _listed(heading: str, entries: Sequence[str]) -> str:
    return "\n- ".join([f"{heading}:", *entries]) if entries else ""
