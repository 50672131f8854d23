"""Small helpers shared by `measure`, `learn` and `eval`."""

from collections.abc import Sequence

from pointsman.cli.output import one_line


def columns(rows: Sequence[Sequence[str]]) -> str:
    """Rows as aligned text: the first column to the left, the others to the right."""
    cells = [[one_line(cell, 60) for cell in row] for row in rows]
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    return "\n".join("  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]).rstrip() for row in cells)


def split_names(text: str) -> list[str]:
    """The distinct names in "a, b"."""
    return list(dict.fromkeys(name.strip() for name in text.split(",") if name.strip()))
