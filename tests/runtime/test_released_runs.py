"""fixtures/states-1.json has the runs of support/released_runs.py, each waiting for its approval."""

import json
from pathlib import Path

import pytest
from support.released_runs import DONE, RUNS, TEAM, orchestrator

STATES = json.loads((Path(__file__).parent.parent / "fixtures/states-1.json").read_text())


@pytest.mark.parametrize("name", RUNS)
async def test_a_run_of_format_1_goes_on_along_the_path_that_it_took(name):
    DONE.clear()
    result = await orchestrator(lambda _: {"total": 2}).resume(STATES[name], TEAM, approve=True)
    assert (result.status, json.loads(result.output), DONE, result.pending_approvals) == ("ok", {"total": 2}, [2], [])
    assert (result.calls[-1].phase == "synthesis") == (name == "one-task plan")
