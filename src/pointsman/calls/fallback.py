"""Fallback and retry: try the route's targets in order, skip open circuits, then retry with backoff."""

import asyncio
import random
import time
from typing import Literal

from pointsman.calls.attempt import Attempt, CircuitOpen
from pointsman.calls.budget import Deployment, OutputCap
from pointsman.calls.call import FAILURE_CODES, CallContext, CallFailed, ModelCall
from pointsman.calls.concurrency import Permit
from pointsman.calls.timeouts import DeadlineExceeded
from pointsman.calls.tokens import UsageEstimator, prompt_tokens, template_tokens
from pointsman.core.calls import CallRecord, Skip
from pointsman.core.endpoints import Target
from pointsman.core.errors import InputError
from pointsman.core.messages import Attachment, Reply
from pointsman.core.tasks import ErrorInfo
from pointsman.core.threads import in_thread
from pointsman.providers.adapter import ProviderFailure
from pointsman.providers.profiles import tool_overhead

RETRIES = 2
RATE_LIMIT_RETRIES = 4
FIRST_BACKOFF = 0.5
# A server that asks for a longer wait than this is down, as far as a run is concerned.
LONGEST_WAIT = 120.0
_SHORT_WAIT = 10.0
# How often a call waits for an endpoint that declares its rate limits and answers 429, before it moves to a backup.
_RATE_LIMIT_WAITS = 5
_FATAL = ("auth", "bad-request", "filtered")


class FallbackChain:
    """Decides which target each attempt of one call goes to, and when."""

    def __init__(self, context: CallContext, call: ModelCall, permit: Permit) -> None:
        self._context = context
        self._breaker = context.breaker
        self._call = call
        self._permit = permit
        self._input_tokens = prompt_tokens(call)
        self._targets = call.route.targets
        if call.escalation:  # A stronger model takes the place of the route's own, and keeps its backups.
            self._targets = (call.route.escalations[call.escalation - 1], *self._targets[1:])
        self._counts_all = True
        self._failures: list[tuple[Target, ProviderFailure]] = []
        self._skips: list[Skip] = []

    async def run(self) -> Reply:
        breaker, targets = self._breaker, self._targets
        if files := [file for message in self._call.messages for file in message.attachments]:
            await self._count_attachments(files)
        if self._call.time_limit is not None:
            if reply := await self._try(targets[0], force=True):
                return reply
            raise self._failure()
        skipped: list[Target] = []
        for position, target in enumerate(targets):
            try:
                has_backup = any(not breaker.open_reason(backup) for backup in targets[position + 1 :])
                if reply := await self._try_in_order(target, has_backup):
                    return reply
            except CircuitOpen:
                skipped.append(target)
                self._skips.append(Skip(target.endpoint.name, target.model, breaker.open_reason(target) or "it failed"))
        retries = 0
        while best := self._best_left(skipped):
            wait = breaker.retry_after(best)
            if best in skipped:
                skipped.remove(best)
                self._skips = [skip for skip in self._skips if f"{skip.endpoint}:{skip.model}" != best.name]
                # That wait was asked of another call, and with no other route a refusal is cheaper than a long stall.
                wait = wait if wait <= _SHORT_WAIT else 0.0
            elif wait > LONGEST_WAIT or retries >= (RATE_LIMIT_RETRIES if breaker.rate_limited(best) else RETRIES):
                break
            else:
                wait, retries = max(wait, FIRST_BACKOFF * 2**retries * random.uniform(0.5, 1.0)), retries + 1
            await asyncio.sleep(wait)
            if reply := await self._try(best, force=True):
                return reply
        raise self._failure()

    async def _count_attachments(self, files: list[Attachment]) -> None:
        """Sizing a file means reading it, so that is done only if a limit depends on it."""
        from pointsman.providers.attachments import estimate_tokens

        targets = self._call.route.reachable
        if self._context.budget.ledger.capped or any(target.endpoint.tokens_per_minute for target in targets):
            try:
                self._input_tokens += await in_thread(sum, map(estimate_tokens, files))
            except InputError as error:
                raise CallFailed(ErrorInfo(FAILURE_CODES["bad-request"], str(error))) from None
        else:
            self._counts_all = False

    async def _try_in_order(self, target: Target, has_backup: bool) -> Reply | None:
        """An endpoint that declares its rate limits is waited for, so that a batch does not spill onto a backup."""
        breaker = self._breaker
        for _ in range(_RATE_LIMIT_WAITS):
            waits = self._waits_for(target)
            if waits:
                await asyncio.sleep(max(breaker.open_until(target) - time.monotonic(), 0))
            elif breaker.open_reason(target):
                raise CircuitOpen
            try:
                if reply := await self._try(target, has_backup=has_backup, force=waits):
                    return reply
            except CircuitOpen:
                if self._waits_for(target):
                    continue
                raise
            if self._failures[-1][1].kind != "transient" or not self._waits_for(target):
                return None
        return await self._try(target, has_backup=has_backup, force=True)

    def _waits_for(self, target: Target) -> bool:
        limited = target.endpoint.paced and self._breaker.rate_limited(target)
        return limited and self._breaker.open_until(target) - time.monotonic() <= LONGEST_WAIT

    async def _try(self, target: Target, *, has_backup: bool = False, force: bool = False) -> Reply | None:
        """The reply, or None if another route may be tried. `force` ignores an open circuit."""
        context, call = self._context, self._call
        known = context.deployments.setdefault((target.endpoint, target.model, context.stand_in), Deployment())
        prompt = self._input_tokens + (tool_overhead(target) if call.tools else 0)
        own = call.max_output_tokens or target.max_output_tokens
        cap = OutputCap(target, own, known, prompt, budgeted=context.budget.ledger.capped)
        estimator = UsageEstimator(target, known, cap, prompt, template_tokens(call))
        again = any(tried is target for tried, _ in self._failures)
        while True:
            attempt = Attempt(context, call, estimator, record := self._record(target, again=again))
            try:
                if reply := await attempt.run(self._permit, has_backup=has_backup, force=force):
                    return reply
                cap.grow()
            except ProviderFailure as failure:
                if not cap.shrink(failure, attempt.cap_sent):
                    self._skips = []
                    self._failures.append((target, failure))
                    if failure.kind in _FATAL:
                        raise self._failure() from None
                    return None
            finally:
                if self._counts_all and record.input_tokens and not record.estimated:
                    estimator.learn(record.input_tokens)
            self._skips, again, force = [], True, True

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
            baseline=route.baseline,
        )

    def _usable(self) -> list[Target]:
        """The routes that were tried and may yet work."""
        latest = {id(target): failure.kind for target, failure in self._failures}
        return [target for target in self._targets if latest.get(id(target)) == "transient"]

    def _best_left(self, skipped: list[Target]) -> Target | None:
        """The last usable entry, unless another is due sooner and that one was skipped or this one asked for a wait."""
        breaker, usable = self._breaker, self._usable()
        soonest = min((*skipped, *usable), key=breaker.open_until, default=None)
        return soonest if not usable or soonest in skipped or breaker.retry_after(usable[-1]) else usable[-1]

    def _failure(self) -> CallFailed:
        last = self._failures[-1][1]
        attempts = [f"{target.name} ({failure.kind}): {failure}" for target, failure in self._failures]
        listed = attempts[0] if len(attempts) == 1 else f"{len(attempts)} attempts failed: " + "; ".join(attempts)
        kind = "transient" if last.kind not in _FATAL and self._usable() else last.kind
        problem = ErrorInfo(FAILURE_CODES[kind], listed)
        return CallFailed(problem, timed_out=isinstance(last, DeadlineExceeded), last=last)
