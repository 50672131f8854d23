"""All that one run needs, loaded and checked."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pointsman.core.decisions import RoutingDecision
from pointsman.core.messages import Attachment, Message
from pointsman.core.tasks import TaskNode
from pointsman.routing.run_spec import RunSpec
from pointsman.runtime.structured_output import OutputSchema, Verdict, output_schema_of
from pointsman.tools.contract import Tool


@dataclass(slots=True)
class RunContext:
    run_id: str
    spec: RunSpec
    # None when it is a custom router's to make.
    decision: RoutingDecision | None
    workspace: Path
    tools: Mapping[str, Mapping[str, Tool]]
    history: tuple[Message, ...] = ()
    attachments: tuple[Attachment, ...] = ()
    shape: OutputSchema | None = None
    agent_shapes: Mapping[str, OutputSchema | None] = field(default_factory=dict)
    task_shapes: Mapping[str, OutputSchema | None] = field(default_factory=dict)
    validators: Mapping[str, Callable[[Any], Any]] = field(default_factory=dict)
    router: Any = None
    profiler: Any = None
    context: Any = None
    on_approval: Callable[..., Any] | None = None
    prepare_messages: Callable[..., Any] | None = None
    # Stop once the topology is chosen.
    route_only: bool = False

    @property
    def consequential(self) -> bool:
        return any(tool.consequential for tools in self.tools.values() for tool in tools.values())

    def shape_for(self, task: TaskNode, *, answers: bool) -> OutputSchema | None:
        """The task's own type, then the run's if the task gives the run's answer, then the agent's."""
        if task.gate:
            return output_schema_of(Verdict)
        if task.id in self.task_shapes:
            return self.task_shapes[task.id]
        return (self.shape if answers else None) or self.agent_shapes.get(task.assignee)
