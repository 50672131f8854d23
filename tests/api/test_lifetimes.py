import asyncio
import subprocess
import sys
import textwrap

import pytest
from support.servers import Say, Silence
from support.teams import PLAN, SIMPLE, office, team

from pointsman import Agent, ConfigError, Orchestrator, Rule
from pointsman.testing import ScriptedModel, failure, tool_call

AGENT = Agent(name="x")


def python(source, *arguments):
    command = [sys.executable, "-W", "error::ResourceWarning", "-c", textwrap.dedent(source), *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


async def test_runs_share_connections_and_nothing_else(server):
    server.script = lambda seen: Say(seen.user * 20, delay=0.01)
    async with office(server, max_tokens=500, max_concurrency=1) as orchestrator:
        for _ in range(3):
            results = await asyncio.gather(*(orchestrator.run_agent(AGENT, f"<{number}>") for number in range(30)))
            assert [result.output for result in results] == [f"<{number}>" * 20 for number in range(30)]
    assert server.peak > 1
    assert server.connections <= 30


@pytest.mark.parametrize("how", ["task", "close"])
async def test_cancelling_the_task_or_closing_ends_the_run(server, tmp_path, how):
    server.script, events = Silence(), []
    orchestrator = office(server, on_event=events.append)
    running = asyncio.create_task(orchestrator.run_agent(AGENT, SIMPLE))
    while not server.requests:
        await asyncio.sleep(0.01)
    if how == "task":
        running.cancel()
        with pytest.raises(asyncio.CancelledError):
            await running
    else:
        await orchestrator.aclose()
        assert (await running).status == "cancelled"
    assert (events[-1].type, events[-1].status) == ("run_finished", "cancelled")


async def test_the_sync_twins_work_inside_a_running_loop(server):
    with office(server) as orchestrator:
        results = [
            orchestrator.run_team_sync(team(), SIMPLE),
            orchestrator.run_agent_sync(AGENT, SIMPLE),
            orchestrator.run_tasks_sync(team(), PLAN),
        ]
    assert ([result.status for result in results], server.connections) == (["ok"] * 3, 1)


def test_an_orchestrator_that_is_never_closed_exits_quietly_and_writes_no_file(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("POINTSMAN_HOME", str(tmp_path / "home"))
    done = python(
        """
        import asyncio, gc, sys
        from pointsman import Agent, Orchestrator
        def new(): return Orchestrator(model="m", base_url=sys.argv[1])
        kept, agent = new(), Agent(name="x")
        for _ in range(2):
            print(asyncio.run(kept.run_agent(agent, "Hi")).status, new().run_agent_sync(agent, "Hi").status)
            gc.collect()
        print(kept.run_agent_sync(agent, "Hi").status)
        """,
        f"{server.url}/v1",
    )
    assert (done.stdout.split(), done.stderr, list(tmp_path.iterdir())) == (["ok"] * 5, "", [])


def test_importing_opens_nothing_and_the_routers_load_no_provider():
    done = python(
        """
        import os, sys, threading
        opened = []
        def audit(event, arguments):
            code = event == "open" and str(arguments[0]).rpartition(".pyc")[0]
            if event.startswith("socket.") or event == "open" and not code and not str(arguments[0]).endswith(".py"):
                opened.append(arguments[0])
        sys.addaudithook(audit)
        import pointsman
        from pointsman import DeterministicRouter, LearnedRouter, RosterEntry, RoutingContext
        from pointsman.coding import find_context, route_request
        print(DeterministicRouter().decide(RoutingContext("Hi", [RosterEntry("a", "m")])).mode)
        print([name for name in ("openai", "anthropic", "pydantic", "sklearn", "asyncio") if name in sys.modules])
        outside = [name for name in opened if not str(name).startswith(pointsman.__path__[0] + os.sep)]
        print([name for name in outside if not isinstance(name, int)], threading.active_count())
        [getattr(pointsman, name) for name in pointsman.__all__]
        print([name for name in ("openai", "anthropic") if name in sys.modules], threading.active_count())
        """
    )
    assert (done.stdout, done.stderr) == ("single\n[]\n[] 1\n[] 1\n", "")


async def test_a_mistyped_option_is_refused(server):
    with pytest.raises(ConfigError, match='did you mean "max_cost"'):
        await office(server).run_agent(AGENT, SIMPLE, max_costs=1)
    with pytest.raises(ConfigError, match="max_concurrency"):
        Orchestrator(max_concurrency=0)


async def test_a_scripted_model_tests_a_policy_with_no_key():
    model = ScriptedModel([failure(), tool_call("glob", pattern="*.nothing"), "Done."])
    rules = [Rule(match={}, route={"model": "claude-haiku-4-5", "fallback": ["openai:gpt-5"]})]
    orchestrator = Orchestrator(model="anthropic:claude-sonnet-4-5", stand_in=model, model_routing=rules)
    result = await orchestrator.run_agent(Agent(name="x", tools=["glob"]), SIMPLE)
    assert [request.target.name for request in model.requests] == ["anthropic:claude-haiku-4-5", *["openai:gpt-5"] * 2]
    assert result.usage.cost > 0
    model.assert_finished()
    assert (await orchestrator.run_agent(AGENT, SIMPLE)).status == "failed"
    with pytest.raises(AssertionError, match="1 calls had none"):
        model.assert_finished()
