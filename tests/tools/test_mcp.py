import asyncio
import json
import os
import re
import sys

import pytest

from pointsman.core.errors import ConfigError
from pointsman.tools.contract import ToolContext, ToolError
from pointsman.tools.mcp import McpConnection

SERVER = '''
import asyncio, json, os
from mcp.server import MCPServer
from mcp.server.mcpserver import Image
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

server = MCPServer("shop")

@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b

@server.tool()
def about() -> str:
    return json.dumps({"pid": os.getpid(), "cwd": os.getcwd(), "env": dict(os.environ)})

@server.tool(name="order.place")
def dotted() -> str:
    raise ToolError("out of stock")

@server.tool()
def order_place():
    return Image(data=b"123", format="png")

@server.tool()
async def wait() -> str:
    await asyncio.sleep(600)

@server.tool()
def crash() -> str:
    os._exit(1)

server.run()
'''


def connect(folder, script=SERVER, env=None, read_only=False, **options):
    return McpConnection("shop", sys.executable, ["-c", script], env or {}, read_only, folder, **options)


async def call(tool, **arguments):
    return await tool.run(tool.parse(arguments, ToolContext()), ToolContext())


def assert_ended(pid):
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


async def test_a_real_server_from_open_to_close(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-private")
    monkeypatch.setenv("SHOP_SOURCE", "granted")
    connection = connect(tmp_path, env={"SHOP_TOKEN": "Bearer ${SHOP_SOURCE}"}, read_only=["about"])
    first, second = await asyncio.gather(connection.open(), connection.open())
    try:
        assert first == second
        tools = {each.remote_name: each for each in first}
        assert {name for name, each in tools.items() if not each.consequential} == {"add", "about"}
        names = {each.spec.name for each in first}
        assert len(names) == 6
        assert all(re.fullmatch(r"shop__\w+", name) for name in names)
        assert tools["add"].spec.description == "Add two numbers."

        assert await call(tools["add"], a=2, b=3) == "5"
        assert "image/png" in await call(tools["order_place"])
        with pytest.raises(ToolError, match="'b' is a required"):
            tools["add"].parse({"a": 1}, ToolContext())
        with pytest.raises(ToolError, match="out of stock"):
            await call(tools["order.place"])
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(call(tools["wait"]), 0.1)

        about = json.loads(await call(tools["about"]))
        assert about["cwd"] == str(tmp_path)
        assert about["env"]["SHOP_TOKEN"] == "Bearer granted"
        assert "OPENAI_API_KEY" not in about["env"]

        with pytest.raises(ToolError, match="has stopped"):
            await call(tools["crash"])
        restarted = json.loads(await call(tools["about"]))["pid"]
        assert restarted != about["pid"]
    finally:
        await asyncio.create_task(connection.aclose())
    assert_ended(restarted)


async def test_a_mistyped_read_only_name_is_refused(tmp_path):
    with pytest.raises(ConfigError, match='did you mean "about"'):
        await connect(tmp_path, read_only=["abuot"]).open()


async def test_a_failed_start_gives_the_servers_last_line_without_its_secret(tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("SHOP_SOURCE", "very-secret-token")
    script = "import os, sys; print('hello'); sys.exit('bad token ' + os.environ['TOKEN'])"
    with pytest.raises(ConfigError, match=r"did not start \(bad token \[hidden\]\)"):
        await connect(tmp_path, script, env={"TOKEN": "${SHOP_SOURCE}"}).open()
    assert capfd.readouterr() == ("", "")


async def test_a_missing_command_or_variable_is_named(tmp_path):
    with pytest.raises(ConfigError, match="cannot run no-such-server"):
        await McpConnection("shop", "no-such-server", [], {}, False, tmp_path).open()
    with pytest.raises(ConfigError, match="NOT_SET_ANYWHERE"):
        await connect(tmp_path, env={"TOKEN": "${NOT_SET_ANYWHERE}"}).open()


SILENT = "import os, sys; open('pid', 'w').write(str(os.getpid())); sys.stdin.read()"


async def test_a_silent_server_is_given_up_and_ended(tmp_path):
    with pytest.raises(ConfigError, match="did not answer within 1 seconds"):
        await connect(tmp_path, SILENT, start_timeout=1).open()
    assert_ended(int((tmp_path / "pid").read_text()))


async def test_closing_during_the_start_ends_the_server(tmp_path):
    connection = connect(tmp_path, SILENT)
    opening = asyncio.create_task(connection.open())
    while not (tmp_path / "pid").exists() or not (tmp_path / "pid").read_text():
        await asyncio.sleep(0.02)
    await connection.aclose()
    with pytest.raises(ConfigError, match="closed while it started"):
        await opening
    assert_ended(int((tmp_path / "pid").read_text()))
