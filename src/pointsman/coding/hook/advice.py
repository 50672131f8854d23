"""Writes the advice for a route, naming each host's own tools."""

import json
import os
import sys
from collections.abc import Sequence
from typing import NamedTuple

from pointsman.coding.route import CodingDecision

_MOST_PATHS = 8


class _HostWording(NamedTuple):
    plan: str
    explore: str
    fan_out: str


_HOSTS = {
    "claude": _HostWording(
        plan="Plan before editing (plan mode), and track the steps in your todo list",
        explore="use Grep and Glob, or the Explore subagent",
        fan_out="Launch one subagent for each with the Agent (Task) tool, all in one message",
    ),
    "codex": _HostWording(
        plan="Lay out the steps with update_plan before editing",
        explore="search with rg",
        fan_out="Spawn one subagent for each, or do them in turn if subagents are off",
    ),
    "opencode": _HostWording(
        plan="Plan before editing: use the TaskManager subagent if there is one, else todowrite",
        explore="use grep and glob, or the explore subagent",
        fan_out="Start one subagent for each with the task tool, all in one message",
    ),
}


def advise(decision: CodingDecision, host: str, found: Sequence[str] = ()) -> str:
    """A few lines for the host's model. `found` are the files that a search turned up."""
    terms = _HOSTS[host]
    lines = [f"Pointsman route: {decision.routing} ({decision.confidence} confidence). {_printable(decision.reason)}."]
    match decision.routing:
        case "execute_direct":
            lines.append("Make the change yourself now, with no plan and no subagents.")
            lines += [f"It is described in {_listed(decision.context_files)}."] if decision.subtasks else []
        case "delegate_taskmanager":
            lines.append(f"{terms.plan}. Give each step its files and what it depends on.")
            lines += [f"Standards to read: {_listed(decision.context_files)}"] if decision.context_files else []
        case "needs_context_first":
            lines.append(f"Find the relevant code and its conventions before editing: {terms.explore}.")
            lines += [f"Likely files: {_listed(found)}"] if found else []
        case "execute_existing_task":
            lines.append(f"Read {_listed(decision.context_files)} and do that subtask only.")
        case "batch_delegate_coder":
            lines += [f"Subtasks: {_listed(decision.context_files)}"] if decision.subtasks else []
            lines.append(f"{terms.fan_out}. No two may edit the same file.")
    if decision.subtasks:
        feature, _, seq = decision.subtasks[0].partition("/")
        which = f"{_shell_word(feature)} {seq if len(decision.subtasks) == 1 else 'NN'}"
        lines.append(
            f"If it is pending, claim it with `{_command()} code tasks start {which}`; "
            f'when it is done, run `{_command()} code tasks complete {which} "SUMMARY"`.'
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
