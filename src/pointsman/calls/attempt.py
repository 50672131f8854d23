"""One attempt on one route: its turn, its reservation, the request and the record."""

import asyncio
import time
from dataclasses import replace

from pointsman.calls.budget import Reservation
from pointsman.calls.call import CallContext, ModelCall
from pointsman.calls.concurrency import Permit
from pointsman.calls.output_cap import SMALLEST_LIMIT, OutputCap, is_about_the_cap
from pointsman.calls.timeouts import DeadlineExceeded, StreamMonitor, Timeouts, may_be_silent
from pointsman.calls.tokens import template_tokens, text_tokens
from pointsman.core import events as ev
from pointsman.core.calls import CallRecord
from pointsman.core.endpoints import Target
from pointsman.core.errors import PointsmanError
from pointsman.core.messages import Reply, Usage
from pointsman.providers.adapter import Adapter, ProviderFailure, Request
from pointsman.providers.profiles import tool_overhead, uses_reasoning

# What an attempt with no cap and no usage is taken to have written unseen.
_UNSEEN_TOKENS = 1_024
# What a streaming model may have written but not sent when its connection closed.
_UNSENT_TOKENS = 128
# What a server may add to a prompt, until it has once reported what it counts.
_UNKNOWN_PROMPT_TOKENS = 512
_ERROR_CHARACTERS = 500


class CircuitOpen(Exception):
    """The route failed for another call while this one waited its turn."""


class Attempt:
    """`record` arrives naming the call and the route, and is filled in here."""

    def __init__(
        self, context: CallContext, call: ModelCall, target: Target, record: CallRecord, cap: OutputCap
    ) -> None:
        self._context = context
        self._call = call
        self._target = target
        self.record = record
        self._cap = cap
        # What the server was sent, which is less if the budget lowered it.
        self.cap_sent: int | None = None
        self._input_tokens = 0

    async def run(self, permit: Permit, input_tokens: int, *, has_backup: bool, insist: bool) -> Reply | None:
        """The reply, or None if the default cap cut it and a larger one should be tried."""
        context, target = self._context, self._target
        try:
            line = await context.lines.to(target.endpoint, context.stand_in)
            await line.adapter.prepare(target.model)
        except Exception as error:
            failure = self._as_failure(error)
            self.record.started_at = time.time()
            self._finish(Usage(), failure.kind, None, str(failure))
            raise failure from None
        input_tokens += tool_overhead(target) if self._call.tools else 0
        self._input_tokens = input_tokens
        paced_tokens = input_tokens + (self._cap.own or 0)
        await line.enter(permit, paced_tokens)
        try:
            held = await context.budget.reserve(self._need)
            try:
                if not insist and context.health.closed(target):
                    raise CircuitOpen
                context.check()
                return await self._send(line.adapter, held, has_backup)
            finally:
                record = self.record
                context.budget.settle(held, record.input_tokens + record.output_tokens, record.cost or 0.0)
                if record.input_tokens and not record.estimated:
                    hidden, bare = context.budget.hidden_tokens, input_tokens - template_tokens(self._call)
                    hidden[target.name] = max(hidden.get(target.name, 0), record.input_tokens - bare)
        finally:
            line.leave(self.record.input_tokens + self.record.output_tokens - paced_tokens)

    @property
    def _lowered(self) -> bool:
        return self.cap_sent != self._cap.tokens

    async def _send(self, adapter: Adapter, held: Reservation, has_backup: bool) -> Reply | None:
        context, call, target, record = self._context, self._call, self._target, self.record
        cap = self.cap_sent = held.output_tokens if self._cap.tokens else None
        request = Request(target, call.system, call.messages, call.tools, call.output_schema, cap, bool(call.tools))
        patience = Timeouts.for_attempt(target, has_backup=has_backup, call_timeout=context.call_timeout)
        if call.time_limit is not None:
            patience = replace(patience, in_all=call.time_limit)
        record.started_at = time.time()
        reserved = replace(record, input_tokens=held.input_tokens, output_tokens=held.output_tokens, estimated=True)
        reserved.cost = self._cost(Usage(held.input_tokens, held.output_tokens))
        context.emit(ev.CallStarted(call=reserved))
        if context.commit:
            await context.commit()
        watch = StreamMonitor(
            self._stream if context.streams_text and call.phase not in ("coordinator", "profiler") else None
        )
        began, probes = time.monotonic(), context.health.begin(target)
        try:
            reply = await watch.over(adapter, request, patience)
        except asyncio.CancelledError:
            self._finish(self._guess(held, watch), "cancelled", watch, estimated=True)
            raise
        except Exception as error:
            failure = self._as_failure(error)
            if not isinstance(failure, DeadlineExceeded):
                context.health.failed(target, began, failure)
            usage = self._guess(held, watch, failure.usage) if failure.billable else failure.usage or Usage()
            self._finish(usage, failure.kind, watch, str(failure), estimated=failure.billable)
            if self._lowered and held.output_tokens <= SMALLEST_LIMIT and is_about_the_cap(failure):
                raise context.budget.ledger.exhaust("the smallest reply that the model allows does not fit") from None
            raise failure from None
        finally:
            context.health.end(probes)
        context.health.succeeded(target, began)
        return self._accept(reply, held, watch)

    def _accept(self, reply: Reply, held: Reservation, watch: StreamMonitor) -> Reply | None:
        message = reply.message
        outcome = reply.finish if reply.finish != "complete" else "empty" if message.empty else "ok"
        cut_by_budget = outcome == "cut-off" and self._lowered
        again = outcome == "cut-off" and self._cap.may_grow
        if not watch.received and message.content:
            watch.text(message.content)
        watch.other_characters = max(watch.other_characters, sum(len(use.arguments) for use in message.tool_calls))
        usage = reply.usage or self._guess(held, watch, whole=True)
        kept = None if cut_by_budget or again else reply
        self._finish(usage, outcome, watch, estimated=reply.usage is None, reply=kept)
        if cut_by_budget:
            raise self._context.budget.ledger.exhaust("a reply did not fit")
        return kept

    def _finish(
        self,
        usage: Usage,
        outcome: str,
        watch: StreamMonitor | None,
        error: str | None = None,
        *,
        estimated: bool = False,
        reply: Reply | None = None,
    ) -> None:
        call, record = self._call, self.record
        record.outcome, record.error, record.estimated = outcome, error, estimated
        record.input_tokens, record.output_tokens = usage.input_tokens, usage.output_tokens
        record.cache_read_tokens, record.cache_write_tokens = usage.cache_read_tokens, usage.cache_write_tokens
        record.reasoning_tokens = usage.reasoning_tokens
        record.cost = self._cost(usage) if usage.input_tokens or usage.output_tokens or reply else 0.0
        record.seconds = time.time() - record.started_at
        if outcome != "ok" and watch and watch.streamed:
            self._context.emit(ev.TextWithdrawn(key=call.key, agent=call.agent, task=call.task, final=call.final))
        self._context.emit(ev.CallFinished(call=record, reply=reply))

    def _stream(self, text: str) -> None:
        call = self._call
        self._context.emit(ev.TextDelta(key=call.key, agent=call.agent, task=call.task, text=text, final=call.final))

    def _need(self) -> Reservation:
        hidden = self._context.budget.hidden_tokens.get(self._target.name)
        unknown = _UNKNOWN_PROMPT_TOKENS if hidden is None and self._context.budget.ledger.capped else 0
        input_tokens = self._input_tokens + (hidden or 0) + unknown
        output_tokens, margin = self._cap.tokens or _UNSEEN_TOKENS, template_tokens(self._call) + unknown
        if self._context.budget.ledger.max_cost is None:
            return Reservation(input_tokens, output_tokens, margin=margin)
        price = self._context.prices.of(self._target, input_tokens)
        assert price is not None, "a cost cap with an unpriced model is refused before the run"
        dearest_input = max(price.input, price.cache_write or 0)
        return Reservation(input_tokens, output_tokens, dearest_input / 1e6, price.output / 1e6, margin)

    def _cost(self, usage: Usage) -> float | None:
        price = self._context.prices.of(self._target, usage.input_tokens)
        return price.cost(usage) if price else None

    def _guess(
        self, held: Reservation, watch: StreamMonitor, reported: Usage | None = None, *, whole: bool = False
    ) -> Usage:
        """An upper estimate for an attempt whose usage did not arrive. Unless its reply is `whole`, more was coming."""
        heard = text_tokens("".join(watch.received)) + watch.other_characters // 2
        if whole:
            output = heard + (_UNSEEN_TOKENS if uses_reasoning(self._target) else 1)
        else:
            output = 2 * heard + (_UNSEEN_TOKENS if may_be_silent(self._target) else _UNSENT_TOKENS)
        output = min(output, held.output_tokens) if self._cap.tokens else output
        if (reported := reported or watch.usage) and reported.input_tokens:
            return replace(reported, output_tokens=max(output, reported.output_tokens))
        hidden = self._context.budget.hidden_tokens.get(self._target.name, 0)
        return Usage(min(held.input_tokens, self._input_tokens + hidden), output)

    def _as_failure(self, error: Exception) -> ProviderFailure:
        if isinstance(error, ProviderFailure):
            failure = error
        else:
            cause = str(error) if isinstance(error, PointsmanError) else f"{type(error).__name__}: {error}"
            failure = ProviderFailure("bad-request", cause)
        failure.args = (self._context.redactor.redact_failure(str(failure), self._target.endpoint)[:_ERROR_CHARACTERS],)
        return failure
