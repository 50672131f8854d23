"""With execution routing, a rule, a token and a cost cap, and a fallback all switched on."""

from harness import INSTRUCTIONS, MODEL, QUESTION, measure

from pointsman import Agent, Orchestrator

TEAM = [Agent(name="assistant", system_prompt=INSTRUCTIONS), Agent(name="writer", description="Writes reports.")]


def guarded(primary, backup, streamed=False):
    orchestrator = Orchestrator(
        model="main:gpt-4o",
        endpoints={
            "main": {"base_url": primary, "stream": streamed},
            "spare": {"base_url": backup, "stream": streamed},
        },
        model_routing=[
            {"match": {"phase": "short-circuit"}, "route": {"model": MODEL, "fallback": [f"spare:{MODEL}"]}}
        ],
        max_tokens=100_000,
        max_cost=1,
    )

    async def whole():
        return (await orchestrator.run_team(TEAM, QUESTION)).output

    async def in_pieces():
        async with orchestrator.stream_team(TEAM, QUESTION) as run:
            return "".join([event.text async for event in run if event.type == "text_delta"])

    return in_pieces if streamed else whole


measure(lambda url, streamed: guarded(url, url, streamed), lambda primary, backup: guarded(primary, backup, True))
