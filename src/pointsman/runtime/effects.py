"""The steps of a run that touch the world: model calls, tools, approvals and validators."""

import asyncio
from dataclasses import dataclass, replace
from typing import Any

from pointsman.calls.call import FAILURE_CODES, CallFailed, ModelCall
from pointsman.calls.client import ModelClient
from pointsman.calls.concurrency import Permit
from pointsman.core import events as ev
from pointsman.core.messages import Reply
from pointsman.core.tasks import ErrorInfo, Halt
from pointsman.core.threads import invoke
from pointsman.runtime.event_bus import EventBus, hook_error
from pointsman.runtime.history import read_messages
from pointsman.runtime.loading import LoadedRun
from pointsman.tools.contract import MAX_OUTPUT, ToolContext, ToolError


@dataclass(frozen=True, slots=True)
class ToolUse:
    key: str
    agent: str
    task: str | None
    tool: str
    arguments: dict[str, Any]


class Effects:
    def __init__(self, loaded: LoadedRun, client: ModelClient, bus: EventBus) -> None:
        self._loaded = loaded
        self._spec = spec = loaded.spec
        self._client = client
        self._bus = bus
        self.on_approval = spec.hooks.on_approval
        self.calls = client.context(
            spec.config,
            loaded.targets,
            emit=bus.emit,
            check=bus.check,
            team=spec.team,
            stand_in=spec.hooks.stand_in,
            earlier=bus.state.calls,
        )
        self.calls.streams_text = bus.wants_text

    async def call(self, call: ModelCall, permit: Permit) -> Reply:
        """Raises CallFailed or a Halt."""
        await self._bus.wait_for_capacity()
        if not self._loaded.reads_attachments and any(each.path for m in call.messages for each in m.attachments):
            cause = "an attachment names a file, which a worker will not read; send its data"
            raise CallFailed(ErrorInfo(FAILURE_CODES["bad-request"], cause))
        if self._spec.hooks.prepare_messages and call.phase != "profiler":
            try:
                given = await invoke(
                    self._spec.hooks.prepare_messages, [message.to_dict() for message in call.messages]
                )
                if not (messages := read_messages(given, "its result")):
                    raise ValueError("it left no message to send")
            except Exception as error:
                raise CallFailed(self._hook_halt("prepare_messages", error).problem) from error
            call = replace(call, messages=messages)
        return await self._client.call(self.calls, call, permit)

    async def check_tool(self, use: ToolUse) -> dict[str, Any]:
        """The checked arguments, or a ToolError."""
        try:
            return self._loaded.tools[use.agent][use.tool].parse(use.arguments, self._context(use))
        except Exception as error:
            raise self._tool_error(error) from error

    async def run_tool(self, use: ToolUse) -> str:
        """The output, ready for a model, or a ToolError. The start is recorded before the tool runs."""
        tool = self._loaded.tools[use.agent][use.tool]
        self._bus.check()
        self._bus.emit(started(use, consequential=tool.consequential))
        self._bus.check()
        if self.calls.commit:
            await self.calls.commit()
        try:
            return self._for_model(await tool.run(use.arguments, self._context(use)))
        except asyncio.CancelledError as error:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            raise self._tool_error(error) from error
        except (Exception, SystemExit) as error:
            raise self._tool_error(error) from error

    async def ask_approval(self, request: ev.ApprovalRequested) -> bool | None:
        if self.on_approval is None:
            return None
        try:
            answer = await invoke(self.on_approval, request)
            if answer is not None and not isinstance(answer, bool):
                raise TypeError(f"it should return True, False or None, not {type(answer).__name__}")
        except Exception as error:
            raise self._hook_halt("on_approval", error) from error
        return answer

    async def validate(self, task: str, value: Any) -> str | None:
        try:
            verdict = await invoke(self._loaded.validators[task], value)
            # A regular expression's match, say, would pass whether it matched or not.
            if not (verdict is None or isinstance(verdict, str) or verdict in (True, False)):
                raise TypeError(f"it should return True, False, None or a message, not {type(verdict).__name__}")
        except (ValueError, AssertionError) as error:
            verdict = str(error) or False
        except Exception as error:
            raise CallFailed(self._hook_halt("the validator", error).problem) from error
        if isinstance(verdict, str):
            return self._for_model(verdict) or None
        return None if verdict is None or verdict else "it failed the task's check"

    def _context(self, use: ToolUse) -> ToolContext:
        spec, variables = self._spec, self.calls.redactor.variables
        return ToolContext(spec.hooks.context, spec.workspace, spec.run_id, use.agent, use.task, variables)

    def _tool_error(self, error: BaseException) -> ToolError:
        cause = str(error) if isinstance(error, ToolError) else f"{type(error).__name__}: {error}"
        return ToolError(self._for_model(cause))

    def _hook_halt(self, name: str, error: Exception) -> Halt:
        problem = hook_error(name, error)
        return Halt("failed", replace(problem, message=self.calls.redactor.redact(problem.message)))

    def _for_model(self, output: str) -> str:
        return shortened(self.calls.redactor.redact(output))


def started(use: ToolUse, *, consequential: bool) -> ev.ToolStarted:
    return ev.ToolStarted(
        key=use.key, agent=use.agent, task=use.task, tool=use.tool, arguments=use.arguments, consequential=consequential
    )


def shortened(output: str) -> str:
    """Keeps the start and the end, where a command's verdict usually is."""
    if len(output) <= MAX_OUTPUT:
        return output
    note = f"\n[Truncated: the output had {len(output):,} characters, and its middle was cut to fit {MAX_OUTPUT:,}.]\n"
    tail = MAX_OUTPUT // 4
    return output[: MAX_OUTPUT - tail - len(note)] + note + output[-tail:]
