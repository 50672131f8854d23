"""Fallback and retry: try the route's targets in order, skip open circuits, then retry with backoff."""

import asyncio
import logging
import math
import random
import time
from collections.abc import Iterator
from typing import Literal

from pointsman.calls.attempt import Attempt, CircuitOpen, UnusableReply
from pointsman.calls.call import FAILURE_CODES, CallContext, CallFailed, ModelCall
from pointsman.calls.concurrency import Permit
from pointsman.calls.estimates import UsageEstimator
from pointsman.calls.log import log
from pointsman.calls.pools import next_member
from pointsman.calls.timeouts import DeadlineExceeded
from pointsman.calls.windows import check_window, cuts_silently, learn_window, usable_window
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
_RATE_LIMIT_WAITS = 5
# How often a call queues again behind others that a rate limit is letting through, without that counting as a retry.
_TURNS_IN_QUEUE = 30
_FATAL = ("auth", "bad-request", "filtered")


class FallbackChain:
    """Decides which target each attempt of one call goes to, and when."""

    def __init__(self, context: CallContext, call: ModelCall, permit: Permit) -> None:
        self._context = context
        self._breaker = context.breaker
        self._call = call
        self._permit = permit
        self._prompt = context.prompt_size(call)
        self._entries = entries = call.route.targets
        if call.escalation:  # A stronger model takes the place of the route's own, and keeps its backups.
            self._entries = entries = (call.route.escalations[call.escalation - 1], *entries[1:])
        self._untried = [each for entry in entries for each in entry.members or (entry,)]
        self._remembers = call.send is not None or any(entry.members for entry in entries)
        # The targets that have been reached, by identity, each with the entry that it is or is a member of.
        self._reached: dict[int, tuple[Target, Target]] = {}
        self._failures: list[tuple[Target, ProviderFailure]] = []
        self._skips: list[Skip] = []
        self._tried_at = 0.0
        self._deadline = math.inf

    async def run(self) -> Reply:
        context, call, breaker = self._context, self._call, self._breaker
        if len(self._prompt.attachments) > self._prompt.attachments_sized:
            await self._size_attachments()
        if context.shared:
            await breaker.refresh(self._untried, context.shared)
        skipped: list[Target] = []
        for target in self._in_order():
            try:
                if call.time_limit is not None:
                    if breaker.open_reason(target) and self._has_sibling(target):
                        raise CircuitOpen
                    if reply := await self._try(target, force=True):
                        return reply
                    raise self._failure()
                if reply := await self._try_in_order(target):
                    return reply
            except CircuitOpen:
                skipped.append(target)
                self._skip(target, breaker.open_reason(target) or "it failed")
        return await self._retry(skipped)

    def _in_order(self) -> Iterator[Target]:
        """Each member of a pool is chosen only when its turn comes, by the load at that time."""
        context, call, entries = self._context, self._call, self._entries
        last, warm = context.affinity.recall(call) if self._remembers else (None, False)
        if call.chain_exhausted:
            entries = (entries[-1], *entries[:-1])
        elif warm and call.send:
            for entry in (*entries, *call.route.candidates.values()):
                if any(each.name == last for each in entry.members or (entry,)):
                    entries = (entry, *(other for other in entries if other is not entry))
                    break
        for entry in entries:
            left = list(entry.members or (entry,))
            while left:
                target = next_member(context, left, last, self._prompt.quick) if entry.members else entry
                left = [each for each in left if each is not target]
                self._untried = [each for each in self._untried if each is not target]
                self._reached[id(target)] = target, entry
                yield target
            # The earlier entries are known to be down, and come in only if this one can never serve the call.
            if call.chain_exhausted and self._usable():
                return

    async def _size_attachments(self) -> None:
        """Sizing a file means reading it, so that is done only if a limit depends on it."""
        from pointsman.providers.attachments import estimate_tokens

        prompt = self._prompt
        limited = (target.endpoint.tokens_per_minute or cuts_silently(target) for target in self._untried)
        if self._context.capped or any(limited):
            files = prompt.attachments[prompt.attachments_sized :]
            try:
                prompt.attachment_tokens += await in_thread(sum, map(estimate_tokens, files))
            except InputError as error:
                raise CallFailed(ErrorInfo(FAILURE_CODES["bad-request"], str(error))) from None
            prompt.attachments_sized += len(files)

    async def _try_in_order(self, target: Target) -> Reply | None:
        """An endpoint that declares its rate limits is waited for, so that a batch does not spill onto a backup."""
        breaker, force = self._breaker, self._call.chain_exhausted and not self._has_sibling(target)
        has_backup = not force and any(not breaker.open_reason(backup) for backup in self._untried)
        for _ in range(_RATE_LIMIT_WAITS):
            waits = self._waits_for(target)
            if waits:
                await asyncio.sleep(max(breaker.open_until(target) - time.monotonic(), 0))
            elif force:
                await asyncio.sleep(min(breaker.retry_after(target), _SHORT_WAIT))
            elif breaker.open_reason(target):
                raise CircuitOpen
            try:
                if reply := await self._try(target, has_backup=has_backup, force=waits or force):
                    return reply
            except CircuitOpen:
                if self._waits_for(target):
                    continue
                raise
            if self._failures[-1][1].kind != "transient" or not self._waits_for(target):
                return None
        return await self._try(target, has_backup=has_backup, force=True)

    def _waits_for(self, target: Target) -> bool:
        limited = target.endpoint.paced and self._breaker.rate_limited(target) and not self._has_sibling(target)
        return limited and self._may_wait(self._breaker.open_until(target) - time.monotonic())

    def _may_wait(self, seconds: float) -> bool:
        if self._call.longest_wait is not None:
            self._deadline = min(self._deadline, time.monotonic() + self._call.longest_wait)
        return seconds <= LONGEST_WAIT and time.monotonic() + seconds <= self._deadline

    def _has_sibling(self, target: Target) -> bool:
        """Whether a healthy member of the target's pool has yet to be tried."""
        members = self._reached[id(target)][1].members
        return any(each in members and not self._breaker.open_reason(each) for each in self._untried)

    async def _retry(self, skipped: list[Target]) -> Reply:
        breaker, retries, turns = self._breaker, 0, 0
        while best := self._best_left(skipped):
            wait, throttle = breaker.retry_after(best), self._context.deployment(best).throttle
            latest = self._failures[-1][1] if self._failures else None
            refused = latest is not None and latest.status == 429
            if best in skipped:
                skipped.remove(best)
                self._skips = [skip for skip in self._skips if f"{skip.endpoint}:{skip.model}" != best.name]
                # That wait was asked of another call, and with no other route a refusal is cheaper than a long stall.
                wait = wait if wait <= _SHORT_WAIT and self._may_wait(wait) else 0.0
            else:
                # Others got through since this call's last try, which came a second early at most.
                if refused and throttle.answered_at > self._tried_at - 1 and turns < _TURNS_IN_QUEUE:
                    turns += 1
                elif retries >= (RATE_LIMIT_RETRIES if refused or breaker.rate_limited(best) else RETRIES):
                    break
                else:
                    retries += 1
                wait = max(wait, FIRST_BACKOFF * 2 ** max(retries - 1, 0) * random.uniform(0.5, 1.0))
                if not self._may_wait(wait):
                    break
                log(logging.INFO, "%s retries %s in %.1f s", self._subject, best.name, wait)
            await asyncio.sleep(wait)
            if reply := await self._try(best, force=True, last_try=retries >= RETRIES):
                return reply
        raise self._failure()

    async def _try(
        self, target: Target, *, has_backup: bool = False, force: bool = False, last_try: bool = False
    ) -> Reply | None:
        """The reply, or None if another route may be tried. `force` ignores an open circuit."""
        context, call = self._context, self._call
        known, pooled = context.deployment(target), bool(self._reached[id(target)][1].members)
        if overflow := check_window(call, self._prompt, target, known):
            self._failures.append((target, overflow))
            self._skip(target, str(overflow))
            return None
        estimator = UsageEstimator(context, call, target, known, self._prompt)
        again = any(tried is target for tried, _ in self._failures)
        once = call.time_limit is not None
        # A stronger model is the better answer to an empty reply, and the conversation moves to it.
        takes_any = last_try or once or call.send is not None or call.escalation < len(call.route.escalations)
        while True:
            attempt = Attempt(context, call, estimator, record := self._record(target, again=again))
            attempt.has_backup, attempt.force, attempt.pooled = has_backup, force, pooled
            attempt.takes_any_reply = takes_any
            if record.via == "fallback" and self._failures:
                log(logging.INFO, "%s falls back to %s", self._subject, target.name)
            try:
                if reply := await attempt.run(self._permit):
                    if self._remembers:
                        context.affinity.remember(call, target, reply.message)
                    return reply
                log(logging.INFO, "%s asks %s again with a larger output cap", self._subject, target.name)
                estimator.cap.grow(attempt.cap_sent or 0)
            except ProviderFailure as failure:
                # A server's words can quote the prompt, and a relayed one is kept nowhere.
                cause = f"HTTP {failure.status}" if call.send and failure.status else str(failure)
                log(logging.WARNING, "%s failed on %s (%s): %r", self._subject, target.name, record.outcome, cause)
                delivered = call.delivered is not None and call.delivered()
                if once or delivered or not estimator.cap.adapt(failure, attempt.cap_sent):
                    self._skips, self._tried_at = [], time.monotonic()
                    self._failures.append((target, failure))
                    if failure.kind == "overflow":
                        learn_window(failure, self._prompt, known)
                    if delivered or (failure.kind in _FATAL and not (pooled and failure.kind == "auth")):
                        raise self._failure() from None
                    return None
            self._skips, again, force = [], True, True

    @property
    def _subject(self) -> str:
        return f"Call {self._call.key} of {self._call.agent!r}"

    def _skip(self, target: Target, reason: str) -> None:
        self._skips.append(Skip(target.endpoint.name, target.model, reason))
        log(logging.INFO, "%s passes over %s: %s", self._subject, target.name, reason)

    def _record(self, target: Target, *, again: bool) -> CallRecord:
        call, route, entry = self._call, self._call.route, self._reached[id(target)][1]
        first: Literal["route", "escalation"] = "escalation" if call.escalation else "route"
        is_backup = self._failures or any(entry is backup for backup in self._entries[1:])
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
            via="retry" if again else "fallback" if is_backup and target is not self._entries[0] else first,
            skipped=tuple(self._skips),
            learned=route.learned,
            baseline=route.baseline,
        )

    def _usable(self) -> list[Target]:
        """The routes that were tried and may yet work."""
        latest = {id(target): failure.kind for target, failure in self._failures}
        return [target for target, _ in self._reached.values() if latest.get(id(target)) == "transient"]

    def _best_left(self, skipped: list[Target]) -> Target | None:
        """The last usable entry, unless there is a reason to prefer the one that is due soonest."""
        breaker, usable = self._breaker, self._usable()
        soonest = min((*skipped, *reversed(usable)), key=breaker.open_until, default=None)
        if not usable or soonest in skipped or breaker.retry_after(usable[-1]):
            return soonest
        answered = any(isinstance(failure, UnusableReply) for _, failure in self._failures)
        return soonest if answered or self._reached[id(usable[-1])][1].members else usable[-1]

    def _failure(self) -> CallFailed:
        last = self._failures[-1][1]
        attempts = [f"{target.name} ({failure.kind}): {failure}" for target, failure in self._failures]
        listed = attempts[0] if len(attempts) == 1 else f"{len(attempts)} attempts failed: " + "; ".join(attempts)
        stopped = last.kind in _FATAL and not self._reached[id(self._failures[-1][0])][1].members
        kind = "transient" if not stopped and last.kind not in _FATAL[1:] and self._usable() else last.kind
        overflows = [failure for _, failure in self._failures if failure.kind == "overflow"]
        window = usable_window(overflows, self._prompt) if overflows and self._call.prompt_estimate is None else None
        problem = ErrorInfo(FAILURE_CODES[kind], listed)
        return CallFailed(problem, timed_out=isinstance(last, DeadlineExceeded), window=window, last=last)
