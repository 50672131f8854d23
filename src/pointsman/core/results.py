"""What a run returns."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic

from pointsman.core.calls import CallRecord
from pointsman.core.decisions import Assessment, Governance, RoutingDecision
from pointsman.core.events import ApprovalRequested
from pointsman.core.serialization import as_json
from pointsman.core.tasks import ErrorInfo, RunStatus, TaskNode, TaskStatus

if TYPE_CHECKING:
    # The standard library's TypeVar takes a default only from Python 3.13.
    from typing_extensions import TypeVar

    Output = TypeVar("Output", default=Any)
else:
    from typing import TypeVar

    Output = TypeVar("Output")

PLAN_FORMAT = 1


def total_cost(costs: Iterable[float | None]) -> float | None:
    """The sum in USD, or None if any cost is unknown."""
    total = 0.0
    for cost in costs:
        if cost is None:
            return None
        total += cost
    return round(total, 12)


@dataclass(slots=True)
class TaskResult:
    """How one task went. `structured` is an instance of its `output_type`, and `data` is the same as JSON."""

    node: TaskNode
    status: TaskStatus = "pending"
    output: str | None = None
    structured: Any = None
    data: Any = None
    error: ErrorInfo | None = None
    cost: float | None = 0.0
    # For a gate, how often it has sent the work back.
    revisions: int = 0

    @property
    def id(self) -> str:
        return self.node.id

    @property
    def title(self) -> str:
        return self.node.title

    @property
    def assignee(self) -> str:
        return self.node.assignee

    def to_dict(self) -> dict[str, Any]:
        return self.node.as_task() | {
            "status": self.status,
            "output": self.output,
            "structured": self.data,
            "error": as_json(self.error),
            "cost": self.cost,
            "revisions": self.revisions,
        }


@dataclass(slots=True)
class ToolCallRecord:
    """One call of a tool. It has an `output` or an `error` once it has finished.

    A call that was refused or denied never started, so it has no `started_at`, and its `arguments` are unchecked.
    """

    key: str
    agent: str
    task: str | None
    tool: str
    arguments: dict[str, Any] | None = None
    output: str | None = None
    error: str | None = None
    started_at: float | None = None
    seconds: float = 0.0


@dataclass(frozen=True, slots=True)
class RunUsage:
    """The sum of some calls. `cost` is in USD, and None if any call's price is unknown."""

    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = 0.0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    estimated: bool = False

    @classmethod
    def of(cls, calls: Iterable[CallRecord]) -> "RunUsage":
        inputs = outputs = reads = writes = reasoning = 0
        costs = []
        estimated = False
        for call in calls:
            inputs += call.input_tokens
            outputs += call.output_tokens
            reads += call.cache_read_tokens
            writes += call.cache_write_tokens
            reasoning += call.reasoning_tokens
            costs.append(call.cost)
            estimated |= call.estimated
        return cls(inputs, outputs, total_cost(costs), reads, writes, reasoning, estimated)

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def remaining(self, max_tokens: int | None, max_cost: float | None) -> dict[str, Any]:
        """The caps for a next run that shares this budget. A spent cap becomes the smallest one above zero."""
        return {
            "max_tokens": max_tokens and max(max_tokens - self.tokens, 1),
            "max_cost": max_cost and max(max_cost - (self.cost or 0), 1e-12),
        }


@dataclass
class Result(Generic[Output]):
    """A run's answer, with the reason for every choice and the cost of every call.

    `structured` is an instance of the run's `output_type`, and None if the run gave none: check `ok` first.
    """

    run_id: str
    status: RunStatus
    goal: str
    output: str | None
    structured: Output
    data: Any
    error: ErrorInfo | None
    # `| Any` stands for a None that the caller can rule out, so that a type checker asks for no test of it.
    routing_decision: RoutingDecision | Any
    semantic_routing_assessment: Assessment | None
    tasks: list[TaskResult]
    calls: list[CallRecord]
    usage: RunUsage
    governance: Governance
    flags: list[str]
    receipt: dict[str, Any]
    pending_approvals: list[ApprovalRequested]
    # The conversation so far, as JSON, for the next run's `history`.
    messages: list[dict[str, Any]]
    tool_calls: list[ToolCallRecord] = field(default_factory=list)
    labels: dict[str, str] = field(default_factory=dict)
    write_state: Callable[[], dict[str, Any]] | None = field(default=None, repr=False, compare=False)

    @property
    def ok(self) -> bool:
        return self.status == "ok"

    @cached_property
    def state(self) -> dict[str, Any] | Any:
        """JSON from which `Orchestrator.resume` can go on, on any machine; None when the run is done."""
        return self.write_state() if self.write_state else None

    @property
    def plan(self) -> dict[str, Any]:
        """The task graph as a tasks file holds it."""
        return {"format": PLAN_FORMAT, "goal": self.goal, "tasks": [task.node.as_task() for task in self.tasks]}

    def to_dict(self) -> dict[str, Any]:
        return {
            "run_id": self.run_id,
            "status": self.status,
            "goal": self.goal,
            "output": self.output,
            "structured": self.data,
            "error": as_json(self.error),
            "routing_decision": as_json(self.routing_decision),
            "semantic_routing_assessment": as_json(self.semantic_routing_assessment),
            "tasks": [task.to_dict() for task in self.tasks],
            "calls": as_json(self.calls),
            "tool_calls": as_json(self.tool_calls),
            "usage": as_json(self.usage),
            "governance": as_json(self.governance),
            "flags": self.flags,
            "labels": self.labels,
            "receipt": self.receipt,
            "pending_approvals": as_json(self.pending_approvals),
        }
