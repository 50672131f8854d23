"""Runs a run from a command, with progress, approval prompts and Ctrl-C, and prints its result."""

import asyncio
import json
import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import typer

from pointsman.api.orchestrator import Orchestrator
from pointsman.api.stream import RunStream
from pointsman.cli.output import answer, answer_json, confirm, interactive, note, one_line, stdout_guarded
from pointsman.cli.progress import Progress
from pointsman.cli.summary import approval_lines, summary_lines
from pointsman.core.errors import RoutingError
from pointsman.core.events import ApprovalRequested, Event
from pointsman.core.results import Result
from pointsman.core.threads import in_thread


def run_with_progress(
    orchestrator: Orchestrator,
    start: Callable[..., RunStream],
    *,
    yes: bool,
    notes: Sequence[str] = (),
    watch: Callable[[Event], None] | None = None,
) -> Result:
    """Runs to the end, and closes the orchestrator. Ctrl-C gives a cancelled result.

    `start` takes more options, as `partial(orchestrator.stream_team, team, goal)` does. `notes` are printed once the
    run has begun, so that bad input gets one line alone. `watch` sees each event.
    """
    progress, can_ask, prompt_lock = Progress(), interactive(), asyncio.Lock()

    async def ask_approval(request: ApprovalRequested) -> bool | None:
        if yes or not can_ask:
            return yes or None
        async with prompt_lock:
            with progress.paused():
                note("\n".join(approval_lines(request)))
                return await in_thread(confirm, "Allow it?")

    async def follow() -> Result:
        async with orchestrator, start(on_approval=ask_approval, on_event=watch, stream_text=progress.live) as run:
            for line in (*notes, *(f"warning: {warning}" for warning in run.warnings)):
                note(one_line(line))
            with _cancelling_on_signals(run), progress:
                async for event in run:
                    progress.show(event)
        return run.result

    try:
        with stdout_guarded():
            return asyncio.run(follow())
    except RoutingError as error:
        if not isinstance(error.result, Result):
            raise
        return error.result


def print_result_and_exit(result: Result, *, as_json: bool, recorded: bool) -> None:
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
    raise typer.Exit(_exit_status(result))


def _exit_status(result: Result) -> int:
    if result.status == "awaiting_approval":
        return 3
    if result.error and result.error.code == "CANCELLED":
        return 130
    return 0 if result.status in ("ok", "planned") and result.governance.conclusion != "unsatisfied" else 1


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
