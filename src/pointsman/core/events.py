"""A run is its events: the result, live progress, the store, the report and spans are all folds over them.

Stores keep every event but the text deltas, so a change here is a change of the stored format.
"""

import time
from dataclasses import dataclass, field
from typing import Any, Literal

from pointsman.core.calls import CallRecord
from pointsman.core.decisions import Assessment, Governance, RoutingDecision
from pointsman.core.messages import Attachment, Message, Reply
from pointsman.core.serialization import as_json
from pointsman.core.snapshot import RunSnapshot
from pointsman.core.tasks import ErrorInfo, RunKind, RunStatus, TaskNode, TaskStatus


@dataclass(slots=True, kw_only=True)
class _Event:
    at: float = field(default_factory=time.time)

    def to_dict(self) -> dict[str, Any]:
        """The event as JSON; `type` says which it is."""
        fields: dict[str, Any] = as_json(self)
        return fields


@dataclass(slots=True, kw_only=True)
class RunStarted(_Event):
    """The first event. `setup` is filled only when the run is recorded."""

    run_id: str
    kind: RunKind
    goal: str
    workspace: str
    grants: dict[str, list[str]]
    history: tuple[Message, ...] = ()
    attachments: tuple[Attachment, ...] = ()
    max_tokens: int | None = None
    max_cost: float | None = None
    labels: dict[str, str] = field(default_factory=dict)
    setup: RunSnapshot = field(default_factory=RunSnapshot)
    type: Literal["run_started"] = "run_started"


@dataclass(slots=True, kw_only=True)
class RunResumed(_Event):
    """The run goes on under these caps. Calls that were still running are lost."""

    max_tokens: int | None = None
    max_cost: float | None = None
    # The folder that tools act in from here on, if it has changed, and where the team differs from the run's first.
    workspace: str | None = None
    team_changes: tuple[str, ...] = ()
    # For a run on Temporal, the workspace if the caller named one.
    named_workspace: str | None = None
    type: Literal["run_resumed"] = "run_resumed"


@dataclass(slots=True, kw_only=True)
class Routed(_Event):
    decision: RoutingDecision
    assessment: Assessment | None = None
    flags: tuple[str, ...] = ()
    type: Literal["routed"] = "routed"


@dataclass(slots=True, kw_only=True)
class Planned(_Event):
    tasks: tuple[TaskNode, ...]
    type: Literal["planned"] = "planned"


@dataclass(slots=True, kw_only=True)
class TaskStarted(_Event):
    task: str
    type: Literal["task_started"] = "task_started"


@dataclass(slots=True, kw_only=True)
class TaskFinished(_Event):
    """`status` is "pending" when a budget stop, an approval or a cancellation set the task aside."""

    task: str
    status: TaskStatus
    output: str | None = None
    structured: Any = None
    error: ErrorInfo | None = None
    type: Literal["task_finished"] = "task_finished"


@dataclass(slots=True, kw_only=True)
class CallStarted(_Event):
    """An attempt is about to be sent. Its tokens and cost are its reservation, which a lost call forfeits."""

    call: CallRecord
    type: Literal["call_started"] = "call_started"


@dataclass(slots=True, kw_only=True)
class CallFinished(_Event):
    """An attempt ended. `reply` is set when it is the call's last word, which a resumed run does not ask for again."""

    call: CallRecord
    reply: Reply | None = None
    type: Literal["call_finished"] = "call_finished"


@dataclass(slots=True, kw_only=True)
class TextDelta(_Event):
    """Text from the call `key`. `final` marks the run's answer, as against a worker's or a delegate's text."""

    key: str
    agent: str
    task: str | None
    text: str
    final: bool
    type: Literal["text_delta"] = "text_delta"


@dataclass(slots=True, kw_only=True)
class TextWithdrawn(_Event):
    """The text so far of the call `key` is not the answer: it failed, failed its check, or led up to a tool call."""

    key: str
    agent: str
    task: str | None
    final: bool
    reason: Literal["failed", "rejected", "tool-call"] = "failed"
    type: Literal["text_withdrawn"] = "text_withdrawn"


@dataclass(slots=True, kw_only=True)
class ApprovalRequested(_Event):
    """A consequential call waits for a decision. `interrupted` means that it began once and may have taken effect."""

    id: str
    key: str
    agent: str
    task: str | None
    tool: str
    arguments: dict[str, Any]
    interrupted: bool = False
    type: Literal["approval_requested"] = "approval_requested"


@dataclass(slots=True, kw_only=True)
class ApprovalDecided(_Event):
    id: str
    approved: bool
    # Why the call was denied, for the model.
    reason: str | None = None
    type: Literal["approval_decided"] = "approval_decided"


@dataclass(slots=True, kw_only=True)
class ToolStarted(_Event):
    key: str
    agent: str
    task: str | None
    tool: str
    arguments: dict[str, Any]
    consequential: bool
    type: Literal["tool_started"] = "tool_started"


@dataclass(slots=True, kw_only=True)
class ToolFinished(_Event):
    """A tool's result. A call that was denied or had bad arguments finishes without having started."""

    key: str
    agent: str
    task: str | None
    tool: str
    output: str
    is_error: bool = False
    attachments: tuple[Attachment, ...] = ()
    type: Literal["tool_finished"] = "tool_finished"


@dataclass(slots=True, kw_only=True)
class Validated(_Event):
    """A validator judged the reply to the call `key`, or its type refused it. `fault` is None when it passed."""

    key: str
    fault: str | None
    type: Literal["validated"] = "validated"


@dataclass(slots=True, kw_only=True)
class Compacted(_Event):
    """From the call `key` on, the model is sent a shorter conversation.

    `summary` stands for the first `summarised` messages, and the tool results among the first `cleared` are left out.
    """

    key: str
    agent: str
    task: str | None
    summary: str | None = None
    summarised: int = 0
    cleared: int = 0
    type: Literal["compacted"] = "compacted"


@dataclass(slots=True, kw_only=True)
class WorkReturned(_Event):
    """A gate sent `work` back. Those tasks, the gate and the `outdated` tasks that built on them are pending again."""

    gate: str
    reason: str
    work: tuple[str, ...]
    outdated: tuple[str, ...] = ()
    # Whether the gate will send nothing back again.
    last: bool = False
    type: Literal["work_returned"] = "work_returned"

    @property
    def reopened(self) -> tuple[str, ...]:
        return (*self.work, *self.outdated, self.gate)


@dataclass(slots=True, kw_only=True)
class RunFinished(_Event):
    """The last event, unless the run is resumed. `messages` are the ones that the run added to its history."""

    status: RunStatus
    output: str | None = None
    structured: Any = None
    error: ErrorInfo | None = None
    governance: Governance = field(default_factory=Governance)
    messages: tuple[Message, ...] = ()
    # The compaction that a next run can reuse. Its positions are in the history followed by `messages`.
    compacted: Compacted | None = None
    type: Literal["run_finished"] = "run_finished"


StoredEvent = (
    RunStarted
    | RunResumed
    | Routed
    | Planned
    | TaskStarted
    | TaskFinished
    | CallStarted
    | CallFinished
    | ApprovalRequested
    | ApprovalDecided
    | ToolStarted
    | ToolFinished
    | Validated
    | Compacted
    | WorkReturned
    | RunFinished
)
Event = StoredEvent | TextDelta | TextWithdrawn
