import asyncio
import json
import shutil

import pytest
from PIL import Image
from pydantic import BaseModel
from support.servers import Call, Fail
from support.teams import SIMPLE, counting_tool, office, side_by_side, team

from pointsman import Agent, InputError, Orchestrator, Task, tool

TWO = (Call("charge", {"customer": "a"}), Call("charge", {"customer": "b"}))


@pytest.fixture
def clerk(server):
    charge, done = counting_tool()
    server.script = lambda seen: (
        TWO if seen.tools and not seen.tool_results else " / ".join(seen.tool_results) or "Done."
    )
    return [Agent(name="clerk", tools=[charge])], done


def carried(result):
    return json.loads(json.dumps(result.state))


async def test_each_call_is_asked_about_with_its_exact_arguments(server, clerk):
    agents, done = clerk

    async def decide(request):
        return (request.tool, request.arguments) == ("charge", {"customer": "b"})

    result = await office(server).run_team(agents, SIMPLE, on_approval=decide)
    assert done == ["b"]
    assert result.output.startswith("Error: the user denied")
    assert result.state is None


@pytest.mark.parametrize("answer", [1, RuntimeError("broken")])
async def test_only_true_approves(server, clerk, answer):
    def decide(request):
        if isinstance(answer, Exception):
            raise answer
        return answer

    agents, done = clerk
    result = await office(server).run_team(agents, SIMPLE, on_approval=decide)
    assert (result.status, result.error.code, done) == ("failed", "HOOK_FAILED", [])


async def test_with_nobody_to_ask_the_run_waits_and_another_orchestrator_goes_on(server, clerk):
    agents, done = clerk
    waiting = await office(server).run_team(agents, SIMPLE)
    first, second = (request.id for request in waiting.pending_approvals)
    assert (waiting.status, done) == ("awaiting_approval", [])
    half = await office(server).resume(carried(waiting), agents, approve=first)
    assert (half.status, [request.id for request in half.pending_approvals], done) == (
        "awaiting_approval",
        [second],
        ["a"],
    )
    result = await office(server).resume(carried(half), agents, deny=[second])
    assert (result.status, result.run_id, done, len(server.requests)) == ("ok", waiting.run_id, ["a"], 2)
    assert result.usage.tokens == server.billed_tokens


async def test_other_tasks_go_on_while_one_waits(server, clerk):
    agents, done = clerk
    agents += team()
    tasks = [
        {"title": "pay", "assignee": "clerk"},
        {"title": "thank", "assignee": "writer", "depends_on": ["pay"]},
        *side_by_side(2),
    ]
    waiting = await office(server).run_tasks(agents, tasks, max_concurrency=1)
    assert [each.status for each in waiting.tasks] == ["pending", "pending", "completed", "completed"]
    result = office(server).resume_sync(carried(waiting), agents, on_approval=lambda _: True)
    assert (result.status, sorted(done), len(server.requests)) == ("ok", ["a", "b"], 5)


async def test_a_call_that_was_cut_short_waits_for_a_new_decision(server):
    began = []

    @tool(consequential=True)
    async def charge(customer: str) -> str:
        """Charges, slowly."""
        began.append(customer)
        run.cancel()
        await asyncio.Event().wait()

    server.script = [TWO[0], "Done."]
    agent = Agent(name="clerk", tools=[charge])
    async with office(server).stream_agent(agent, SIMPLE, on_approval=lambda _: True) as run:
        cancelled = await run.wait()
    assert "may have taken effect" in cancelled.messages[-1]["content"]
    waiting = await office(server).resume(carried(cancelled), [agent], on_approval=lambda _: True)
    assert [request.interrupted for request in waiting.pending_approvals] == [True]
    assert (await office(server).resume(carried(waiting), [agent], deny=True)).ok
    assert began == ["a"]
    assert "may have taken effect" in server.requests[-1].tool_results[0]


class TestState:
    async def test_it_holds_no_key_and_no_context(self, server, clerk):
        agents, _ = clerk
        options = {"model": "m", "base_url": f"{server.url}/v1", "api_key": "sk-secret"}
        waiting = await Orchestrator(**options).run_team(agents, SIMPLE, context="secret customer")
        assert "secret" not in json.dumps([waiting.state, waiting.to_dict(), waiting.messages])
        with pytest.raises(InputError, match="not recorded"):
            await Orchestrator().resume(carried(waiting), agents, approve=True)
        with pytest.raises(InputError, match="with context="):
            await Orchestrator(**options).resume(carried(waiting), agents, approve=True)
        assert (await Orchestrator(**options).resume(carried(waiting), agents, approve=True, context="again")).ok

    async def test_it_keeps_its_policy_and_can_name_no_new_address(self, server, backup, clerk):
        agents, _ = clerk
        rules = [{"match": {}, "route": {"model": "small"}}]
        state = carried(await office(server).run_team(agents, SIMPLE, model_routing=rules))
        await office(server).resume(state, agents, approve=True)
        assert server.requests[-1].model == "small"
        with pytest.raises(InputError, match="keeps its policy"):
            await office(server).resume(state, agents, model_routing=[])
        state["events"][0]["setup"]["config"]["model_routing"]["rules"][0]["route"]["base_url"] = backup.url
        with pytest.raises(InputError, match="which this orchestrator does not"):
            await office(server).resume(state, agents, approve=True)
        assert not backup.requests

    async def test_mismatches_and_damage_are_refused(self, server, clerk):
        agents, done = clerk
        state = carried(await office(server).run_team(agents, SIMPLE))
        for run, crew, arguments, words in [
            (state, team(), {}, "does not match"),
            (state, [Agent(name="clerk")], {"approve": True}, "no longer has the tool"),
            (state, agents, {"approve": "nope"}, "no waiting call"),
            (state, agents, {"approve": True, "deny": True}, "both"),
            (state | {"format": 99}, agents, {}, "newer"),
            (state | {"events": state["events"][3:]}, agents, {}, "damaged"),
            (None, agents, {}, "None once a run is done"),
            ("some-id", agents, {}, "pass store="),
        ]:
            with pytest.raises(InputError, match=words):
                await office(server).resume(run, crew, **arguments)
        assert not done

    async def test_only_failed_tasks_run_again_and_types_are_passed_again(self, server):
        class Total(BaseModel):
            total: int

        replies = {"good": {"total": 1}, "down": Fail(401), "wrong": "No."}
        server.script = lambda seen: next(reply for name, reply in replies.items() if name in seen.messages[0].text)
        tasks = [Task(title=name, assignee="writer", output_type=Total) for name in replies]
        failed = await office(server).run_tasks(team(), tasks)
        replies |= {"down": {"total": 2}, "wrong": {"total": 3}}
        with pytest.raises(InputError, match="pass tasks= again"):
            await office(server).resume(failed.state, team())
        resumed = await office(server).resume(carried(failed), team(), tasks=tasks)
        assert [each.status for each in resumed.tasks] == ["completed", "completed", "failed"]
        result = await office(server).resume(carried(resumed), team(), tasks=tasks, retry_failed=True)
        assert result.structured == {"good": Total(total=1), "down": Total(total=2), "wrong": Total(total=3)}
        assert len(server.requests) == len(failed.calls) + 2

    async def test_a_retry_that_the_budget_stopped_goes_on_when_resumed(self, server):
        server.script = [*[""] * 3, "Done."]
        failed = await office(server).run_tasks(team(), side_by_side(1))
        stopped = await office(server).resume(failed.state, team(), retry_failed=True, max_tokens=1)
        assert (await office(server).resume(stopped.state, team(), max_tokens=9000)).output == "Done."

    async def test_machines_with_stores_of_their_own_repeat_nothing_and_approve_only_what_was_seen(
        self, server, tmp_path
    ):
        charge, done = counting_tool()
        agents = [Agent(name="clerk", tools=[charge])]
        server.script = [*TWO, "Done."]
        with office(server, store=tmp_path / "here") as here, office(server, store=tmp_path / "there") as there:
            first = carried(await here.run_team(agents, SIMPLE))
            second = carried(await there.resume(first, agents, approve=True))
            with pytest.raises(InputError, match="no such call"):
                await there.resume(first, agents, approve=True)
            assert (await here.resume(second, agents, approve=True)).ok
        assert (done, len(server.requests)) == (["a", "b"], 3)

    async def test_a_denial_holds_even_if_the_tool_no_longer_asks(self, server, clerk):
        state = carried(await office(server).run_team(clerk[0], SIMPLE))
        charge, done = counting_tool(consequential=False)
        assert (await office(server).resume(state, [Agent(name="clerk", tools=[charge])], deny=True)).ok
        assert not done

    async def test_it_needs_neither_the_first_machines_folder_nor_its_files(self, server, clerk, tmp_path):
        (old := tmp_path / "release").mkdir()
        Image.new("RGB", (8, 8)).save(old / "scan.png")
        state = carried(await office(server).run_team(clerk[0], SIMPLE, workspace=old, attachments=[old / "scan.png"]))
        shutil.rmtree(old)
        assert (await office(server).resume(state, clerk[0], approve=True)).ok
        assert server.requests[-1].messages[0].files
