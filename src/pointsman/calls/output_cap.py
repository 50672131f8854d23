"""The output cap of a call. Under a budget there must be one, and Pointsman's own choice must not cost the call."""

import math
import re

from pointsman.core.endpoints import Target
from pointsman.providers.adapter import ProviderFailure
from pointsman.providers.profiles import output_limit

# Small enough that calls still run side by side.
DEFAULT = 8_192
# For a second try on a model whose limit is unknown.
_GENEROUS = 65_536
# No model's limit is lower, and no model's minimum is higher.
SMALLEST_LIMIT = 1_024
_ABOUT_THE_CAP = re.compile(r"max_?(completion_?|output_?|new_?)?tokens|in the completion|output tokens", re.IGNORECASE)


def is_about_the_cap(failure: ProviderFailure) -> bool:
    return failure.kind in ("bad-request", "overflow") and bool(_ABOUT_THE_CAP.search(str(failure)))


class OutputCap:
    """`own` is the user's cap. `accepted` remembers, by target, a smaller one that a server has insisted on."""

    def __init__(self, target: Target, own: int | None, accepted: dict[str, int], *, budgeted: bool) -> None:
        self.own = own
        self._name = target.name
        self._accepted = accepted
        self._limit = output_limit(target)
        self._ours = own is None and budgeted
        self._grown = False
        self.tokens = int(min(accepted.get(target.name, DEFAULT), self._limit or math.inf)) if self._ours else own

    @property
    def may_grow(self) -> bool:
        return self._ours and not self._grown and self.tokens == DEFAULT and self._limit != DEFAULT

    def grow(self) -> None:
        self.tokens, self._grown = self._limit or _GENEROUS, True

    def shrink(self, failure: ProviderFailure, sent: int | None) -> bool:
        """Whether the server refused our cap, and a smaller one is worth a try. A refusal costs nothing."""
        if not (self._ours and sent and is_about_the_cap(failure)):
            return False
        smaller = 1 << ((sent - 1).bit_length() - 1) if sent > 1 else 0
        if smaller < (2 * DEFAULT if self._grown else SMALLEST_LIMIT):
            return False
        self.tokens = smaller
        if not self._grown:
            self._accepted[self._name] = smaller
        return True
