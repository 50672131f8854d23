"""`pointsman worker` and `cancel`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from pointsman.cli import options as opt
from pointsman.cli.output import answer, answer_json, note, one_line
from pointsman.core.errors import InputError

if TYPE_CHECKING:
    from pointsman.temporal.worker import Worker


def worker(
    config: opt.ConfigFile = None,
    temporal: opt.Temporal = None,
    model: opt.Model = None,
    workspace: opt.Workspace = None,
    max_concurrency: Annotated[int | None, Option(help="Tasks that this worker holds at once.")] = None,
    allow: Annotated[
        list[str] | None,
        Option(metavar="MODULE:NAME", help="A validator or output type that tasks may name; may be repeated."),
    ] = None,
) -> None:
    """Serves the runs that are sent to Temporal, with this config's agents, tools and keys."""
    import asyncio

    from pointsman.cli.project import trusted_project
    from pointsman.temporal.worker import Worker, silence_sdk_warnings

    project = trusted_project(config, model)
    silence_sdk_warnings()
    serving = Worker(
        project, allow=allow or (), temporal=temporal, workspace=workspace, max_concurrency=max_concurrency
    )
    asyncio.run(_serve(serving, project.notes))


async def _serve(serving: "Worker", notes: list[str]) -> None:
    import asyncio
    import signal

    from pointsman.temporal.worker import GRACE_SECONDS

    loop, signals = asyncio.get_running_loop(), (signal.SIGINT, signal.SIGTERM)

    def stop(*_: object) -> None:
        for number in signals:
            signal.signal(number, signal.SIG_DFL)
        loop.call_soon_threadsafe(waiting.cancel)

    async with serving:
        waiting = asyncio.create_task(serving.wait())
        for number in signals:
            signal.signal(number, stop)
        for line in (*notes, *(f"warning: {warning}" for warning in serving.warnings)):
            note(one_line(line))
        note(one_line(f'Serving the task queue "{serving.connection.queue}" at {serving.connection.address}.'))
        await asyncio.wait([waiting])
        if not waiting.cancelled():
            waiting.result()
        note(f"Stopping. Calls and tools under way get {GRACE_SECONDS} s to finish; a second signal ends them now.")


def cancel(
    run: opt.RunId, temporal: opt.Temporal = None, workspace: opt.Workspace = None, as_json: opt.AsJson = False
) -> None:
    """Cancels a run that was sent to Temporal. It can be resumed."""
    import asyncio

    from pointsman.api.stored_runs import resolve_run
    from pointsman.records.store import Store

    with Store() as store:
        run_id, address = resolve_run(store, run, workspace or Path(), {"temporal": temporal})
        if not address:
            raise InputError(f"run {run_id} was not sent to Temporal; stop it with Ctrl-C, or by ending its process")
        from pointsman.temporal.remote_run import cancel_on

        status = asyncio.run(cancel_on(address, store, run_id))
    if as_json:
        answer_json({"run_id": run_id, "status": status})
    elif status == "running":
        answer(f"Run {run_id} will stop as soon as a worker takes it up.")
    else:
        answer(f"Run {run_id} is cancelled." if status == "cancelled" else f"Run {run_id} had already ended: {status}.")
