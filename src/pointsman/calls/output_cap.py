"""A call's output cap: the user's own or, under a budget or quota, one that is chosen so as not to fail the call."""

import re

from pointsman.calls.budget import LONG_REPLY
from pointsman.calls.call import ModelCall
from pointsman.calls.deployment import Deployment
from pointsman.calls.windows import cuts_silently, known_window
from pointsman.core.endpoints import Target
from pointsman.providers.adapter import ProviderFailure
from pointsman.providers.errors import refuses
from pointsman.providers.profiles import profile_of

# No model's output limit is lower, and no model's minimum is higher.
_SMALLEST_LIMIT = 1_024
# What a model with no known limit or window is taken to stop at by itself.
_UNKNOWN_LIMIT = 262_144
# Servers refuse a cap that is far above their own, so a first try names no more than this.
_LARGEST_NAMED = 65_536
# A cap that providers who count it against a rate limit accept.
_MODEST = 8_192


class OutputCap:
    """`wanted` is the output to reserve if there is room, and `least` the output without which a try is pointless."""

    def __init__(self, call: ModelCall, target: Target, known: Deployment, prompt: int, *, capped: bool) -> None:
        self.own = own = call.max_output_tokens or target.max_output_tokens
        self.least = 1
        self._call = call
        self._known = known
        self._prompt = prompt
        self._capped = capped
        limit = profile_of(target.model).output_limit if capped else None
        window = known_window(target, known) if capped and not own else None
        # With this much reserved, the request can go as it would with no cap.
        self.wanted = min(own, limit or own) if own else limit or _UNKNOWN_LIMIT
        if window and not (own or cuts_silently(target)):
            self.wanted = min(self.wanted, window)
        # The largest cap that the server is expected to take.
        self._accepted = max(window - prompt, _SMALLEST_LIMIT) if window else self.wanted
        # A cap that was refused beside a longer prompt may fit beside this one.
        if known.accepted_cap and not own and prompt + _SMALLEST_LIMIT // 4 >= known.accepted_at:
            self._accepted = min(self._accepted, known.accepted_cap)

    @property
    def enough(self) -> int:
        """The output with which the call should start rather than wait."""
        call, own = self._call, self.own
        if own and (call.send or call.time_limit):
            return self.wanted
        if self.least > 1:
            return max(8 * self.least, 2 * _SMALLEST_LIMIT)
        if call.phase not in self._known.answered:
            return LONG_REPLY
        usual = 2 * self._known.longest_replies[call.phase] + 64
        # A relayed reply that is cut cannot be asked for again.
        return max(usual, LONG_REPLY) if call.send else usual

    def to_send(self, held: int) -> int | None:
        if not self._capped or held >= self.wanted:
            return self.own
        return held if self.own else min(held, self._accepted, held if self.least > 1 else _LARGEST_NAMED)

    def is_ours(self, sent: int | None) -> bool:
        """Whether money, not the user or the server, set the cap that was sent."""
        return sent is not None and sent != self.own and sent < self._accepted

    def grow(self, sent: int) -> None:
        self.least = sent + 1

    def adapt(self, failure: ProviderFailure, sent: int | None) -> bool:
        """Whether the server refused our cap, and another is worth a try. A refusal costs nothing."""
        if sent is None or sent == self.own:
            return False
        if refuses(failure, "output-cap"):
            if sent <= _SMALLEST_LIMIT or self.own:
                grows = self.is_ours(sent)
                self.grow(sent)
                return grows
            # A refusal of the cap alone often names the limit. An overflow names the window.
            words = "" if failure.kind == "overflow" else str(failure).replace(",", "")
            named = map(int, re.findall(r"\b\d{4,6}\b", words))
            half = min(1 << ((sent - 1).bit_length() - 1), 2 * _MODEST if self.least == 1 else sent)
            smaller = max((number for number in named if _SMALLEST_LIMIT <= number < sent), default=half)
        elif failure.kind == "unavailable" and failure.status in (413, 429) and sent > _MODEST and not self.own:
            smaller = _MODEST
        else:
            return False
        self._accepted = self._known.accepted_cap = smaller
        self._known.accepted_at = self._prompt
        return True
