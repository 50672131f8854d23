"""The steps of a run that touch the world. Another engine replaces these and keeps the rest."""

import asyncio
from dataclasses import dataclass, replace
from typing import Any, Protocol

from pointsman.calls.call import CallContext, CallFailed, ModelCall
from pointsman.calls.concurrency import Permit
from pointsman.calls.fallback import call_model
from pointsman.core import events as ev
from pointsman.core.messages import Reply
from pointsman.core.tasks import Halt
from pointsman.core.threads import invoke
from pointsman.runtime.context import RunContext
from pointsman.runtime.event_bus import EventBus, hook_error
from pointsman.runtime.history import read_messages
from pointsman.tools.contract import MAX_OUTPUT, ToolContext, ToolError


@dataclass(frozen=True, slots=True)
class ToolUse:
    key: str
    agent: str
    task: str | None
    tool: str
    arguments: dict[str, Any]


class Effects(Protocol):
    async def call(self, call: ModelCall, permit: Permit) -> Reply:
        """Raises CallFailed or a Halt."""

    async def check_tool(self, use: ToolUse) -> dict[str, Any]:
        """The checked arguments, or a ToolError."""

    async def run_tool(self, use: ToolUse) -> str:
        """The output, ready for a model, or a ToolError. The start is recorded before the tool runs."""

    async def ask_approval(self, request: ev.ApprovalRequested) -> bool | None:
        """None leaves the call waiting."""

    async def validate(self, task: str, value: Any) -> str | None:
        """What the task's validator finds wrong with the value."""


class LocalEffects:
    def __init__(self, setup: RunContext, wiring: CallContext, recorder: EventBus) -> None:
        self._setup = setup
        self._wiring = wiring
        self._recorder = recorder

    async def call(self, call: ModelCall, permit: Permit) -> Reply:
        await self._recorder.room()
        if self._setup.prepare_messages and call.phase != "profiler":
            try:
                given = await invoke(self._setup.prepare_messages, [message.to_dict() for message in call.messages])
                if not (messages := read_messages(given, "its result")):
                    raise ValueError("it left no message to send")
            except Exception as error:
                raise CallFailed(self._hook_halt("prepare_messages", error).problem) from error
            call = replace(call, messages=messages)
        return await call_model(self._wiring, call, permit)

    async def check_tool(self, use: ToolUse) -> dict[str, Any]:
        try:
            return self._setup.tools[use.agent][use.tool].parse(use.arguments, self._context(use))
        except Exception as error:
            raise self._tool_error(error) from error

    async def run_tool(self, use: ToolUse) -> str:
        tool = self._setup.tools[use.agent][use.tool]
        self._recorder.check()
        self._recorder.emit(started(use, consequential=tool.consequential))
        self._recorder.check()
        if self._wiring.commit:
            await self._wiring.commit()
        try:
            return self._for_model(await tool.run(use.arguments, self._context(use)))
        except asyncio.CancelledError as error:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            raise self._tool_error(error) from error
        except (Exception, SystemExit) as error:
            raise self._tool_error(error) from error

    async def ask_approval(self, request: ev.ApprovalRequested) -> bool | None:
        if self._setup.on_approval is None:
            return None
        try:
            answer = await invoke(self._setup.on_approval, request)
            if answer is not None and not isinstance(answer, bool):
                raise TypeError(f"it should return True, False or None, not {type(answer).__name__}")
        except Exception as error:
            raise self._hook_halt("on_approval", error) from error
        return answer

    async def validate(self, task: str, value: Any) -> str | None:
        try:
            verdict = await invoke(self._setup.validators[task], value)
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
        setup = self._setup
        variables = self._wiring.redactor.variables
        return ToolContext(setup.context, setup.workspace, setup.run_id, use.agent, use.task, variables)

    def _tool_error(self, error: BaseException) -> ToolError:
        cause = str(error) if isinstance(error, ToolError) else f"{type(error).__name__}: {error}"
        return ToolError(self._for_model(cause))

    def _hook_halt(self, name: str, error: Exception) -> Halt:
        problem = hook_error(name, error)
        return Halt("failed", replace(problem, message=self._wiring.redactor.redact(problem.message)))

    def _for_model(self, output: str) -> str:
        return shortened(self._wiring.redactor.redact(output))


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
