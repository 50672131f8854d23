"""The one path to a model: down the route's chain, past what is known to be down, then a few retries."""

import asyncio
import random
import time
from typing import Literal

from pointsman.calls.attempt import Attempt, RouteClosed, Wiring
from pointsman.calls.call import FAILURE_CODES, Call, CallFailed
from pointsman.calls.estimate import attachment_tokens, prompt_tokens
from pointsman.calls.slots import Seat
from pointsman.calls.watch import OutOfTime
from pointsman.core.calls import CallRecord, Skip
from pointsman.core.endpoints import Target
from pointsman.core.errors import InputError
from pointsman.core.messages import Reply
from pointsman.core.tasks import Problem
from pointsman.core.threads import in_thread
from pointsman.providers.contract import ProviderFailure

RETRIES = 2
FIRST_BACKOFF = 0.5
# A server that asks for a longer wait than this is down, as far as a run is concerned.
LONGEST_WAIT = 120.0
# How often a call tries an endpoint that declares its rate limits and answers 429, before it moves to a backup.
_PACED_TRIES = 6
_STOPS = ("auth", "bad-request", "filtered")


async def call_model(wiring: Wiring, call: Call, seat: Seat) -> Reply:
    """The reply of the first route that gives one. Raises CallFailed, or a Halt if the budget is spent."""
    input_tokens = prompt_tokens(call)
    if any(message.attachments for message in call.messages) and _needs_sizes(wiring, call):
        try:
            input_tokens += await in_thread(attachment_tokens, call)
        except InputError as error:
            raise CallFailed(Problem(FAILURE_CODES["bad-request"], str(error))) from None
    return await _Chain(wiring, call, seat, input_tokens).walk()


def _needs_sizes(wiring: Wiring, call: Call) -> bool:
    return wiring.budget.ledger.capped or any(target.endpoint.tokens_per_minute for target in call.route.reachable)


def targets_of(call: Call) -> tuple[Target, ...]:
    """A stronger model takes the place of the route's own, and keeps its backups."""
    targets = call.route.targets
    return (call.route.escalations[call.escalation - 1], *targets[1:]) if call.escalation else targets


class _Chain:
    def __init__(self, wiring: Wiring, call: Call, seat: Seat, input_tokens: int) -> None:
        self._wiring = wiring
        self._call = call
        self._seat = seat
        self._input_tokens = input_tokens
        self._targets = targets_of(call)
        self._failures: list[tuple[Target, ProviderFailure]] = []
        self._skips: list[Skip] = []

    async def walk(self) -> Reply:
        health, targets = self._wiring.health, self._targets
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
            except RouteClosed:
                closed.append(target)
                self._skips.append(Skip(target.endpoint.name, target.model, health.closed(target) or "it failed"))
        if closed:
            soonest = min(closed, key=health.due)
            self._skips = [skip for skip in self._skips if f"{skip.endpoint}:{skip.model}" != soonest.name]
            if await self._pause(soonest, 0.0) and (reply := await self._try(soonest, insist=True)):
                return reply
        for retry in range(RETRIES):
            last = self._last_usable()
            if last is None or not await self._pause(last, FIRST_BACKOFF * 2**retry * random.uniform(0.5, 1.0)):
                break
            if reply := await self._try(last, insist=True):
                return reply
        raise self._failure()

    async def _try_in_turn(self, target: Target, has_backup: bool) -> Reply | None:
        """An endpoint that declares its rate limits is waited for, so that a batch does not spill onto a backup."""
        health = self._wiring.health
        for _ in range(_PACED_TRIES):
            waits = self._waits_for(target)
            if waits:
                await asyncio.sleep(max(health.due(target) - time.monotonic(), 0))
            elif health.closed(target):
                raise RouteClosed
            try:
                if reply := await self._try(target, has_backup=has_backup, insist=waits):
                    return reply
            except RouteClosed:
                continue
            if self._failures[-1][1].kind != "transient" or not self._waits_for(target):
                break
        return None

    def _waits_for(self, target: Target) -> bool:
        health, endpoint = self._wiring.health, target.endpoint
        declared = bool(endpoint.requests_per_minute or endpoint.tokens_per_minute)
        return declared and health.rate_limited(target) and health.due(target) - time.monotonic() <= LONGEST_WAIT

    async def _try(self, target: Target, *, has_backup: bool = False, insist: bool = False) -> Reply | None:
        """The reply, or None if another route may be tried."""
        enlarged = False
        while True:
            record = self._record(target, again=enlarged or any(tried is target for tried, _ in self._failures))
            attempt = Attempt(self._wiring, self._call, target, record, enlarged=enlarged)
            try:
                reply = await attempt.run(
                    self._seat, self._input_tokens, has_backup=has_backup, insist=insist or enlarged
                )
            except ProviderFailure as failure:
                self._skips = []
                self._failures.append((target, failure))
                if failure.kind in _STOPS:
                    raise self._failure() from None
                return None
            if reply:
                return reply
            self._skips, enlarged = [], True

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

    def _last_usable(self) -> Target | None:
        latest = {id(target): failure.kind for target, failure in self._failures}
        return next((target for target in reversed(self._targets) if latest.get(id(target)) == "transient"), None)

    async def _pause(self, target: Target, backoff: float) -> bool:
        """Waits as long as the server asked, or at least `backoff`. False if that is too long to wait."""
        wait = max(backoff, self._wiring.health.named_wait(target))
        if 0 < wait <= LONGEST_WAIT:
            await asyncio.sleep(wait)
        return wait <= LONGEST_WAIT

    def _failure(self) -> CallFailed:
        if not self._failures:
            names = ", ".join(target.name for target in self._targets)
            return CallFailed(
                Problem(FAILURE_CODES["transient"], f"{names} asked for a wait of over {LONGEST_WAIT:g} s")
            )
        last = self._failures[-1][1]
        attempts = [f"{target.name} ({failure.kind}): {failure}" for target, failure in self._failures]
        listed = attempts[0] if len(attempts) == 1 else f"{len(attempts)} attempts failed: " + "; ".join(attempts)
        kind = "transient" if last.kind not in _STOPS and self._last_usable() else last.kind
        return CallFailed(Problem(FAILURE_CODES[kind], listed), timed_out=isinstance(last, OutOfTime))
