import asyncio
import time
from collections import Counter

from support.servers import Fail, Say
from support.teams import SIMPLE, address, office, outcomes, side_by_side, team

from pointsman import Agent


async def test_a_slow_endpoint_cannot_take_every_slot(server, backup):
    async def slow(seen):
        while len(backup.requests) < 6:
            await asyncio.sleep(0.01)
        return "Done."

    server.script = slow
    endpoints = {"office": address(server, max_concurrency=1), "fast": address(backup)}
    tasks = side_by_side(6) + [{"title": f"Quick {number}", "assignee": "researcher"} for number in range(6)]
    result = await office(server, endpoints=endpoints).run_tasks(
        team(model="fast:m"), tasks, max_concurrency=2, timeout=30
    )
    assert (result.status, server.peak) == ("ok", 1)


async def test_waiting_for_a_slot_is_not_silence_and_the_limit_spans_runs(server):
    server.script = Say("Done.", delay=0.15)
    orchestrator = office(server, endpoints={"office": address(server, max_concurrency=1)}, call_timeout=1)
    results = await asyncio.gather(*(orchestrator.run_agent(Agent(name="x"), SIMPLE) for _ in range(9)))
    assert ([outcomes(result) for result in results], server.peak) == ([[("office", "ok")]] * 9, 1)


async def test_requests_wait_their_turn_instead_of_spilling(server, backup):
    orchestrator = office(server, backup=backup, endpoints={"office": address(server, requests_per_minute=600)})
    starts = sorted(call.started_at for call in (await orchestrator.run_tasks(team(), side_by_side(6))).calls)
    assert starts[-1] - starts[0] >= 0.45
    assert not backup.requests


async def test_tokens_wait_their_turn_by_what_was_really_used(server, backup):
    server.script = Say("Done.", usage=(10, 30_250))
    orchestrator = office(server, backup=backup, endpoints={"office": address(server, tokens_per_minute=60_000)})
    calls = (await orchestrator.run_tasks(team(), side_by_side(3), max_concurrency=1)).calls
    assert calls[2].started_at - calls[0].started_at >= 0.45
    assert not backup.requests


async def test_a_declared_limit_is_waited_out_but_an_outage_is_not(server, backup):
    orchestrator = office(server, backup=backup, endpoints={"office": address(server, requests_per_minute=60_000)})
    soon = {"retry-after": "0.1"}
    server.script = [Fail(429, headers=soon), "Done.", Fail(503, headers=soon)]
    assert outcomes(await orchestrator.run_agent(Agent(name="x"), SIMPLE)) == [
        ("office", "transient"),
        ("office", "ok"),
    ]
    assert outcomes(await orchestrator.run_agent(Agent(name="x"), SIMPLE)) == [("office", "transient"), ("spare", "ok")]


async def test_limits_span_sync_and_async_calls(server):
    server.script = Say("Done.", delay=0.02)
    orchestrator = office(server, endpoints={"office": address(server, max_concurrency=1, requests_per_minute=600)})
    runs = [asyncio.to_thread(orchestrator.run_agent_sync, Agent(name="x"), SIMPLE) for _ in range(3)]
    results = await asyncio.gather(*runs, *(orchestrator.run_agent(Agent(name="x"), SIMPLE) for _ in range(3)))
    starts = sorted(result.calls[0].started_at for result in results)
    assert (server.peak, starts[-1] - starts[0] >= 0.45) == (1, True)


async def test_a_crowd_slows_down_to_a_limit_that_nobody_declared(server):
    arrived, refusals = Counter(), Counter()

    def forty_a_second(seen):
        arrived[second := int(time.monotonic())] += 1
        refusals[seen.user] += (refused := arrived[second] > 40)
        return Fail(429) if refused else "Done."

    server.script = forty_a_second
    orchestrator = office(server)
    results = await asyncio.gather(*(orchestrator.run_agent(Agent(name="x"), f"Run {n}") for n in range(150)))
    assert all(result.ok for result in results)
    # Any run's first request may be refused, since nothing has shown the limit yet.
    assert sum(max(count - 1, 0) for count in refusals.values()) < 100
