"""The same runs give the same results in one process and on Temporal."""

import asyncio
import base64
import io
import json
from uuid import uuid4

import pytest
from PIL import Image
from pydantic import BaseModel
from support.long_chats import FILLER, limited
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

from pointsman import Agent, RoutingProfilerFailedError, ToolContext, events, tool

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


async def test_a_plan_of_one_task_gives_its_agent_the_goal_and_needs_no_synthesis(engine, server):
    plan = {"tasks": [{"id": "a", "title": "Look it up", "description": "Reworded.", "assignee": "writer"}]}
    server.script = planning({"name": "Ulaanbaatar", "people": 3}, plan)
    async with (await engine(team())).stream_team(team(), STAGED, output_type=City) as run:
        text = "".join([event.text async for event in run if isinstance(event, events.TextDelta) and event.final])
    assert ([call.phase for call in run.result.calls], server.requests[1].user) == (["coordinator", "worker"], STAGED)
    assert (run.result.structured, run.result.output) == (City(name="Ulaanbaatar", people=3), text)


def from_the_best(text):
    return text == "Reply from best."


async def test_labels_pick_the_rule_and_a_runs_validator_escalates(engine, server):
    server.script = planning()
    rules = [{"match": {"labels": {"plan": "free"}}, "route": {"model": "office:small", "escalate": ["office:best"]}}]
    orchestrator = await engine(team(), model_routing=rules, worker={"allow": [from_the_best]})
    result = await orchestrator.run_team(team(), SIMPLE, labels={"plan": "free"}, validator=from_the_best)
    assert ([call.model for call in result.calls], result.ok) == (["small", "small", "best"], True)


@pytest.mark.parametrize("when", ["at once", "later"])
async def test_a_denials_reason_reaches_the_model(engine, server, when):
    charge, done = counting_tool()
    server.script, agents = charges_then_answers, [Agent(name="clerk", tools=[charge])]
    orchestrator = await engine(agents)
    result = await orchestrator.run_team(
        agents, SIMPLE, on_approval=lambda _: "Too much." if when == "at once" else None
    )
    if when == "later":
        result = await orchestrator.resume(result.state, agents, deny=True, reason="Too much.")
    assert (result.output.endswith("Too much."), done, "denied" in result.tool_calls[0].error) == (True, [], True)


async def test_a_gate_sends_work_back_with_its_reason(engine, server):
    def script(seen):
        if "Judge the work" in seen.user:
            return {"reason": "Add a source.", "approved": "sourced" in seen.user}
        return "A sourced draft." if "Add a source." in seen.user and "A draft." in seen.text else "A draft."

    server.script, roles = script, ["writer", "researcher"]
    governance = {"governance_intent": "required", "required_roles": roles, "required_order": roles}
    result = await (await engine(team())).run_team(team(), SIMPLE, **governance, gates=roles[1:], max_revisions=1)
    assert (result.output, result.governance.conclusion, len(result.calls)) == ("A sourced draft.", "satisfied", 4)


async def test_a_compaction_is_budgeted_and_serves_the_next_turn(engine, server):
    server.script = limited("Noted.")
    history = [{"role": role, "content": f"fact{at} {FILLER}"} for at in range(8) for role in ("user", "assistant")]
    orchestrator = await engine(team())
    first = await orchestrator.run_team(team(), SIMPLE, history=history, max_tokens=100_000)
    assert (first.flags, first.usage.tokens) == (["compacted"], server.billed_tokens)
    second = await orchestrator.run_team(team(), SIMPLE, history=first.messages)
    assert ([call.outcome for call in second.calls], "fact0" in server.requests[-1].text) == (["ok"], True)


async def test_a_tools_image_reaches_the_model_and_the_next_turn(engine, server):
    Image.effect_noise((1200, 1200), 100).convert("RGB").save(data := io.BytesIO(), "PNG")

    def photo() -> bytes:
        """Takes a photo."""
        return data.getvalue()

    server.script, agents = [Call("photo"), "Noise."], [Agent(name="x", tools=[photo])]
    result = await (await engine(agents)).run_team(agents, SIMPLE)
    assert sum(len(turn.files) for turn in server.requests[1].messages) == 1
    assert base64.b64decode(result.messages[2]["attachments"][0]["data"]) == data.getvalue()


@pytest.mark.parametrize("change", ["prompt", "arguments", "gone"])
async def test_a_waiting_call_runs_after_a_deployment_only_if_its_tool_still_takes_it(
    engine, server, monkeypatch, change
):
    charge, done = counting_tool()
    server.script, agents = charges_then_answers, [Agent(name="clerk", tools=[charge])]
    waiting = await (await engine(agents)).run_team(agents, SIMPLE)
    other = tool(consequential=True, name="charge")(lambda account: done.append(account))
    tools = {"prompt": [charge], "arguments": [other], "gone": []}[change]
    changed = [Agent(name="clerk", system_prompt="Be kind.", tools=tools)]
    monkeypatch.setenv("TEMPORAL_TASK_QUEUE", uuid4().hex)
    decision = {"approve": True} if change == "prompt" else {}
    result = await (await engine(changed)).resume(waiting.state, changed, **decision)
    assert (result.status, result.pending_approvals, "team-changed" in result.flags) == ("ok", [], True)
    assert done == (["ann"] if change == "prompt" else [])


async def test_a_run_goes_on_in_the_workspace_that_was_last_named(engine, server, tmp_path):
    for name in ("old", "new"):
        (tmp_path / name).mkdir()
    server.script = [*(Call("file_write", {"path": name, "content": "x"}) for name in "ab"), "Done."]
    agents = [Agent(name="x", tools=["file_write"])]
    orchestrator = await engine(agents)
    result = await orchestrator.run_team(agents, SIMPLE, workspace=tmp_path / "old")
    result = await orchestrator.resume(result.state, agents, approve=True, workspace=tmp_path / "new")
    assert (await orchestrator.resume(result.state, agents, approve=True)).ok
    assert sorted(str(path.relative_to(tmp_path)) for path in tmp_path.glob("*/[ab]")) == ["new/a", "new/b"]


async def test_a_callers_run_id_runs_once(engine, server, tmp_path):
    orchestrator = await engine(team(), store=tmp_path / "store")
    asks = [orchestrator.run_team(team(), SIMPLE, run_id="order 10/41") for _ in range(2)]
    results = [*await asyncio.gather(*asks), await orchestrator.run_team(team(), SIMPLE, run_id="order 10/41")]
    assert ([result.output for result in results], len(server.requests)) == (["Done."] * 3, 1)
