"""One call's usage on one target, estimated for its reservation and for when the real usage never arrives."""

from dataclasses import replace

from pointsman.calls.budget import Ledger, Reservation
from pointsman.calls.call import CallContext, ModelCall
from pointsman.calls.deployment import Deployment
from pointsman.calls.output_cap import OutputCap
from pointsman.calls.preflight import price_needed
from pointsman.calls.timeouts import StreamMonitor, may_be_silent
from pointsman.calls.tokens import PromptSize, text_tokens
from pointsman.calls.windows import cuts_silently
from pointsman.core.endpoints import Target
from pointsman.core.messages import Reply, Usage
from pointsman.providers.profiles import tool_overhead, uses_reasoning

# What an attempt with no usage is taken to have written unseen.
_UNSEEN_TOKENS = 1_024
# What a streaming model may have written but not sent when its connection closed.
_UNSENT_TOKENS = 128
# What a server may add to a prompt, until it has once reported what it counts.
_UNKNOWN_PROMPT_TOKENS = 512


class UsageEstimator:
    def __init__(
        self, context: CallContext, call: ModelCall, target: Target, known: Deployment, prompt: PromptSize
    ) -> None:
        self.target = target
        self.known = known
        self._context = context
        self._call = call
        self._prompt = prompt
        self._overhead = tool_overhead(target) if call.tools else 0
        self.quick = prompt.quick + self._overhead
        self.cap = OutputCap(call, target, known, self.quick, capped=context.capped)
        # Whether the prompt has been counted, in place of taking one token a byte.
        self.counted = False
        # Counting a relayed request would cost more than relaying it, so that is put off for longer.
        self.ample_share = 1 / 4 if call.send else 1 / 32

    def reservation(self, ledger: Ledger, peers: int | None) -> Reservation:
        need = self._reservation(peers)
        if self.counted or ledger.room(need, self.ample_share) >= 0:
            return need
        self.counted = True
        return self._reservation(peers)

    def in_quota(self, in_budget: Reservation | None) -> Reservation:
        """What to ask of the quotas, which is no more than the run's budget gave."""
        need = self._reservation(None)
        if in_budget is None:
            return need
        spared = max(need.input_tokens - in_budget.input_tokens, 0)
        sent, margin = need.input_tokens - spared, max(need.margin - spared, 0)
        return replace(need, input_tokens=sent, output_tokens=in_budget.output_tokens, margin=margin)

    def if_lost(self, held: Reservation | None, output: int = _UNSEEN_TOKENS) -> Usage:
        """What to charge if the process dies meanwhile. `output` is for when no reply has shown how long they are."""
        sent = self._counted_prompt() if self.counted else self.quick
        if longest := self.known.longest_replies.get(self._call.phase):
            output = longest + longest // 8 + 16
        sent += self.known.hidden_tokens or 0
        if held:
            return Usage(min(sent, held.input_tokens), min(output, held.output_tokens))
        return Usage(sent, min(output, self.cap.wanted))

    def unreported(self, held: Reservation | None, stream: StreamMonitor, *, whole: bool = False) -> Usage:
        """An upper estimate for an attempt whose usage did not arrive. Unless its reply is `whole`, more was coming."""
        received = text_tokens("".join(stream.received)) + stream.other_characters // 2
        if whole:
            output = received + (_UNSEEN_TOKENS if uses_reasoning(self.target) else 1)
        else:
            silent = may_be_silent(self.target) or not self._call.streamed
            output = 2 * received + (_UNSEEN_TOKENS if silent else _UNSENT_TOKENS)
        output = min(output, held.output_tokens if held else self.cap.wanted)
        if stream.usage and stream.usage.input_tokens:
            return replace(stream.usage, output_tokens=max(output, stream.usage.output_tokens))
        sent = self._counted_prompt() + (self.known.hidden_tokens or 0)
        return Usage(min(held.input_tokens, sent) if held else sent, output)

    def learn(self, reply: Reply, usage: Usage, *, reported: bool) -> None:
        known, prompt, counted = self.known, self._prompt, usage.input_tokens
        known.saw_reply(self._call.phase, prompt.usual, usage.output_tokens, answer=not reply.message.tool_calls)
        if not (reported and counted) or prompt.attachments_sized < len(prompt.attachments):
            return
        cautious = prompt.cautious() if self.counted or cuts_silently(self.target) else None
        # Reasoning that goes back to the model is input that no message's text shows.
        carried = usage.output_tokens if reply.message.native else 0
        prompt.reported = self.target.name, counted + carried, prompt.usual, cautious
        estimate = (cautious or self.quick) + self._overhead
        extra = max(counted - estimate + prompt.template, 0)
        # A count below the known extra disproves that extra.
        if known.hidden_tokens is None or extra >= known.hidden_tokens or counted < known.hidden_tokens:
            known.hidden_tokens, known.hidden_at = extra, estimate
        if known.shortest is None or estimate <= known.shortest[0]:
            known.shortest = estimate, extra

    def _counted_prompt(self) -> int:
        """The server's count of the earlier turns stands in for ours, where it is lower."""
        tokens, reported = self._prompt.cautious(), self._prompt.reported
        if reported and reported[0] == self.target.name and reported[3]:
            return min(tokens + self._overhead, tokens - reported[3] + reported[1])
        return tokens + self._overhead

    def _reservation(self, peers: int | None) -> Reservation:
        known, cap = self.known, self.cap
        prompt = self._counted_prompt() if self.counted else self._prompt.most + self._overhead
        if (extra := known.hidden_tokens) is None:
            extra = unsure = _UNKNOWN_PROMPT_TOKENS
        else:
            # A longer prompt may only have been denser than estimated, which must not bar a small call in a later run.
            seen = (known.hidden_at, extra), known.shortest or (0, 0)
            unsure = extra - min(max(0, *(more - 3 * max(size - prompt, 0) for size, more in seen)), extra)
        sent, rates = prompt + extra, (0.0, 0.0)
        if self._context.caps_cost:
            rates = self._rates(self.target, sent)
            if asked := self._call.priced_settings:
                own = self._rates(replace(self.target, settings={**self.target.settings, **asked}), sent)
                rates = max(rates[0], own[0]), max(rates[1], own[1])
        # Once the server has counted the earlier turns, their wrapping is no longer a guess.
        margin = unsure + (0 if self._prompt.reported else self._prompt.template)
        peers = peers if cap.least == 1 else 1
        # A relayed request is changed only when money is short.
        greedy = self._call.send is not None
        return Reservation(sent, cap.wanted, *rates, margin, cap.enough, cap.least, peers, greedy)

    def _rates(self, target: Target, sent: int) -> tuple[float, float]:
        """The dearest that a token of input and of output could be, in USD."""
        if (price := self._context.prices.of(target, sent)) is None:
            raise price_needed(target.name)
        # Each protocol has its own place for a cache that is kept for an hour, but all spell it alike.
        for_hour = int("1h" in str(target.settings))
        cache_write = price.cost(Usage(1, cache_write_tokens=1, cache_write_1h_tokens=for_hour))
        return max(price.input / 1e6, cache_write), price.output / 1e6
