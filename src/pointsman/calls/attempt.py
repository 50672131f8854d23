"""One attempt on one target: wait for its limits, reserve, send, and record the outcome."""

import asyncio
import time
from dataclasses import replace

from pointsman.calls.budget import SMALLEST_LIMIT, Reservation
from pointsman.calls.call import CallContext, ModelCall
from pointsman.calls.concurrency import Permit
from pointsman.calls.timeouts import DeadlineExceeded, StreamMonitor, timeouts_for
from pointsman.calls.tokens import UsageEstimator
from pointsman.core import events as ev
from pointsman.core.calls import CallRecord
from pointsman.core.errors import PointsmanError
from pointsman.core.messages import Reply, Usage
from pointsman.providers.adapter import Adapter, ProviderFailure, Request
from pointsman.providers.errors import refuses

_ERROR_CHARACTERS = 500


class CircuitOpen(Exception):
    """The target's circuit is open, perhaps since another call failed while this one waited."""


class Attempt:
    """`record` arrives naming the call and the target, and is filled in here."""

    def __init__(self, context: CallContext, call: ModelCall, estimator: UsageEstimator, record: CallRecord) -> None:
        self._context = context
        self._call = call
        self._estimator = estimator
        self._target = estimator.target
        self._record = record
        self._streams = context.streams_text and call.phase not in ("coordinator", "profiler")
        self._stream = StreamMonitor(self._emit_text if self._streams else None, self._withdraw_text)
        # The output cap that the server was sent, which is less than the call's if the budget lowered it.
        self.cap_sent: int | None = None

    async def run(self, permit: Permit, *, has_backup: bool, force: bool) -> Reply | None:
        """The reply, or None if the default cap cut it and a larger one should be tried."""
        context, target, record, estimator = self._context, self._target, self._record, self._estimator
        try:
            adapter, limiter = await context.adapters.get(target.endpoint, context.stand_in)
            await adapter.prepare(target.model)
        except Exception as error:
            failure = self._as_failure(error)
            record.started_at = time.time()
            self._finish(Usage(), failure.kind, str(failure))
            raise failure from None
        expected = estimator.prompt + (estimator.cap.own or 0)
        await limiter.acquire(permit, expected)
        try:
            held = await context.budget.reserve(lambda: estimator.reservation(context.budget.ledger, context.prices))
            try:
                if not force and context.breaker.open_reason(target):
                    raise CircuitOpen
                context.check()
                return await self._send(adapter, held, has_backup)
            finally:
                context.budget.settle(held, record.input_tokens + record.output_tokens, record.cost or 0.0)
        finally:
            limiter.release(record.input_tokens + record.output_tokens - expected)

    async def _send(self, adapter: Adapter, held: Reservation, has_backup: bool) -> Reply | None:
        context, call, target, stream = self._context, self._call, self._target, self._stream
        cap = self.cap_sent = held.output_tokens if self._estimator.cap.tokens else None
        lowered = cap != self._estimator.cap.tokens
        cache, planning = bool(call.tools), call.phase == "coordinator"
        request = Request(target, call.system, call.messages, call.tools, call.output_schema, cap, cache, planning)
        self._record.started_at = time.time()
        reserved = replace(self._record, input_tokens=held.input_tokens, output_tokens=held.output_tokens)
        reserved.cost, reserved.estimated = self._cost(Usage(held.input_tokens, held.output_tokens)), True
        context.emit(ev.CallStarted(call=reserved))
        if context.commit:
            await context.commit()
        first_byte, idle = timeouts_for(target, context.call_timeout, has_backup=has_backup)
        began, probes = time.monotonic(), context.breaker.begin_probe(target)
        try:
            sending = call.send(adapter, request, stream) if call.send else adapter.complete(request, stream)
            reply = await stream.run(sending, first_byte, idle, call.time_limit)
        except asyncio.CancelledError:
            self._finish(self._estimator.unreported(held, stream), "cancelled", estimated=True)
            raise
        except Exception as error:
            failure = self._as_failure(error)
            if not isinstance(failure, DeadlineExceeded):
                context.breaker.failed(target, began, failure)
            stream.usage = failure.usage or stream.usage
            usage = self._estimator.unreported(held, stream) if failure.billable else failure.usage or Usage()
            self._finish(usage, failure.kind, str(failure), estimated=failure.billable)
            if lowered and held.output_tokens <= SMALLEST_LIMIT and refuses(failure, "output-cap"):
                raise context.budget.ledger.exhaust("the smallest reply that the model allows does not fit") from None
            raise failure from None
        finally:
            context.breaker.end_probe(probes)
        context.breaker.succeeded(target, began)
        return self._accept(reply, held, lowered)

    def _accept(self, reply: Reply, held: Reservation, cap_lowered: bool) -> Reply | None:
        message, stream = reply.message, self._stream
        outcome = reply.finish if reply.finish != "complete" else "empty" if message.empty else "ok"
        if not stream.received and message.content:
            stream.on_text(message.content)
        stream.other_characters = max(stream.other_characters, sum(len(use.arguments) for use in message.tool_calls))
        usage = reply.usage or self._estimator.unreported(held, stream, whole=True)
        kept = None if outcome == "cut-off" and (cap_lowered or self._estimator.cap.may_grow) else reply
        self._finish(usage, outcome, estimated=reply.usage is None, reply=kept)
        if cap_lowered and not kept:
            raise self._context.budget.ledger.exhaust("a reply did not fit")
        return kept

    def _finish(
        self, usage: Usage, outcome: str, error: str | None = None, estimated: bool = False, reply: Reply | None = None
    ) -> None:
        record = self._record
        record.outcome, record.error, record.estimated = outcome, error, estimated
        record.input_tokens, record.output_tokens = usage.input_tokens, usage.output_tokens
        record.cache_read_tokens, record.cache_write_tokens = usage.cache_read_tokens, usage.cache_write_tokens
        record.reasoning_tokens = usage.reasoning_tokens
        record.cost = self._cost(usage) if usage.input_tokens or usage.output_tokens or reply else 0.0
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

    def _cost(self, usage: Usage) -> float | None:
        return self._context.prices.cost(self._target, usage)

    def _as_failure(self, error: Exception) -> ProviderFailure:
        if not isinstance(error, ProviderFailure):
            cause = str(error) if isinstance(error, PointsmanError) else f"{type(error).__name__}: {error}"
            error = ProviderFailure("bad-request", cause)
        error.args = (self._context.redactor.redact_failure(str(error), self._target.endpoint)[:_ERROR_CHARACTERS],)
        return error
