"""One attempt on one target: wait for its limits, reserve, send, and record the outcome."""

import asyncio
import time
from dataclasses import replace

from pointsman.calls.budget import Reservation
from pointsman.calls.call import CallContext, ModelCall
from pointsman.calls.concurrency import Permit
from pointsman.calls.estimates import UsageEstimator
from pointsman.calls.quotas import QuotaHold
from pointsman.calls.timeouts import DeadlineExceeded, StreamMonitor, timeouts_for
from pointsman.core import events as ev
from pointsman.core.calls import CallRecord
from pointsman.core.errors import PointsmanError
from pointsman.core.messages import Reply, Usage
from pointsman.providers.adapter import Adapter, ProviderFailure, Request

_ERROR_CHARACTERS = 500
_UNUSABLE = {"empty": "the reply was empty", "invalid": "the provider marked the reply as malformed"}


class CircuitOpen(Exception):
    """The target's circuit is open, perhaps since another call failed while this one waited."""


class UnusableReply(ProviderFailure):
    """An empty or malformed reply. Another try may work, and it says nothing about the route's health."""


class Attempt:
    """`record` arrives naming the call and the target, and is filled in here.

    `has_backup` says that another route could take over, `force` ignores an open circuit, `pooled` marks a pool's
    member, and with `takes_any_reply` an empty or malformed one is returned as it is.
    """

    def __init__(self, context: CallContext, call: ModelCall, estimator: UsageEstimator, record: CallRecord) -> None:
        self.has_backup = self.force = self.pooled = self.takes_any_reply = False
        self._context = context
        self._call = call
        self._estimator = estimator
        self._target = estimator.target
        self._record = record
        self._streams = context.streams_text and call.phase not in ("coordinator", "profiler", "compaction")
        self._stream = StreamMonitor(self._emit_text if self._streams else None, self._withdraw_text)
        self.cap_sent: int | None = None

    async def run(self, permit: Permit) -> Reply | None:
        """The reply, or None if a cap that money set cut it, and a larger one should be tried."""
        context, record, estimator = self._context, self._record, self._estimator
        limits, expected = estimator.known.limits, estimator.quick + (estimator.cap.own or 0)
        limits.calls.add(self)
        limits.waiting[self] = expected
        try:
            try:
                adapter, limiter = await context.adapters.get(self._target.endpoint, context.stand_in)
                await adapter.prepare(self._target.model)
            except Exception as error:
                failure = self._as_failure(error)
                record.started_at = time.time()
                self._finish(Usage(), failure.kind, str(failure))
                raise failure from None
            await limiter.acquire(limits, estimator.known.throttle, permit, expected, context.shared)
            try:
                del limits.waiting[self]
                return await (self._send_reserved(adapter, permit) if context.capped else self._send(adapter, None))
            finally:
                limits.correct(record.input_tokens + record.output_tokens - expected, context.shared)
                if limits.slots:
                    limits.slots.release()
        finally:
            limits.calls.discard(self)
            limits.waiting.pop(self, None)
            del self._stream  # It refers back to this attempt, and collecting such cycles is slow.

    async def _send_reserved(self, adapter: Adapter, permit: Permit) -> Reply | None:
        budget, estimator, record = self._context.budget, self._estimator, self._record

        def need() -> Reservation:
            peers = None if budget.unseen_peers else permit.peers(final=self._call.final)
            return estimator.reservation(budget.ledger, peers)

        in_budget = await budget.reserve(need) if budget.ledger.capped else None
        in_quotas = QuotaHold(self._context.quotas) if self._context.quotas else None
        try:
            held = await in_quotas.reserve(estimator, in_budget) if in_quotas else in_budget
            return await self._send(adapter, held)
        finally:
            tokens, cost = record.input_tokens + record.output_tokens, record.cost or 0.0
            if in_budget:
                budget.settle(in_budget, tokens, cost)
            if in_quotas:
                await in_quotas.settle(tokens, cost)

    async def _send(self, adapter: Adapter, held: Reservation | None) -> Reply | None:
        context, call, target, stream = self._context, self._call, self._target, self._stream
        estimator, breaker, throttle = self._estimator, context.breaker, self._estimator.known.throttle
        if not self.force and breaker.open_reason(target):
            raise CircuitOpen
        context.check()
        cap = self.cap_sent = estimator.cap.to_send(held.output_tokens) if held else estimator.cap.own
        cache, planning = bool(call.tools), call.phase == "coordinator"
        request = Request(target, call.system, call.messages, call.tools, call.output_schema, cap, cache, planning)
        self._announce(held)
        if context.commit:
            await context.commit()
        timeouts = timeouts_for(target, context.call_timeout, has_backup=self.has_backup and call.streamed)
        began, probes = time.monotonic(), breaker.begin_probe(target)
        try:
            sending = call.send(adapter, request, stream) if call.send else adapter.complete(request, stream)
            reply = await stream.run(sending, *timeouts, call.time_limit)
        except asyncio.CancelledError:
            self._finish(estimator.unreported(held, stream), "cancelled", estimated=True)
            raise
        except Exception as error:
            failure = self._as_failure(error)
            if not isinstance(failure, DeadlineExceeded):
                breaker.failed(target, began, failure, context.shared, pooled=self.pooled)
            if failure.status == 429 and failure.kind == "transient":
                throttle.refused(began)
            stream.usage = failure.usage or stream.usage
            usage = estimator.unreported(held, stream) if failure.billable else failure.usage or Usage()
            self._finish(usage, failure.kind, str(failure), estimated=failure.billable)
            raise failure from None
        finally:
            breaker.end_probe(probes)
        breaker.succeeded(target, began, context.shared)
        throttle.answered_at = time.monotonic()
        return self._accept(reply, held)

    def _announce(self, held: Reservation | None) -> None:
        """Records the start, with what the attempt is charged if it never ends."""
        # Calls that are lost together leave most of the budget for the run to go on with.
        unseen = min(max(held.output_tokens // 3, 256), 1_024) if held and not self._estimator.cap.own else 1_024
        lost = self._estimator.if_lost(held, unseen)
        self._record.started_at = time.time()
        started = replace(self._record, input_tokens=lost.input_tokens, output_tokens=lost.output_tokens)
        started.cost, started.estimated = self._context.prices.cost(self._target, lost), True
        self._context.emit(ev.CallStarted(call=started))

    def _accept(self, reply: Reply, held: Reservation | None) -> Reply | None:
        message, stream, estimator, sent = reply.message, self._stream, self._estimator, self.cap_sent
        relayed = self._call.send is not None
        outcome = reply.finish if reply.finish != "complete" else "empty" if message.empty and not relayed else "ok"
        if not stream.received and message.content:
            stream.on_text(message.content)
        stream.other_characters = max(stream.other_characters, sum(len(use.arguments) for use in message.tool_calls))
        reported = reply.usage if reply.usage and (reply.usage.input_tokens or reply.usage.output_tokens) else None
        usage = reported or estimator.unreported(held, stream, whole=True)
        estimator.learn(reply, usage, reported=reported is not None)
        # A reply that stopped well short of the cap met the server's own limit.
        reached = sent and (not reported or usage.output_tokens >= 0.9 * sent)
        too_short = outcome == "cut-off" and reached and estimator.cap.is_ours(sent)
        unusable = outcome in _UNUSABLE and not self.takes_any_reply
        kept = None if unusable or (too_short and not relayed and self._call.time_limit is None) else reply
        self._finish(usage, outcome, estimated=reported is None, reply=kept)
        if unusable:
            raise UnusableReply("transient", _UNUSABLE[outcome])
        return kept

    def _finish(
        self, usage: Usage, outcome: str, error: str | None = None, estimated: bool = False, reply: Reply | None = None
    ) -> None:
        record = self._record
        record.outcome, record.error, record.estimated = outcome, error, estimated
        record.input_tokens, record.output_tokens = usage.input_tokens, usage.output_tokens
        record.cache_read_tokens, record.cache_write_tokens = usage.cache_read_tokens, usage.cache_write_tokens
        record.reasoning_tokens = usage.reasoning_tokens
        used = usage.input_tokens or usage.output_tokens
        record.cost = self._context.prices.cost(self._target, usage) if used else 0.0
        record.seconds = time.time() - record.started_at
        if outcome != "ok":
            self._withdraw_text()
        self._context.emit(ev.CallFinished(call=record, reply=reply))

    def _emit_text(self, text: str) -> None:
        call = self._call
        self._context.emit(ev.TextDelta(key=call.key, agent=call.agent, task=call.task, text=text, final=call.final))

    def _withdraw_text(self) -> None:
        call = self._call
        if self._streams and any(self._stream.received):
            self._context.emit(ev.TextWithdrawn(key=call.key, agent=call.agent, task=call.task, final=call.final))

    def _as_failure(self, error: Exception) -> ProviderFailure:
        if not isinstance(error, ProviderFailure):
            cause = str(error) if isinstance(error, PointsmanError) else f"{type(error).__name__}: {error}"
            error = ProviderFailure("bad-request", cause)
        error.args = (self._context.redactor.redact_failure(str(error), self._target.endpoint)[:_ERROR_CHARACTERS],)
        return error
