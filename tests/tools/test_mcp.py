import asyncio
import json
import os
import re
import socket
import sys
from contextlib import asynccontextmanager

import pytest

from pointsman import McpServer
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
    return [Image(data=b"GIF89a...", format="gif"), Image(data=b"II*", format="tiff")]

@server.tool()
async def wait() -> str:
    await asyncio.sleep(600)

@server.tool()
def crash() -> str:
    os._exit(1)

server.run()
'''


def connect(folder, script=SERVER, env=None, read_only=False, **options):
    server = McpServer(command=sys.executable, args=["-c", script], env=env or {}, read_only=read_only)
    return McpConnection("shop", server, folder, **options)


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
        output = await call(tools["order_place"])
        assert [(each.media_type, each.data) for each in output.attachments] == [("image/gif", "R0lGODlhLi4u")]
        assert "3 bytes of image/tiff" in output.text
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
    with pytest.raises(ConfigError, match=r"did not start \(bad token \[key removed\]\)"):
        await connect(tmp_path, script, env={"TOKEN": "${SHOP_SOURCE}"}).open()
    assert capfd.readouterr() == ("", "")


async def test_a_missing_command_or_variable_is_named(tmp_path):
    with pytest.raises(ConfigError, match="cannot run no-such-server"):
        await McpConnection("shop", McpServer(command="no-such-server"), tmp_path).open()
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


@asynccontextmanager
async def remote_server(port=0):
    """An MCP server over HTTP that wants the token "tracker-login-1"."""
    import uvicorn
    from mcp.server import MCPServer
    from starlette.responses import PlainTextResponse

    tracker = MCPServer("tracker", log_level="CRITICAL")

    @tracker.tool()
    def label(names: list[str]) -> str:
        return f"{len(names)} labels, set by tracker-login-1"

    inner = tracker.streamable_http_app()

    async def app(scope, receive, send):
        refused = scope["type"] == "http" and dict(scope["headers"]).get(b"x-login") != b"tracker-login-1"
        await (PlainTextResponse("no", 401) if refused else inner)(scope, receive, send)

    with socket.create_server(("127.0.0.1", port)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=0.1))
        serving = asyncio.create_task(server.serve([listener]))
        try:
            yield listener.getsockname()[1]
        finally:
            server.should_exit = True
            await serving


def connect_remote(port, folder):
    server = McpServer(url=f"http://127.0.0.1:{port}/mcp", headers={"X-Login": "${TRACKER_LOGIN}"})
    return McpConnection("tracker", server, folder)


async def test_a_remote_server_gets_its_headers_and_survives_a_restart(tmp_path, monkeypatch):
    monkeypatch.setenv("TRACKER_LOGIN", "tracker-login-1\n")
    async with remote_server() as port:
        connection = connect_remote(port, tmp_path)
        [label] = await connection.open()
        assert await call(label, names='["a", "b"]') == "2 labels, set by [key removed]"
    try:
        with pytest.raises(ToolError, match="may or may not"):
            await call(label, names=[])
        async with remote_server(port):
            assert (await call(label, names=["a"])).startswith("1 labels")
    finally:
        await connection.aclose()


async def test_a_remote_server_that_refuses_or_is_down_is_explained(tmp_path, monkeypatch):
    monkeypatch.setenv("TRACKER_LOGIN", "wrong-login-2")
    async with remote_server() as port:
        with pytest.raises(ConfigError, match="HTTP 401 Unauthorized"):
            await connect_remote(port, tmp_path).open()
    with pytest.raises(ConfigError, match=rf"127.0.0.1:{port}/mcp cannot be used \(.*onnect"):
        await connect_remote(port, tmp_path).open()
    monkeypatch.setenv("TRACKER_LOGIN", "two\nlines")
    with pytest.raises(ConfigError, match="one line of ASCII; check TRACKER_LOGIN"):
        connect_remote(port, tmp_path)
