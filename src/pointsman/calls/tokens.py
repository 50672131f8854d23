"""Cautious token counts, for reservations and for calls whose usage never arrived."""

import json
import math
import string
from dataclasses import dataclass, replace

from pointsman.calls.budget import Deployment, Ledger, OutputCap, Reservation
from pointsman.calls.call import ModelCall
from pointsman.calls.timeouts import StreamMonitor, may_be_silent
from pointsman.core.endpoints import Target
from pointsman.core.messages import Usage
from pointsman.providers.prices import PriceList
from pointsman.providers.profiles import uses_reasoning

_TEMPLATE_TOKENS = 32
_FRAMING_TOKENS = 5
# What an attempt with no cap and no usage is taken to have written unseen.
_UNSEEN_TOKENS = 1_024
# What a streaming model may have written but not sent when its connection closed.
_UNSENT_TOKENS = 128
# What a server may add to a prompt, until it has once reported what it counts.
_UNKNOWN_PROMPT_TOKENS = 512


def _byte_class(byte: int) -> int:
    if byte >= 0x80:
        return ord("-" if byte < 0xC0 else "2" if byte < 0xE0 else "3" if byte < 0xF0 else "4")
    letter = chr(byte)
    return ord("w" if letter in string.ascii_lowercase + " " else "d" if letter.isdigit() else "p")


_CLASSES = bytes(map(_byte_class, range(256)))
# Tokens a character, set above what current tokenizers need for ordinary text but under twice that: words, digits,
# other ASCII, then characters of two, three (CJK) and four bytes.
_WEIGHTS = {b"w": 0.3, b"d": 1.0, b"p": 0.6, b"2": 0.55, b"3": 1.25, b"4": 3.0}


def text_tokens(text: str) -> int:
    classes = text.encode(errors="replace").translate(_CLASSES)
    return math.ceil(sum([classes.count(name) * weight for name, weight in _WEIGHTS.items()]))


def prompt_tokens(call: ModelCall) -> int:
    """All that the call sends but its attachments."""
    parts = [call.system]
    for message in call.messages:
        parts.append(message.content)
        parts += [f"{use.id} {use.name} {use.arguments}" for use in message.tool_calls]
    parts += [f"{tool.name} {tool.description} {json.dumps(tool.parameters)}" for tool in call.tools]
    if call.output_schema:
        parts.append(json.dumps(call.output_schema))
    return text_tokens(" ".join(parts)) + template_tokens(call)


def template_tokens(call: ModelCall) -> int:
    """The part of `prompt_tokens` that allows for what a server wraps around the messages."""
    return _TEMPLATE_TOKENS + _FRAMING_TOKENS * (len(call.messages) + len(call.tools))


@dataclass(slots=True)
class UsageEstimator:
    """Estimates one call's usage on one target. `template` is the part of `prompt` that `template_tokens` gave."""

    target: Target
    known: Deployment
    cap: OutputCap
    prompt: int
    template: int

    def reservation(self, ledger: Ledger, prices: PriceList) -> Reservation:
        if (extra := self.known.hidden_tokens) is None:
            extra = unsure = _UNKNOWN_PROMPT_TOKENS if ledger.capped else 0
        else:
            # A longer prompt may only have been denser than estimated, which must not bar a small call in a later run.
            unsure = min(extra, 3 * max(self.known.hidden_at - self.prompt, 0))
        sent, written, margin = self.prompt + extra, self.cap.tokens or _UNSEEN_TOKENS, self.template + unsure
        if ledger.max_cost is None:
            return Reservation(sent, written, margin=margin)
        price = prices.of(self.target, sent)
        assert price is not None, "a cost cap with an unpriced model is refused before the run"
        return Reservation(sent, written, max(price.input, price.cache_write or 0) / 1e6, price.output / 1e6, margin)

    def unreported(self, held: Reservation, stream: StreamMonitor, *, whole: bool = False) -> Usage:
        """An upper estimate for an attempt whose usage did not arrive. Unless its reply is `whole`, more was coming."""
        received = text_tokens("".join(stream.received)) + stream.other_characters // 2
        if whole:
            output = received + (_UNSEEN_TOKENS if uses_reasoning(self.target) else 1)
        else:
            output = 2 * received + (_UNSEEN_TOKENS if may_be_silent(self.target) else _UNSENT_TOKENS)
        output = min(output, held.output_tokens) if self.cap.tokens else output
        if stream.usage and stream.usage.input_tokens:
            return replace(stream.usage, output_tokens=max(output, stream.usage.output_tokens))
        return Usage(min(held.input_tokens, self.prompt + (self.known.hidden_tokens or 0)), output)

    def learn(self, counted: int) -> None:
        """Takes the server's count of the input. A count below the known extra disproves that extra."""
        known, extra = self.known, max(counted - self.prompt + self.template, 0)
        if known.hidden_tokens is None or extra >= known.hidden_tokens or counted < known.hidden_tokens:
            known.hidden_tokens, known.hidden_at = extra, self.prompt
