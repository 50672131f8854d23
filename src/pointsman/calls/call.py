"""One call to a model, as the runtime asks for it, and how it can fail."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pointsman.core.calls import Phase
from pointsman.core.messages import Message, ToolSpec
from pointsman.core.routes import CallRoute
from pointsman.core.tasks import Problem

# The codes of tasks that failed for want of a reply. Resuming asks again, since nothing was paid for twice.
FAILURE_CODES = {
    "transient": "PROVIDER_UNAVAILABLE",
    "overflow": "CONTEXT_OVERFLOW",
    "no-credit": "NO_CREDIT",
    "unavailable": "MODEL_UNAVAILABLE",
    "auth": "AUTHENTICATION_FAILED",
    "bad-request": "BAD_REQUEST",
    "filtered": "REQUEST_FILTERED",
}


@dataclass(slots=True)
class Call:
    """`final` marks text that is the run's answer. With a `time_limit`, the call gets one attempt of that length."""

    key: str
    phase: Phase
    agent: str
    task: str | None
    route: CallRoute
    system: str
    messages: Sequence[Message]
    tools: Sequence[ToolSpec] = ()
    output_schema: dict[str, Any] | None = None
    final: bool = False
    # How many times the conversation has moved to a stronger model.
    escalation: int = 0
    max_output_tokens: int | None = None
    time_limit: float | None = None


class CallFailed(Exception):
    """No route gave a reply. The message lists each attempt."""

    def __init__(self, problem: Problem, *, timed_out: bool = False) -> None:
        super().__init__(problem.message)
        self.problem = problem
        self.timed_out = timed_out

    @property
    def transient(self) -> bool:
        return self.problem.code == FAILURE_CODES["transient"]
