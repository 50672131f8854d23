"""Loads and checks all that a run needs, so that bad input is refused before any model call."""

import os
import time
from collections.abc import Mapping
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from pointsman.config.loading import load, load_instance
from pointsman.config.options import workspace_of
from pointsman.core.errors import ConfigError, InputError, did_you_mean
from pointsman.core.messages import Attachment
from pointsman.routing.execution import decide_builtin
from pointsman.routing.run_spec import RunSpec
from pointsman.runtime.agent_tools import check_grant, mcp_grant, resolve_tools
from pointsman.runtime.context import RunContext
from pointsman.runtime.history import read_history
from pointsman.runtime.structured_output import output_schema_of
from pointsman.tools.contract import Tool


def new_run_id() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{os.urandom(4).hex()}"


async def prepare(
    spec: RunSpec, options: Mapping[str, Any], folder: Path | None, stack: AsyncExitStack, *, here: bool = True
) -> RunContext:
    """`folder` is where import paths are also looked for. MCP servers run until `stack` closes.

    For a run that is not carried out `here`, no tool, validator or router is loaded.
    """

    def loaded(value: Any) -> Any:
        return load(value, folder)

    for name in ("on_event", "on_approval", "prepare_messages"):
        _callable(options.get(name, print), name)
    for agent in spec.team:
        for entry in agent.tools:
            check_grant(agent, entry, spec.config)
    workspace = workspace_of(options)
    routing = spec.config.execution_routing
    tasks = list(zip(spec.graph, spec.tasks, strict=True))
    setup = RunContext(
        run_id=new_run_id(),
        spec=spec,
        decision=decide_builtin(spec),
        workspace=workspace,
        tools={},
        history=read_history(options["history"]) if "history" in options else (),
        attachments=_attachments(options.get("attachments", ())),
        shape=output_schema_of(loaded(options.get("output_type"))),
        agent_shapes={agent.name: output_schema_of(loaded(agent.output_type)) for agent in spec.team},
        task_shapes={node.id: output_schema_of(loaded(task.output_type)) for node, task in tasks if task.output_type},
        context=options.get("context"),
        on_approval=options.get("on_approval"),
        prepare_messages=options.get("prepare_messages"),
    )
    if here:
        served = await _serve_mcp(spec, workspace, stack)
        setup.tools = {agent.name: resolve_tools(agent, spec.team, loaded, served) for agent in spec.team}
        setup.validators = {
            node.id: _callable(loaded(task.validator), "validator") for node, task in tasks if task.validator
        }
        setup.router = load_instance(routing.router, folder, "decide")
        setup.profiler = load_instance(routing.profiler, folder, "profile")
    return setup


def attach_to_graph(spec: RunSpec) -> None:
    spec.graph = tuple(
        replace(node, attachments=_attachments(task.attachments)) if task.attachments else node
        for node, task in zip(spec.graph, spec.tasks, strict=True)
    )


def _callable(value: Any, name: str) -> Any:
    if not callable(value):
        raise InputError(f"{name} should be a function, not {type(value).__name__}")
    return value


def _attachments(sources: Any) -> tuple[Attachment, ...]:
    if not sources:
        return ()
    from pointsman.providers.attachments import attach

    return tuple(map(attach, [sources] if isinstance(sources, str | bytes | os.PathLike) else sources))


async def _serve_mcp(spec: RunSpec, workspace: Path, stack: AsyncExitStack) -> dict[str, list[Tool]]:
    """Each run gets its own server processes, so that no state crosses between runs."""
    grants = {each for agent in spec.team for each in agent.tools if isinstance(each, str) and each.startswith("mcp:")}
    servers: dict[str, list[Tool]] = {}
    served: dict[str, list[Tool]] = {}
    for entry in sorted(grants):
        from pointsman.tools.mcp import McpConnection

        name, wanted = mcp_grant(entry)
        if name not in servers:
            server = spec.config.mcp_servers[name]
            connection = McpConnection(name, server.command, server.args, server.env, server.read_only, workspace)
            stack.push_async_callback(connection.aclose)
            servers[name] = await connection.open()
        offered = {getattr(tool, "remote_name", tool.spec.name): tool for tool in servers[name]}
        if wanted and wanted not in offered:
            raise ConfigError(f'the MCP server "{name}" has no tool "{wanted}"; {did_you_mean(wanted, offered)}')
        served[entry] = [offered[wanted]] if wanted else servers[name]
    return served
