"""The tools that each agent of a team is granted."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pointsman.config.schema import DELEGATE_TOOL, Agent, Config
from pointsman.core.errors import ConfigError, did_you_mean
from pointsman.core.messages import ToolSpec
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
            f"Hands a task to another agent and returns its answer. The agents:\n{roster(others)}",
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


def check_grant(agent: Agent, entry: Any, config: Config) -> None:
    """Refuses a name that is neither a built-in tool nor a configured MCP server."""
    if not isinstance(entry, str):
        return
    if ":" not in entry and entry not in (known := (*BUILTIN_NAMES, DELEGATE_TOOL)):
        raise ConfigError(f'agent "{agent.name}" is granted the unknown tool "{entry}"; {did_you_mean(entry, known)}')
    if entry.startswith("mcp:") and (server := mcp_grant(entry)[0]) not in config.mcp_servers:
        raise ConfigError(f'"{entry}" names no entry of [mcp_servers]; {did_you_mean(server, config.mcp_servers)}')


def mcp_grant(entry: str) -> tuple[str, str]:
    """The server of "mcp:NAME" or "mcp:NAME/TOOL", and the tool or ""."""
    server, _, tool = entry.removeprefix("mcp:").partition("/")
    return server, tool
