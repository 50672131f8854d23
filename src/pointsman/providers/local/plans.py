"""Helps a small model to write the coordinator's plan.

Left alone, it repeats ids, makes cycles, and answers the goal in the tasks' descriptions instead of planning it.
"""

import json
from dataclasses import replace
from typing import Any

from pointsman.core.messages import Message
from pointsman.providers.adapter import Request

MAX_TASKS = 6

_EXAMPLE_GOAL = "Find the opening hours of three museums, then write a day's programme from them."
_EXAMPLE_TASKS = (
    ("Find opening hours", "Find the opening hours of three museums."),
    ("Write the programme", "Write a day's programme from the opening hours."),
)


def with_planning_help(request: Request) -> Request:
    """A request for a plan, with a worked example and a narrower schema."""
    schema: Any = request.output_schema
    tasks = schema["properties"]["tasks"]
    task, most = tasks["items"], min(tasks["maxItems"], MAX_TASKS)
    agents = task["properties"]["assignee"]["enum"]
    numbered = {**tasks, "prefixItems": [_slot(task, index) for index in range(most)], "items": False, "maxItems": most}
    example = Message("user", _EXAMPLE_GOAL), Message("assistant", _example_plan(agents, most))
    narrower = {**schema, "properties": {"tasks": numbered}}
    return replace(request, output_schema=narrower, messages=(*example, *request.messages))


def _slot(task: dict[str, Any], index: int) -> dict[str, Any]:
    """Tasks are numbered, and depend only on earlier ones, so every plan that fits is a valid graph."""
    earlier = {"items": {"enum": [str(number + 1) for number in range(index)]}} if index else {}
    narrower = {
        "id": {"const": str(index + 1)},
        "title": {"type": "string", "pattern": r"^[^\s\x00-\x1f][^\x00-\x1f]{0,79}$"},
        "description": {"type": "string", "maxLength": 400},
        "depends_on": {"type": "array", "maxItems": index, **earlier},
    }
    return {**task, "properties": task["properties"] | narrower}


def _example_plan(agents: list[str], most: int) -> str:
    """Its assignees are whichever agents fit its tasks by name, or else the first two."""
    finder = next((name for name in agents if "research" in name.lower()), agents[0])
    others = [name for name in agents if name != finder] or agents
    writer = next((name for name in others if "writ" in name.lower()), others[0])
    tasks = [
        {"id": str(index + 1), "title": title, "description": description, "assignee": agent}
        | {"depends_on": ["1"] if index else [], "role": None, "priority": "normal"}
        for index, ((title, description), agent) in enumerate(zip(_EXAMPLE_TASKS, (finder, writer), strict=True))
    ]
    return json.dumps({"tasks": tasks[:most]}, ensure_ascii=False)
