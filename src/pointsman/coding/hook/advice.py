"""Writes the advice for a route. It names none of a host's tools or modes, since those differ between releases."""

import json
import os
import sys
from collections.abc import Sequence

from pointsman.coding.decision import CodingDecision

_MOST_PATHS = 8
_TO_DO = {
    "execute_direct": "read the files concerned and handle this yourself, without subagents",
    "delegate_taskmanager": "break the work into steps before editing, each with its files and what it depends on",
    "needs_context_first": "find the relevant code and its conventions before editing",
    "execute_existing_task": "read the subtask's file and do that subtask before any other",
    "batch_delegate_coder": "give each job to a subagent of its own if you can, with no two editing the same file",
}
_TO_PLAN = {
    "execute_direct": "read the files concerned and keep the plan short",
    "delegate_taskmanager": "give each step of the plan its files and what it depends on",
    "needs_context_first": "find the relevant code and its conventions before you write the plan",
    "execute_existing_task": "read the subtask's file and plan that subtask before any other",
    "batch_delegate_coder": "plan the jobs so that they can run side by side, with no file shared",
}


def advise(decision: CodingDecision, likely_files: Sequence[str], *, planning: bool) -> str:
    """A few lines for the host's model. `planning` says that the host is in a mode that allows no edits."""
    step = (_TO_PLAN if planning else _TO_DO)[decision.routing]
    lines = [
        f"Pointsman route: {decision.routing} ({decision.confidence} confidence). {_printable(decision.reason)}.",
        f"{step.capitalize()}."
        if decision.confidence == "high"
        else f"It may be best to {step}. Confirm that this fits first, with the user if you are in doubt.",
    ]
    if decision.context_files:
        lines.append(f"{'Subtask files' if decision.subtasks else 'Standards'}: {_listed(decision.context_files)}")
    if likely_files:
        lines.append(f"Likely files: {_listed(likely_files)}")
    if decision.subtasks and not planning:
        feature, _, seq = decision.subtasks[0].partition("/")
        which = f"{_shell_word(feature)} {seq if len(decision.subtasks) == 1 else 'NN'}"
        lines.append(
            f"A pending subtask is claimed with `{_command()} code tasks start {which}`, "
            f'and marked done with `{_command()} code tasks complete {which} "SUMMARY"`.'
        )
    return "\n".join(lines)


def _command() -> str:
    """This very program, which need not be on the host's PATH."""
    program = os.path.abspath(sys.argv[0])
    return _shell_word(program) if os.path.basename(program).startswith("pointsman") else "pointsman"


def _shell_word(text: str) -> str:
    import shlex

    return shlex.quote(_printable(text).replace("`", "?"))


def _listed(paths: Sequence[str]) -> str:
    shown = [json.dumps(_printable(path), ensure_ascii=False) if " " in path else _printable(path) for path in paths]
    more = f" and {len(paths) - _MOST_PATHS} more" if len(paths) > _MOST_PATHS else ""
    return ", ".join(shown[:_MOST_PATHS]) + more


def _printable(text: str) -> str:
    """Names come from the repository, and must not add lines of their own to the advice."""
    return "".join(letter if letter.isprintable() else "?" for letter in text[:200])
