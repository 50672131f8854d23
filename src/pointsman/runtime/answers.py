"""What a graph's tasks add up to."""

from collections.abc import Iterable, Mapping
from typing import Any

from pointsman.core.results import TaskResult
from pointsman.core.tasks import ErrorInfo, TaskNode


def inputs_of(names: Iterable[str], tasks: Mapping[str, TaskResult]) -> list[TaskResult]:
    """The tasks with these names. A gate passes on the work that it judged, ahead of its verdict."""
    found: dict[str, TaskResult] = {}
    stack = list(names)[::-1]
    opened: set[str] = set()
    while stack:
        task = tasks[name := stack.pop()]
        if task.node.gate and name not in opened:
            opened.add(name)
            stack += [name, *reversed(task.node.depends_on)]
        else:
            found.setdefault(name, task)
    return list(found.values())


def is_synthesised(planned: bool, tasks: Mapping[str, TaskResult]) -> bool:
    """Whether the coordinator writes the answer. It does for a graph that it `planned`, unless that is one task."""
    return planned and not any(task.node.whole_goal for task in tasks.values())


def answering(tasks: Mapping[str, TaskResult]) -> list[TaskNode]:
    """The leaves, where a gate stands for the work that it judged."""
    leaves = inputs_of((name for name, task in tasks.items() if task.node.leaf), tasks)
    return [task.node for task in leaves if not task.node.gate] or [task.node for task in leaves]


def unapproved(tasks: Mapping[str, TaskResult]) -> set[str]:
    """The work that a gate has rejected or not yet judged. It is never the run's output."""
    gates = (name for name, task in tasks.items() if task.node.gate and task.status != "completed")
    return {task.id for task in inputs_of(gates, tasks)}


def output_of(tasks: list[TaskResult]) -> str | None:
    """One task's output as it is, or several under their titles."""
    if len(tasks) == 1:
        return tasks[0].output
    return "\n\n".join(f"## {task.title}\n\n{task.output}" for task in tasks if task.status == "completed") or None


def structured_of(values: Mapping[str, Any]) -> Any:
    """One task's value as it is, or several by task id."""
    if len(values) == 1:
        return next(iter(values.values()))
    return {name: value for name, value in values.items() if value is not None} or None


def furthest_work(tasks: Mapping[str, TaskResult]) -> str | None:
    """For a run that stopped early: the completed tasks that no completed task has built on."""
    done = [task for task in tasks.values() if task.status == "completed" and not task.node.gate]
    used = {name for task in done for name in task.node.depends_on} | unapproved(tasks)
    return output_of([task for task in done if task.id not in used])


def failure_of(tasks: Mapping[str, TaskResult]) -> ErrorInfo | None:
    failed = [task for task in tasks.values() if task.status == "failed"]
    if not failed or (first := failed[0].error) is None:
        return None
    if len(tasks) == 1:
        return first
    others = f" (and {len(failed) - 1:,} more failed)" if len(failed) > 1 else ""
    return ErrorInfo(first.code, f'task "{failed[0].title}" failed{others}: {first.message}')
