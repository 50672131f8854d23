"""Turns the coordinator's plan into the subtasks of a task folder."""

import re
from collections.abc import Sequence
from graphlib import TopologicalSorter
from typing import Any

from pointsman.coding.paths import delivered_paths, overlap
from pointsman.coding.work.briefs import CRITERION_LINE, FILES_LINE
from pointsman.core.tasks import Node


def subtasks_of(nodes: Sequence[Node], *, independent: bool) -> list[dict[str, Any]]:
    """In an order that can be followed, with a dependency added wherever two tasks could write to one file.

    A task that names no file could write to any, unless the user said that the jobs are `independent`.
    """
    by_id = {node.id: node for node in nodes}
    order = list(
        TopologicalSorter({node.id: () for node in nodes} | {n.id: n.depends_on for n in nodes}).static_order()
    )
    subtasks: list[dict[str, Any]] = []
    ancestors: dict[int, set[int]] = {}
    for number, name in enumerate(order, 1):
        node = by_id[name]
        files = _files(node)
        needs = {order.index(other) + 1 for other in node.depends_on}
        ancestors[number] = needs.union(*(ancestors[other] for other in needs))
        for earlier in range(number - 1, 0, -1):
            theirs = subtasks[earlier - 1]["deliverables"]
            may_clash = overlap(files, theirs) if files and theirs else not independent
            if may_clash and earlier not in ancestors[number]:
                needs.add(earlier)
                ancestors[number] |= {earlier, *ancestors[earlier]}
        subtasks.append(
            {
                "title": node.title,
                "description": _sections(node.description)[""],
                "depends_on": sorted(needs),
                "parallel": independent or bool(files),
                "deliverables": files,
                "acceptance_criteria": [_sections(node.description).get(CRITERION_LINE) or node.title],
            }
        )
    return subtasks


def _files(node: Node) -> list[str]:
    listed = _sections(node.description).get(FILES_LINE)
    entries = listed.split(",") if listed else [f"{node.title} {node.description}"]
    return list(dict.fromkeys(path for entry in entries for path in delivered_paths(entry)))


def _sections(description: str) -> dict[str, str]:
    """The text under each label, and under "" what comes before them."""
    parts = ["", *re.split(f"({FILES_LINE}|{CRITERION_LINE})", description)]
    return {label: text.strip() for label, text in zip(parts[::2], parts[1::2], strict=True)}
