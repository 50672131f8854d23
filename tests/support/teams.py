"""A small team, and orchestrators whose endpoints are loopback servers."""

from pointsman import Agent, Orchestrator, tool

STAGED = "First research the three rival products, then write a positioning report."
SIMPLE = "What is the capital of Mongolia?"
PLAN = {
    "tasks": [
        {"id": "a", "title": "Collect", "description": "Find the facts.", "assignee": "researcher", "role": "research"},
        {"id": "b", "title": "Draft", "description": "Write it up.", "assignee": "writer", "depends_on": ["a"]},
    ]
}
# A task profile with nothing in it that needs a team.
PROFILE = {
    "evidence_sources": "single",
    "independent_review": "none",
    "permission_isolation": "none",
    "side_effect_intent": "none",
    "conflicting_objectives": False,
    "decomposable": False,
    "parallelizable": False,
    "complexity": "low",
    "confidence": 0.9,
    "reasons": ["One question."],
}


def team(**researcher):
    return [
        Agent(name="researcher", description="Finds and checks facts.", **researcher),
        Agent(name="writer", description="Writes poems and reports."),
    ]


def address(server, provider="openai", **fields):
    url = server if isinstance(server, str) else server.url
    return {"provider": provider, "base_url": f"{url}/v1" if provider == "openai" else url, **fields}


def office(server, provider="openai", *, backup=None, **options):
    """Calls "office:big" by default, and "spare:other" when that fails."""
    endpoints = {"office": address(server, provider), **options.pop("endpoints", {})}
    if backup is not None:
        endpoints.setdefault("spare", address(backup))
        options.setdefault("fallback", ["spare:other"])
    return Orchestrator(**{"model": "office:big", "endpoints": endpoints, **options})


def is_planning(seen):
    return "You plan work for a team" in seen.system


def is_synthesis(seen):
    return "final answer from the results" in seen.system


def planning(otherwise=lambda seen: f"Reply from {seen.model}.", plan=PLAN):
    """A script that gives the plan to the coordinator."""
    return lambda seen: plan if is_planning(seen) else otherwise(seen) if callable(otherwise) else otherwise


def side_by_side(count, **fields):
    return [{"id": f"t{number}", "title": f"Job {number}.", "assignee": "writer", **fields} for number in range(count)]


def counting_tool(*, consequential=True):
    """A tool named `charge`, and the list of what it was called with."""
    done = []

    @tool(consequential=consequential)
    def charge(customer: str) -> str:
        """Charge a customer."""
        done.append(customer)
        return f"charged {customer}"

    return charge, done


def routes(result):
    return [(call.phase, call.rule, call.model) for call in result.calls]


def outcomes(result):
    return [(call.endpoint, call.outcome) for call in result.calls]
