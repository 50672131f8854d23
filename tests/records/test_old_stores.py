"""Every released format has a store in tests/fixtures, which every later version must open and resume."""

import json
import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from pointsman import Orchestrator, Store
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


@pytest.fixture
def released(store):
    """A store of format 1, with a connection such as a process of that release would keep."""
    shutil.copytree(FIXTURES / "store-1", store.path)
    with closing(sqlite3.connect(store.path / "runs" / "runs.db", isolation_level=None)) as connection:
        assert connection.execute("PRAGMA user_version").fetchone() == (1,)
        yield connection


def assert_spend_is_that_of_the_runs(store):
    total, results = store.spend().total, [store.result(run.run_id) for run in store.runs()]
    assert total.calls == sum(len(result.calls) for result in results)
    assert total.cost == pytest.approx(sum(result.usage.cost for result in results))
    return total


def test_its_calls_are_counted_once_and_outlive_a_prune(store, released):
    stores = [Store(store.path) for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        totals = set(pool.map(lambda each: each.spend().total, stores))
    total = assert_spend_is_that_of_the_runs(store)
    assert totals == {total}
    assert total.saved > 0
    for each in stores:
        each.close()


def test_a_prune_before_any_total_loses_nothing(store, released):
    calls = sum(run.calls for run in store.runs())
    store.delete([run.run_id for run in store.runs()])
    assert store.spend().total.calls == calls > 0


def test_a_process_of_format_1_writes_on_after_the_upgrade(store, released):
    before = assert_spend_is_that_of_the_runs(store)
    released.execute("INSERT INTO runs SELECT NULL, 'late', started_at, workspace, goal FROM runs WHERE number = 1")
    copy = (
        "INSERT INTO events SELECT key + (3 << 32), at, status, mode, calls, tokens, cost, checksum, body FROM events"
    )
    for part in ("<", ">="):
        released.execute(f"{copy} WHERE key >> 32 = 1 AND key {part} (1 << 32) + 10")
        assert assert_spend_is_that_of_the_runs(store).calls > before.calls


@pytest.mark.parametrize("at", ["CREATE TABLE spend", "PRAGMA user_version = 2", "INSERT INTO spend"])
def test_a_kill_during_the_upgrade_loses_nothing(store, released, at):
    program = """
import os, sqlite3, sys
from pointsman import Store
connect = sqlite3.connect
def dying(*arguments, **options):
    connection = connect(*arguments, **options)
    connection.set_trace_callback(lambda statement: statement.startswith(sys.argv[2]) and os._exit(9))
    return connection
sqlite3.connect = dying
Store(sys.argv[1]).spend()
"""
    assert subprocess.run([sys.executable, "-c", program, store.path, at], check=False).returncode == 9
    assert assert_spend_is_that_of_the_runs(store).calls > 0


async def test_a_state_of_format_1_resumes(store, released):
    bodies = released.execute("SELECT body FROM events WHERE key >> 32 = 2 ORDER BY key")
    state = {"format": 1, "events": [json.loads(body) for (body,) in bodies]}
    config = {"endpoints": {"office": {"base_url": "http://127.0.0.1:1/v1"}}, "defaults": {"model": "office:large"}}
    async with Orchestrator(config, stand_in=ScriptedModel(["Saved.", "The answer."])) as orchestrator:
        result = await orchestrator.resume(state, TEAM, workspace=Path.cwd(), approve=True)
    assert result.output == "The answer."
