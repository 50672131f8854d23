"""Dispatches to a command, and turns an error into one line and an exit status."""

import io
import os
import sys
from collections.abc import Callable
from functools import wraps
from importlib import import_module
from typing import Annotated

import typer

from pointsman.cli.output import answer, answer_json, note, one_line
from pointsman.core.errors import InputError, PointsmanError

# Each is a function or a Typer group in pointsman.cli. Only the one that runs is imported.
COMMANDS = {
    "wrap": "gateway:wrap",
    "serve": "gateway:serve",
    "run": "run:run",
    "explain": "explain:explain",
    "init": "config:init",
    "check": "explain:check",
    "trust": "config:trust",
    "schema": "config:schema",
    "runs": "runs:runs",
    "show": "runs:show",
    "prune": "runs:prune",
    "salvage": "runs:salvage",
    "report": "runs:report",
    "spend": "spend:spend",
    "whatif": "runs:whatif",
    "resume": "run:resume",
    "approve": "run:approve",
    "deny": "run:deny",
    "cancel": "temporal:cancel",
    "eval": "evals:evaluate",
    "measure": "evals:measure",
    "learn": "evals:learn",
    "code": "code:code",
    "mcp": "mcp:mcp",
    "worker": "temporal:worker",
}


def dispatch(arguments: list[str]) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    arguments = arguments or ["--help"]
    # Typer imports pydantic to convert the value of an unused --help, so the option exists only when it may be meant.
    helps = ["--help"] if any(argument.startswith("--h") for argument in arguments) else []
    try:
        status = _app(arguments)(arguments, prog_name="pointsman", standalone_mode=False, help_option_names=helps)
    except typer.TyperException as error:
        return _fail(InputError(f"{error.format_message()} See --help."), arguments)
    except PointsmanError as error:
        return _fail(error, arguments)
    except (KeyboardInterrupt, typer.Abort):
        if _wants_json(arguments):
            answer_json({"status": "cancelled", "error": {"code": "CANCELLED", "message": "interrupted"}})
        return 130
    except OSError as error:
        if not isinstance(error, BrokenPipeError):
            note(one_line(f"error: {error}"))
        # If stdout is what failed, Python would otherwise complain again as it flushes on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    return status if isinstance(status, int) else 0


def _app(arguments: list[str]) -> typer.Typer:
    named = bool(arguments) and arguments[0] in COMMANDS
    app = typer.Typer(add_completion=not named, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.callback(help="Runs AI agents and routes their work, with a reason for every choice.")(_global_options)
    for name in arguments[:1] if named else COMMANDS:
        module, _, attribute = COMMANDS[name].partition(":")
        command = getattr(import_module(f"pointsman.cli.{module}"), attribute)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            # What follows the program's name is the program's own.
            app.command(name, context_settings={"allow_interspersed_args": name != "wrap"})(_aborting(command))
    return app


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        answer(f"pointsman {version('pointsman')}")
        raise typer.Exit


def _global_options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Prints the version.")] = False,
) -> None:
    pass


def _aborting(command: Callable[..., None]) -> Callable[..., None]:
    """Typer would turn Ctrl-C into a bare exit status, and `--json` has promised an object."""

    @wraps(command)
    def guarded(**arguments: object) -> None:
        try:
            command(**arguments)
        except KeyboardInterrupt:
            raise typer.Abort from None

    return guarded


def _wants_json(arguments: list[str]) -> bool:
    return "--json" in arguments and arguments[0] != "wrap"


def _fail(error: PointsmanError, arguments: list[str]) -> int:
    note(f"error: {one_line(str(error), 1000)}")
    if _wants_json(arguments):
        answer_json({"status": "failed", "error": {"code": error.code, "message": str(error)}})
    return 2 if isinstance(error, InputError) else 1
