"""Lays a task graph out from left to right, in pixels."""

from collections.abc import Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter
from itertools import islice
from statistics import fmean
from typing import NamedTuple

from pointsman.core.tasks import TaskNode

_MOST_CARDS = 48
_MOST_EDGES = 5_000


class _Grid(NamedTuple):
    width: int
    height: int
    gap: int
    layer_gap: int
    rows: int


_CARDS = _Grid(width=236, height=68, gap=12, layer_gap=52, rows=_MOST_CARDS)
_SQUARES = _Grid(width=14, height=14, gap=3, layer_gap=36, rows=25)


@dataclass(frozen=True, slots=True)
class Graph:
    """A large graph is `compact`: a square for each task, with a tall layer folded into a block."""

    compact: bool
    width: int
    height: int
    places: dict[str, tuple[int, int]]
    edges: str
    edges_left_out: int


def lay_out(nodes: Sequence[TaskNode]) -> Graph:
    grid = _CARDS if len(nodes) <= _MOST_CARDS else _SQUARES
    ids = {node.id for node in nodes}
    before = {node.id: [name for name in node.depends_on if name in ids] for node in nodes}
    layers = _layers(before)
    step = grid.height + grid.gap
    tallest = min(grid.rows, max(map(len, layers), default=0))
    depth = {name: index for index, layer in enumerate(layers) for name in layer}
    skips_a_layer = any(depth[name] - depth[each] > 1 for name, names in before.items() for each in names)
    places: dict[str, tuple[int, int]] = {}
    left = 0
    for layer in layers:
        # A task sits level with what it depends on, so that few edges cross.
        layer.sort(key=lambda name: fmean([places[each][1] for each in before[name]] or [0]))
        spare = tallest - min(grid.rows, len(layer))
        top = spare // 2 * step if skips_a_layer else spare * step // 2
        for index, name in enumerate(layer):
            column, row = divmod(index, grid.rows)
            places[name] = (left + column * (grid.width + grid.gap), top + row * step)
        left = places[layer[-1]][0] + grid.width + grid.layer_gap
    curves = (_curve(places[each], places[name], grid) for name, names in before.items() for each in names)
    return Graph(
        compact=grid is _SQUARES,
        width=max(0, left - grid.layer_gap),
        height=max(0, tallest * step - grid.gap),
        places=places,
        edges="".join(islice(curves, _MOST_EDGES)),
        edges_left_out=max(0, sum(map(len, before.values())) - _MOST_EDGES),
    )


def _layers(before: dict[str, list[str]]) -> list[list[str]]:
    given_order = {name: index for index, name in enumerate(before)}
    sorter = TopologicalSorter(before)
    sorter.prepare()
    layers = []
    while ready := sorter.get_ready():
        layers.append(sorted(ready, key=given_order.__getitem__))
        sorter.done(*ready)
    return layers


def _curve(start: tuple[int, int], end: tuple[int, int], grid: _Grid) -> str:
    x1, y1 = start[0] + grid.width, start[1] + grid.height // 2
    x2, y2 = end[0], end[1] + grid.height // 2
    if x2 - x1 == grid.layer_gap:
        return f"M{x1} {y1}{_bend(x1, y1, y2, grid)}"
    # A long edge runs between two rows, since behind a task it would look like that task's own.
    gutter, turn = y1 + (grid.height + grid.gap) // 2, x2 - grid.layer_gap
    if grid is _SQUARES:
        return f"M{x1} {y1}H{turn}{_bend(turn, y1, y2, grid)}"
    return f"M{x1} {y1}{_bend(x1, y1, gutter, grid)}H{turn}{_bend(turn, gutter, y2, grid)}"


def _bend(x: int, y1: int, y2: int, grid: _Grid) -> str:
    middle = x + grid.layer_gap // 2
    return f"C{middle} {y1} {middle} {y2} {x + grid.layer_gap} {y2}"
