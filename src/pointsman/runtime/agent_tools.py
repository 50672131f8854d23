"""The tools that each agent of a team is granted."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from typing import Any

from pointsman.config.schema import DELEGATE_TOOL, Agent
from pointsman.core.errors import ConfigError, did_you_mean
from pointsman.core.messages import ToolSpec
from pointsman.routing.run_spec import RunSpec
from pointsman.runtime.prompts import roster
from pointsman.tools.builtin import BUILTIN_NAMES, builtin
from pointsman.tools.contract import Tool, ToolContext, ToolError

MAX_DELEGATION_DEPTH = 3


class Delegation(Tool):
    """`delegate_to_agent`. The agent loop carries it out, since it is a conversation of its own."""

    consequential = False

    def __init__(self, others: Sequence[Agent]) -> None:
        names = [agent.name for agent in others]
        properties = {
            "agent": {"type": "string", "description": "Who does it."} | ({"enum": names} if names else {}),
            "task": {"type": "string", "description": "What to do. The agent sees nothing else."},
        }
        self.spec = ToolSpec(
            DELEGATE_TOOL,
            f"Hands a task to another agent and returns its answer. The agents:\n{roster(others) or 'none is free'}",
            {"type": "object", "properties": properties, "required": ["agent", "task"]},
        )

    def parse(self, arguments: dict[str, Any], context: ToolContext) -> dict[str, Any]:
        for name in ("agent", "task"):
            if not isinstance(arguments.get(name), str) or not arguments[name].strip():
                raise ToolError(f'"{name}" is required, as text')
        return {"agent": arguments["agent"], "task": arguments["task"]}

    async def run(self, arguments: dict[str, Any], context: ToolContext) -> str:
        raise ToolError("only the agent loop can delegate")


def resolve_tools(
    agent: Agent, team: Sequence[Agent], load: Callable[[Any], Any], served: Mapping[str, Sequence[Tool]]
) -> dict[str, Tool]:
    """The agent's tools by name. `load` follows an import path, and `served` has the tools of each "mcp:" grant."""
    tools: dict[str, Tool] = {}
    for entry in agent.tools:
        if entry == DELEGATE_TOOL:
            found: Sequence[Tool] = [Delegation([other for other in team if other is not agent])]
        elif isinstance(entry, str) and entry.startswith("mcp:"):
            found = served[entry]
        elif isinstance(entry, str) and ":" not in entry:
            found = [builtin(entry)]
        else:
            from pointsman.tools.function import as_tool

            found = [as_tool(load(entry))]
        for tool in found:
            if tools.setdefault(tool.spec.name, tool).spec != tool.spec:
                raise ConfigError(f'agent "{agent.name}" has two tools named "{tool.spec.name}"; rename one')
    return tools


def _mcp_grant(entry: str) -> tuple[str, str]:
    """The server of "mcp:NAME" or "mcp:NAME/TOOL", and the tool or ""."""
    server, _, tool = entry.removeprefix("mcp:").partition("/")
    return server, tool


def check_grants(spec: RunSpec) -> None:
    """Refuses a name that is neither a built-in tool nor a configured MCP server."""
    known, servers = (*BUILTIN_NAMES, DELEGATE_TOOL), spec.config.mcp_servers
    for agent, entry in ((each, tool) for each in spec.team for tool in each.tools if isinstance(tool, str)):
        if ":" not in entry and entry not in known:
            hint = did_you_mean(entry, known)
            raise ConfigError(f'agent "{agent.name}" is granted the unknown tool "{entry}"; {hint}')
        if entry.startswith("mcp:") and (server := _mcp_grant(entry)[0]) not in servers:
            raise ConfigError(f'"{entry}" names no entry of [mcp_servers]; {did_you_mean(server, servers)}')


async def start_mcp_servers(spec: RunSpec, stack: AsyncExitStack) -> dict[str, list[Tool]]:
    """Each run gets its own server processes, so that no state crosses between runs."""
    grants = {each for agent in spec.team for each in agent.tools if isinstance(each, str) and each.startswith("mcp:")}
    servers: dict[str, list[Tool]] = {}
    served: dict[str, list[Tool]] = {}
    for entry in sorted(grants):
        from pointsman.tools.mcp import McpConnection

        name, wanted = _mcp_grant(entry)
        if name not in servers:
            connection = McpConnection(name, spec.config.mcp_servers[name], spec.workspace)
            stack.push_async_callback(connection.aclose)
            servers[name] = await connection.open()
        offered = {getattr(tool, "remote_name", tool.spec.name): tool for tool in servers[name]}
        if wanted and wanted not in offered:
            raise ConfigError(f'the MCP server "{name}" has no tool "{wanted}"; {did_you_mean(wanted, offered)}')
        served[entry] = [offered[wanted]] if wanted else servers[name]
    return served
