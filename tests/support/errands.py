"""Work to interrupt, with tools, a consequential tool and a delegate. Its answer depends on all of its parts."""

import re
from hashlib import sha256

AGENTS = [
    {"name": "clerk", "system_prompt": "You are the clerk.", "tools": ["look", "send", "delegate_to_agent"]},
    {"name": "helper", "system_prompt": "You are the helper.", "tools": ["look", "send"]},
]
TASKS = [
    {"id": "a", "title": "errand-a", "assignee": "clerk"},
    {"id": "b", "title": "errand-b", "assignee": "helper"},
    {"id": "c", "title": "errand-c", "assignee": "helper"},
    {"id": "d", "title": "errand-d", "assignee": "clerk", "depends_on": ["a", "b"]},
    {"id": "e", "title": "errand-e", "assignee": "helper", "depends_on": ["c", "d"]},
]
GOAL = "Do errand-main"


def respond(system, prompt, results, tool_call):
    """A model that answers from its request alone. `tool_call(name, arguments)` makes a call to a tool."""
    if "You plan work" in system:
        return {"tasks": TASKS}
    if "You describe a goal" in system:
        return _PROFILE
    errand = re.findall(r"errand-[\w-]+", prompt)[-1]
    if "You are the" in system and not results:
        item = f"{errand}-by-{system.split()[-1]}"
        calls = [tool_call("look", {"item": item}), tool_call("send", {"item": item})]
        if "clerk" in system:
            calls.append(tool_call("delegate_to_agent", {"agent": "helper", "task": f"{errand}-part"}))
        return calls
    if len(results) == 3:
        return [tool_call("send", {"item": f"{errand}-receipt"})]
    # What `send` gave is left out: it differs when an interrupted call is not run again.
    learned = [result for result in results if result.startswith(("found", "done"))]
    return f"done {errand} {sha256(repr((prompt, learned)).encode()).hexdigest()[:12]}"


_PROFILE = {
    "evidence_sources": "multiple",
    "independent_review": "none",
    "permission_isolation": "none",
    "side_effect_intent": "none",
    "conflicting_objectives": False,
    "decomposable": True,
    "parallelizable": True,
    "complexity": "high",
    "confidence": 0.9,
    "reasons": ["It has several errands."],
}
