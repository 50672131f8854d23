"""Drives one conversation to its end, taking what the journal already has instead of doing it again."""

import json
from dataclasses import replace
from typing import Any, Literal

from pointsman.calls.call import CallFailed, ModelCall
from pointsman.calls.client import ModelClient
from pointsman.calls.concurrency import ConcurrencyLimiter, Permit
from pointsman.core import events as ev
from pointsman.core.messages import Message, Reply
from pointsman.core.tasks import WorkValidator
from pointsman.routing.rules import CallFacts
from pointsman.runtime import prompts
from pointsman.runtime.compaction import Compactor
from pointsman.runtime.conversation import CallModel, Conversation, Done, Failed, Step, UseTools, ValidateOutput
from pointsman.runtime.effects import Effects
from pointsman.runtime.event_bus import EventBus
from pointsman.runtime.invocation import AgentInvocation, AgentOutcome
from pointsman.runtime.loading import LoadedRun
from pointsman.runtime.replay import Journal
from pointsman.runtime.structured_output import OutputValidationError
from pointsman.runtime.summary_cache import SummaryCache
from pointsman.runtime.text_calls import ARGUMENT_KEYS, with_calls_among_prose, with_text_calls
from pointsman.runtime.tool_runner import ToolRunner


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
        self.summaries = SummaryCache.of(client)
        self._events_read = len(bus.events)

    async def run(self, invocation: AgentInvocation, permit: Permit) -> AgentOutcome:
        """Adds the conversation to `invocation.messages`. Raises a Halt if it has to be set aside."""
        try:
            self.effects.check_attachments(invocation.messages)
        except CallFailed as failure:
            return AgentOutcome(Failed(failure.problem))
        return await _Turns(self, invocation, permit).run()

    async def run_unscheduled(self, invocation: AgentInvocation) -> AgentOutcome:
        """For a conversation that the scheduler did not give a slot."""
        permit = Permit(self.limiter)
        try:
            return await self.run(invocation, permit)
        finally:
            permit.release()

    def catch_up(self) -> None:
        """Brings the journal up to date, for a task that this process has run before and now goes on with."""
        for event in self.bus.events[self._events_read :]:
            self.journal.apply(event)
        self._events_read = len(self.bus.events)


class _Turns:
    """One conversation under way.

    Where the journal shows what followed a reply, that is what follows it again. The record may be of an earlier
    release or team, which judged the reply otherwise, and the later replies make sense only on its path.
    """

    def __init__(self, loop: AgentLoop, invocation: AgentInvocation, permit: Permit) -> None:
        self._loop = loop
        self._journal = journal = loop.journal
        self._invocation = invocation
        self._permit = permit
        models, schema = loop.loaded.spec.models, invocation.output_schema
        facts = CallFacts.of(invocation.phase, invocation.name, invocation.node)
        routing_text = journal.picks.get(invocation.key_prefix, invocation.routing_text)
        self._route = models.route(facts, invocation.agent_settings, routing_text)
        self._conversation = Conversation(
            invocation.messages,
            getattr(invocation.agent_settings, "max_turns", None) or models.config.defaults.max_turns,
            len(self._route.escalations),
            schema.invalid_code if schema else "INVALID_OUTPUT",
            next((each for each in invocation.validators if isinstance(each, WorkValidator)), None),
        )
        self._tools = ToolRunner(loop.loaded, loop.effects, loop.bus, journal, loop.run_unscheduled)
        self._compactor = Compactor(loop, invocation)
        self._specs = {name: tool.spec for name, tool in invocation.tools.items()}
        self._retries = invocation.node.max_retries if invocation.node else 0
        self._chain_exhausted = self._server_reads_calls = False
        # The latest reply's key and text, whether it came from the journal, and its typed value and JSON.
        self._key, self._text, self._replayed = "", "", False
        self._value: tuple[Any, Any] = (None, None)

    async def run(self) -> AgentOutcome:
        conversation, invocation = self._conversation, self._invocation
        step: Step = CallModel()
        while True:
            try:
                match step:
                    case CallModel():
                        step = await self._call_model()
                    case UseTools():
                        self._withdraw("tool-call")
                        self._permit.release()
                        step = conversation.tools_done(await self._tools.use_all(invocation, self._key, step.calls))
                    case ValidateOutput():
                        step = await self._validate(step.text)
                    case Done() if self._key in self._journal.returned:
                        step = self._revise(self._journal.returned[self._key])
                    case Done():
                        return AgentOutcome(step, *self._value)
                    case Failed() if self._retries or self._retries_on_resume():
                        self._retries = max(self._retries - 1, 0)
                        step = conversation.retry()
                    case Failed():
                        return AgentOutcome(step)
            except CallFailed as failure:
                if not (isinstance(step, CallModel) and failure.transient and self._retries):
                    so_far = step.text if isinstance(step, ValidateOutput) else conversation.so_far()
                    return AgentOutcome(Failed(failure.problem, so_far))
                self._retries, self._chain_exhausted = self._retries - 1, True

    @property
    def _next_key(self) -> str:
        return f"{self._invocation.key_prefix}#{self._conversation.replies + 1}"

    async def _call_model(self) -> Step:
        invocation, conversation, journal, key = self._invocation, self._conversation, self._journal, self._next_key
        self._replayed = key in journal.replies
        if (reply := journal.replies.get(key)) is None:
            call = ModelCall(
                key,
                invocation.phase,
                invocation.name,
                invocation.task,
                self._route,
                invocation.system,
                (),
                list(self._specs.values()),
                output_schema=invocation.output_schema.schema if invocation.output_schema else None,
                final=invocation.final,
                escalation=conversation.escalation,
                conversation=f"{self._loop.loaded.spec.run_id} {invocation.key_prefix}",
                chain_exhausted=self._chain_exhausted,
            )
            reply, self._chain_exhausted = await self._compactor.call(call, self._permit), False
        self._key, self._text = key, reply.message.content
        following = f"{invocation.key_prefix}#{conversation.replies + 2}"
        went_on = following in journal.replies or key in journal.returned
        acted_on = True if key in journal.acted_on else False if went_on else None
        return conversation.on_reply(self._with_text_calls(reply, acted_on), acted_on=acted_on)

    def _with_text_calls(self, reply: Reply, acted_on: bool | None) -> Reply:
        self._server_reads_calls |= bool(reply.message.tool_calls)
        if reply.message.tool_calls or acted_on is False or not (acted_on or self._specs):
            return reply
        message = with_text_calls(reply.message, self._key, self._specs, any_tool=bool(acted_on))
        if not message.tool_calls and (work := self._conversation.work):
            # An agent that is judged by its work means a call that it spells out, if it has no other way to make one.
            gives_up = work.gives_up and work.gives_up(message.content)
            if acted_on or not (self._server_reads_calls or gives_up):
                invocation = self._invocation
                earlier = [Message("user", invocation.system or ""), *invocation.messages]
                message = with_calls_among_prose(message, self._key, self._specs, earlier)
        if not acted_on and message.tool_calls and self._asks_for_such_json(reply.message.content):
            return reply
        return replace(reply, message=message)

    def _asks_for_such_json(self, text: str) -> bool:
        """Whether the output type has the shape of a call, and the text is one of that type."""
        if (schema := self._invocation.output_schema) is None:
            return False
        try:
            schema.read(text)
        except OutputValidationError:
            return False
        return any(f'"{key}":' in json.dumps(schema.schema) for key in ARGUMENT_KEYS)

    async def _validate(self, text: str) -> Step:
        schema = self._invocation.output_schema
        try:
            self._value = schema.read(text) if schema else (None, None)
            fault = await self._validators_fault(self._value[0] if schema else text)
        except OutputValidationError as error:
            fault = str(error)
            if not self._replayed:
                self._loop.bus.emit(ev.Validated(key=self._key, fault=fault))
        if fault is not None:
            self._withdraw("rejected")
            if self._conversation.work is None:
                self._invocation.actions.guard()
        return self._conversation.checked(fault)

    async def _validators_fault(self, value: Any) -> str | None:
        journal, key = self._journal, self._key
        if key in journal.validations:
            return journal.validations[key]
        if key in journal.returned:
            return None
        if self._next_key in journal.replies:
            return "it is not in the form that was asked for"
        if not self._invocation.validators:
            return None
        if self._conversation.work:  # Such a check can take minutes.
            self._permit.release()
        fault = await self._loop.effects.validate(self._invocation.validators, value)
        self._loop.bus.emit(ev.Validated(key=key, fault=fault))
        return fault

    def _revise(self, returns: list[ev.WorkReturned]) -> Step:
        task = self._invocation.task
        self._replayed = self._next_key in self._journal.replies
        self._withdraw("rejected")
        self._invocation.actions.guard()
        self._invocation.actions.expose()
        own = [each for each in returns if task in each.work]
        return self._conversation.revise(prompts.revision(own), escalate=any(each.last for each in own))

    def _retries_on_resume(self) -> bool:
        """Whether an earlier process went on from this failure, or this one was told to."""
        journal = self._journal
        told = self._key in journal.retried or (journal.retry_failed and self._replayed)
        return told or self._next_key in journal.replies

    def _withdraw(self, reason: Literal["rejected", "tool-call"]) -> None:
        invocation, bus = self._invocation, self._loop.bus
        if self._text and invocation.phase != "coordinator" and not self._replayed and bus.wants_text:
            bus.emit(
                ev.TextWithdrawn(
                    key=self._key, agent=invocation.name, task=invocation.task, final=invocation.final, reason=reason
                )
            )
