"""Gives agents the tools of an MCP server that runs as a child process."""

import asyncio
import io
import json
import os
import re
import tempfile
from collections.abc import Collection, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from pointsman.core.errors import ConfigError, MissingExtraError, did_you_mean
from pointsman.core.messages import ToolSpec
from pointsman.core.threads import in_thread
from pointsman.tools.contract import Tool, ToolContext, ToolError, distinct_name, provider_name

if TYPE_CHECKING:
    from mcp import Client, types

# Long enough for `npx` or `uvx` to fetch a server.
START_TIMEOUT = 60.0
CALL_TIMEOUT = 600.0
MAX_TOOLS = 2000

_VARIABLE = re.compile(r"\$\{(\w+)\}")


class McpTool(Tool):
    """`remote_name` is the server's own name for the tool. Models see it after the server's name."""

    def __init__(self, connection: "McpConnection", remote_name: str, spec: ToolSpec, *, consequential: bool) -> None:
        self._connection = connection
        self.remote_name = remote_name
        self.spec = spec
        self.consequential = consequential
        self.read_only = self.idempotent = not consequential

    def parse(self, arguments: dict[str, Any], context: ToolContext) -> dict[str, Any]:
        from jsonschema import Draft202012Validator, exceptions, validators
        from referencing import Registry

        schema = self.spec.parameters
        try:
            # An empty registry, so that a `$ref` in the server's schema is never fetched.
            validator = validators.validator_for(schema, Draft202012Validator)(schema, registry=Registry())
            problem = exceptions.best_match(validator.iter_errors(arguments))
        except Exception:  # The schema itself is faulty. The server checks the call in any case.
            return arguments
        if problem is not None:
            where = ".".join(map(str, problem.absolute_path)) or "arguments"
            raise ToolError(f"Invalid arguments. {where}: {problem.message[:500]}.")
        return arguments

    async def run(self, arguments: dict[str, Any], context: ToolContext) -> str:
        result = await self._connection.call(self.remote_name, arguments)
        text = "\n".join(map(_block_text, result.content))
        if not text and result.structured_content is not None:
            text = json.dumps(result.structured_content, ensure_ascii=False)
        if result.is_error:
            raise ToolError(text or "The tool failed, and gave no reason.")
        return text or "[No output.]"


class McpConnection:
    """One server. `open` starts it, or starts it again if it has died; any task of the same loop may close it."""

    def __init__(
        self,
        name: str,
        command: str,
        args: Sequence[str],
        env: Mapping[str, str],
        read_only: Collection[str] | bool,
        workspace: Path,
        *,
        start_timeout: float = START_TIMEOUT,
    ) -> None:
        self.name = name
        self._command, self._args, self._env = command, list(args), env
        self._read_only = read_only
        self._workspace = workspace
        self._start_timeout = start_timeout
        self._session: _Session | None = None
        self._keepers: set[asyncio.Task[None]] = set()

    async def open(self) -> list[Tool]:
        """The server's tools, each an McpTool."""
        return list((await self._connected())[1])

    async def aclose(self) -> None:
        if self._session is not None:
            self._session.stop()
        if self._keepers:
            await asyncio.wait(self._keepers)

    async def call(self, tool: str, arguments: dict[str, Any]) -> "types.CallToolResult":
        from mcp import MCPError, types

        client, _ = await self._connected()
        session = self._session
        try:
            return await client.call_tool(tool, arguments, read_timeout_seconds=CALL_TIMEOUT)
        except MCPError as error:
            if session is not None and error.code == types.CONNECTION_CLOSED:
                session.stop()
                raise ToolError(
                    f'The MCP server "{self.name}" has stopped, and this call may or may not have taken effect. '
                    "The next call starts it again."
                ) from None
            raise ToolError(f'The MCP server "{self.name}" failed: {error}') from None

    async def _connected(self) -> "tuple[Client, list[McpTool]]":
        if self._session is None or self._session.stopping.is_set():
            if find_spec("mcp") is None:
                raise MissingExtraError(f'the MCP server "{self.name}"', "mcp")
            environment = self._environment()
            self._session = _Session()
            keeper = asyncio.create_task(self._keep(self._session, environment))
            self._keepers.add(keeper)
            keeper.add_done_callback(self._keepers.discard)
        session = self._session
        await session.settled.wait()
        if session.ready is None:
            raise ConfigError(f'the MCP server "{self.name}" {session.failure}; check [mcp_servers.{self.name}]')
        return session.ready

    async def _keep(self, session: "_Session", environment: dict[str, str]) -> None:
        """Holds the SDK's client, which must be entered and left by one task."""
        try:
            # The server's log would garble the terminal. Its last line explains a failed start.
            with tempfile.TemporaryFile("a+", errors="replace") as log:
                try:
                    await self._serve(session, environment, log)
                except Exception as error:
                    session.failure = f"did not start ({self._explain(error, log, environment)})"
        finally:
            session.stopping.set()
            session.settled.set()

    async def _serve(self, session: "_Session", environment: dict[str, str], log: TextIO) -> None:
        await in_thread(_load_sdk)
        import anyio
        from mcp import Client, StdioServerParameters, stdio_client

        server = StdioServerParameters(command=self._command, args=self._args, env=environment, cwd=self._workspace)
        # The SDK's shutdown is shielded from its own kind of cancellation only.
        with anyio.move_on_after(self._start_timeout) as session.scope:
            if session.stopping.is_set():
                return
            async with Client(stdio_client(server, errlog=log)) as client:
                session.ready = client, self._tools(await _list_tools(client))
                session.scope.deadline = float("inf")
                session.settled.set()
                await session.stopping.wait()
        if not session.stopping.is_set():
            session.failure = f"did not answer within {self._start_timeout:g} seconds"

    def _environment(self) -> dict[str, str]:
        """The SDK adds only harmless variables, such as PATH and HOME."""

        def read(found: re.Match[str]) -> str:
            if found[1] not in os.environ:
                raise ConfigError(f'the MCP server "{self.name}" needs the variable {found[1]}; set it')
            return os.environ[found[1]]

        return {name: _VARIABLE.sub(read, value) for name, value in self._env.items()}

    def _tools(self, listed: "list[types.Tool]") -> list[McpTool]:
        offered = {each.name: each for each in listed}
        marked = self._read_only
        if isinstance(marked, bool):
            marked = offered.keys() if marked else ()
        for name in marked:
            if name not in offered:
                raise ConfigError(f'read_only names "{name}", which it does not offer; {did_you_mean(name, offered)}')
        tools = []
        for name, each in offered.items():
            full = f"{self.name}__{name}"
            shown = full if provider_name(full) == full else distinct_name(provider_name(full), full)
            spec = ToolSpec(shown, each.description or each.title or "", {"properties": {}, **each.input_schema})
            harmless = name in marked or bool(each.annotations and each.annotations.read_only_hint)
            tools.append(McpTool(self, name, spec, consequential=not harmless))
        return tools

    def _explain(self, error: BaseException, log: TextIO, environment: Mapping[str, str]) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, ConfigError):
            return str(error)
        if isinstance(error, OSError):
            return f"cannot run {self._command}: {error.strerror}"
        log.seek(max(0, log.seek(0, io.SEEK_END) - 20_000))
        text = log.read()
        # A server that refuses a key may well print it.
        for name, value in self._env.items():
            for secret in (environment[name], *(os.environ.get(each, "") for each in _VARIABLE.findall(value))):
                if len(secret) >= 8:
                    text = text.replace(secret, "[hidden]")
        lines = text.strip().splitlines() or str(error).splitlines() or [type(error).__name__]
        return "".join(filter(str.isprintable, lines[-1]))[:300]


class _Session:
    """One life of a server's process."""

    def __init__(self) -> None:
        self.settled = asyncio.Event()
        self.stopping = asyncio.Event()
        self.ready: tuple[Client, list[McpTool]] | None = None
        self.failure = "was closed while it started"
        self.scope: Any = None

    def stop(self) -> None:
        self.stopping.set()
        if self.ready is None and self.scope is not None:
            self.scope.cancel()


def _load_sdk() -> None:
    import logging

    import mcp  # noqa: F401

    # With no handler, a server's stray output would reach the terminal as a traceback.
    if not (logger := logging.getLogger("mcp")).handlers:
        logger.addHandler(logging.NullHandler())


async def _list_tools(client: "Client") -> "list[types.Tool]":
    page = await client.list_tools()
    tools = list(page.tools)
    while page.next_cursor and len(tools) <= MAX_TOOLS:
        page = await client.list_tools(cursor=page.next_cursor)
        tools += page.tools
    if len(tools) > MAX_TOOLS:
        raise ConfigError(f"it offers more than the limit of {MAX_TOOLS} tools")
    return tools


def _block_text(block: Any) -> str:
    source = getattr(block, "resource", block)
    if isinstance(text := getattr(source, "text", None), str):
        return text
    if uri := getattr(source, "uri", None):
        return f"[A resource: {uri}]"
    return f"[Content of type {getattr(source, 'mime_type', block.type)} cannot be shown.]"
