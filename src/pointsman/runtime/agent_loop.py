"""Drives one conversation to its end, taking what the journal already has instead of doing it again."""

import asyncio
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any, Literal

from pointsman.calls.call import FAILURE_CODES, CallFailed, ModelCall
from pointsman.calls.client import ModelClient
from pointsman.calls.concurrency import ConcurrencyLimiter, Permit
from pointsman.core import events as ev
from pointsman.core.calls import RulePhase
from pointsman.core.errors import did_you_mean
from pointsman.core.messages import Message, ToolCall
from pointsman.core.tasks import ErrorInfo, TaskNode, approval_stop
from pointsman.routing.model_router import AgentLike
from pointsman.routing.rules import CallFacts
from pointsman.runtime.agent_tools import MAX_DELEGATION_DEPTH, Delegation
from pointsman.runtime.conversation import CallModel, Conversation, Done, Failed, Step, UseTools, ValidateOutput
from pointsman.runtime.effects import Effects, ToolUse, shortened, started
from pointsman.runtime.event_bus import EventBus
from pointsman.runtime.loading import LoadedRun
from pointsman.runtime.prompts import agent_system
from pointsman.runtime.replay import Journal
from pointsman.runtime.structured_output import OutputSchema, OutputValidationError, strict_json
from pointsman.tools.contract import Tool, ToolError

# A delegate's failures that its caller can do nothing about. They fail the task, so that resuming goes on from there.
_PROVIDER_FAILURES = {FAILURE_CODES[kind] for kind in ("transient", "no-credit", "unavailable", "auth")}


@dataclass(slots=True)
class AgentInvocation:
    """One conversation. `key_prefix` starts the keys of its calls; a learned router judges `routing_text`."""

    key_prefix: str
    phase: RulePhase
    agent_settings: AgentLike
    name: str
    system: str
    messages: list[Message]
    routing_text: str
    output_schema: OutputSchema | None = None
    final: bool = False
    # The task that is charged for its calls, and the one whose fields rules can match.
    task: str | None = None
    node: TaskNode | None = None
    delegators: tuple[str, ...] = ()
    # The outputs of consequential calls by tool and arguments, and those of them from before a failed check.
    side_effects: dict[tuple[str, str], str] = field(default_factory=dict)
    side_effects_before_retry: dict[tuple[str, str], str] = field(default_factory=dict)


@dataclass(slots=True)
class AgentOutcome:
    step: Done | Failed
    value: Any = None
    data: Any = None


class AgentLoop:
    """Runs the conversations of one run. This is where a run's parts are put together, on either engine."""

    def __init__(
        self,
        loaded: LoadedRun,
        client: ModelClient,
        bus: EventBus,
        journal: Journal | None = None,
        limiter: ConcurrencyLimiter | None = None,
    ) -> None:
        spec = loaded.spec
        self.loaded = loaded
        self.bus = bus
        self.effects = Effects(loaded, client, bus)
        self.journal = journal or Journal(bus.events, retry_failed=bool(spec.resume and spec.resume.retry_failed))
        self.limiter = limiter or ConcurrencyLimiter(spec.config.defaults.max_concurrency)

    async def run(self, invocation: AgentInvocation, permit: Permit) -> AgentOutcome:
        """Adds the conversation to `invocation.messages`. Raises a Halt if it has to be set aside."""
        models = self.loaded.spec.models
        routing_text = self.journal.picks.get(invocation.key_prefix, invocation.routing_text)
        route = models.route(
            CallFacts.of(invocation.phase, invocation.name, invocation.node), invocation.agent_settings, routing_text
        )
        max_turns = getattr(invocation.agent_settings, "max_turns", None) or models.config.defaults.max_turns
        code = invocation.output_schema.invalid_code if invocation.output_schema else "INVALID_OUTPUT"
        conversation = Conversation(invocation.messages, max_turns, len(route.escalations), code)
        specs = [tool.spec for tool in self._tools(invocation).values()]
        schema = invocation.output_schema.schema if invocation.output_schema else None
        retries = invocation.node.max_retries if invocation.node else 0
        key, value, data = "", None, None
        step: Step = CallModel()
        while True:
            match step:
                case CallModel():
                    key = f"{invocation.key_prefix}#{conversation.replies + 1}"
                    call = ModelCall(
                        key,
                        invocation.phase,
                        invocation.name,
                        invocation.task,
                        route,
                        invocation.system,
                        tuple(conversation.messages),
                        specs,
                    )
                    call.output_schema, call.final, call.escalation = schema, invocation.final, conversation.escalation
                    try:
                        step = conversation.on_reply(
                            self.journal.replies.get(key) or await self.effects.call(call, permit)
                        )
                    except CallFailed as failure:
                        if not (failure.transient and retries):
                            return AgentOutcome(Failed(failure.problem, conversation.notes or None))
                        retries -= 1
                case UseTools():
                    self._withdraw(invocation, key, "tool-call", conversation.messages[-1].content)
                    permit.release()
                    try:
                        step = conversation.tools_done(await self._use_all(invocation, key, step.calls))
                    except CallFailed as failure:
                        return AgentOutcome(Failed(failure.problem, conversation.notes or None))
                case ValidateOutput():
                    try:
                        value, data = (
                            invocation.output_schema.read(step.text) if invocation.output_schema else (None, None)
                        )
                        fault = await self._validate(invocation, key, value if invocation.output_schema else step.text)
                    except OutputValidationError as error:
                        fault = str(error)
                    except CallFailed as failure:
                        return AgentOutcome(Failed(failure.problem, step.text))
                    if fault is not None:
                        self._withdraw(invocation, key, "rejected", step.text)
                        invocation.side_effects_before_retry.update(invocation.side_effects)
                    step = conversation.checked(fault)
                case Done():
                    return AgentOutcome(step, value, data)
                case Failed():
                    if not (
                        retries or self._retries_on_resume(key, f"{invocation.key_prefix}#{conversation.replies + 1}")
                    ):
                        return AgentOutcome(step)
                    retries = max(retries - 1, 0)
                    step = conversation.retry()

    def _retries_on_resume(self, failed: str, following: str) -> bool:
        """Whether an earlier process went on from this failure, or this one was told to."""
        journal = self.journal
        told = failed in journal.retried or (journal.retry_failed and failed in journal.replies)
        return told or following in journal.replies

    def _tools(self, invocation: AgentInvocation) -> Mapping[str, Tool]:
        return {} if invocation.phase in ("coordinator", "synthesis") else self.loaded.tools[invocation.name]

    def _withdraw(
        self, invocation: AgentInvocation, key: str, reason: Literal["rejected", "tool-call"], text: str
    ) -> None:
        if text and invocation.phase != "coordinator" and key not in self.journal.replies and self.bus.wants_text:
            self.bus.emit(
                ev.TextWithdrawn(
                    key=key, agent=invocation.name, task=invocation.task, final=invocation.final, reason=reason
                )
            )

    async def _validate(self, invocation: AgentInvocation, key: str, value: Any) -> str | None:
        if invocation.phase != "worker" or invocation.task is None or invocation.task not in self.loaded.validators:
            return None
        if key in self.journal.validations:
            return self.journal.validations[key]
        fault = await self.effects.validate(invocation.task, value)
        self.bus.emit(ev.Validated(key=key, fault=fault))
        return fault

    async def _use_all(self, invocation: AgentInvocation, key: str, calls: Sequence[ToolCall]) -> list[Message]:
        """Runs them side by side. One that must wait lets the others finish first, so that their work is kept."""
        uses = [self._use(invocation, f"{key}.{number}", call) for number, call in enumerate(calls, 1)]
        results = [await uses[0]] if len(uses) == 1 else await asyncio.gather(*uses, return_exceptions=True)
        for result in results:
            if isinstance(result, BaseException):
                raise result
        return [result for result in results if isinstance(result, Message)]

    async def _use(self, invocation: AgentInvocation, key: str, call: ToolCall) -> Message:
        if (done := self.journal.tool_results.get(key)) is None:
            try:
                output, is_error = await self._execute(invocation, key, call), False
            except ToolError as error:
                output, is_error = f"Error: {error}", True
            done = ev.ToolFinished(
                key=key, agent=invocation.name, task=invocation.task, tool=call.name, output=output, is_error=is_error
            )
            self.bus.emit(done)
        if not done.is_error and (tool := self._tools(invocation).get(call.name)) and tool.consequential:
            invocation.side_effects.setdefault(_effect_key(call), done.output)
        return Message("tool", done.output, tool_call_id=call.id, is_error=done.is_error)

    async def _execute(self, invocation: AgentInvocation, key: str, call: ToolCall) -> str:
        tools = self._tools(invocation)
        if (tool := tools.get(call.name)) is None:
            raise ToolError(f'there is no tool "{call.name[:100]}"; {did_you_mean(call.name, tools)}')
        arguments = await self.effects.check_tool(
            ToolUse(key, invocation.name, invocation.task, call.name, _arguments(call))
        )
        use = ToolUse(key, invocation.name, invocation.task, call.name, arguments)
        if isinstance(tool, Delegation):
            return await self._delegate(invocation, use)
        # A model that is told to put its reply right may start over, and must not act a second time.
        if (earlier := invocation.side_effects_before_retry.get(_effect_key(call))) is not None:
            return f"This was already done, so it did not run again. Its result was:\n{earlier}"
        if tool.consequential or key in self.journal.asked:
            await self._approve(use)
        return await self.effects.run_tool(use)

    async def _approve(self, use: ToolUse) -> None:
        """Each start needs its own decision, and no standing answer covers a call that may have taken effect."""
        starts = self.journal.tool_starts[use.key]
        name = sha256(f"{self.loaded.spec.run_id} {use.key} {starts}".encode()).hexdigest()[:10]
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
            self.bus.emit(request)
            if starts or (approved := await self.effects.ask_approval(request)) is None:
                raise approval_stop()
            self.bus.emit(ev.ApprovalDecided(id=name, approved=approved))
        if not approved and starts:
            raise ToolError("this call was interrupted and may have taken effect. The user denied running it again.")
        if not approved:
            raise ToolError("the user denied this call, so it did not run. Do not ask for it again.")

    async def _delegate(self, invocation: AgentInvocation, use: ToolUse) -> str:
        agents, name, request = self.loaded.spec.agents, use.arguments["agent"], use.arguments["task"]
        chain = (*invocation.delegators, invocation.name)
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
        inner.output_schema, inner.task, inner.node = (
            self.loaded.agent_schemas.get(name),
            invocation.task,
            invocation.node,
        )
        inner.delegators, inner.side_effects, inner.side_effects_before_retry = (
            chain,
            invocation.side_effects,
            invocation.side_effects_before_retry,
        )
        self.bus.emit(started(use, consequential=False))
        effects_before = len(invocation.side_effects)
        step = (await self.run_unscheduled(inner)).step
        if isinstance(step, Failed):
            if step.problem.code in _PROVIDER_FAILURES:
                raise CallFailed(ErrorInfo(step.problem.code, f"the delegate {name} failed: {step.problem.message}"))
            acted = "".join(
                f"\nAlready done: {tool} {given}" for tool, given in list(invocation.side_effects)[effects_before:]
            )
            so_far = f"\nIts work so far:\n{step.text}" if step.text else ""
            raise ToolError(shortened(f"{name} failed: {step.problem.message}{acted}{so_far}"))
        return shortened(step.text)

    async def run_unscheduled(self, invocation: AgentInvocation) -> AgentOutcome:
        """For a conversation that the scheduler did not give a slot."""
        permit = Permit(self.limiter)
        try:
            return await self.run(invocation, permit)
        finally:
            permit.release()


def _effect_key(call: ToolCall) -> tuple[str, str]:
    return call.name, json.dumps(_arguments(call), sort_keys=True)


def _arguments(call: ToolCall) -> dict[str, Any]:
    try:
        arguments = strict_json(call.arguments.strip() or "{}")
    except (ValueError, RecursionError) as error:
        raise ToolError(f"the arguments are not valid JSON ({error}); call the tool again") from None
    if not isinstance(arguments, dict):
        raise ToolError("the arguments should be a JSON object; call the tool again")
    return arguments
