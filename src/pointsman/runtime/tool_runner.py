"""Carries out the tool calls of a reply: in order, once each, and only with the approval that they need."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from hashlib import sha256
from itertools import groupby
from typing import TypeVar

from pointsman.calls.call import FAILURE_CODES, CallFailed
from pointsman.config.schema import DELEGATE_TOOL
from pointsman.core import events as ev
from pointsman.core.errors import did_you_mean
from pointsman.core.messages import Message, ToolCall
from pointsman.core.tasks import ErrorInfo, Halt, approval_stop
from pointsman.runtime.agent_tools import MAX_DELEGATION_DEPTH, Delegation
from pointsman.runtime.call_kinds import changes_something
from pointsman.runtime.conversation import Failed
from pointsman.runtime.effects import Effects, ToolUse, shortened, started
from pointsman.runtime.event_bus import EventBus
from pointsman.runtime.invocation import AgentInvocation, AgentOutcome
from pointsman.runtime.loading import LoadedRun
from pointsman.runtime.prompts import agent_system
from pointsman.runtime.repeats import arguments_of
from pointsman.runtime.replay import Journal, tool_message
from pointsman.tools.contract import ToolError, ToolOutput

T = TypeVar("T")
_KeyedCall = tuple[str, ToolCall]
# A delegate's failures that its caller can do nothing about. They fail the task, so that resuming goes on from there.
_PROVIDER_FAILURES = {FAILURE_CODES[kind] for kind in ("transient", "no-credit", "unavailable", "auth")}
_INTERRUPTED = "this call was interrupted and may have taken effect."
_DENIED = "the user denied this call, so it did not run."


class ToolRunner:
    """`converse` runs a delegate's conversation."""

    def __init__(
        self,
        loaded: LoadedRun,
        effects: Effects,
        bus: EventBus,
        journal: Journal,
        converse: Callable[[AgentInvocation], Awaitable[AgentOutcome]],
    ) -> None:
        self._loaded = loaded
        self._effects = effects
        self._bus = bus
        self._journal = journal
        self._converse = converse

    async def use_all(self, invocation: AgentInvocation, reply_key: str, calls: Sequence[ToolCall]) -> list[Message]:
        """A call that changes something runs alone, in its place. Those between such calls run side by side."""
        keyed = [(f"{reply_key}.{number}", call) for number, call in enumerate(calls, 1)]
        batches: list[list[_KeyedCall]] = [[]]
        # A plain function may well write what a file tool reads.
        for _, alike in groupby(keyed, lambda each: (tool := invocation.tools.get(each[1].name)) and tool.read_only):
            for each in alike:
                if self._changes_something(invocation, each[1]):
                    batches += [[each], []]
                else:
                    batches[-1].append(each)
            batches.append([])
        results: list[Message] = []
        for batch in filter(None, batches):
            try:
                results += await _all([self._use(invocation, *each) for each in batch])
            except Halt as halt:
                if halt.status == "awaiting_approval":
                    await _all([self._ask_ahead(invocation, *each) for each in keyed[len(results) + len(batch) :]])
                raise
        return results

    def _changes_something(self, invocation: AgentInvocation, call: ToolCall) -> bool:
        if not isinstance(tool := invocation.tools.get(call.name), Delegation):
            return tool is not None and changes_something(tool)
        try:
            tools = self._loaded.tools.get(str(arguments_of(call).get("agent")), {}).values()
        except ToolError:
            return False
        if any(isinstance(each, Delegation) for each in tools):
            return any(changes_something(each) for granted in self._loaded.tools.values() for each in granted.values())
        return any(map(changes_something, tools))

    async def _use(self, invocation: AgentInvocation, key: str, call: ToolCall) -> Message:
        if done := self._journal.tool_results.get(key):
            self._recall(invocation, (*self._journal.delegated.get(key, ()), key))
        else:
            done = ev.ToolFinished(key=key, agent=invocation.name, task=invocation.task, tool=call.name, output="")
            try:
                output = await self._execute(invocation, key, call)
                done.output, done.attachments = output.text, output.attachments
            except ToolError as error:
                done.output, done.is_error = f"Error: {error}", True
            done.at = time.time()
            self._bus.emit(done)
        invocation.actions.note_told(call, done.output, key.rpartition(".")[0])
        return tool_message(call, done)

    def _recall(self, invocation: AgentInvocation, keys: Iterable[str]) -> None:
        """Puts what an earlier process did in the log of actions."""
        for start in filter(None, map(self._journal.tool_uses.get, keys)):
            tool, done = self._loaded.tools.get(start.agent, {}).get(start.tool), self._journal.tool_results[start.key]
            if tool and not isinstance(tool, Delegation):
                invocation.actions.record(tool, start.arguments, None if done.is_error else done.output)

    async def _execute(self, invocation: AgentInvocation, key: str, call: ToolCall) -> ToolOutput:
        interrupted = key in self._journal.tool_uses
        try:
            use = await self._checked(invocation, key, call)
        except ToolError as error:
            raise ToolError(f"{_INTERRUPTED} It cannot run again: {error}") if interrupted else error from None
        if isinstance(tool := invocation.tools[use.tool], Delegation):
            return ToolOutput(await self._delegate(invocation, use))
        if told := self._instead_of(invocation, call, use):
            return ToolOutput(told)
        if tool.consequential or key in self._journal.asked:
            await self._approve(use, idempotent=tool.idempotent)
        elif interrupted and not tool.idempotent:
            raise ToolError(f"{_INTERRUPTED} It was not run again. Check before you repeat it.")
        text = None
        try:
            text = (output := await self._effects.run_tool(use)).text
        finally:
            invocation.actions.record(tool, use.arguments, text)
        return output

    async def _checked(self, invocation: AgentInvocation, key: str, call: ToolCall) -> ToolUse:
        if call.name not in invocation.tools:
            raise ToolError(f'there is no tool "{call.name[:100]}"; {did_you_mean(call.name, invocation.tools)}')
        use = ToolUse(key, invocation.name, invocation.task, call.name, arguments_of(call))
        return replace(use, arguments=await self._effects.check_tool(use))

    def _instead_of(self, invocation: AgentInvocation, call: ToolCall, use: ToolUse) -> str | None:
        if use.key in self._journal.asked:
            return None
        return invocation.actions.instead_of(
            call, invocation.tools[use.tool], use.arguments, use.key.rpartition(".")[0]
        )

    async def _ask_ahead(self, invocation: AgentInvocation, key: str, call: ToolCall) -> None:
        """For a call behind one that waits, so that a reply's calls can all be decided at once."""
        if key in self._journal.tool_results or not ((tool := invocation.tools.get(call.name)) and tool.consequential):
            return
        with suppress(ToolError):
            if not self._instead_of(invocation, call, use := await self._checked(invocation, key, call)):
                await self._approve(use, idempotent=tool.idempotent)

    async def _approve(self, use: ToolUse, *, idempotent: bool) -> None:
        """No standing answer covers a call that may have taken effect, unless it is safe to run twice."""
        journal = self._journal
        starts = journal.tool_starts[use.key]
        name = sha256(f"{self._loaded.spec.run_id} {use.key} {starts}".encode()).hexdigest()[:10]
        if starts and idempotent and use.key in journal.asked and name not in journal.asked[use.key]:
            return
        if (decision := journal.decisions.get(name)) is None:
            request = ev.ApprovalRequested(
                id=name,
                key=use.key,
                agent=use.agent,
                task=use.task,
                tool=use.tool,
                arguments=json.loads(json.dumps(use.arguments)),
                interrupted=starts > 0,
            )
            self._bus.emit(request)
            if starts or (decision := await self._effects.ask_approval(request)) is None:
                raise approval_stop()
            self._bus.emit(decision)
        if not decision.approved:
            denied = f"{_INTERRUPTED} The user denied running it again." if starts else _DENIED
            why = f" Their reason: {decision.reason}" if decision.reason else " Do not ask for it again."
            raise ToolError(self._effects.for_model(denied + why))

    async def _delegate(self, invocation: AgentInvocation, use: ToolUse) -> str:
        loaded, name, request = self._loaded, use.arguments["agent"], use.arguments["task"]
        agents, chain = loaded.spec.agents, (*invocation.delegators, invocation.name)
        if name not in agents:
            others = [other for other in agents if other not in chain]
            raise ToolError(f'there is no agent "{name[:100]}"; {did_you_mean(name, others)}')
        if name in chain:
            raise ToolError(f"that would be a cycle ({' -> '.join((*chain, name))}); do the work yourself")
        if len(chain) > MAX_DELEGATION_DEPTH:
            raise ToolError(f"delegation has reached its depth limit of {MAX_DELEGATION_DEPTH}; do the work yourself")
        tools = dict(loaded.tools[name])
        if isinstance(tools.get(DELEGATE_TOOL), Delegation):
            # A delegate is not offered the agents that are waiting for it.
            tools[DELEGATE_TOOL] = Delegation([each for each in loaded.spec.team if each.name not in (*chain, name)])
        inner = AgentInvocation(
            key_prefix=f"{use.key}>",
            phase="delegated",
            agent_settings=agents[name],
            name=name,
            system=agent_system(agents[name]),
            messages=[Message("user", request)],
            routing_text=request,
            output_schema=loaded.agent_schemas.get(name),
            tools=tools,
            validators=loaded.agent_validators.get(name, ()),
            task=invocation.task,
            node=invocation.node,
            delegators=chain,
            actions=invocation.actions,
        )
        self._bus.emit(started(use, consequential=False))
        actions_before = len(invocation.actions.actions)
        step = (await self._converse(inner)).step
        if isinstance(step, Failed):
            if step.problem.code in _PROVIDER_FAILURES:
                raise CallFailed(ErrorInfo(step.problem.code, f"the delegate {name} failed: {step.problem.message}"))
            acted = "".join(
                f"\nAlready done: {action.tool} {action.arguments}"
                for action in invocation.actions.actions[actions_before:]
                if action.consequential and action.output is not None
            )
            so_far = f"\nIts work so far:\n{step.text}" if step.text else ""
            raise ToolError(shortened(f"{name} failed: {step.problem.message}{acted}{so_far}"))
        return shortened(step.text)


async def _all(steps: Sequence[Awaitable[T]]) -> list[T]:
    """Runs them side by side. One that must wait lets the others finish first, so that their work is kept."""
    if len(steps) == 1:
        return [await steps[0]]
    results: list[T] = []
    for result in await asyncio.gather(*steps, return_exceptions=True):
        if isinstance(result, BaseException):
            raise result
        results.append(result)
    return results
