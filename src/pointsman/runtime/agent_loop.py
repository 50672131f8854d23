"""Drives one conversation to its end, taking what the journal already has instead of doing it again."""

import asyncio
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any, Literal

from pointsman.calls.call import FAILURE_CODES, CallFailed, ModelCall
from pointsman.calls.concurrency import ConcurrencyLimiter, Permit
from pointsman.core import events as ev
from pointsman.core.calls import RulePhase
from pointsman.core.errors import did_you_mean
from pointsman.core.messages import Message, ToolCall
from pointsman.core.tasks import ErrorInfo, TaskNode, approval_stop
from pointsman.routing.model_router import AgentLike
from pointsman.routing.rules import CallFacts
from pointsman.runtime.agent_tools import MAX_DELEGATION_DEPTH, Delegation
from pointsman.runtime.context import RunContext
from pointsman.runtime.conversation import CallModel, Conversation, Done, Failed, Step, UseTools, ValidateOutput
from pointsman.runtime.effects import Effects, ToolUse, shortened, started
from pointsman.runtime.event_bus import EventBus
from pointsman.runtime.prompts import agent_system
from pointsman.runtime.replay import Journal
from pointsman.runtime.structured_output import OutputSchema, OutputValidationError, strict_json
from pointsman.tools.contract import Tool, ToolError

# A delegate's failures that its caller can do nothing about. They fail the task, so that resuming goes on from there.
_BEYOND_THE_MODEL = {FAILURE_CODES[kind] for kind in ("transient", "no-credit", "unavailable", "auth")}


@dataclass(slots=True)
class AgentInvocation:
    """One conversation. `scope` starts the keys of its calls, and `subject` is what a learned router judges."""

    scope: str
    phase: RulePhase
    speaker: AgentLike
    name: str
    system: str
    messages: list[Message]
    subject: str
    shape: OutputSchema | None = None
    final: bool = False
    # The task that is charged for its calls, and the one whose fields rules can match.
    task: str | None = None
    node: TaskNode | None = None
    delegators: tuple[str, ...] = ()
    # The outputs of consequential calls by tool and arguments, and those of them from before a failed check.
    acts: dict[tuple[str, str], str] = field(default_factory=dict)
    settled: dict[tuple[str, str], str] = field(default_factory=dict)


@dataclass(slots=True)
class AgentOutcome:
    step: Done | Failed
    value: Any = None
    data: Any = None


@dataclass(slots=True)
class AgentLoop:
    setup: RunContext
    effects: Effects
    journal: Journal
    recorder: EventBus
    slots: ConcurrencyLimiter

    async def converse(self, job: AgentInvocation, permit: Permit) -> AgentOutcome:
        """Adds the conversation to `job.messages`. Raises a Halt if it has to be set aside."""
        models = self.setup.spec.models
        subject = self.journal.picks.get(job.scope, job.subject)
        route = models.route(CallFacts.of(job.phase, job.name, job.node), job.speaker, subject)
        max_turns = getattr(job.speaker, "max_turns", None) or models.config.defaults.max_turns
        code = job.shape.invalid_code if job.shape else "INVALID_OUTPUT"
        talk = Conversation(job.messages, max_turns, len(route.escalations), code)
        specs = [tool.spec for tool in self._tools(job).values()]
        schema = job.shape.schema if job.shape else None
        retries = job.node.max_retries if job.node else 0
        key, value, data = "", None, None
        step: Step = CallModel()
        while True:
            match step:
                case CallModel():
                    key = f"{job.scope}#{talk.replies + 1}"
                    call = ModelCall(key, job.phase, job.name, job.task, route, job.system, tuple(talk.messages), specs)
                    call.output_schema, call.final, call.escalation = schema, job.final, talk.escalation
                    try:
                        step = talk.hear(self.journal.replies.get(key) or await self.effects.call(call, permit))
                    except CallFailed as failure:
                        if not (failure.transient and retries):
                            return AgentOutcome(Failed(failure.problem, talk.notes or None))
                        retries -= 1
                case UseTools():
                    self._withdraw(job, key, "tool-call", talk.messages[-1].content)
                    permit.release()
                    try:
                        step = talk.tools_done(await self._use_all(job, key, step.calls))
                    except CallFailed as failure:
                        return AgentOutcome(Failed(failure.problem, talk.notes or None))
                case ValidateOutput():
                    try:
                        value, data = job.shape.read(step.text) if job.shape else (None, None)
                        fault = await self._validate(job, key, value if job.shape else step.text)
                    except OutputValidationError as error:
                        fault = str(error)
                    except CallFailed as failure:
                        return AgentOutcome(Failed(failure.problem, step.text))
                    if fault is not None:
                        self._withdraw(job, key, "rejected", step.text)
                        job.settled.update(job.acts)
                    step = talk.checked(fault)
                case Done():
                    return AgentOutcome(step, value, data)
                case Failed():
                    if not (retries or self._retries_on_resume(key, f"{job.scope}#{talk.replies + 1}")):
                        return AgentOutcome(step)
                    retries = max(retries - 1, 0)
                    step = talk.retry()

    def _retries_on_resume(self, failed: str, following: str) -> bool:
        """Whether an earlier process went on from this failure, or this one was told to."""
        journal = self.journal
        told = failed in journal.retried or (journal.retry_failed and failed in journal.replies)
        return told or following in journal.replies

    def _tools(self, job: AgentInvocation) -> Mapping[str, Tool]:
        return {} if job.phase in ("coordinator", "synthesis") else self.setup.tools[job.name]

    def _withdraw(self, job: AgentInvocation, key: str, reason: Literal["rejected", "tool-call"], text: str) -> None:
        if text and job.phase != "coordinator" and key not in self.journal.replies and self.recorder.wants_text:
            self.recorder.emit(ev.TextWithdrawn(key=key, agent=job.name, task=job.task, final=job.final, reason=reason))

    async def _validate(self, job: AgentInvocation, key: str, value: Any) -> str | None:
        if job.phase != "worker" or job.task is None or job.task not in self.setup.validators:
            return None
        if key in self.journal.validations:
            return self.journal.validations[key]
        fault = await self.effects.validate(job.task, value)
        self.recorder.emit(ev.Validated(key=key, fault=fault))
        return fault

    async def _use_all(self, job: AgentInvocation, key: str, calls: Sequence[ToolCall]) -> list[Message]:
        """Runs them side by side. One that must wait lets the others finish first, so that their work is kept."""
        uses = [self._use(job, f"{key}.{number}", call) for number, call in enumerate(calls, 1)]
        results = [await uses[0]] if len(uses) == 1 else await asyncio.gather(*uses, return_exceptions=True)
        for result in results:
            if isinstance(result, BaseException):
                raise result
        return [result for result in results if isinstance(result, Message)]

    async def _use(self, job: AgentInvocation, key: str, call: ToolCall) -> Message:
        if (done := self.journal.tool_results.get(key)) is None:
            try:
                output, is_error = await self._carry_out(job, key, call), False
            except ToolError as error:
                output, is_error = f"Error: {error}", True
            done = ev.ToolFinished(
                key=key, agent=job.name, task=job.task, tool=call.name, output=output, is_error=is_error
            )
            self.recorder.emit(done)
        if not done.is_error and (tool := self._tools(job).get(call.name)) and tool.consequential:
            job.acts.setdefault(_act(call), done.output)
        return Message("tool", done.output, tool_call_id=call.id, is_error=done.is_error)

    async def _carry_out(self, job: AgentInvocation, key: str, call: ToolCall) -> str:
        tools = self._tools(job)
        if (tool := tools.get(call.name)) is None:
            raise ToolError(f'there is no tool "{call.name[:100]}"; {did_you_mean(call.name, tools)}')
        arguments = await self.effects.check_tool(ToolUse(key, job.name, job.task, call.name, _arguments(call)))
        use = ToolUse(key, job.name, job.task, call.name, arguments)
        if isinstance(tool, Delegation):
            return await self._delegate(job, use)
        # A model that is told to put its reply right may start over, and must not act a second time.
        if (earlier := job.settled.get(_act(call))) is not None:
            return f"This was already done, so it did not run again. Its result was:\n{earlier}"
        if tool.consequential or key in self.journal.asked:
            await self._approve(use)
        return await self.effects.run_tool(use)

    async def _approve(self, use: ToolUse) -> None:
        """Each start needs its own decision, and no standing answer covers a call that may have taken effect."""
        starts = self.journal.tool_starts[use.key]
        name = sha256(f"{self.setup.run_id} {use.key} {starts}".encode()).hexdigest()[:10]
        if (approved := self.journal.decisions.get(name)) is None:
            request = ev.ApprovalRequested(
                id=name,
                key=use.key,
                agent=use.agent,
                task=use.task,
                tool=use.tool,
                arguments=json.loads(json.dumps(use.arguments)),
                interrupted=starts > 0,
            )
            self.recorder.emit(request)
            if starts or (approved := await self.effects.ask_approval(request)) is None:
                raise approval_stop()
            self.recorder.emit(ev.ApprovalDecided(id=name, approved=approved))
        if not approved and starts:
            raise ToolError("this call was interrupted and may have taken effect. The user denied running it again.")
        if not approved:
            raise ToolError("the user denied this call, so it did not run. Do not ask for it again.")

    async def _delegate(self, job: AgentInvocation, use: ToolUse) -> str:
        agents, name, request = self.setup.spec.agents, use.arguments["agent"], use.arguments["task"]
        chain = (*job.delegators, job.name)
        if name not in agents:
            others = [other for other in agents if other not in chain]
            raise ToolError(f'there is no agent "{name[:100]}"; {did_you_mean(name, others)}')
        if name in chain:
            raise ToolError(f"that would be a cycle ({' -> '.join((*chain, name))}); do the work yourself")
        if len(chain) > MAX_DELEGATION_DEPTH:
            raise ToolError(f"delegation has reached its depth limit of {MAX_DELEGATION_DEPTH}; do the work yourself")
        agent = agents[name]
        inner = AgentInvocation(
            f"{use.key}>", "delegated", agent, name, agent_system(agent), [Message("user", request)], request
        )
        inner.shape, inner.task, inner.node = self.setup.agent_shapes.get(name), job.task, job.node
        inner.delegators, inner.acts, inner.settled = chain, job.acts, job.settled
        self.recorder.emit(started(use, consequential=False))
        acts_before = len(job.acts)
        step = (await self.converse_alone(inner)).step
        if isinstance(step, Failed):
            if step.problem.code in _BEYOND_THE_MODEL:
                raise CallFailed(ErrorInfo(step.problem.code, f"the delegate {name} failed: {step.problem.message}"))
            acted = "".join(f"\nAlready done: {tool} {given}" for tool, given in list(job.acts)[acts_before:])
            so_far = f"\nIts work so far:\n{step.text}" if step.text else ""
            raise ToolError(shortened(f"{name} failed: {step.problem.message}{acted}{so_far}"))
        return shortened(step.text)

    async def converse_alone(self, job: AgentInvocation) -> AgentOutcome:
        """For a conversation that the scheduler did not give a slot."""
        permit = Permit(self.slots)
        try:
            return await self.converse(job, permit)
        finally:
            permit.release()


def _act(call: ToolCall) -> tuple[str, str]:
    return call.name, json.dumps(_arguments(call), sort_keys=True)


def _arguments(call: ToolCall) -> dict[str, Any]:
    try:
        arguments = strict_json(call.arguments.strip() or "{}")
    except (ValueError, RecursionError) as error:
        raise ToolError(f"the arguments are not valid JSON ({error}); call the tool again") from None
    if not isinstance(arguments, dict):
        raise ToolError("the arguments should be a JSON object; call the tool again")
    return arguments
