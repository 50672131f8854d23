"""Turns the coordinator's plan into the subtasks of a task folder."""

import re
from collections.abc import Sequence
from graphlib import TopologicalSorter
from typing import Any

from pointsman.coding.paths import deliverable_paths, overlap
from pointsman.coding.tasks.board import Subtask, batch_of
from pointsman.coding.work.prompts import CODER, CRITERION_LINE, FILES_LINE
from pointsman.core.tasks import TaskNode
from pointsman.runtime.structured_output import OutputValidationError, json_value

_NAMES = f"{FILES_LINE[:-1]}|{CRITERION_LINE[:-1]}"
# Models also write a label in bold, and at the start of a line in any letter case.
_LABEL = rf"(?m)\*{{0,2}}(^(?i:{_NAMES})|{_NAMES})\*{{0,2}}[:：]\**"


def subtasks_of(nodes: Sequence[TaskNode], *, independent: bool) -> list[dict[str, Any]]:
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
                # Model rules match on these.
                "role": node.role,
                "priority": node.priority if node.priority != "normal" else None,
                "acceptance_criteria": [_sections(node.description).get(CRITERION_LINE) or node.title],
            }
        )
    return subtasks


def safe_dependencies(subtasks: Sequence[Subtask]) -> dict[str, tuple[str, ...]]:
    """What each waits for among `subtasks`, which are in order. Two run together only if they could make a batch."""
    needs: dict[str, list[str]] = {}
    ancestors: dict[str, set[str]] = {}
    for at, subtask in enumerate(subtasks):
        own = needs[subtask.seq] = [seq for seq in subtask.depends_on if seq in needs]
        before = ancestors[subtask.seq] = set(own).union(*(ancestors[seq] for seq in own))
        for earlier in reversed(subtasks[:at]):
            if earlier.seq not in before and len(batch_of([earlier, subtask])) < 2:
                own.append(earlier.seq)
                before |= {earlier.seq, *ancestors[earlier.seq]}
    return {seq: tuple(own) for seq, own in needs.items()}


def in_written_order(reply: str, most: int) -> list[TaskNode]:
    """The tasks of a plan whose ids or dependencies are unusable, each waiting for the one before.

    No schema can say that ids are unique or that dependencies exist and form no cycle, so a model can follow its schema
    and still get those wrong. The order in which it wrote the tasks is then the best guide.
    """
    try:
        plan = json_value(reply)
    except OutputValidationError:
        return []
    rows = plan.get("tasks") if isinstance(plan, dict) else plan
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        return []
    texts = ((str(row.get("title") or "").strip(), str(row.get("description") or "").strip()) for row in rows)
    tasks = list(dict.fromkeys((title or text.partition("\n")[0], text) for title, text in texts if title or text))
    return [
        TaskNode(id=str(at), title=title, assignee=CODER, description=text, depends_on=(str(at - 1),) if at else ())
        for at, (title, text) in enumerate(tasks if len(tasks) <= most else ())
    ]


def _files(node: TaskNode) -> list[str]:
    listed = _sections(node.description).get(FILES_LINE)
    entries = listed.split(",") if listed else [f"{node.title} {node.description}"]
    paths = (path for entry in entries for path in deliverable_paths(entry))
    return list(dict.fromkeys(path for path in paths if path.lower() != "n/a"))


def _sections(description: str) -> dict[str, str]:
    """The text under each label, and under "" what comes before them."""
    parts = ["", *re.split(_LABEL, description)]
    return {
        label and f"{label.capitalize()}:": text.strip() for label, text in zip(parts[::2], parts[1::2], strict=True)
    }
