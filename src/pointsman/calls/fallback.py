"""The one path to a model: down the route's chain, past what is known to be down, then a few retries."""

import asyncio
import random
import time
from typing import Literal

from pointsman.calls.attempt import Attempt, CircuitOpen
from pointsman.calls.call import FAILURE_CODES, CallContext, CallFailed, ModelCall
from pointsman.calls.concurrency import Permit
from pointsman.calls.output_cap import OutputCap
from pointsman.calls.timeouts import DeadlineExceeded
from pointsman.calls.tokens import attachment_tokens, prompt_tokens
from pointsman.core.calls import CallRecord, Skip
from pointsman.core.endpoints import Target
from pointsman.core.errors import InputError
from pointsman.core.messages import Reply
from pointsman.core.tasks import ErrorInfo
from pointsman.core.threads import in_thread
from pointsman.providers.adapter import ProviderFailure

RETRIES = 2
RATE_LIMIT_RETRIES = 4
FIRST_BACKOFF = 0.5
# A server that asks for a longer wait than this is down, as far as a run is concerned.
LONGEST_WAIT = 120.0
_SHORT_WAIT = 10.0
# How often a call waits for an endpoint that declares its rate limits and answers 429, before it moves to a backup.
_PACED_WAITS = 5
_STOPS = ("auth", "bad-request", "filtered")


async def call_model(context: CallContext, call: ModelCall, permit: Permit) -> Reply:
    """The reply of the first route that gives one. Raises CallFailed, or a Halt if the budget is spent."""
    input_tokens = prompt_tokens(call)
    if any(message.attachments for message in call.messages) and _needs_sizes(context, call):
        try:
            input_tokens += await in_thread(attachment_tokens, call)
        except InputError as error:
            raise CallFailed(ErrorInfo(FAILURE_CODES["bad-request"], str(error))) from None
    return await _Chain(context, call, permit, input_tokens).walk()


def _needs_sizes(context: CallContext, call: ModelCall) -> bool:
    return context.budget.ledger.capped or any(target.endpoint.tokens_per_minute for target in call.route.reachable)


def targets_of(call: ModelCall) -> tuple[Target, ...]:
    """A stronger model takes the place of the route's own, and keeps its backups."""
    targets = call.route.targets
    return (call.route.escalations[call.escalation - 1], *targets[1:]) if call.escalation else targets


class _Chain:
    def __init__(self, context: CallContext, call: ModelCall, permit: Permit, input_tokens: int) -> None:
        self._context = context
        self._call = call
        self._permit = permit
        self._input_tokens = input_tokens
        self._targets = targets_of(call)
        self._failures: list[tuple[Target, ProviderFailure]] = []
        self._skips: list[Skip] = []

    async def walk(self) -> Reply:
        health, targets = self._context.health, self._targets
        if self._call.time_limit is not None:
            if reply := await self._try(targets[0], insist=True):
                return reply
            raise self._failure()
        closed: list[Target] = []
        for position, target in enumerate(targets):
            try:
                has_backup = any(not health.closed(backup) for backup in targets[position + 1 :])
                if reply := await self._try_in_turn(target, has_backup):
                    return reply
            except CircuitOpen:
                closed.append(target)
                self._skips.append(Skip(target.endpoint.name, target.model, health.closed(target) or "it failed"))
        retries = 0
        while (best := self._best_left(closed)) and (best in closed or retries < self._retries(best)):
            wait = health.named_wait(best)
            if best in closed:
                closed.remove(best)
                self._skips = [skip for skip in self._skips if f"{skip.endpoint}:{skip.model}" != best.name]
                # That wait was asked of another call, and with no route open a refusal is cheaper than a long stall.
                wait = wait if wait <= _SHORT_WAIT else 0.0
            elif wait > LONGEST_WAIT:
                break
            else:
                wait, retries = max(wait, FIRST_BACKOFF * 2**retries * random.uniform(0.5, 1.0)), retries + 1
            await asyncio.sleep(wait)
            if reply := await self._try(best, insist=True):
                return reply
        raise self._failure()

    async def _try_in_turn(self, target: Target, has_backup: bool) -> Reply | None:
        """An endpoint that declares its rate limits is waited for, so that a batch does not spill onto a backup."""
        health = self._context.health
        for _ in range(_PACED_WAITS):
            waits = self._waits_for(target)
            if waits:
                await asyncio.sleep(max(health.due(target) - time.monotonic(), 0))
            elif health.closed(target):
                raise CircuitOpen
            try:
                if reply := await self._try(target, has_backup=has_backup, insist=waits):
                    return reply
            except CircuitOpen:
                if self._waits_for(target):
                    continue
                raise
            if self._failures[-1][1].kind != "transient" or not self._waits_for(target):
                return None
        return await self._try(target, has_backup=has_backup, insist=True)

    def _waits_for(self, target: Target) -> bool:
        health, endpoint = self._context.health, target.endpoint
        return endpoint.paced and health.rate_limited(target) and health.due(target) - time.monotonic() <= LONGEST_WAIT

    async def _try(self, target: Target, *, has_backup: bool = False, insist: bool = False) -> Reply | None:
        """The reply, or None if another route may be tried."""
        budget, own = self._context.budget, self._call.max_output_tokens or target.max_output_tokens
        cap = OutputCap(target, own, budget.accepted_caps, budgeted=budget.ledger.capped)
        again = any(tried is target for tried, _ in self._failures)
        while True:
            attempt = Attempt(self._context, self._call, target, self._record(target, again=again), cap)
            try:
                if reply := await attempt.run(self._permit, self._input_tokens, has_backup=has_backup, insist=insist):
                    return reply
                cap.grow()
            except ProviderFailure as failure:
                if not cap.shrink(failure, attempt.cap_sent):
                    self._skips = []
                    self._failures.append((target, failure))
                    if failure.kind in _STOPS:
                        raise self._failure() from None
                    return None
            self._skips, again, insist = [], True, True

    def _record(self, target: Target, *, again: bool) -> CallRecord:
        call, route = self._call, self._call.route
        first: Literal["route", "escalation"] = "escalation" if call.escalation else "route"
        return CallRecord(
            key=call.key,
            phase=call.phase,
            agent=call.agent,
            task=call.task,
            rule=route.rule,
            reason=route.reason,
            endpoint=target.endpoint.name,
            provider=target.endpoint.provider,
            model=target.model,
            via="retry" if again else first if target is self._targets[0] else "fallback",
            skipped=tuple(self._skips),
            learned=route.learned,
        )

    def _usable(self) -> list[Target]:
        """The routes that were tried and may yet work."""
        latest = {id(target): failure.kind for target, failure in self._failures}
        return [target for target in self._targets if latest.get(id(target)) == "transient"]

    def _best_left(self, skipped: list[Target]) -> Target | None:
        """The last usable entry, unless another is due sooner and that one was skipped or this one asked for a wait."""
        health, usable = self._context.health, self._usable()
        soonest = min((*skipped, *usable), key=health.due, default=None)
        return soonest if not usable or soonest in skipped or health.named_wait(usable[-1]) else usable[-1]

    def _retries(self, target: Target) -> int:
        return RATE_LIMIT_RETRIES if self._context.health.rate_limited(target) else RETRIES

    def _failure(self) -> CallFailed:
        last = self._failures[-1][1]
        attempts = [f"{target.name} ({failure.kind}): {failure}" for target, failure in self._failures]
        listed = attempts[0] if len(attempts) == 1 else f"{len(attempts)} attempts failed: " + "; ".join(attempts)
        kind = "transient" if last.kind not in _STOPS and self._usable() else last.kind
        return CallFailed(ErrorInfo(FAILURE_CODES[kind], listed), timed_out=isinstance(last, DeadlineExceeded))
