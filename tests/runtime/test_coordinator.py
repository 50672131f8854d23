import json

import pytest
from pydantic import BaseModel
from support.servers import Fail
from support.teams import PLAN, STAGED, is_planning, is_synthesis, office, planning, team


def task(name, **fields):
    return {"id": name, "title": name.upper(), "assignee": "writer", **fields}


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
async def test_a_staged_goal_is_planned_run_and_synthesised(server, provider):
    server.script = [PLAN, "The facts.", "The draft.", "The answer."]
    result = await office(server, provider).run_team(team(), STAGED)
    plan, _, draft, synthesis = server.requests
    assert plan.schema["properties"]["tasks"]["items"]["properties"]["assignee"]["enum"] == ["researcher", "writer"]
    assert all(text in draft.user for text in (STAGED, "Write it up.", "The facts."))
    assert all(text in synthesis.user for text in (STAGED, "The facts.", "The draft."))
    assert (result.status, result.output) == ("ok", "The answer.")
    assert [(each.id, each.assignee, each.status, each.output) for each in result.tasks] == [
        ("a", "researcher", "completed", "The facts."),
        ("b", "writer", "completed", "The draft."),
    ]


BAD_PLANS = [
    ({"tasks": [task("a", assignee="wizard")]}, "wizard"),
    ({"tasks": [task("a", depends_on=["z"])]}, 'unknown task "z"'),
    ({"tasks": [task("a"), task("a")]}, "duplicate"),
    ({"tasks": [{"title": "Same"}, {"title": "Same"}]}, "duplicate"),
    ({"tasks": [task("a", depends_on=["b"]), task("b", depends_on=["a"])]}, "a -> b -> a"),
    ({"tasks": [task(name) for name in "abcd"]}, "max_tasks is 3"),
    ({"tasks": []}, "no tasks"),
    ({"tasks": [{"id": "a"}]}, "title"),
    ("Let me think about that.", "not valid JSON"),
]


@pytest.mark.parametrize(("plan", "words"), BAD_PLANS)
async def test_a_bad_plan_gets_one_repair_and_starts_no_worker(server, plan, words):
    orchestrator = office(server, coordinator={"max_tasks": 3})
    server.script = [plan]
    failed = await orchestrator.run_team(team(), STAGED)
    assert (failed.status, failed.error.code, failed.tasks) == ("failed", "INVALID_PLAN", [])
    assert [is_planning(seen) for seen in server.requests] == [True, True]
    assert words in server.requests[1].user
    server.script = [plan, PLAN, "Done."]
    assert (await orchestrator.run_team(team(), STAGED)).ok


async def test_a_plan_has_no_say_over_files_code_or_retries(server, tmp_path):
    wishes = {
        "attachments": [str(tmp_path / "x.png")],
        "validator": "os:abort",
        "output_type": "os:abort",
        "maxRetries": 9,
    }
    server.script = [f"```json\n{json.dumps({'tasks': [task('a', **wishes)]})}\n```", "Done."]
    result = await office(server).run_team(team(), STAGED)
    [node] = [each.node for each in result.tasks]
    assert (result.output, node.max_retries, node.attachments) == ("Done.", 0, ())


async def test_synthesis_is_told_of_failed_tasks_and_the_run_is_not_ok(server):
    plan = {"tasks": [task("a"), task("b", depends_on=["a"]), task("c")]}
    server.script = planning(lambda seen: Fail(400, "No such thing.") if "Your task: A" in seen.user else "Part.", plan)
    result = await office(server).run_team(team(), STAGED)
    assert is_synthesis(synthesis := server.requests[-1])
    assert '"A" has no result (failed)' in synthesis.user
    assert '"B" has no result (skipped)' in synthesis.user
    assert (result.status, result.output) == ("failed", "Part.")


async def test_a_saved_plan_is_replayed_with_its_goal_and_without_the_coordinator(server):
    server.script = planning()
    planned = await office(server).run_team(team(), STAGED, plan_only=True)
    assert (planned.status, len(server.requests)) == ("planned", 1)
    result = await office(server).run_tasks(team(), json.loads(json.dumps(planned.plan)))
    assert [(call.phase, call.task) for call in result.calls] == [("worker", "a"), ("worker", "b")]
    assert STAGED in server.requests[-1].user


async def test_the_runs_output_type_belongs_to_the_synthesis(server):
    class Answer(BaseModel):
        best: str

    server.script = [PLAN, "Facts.", "Draft.", {"best": "ours"}]
    result = await office(server).run_team(team(), STAGED, output_type=Answer)
    assert (result.structured, result.to_dict()["structured"]) == (Answer(best="ours"), {"best": "ours"})
