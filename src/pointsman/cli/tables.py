"""Lines up rows of text."""

from collections.abc import Sequence

from pointsman.cli.output import one_line


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    """Indented lines, with every column to the left."""
    return [f"  {line}" for line in _aligned(rows, width=600, figures=False)]


def columns(rows: Sequence[Sequence[str]]) -> str:
    """A label to the left, and figures to the right."""
    return "\n".join(_aligned(rows, width=60, figures=True))


def _aligned(rows: Sequence[Sequence[str]], *, width: int, figures: bool) -> list[str]:
    cells = [[one_line(cell, width) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    pad = str.rjust if figures else str.ljust
    return ["  ".join([row[0].ljust(widths[0]), *map(pad, row[1:], widths[1:])]).rstrip() for row in cells]
