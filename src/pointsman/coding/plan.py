"""The plan that a user approves before any work starts. Making it calls no model and changes nothing."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pointsman.coding.context import find_context, find_standards
from pointsman.coding.decision import CodingDecision
from pointsman.coding.paths import Root, project_root
from pointsman.coding.request.signals import Signals
from pointsman.coding.route import decide, route_request
from pointsman.coding.tasks.board import Subtask, read_feature


@dataclass(frozen=True)
class CodingPlan:
    request: str
    root: Path
    decision: CodingDecision
    first_decision: CodingDecision | None = None
    """The decision that sent for context, if the request was routed twice."""
    subtasks: Sequence[Subtask] = ()
    """The subtasks to work on, as they were when the plan was made."""

    @property
    def question(self) -> str | None:
        """What the user must say before the work can start."""
        if self.decision.confidence != "low":
            return None
        if self.decision.routing == "execute_existing_task":
            return "Which ready subtask should be worked on? `pointsman code tasks next` lists them."
        return "What should change, and in which files or part of the project?"

    def text(self) -> str:
        decision = self.decision
        lines = ["## Proposed Plan", "", f"**Routing**: {decision.routing}", f"**Reason**: {decision.reason}"]
        lines += [f"**Confidence**: {decision.confidence}", "", "**Pre-execution actions**:"]
        lines += [f"- {action}" for action in decision.pre_actions or ["none"]]
        if decision.context_files:
            paths = (" ".join(path.splitlines()) for path in decision.context_files)
            lines += ["", "**Context files**:", *(f"- {path}" for path in paths)]
        if self.question:
            lines += ["", f"**Question**: {self.question}"]
        return "\n".join([*lines, "", "**Approval needed before proceeding.**"])

    def to_dict(self) -> dict[str, Any]:
        return {
            **self.decision.to_dict(),
            "subtasks": self.decision.subtasks,
            "first_routing": self.first_decision and self.first_decision.routing,
            "question": self.question,
            "plan": self.text(),
        }


def plan_request(
    request: str,
    *,
    root: Root = None,
    context_files: Sequence[str | os.PathLike[str]] | None = (),
    file_count: int | None = None,
    all_subtasks: bool = False,
) -> CodingPlan:
    """Routes the request, finds its context if that is the route, and routes it again.

    With `all_subtasks`, a request to go on with a feature takes in every subtask that can still be done.
    """
    project = project_root(root)
    first = route_request(request, root=project, context_files=context_files, file_count=file_count)
    if keys := [key.split("/") for key in first.subtasks]:
        feature = read_feature(project, keys[0][0])
        if all_subtasks or Signals(request).words.affirms("to_the_end"):
            left = feature.remaining
            reason = f"{first.reason}; then the rest of {feature.slug}, {len(left)} subtasks in all"
            files = list(dict.fromkeys([*(one.path for one in left), *first.context_files]))
            whole = first._replace(reason=reason, context_files=files, subtasks=[one.key for one in left])
            if len(left) > len(keys):
                return CodingPlan(request, project, whole, subtasks=left)
        return CodingPlan(request, project, first, subtasks=[feature.subtask(seq) for _, seq in keys])
    if first.routing == "execute_direct":
        files = list(dict.fromkeys([*first.context_files, *gather_context(request, project)]))
        return CodingPlan(request, project, first._replace(context_files=files))
    if first.routing != "needs_context_first":
        return CodingPlan(request, project, first)
    found = gather_context(request, project)
    if first.confidence == "low":
        # No search can say what the user meant.
        return CodingPlan(request, project, first._replace(context_files=found))
    second = decide(Signals(request), project, found, file_count or 0, searched=True)
    if not found and second.routing == "execute_direct":
        second = second._replace(reason="The search found no related file, and nothing points to a large change")
    return CodingPlan(request, project, second, first)


def gather_context(request: str, root: Path) -> list[str]:
    """The files that the request is most likely about, then the standards that apply to them."""
    found = find_context(request, root=root)
    return list(dict.fromkeys([*found, *find_standards(request, root=root, paths=found)]))
