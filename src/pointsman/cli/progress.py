"""A run's progress as plain lines, for logs and pipes."""

from collections.abc import Iterator
from contextlib import contextmanager

from pointsman.cli.output import note, one_line
from pointsman.cli.summary import counted, route_lines, spend_text
from pointsman.core import events as ev
from pointsman.core.calls import CallRecord
from pointsman.core.decisions import RoutingDecision
from pointsman.core.results import RunUsage
from pointsman.core.tasks import TaskNode


class Progress:
    def __init__(self) -> None:
        self._decision: RoutingDecision | None = None
        self._tasks: dict[str, TaskNode] = {}
        self._calls: dict[str | None, list[CallRecord]] = {}

    @contextmanager
    def showing(self) -> Iterator[None]:
        """Takes the terminal for as long as the run lasts."""
        yield

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Leaves the terminal to a question."""
        yield

    def say(self, line: str) -> None:
        note(line)

    def show(self, event: ev.Event) -> None:
        match event:
            case ev.RunStarted() if address := event.setup.temporal:
                self.say(one_line(f"Run {event.run_id} is on Temporal at {address}, and goes on if this process ends."))
            case ev.Routed() if event.decision != self._decision:
                self._decision = event.decision
                self.say("\n".join(route_lines(event.decision)))
            case ev.Planned():
                self._tasks = {node.id: node for node in event.tasks}
                if not self._single:
                    self.say(f"Plan: {counted(len(event.tasks), 'task')}")
            case ev.CallFinished():
                call = event.call
                self._calls.setdefault(call.task, []).append(call)
                if call.outcome not in ("ok", "cancelled"):
                    self.say("  " + one_line(f"{call.endpoint}:{call.model} {call.outcome}: {call.error or ''}", 200))
            case ev.ToolStarted():
                self.say("  " + one_line(f"{event.agent} runs {event.tool}", 200))
            case ev.TaskFinished() if event.status != "pending" and not self._single:
                self.say("  " + self._task_line(event))

    @property
    def _single(self) -> bool:
        return self._decision is not None and self._decision.mode == "single"

    def _task_line(self, event: ev.TaskFinished) -> str:
        node, calls = self._tasks.get(event.task), self._calls.pop(event.task, [])
        line = (
            f"{event.status}: {one_line(node.title, 80)} ({node.assignee})" if node else f"{event.status}: {event.task}"
        )
        if calls:
            line += f" on {calls[-1].endpoint}:{calls[-1].model}, {spend_text(RunUsage.of(calls))}"
        return one_line(f"{line}; {event.error.message}" if event.error else line, 400)
