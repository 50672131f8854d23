"""A task of a checked graph, and how tasks and runs end."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from pointsman.core.messages import Attachment

RunKind = Literal["team", "tasks", "agent", "complete", "gateway"]
Priority = Literal["low", "normal", "high", "critical"]
TaskStatus = Literal["pending", "running", "completed", "failed", "skipped"]
RunStatus = Literal["ok", "planned", "failed", "budget_exhausted", "cancelled", "awaiting_approval"]


@dataclass(frozen=True, slots=True)
class ErrorInfo:
    """Why a task or run did not succeed. `code` is stable."""

    code: str
    message: str


@dataclass(frozen=True, slots=True)
class TaskNode:
    """A task with its id, assignee and dependencies resolved. A `gate` gives a verdict on the tasks before it."""

    id: str
    title: str
    assignee: str
    description: str = ""
    depends_on: tuple[str, ...] = ()
    role: str | None = None
    priority: Priority = "normal"
    leaf: bool = True
    max_retries: int = 0
    attachments: tuple[Attachment, ...] = ()
    gate: bool = False
    max_revisions: int = 0
    # The only task of a coordinator's plan: its agent gets the goal as it stands, and gives the run's answer.
    whole_goal: bool = False

    def as_task(self) -> dict[str, Any]:
        """The task as a tasks file writes it."""
        return {
            "id": self.id,
            "title": self.title,
            "description": self.description,
            "assignee": self.assignee,
            "depends_on": list(self.depends_on),
            "role": self.role,
            "priority": self.priority,
        } | {name: value for name in ("gate", "max_revisions") if (value := getattr(self, name))}


@dataclass(frozen=True, slots=True)
class WorkValidator:
    """A validator of work done with tools, not of a reply. Its message goes to the agent as it is.

    The agent may act again, and gets `corrections` tries on each model. Work that still fails ends with `code`.
    If the message has several paragraphs, the last tells the agent what to do, and is left out of that error.
    """

    check: Callable[[Any], Any]
    corrections: int = 1
    code: str = "INVALID_OUTPUT"
    # Whether a reply makes a correction pointless, so that the work escalates or fails at once.
    gives_up: Callable[[str], bool] | None = None
    # What the run's record keeps in its place, from which the command can build it again.
    recorded: dict[str, str] | None = None
    # If given, the work of an agent that stops with no usable reply is still judged, with this in the reply's place.
    no_reply: str | None = None

    def __call__(self, value: Any) -> Any:
        return self.check(value)


class Halt(Exception):
    """Sets work aside without failing it. It never leaves a run, but becomes its status."""

    def __init__(self, status: RunStatus, problem: ErrorInfo) -> None:
        super().__init__(problem.message)
        self.status = status
        self.problem = problem


def budget_stop(why: str) -> Halt:
    return Halt("budget_exhausted", ErrorInfo("BUDGET_EXHAUSTED", f"{why}; raise the cap to go on"))


def approval_stop() -> Halt:
    return Halt("awaiting_approval", ErrorInfo("APPROVAL_REQUIRED", "a consequential tool call waits for a decision"))
