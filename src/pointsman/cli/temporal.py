"""`pointsman worker` and `cancel`."""

import signal
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Option

from pointsman.cli import options as opt
from pointsman.cli.output import note, one_line, respond
from pointsman.core.errors import InputError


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

    from pointsman.api.defaults import with_defaults
    from pointsman.cli.config import open_trusted
    from pointsman.temporal.worker import GRACE_SECONDS, Worker, silence_sdk_warnings

    project = with_defaults(open_trusted(config), model)
    silence_sdk_warnings()
    server = Worker(project, allow=allow or (), temporal=temporal, workspace=workspace, max_concurrency=max_concurrency)
    signals = (signal.SIGINT, signal.SIGTERM)

    def stop(waiting: asyncio.Task[None], *_: object) -> None:
        for number in signals:
            signal.signal(number, signal.SIG_DFL)
        waiting.get_loop().call_soon_threadsafe(waiting.cancel)

    async def serve() -> None:
        async with server:
            waiting = asyncio.create_task(server.wait())
            for number in signals:
                signal.signal(number, partial(stop, waiting))
            for line in (*project.notes, *(f"warning: {warning}" for warning in server.warnings)):
                note(one_line(line))
            note(one_line(f'Serving the task queue "{server.connection.queue}" at {server.connection.address}.'))
            await asyncio.wait([waiting])
            if not waiting.cancelled():
                waiting.result()
            note(f"Stopping. Calls and tools under way get {GRACE_SECONDS} s to finish; a second signal ends them now.")

    asyncio.run(serve())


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
    outcomes = {"running": "will stop as soon as a worker takes it up", "cancelled": "is cancelled"}
    text = f"Run {run_id} {outcomes.get(status, f'had already ended: {status}')}."
    respond(as_json, {"run_id": run_id, "status": status}, text)
