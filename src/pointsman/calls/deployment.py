"""What calls have shown about one model at one endpoint."""

import time
from dataclasses import dataclass, field

from pointsman.calls.rate_limits import EndpointLimits, Throttle
from pointsman.core.endpoints import Endpoint, Target

# An overflow that names no window is weak evidence, since the prompt may only have been dense.
_OVERFLOW_MEMORY = 600.0
# The share of the longest reply that is still remembered after a shorter one.
_FADING = 0.8


@dataclass(slots=True)
class Deployment:
    """A fact that depends on the prompt has the size of the one that showed it."""

    limits: EndpointLimits
    throttle: Throttle = field(default_factory=Throttle)
    # When a pool last chose it.
    picked_at: float = 0.0
    # The most that it has counted beyond an estimate, as a server that adds a prompt of its own does.
    hidden_tokens: int | None = None
    hidden_at: int = 0
    # The size of the shortest prompt that it has counted, and what it counted beyond that.
    shortest: tuple[int, int] | None = None
    # Set when it refuses an output cap as too large.
    accepted_cap: int | None = None
    accepted_at: int = 0
    # The context window that an overflow named.
    named_window: int | None = None
    # The longest recent reply, in tokens, by phase.
    longest_replies: dict[str, int] = field(default_factory=dict)
    # The phases in which it has given an answer. Its tool calls do not show how long those are.
    answered: set[str] = field(default_factory=set)
    _overflowed: tuple[int, float] | None = None

    @property
    def overflowed_at(self) -> int | None:
        """The size of the last prompt that overflowed an unnamed window."""
        return self._overflowed[0] if self._overflowed and time.monotonic() < self._overflowed[1] else None

    def saw_overflow(self, size: int) -> None:
        self._overflowed = size, time.monotonic() + _OVERFLOW_MEMORY

    def saw_reply(self, phase: str, size: int, output_tokens: int, *, answer: bool) -> None:
        self.longest_replies[phase] = max(output_tokens, int(self.longest_replies.get(phase, 0) * _FADING), 1)
        if answer:
            self.answered.add(phase)
        if self._overflowed and size >= self._overflowed[0]:
            self._overflowed = None


class Deployments:
    """All that a client has met. A stand-in's are kept apart from those that it stands for."""

    def __init__(self) -> None:
        self._known: dict[object, Deployment] = {}
        self._limits: dict[Endpoint, EndpointLimits] = {}

    def of(self, target: Target, stand_in: object) -> Deployment:
        if (known := self._known.get(key := (target.endpoint, target.model, stand_in))) is None:
            limits = self._limits.setdefault(target.endpoint, EndpointLimits(target.endpoint))
            known = self._known.setdefault(key, Deployment(limits))
        return known
