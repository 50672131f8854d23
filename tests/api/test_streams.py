import asyncio
import json

import pytest
from support.servers import Say
from support.teams import PLAN, SIMPLE, STAGED, office, side_by_side, team

from pointsman import Agent, ConfigError, InputError, Orchestrator, PointsmanError
from pointsman.events import RunFinished, RunStarted, TextDelta
from pointsman.testing import ScriptedModel

ENDLESS = Say("word " * 2000, gap=0.01)


async def test_the_final_text_is_told_apart_from_workers_text(server):
    server.script = [PLAN, "The facts here.", "The draft here.", "The final answer."]
    async with office(server).stream_team(team(), STAGED) as run:
        with pytest.raises(PointsmanError, match="no result yet"):
            _ = run.result
        events = [event async for event in run]
    texts = [event for event in events if isinstance(event, TextDelta)]
    assert "".join(each.text for each in texts if each.final) == run.result.output == "The final answer."
    assert "".join(each.text for each in texts if each.task == "a") == "The facts here."
    assert (type(events[0]), type(events[-1])) == (RunStarted, RunFinished)
    assert [json.loads(json.dumps(event.to_dict()))["type"] for event in events] == [event.type for event in events]


async def test_leaving_the_block_cancels_and_says_what_was_spent(server):
    server.script = ENDLESS
    async with office(server).stream_tasks(team(), side_by_side(20), max_concurrency=2) as run:
        async for event in run:
            if isinstance(event, TextDelta):
                break
    assert (run.result.status, run.result.usage.estimated) == ("cancelled", True)
    assert run.result.usage.output_tokens > 0
    assert [call.outcome for call in run.result.calls] == ["cancelled"] * 2
    async with asyncio.timeout(10):
        while server.in_flight:
            await asyncio.sleep(0.01)
    assert len(server.requests) <= 2


async def test_bad_input_raises_on_entering():
    with pytest.raises(ConfigError, match="OPENAI_API_KEY"):
        async with Orchestrator(model="openai:gpt-5").stream_agent(Agent(name="x"), SIMPLE):
            pass


async def test_a_slow_reader_holds_the_run_back():
    model = ScriptedModel(lambda _: "Done.")
    async with Orchestrator(model=model).stream_tasks(team(), side_by_side(1000)) as run:
        for _ in range(2000):
            await asyncio.sleep(0)
        assert len(model.requests) < 100
        assert (await run.wait()).ok


async def test_unread_text_is_merged_and_none_is_lost(server):
    server.script = text = " ".join(map(str, range(5000)))
    finished = asyncio.Event()

    def on_event(event):
        if isinstance(event, RunFinished):
            finished.set()

    async with office(server).stream_agent(Agent(name="x"), SIMPLE, on_event=on_event) as run:
        await finished.wait()
        deltas = [event.text async for event in run if isinstance(event, TextDelta)]
    assert "".join(deltas) == text
    assert len(deltas) < 300


async def test_text_can_be_left_out(server):
    async with office(server).stream_agent(Agent(name="x"), SIMPLE, stream_text=False) as run:
        kinds = [event.type async for event in run]
    assert ("call_finished" in kinds, "text_delta" in kinds) == (True, False)


async def test_an_async_listener_hears_every_event_in_order(server):
    heard, told = [], []

    async def listen(event):
        await asyncio.sleep(0)
        heard.append(event.type)

    await office(server).run_tasks(team(), PLAN, on_event=lambda event: listen(event))
    await office(server).run_tasks(team(), PLAN, on_event=lambda event: told.append(event.type))
    assert heard == told


async def test_a_listener_that_raises_stops_the_spending(server):
    def listen(event):
        assert event.type != "task_finished", "enough"

    result = await office(server).run_tasks(team(), PLAN, on_event=listen)
    assert (result.status, result.error.code, len(server.requests)) == ("failed", "HOOK_FAILED", 1)


async def test_a_stuck_listener_does_not_outlast_the_timeout(server):
    server.script = ENDLESS
    result = await office(server).run_agent(Agent(name="x"), SIMPLE, on_event=lambda _: asyncio.sleep(600), timeout=0.1)
    assert result.error.code == "RUN_TIMEOUT"


async def test_a_stream_that_was_not_entered_says_so(server):
    with pytest.raises(InputError, match="async with"):
        await office(server).stream_agent(Agent(name="x"), SIMPLE).wait()
