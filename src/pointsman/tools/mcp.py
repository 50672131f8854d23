"""Gives agents the tools of an MCP server that runs as a child process or listens at an address."""

import asyncio
import base64
import io
import json
import os
import re
import tempfile
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from pointsman.config.schema import McpServer
from pointsman.core.errors import ConfigError, MissingExtraError, did_you_mean
from pointsman.core.messages import ToolSpec
from pointsman.core.secrets import CUT_MARGIN, VARIABLE_REFERENCE, Redactor, referenced_variables, secret_values
from pointsman.core.threads import in_thread
from pointsman.tools.arguments import decode_strings
from pointsman.tools.contract import Tool, ToolContext, ToolError, ToolOutput, distinct_name, provider_name
from pointsman.tools.output import OutputReader

if TYPE_CHECKING:
    from mcp import Client, types

# Long enough for `npx` or `uvx` to fetch a server.
START_TIMEOUT = 60.0
CALL_TIMEOUT = 600.0
MAX_TOOLS = 2000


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
        arguments = decode_strings(arguments, schema)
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

    async def run(self, arguments: dict[str, Any], context: ToolContext) -> str | ToolOutput:
        result = await self._connection.call(self.remote_name, arguments)
        reader, redactor = OutputReader(), self._connection.redactor
        parts = [_block_text(block, reader) for block in result.content]
        if result.structured_content is not None and not any(getattr(block, "text", "") for block in result.content):
            parts.append(json.dumps(result.structured_content, ensure_ascii=False))
        text = "\n".join(parts)
        if result.is_error:
            raise ToolError(redactor.redact_error(text) or "The tool failed, and gave no reason.")
        return await reader.finish(redactor.redact(text) or "[No output.]")


class McpConnection:
    """One server. `open` starts it or connects to it, again if it was lost; any task of the same loop may close it."""

    def __init__(self, name: str, server: McpServer, workspace: Path, *, start_timeout: float = START_TIMEOUT) -> None:
        self.name = name
        self._server = server
        # Its variables or its headers, whichever it has.
        self._settings = {name: self._expanded(value) for name, value in (server.env or server.headers).items()}
        self.redactor = Redactor(secret_values(self._settings.items()), referenced_variables(server.headers.values()))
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
            assert session is not None
            if error.code == types.CONNECTION_CLOSED:
                session.stop()
                raise ToolError(
                    f'The MCP server "{self.name}" has stopped, and this call may or may not have taken effect. '
                    f"The next call {'connects' if self._server.url else 'starts it'} again."
                ) from None
            cause = self.redactor.redact_error(f"{error} ({session.refusal})" if session.refusal else str(error))
            if session.expired:
                session.stop()
                cause += ". The call was not run; try it again."
            elif error.code == types.REQUEST_TIMEOUT:
                cause += ". The call may or may not have taken effect."
            raise ToolError(f'The MCP server "{self.name}" failed: {cause}') from None

    async def _connected(self) -> "tuple[Client, list[McpTool]]":
        if self._session is None or self._session.stopping.is_set():
            if find_spec("mcp") is None:
                raise MissingExtraError(f'the MCP server "{self.name}"', "mcp")
            self._session = _Session()
            keeper = asyncio.create_task(self._keep(self._session))
            self._keepers.add(keeper)
            keeper.add_done_callback(self._keepers.discard)
        session = self._session
        await session.settled.wait()
        if session.ready is None:
            raise ConfigError(f'the MCP server "{self.name}" {session.failure}; check [mcp_servers.{self.name}]')
        return session.ready

    async def _keep(self, session: "_Session") -> None:
        """Holds the SDK's client, which must be entered and left by one task."""
        try:
            # The server's log would garble the terminal. Its last line explains a failed start.
            with tempfile.TemporaryFile("a+", errors="replace") as log:
                try:
                    await self._serve(session, log)
                except Exception as error:
                    what = f"at {self._server.url} cannot be used" if self._server.url else "did not start"
                    session.failure = f"{what} ({session.refusal or self._explain(error, log)})"
        finally:
            session.stopping.set()
            session.settled.set()

    async def _serve(self, session: "_Session", log: TextIO) -> None:
        await in_thread(_load_sdk)
        import anyio
        from mcp import Client

        # The SDK's shutdown is shielded from its own kind of cancellation only.
        with anyio.move_on_after(self._start_timeout) as session.scope:
            if session.stopping.is_set():
                return
            async with Client(self._transport(session, log)) as client:
                session.ready = client, self._tools(await _list_tools(client))
                session.scope.deadline = float("inf")
                session.settled.set()
                await session.stopping.wait()
        if not session.stopping.is_set():
            session.failure = f"did not answer within {self._start_timeout:g} seconds"

    @asynccontextmanager
    async def _transport(self, session: "_Session", log: TextIO) -> AsyncIterator[Any]:
        import httpx2
        from mcp import StdioServerParameters, stdio_client
        from mcp.client.streamable_http import streamable_http_client

        server = self._server
        if server.command:
            # To these variables the SDK adds only harmless ones, such as PATH and HOME.
            process = StdioServerParameters(
                command=server.command, args=list(server.args), env=self._settings, cwd=self._workspace
            )
            async with stdio_client(process, errlog=log) as streams:
                yield streams
            return
        assert server.url
        timeout, hooks = httpx2.Timeout(30, read=CALL_TIMEOUT), {"response": [session.note_status]}
        # The SDK follows a redirect only within the origin, so the headers go nowhere else.
        async with (
            httpx2.AsyncClient(headers=self._settings, timeout=timeout, event_hooks=hooks) as http,
            streamable_http_client(server.url, http_client=http, keep_open_on_network_error=True) as streams,
        ):
            yield streams

    def _expanded(self, template: str) -> str:
        def read(found: re.Match[str]) -> str:
            if found[1] not in os.environ:
                raise ConfigError(f'the MCP server "{self.name}" needs the variable {found[1]}; set it')
            return os.environ[found[1]]

        value = re.sub(VARIABLE_REFERENCE, read, template)
        if self._server.url and not ((value := value.strip()).isascii() and value.isprintable()):
            names = ", ".join(referenced_variables([template]))
            raise ConfigError(f'a header of the MCP server "{self.name}" must be one line of ASCII; check {names}')
        return value

    def _tools(self, listed: "list[types.Tool]") -> list[McpTool]:
        offered = {each.name: each for each in listed}
        marked: Collection[str] | bool = self._server.read_only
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

    def _explain(self, error: BaseException, log: TextIO) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, ConfigError):
            return str(error)
        if isinstance(error, OSError) and self._server.command:
            return f"cannot run {self._server.command}: {error.strerror}"
        cut = log.seek(max(0, log.seek(0, io.SEEK_END) - 8 * CUT_MARGIN))
        # A server that refuses a key may well print it, whatever its name.
        templates = (self._server.env or self._server.headers).values()
        redactor = Redactor([*self._settings.values(), *self.redactor.values], referenced_variables(templates))
        text = redactor.redact_error(log.read().strip() or str(error))[CUT_MARGIN if cut else 0 :]
        lines = text.splitlines() or [type(error).__name__]
        return "".join(filter(str.isprintable, lines[-1]))[:300]


class _Session:
    """One life of a server's process, or one connection to its address."""

    def __init__(self) -> None:
        self.settled = asyncio.Event()
        self.stopping = asyncio.Event()
        self.ready: tuple[Client, list[McpTool]] | None = None
        self.failure = "was closed while it started"
        self.scope: Any = None
        # The status of the last request if it was refused, which the SDK's errors leave out.
        self.refusal = ""
        self.expired = False

    async def note_status(self, response: Any) -> None:
        if response.request.method == "POST":
            self.refusal = f"HTTP {response.status_code} {response.reason_phrase}" if response.is_error else ""
            self.expired |= response.status_code == 404 and "mcp-session-id" in response.request.headers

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


def _block_text(block: Any, reader: OutputReader) -> str:
    source = getattr(block, "resource", block)
    if isinstance(text := getattr(source, "text", None), str):
        return text
    if encoded := getattr(source, "data", None) or getattr(source, "blob", None):
        with suppress(ValueError):
            return reader.describe(base64.b64decode(encoded), source.mime_type)
    if uri := getattr(source, "uri", None):
        return f"[A resource: {uri}]"
    return f"[Content of type {getattr(source, 'mime_type', block.type)} cannot be shown.]"
