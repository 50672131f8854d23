"""What one conversation starts from, and how it ends."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pointsman.core.calls import RulePhase
from pointsman.core.messages import Message
from pointsman.core.tasks import TaskNode
from pointsman.routing.model_router import AgentLike
from pointsman.runtime.actions import ActionLog
from pointsman.runtime.conversation import Done, Failed
from pointsman.runtime.structured_output import OutputSchema
from pointsman.tools.contract import Tool


@dataclass(slots=True)
class AgentInvocation:
    """`key_prefix` starts the keys of its calls, and a learned router judges `routing_text`. The last message asks."""

    key_prefix: str
    phase: RulePhase
    agent_settings: AgentLike
    name: str
    system: str
    messages: list[Message]
    routing_text: str
    output_schema: OutputSchema | None = None
    final: bool = False
    tools: Mapping[str, Tool] = field(default_factory=dict)
    validators: Sequence[Callable[[Any], Any]] = ()
    # The task that is charged for its calls, and the one whose fields rules can match.
    task: str | None = None
    node: TaskNode | None = None
    delegators: tuple[str, ...] = ()
    actions: ActionLog = field(default_factory=ActionLog)


@dataclass(slots=True)
class AgentOutcome:
    step: Done | Failed
    value: Any = None
    data: Any = None
