"""The arguments and options that the `code` commands share."""

from typing import Annotated, Any

from typer import Argument, Option
from typer.core import TyperCommand

from pointsman.core.errors import InputError

Request = Annotated[str, Argument(metavar="REQUEST", help="What to change; - reads it from stdin.")]
RootOption = Annotated[str | None, Option("--root", metavar="FOLDER", help="Default: the project around this folder.")]
ContextFiles = Annotated[
    list[str] | None, Option("--context-file", metavar="FILE", help="Context that is known already; may be repeated.")
]
FileCount = Annotated[str | None, Option("--file-count", metavar="N", help="How many files the change touches.")]


class TextCommand(TyperCommand):
    """A command whose parameters are all text or flags, and so need no conversion.

    Typer converts every value but a flag's with pydantic, whose import takes as long as the rest of such a command.
    """

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        values, extra, _ = self.make_parser(ctx).parse_args(list(args))
        given = {name: value for name, value in values.items() if value not in (None, ())}
        if extra or "help" in given or any(param.required and param.name not in given for param in self.params):
            return super().parse_args(ctx, args)  # for its help page or its error
        ctx.params.update(given)
        return []


def read_count(count: str | None) -> int | None:
    try:
        return None if count is None else int(count)
    except ValueError:
        raise InputError(f'--file-count is "{count}"; give a whole number') from None


def read_request(request: str) -> str:
    if request != "-":
        return request
    from pointsman.cli.goal import read_goal

    return read_goal(request, None) or ""
