"""The arguments and options that the `code` commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from pointsman.cli.options import read_goal

Request = Annotated[str, Argument(metavar="REQUEST", help="What to change; - reads it from stdin.")]
RootOption = Annotated[Path | None, Option("--root", metavar="FOLDER", help="Default: the project around this folder.")]
ContextFiles = Annotated[
    list[str] | None, Option("--context-file", metavar="FILE", help="Context that is known already; may be repeated.")
]
FileCount = Annotated[int | None, Option("--file-count", min=0, help="How many files the change is known to touch.")]


def read_request(request: str) -> str:
    return (read_goal(request, None) or "") if request == "-" else request
