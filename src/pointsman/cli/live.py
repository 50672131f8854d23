"""A run's progress on a terminal: the plain lines, and under them what is going on now."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from pointsman.cli.output import dollars, one_line, plain
from pointsman.cli.progress import Progress
from pointsman.core import events as ev

_MOST_ROWS = 8
_TAIL = 200


@dataclass(slots=True)
class _Activity:
    label: str
    tail: str = ""


class LiveProgress(Progress):
    def __init__(self) -> None:
        super().__init__()
        self._active: dict[str, _Activity] = {}
        self._done = self._tokens = 0
        self._cost: float | None = 0.0
        self._held: list[str] | None = None
        self._spinner = Spinner("dots")
        self._console = Console(file=sys.stderr, markup=False, highlight=False, emoji=False)
        self._live = self._new_display()

    @contextmanager
    def showing(self) -> Iterator[None]:
        self._live.start()
        try:
            yield
        finally:
            self._live.stop()

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._live.stop()
        self._held = []
        try:
            yield
        finally:
            held, self._held = self._held, None
            for line in held:
                self.say(line)
            # A stopped display remembers its height, and would erase that many lines of the question.
            self._live = self._new_display()
            self._live.start()

    def say(self, line: str) -> None:
        if self._held is None:
            self._console.print(Text(plain(line)), soft_wrap=True)
        else:
            self._held.append(line)

    def show(self, event: ev.Event) -> None:
        match event:
            case ev.CallStarted(call=call):
                node = self._tasks.get(call.task or "")
                what = call.phase if node is None or self._single else one_line(node.title, 40)
                self._active[call.key] = _Activity(f"{what} · {call.agent} · {call.endpoint}:{call.model}")
            case ev.TextDelta() if activity := self._active.get(event.key):
                activity.tail = (activity.tail + event.text)[-_TAIL:]
            case ev.CallFinished(call=call):
                self._active.pop(call.key, None)
                self._tokens += call.input_tokens + call.output_tokens
                self._cost = None if self._cost is None or call.cost is None else self._cost + call.cost
            case ev.TaskFinished() if event.status != "pending":
                self._done += 1
        super().show(event)

    def _new_display(self) -> Live:
        return Live(console=self._console, get_renderable=self._render, transient=True, refresh_per_second=10)

    def _render(self) -> RenderableType:
        rows = []
        for activity in list(self._active.values())[:_MOST_ROWS]:
            label = one_line(activity.label)
            room = max(self._console.width - len(label) - 6, 0)
            tail = one_line(activity.tail)[-room:] if room else ""
            rows.append(Text.assemble(f"  {label}  ", (tail, "dim"), no_wrap=True, overflow="ellipsis"))
        tasks = f"{self._done:,} of {len(self._tasks):,} tasks, " if len(self._tasks) > 1 else ""
        self._spinner.update(text=Text(f"{tasks}{self._tokens:,} tokens, {dollars(self._cost)}", style="bold"))
        return Group(*rows, self._spinner)
