"""Every released format has a store in tests/fixtures, which every later version must open and resume."""

import shutil
from pathlib import Path

import pytest

from pointsman import Orchestrator
from pointsman.records.codec import FORMAT
from pointsman.testing import ScriptedModel, tool_call

FIXTURES = Path(__file__).parents[1] / "fixtures"
TEAM = [{"name": "writer", "tools": ["file_write", "delegate_to_agent"]}, {"name": "checker"}]


@pytest.fixture(params=range(1, FORMAT + 1))
def runs(request, store):
    shutil.copytree(FIXTURES / f"store-{request.param}", store.path)
    return {run.goal: run.run_id for run in store.runs()}


def test_it_opens(store, runs, command):
    assert [run.status for run in store.runs()] == ["interrupted", "awaiting_approval", "ok"]
    result = store.result(runs["finished"])
    assert (result.output, result.routing_decision.mode) == ("The answer.", "team")
    assert [task.output for task in result.tasks] == ["A draft: 你好 \udc80", "Not saved."]
    assert [(call.outcome, call.via) for call in result.calls[:2]] == [("transient", "route"), ("ok", "fallback")]
    assert result.usage.cost == pytest.approx(store.summary(result.run_id).cost)
    Path("other.toml").write_text('[[model_routing.rules]]\nmatch = {}\nroute = { model = "office:small" }\n')
    assert "% less" in command("whatif", *runs.values(), "--config", "other.toml").out
    for run_id in runs.values():
        assert run_id in command("report", run_id, "-o", "-").out


@pytest.mark.parametrize("goal", ["waiting", "killed"])
async def test_it_resumes(store, runs, goal):
    lost = [tool_call("file_write", path="note.txt", content="saved")] if goal == "killed" else []
    model = ScriptedModel([*lost, "Saved.", "The answer."])
    async with Orchestrator(store=store, stand_in=model, on_approval=lambda _: True) as orchestrator:
        result = await orchestrator.resume(runs[goal], TEAM, workspace=Path.cwd())
    model.assert_finished()
    assert (result.status, result.output) == ("ok", "The answer.")
    assert Path("note.txt").read_text() == "saved"
