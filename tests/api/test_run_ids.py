import asyncio
import sys

import pytest
from pydantic import BaseModel
from support.teams import counting_tool

from pointsman import Agent, InputError, Orchestrator, Store
from pointsman.testing import ScriptedModel, failure, tool_call


def clerk_model():
    async def reply(request):
        await asyncio.sleep(0.05)
        return "Charged." if request.messages[-1].role == "tool" else tool_call("charge", customer="ann")

    return ScriptedModel(reply)


@pytest.mark.parametrize("run_id", ["order-1041", "../Order 7/é"])
async def test_requests_with_one_id_run_once_and_all_get_its_result(tmp_path, run_id):
    (charge, done), model = counting_tool(consequential=False), clerk_model()
    clerk = Agent(name="clerk", tools=[charge])
    orchestrators = [Orchestrator(model=model, store=tmp_path) for _ in range(3)]
    results = await asyncio.gather(*(each.run_agent(clerk, "Charge Ann", run_id=run_id) for each in orchestrators))
    results.append(await orchestrators[0].run_agent(clerk, "Charge Ann", run_id=run_id))
    assert {(each.run_id, each.output) for each in results} == {(run_id, "Charged.")}
    assert (done, len(model.requests), len(Store(tmp_path).runs())) == (["ann"], 2, 1)


async def test_a_finished_run_is_answered_without_loading_its_tools(tmp_path, monkeypatch):
    (module := tmp_path / "retired_tools.py").write_text('def look() -> str:\n    """Looks."""\n    return ""\n')
    monkeypatch.syspath_prepend(tmp_path)
    clerk = Agent(name="clerk", tools=["retired_tools:look"])
    async with Orchestrator(model=ScriptedModel(["Done."]), store=tmp_path) as orchestrator:
        await orchestrator.run_agent(clerk, "Look", run_id="a")
        module.unlink()
        del sys.modules["retired_tools"]
        assert (await orchestrator.run_agent(clerk, "Look", run_id="a")).output == "Done."


async def test_a_run_that_stopped_goes_on(tmp_path):
    charge, done = counting_tool(consequential=False)
    model = ScriptedModel([tool_call("charge", customer="ann"), failure("unavailable"), "Charged."])
    orchestrator, team = Orchestrator(model=model, store=tmp_path), [Agent(name="clerk", tools=[charge])]
    statuses = [(await orchestrator.run_tasks(team, [{"title": "Charge"}], run_id="a")).status for _ in range(2)]
    assert (statuses, done) == (["failed", "ok"], ["ann"])


@pytest.mark.parametrize(
    ("messages", "options", "what"),
    [
        ("Other", {}, "goal"),
        ([{"role": "system", "content": "In French."}, {"role": "user", "content": "Hi"}], {}, "history"),
        ("Hi", {"labels": {"customer": "bob"}}, "labels"),
    ],
)
async def test_the_same_id_for_other_work_is_an_error(tmp_path, messages, options, what):
    orchestrator = Orchestrator(model=ScriptedModel(["Hello.", "Hello again."]), store=tmp_path)
    await orchestrator.complete("Hi", run_id="order-1")
    assert (await orchestrator.complete("Hi", run_id="order-1")).output == "Hello."
    assert (await orchestrator.complete("Hi", run_id="order")).output == "Hello again."
    with pytest.raises(InputError, match=what):
        await orchestrator.complete(messages, run_id="order-1", **options)


@pytest.mark.parametrize("run_id", ["", " a", "a\nb", "Last", "x" * 129, 7])
def test_an_id_that_could_not_be_used_again_is_refused(run_id):
    with pytest.raises(InputError, match="run_id"):
        Orchestrator(model=ScriptedModel([])).complete_sync("Hi", run_id=run_id)


@pytest.mark.parametrize("stored", [True, False])
async def test_an_approval_outlives_a_change_of_team(tmp_path, stored):
    charge, done = counting_tool()
    orchestrator = Orchestrator(model=clerk_model(), store=stored and tmp_path, workspace=tmp_path)
    waiting = await orchestrator.run_agent(Agent(name="clerk", tools=[charge]), "Charge Ann")
    run = waiting.run_id if stored else waiting.state
    with pytest.raises(InputError, match='no longer has the tool "charge"'):
        await orchestrator.resume(run, [Agent(name="clerk")], approve=True)
    with pytest.raises(InputError, match='needs the agent "clerk"'):
        await orchestrator.resume(run, [Agent(name="teller", tools=[charge])], approve=True)
    edited = [Agent(name="greeter"), Agent(name="clerk", system_prompt="Be kind.", tools=[charge, "grep"])]
    result = await orchestrator.resume(run, edited, approve=True)
    assert (result.output, done) == ("Charged.", ["ann"]) and "team-changed" in result.flags


async def test_the_id_of_a_run_that_only_planned_does_not_stand_for_the_work(tmp_path):
    team = [Agent(name="clerk")]
    async with Orchestrator(model=ScriptedModel([]), store=tmp_path) as orchestrator:
        for _ in range(2):
            assert (
                await orchestrator.run_team(team, "Hi", mode="single", plan_only=True, run_id="a")
            ).status == "planned"
        with pytest.raises(InputError, match="only planned"):
            await orchestrator.run_team(team, "Hi", run_id="a")


def short(text):
    return len(text) < 50


class OtherModel(ScriptedModel):
    pass


@pytest.mark.parametrize("kind", ["complete", "agent", "team", "tasks"])
@pytest.mark.parametrize("before", ["object", "key", "endpoint"])
async def test_a_finished_run_is_returned_whatever_was_deployed_since(tmp_path, server, kind, before):
    def request(orchestrator, agent, validator, **options):
        if kind == "complete":
            return orchestrator.complete("Hi", run_id="a", **options)
        if kind == "tasks":
            return orchestrator.run_tasks([agent], [{"title": "Hi", "validator": validator}], run_id="a", **options)
        run, team = (orchestrator.run_agent, agent) if kind == "agent" else (orchestrator.run_team, [agent])
        return run(team, "Hi", run_id="a", validator=validator, **options)

    address = {"base_url": f"{server.url}/v1", "api_key": "inline-key"}
    deployed = {
        "object": {"model": ScriptedModel(["Hello."])},
        "key": {"model": "big", **address},
        "endpoint": {"model": "office:big", "endpoints": {"office": address}},
    }
    async with Orchestrator(store=tmp_path, **deployed[before]) as old:
        first = await request(old, Agent(name="clerk"), short)
    async with Orchestrator(model=OtherModel([]), store=tmp_path) as new:
        again = await request(new, Agent(name="teller"), lambda text: True, settings={"temperature": 0})
        if kind == "tasks":
            with pytest.raises(InputError, match="tasks given differs"):
                await new.run_tasks([Agent(name="clerk")], [{"title": "Other"}], run_id="a")
    assert first.ok and (again.status, again.output, again.calls) == ("ok", first.output, first.calls)
    assert (await Orchestrator(store=tmp_path).resume("a", [Agent(name="clerk")])).output == first.output


class Count(BaseModel):
    count: int


async def test_a_finished_run_is_returned_with_its_types_after_its_agents_are_renamed(tmp_path):
    def requests(orchestrator, name):
        team = [Agent(name=name, output_type=Count), Agent(name="checker", output_type=Count)]
        roles = {"governance_intent": "required", "required_roles": [name, "checker"]}
        return orchestrator.run_agent(team[0], "Count", run_id="a"), orchestrator.run_team(
            team[1:] + team[:1], "Count", run_id="b", **roles
        )

    async with Orchestrator(model=ScriptedModel(lambda request: {"count": 1}), store=tmp_path) as old:
        first = [await each for each in requests(old, "clerk")]
        await old.run_tasks([Agent(name="clerk")], [{"title": "Count", "assignee": "clerk"}], run_id="c")
    async with Orchestrator(model=ScriptedModel([]), store=tmp_path) as new:
        again = [await each for each in requests(new, "teller")]
        assert (await new.resume("c", [Agent(name="teller")])).ok
    assert [each.structured for each in again] == [each.structured for each in first]
    assert again[0].structured == Count(count=1)
