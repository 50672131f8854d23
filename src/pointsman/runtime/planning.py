"""The plan that the coordinator must give."""

from collections.abc import Mapping
from typing import Any, get_args

from pointsman.config.base import squash
from pointsman.config.schema import Agent, Plan
from pointsman.core.errors import InputError
from pointsman.core.tasks import Priority, TaskNode
from pointsman.routing.graph import build_graph
from pointsman.runtime.structured_output import OutputSchema, OutputValidationError, json_value

# A model's plan gets no say over retries, files or code to import.
_PLAN_KEYS = {squash(key) for key in ("id", "title", "description", "assignee", "depends_on", "role", "priority")}


def plan_schema(agents: Mapping[str, Agent], max_tasks: int) -> OutputSchema:
    """A shape whose value is the checked graph."""
    fields: dict[str, Any] = {
        "id": {"type": "string"},
        "title": {"type": "string"},
        "description": {"type": "string"},
        "assignee": {"type": "string", "enum": list(agents)},
        "depends_on": {"type": "array", "items": {"type": "string"}},
        "role": {"type": ["string", "null"]},
        "priority": {"type": "string", "enum": list(get_args(Priority))},
    }
    tasks = {"type": "array", "items": _closed(fields), "minItems": 1, "maxItems": max_tasks}
    return OutputSchema(_closed({"tasks": tasks}), lambda text: (_graph(text, agents, max_tasks), None), "INVALID_PLAN")


def _closed(properties: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def _graph(text: str, agents: Mapping[str, Agent], max_tasks: int) -> tuple[TaskNode, ...]:
    data = json_value(text)
    rows = data.get("tasks") if isinstance(data, dict) else data
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        raise OutputValidationError('it should be a JSON object whose "tasks" is a list of task objects')
    if len(rows) > max_tasks:
        raise OutputValidationError(f"it has {len(rows)} tasks, and max_tasks is {max_tasks}")
    kept = [{key: v for key, v in row.items() if squash(key) in _PLAN_KEYS and v not in (None, "")} for row in rows]
    try:
        tasks = Plan.read(kept, "the plan").tasks
        # With no id the title stands for one, so that a repeated task is refused as a duplicate.
        return build_graph([task.model_copy(update={"id": task.id or task.title}) for task in tasks], agents)
    except InputError as error:
        raise OutputValidationError(str(error)) from None
