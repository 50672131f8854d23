"""The steps of a run that touch the world: model calls, tools, approvals and validators."""

import asyncio
import logging
import traceback
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pointsman.calls.call import FAILURE_CODES, CallFailed, ModelCall
from pointsman.calls.client import ModelClient
from pointsman.calls.concurrency import Permit
from pointsman.core import events as ev
from pointsman.core.messages import Message, Reply
from pointsman.core.tasks import ErrorInfo, Halt, WorkValidator
from pointsman.core.threads import invoke
from pointsman.runtime.event_bus import EventBus, hook_error
from pointsman.runtime.history import read_messages
from pointsman.runtime.loading import LoadedRun
from pointsman.tools.contract import MAX_OUTPUT, ToolContext, ToolError, ToolOutput

_log = logging.getLogger("pointsman")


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
            labels=spec.labels,
        )
        self.calls.streams_text = bus.wants_text

    async def call(self, call: ModelCall, permit: Permit) -> Reply:
        """Raises CallFailed or a Halt."""
        await self._bus.wait_for_capacity()
        # A summary's messages were prepared before they were written out as one.
        if self._spec.hooks.prepare_messages and call.phase not in ("profiler", "compaction"):
            call = replace(call, messages=await self.prepared(call.messages))
        return await self._client.call(self.calls, call, permit)

    def check_attachments(self, messages: Iterable[Message]) -> None:
        """Raises CallFailed for the messages that a conversation starts with, if they name a file that is barred."""
        if not self._loaded.reads_attachments and any(each.path for m in messages for each in m.attachments):
            cause = "an attachment names a file, which a worker will not read; send its data"
            raise CallFailed(ErrorInfo(FAILURE_CODES["bad-request"], cause))

    async def prepared(self, messages: Sequence[Message]) -> Sequence[Message]:
        """The messages as the application's `prepare_messages` wants them sent."""
        if self._spec.hooks.prepare_messages is None:
            return messages
        try:
            given = await invoke(self._spec.hooks.prepare_messages, [message.to_dict() for message in messages])
            if not (messages := read_messages(given, "its result")):
                raise ValueError("it left no message to send")
        except Exception as error:
            raise CallFailed(self._hook_halt("prepare_messages", error).problem) from error
        return messages

    async def check_tool(self, use: ToolUse) -> dict[str, Any]:
        """The checked arguments, or a ToolError."""
        try:
            return self._loaded.tools[use.agent][use.tool].parse(use.arguments, self._context(use))
        except Exception as error:
            raise self._tool_error(use, error) from error

    async def run_tool(self, use: ToolUse) -> ToolOutput:
        """The output, ready for a model, or a ToolError. The start is recorded before the tool runs."""
        tool = self._loaded.tools[use.agent][use.tool]
        self._bus.check()
        self._bus.emit(started(use, consequential=tool.consequential))
        self._bus.check()
        if self.calls.commit:
            await self.calls.commit()
        try:
            output = await tool.run(use.arguments, self._context(use))
            output = ToolOutput(output) if isinstance(output, str) else output
            return replace(output, text=self.for_model(output.text))
        except asyncio.CancelledError as error:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            raise self._tool_error(use, error) from error
        except (Exception, SystemExit) as error:
            raise self._tool_error(use, error) from error

    async def ask_approval(self, request: ev.ApprovalRequested) -> ev.ApprovalDecided | None:
        """The application's decision, if it has one now. Text is a denial with its reason."""
        if self.on_approval is None:
            return None
        try:
            answer = await invoke(self.on_approval, request)
            if not isinstance(answer, bool | str | None):
                raise TypeError(f"it should return True, False, None or a reason to deny, not {type(answer).__name__}")
        except Exception as error:
            raise self._hook_halt("on_approval", error) from error
        if isinstance(answer, str):
            return ev.ApprovalDecided(id=request.id, approved=False, reason=self.for_model(answer.strip()) or None)
        return None if answer is None else ev.ApprovalDecided(id=request.id, approved=answer)

    async def validate(self, validators: Iterable[Callable[[Any], Any]], value: Any) -> str | None:
        """What the first validator to fail says."""
        for validator in validators:
            try:
                verdict = await invoke(validator.check if isinstance(validator, WorkValidator) else validator, value)
                # A regular expression's match, say, would pass whether it matched or not.
                if not (verdict is None or isinstance(verdict, str) or verdict in (True, False)):
                    raise TypeError(f"it should return True, False, None or a message, not {type(verdict).__name__}")
            except (ValueError, AssertionError) as error:
                verdict = self.calls.redactor.redact_error(str(error)) or False
            except Exception as error:
                raise CallFailed(self._hook_halt("the validator", error).problem) from error
            if isinstance(verdict, str):
                if verdict:
                    return self.for_model(verdict)
            elif not (verdict is None or verdict):
                return "it failed the task's check"
        return None

    def for_model(self, output: str) -> str:
        return shortened(self.calls.redactor.redact(output))

    def _context(self, use: ToolUse) -> ToolContext:
        spec, access = self._spec, self._spec.config.tool_access
        return ToolContext(
            context=spec.hooks.context,
            workspace=spec.workspace,
            run_id=spec.run_id,
            agent=use.agent,
            task=use.task,
            call_id=f"{spec.run_id}/{use.key}",
            redactor=self.calls.redactor,
            granted_files=access.files,
            granted_variables=access.env,
        )

    def _tool_error(self, use: ToolUse, error: BaseException) -> ToolError:
        """A ToolError is a tool's way to answer, and anything else is a fault for its author to see."""
        where = (use.tool, use.agent, self._spec.run_id)
        if isinstance(error, ToolError):
            cause = self.for_model(str(error))
            _log.info("The tool %s of %s failed in run %s: %.500r", *where, cause)
        else:
            cause = shortened(self.calls.redactor.redact_error(f"{type(error).__name__}: {error}"))
            _log.warning("The tool %s of %s raised in run %s: %.500r", *where, cause)
            if _log.isEnabledFor(logging.DEBUG):  # As text, since `exc_info` would show the error's secrets.
                _log.debug("%s", self.calls.redactor.redact_error("".join(traceback.format_exception(error)).rstrip()))
        return ToolError(cause)

    def _hook_halt(self, name: str, error: Exception) -> Halt:
        problem = hook_error(name, error)
        return Halt("failed", replace(problem, message=self.calls.redactor.redact_error(problem.message)))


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
