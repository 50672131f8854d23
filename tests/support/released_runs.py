"""Runs that format 1's release judged otherwise than this one would. Run under that release, it prints their states."""

import json

from pointsman import Agent, Orchestrator, tool
from pointsman.testing import ScriptedModel, tool_call

DONE = []
OBJECT = {"type": "object", "required": ["total"]}


@tool(consequential=True)
def pay(amount: int) -> str:
    """Pays."""
    DONE.append(amount)
    return "paid"


def poll() -> str:
    """Polls."""
    return "pending"


TEAM = [Agent(name="clerk", tools=[pay, poll])]
PLAN = {"tasks": [{"id": "a", "title": "Pay", "assignee": "clerk"}]}
RUNS = {
    "call as text": (
        ['{"name": "pay", "arguments": {"amount": 1}}', tool_call("pay", amount=2)],
        {"output_type": OBJECT},
    ),
    "json in prose": (['Here: {"total": 1}', tool_call("pay", amount=2)], {"output_type": OBJECT}),
    "long poll": ([*[tool_call("poll")] * 8, tool_call("pay", amount=2)], {}),
    "later call first": ([[tool_call("pay", amount=2), tool_call("poll")]], {}),
    "one-task plan": ([PLAN, tool_call("pay", amount=2)], {"mode": "team"}),
}


def orchestrator(script):
    return Orchestrator(model="openai:gpt-5", stand_in=ScriptedModel(script))


if __name__ == "__main__":
    results = {name: orchestrator(run[0]).run_team_sync(TEAM, "Pay.", **run[1]) for name, run in RUNS.items()}
    print(json.dumps({name: result.state for name, result in results.items()}, separators=(",", ":")))
