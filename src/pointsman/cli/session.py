"""Sees a run through for a command: progress, approvals, Ctrl-C, the answer and the exit status."""

import asyncio
import json
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import typer

from pointsman.api.orchestrator import Orchestrator
from pointsman.api.stream import RunStream
from pointsman.cli.output import answer, answer_json, note, one_line, stdout_guarded
from pointsman.cli.progress import Progress
from pointsman.cli.project import confirm, interactive
from pointsman.cli.summary import approval_lines, summary_lines
from pointsman.core.errors import RoutingError
from pointsman.core.events import ApprovalRequested, Event
from pointsman.core.results import Result
from pointsman.core.threads import in_thread

# Starts the run with the options that the session adds, as in `partial(orchestrator.stream_team, team, goal)`.
Start = Callable[..., RunStream]


def carry_out(
    orchestrator: Orchestrator,
    start: Start,
    *,
    yes: bool,
    notes: Sequence[str] = (),
    watch: Callable[[Event], None] | None = None,
) -> Result:
    """Runs to the end, and closes the orchestrator. Ctrl-C gives a cancelled result.

    `notes` are said once the run has begun, so that bad input gets one line alone. `watch` sees each event.
    """
    with stdout_guarded():
        return asyncio.run(_Session(yes, watch).run(orchestrator, start, notes))


def conclude(result: Result, *, as_json: bool, recorded: bool) -> None:
    """Prints the answer and the summary, and exits with the run's status."""
    if as_json:
        answer_json(result.to_dict())
    elif result.status == "planned":
        print(json.dumps(result.plan, indent=2))
    elif result.data is not None and result.ok:
        answer(json.dumps(result.data, indent=2, ensure_ascii=False))
    elif result.output:
        answer(result.output)
    note("\n".join(["", *summary_lines(result, recorded=recorded)]))
    if result.status == "awaiting_approval" and not recorded:
        note("Run it again with --yes, or on a terminal.")
    raise typer.Exit(exit_status(result))


def exit_status(result: Result) -> int:
    if result.status == "awaiting_approval":
        return 3
    if result.error and result.error.code == "CANCELLED":
        return 130
    return 0 if result.status in ("ok", "planned") and result.governance.conclusion != "unsatisfied" else 1


class _Session:
    def __init__(self, yes: bool, watch: Callable[[Event], None] | None) -> None:
        self._yes = yes
        self._watch = watch
        self._asks = interactive()
        self._one_question = asyncio.Lock()
        self._progress = Progress()
        if sys.stderr.isatty():
            from pointsman.cli.live import LiveProgress

            self._progress = LiveProgress()

    async def run(self, orchestrator: Orchestrator, start: Start, notes: Sequence[str]) -> Result:
        options = {"on_approval": self._decide, "on_event": self._watch, "stream_text": sys.stderr.isatty()}
        try:
            async with orchestrator, start(**options) as run:
                for line in notes:
                    note(one_line(line))
                with _cancelling_on_signals(run), self._progress.showing():
                    async for event in run:
                        self._progress.show(event)
        except RoutingError as error:
            if not isinstance(error.result, Result):
                raise
            return error.result
        return run.result

    async def _decide(self, request: ApprovalRequested) -> bool | None:
        if self._yes:
            return True
        if not self._asks:
            return None
        async with self._one_question:
            with self._progress.paused():
                note("\n".join(approval_lines(request)))
                return await in_thread(confirm, "Allow it?")


@contextmanager
def _cancelling_on_signals(run: RunStream) -> Iterator[None]:
    loop = asyncio.get_running_loop()

    def interrupt(*_: object) -> None:
        # A second Ctrl-C ends the process at once.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        loop.call_soon_threadsafe(run.cancel)

    # A deployment that ends this process must not end a run on Temporal with it.
    names = ("SIGINT",) if run.outlives_process else ("SIGINT", "SIGTERM", "SIGHUP")
    # Under nohup, a hang-up stays ignored.
    numbers = [getattr(signal, name) for name in names if hasattr(signal, name)]
    numbers = [number for number in numbers if number.name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN]
    before = {number: signal.signal(number, interrupt) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
