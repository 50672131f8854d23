"""Loads and checks all that a run needs, so that bad input is refused before any model call."""

import os
import time
from collections.abc import Mapping
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from pointsman.config.imports import load, load_instance
from pointsman.core.errors import ConfigError, InputError
from pointsman.core.hints import did_you_mean
from pointsman.core.messages import Attachment
from pointsman.routing.execution import decide_unaided
from pointsman.routing.work import Work
from pointsman.runtime.history import read_history
from pointsman.runtime.outputs import shape_of
from pointsman.runtime.setup import Setup
from pointsman.runtime.toolbox import check_grant, grant, mcp_grant
from pointsman.tools.contract import Tool


def new_run_id() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{os.urandom(4).hex()}"


async def prepare(
    work: Work, options: Mapping[str, Any], folder: Path | None, stack: AsyncExitStack, *, here: bool = True
) -> Setup:
    """`folder` is where import paths are also looked for. MCP servers run until `stack` closes.

    For a run that is not carried out `here`, no tool, validator or router is loaded.
    """

    def loaded(value: Any) -> Any:
        return load(value, folder)

    for name in ("on_event", "on_approval", "prepare_messages"):
        _callable(options.get(name, print), name)
    for agent in work.team:
        for entry in agent.tools:
            check_grant(agent, entry, work.config)
    workspace = workspace_of(options)
    routing = work.config.execution_routing
    tasks = list(zip(work.graph, work.tasks, strict=True))
    setup = Setup(
        run_id=new_run_id(),
        work=work,
        decision=decide_unaided(work),
        workspace=workspace,
        tools={},
        history=read_history(options["history"]) if "history" in options else (),
        attachments=_attachments(options.get("attachments", ())),
        shape=shape_of(loaded(options.get("output_type"))),
        agent_shapes={agent.name: shape_of(loaded(agent.output_type)) for agent in work.team},
        task_shapes={node.id: shape_of(loaded(task.output_type)) for node, task in tasks if task.output_type},
        context=options.get("context"),
        on_approval=options.get("on_approval"),
        prepare_messages=options.get("prepare_messages"),
    )
    if here:
        served = await _serve_mcp(work, workspace, stack)
        setup.tools = {agent.name: grant(agent, work.team, loaded, served) for agent in work.team}
        setup.validators = {
            node.id: _callable(loaded(task.validator), "validator") for node, task in tasks if task.validator
        }
        setup.router = load_instance(routing.router, folder, "decide")
        setup.profiler = load_instance(routing.profiler, folder, "profile")
    return setup


def attach_to_graph(work: Work) -> None:
    work.graph = tuple(
        replace(node, attachments=_attachments(task.attachments)) if task.attachments else node
        for node, task in zip(work.graph, work.tasks, strict=True)
    )


def workspace_of(options: Mapping[str, Any]) -> Path:
    if "workspace" not in options:
        return Path.cwd()
    workspace = Path(options["workspace"]).expanduser().resolve()
    if not workspace.is_dir():
        raise InputError(f"the workspace {workspace} is not a folder; create it or name another")
    return workspace


def _callable(value: Any, name: str) -> Any:
    if not callable(value):
        raise InputError(f"{name} should be a function, not {type(value).__name__}")
    return value


def _attachments(sources: Any) -> tuple[Attachment, ...]:
    if not sources:
        return ()
    from pointsman.providers.attachments import attach

    return tuple(map(attach, [sources] if isinstance(sources, str | bytes | os.PathLike) else sources))


async def _serve_mcp(work: Work, workspace: Path, stack: AsyncExitStack) -> dict[str, list[Tool]]:
    """Each run gets its own server processes, so that no state crosses between runs."""
    grants = {each for agent in work.team for each in agent.tools if isinstance(each, str) and each.startswith("mcp:")}
    servers: dict[str, list[Tool]] = {}
    served: dict[str, list[Tool]] = {}
    for entry in sorted(grants):
        from pointsman.tools.mcp import McpConnection

        name, wanted = mcp_grant(entry)
        if name not in servers:
            server = work.config.mcp_servers[name]
            connection = McpConnection(name, server.command, server.args, server.env, server.read_only, workspace)
            stack.push_async_callback(connection.aclose)
            servers[name] = await connection.open()
        offered = {getattr(tool, "remote_name", tool.spec.name): tool for tool in servers[name]}
        if wanted and wanted not in offered:
            raise ConfigError(f'the MCP server "{name}" has no tool "{wanted}"; {did_you_mean(wanted, offered)}')
        served[entry] = [offered[wanted]] if wanted else servers[name]
    return served
