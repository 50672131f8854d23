"""The same runs give the same results in one process and on Temporal."""

import base64
import io
import json

import pytest
from PIL import Image
from pydantic import BaseModel
from support.servers import Call, Fail, Say, Silence
from support.teams import (
    SIMPLE,
    STAGED,
    address,
    counting_tool,
    is_synthesis,
    outcomes,
    planning,
    routes,
    side_by_side,
    team,
)
from support.temporal import until

from pointsman import Agent, RoutingProfilerFailedError, ToolContext, events

pytestmark = pytest.mark.parametrize("engine", ["local", "temporal"], indirect=True)


class City(BaseModel):
    name: str
    people: int


def statuses(result):
    return {task.id: task.status for task in result.tasks}


def charges_then_answers(seen):
    return f"Done: {seen.tool_results[-1]}" if seen.tool_results else Call("charge", {"customer": "ann"})


async def test_one_agent_answers_with_its_history_and_streams_its_text(engine, server):
    server.script = "Ulaanbaatar."
    orchestrator = await engine(team())
    history = [{"role": "user", "content": "Hello."}, {"role": "assistant", "content": "Hi."}]
    async with orchestrator.stream_team(team(), SIMPLE, history=history) as run:
        seen = [event async for event in run]
    result = run.result
    assert (result.status, result.output, result.routing_decision.mode) == ("ok", "Ulaanbaatar.", "single")
    assert "".join(event.text for event in seen if isinstance(event, events.TextDelta) and event.final) == result.output
    assert [event.type for event in seen if not isinstance(event, events.TextDelta)] == [
        *("run_started", "routed", "planned", "task_started"),
        *("call_started", "call_finished", "task_finished", "run_finished"),
    ]
    assert [message["content"] for message in result.messages] == ["Hello.", "Hi.", SIMPLE, "Ulaanbaatar."]
    assert [turn.text for turn in server.requests[0].messages] == ["Hello.", "Hi.", SIMPLE]
    assert result.usage.tokens == server.billed_tokens


async def test_a_team_is_planned_routed_by_rules_and_synthesised(engine, server):
    server.script = planning()
    rules = [
        {"match": {"task_role": "research"}, "route": {"model": "office:small"}},
        {"match": {"phase": "synthesis"}, "route": {"model": "office:wise"}},
    ]
    result = await (await engine(team(), model_routing=rules)).run_team(team(), STAGED)
    assert (result.status, result.output) == ("ok", "Reply from wise.")
    assert routes(result) == [
        *(("coordinator", None, "big"), ("worker", 0, "small")),
        *(("worker", None, "big"), ("synthesis", 1, "wise")),
    ]
    assert "Reply from small." in server.requests[2].user
    assert is_synthesis(server.requests[3])
    assert result.receipt["order"] == ["researcher", "writer"]


async def test_a_given_graph_runs_side_by_side_within_its_concurrency(engine, server):
    async def once_two_overlap(seen):
        await until(lambda: server.peak >= 2)
        return Say(seen.user.rpartition("Your task: ")[2], delay=0.3)

    server.script = once_two_overlap
    tasks = [*side_by_side(6), {"id": "end", "title": "End.", "assignee": "writer", "depends_on": ["t0", "t5"]}]
    result = await (await engine(team())).run_tasks(team(), tasks, max_concurrency=3)
    assert [task.output for task in result.tasks] == [task["title"] for task in tasks]
    assert [call.key for call in result.calls if call.task == "end"] == ["task7#1"]
    assert all(f"Job {number}." in server.requests[-1].user for number in (0, 5))
    assert 2 <= server.peak <= 3


async def test_an_outage_moves_calls_to_the_backup_and_is_remembered(engine, server, backup):
    server.script = Fail(503, headers={"retry-after": "60"})
    orchestrator = await engine(team(), endpoints={"spare": address(backup)}, fallback=["spare:other"])
    tasks = [*side_by_side(1), {"title": "Next.", "assignee": "writer", "depends_on": ["t0"]}]
    result = await orchestrator.run_tasks(team(), tasks)
    assert result.output == "From the backup."
    assert outcomes(result) == [("office", "transient"), ("spare", "ok"), ("spare", "ok")]


async def test_tools_get_the_context_and_the_workspace(engine, server, tmp_path):
    def whoami(context: ToolContext) -> str:
        """Who is asking."""
        return context.context["user"]

    (tmp_path / "notes.txt").write_text("The sky is green.")
    server.script = [(Call("whoami"), Call("file_read", {"path": "notes.txt"})), "Done."]
    agent = Agent(name="clerk", tools=[whoami, "file_read"])
    result = await (await engine([agent])).run_agent(agent, "Look.", context={"user": "ann"})
    who, notes = server.requests[1].tool_results
    assert (result.status, who, "The sky is green." in notes) == ("ok", "ann", True)
    assert [message["role"] for message in result.messages] == ["user", "assistant", "tool", "tool", "assistant"]
    assert result.receipt["tools"] == {"clerk": ["whoami", "file_read"]}


async def test_an_agent_delegates(engine, server):
    server.script = [Call("delegate_to_agent", {"agent": "writer", "task": "Rhyme."}), "A rhyme.", "Here it is."]
    agents = team(tools=["delegate_to_agent"])
    result = await (await engine(agents)).run_tasks(agents, side_by_side(1, assignee="researcher"), max_tokens=90_000)
    assert [(call.phase, call.agent) for call in result.calls] == [
        *(("worker", "researcher"), ("delegated", "writer"), ("worker", "researcher"))
    ]
    assert (result.output, server.requests[2].tool_results) == ("Here it is.", ["A rhyme."])


async def test_a_reply_is_corrected_to_its_output_type(engine, server):
    server.script = [{"name": "Oslo"}, {"name": "Oslo", "people": 700_000}]
    result = await (await engine(team())).run_team(team(), SIMPLE, output_type=City)
    assert result.structured == City(name="Oslo", people=700_000)
    assert "people" in server.requests[1].user
    assert list(server.requests[0].schema["properties"]) == ["name", "people"]


async def test_a_validator_sends_a_reply_back(engine, server):
    def polite(text):
        return True if "please" in text else "say please"

    server.script = ["Go.", "Go, please."]
    orchestrator = await engine(team(), worker={"allow": [polite]})
    result = await orchestrator.run_tasks(team(), side_by_side(1, validator=polite))
    assert (result.output, "say please" in server.requests[1].user) == ("Go, please.", True)


async def test_attachments_reach_the_model(engine, server, tmp_path):
    Image.new("RGB", (4, 4)).save(picture := io.BytesIO(), "PNG")
    (tmp_path / "a.png").write_bytes(picture.getvalue())
    tasks = side_by_side(1, attachments=["a.png"])
    result = await (await engine(team())).run_tasks(team(), tasks, attachments=["a.png"])
    assert result.ok
    assert server.requests[0].messages[0].files == [("image/png", base64.b64encode(picture.getvalue()).decode())] * 2


@pytest.mark.parametrize("approved", [True, False])
async def test_a_gate_judges_the_work_before_it(engine, server, approved):
    server.script = ["The draft.", {"reason": "I read it.", "approved": approved}, "Published."]
    tasks = [
        {"id": "draft", "title": "Draft.", "assignee": "writer"},
        {"id": "check", "title": "Check.", "assignee": "researcher", "depends_on": ["draft"], "gate": True},
        {"id": "print", "title": "Print.", "assignee": "writer", "depends_on": ["check"]},
    ]
    result = await (await engine(team())).run_tasks(team(), tasks)
    after = ["completed", "completed"] if approved else ["failed", "skipped"]
    assert list(statuses(result).values()) == ["completed", *after]
    assert "The draft." in server.requests[-1].user


async def test_a_failed_task_costs_only_its_dependents_and_can_be_tried_again(engine, server):
    server.script = lambda seen: Say("No.", finish="filtered") if "Your task: Job 0" in seen.user else "Fine."
    orchestrator = await engine(team())
    tasks = [*side_by_side(2), {"id": "end", "title": "End.", "assignee": "writer", "depends_on": ["t0"]}]
    result = await orchestrator.run_tasks(team(), tasks)
    assert (result.status, result.error.code) == ("failed", "REPLY_FILTERED")
    assert statuses(result) == {"t0": "failed", "t1": "completed", "end": "skipped"}
    server.script = "Fine."
    result = await orchestrator.resume(result.state, retry_failed=True)
    assert (result.status, len(server.requests)) == ("ok", 4)


async def test_the_budget_stops_a_run_and_a_raised_cap_finishes_it(engine, server):
    server.script = "word " * 60
    orchestrator = await engine(team(), max_output_tokens=100, store=True)
    result = await orchestrator.run_tasks(team(), side_by_side(10), max_tokens=500)
    done = sum(task.status == "completed" for task in result.tasks)
    assert (result.status, 3 <= done < 10) == ("budget_exhausted", True)
    assert result.usage.tokens == server.billed_tokens <= 500
    result = await orchestrator.resume(result.run_id, max_tokens=5_000)
    assert (result.status, sum(call.outcome == "ok" for call in result.calls)) == ("ok", 10)
    assert result.usage.tokens == server.billed_tokens


async def test_a_cost_cap_holds(engine, server):
    server.script = "word " * 60
    prices = {"office:big": {"input": 1000, "output": 1000}}
    orchestrator = await engine(team(), max_output_tokens=100, prices=prices)
    result = await orchestrator.run_tasks(team(), side_by_side(10), max_cost=0.4)
    assert result.status == "budget_exhausted"
    assert 0.2 < result.usage.cost == pytest.approx(server.billed_tokens / 1000)
    assert result.usage.cost <= 0.4 + 1e-9


@pytest.mark.parametrize("decision", ["approve", "deny"])
async def test_a_consequential_call_waits_for_a_decision(engine, server, decision):
    charge, done = counting_tool()
    server.script, agent = charges_then_answers, Agent(name="clerk", tools=[charge])
    orchestrator = await engine([agent])
    result = await orchestrator.run_agent(agent, "Charge Ann.")
    assert (result.status, done) == ("awaiting_approval", [])
    assert [request.arguments for request in result.pending_approvals] == [{"customer": "ann"}]
    result = await orchestrator.resume(json.loads(json.dumps(result.state)), **{decision: True})
    assert (result.status, len(server.requests), done) == ("ok", 2, ["ann"] if decision == "approve" else [])
    assert ("charged ann" if decision == "approve" else "denied") in result.output


@pytest.mark.parametrize(
    ("hook", "status"), [(lambda _: True, "ok"), (lambda _: None, "awaiting_approval"), (lambda _: 1 / 0, "failed")]
)
async def test_the_callers_hook_decides(engine, server, hook, status):
    charge, done = counting_tool()
    server.script, agent = charges_then_answers, Agent(name="clerk", tools=[charge])
    result = await (await engine([agent])).run_agent(agent, "Charge Ann.", on_approval=hook)
    assert (result.status, done) == (status, ["ann"] if status == "ok" else [])
    assert status != "failed" or result.error.code == "HOOK_FAILED"


async def test_cancelling_ends_the_calls_and_the_run_can_go_on(engine, server):
    server.script = lambda seen: "Quick." if "Job 0" in seen.user else Silence()
    orchestrator = await engine(team())
    async with orchestrator.stream_tasks(team(), side_by_side(3)) as run:
        async for event in run:
            if isinstance(event, events.TaskFinished):
                await until(lambda: server.in_flight == 2)
                run.cancel()
    assert (run.result.status, run.result.error.code) == ("cancelled", "CANCELLED")
    assert sorted(call.outcome for call in run.result.calls) == ["cancelled", "cancelled", "ok"]
    server.script = "Late."
    result = await orchestrator.resume(run.result.state)
    assert [task.output for task in result.tasks] == ["Quick.", "Late.", "Late."]


async def test_a_timeout_cancels_the_run(engine, server):
    server.script = Silence()
    result = await (await engine(team())).run_team(team(), SIMPLE, timeout=0.5)
    assert (result.status, result.error.code) == ("cancelled", "RUN_TIMEOUT")


async def test_a_routing_error_is_raised_with_what_was_spent(engine, server):
    orchestrator = await engine(team(), execution_routing={"strategy": "hybrid", "failure_policy": "fail"})
    with pytest.raises(RoutingProfilerFailedError) as raised:
        await orchestrator.run_team(team(), SIMPLE)
    assert routes(raised.value.result) == [("profiler", None, "big")]
