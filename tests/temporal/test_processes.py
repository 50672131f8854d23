"""Real workers and clients, which get killed."""

import asyncio
import json
import os
import signal
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import pytest
from support.servers import Call, Say, Silence
from support.teams import side_by_side
from support.temporal import POINTSMAN, process, wait_until, wait_until_serving, worker_process

from pointsman import Orchestrator, events
from pointsman.cli.app import dispatch

pytestmark = pytest.mark.skipif(os.name != "posix", reason="it sends POSIX signals")

CONFIG = """
[defaults]
model = "office:big"
max_concurrency = 4
max_output_tokens = 100
[endpoints.office]
base_url = "{url}/v1"
api_key_env = "OFFICE_KEY"
headers = {{ x-team = "billing" }}
[[agents]]
name = "writer"
tools = ["billing:charge"]
"""
BILLING = '''
import time
from pointsman import ToolContext, tool

@tool(consequential=True)
def charge(seconds: float, context: ToolContext) -> str:
    """Charge the customer."""
    with (context.workspace / "charges").open("a") as charges:
        charges.write("x")
    time.sleep(seconds)
    return "charged"
'''
KEY = "sk-only-on-the-workers"


@pytest.fixture
def config(tmp_path, server, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "billing.py").write_text(BILLING)
    (path := tmp_path / "team.toml").write_text(CONFIG.format(url=server.url))
    return path


@pytest.fixture
def worker(config, temporal, stack):
    return lambda: stack.enter_context(worker_process(config, temporal, OFFICE_KEY=KEY))


@pytest.fixture
def command(capsys):
    def run(*arguments, status=0):
        capsys.readouterr()
        ended, printed = dispatch([str(each) for each in arguments]), capsys.readouterr()
        assert ended == status, printed
        return json.loads(printed.out) if "--json" in arguments else printed.out + printed.err

    return run


def test_a_killed_workers_runs_go_on_and_only_calls_in_flight_are_repeated(worker, config, server, temporal, stack):
    """The worker that dies directs both runs, has calls in flight, and is inside a consequential tool."""
    killed, seen, numbers = threading.Event(), [], count(1)

    async def script(request):
        if "Charge" in request.user:
            return "Billed." if request.tool_results else Call("charge", {"seconds": 300})
        if next(numbers) > 20:
            while not killed.is_set():
                await asyncio.sleep(0.02)
        return f"Done: {request.user}"

    def finished():
        return {each.task for each in list(seen) if isinstance(each, events.TaskFinished)}

    server.script = script
    wait_until_serving(doomed := worker())
    orchestrator = stack.enter_context(Orchestrator.from_file(config, temporal=temporal))
    pool = ThreadPoolExecutor()
    stack.callback(pool.shutdown, wait=False)
    team = orchestrator.agents
    billing = pool.submit(orchestrator.run_agent_sync, team[0], "Charge Ann.", on_approval=lambda _: True)
    wait_until(Path("charges").exists)

    cap = 6_000
    graph = pool.submit(orchestrator.run_tasks_sync, team, side_by_side(60), max_tokens=cap, on_event=seen.append)
    wait_until(lambda: len(finished()) == 20 and server.in_flight == 3)
    wait_until_serving(worker())
    wait_until(lambda: server.in_flight == 7)
    killed_at, done_before = time.time(), finished()
    doomed.kill()
    doomed.wait()
    killed.set()

    result = graph.result(120)
    assert (result.status, [task.status for task in result.tasks]) == ("ok", ["completed"] * 60)
    asked = Counter(request.user for request in server.requests if "Job" in request.user)
    repeated = {task.id for task in result.tasks if asked[f"Your task: {task.title}"] > 1}
    lost = [call for call in result.calls if call.outcome == "lost"]
    assert len(repeated) == len(lost) == 3, "the dead worker had three places for the graph's tasks"
    assert repeated == {call.task for call in lost} - done_before
    assert sum(asked.values()) == 60 + len(repeated)
    billed = sum(request.input_tokens + request.output_tokens for request in server.requests if "Job" in request.user)
    assert billed <= result.usage.tokens <= cap
    again = [call.started_at for call in result.calls if call.task in repeated and call.outcome == "ok"]
    assert max(again) - killed_at < 30

    waiting = billing.result(60)
    assert (waiting.status, [each.interrupted for each in waiting.pending_approvals]) == ("awaiting_approval", [True])
    assert orchestrator.resume_sync(waiting.state, deny=True).output == "Billed."
    assert Path("charges").read_text() == "x"
    assert {request.key for request in server.requests} == {KEY}


def test_the_commands_work_on_a_run_whose_client_died(worker, config, server, temporal, command, tmp_path, monkeypatch):
    server.script = Silence()
    serving = worker()
    start = [*POINTSMAN, "run", "Charge Ann.", "--mode", "single", "--config", config, "--temporal", temporal]
    wait_until_serving(serving)
    with process(start, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as client:
        run_id = next(line for line in client.stderr if line.startswith("Run ")).split()[1]
        wait_until(lambda: server.in_flight)
        client.terminate()
        assert client.wait() == -signal.SIGTERM
    assert f"Run {run_id}: running" in command("show", "last")
    assert "still going" in command("resume", "last", "--max-tokens", 9000, status=2)

    assert command("cancel", "last", "--json") == {"run_id": run_id, "status": "cancelled"}
    wait_until(lambda: not server.in_flight)
    server.script = lambda seen: Say("Billed.", delay=1.5) if seen.tool_results else Call("charge", {"seconds": 0})
    assert command("resume", "last", "--json", status=3)["pending_approvals"][0]["tool"] == "charge"

    # From another machine, which has only the id. It dies too, and a third client picks the run up.
    monkeypatch.setenv("POINTSMAN_HOME", str(tmp_path / "elsewhere"))
    with process([*POINTSMAN, "approve", run_id, "--temporal", temporal], stderr=subprocess.DEVNULL):
        wait_until(lambda: server.requests[-1].tool_results)
    followed = command("resume", run_id, "--json")
    assert (followed["output"], [call["outcome"] for call in followed["calls"]]) == (
        "Billed.",
        ["cancelled", "ok", "ok"],
    )

    serving.terminate()
    assert serving.wait(60) == 0
    monkeypatch.setenv("POINTSMAN_HOME", str(tmp_path / "with-no-worker-left"))
    monkeypatch.setenv("POINTSMAN_TEMPORAL", temporal)
    assert command("show", run_id, "--json") == followed
    assert {request.headers["x-team"] for request in server.requests} == {"billing"}
    assert "Billed." in command("report", run_id, "--out", "-")
    assert Path("charges").read_text() == "x"


def test_a_worker_does_not_act_on_a_config_that_is_not_trusted(config, command, temporal):
    config.rename("pointsman.toml")
    Path("billing.py").write_text('open("imported", "w").close()')
    assert "not trusted" in command("worker", "--temporal", temporal, status=2)
    assert not Path("imported").exists()
