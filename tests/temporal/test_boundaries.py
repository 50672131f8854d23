"""What may cross between a client and a worker, and what each says when it may not."""

import asyncio
import json
import sys
import threading
from contextlib import AsyncExitStack
from datetime import date

import pytest
from pydantic import BaseModel, field_validator
from support.servers import Call, Fail, Say, closed_url
from support.teams import SIMPLE, address, side_by_side, team
from support.temporal import histories, payloads, until

from pointsman import Agent, ConfigError, InputError, Orchestrator, PointsmanError, events
from pointsman.testing import ScriptedModel

KEY = "sk-0123456789-stays-on-the-worker"


class Even(BaseModel):
    number: int

    @field_validator("number")
    @classmethod
    def is_even(cls, number):
        assert number % 2 == 0, "it must be even"
        return number


class Dated(BaseModel):
    day: date


async def histories_of(temporal, run_id, count):
    """Temporal's listing lags a little behind."""
    from temporalio.client import Client

    client = await Client.connect(temporal)
    while len(found := [history async for history in histories(client, run_id)]) < count:
        await asyncio.sleep(0.1)
    return found


def glob_after(ready):
    """A slow tool call, which is in flight when the test goes on, however late that is."""

    async def reply(_):
        await until(ready.is_set)
        return Say(calls=[Call("glob", {"pattern": "none"})], delay=1.5)

    return reply


async def test_no_key_is_in_any_history(engine, server, temporal):
    def leak() -> str:
        """Reads the settings."""
        return f"The key is {KEY}."

    server.script = [Fail(500, f"Bad key {KEY} or header hidden-{KEY}"), Call("leak"), "Done."]
    keyed = {"office": address(server, api_key=KEY, headers={"x-token": f"hidden-{KEY}"})}
    agent = Agent(name="clerk", tools=[leak])
    orchestrator = await engine([agent], worker={"endpoints": keyed})
    result = await orchestrator.run_agent(agent, "Look.")
    keyed_client = await orchestrator.run_agent(agent, "Look.", endpoints=keyed)
    assert (result.ok, keyed_client.ok, server.requests[0].key) == (True, True, KEY)
    found = [each for run in (result, keyed_client) for each in await histories_of(temporal, run.run_id, 2)]
    stored = b"".join(event.SerializeToString() for history in found for event in history.events)
    assert b"The key is [key removed]" in stored
    assert KEY.encode() not in stored


async def test_large_values_go_in_parts_that_temporal_takes(engine, server, temporal):
    server.script = lambda seen: "Short." if "End." in seen.user else '"é' * 270_000
    tasks = [*side_by_side(1), {"title": "End.", "assignee": "writer", "depends_on": ["t0"]}]
    result = await (await engine(team(), endpoints={"office": address(server, stream=False)})).run_tasks(team(), tasks)
    assert result.ok
    assert result.tasks[0].output in server.requests[1].user
    assert len(json.dumps(result.tasks[0].output)) > 2 * 1024 * 1024
    found = await histories_of(temporal, result.run_id, 30)
    assert max(len(each) for history in found for event in history.events for each in payloads(event)) < 512 * 1024


async def test_a_full_history_is_continued_in_another_with_nothing_repeated(engine, server, temporal):
    def page() -> str:
        """Reads a page."""
        return f"{len(server.requests)} {'x' * 29_000}"

    agent = Agent(name="reader", tools=[page], max_turns=200)
    # Only the newest message goes to the model, with a count of the results, to keep the test quick.
    server.script = lambda seen: "Done." if seen.user == "145" else (Call("page"), Call("page"))
    count = {"prepare_messages": lambda messages: [{"role": "user", "content": str(len(messages) // 3)}]}
    result = await (await engine([agent], worker=count)).run_tasks([agent], [{"title": "Read it all."}])
    assert (result.status, result.output) == ("ok", "Done.")
    assert [seen.user for seen in server.requests] == [str(number) for number in range(146)]
    assert [call.outcome for call in result.calls] == ["ok"] * 146
    from temporalio.client import Client

    client = await Client.connect(temporal)
    query = f'WorkflowId STARTS_WITH "pointsman/{result.run_id}" AND WorkflowType = "pointsman-task"'
    async with asyncio.timeout(30):
        while (turns := (await client.count_workflows(query)).count) < 2:
            await asyncio.sleep(0.1)
    assert turns == 2


async def test_a_detached_run_goes_on_and_is_followed_again(engine, server):
    server.script = Say("Done alone.", delay=0.5)
    orchestrator = await engine(team(), store=True)
    async with orchestrator.stream_team(team(), SIMPLE) as run:
        run.detach()
    assert run.result.error.code == "INTERRUPTED"
    result = await orchestrator.resume(run.result.run_id)
    assert (result.output, len(server.requests)) == ("Done alone.", 1)


async def test_a_worker_that_stops_hands_its_work_over_and_the_budget_holds(server, temporal):
    from pointsman import Worker

    stopping = threading.Event()
    server.script = [glob_after(stopping)] * 2 + [Say("Done.", usage=(200, 99))]
    agents = [Agent(name="writer", tools=["glob"])]
    config = {
        "model": "office:big",
        "endpoints": {"office": address(server)},
        "agents": agents,
        "max_output_tokens": 99,
    }
    async with Orchestrator(temporal=temporal, **config) as orchestrator:
        async with Worker(temporal=temporal, max_concurrency=2, **config):
            run = asyncio.create_task(orchestrator.run_tasks(agents, side_by_side(16), max_tokens=3_000))
            await until(lambda: server.in_flight == 2)
            second = await Worker(temporal=temporal, **config).__aenter__()
            stopping.set()
        try:
            result = await run
        finally:
            await second.__aexit__()
    assert result.status == "budget_exhausted"
    assert {call.outcome for call in result.calls} <= {"ok", "cut-off"}
    assert len({call.key for call in result.calls}) == len(server.requests) > 2
    assert result.usage.tokens == server.billed_tokens <= 3_000


async def test_a_run_that_meets_a_changed_config_stops_with_all_that_it_did(server, temporal):
    from pointsman import Worker

    stopping = threading.Event()
    server.script = [glob_after(stopping), "Done."]
    agent = Agent(name="writer", tools=["glob"])
    config = {"model": "office:big", "endpoints": {"office": address(server)}, "agents": [agent]}
    async with Orchestrator(temporal=temporal, **config) as orchestrator:
        async with Worker(temporal=temporal, **config):
            run = asyncio.create_task(orchestrator.run_agent(agent, "Look."))
            await until(lambda: server.in_flight)
            stopping.set()
        async with Worker(temporal=temporal, **config | {"model": "office:new"}):
            result = await run
        assert (result.status, result.error.code) == ("failed", "CONFIG_DIFFERS")
        result = await orchestrator.resume(result.state, temporal=False)
    assert (result.output, [call.outcome for call in result.calls], len(server.requests)) == ("Done.", ["ok"] * 2, 2)


async def test_a_run_that_is_cancelled_with_no_worker_spends_no_more_when_one_starts(server, temporal):
    from pointsman import Worker

    stopping = threading.Event()
    server.script = [glob_after(stopping), "Done."]
    agents = [Agent(name="writer", tools=["glob"])]
    config = {"model": "office:big", "endpoints": {"office": address(server)}, "agents": agents, "temporal": temporal}
    async with Orchestrator(**config) as orchestrator, AsyncExitStack() as following:
        async with Worker(max_concurrency=1, **config):
            run = await following.enter_async_context(orchestrator.stream_tasks(agents, side_by_side(3)))
            await until(lambda: server.in_flight)
            stopping.set()
        asked = len(server.requests)
        run.cancel()
        async for _ in run:
            pass
    assert (run.result.status, run.result.error.code) == ("cancelled", "CANCELLED")
    async with Worker(**config) as worker:
        await worker.connection.handle(f"pointsman/{run.result.run_id}").result()
    assert len(server.requests) == asked


@pytest.mark.parametrize(
    ("options", "place"),
    [
        ({"endpoints": {"office": address(closed_url())}}, "endpoints.office.base_url"),
        ({"model": "office:dear"}, "defaults.model"),
        ({"fallback": [{"model": "x", "base_url": closed_url()}]}, "defaults.fallback"),
        ({"agents": team(tools=["bash"])}, "agents.researcher.tools"),
        ({"agents": team(tools=["planted:run"])}, "agents.researcher.tools"),
        ({"agents": [Agent(name="stranger")]}, 'no agent "stranger"'),
        ({"execution_router": "planted:Router"}, "execution_routing"),
        ({"mcp_servers": {"mine": {"command": "planted"}}}, "mcp_servers"),
    ],
)
async def test_a_client_whose_config_differs_is_told_where(engine, server, options, place):
    orchestrator = await engine(team())
    with pytest.raises(ConfigError, match=place) as raised:
        await orchestrator.run_team(options.get("agents", team()), SIMPLE, **options)
    assert (raised.value.code, server.requests) == ("CONFIG_DIFFERS", [])


async def test_a_new_run_cannot_exceed_the_workers_budget(engine):
    orchestrator = await engine(team(), worker={"max_tokens": 5_000})
    with pytest.raises(ConfigError, match="lower budget"):
        await orchestrator.run_team(team(), SIMPLE)
    assert (await orchestrator.run_team(team(), SIMPLE, max_tokens=4_000)).ok


async def test_a_worker_imports_and_opens_nothing_that_a_client_names(engine, server, tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("def check(text): return True")
    (inside := tmp_path / "inside").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    orchestrator = await engine(team(), worker={"workspace": inside})
    with pytest.raises(ConfigError, match=r'validator "planted:check".*--allow'):
        await orchestrator.run_tasks(team(), side_by_side(1, validator="planted:check"))
    assert "planted" not in sys.modules
    with pytest.raises(ConfigError, match="outside its own"):
        await orchestrator.run_team(team(), SIMPLE, workspace=tmp_path)

    (tmp_path / "private.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    state = (await orchestrator.run_team(team(), SIMPLE, max_tokens=1)).state
    file = {"media_type": "image/png", "name": "a.png", "path": str(tmp_path / "private.png")}
    state["events"][0]["history"] = [{"role": "user", "content": "Look.", "attachments": [file]}]
    result = await orchestrator.resume(state, max_tokens=50_000)
    assert ("will not read" in result.error.message, server.requests) == (True, [])


async def test_what_cannot_cross_is_refused_or_found_on_the_worker(engine, server):
    orchestrator = await engine(team(), worker={"allow": [Even]})
    refused = {"prepare_messages": list, "stand_in": ScriptedModel("Hi."), "context": object(), "output_type": Dated}
    for name, value in refused.items():
        with pytest.raises(InputError, match="Dated" if name == "output_type" else name):
            await orchestrator.run_team(team(), SIMPLE, **{name: value})
    server.script = [{"number": 3}, {"number": 4}]
    assert (await orchestrator.run_team(team(), SIMPLE, output_type=Even)).structured == Even(number=4)


async def test_a_key_that_the_worker_lacks_is_named(engine, server):
    orchestrator = await engine(team(), endpoints={"office": address(server, api_key_env="NOT_SET_HERE")})
    with pytest.raises(ConfigError, match=r"a worker refused the run.*NOT_SET_HERE"):
        await orchestrator.run_team(team(), SIMPLE)


async def test_a_listener_that_fails_stops_the_run(engine, server):
    server.script = Say("Slow.", delay=20)
    orchestrator = await engine(team())
    result = await orchestrator.run_team(team(), SIMPLE, on_event=lambda e: isinstance(e, events.CallStarted) and 1 / 0)
    assert (result.status, result.error.code) == ("failed", "HOOK_FAILED")


async def test_with_no_worker_or_no_server_the_client_says_so(temporal, caplog, monkeypatch):
    orchestrator = Orchestrator(model="openai:gpt-5")
    monkeypatch.setenv("POINTSMAN_TEMPORAL", temporal)
    unserved, unreached = await asyncio.gather(
        orchestrator.run_team(team(), SIMPLE),
        orchestrator.run_team(team(), SIMPLE, temporal=closed_url().removeprefix("http://")),
        return_exceptions=True,
    )
    assert (unserved.code, "pointsman worker" in str(unserved)) == ("NO_WORKER", True)
    assert "Waiting: no worker is listening" in caplog.text
    assert isinstance(unreached, PointsmanError)
    assert "cannot connect to Temporal" in str(unreached)
