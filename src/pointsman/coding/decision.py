"""A coding route, with its reason and its first steps."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

Route = Literal[
    "execute_direct", "delegate_taskmanager", "needs_context_first", "execute_existing_task", "batch_delegate_coder"
]
Confidence = Literal["high", "medium", "low"]


class CodingDecision(NamedTuple):
    """A route, why it was chosen, and what to do first.

    `high` confidence is a clear match, `medium` should be confirmed, and `low` means: ask the user.
    """

    routing: Route
    reason: str
    confidence: Confidence
    pre_actions: list[str]
    context_files: list[str]
    subtasks: list[str]
    """The subtasks to work on, as `feature/NN`. This is not part of the JSON form."""

    @property
    def phase(self) -> str:
        return "routing"

    def to_dict(self) -> dict[str, Any]:
        """The decision as OpenAgentsControl's delegation controller writes it."""
        return {
            "phase": self.phase,
            "routing": self.routing,
            "reason": self.reason,
            "pre_actions": list(self.pre_actions),
            "context_files": list(self.context_files),
            "confidence": self.confidence,
        }


def high_if(certain: object) -> Confidence:
    return "high" if certain else "medium"


def direct(reason: str, confidence: Confidence) -> CodingDecision:
    return CodingDecision("execute_direct", reason, confidence, [], [], [])


def delegate(reason: str, confidence: Confidence) -> CodingDecision:
    actions = ["load_standards", "load_task_management_context"]
    return CodingDecision("delegate_taskmanager", reason, confidence, actions, [], [])


def needs_context(reason: str, confidence: Confidence) -> CodingDecision:
    actions = ["use_contextscout", "clarify_scope"] if confidence == "low" else ["use_contextscout"]
    return CodingDecision("needs_context_first", reason, confidence, actions, [], [])


def batch(reason: str, confidence: Confidence, paths: Sequence[str] = (), keys: Sequence[str] = ()) -> CodingDecision:
    actions = ["check_parallel_tasks", "load_task_contexts", "mark_all_in_progress"]
    return CodingDecision("batch_delegate_coder", reason, confidence, actions, list(paths), list(keys))
