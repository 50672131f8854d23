"""Stops real `pointsman` processes in every way, and goes on with their runs in new ones."""

import asyncio
import json
import os
import random
import signal
import subprocess
import sys
import threading
from collections import Counter
from pathlib import Path

import pytest
from support import errands
from support.recorded import PRICES
from support.servers import Call, Fail, ModelServer, Silence

pytestmark = pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")

KEY, HEADER = "sk-test-4f9c2a7e81d3b6", "header-secret-77aa01"
TOOLS = '''
import os, signal
from pointsman import tool

@tool(idempotent=True)
def look(item: str) -> str:
    """Look an item up."""
    return f"found {item} " + os.environ["OFFICE_KEY"]

@tool(consequential=True)
def send(item: str) -> str:
    """Send an item."""
    with open(os.path.join(os.path.dirname(__file__), "sent.txt"), "a") as file:
        file.write(item + "\\n")
    if os.environ.get("DIE_IN_SEND"):
        os.kill(os.getpid(), signal.SIGKILL)
    return "sent"
'''
SHAPES = {
    "single": [errands.GOAL, "--mode", "single"],
    "planned": [errands.GOAL, "--mode", "team"],
    "graph": ["--tasks", "tasks.json"],
}


def answer(seen):
    return errands.respond(seen.system, seen.user, seen.tool_results, Call)


class Office:
    """A workspace with a config, its tools and a model server."""

    def __init__(self, server, store):
        self.server, self.store, self.process = server, store, None
        endpoint = {"base_url": f"{server.url}/v1", "api_key_env": "OFFICE_KEY", "headers": {"x-team": HEADER}}
        paths = {"look": "errand_tools:look", "send": "errand_tools:send"}
        self.config = {
            "defaults": {"model": "office:large", "max_concurrency": 3},
            "endpoints": {"office": endpoint},
            "prices": PRICES,
            "agents": [each | {"tools": [paths.get(name, name) for name in each["tools"]]} for each in errands.AGENTS],
            "model_routing": {"rules": [{"match": {"agent": "helper"}, "route": {"model": "office:small"}}]},
        }
        Path("config.json").write_text(json.dumps(self.config))
        Path("tasks.json").write_text(json.dumps({"tasks": errands.TASKS}))
        Path("errand_tools.py").write_text(TOOLS)

    def start(self, *arguments, cwd=None, **variables):
        self.process = subprocess.Popen(
            [sys.executable, "-m", "pointsman", *arguments, "--json"],
            env=os.environ | {"OFFICE_KEY": KEY} | variables,
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        return self.process

    def command(self, *arguments, status=0, **options):
        process = self.start(*arguments, **options)
        out, err = process.communicate()
        assert status is None or process.returncode == status, err
        return json.loads(out) if out else None

    def run(self, shape, *options, **rest):
        return self.command("run", *SHAPES[shape], "--config", "config.json", *options, **rest)

    def stop_at(self, number, stop):
        """The request with this number, counted from now, gets what `stop` gives."""
        number += len(self.server.requests)
        self.server.script = lambda seen: stop() if len(self.server.requests) == number else answer(seen)

    def signal(self, number):
        self.process.send_signal(number)
        return Silence()

    def sent(self):
        return Counter(Path("sent.txt").read_text().split()) if Path("sent.txt").exists() else Counter()

    def take_effects(self):
        """The requests and the sent items so far, which are then forgotten."""
        asked = Counter((seen.model, seen.user, len(seen.tool_results)) for seen in self.server.requests)
        sent = self.sent()
        self.server.requests.clear()
        Path("sent.txt").unlink(missing_ok=True)
        return asked, sent

    def see_through(self):
        """Resumes, and decides on each interrupted call by whether it took effect."""
        result = self.command("resume", "last", "--yes", status=None)
        while result["status"] == "awaiting_approval":
            request = result["pending_approvals"][0]
            assert request["interrupted"]
            verdict = "deny" if self.sent()[request["arguments"]["item"]] else "approve"
            result = self.command(verdict, "last", request["id"], "--yes", status=None)
        return result


@pytest.fixture
def office(store):
    with ModelServer(answer) as server:
        yield Office(server, store)


def outputs(result):
    return result["status"], result["output"], [task["output"] for task in result["tasks"]]


@pytest.mark.parametrize("shape", SHAPES)
def test_kill_9_at_seeded_requests(office, shape):
    expected = office.run(shape, "--yes")
    asked, sent = office.take_effects()
    for number in random.Random(shape).sample(range(1, asked.total() + 1), 2):
        office.stop_at(number, lambda: office.signal(signal.SIGKILL))
        office.run(shape, "--yes", status=-signal.SIGKILL)
        [killed] = office.store.runs(limit=1)
        assert killed.status == "interrupted"
        assert killed.cost > 0
        result = office.see_through()
        now_asked, now_sent = office.take_effects()
        assert (outputs(result), now_sent, now_asked.keys()) == (outputs(expected), sent, asked.keys())
        assert 1 <= (now_asked - asked).total() <= sum(call["outcome"] == "lost" for call in result["calls"]) <= 3


def test_a_tool_that_was_killed_is_not_run_again_unasked(office):
    office.run("single", "--yes", DIE_IN_SEND="1", status=-signal.SIGKILL)
    [item] = office.sent()
    waiting = office.command("resume", "last", "--yes", status=3)["pending_approvals"]
    assert (True, {"item": item}) in [(each["interrupted"], each["arguments"]) for each in waiting]
    assert office.see_through()["status"] == "ok"
    assert list(office.sent().values()) == [1, 1, 1]


def test_ctrl_c_then_a_resume_from_elsewhere_under_the_runs_own_policy(office, tmp_path):
    office.stop_at(4, lambda: office.signal(signal.SIGINT))
    stopped = office.run("single", "--yes", status=130)
    Path("config.json").write_text(json.dumps(office.config | {"defaults": {"model": "office:small"}}))
    result = office.command("resume", stopped["run_id"], "--yes", cwd=tmp_path)
    asked, sent = office.take_effects()
    assert (sorted(asked.values()), set(sent.values())) == ([1, 1, 1, 1, 2], {1})
    assert {call["model"] for call in result["calls"] if call["agent"] == "clerk"} == {"large"}


def test_an_outage(office):
    down = Fail(503, f"No capacity for {KEY} or {HEADER}", headers={"retry-after": "600"})
    office.server.script = lambda seen: down if "Your task: errand-d" in seen.user else answer(seen)
    failed = office.run("graph", "--yes", status=1)
    assert [task["status"] for task in failed["tasks"]][3:] == ["failed", "skipped"]
    answered = {(seen.user, len(seen.tool_results)) for seen in office.server.requests if seen.input_tokens}
    office.server.requests.clear()
    office.server.script = answer
    assert office.command("resume", "last", "--yes")["status"] == "ok"
    assert not answered & {(seen.user, len(seen.tool_results)) for seen in office.server.requests}
    assert set(office.sent().values()) == {1}
    # The key reached the tool's output and the server's error, and neither it nor the header reached the disk.
    assert {(seen.key, seen.headers["x-team"]) for seen in office.server.requests} == {(KEY, HEADER)}
    stored = b"".join(path.read_bytes() for path in office.store.path.rglob("*") if path.is_file())
    assert (b"No capacity" in stored, KEY.encode() in stored, HEADER.encode() in stored) == (True, False, False)


def test_a_budget_stop_counts_what_was_spent(office):
    assert office.run("planned", "--yes", "--max-tokens", "2500", status=1)["status"] == "budget_exhausted"
    assert office.command("resume", "last", "--yes", status=1)["status"] == "budget_exhausted"
    assert 0 < office.server.billed_tokens <= 2500
    result = office.command("resume", "last", "--yes", "--max-tokens", "100000")
    assert result["usage"]["input_tokens"] + result["usage"]["output_tokens"] == office.server.billed_tokens
    assert set(office.sent().values()) == {1}


def test_approvals_outlive_the_process(office):
    [first] = office.run("single", status=3)["pending_approvals"]
    assert not office.sent()
    [second] = office.command("approve", "last", first["id"], status=3)["pending_approvals"]
    assert first["id"] != second["id"]
    assert office.command("approve", "last", first["id"], status=2)["error"]["code"] == "INVALID_INPUT"
    office.command("deny", "last", "--yes")
    asked, sent = office.take_effects()
    assert sent == {first["arguments"]["item"]: 1, "errand-main-receipt": 1}
    assert set(asked.values()) == {1}


def test_only_one_of_two_processes_resumes_a_run(office):
    office.run("single", status=3)
    refused = threading.Event()

    async def hold(seen):
        await asyncio.to_thread(refused.wait, 60)
        return answer(seen)

    office.server.script = hold
    processes = [office.start("approve", "last", "--yes") for _ in range(2)]
    while all(process.poll() is None for process in processes):
        refused.wait(0.02)
    refused.set()
    errors = "".join(process.communicate()[1] for process in processes)
    assert sorted(process.returncode for process in processes) == [0, 2]
    assert "already running" in errors
    assert list(office.sent().values()) == [1, 1, 1]
