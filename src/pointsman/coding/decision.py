"""The answer to a coding request: which of five routes, why, and what to do first."""

from dataclasses import dataclass, field
from typing import Any, Literal

Route = Literal[
    "execute_direct", "delegate_taskmanager", "needs_context_first", "execute_existing_task", "batch_delegate_coder"
]
Confidence = Literal["high", "medium", "low"]


@dataclass(frozen=True)
class CodingDecision:
    """`high` is a clear match, `medium` has signals that compete, and `low` means: ask the user."""

    routing: Route
    reason: str
    confidence: Confidence
    pre_actions: list[str] = field(default_factory=list)
    context_files: list[str] = field(default_factory=list)
    subtasks: list[str] = field(default_factory=list)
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


def sure(certain: bool) -> Confidence:
    return "high" if certain else "medium"


def direct(reason: str, confidence: Confidence) -> CodingDecision:
    return CodingDecision("execute_direct", reason, confidence)


def delegate(reason: str, confidence: Confidence) -> CodingDecision:
    return CodingDecision(
        "delegate_taskmanager", reason, confidence, ["load_standards", "load_task_management_context"]
    )


def look_first(reason: str, confidence: Confidence) -> CodingDecision:
    actions = ["use_contextscout", "clarify_scope"] if confidence == "low" else ["use_contextscout"]
    return CodingDecision("needs_context_first", reason, confidence, actions)
