"""A run's progress on stderr: a line for each event of note and, on a terminal, a live view of the calls in flight."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console, Group
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from pointsman.cli.output import counted, dollars, note, one_line, plain
from pointsman.cli.summary import route_lines, usage_text
from pointsman.core import events as ev
from pointsman.core.calls import CallRecord
from pointsman.core.decisions import RoutingDecision
from pointsman.core.results import RunUsage, total_cost
from pointsman.core.tasks import TaskNode

_MOST_ROWS = 8
_TAIL_CHARACTERS = 200


class Progress:
    """A context manager, within which the live view is shown."""

    def __init__(self) -> None:
        self.live = sys.stderr.isatty()
        self._decision: RoutingDecision | None = None
        self._tasks: dict[str, TaskNode] = {}
        self._calls: dict[str | None, list[CallRecord]] = {}
        # Each call's label, and the end of its text so far.
        self._in_flight: dict[str, tuple[str, str]] = {}
        self._done = self._tokens = 0
        self._cost: float | None = 0.0
        self._deferred: list[str] | None = None
        self._spinner = Spinner("dots")
        self._console = Console(file=sys.stderr, markup=False, highlight=False, emoji=False)
        self._display = self._new_display()

    def __enter__(self) -> None:
        if self.live:
            self._display.start()

    def __exit__(self, *_: object) -> None:
        self._display.stop()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Frees the terminal for a prompt. Lines that come meanwhile are printed afterwards."""
        self._display.stop()
        self._deferred = []
        try:
            yield
        finally:
            deferred, self._deferred = self._deferred, None
            for line in deferred:
                self._print(line)
            # A stopped display remembers its height, and would erase that many lines of the prompt.
            self._display = self._new_display()
            self._display.start()

    def show(self, event: ev.Event) -> None:
        match event:
            case ev.RunStarted() if address := event.setup.temporal:
                line = f"Run {event.run_id} is on Temporal at {address}, and goes on if this process ends."
                self._print(one_line(line))
            case ev.Routed() if event.decision != self._decision:
                self._decision = event.decision
                self._print("\n".join(route_lines(event.decision)))
            case ev.Planned():
                self._tasks = {node.id: node for node in event.tasks}
                if not self._single:
                    self._print(f"Plan: {counted(len(event.tasks), 'task')}")
            case ev.CallStarted(call=call) if self.live:
                node = self._tasks.get(call.task or "")
                what = call.phase if node is None or self._single else one_line(node.title, 40)
                self._in_flight[call.key] = one_line(f"{what} · {call.agent} · {call.endpoint}:{call.model}"), ""
            case ev.TextDelta() if event.key in self._in_flight:
                label, tail = self._in_flight[event.key]
                self._in_flight[event.key] = label, (tail + event.text)[-_TAIL_CHARACTERS:]
            case ev.CallFinished(call=call):
                self._in_flight.pop(call.key, None)
                self._tokens += call.input_tokens + call.output_tokens
                self._cost = total_cost((self._cost, call.cost))
                self._calls.setdefault(call.task, []).append(call)
                if call.outcome not in ("ok", "cancelled"):
                    line = f"{call.endpoint}:{call.model} {call.outcome}: {call.error or ''}"
                    self._print("  " + one_line(line, 200))
            case ev.Compacted():
                self._print("  " + one_line(f"{event.agent}'s conversation is shortened to fit its model", 200))
            case ev.WorkReturned():
                self._done -= len(event.reopened)
                self._print("  " + one_line(f"{event.gate} sends the work back: {event.reason}", 400))
            case ev.ToolFinished(is_error=True):
                self._print("  " + one_line(f"{event.tool} failed: {event.output.removeprefix('Error: ')}", 200))
            case ev.ToolStarted():
                self._print("  " + one_line(f"{event.agent} runs {event.tool}", 200))
            case ev.TaskFinished() if event.status != "pending":
                self._done += 1
                if not self._single:
                    self._print("  " + self._task_line(event))

    def _print(self, line: str) -> None:
        if self._deferred is not None:
            self._deferred.append(line)
        elif self.live:
            self._console.print(Text(plain(line)), soft_wrap=True)
        else:
            note(line)

    def _new_display(self) -> Live:
        return Live(console=self._console, get_renderable=self._render, transient=True, refresh_per_second=10)

    def _render(self) -> Group:
        rows = []
        for label, text in list(self._in_flight.values())[:_MOST_ROWS]:
            room = max(self._console.width - len(label) - 6, 0)
            tail = one_line(text)[-room:] if room else ""
            rows.append(Text.assemble(f"  {label}  ", (tail, "dim"), no_wrap=True, overflow="ellipsis"))
        tasks = f"{self._done:,} of {len(self._tasks):,} tasks, " if len(self._tasks) > 1 else ""
        self._spinner.update(text=Text(f"{tasks}{self._tokens:,} tokens, {dollars(self._cost)}", style="bold"))
        return Group(*rows, self._spinner)

    @property
    def _single(self) -> bool:
        return self._decision is not None and self._decision.mode == "single"

    def _task_line(self, event: ev.TaskFinished) -> str:
        node, calls = self._tasks.get(event.task), self._calls.pop(event.task, [])
        what = f"{one_line(node.title, 80)} ({node.assignee})" if node else event.task
        line = f"{event.status}: {what}"
        if calls:
            line += f" on {calls[-1].endpoint}:{calls[-1].model}, {usage_text(RunUsage.of(calls))}"
        return one_line(f"{line}; {event.error.message}" if event.error else line, 400)
