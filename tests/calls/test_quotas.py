import asyncio
import json
import sys
import time
from datetime import UTC, datetime

import pytest
from support.servers import Fail, Say, Silence
from support.teams import SIMPLE, address, office

from pointsman import Agent, Config, ConfigError
from pointsman.calls import quotas
from pointsman.core.files import home as pointsman_home

AGENT = Agent(name="x")
PRICES = {"office:big": {"input": 10, "output": 50}}
REPLY = "word" * 100
RACER = """
import asyncio, json, sys
from pointsman import Orchestrator
from pointsman.calls import quotas

quotas.LEASE_SECONDS, quotas._RENEWAL_SECONDS = 3, 0.3

async def main():
    async with Orchestrator(**json.loads(sys.argv[1])) as orchestrator:
        print(flush=True)
        input()
        results = await asyncio.gather(*(orchestrator.complete(sys.argv[2]) for _ in range(50)))
        assert {result.status for result in results} <= {"ok", "budget_exhausted"}

asyncio.run(main())
"""


def daily(**caps):
    return [{"per": "customer", "period": "day", **caps}]


def use(options):
    return quotas.quota_use(Config(**options))


async def test_parallel_runs_share_each_customers_cap(server, home):
    server.script = Say(REPLY, delay=0.01)
    options = {"quotas": daily(max_cost=0.05), **home}
    orchestrator = office(server, prices=PRICES, **options)
    results = await asyncio.gather(
        *(orchestrator.run_agent(AGENT, SIMPLE, labels={"customer": "a"}) for _ in range(20))
    )
    billed = (server.input_tokens * 10 + server.output_tokens * 50) / 1e6
    assert 0.04 <= billed <= 0.05
    refused = next(result for result in results if not result.ok)
    assert refused.status == "budget_exhausted"
    assert 'the daily quota of $0.05 for customer "a"; it renews at ' in refused.error.message
    assert (await orchestrator.run_agent(AGENT, SIMPLE, labels={"customer": "b"})).ok
    assert [row.value for row in use(options)] == ["a", "b"]
    assert use(options)[0].cost == pytest.approx(billed)


async def test_calls_without_the_label_share_one_cap_and_every_quota_must_have_room(server):
    server.script = REPLY
    caps = [*daily(max_tokens=400), {"period": "month", "max_tokens": 1000}]
    orchestrator = office(server, quotas=caps)
    unlabelled = [await orchestrator.complete(SIMPLE, labels={"other": str(number)}) for number in range(5)]
    assert 'for calls with no "customer" label' in unlabelled[-1].error.message
    assert server.billed_tokens <= 400
    labelled = [await orchestrator.complete(SIMPLE, labels={"customer": str(number)}) for number in range(8)]
    assert (labelled[0].ok, "monthly quota of 1,000 tokens" in labelled[-1].error.message) == (True, True)
    assert server.billed_tokens <= 1000


@pytest.mark.parametrize(
    ("period", "renews"),
    [
        ("hour", "2031-12-30 23:00"),
        ("day", "2031-12-31 00:00"),
        ("week", "2032-01-05 00:00"),
        ("month", "2032-01-01 00:00"),
    ],
)
async def test_a_quota_renews_in_utc_and_the_run_goes_on(server, monkeypatch, period, renews):
    def set_clock(moment):
        monkeypatch.setattr(time, "time", lambda: datetime.fromisoformat(moment).replace(tzinfo=UTC).timestamp())

    set_clock("2031-12-30 22:59")
    server.script = Say("Done.", usage=(20, 980))
    orchestrator = office(server, quotas=[{"period": period, "max_tokens": 1000}])
    await orchestrator.run_agent(AGENT, SIMPLE)
    stopped = await orchestrator.run_agent(AGENT, SIMPLE)
    assert stopped.error.message.endswith(f"it renews at {renews} UTC")
    set_clock(renews)
    assert (await orchestrator.resume(stopped.state, [AGENT])).ok


async def test_a_crowd_of_long_replies_spends_a_quota_on_whole_ones(server):
    server.script = Say("word" * 1000, delay=0.01)
    orchestrator = office(server, quotas=daily(max_tokens=20_500))
    results = await asyncio.gather(*(orchestrator.complete(SIMPLE) for _ in range(60)))
    assert (sum(result.ok for result in results) >= 18, server.billed_tokens <= 20_500) == (True, True)


@pytest.mark.parametrize(("budget", "quota"), [(600, 100_000), (100_000, 600)])
async def test_the_lower_of_a_budget_and_a_quota_caps_the_reply(server, budget, quota):
    server.script = "word" * 1000
    result = await office(server, quotas=daily(max_tokens=quota)).complete(SIMPLE, max_tokens=budget)
    assert (result.status, server.billed_tokens <= 600) == ("budget_exhausted", True)


async def test_an_unpriced_model_under_a_cost_quota_is_refused(server):
    with pytest.raises(ConfigError, match='price of "office:big"'):
        await office(server, quotas=daily(max_cost=1)).complete(SIMPLE)
    assert not server.requests


async def test_failed_and_cancelled_calls_give_their_reservations_back(server, home):
    options = {"quotas": daily(max_tokens=5000), **home}
    server.script = [Fail(400, "No."), Silence(), "Done."]
    async with office(server, **options) as orchestrator:
        results = [await orchestrator.run_agent(AGENT, SIMPLE, timeout=seconds) for seconds in (30, 1, 30)]
    assert [result.status for result in results] == ["failed", "cancelled", "ok"]
    assert use(options)[0].tokens == sum(result.usage.tokens for result in results)


async def test_a_call_that_outlasts_its_lease_keeps_its_reservation(server, monkeypatch):
    monkeypatch.setattr(quotas, "LEASE_SECONDS", 1)
    monkeypatch.setattr(quotas, "_RENEWAL_SECONDS", 0.05)
    options, seen_meanwhile = {"quotas": daily(max_tokens=5000)}, []

    async def slow(seen):
        await asyncio.sleep(1.3)
        seen_meanwhile.append(use(options)[0].tokens)
        return "Done."

    server.script = slow
    await office(server, **options).complete(SIMPLE)
    assert (seen_meanwhile, use(options)[0].tokens) == ([0], server.billed_tokens)


async def test_a_damaged_file_refuses_the_call_and_is_named(server):
    (pointsman_home() / "quotas.sqlite").write_text("not a database " * 100)
    result = await office(server, quotas=daily(max_tokens=5000)).complete(SIMPLE)
    assert (result.error.code, server.requests) == ("SHARED_STATE_UNAVAILABLE", [])
    assert "quotas.sqlite" in result.error.message


async def test_eight_processes_race_for_a_quota_and_one_is_killed(server, home):
    server.script = REPLY
    quota = 50 * (await office(server).complete("racer 0")).usage.tokens
    server.requests.clear()
    victim = []

    def script(seen):
        if not victim and len(server.requests) > 10:
            victim.append(racers[int(seen.user[-1])])
            victim[0].kill()
        return Say(REPLY, delay=0.05)

    server.script = script
    caps = {"quotas": [{"period": "month", "max_tokens": quota}], **home}
    options = json.dumps({"model": "office:big", "endpoints": {"office": address(server)}, **caps})
    pipes = {"stdin": asyncio.subprocess.PIPE, "stdout": asyncio.subprocess.PIPE}
    racers = [
        await asyncio.create_subprocess_exec(sys.executable, "-c", RACER, options, f"racer {number}", **pipes)
        for number in range(8)
    ]
    for racer in racers:
        await racer.stdout.readline()
    await asyncio.gather(*(racer.communicate(b"\n") for racer in racers))
    assert sorted(racer.returncode for racer in racers) == [-9] + [0] * 7
    assert 0.8 * quota <= server.billed_tokens <= use(caps)[0].tokens <= quota
