"""`pointsman serve` and `pointsman wrap`."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from pointsman.cli.options import ConfigFile, Label, read_label_options
from pointsman.cli.output import counted, dollars, note, one_line
from pointsman.core.errors import StoreError

if TYPE_CHECKING:
    from pointsman.config.schema import Config
    from pointsman.gateway.server import Gateway

_NOT_FOUND = 127


def serve(
    host: Annotated[str, Option("--host", help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option("--port", min=0, max=65535, help="The port; 0 takes a free one.")] = 8765,
    config: ConfigFile = None,
) -> None:
    """Serves OpenAI's and Anthropic's APIs, with your rules, fallback and caps."""
    import asyncio
    import logging

    from pointsman.api.defaults import with_defaults
    from pointsman.config.project import open_project
    from pointsman.gateway.access import KEY_VARIABLE, Keys
    from pointsman.gateway.server import Gateway, serve_until_signalled

    project = open_project(config)
    project.require_trust()
    project = with_defaults(project)
    keys = Keys(project.config)
    gateway = Gateway(project.config, keys, host, port)
    logging.basicConfig(format="%(asctime)s %(message)s", level=logging.WARNING)

    def announce() -> None:
        for fault in gateway.routes.faults():
            note(one_line(f"warning: {fault}"))
        if keys.made:
            note(f"No key is set, so this one holds until the gateway stops: {KEY_VARIABLE}={keys.made}")
        note(f"Listening on {gateway.url}. OpenAI's clients take {gateway.url}/v1 as their base URL.")

    asyncio.run(serve_until_signalled(gateway, announce))


def wrap(
    command: Annotated[list[str], Argument(metavar="-- COMMAND...", help="The program, such as claude.")],
    config: ConfigFile = None,
    cheap: Annotated[
        str | None, Option("--cheap", metavar="MODEL", help="The model for subagents, titles and other chores.")
    ] = None,
    max_cost: Annotated[float | None, Option("--max-cost", metavar="USD", help="The session's cost cap.")] = None,
    label: Label = None,
) -> None:
    """Runs a program through a gateway of its own, and says what it spent."""
    import asyncio
    import logging
    import shutil
    import tempfile

    from pointsman.config.options import merge_config
    from pointsman.config.project import open_project
    from pointsman.config.schema import read_labels
    from pointsman.gateway.access import Secret
    from pointsman.gateway.programs import launch_through
    from pointsman.gateway.server import Gateway
    from pointsman.gateway.wrapping import CHEAP_PHASES, run_program, with_cheap_model

    project = open_project(config)
    project.require_trust()
    settings = project.config if max_cost is None else merge_config(project.config, {"max_cost": max_cost})
    settings = settings if cheap is None else with_cheap_model(settings, cheap)
    access = Secret(read_labels(read_label_options(label), "--label"))
    if (executable := shutil.which(command[0])) is None:
        note(one_line(f'error: there is no program "{command[0]}"; install it, or give its path'))
        raise typer.Exit(_NOT_FOUND)
    added = len(CHEAP_PHASES) if cheap else 0
    gateway = Gateway(settings, access, title=f"{Path(command[0]).name} session", optional_rules=added)
    access.root = gateway.url
    # The terminal is the program's, so nothing is logged to it. Each failed attempt is in the record.
    logging.getLogger().addHandler(logging.NullHandler())

    async def run() -> int:
        async with gateway:
            return await run_program(launch, executable)

    with tempfile.TemporaryDirectory(prefix="pointsman-") as folder:
        launch = launch_through(access, command, Path(folder))
        gateway.routes.check_optional_rules(access.upstreams)
        for warning in launch.warnings:
            note(one_line(f"warning: {warning}"))
        status = asyncio.run(run())
    with suppress(OSError):  # The terminal may have gone.
        warnings = (one_line(f"warning: {warning}") for warning in launch.warnings if sys.stderr.isatty())
        note("\n".join(["", *_summary(gateway, settings), *warnings]))
    raise typer.Exit(status)


def _summary(gateway: "Gateway", config: "Config") -> Iterator[str]:
    from pointsman.cli.summary import session_lines

    sessions = gateway.sessions
    if sessions.failure:
        yield one_line(f"warning: some calls were not recorded, and are left out here: {sessions.failure}")
    elif not (sessions.run_ids or sessions.refusal):
        yield "No model call came through the gateway. If the program made any, a setting of its own bypassed it."
    with gateway.store as store, suppress(StoreError):
        if sessions.run_ids:
            yield from session_lines([event for run_id in sessions.run_ids for event in store.events(run_id)])
            yield from _possible_saving(gateway, config)
            yield f"Details: pointsman show {sessions.run_ids[0]}"
    if sessions.refusal:
        verb = "was" if sessions.refused == 1 else "were"
        yield one_line(f"{counted(sessions.refused, 'call')} {verb} refused: {sessions.refusal}")
    for path, number in gateway.passed_on.items():
        yield one_line(f"{counted(number, 'request')} to {path} went on unread: not routed, capped or counted.")


def _possible_saving(gateway: "Gateway", config: "Config") -> Iterator[str]:
    """What --cheap would have saved, if no rule took the subagents and chores."""
    from pointsman.api.defaults import STARTER_MODELS
    from pointsman.gateway.wrapping import CHEAP_PHASES, with_cheap_model
    from pointsman.providers.profiles import profile_of
    from pointsman.records.whatif import what_if

    runs = [gateway.store.read(run_id) for run_id in gateway.sessions.run_ids]
    chores = [call for run in runs for call in run.state.calls if call.phase in CHEAP_PHASES]
    makers = {profile_of(call.model).maker for call in chores}
    if len(makers) == 1 and all(call.rule is None for call in chores) and (maker := makers.pop()) in STARTER_MODELS:
        model = STARTER_MODELS[maker][1]
        if (difference := what_if(runs, with_cheap_model(config, model)).difference) and difference < 0:
            yield f"--cheap {model} would have saved {dollars(-difference)}, if it used as many tokens."
