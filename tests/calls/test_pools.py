import asyncio
import logging

import pytest
from support.servers import Call, Fail, Say
from support.teams import SIMPLE, address, counting_tool, outcomes

from pointsman import Agent, Orchestrator

AGENT = Agent(name="x")
NOW = {"retry-after": "0"}


def pooled(east, west, east_limits=(), west_limits=(), **options):
    endpoints = {"east": address(east, **dict(east_limits)), "west": address(west, **dict(west_limits))}
    pools = {"small": {"members": ["east:m", "west:m"]}}
    return Orchestrator(model="pool:small", endpoints=endpoints, pools=pools, **options)


async def test_calls_are_spread_one_by_one_and_at_once(server, backup):
    orchestrator = pooled(server, backup)
    results = [await orchestrator.complete(SIMPLE) for _ in range(10)]
    assert (len(server.requests), {result.calls[0].via for result in results}) == (5, {"route"})
    server.script = backup.script = Say("Done.", delay=0.3)
    await asyncio.gather(*(orchestrator.complete(SIMPLE) for _ in range(20)))
    assert abs(len(server.requests) - len(backup.requests)) <= 2


@pytest.mark.parametrize("limit", [{"max_concurrency": 1}, {"requests_per_minute": 6}, {"tokens_per_minute": 60}])
async def test_a_member_with_no_room_is_left_alone(server, backup, limit):
    server.script = Say("Done.", delay=0.5, usage=(10, 50))
    orchestrator = pooled(server, backup, limit)
    await asyncio.gather(*(orchestrator.run_agent(AGENT, SIMPLE, timeout=9) for _ in range(12)))
    assert (len(server.requests), len(backup.requests)) == (1, 11)


async def test_a_conversation_keeps_its_member_through_tools_and_turns_while_it_is_healthy(server, backup):
    charge, _ = counting_tool(consequential=False)
    server.script = backup.script = lambda seen: (
        "Done." if seen.messages[-1].role == "tool" else Call("charge", {"customer": "a"})
    )
    orchestrator, agent, history, used = pooled(server, backup), Agent(name="x", tools=[charge]), [], set()
    for _ in range(3):
        result = await orchestrator.run_agent(agent, SIMPLE, history=history)
        history = result.messages
        used |= {call.endpoint for call in result.calls}
    (member,) = used
    (server if member == "east" else backup).script = Fail(503, headers=NOW)
    moved = await orchestrator.run_agent(agent, SIMPLE, history=history)
    assert [call.endpoint == member for call in moved.calls] == [True, False, False]


@pytest.mark.parametrize("fault", [Fail(503), Fail(401), Fail(402, "Out of credit."), Fail(404, "No such model.")])
async def test_a_failing_member_is_passed_over_and_logged(server, backup, fault, caplog):
    server.script = fault
    orchestrator = pooled(server, backup)
    with caplog.at_level(logging.INFO, "pointsman"):
        results = [await orchestrator.complete(SIMPLE) for _ in range(6)]
    assert (all(result.ok for result in results), len(server.requests)) == (True, 1)
    assert [skip.endpoint for skip in results[-1].calls[0].skipped] == ["east"]
    assert "passes over east:m" in caplog.text


async def test_a_pool_fails_only_when_all_do_and_then_has_its_backups(server, backup):
    server.script = backup.script = lambda seen: Fail(401) if seen.model == "m" else "Done."
    failed = await pooled(server, backup).complete(SIMPLE)
    assert (failed.error.code, sorted(outcomes(failed))) == (
        "AUTHENTICATION_FAILED",
        [("east", "auth"), ("west", "auth")],
    )
    assert (await pooled(server, backup, fallback=["east:other"]).complete(SIMPLE)).ok


async def test_a_bad_request_is_not_tried_on_every_member(server, backup):
    server.script = backup.script = Fail(400, "Unknown parameter.")
    assert len((await pooled(server, backup).complete(SIMPLE)).calls) == 1
