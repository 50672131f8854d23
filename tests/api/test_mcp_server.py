import asyncio
import json
import os
import subprocess
import sys

import pytest
from mcp import Client, StdioServerParameters

from pointsman.coding import route_request
from pointsman.coding.tasks import changes
from pointsman.mcp_server import build_server

GOAL = "Summarise this paragraph"
CONFIG = '[defaults]\nmodel = "openai:gpt-5"\n'
ROUTER = """
from pathlib import Path
from pointsman import DeterministicRouter

Path(__file__).with_name("imported").touch()
print("chatter that must not reach the protocol")
router = DeterministicRouter()
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("POINTSMAN_HOME", str(tmp_path / "home"))
    root = tmp_path / "shop"
    (root / ".git").mkdir(parents=True)
    (root / "cart.py").write_text("def total(): pass\n")
    (root / "AGENTS.md").write_text("Be brief.\n")
    (root / "pointsman.toml").write_text(CONFIG)
    changes.create("login", "Add a login", [{"title": "Form"}, {"title": "Check", "depends_on": [1]}], root=root)
    return root


def over_stdio(project, *flags, **options):
    arguments = ["-m", "pointsman", "mcp", *flags]
    environment = {"POINTSMAN_HOME": os.environ["POINTSMAN_HOME"]}
    return Client(
        StdioServerParameters(command=sys.executable, args=arguments, cwd=project, env=environment), **options
    )


def command(project, *arguments):
    return subprocess.check_output([sys.executable, "-m", "pointsman", *arguments], cwd=project)


async def call(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, result.content
    assert json.loads(result.content[0].text) == result.structured_content
    return result.structured_content


async def refusal(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert result.is_error
    return result.content[0].text


@pytest.mark.parametrize("handshake", ["auto", "legacy"])
async def test_the_command_gives_the_same_answers_as_the_library_and_explain(project, handshake):
    async with over_stdio(project, mode=handshake) as client:
        for request in ("Fix the typo in cart.py", "continue the login feature"):
            routed = await call(client, "route_request", request=request)
            assert routed == route_request(request, root=project).to_dict()
        found = await call(client, "find_context", request="the cart total is wrong")
        assert found == {"files": ["cart.py"], "standards": ["AGENTS.md"]}
        assert await call(client, "explain", goal=GOAL) == json.loads(command(project, "explain", GOAL, "--json"))


async def test_only_tools_that_write_lack_the_read_only_mark(project):
    async with Client(build_server(root=project)) as client:
        tools = (await client.list_tools()).tools
    writers = {tool.name for tool in tools if not tool.annotations.read_only_hint}
    assert writers == {"start_task", "complete_task", "release_task"}


async def test_a_feature_is_worked_through_and_no_subtask_is_claimed_twice(project):
    async with Client(build_server(root=project)) as client:
        assert await call(client, "read_tasks", view="next") == {"ready": ["login/01"]}
        assert "waits for 01" in await refusal(client, "start_task", subtask="login/02")
        claims = await asyncio.gather(*(client.call_tool("start_task", {"subtask": "login"}) for _ in range(5)))
        assert sum(not claim.is_error for claim in claims) == 1
        assert (await call(client, "release_task", subtask="login/01"))["status"] == "pending"
        for subtask in ("login/01", "login/02"):
            await call(client, "complete_task", subtask=subtask, summary="Done")
        deps = await call(client, "read_tasks", view="deps", feature="login/02")
        assert [row["status"] for row in deps["dependencies"]] == ["completed"]
        assert (await call(client, "read_tasks"))["features"][0]["status"] == "completed"


@pytest.mark.parametrize(
    ("tool", "arguments", "cause"),
    [
        ("route_request", {"request": " "}, "the request is empty"),
        ("find_context", {"request": "cart", "root": ".."}, "is outside"),
        ("find_context", {"request": "cart", "root": "missing"}, "is not a folder"),
        ("find_context", {"request": "cart", "limit": 0}, "limit"),
        ("read_tasks", {"feature": "logn"}, 'did you mean "login"'),
        ("complete_task", {"subtask": "login"}, "feature/NN"),
        ("explain", {"goal": ""}, "goal"),
        ("explain", {"goal": GOAL, "root": "missing"}, "is not a folder"),
    ],
)
async def test_a_bad_call_is_told_its_cause(project, tool, arguments, cause):
    async with Client(build_server(root=project)) as client:
        assert cause in await refusal(client, tool, **arguments)


async def test_a_found_config_runs_no_code_until_it_is_trusted(project):
    (project / "routers.py").write_text(ROUTER)
    (project / "pointsman.toml").write_text(CONFIG + '[execution_routing]\nrouter = "routers:router"\n')
    async with over_stdio(project) as client:
        assert "UNTRUSTED_CONFIG" in await refusal(client, "explain", goal=GOAL)
        await call(client, "route_request", request="Fix the typo in cart.py")
        assert not (project / "imported").exists()
        command(project, "trust")
        assert (await call(client, "explain", goal=GOAL))["routing_decision"]["mode"] == "single"
        assert (project / "imported").exists()


async def test_a_named_config_is_used_and_a_broken_one_stops_only_explain(project, tmp_path):
    config = tmp_path / "other.toml"
    config.write_text("[defaults")
    async with over_stdio(tmp_path, "--root", str(project), "--config", str(config)) as client:
        assert "not valid TOML" in await refusal(client, "explain", goal=GOAL)
        assert await call(client, "read_tasks", view="next") == {"ready": ["login/01"]}
        config.write_text('[defaults]\nmodel = "openai:gpt-5-mini"\n')
        assert [row["model"] for row in (await call(client, "explain", goal=GOAL))["calls"]] == ["gpt-5-mini"]
