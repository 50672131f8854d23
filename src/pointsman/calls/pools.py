"""Which member of a pool takes a call, and where each conversation's prompt cache is warm."""

import random
import threading
import time
from collections import OrderedDict
from collections.abc import Hashable, Iterator, Sequence

from pointsman.calls.call import CallContext, ModelCall
from pointsman.core.endpoints import Target
from pointsman.core.messages import Message

# How long providers keep a cached prompt by default.
_WARM_SECONDS = 300.0
_REMEMBERED = 20_000


def next_member(context: CallContext, members: Sequence[Target], last: str | None, tokens: int) -> Target:
    """Members whose circuit is open come first, so that the record shows them as passed over."""
    for member in members:
        if member.name == last and not context.breaker.open_reason(member):
            return member
    for member in members:
        if context.breaker.open_reason(member):
            return member

    def burden(member: Target) -> tuple[float, int, float, float]:
        known = context.deployment(member)
        wait = max(known.limits.expected_wait(tokens), len(known.limits.waiting) / known.throttle.rate)
        # By chance at first, or every short-lived process would pick the same one.
        return wait, len(known.limits.calls), known.picked_at, random.random()

    best = min(members, key=burden)
    context.deployment(best).picked_at = time.perf_counter()
    return best


class Affinity:
    """The target that last answered each recent conversation."""

    def __init__(self) -> None:
        self._answered: OrderedDict[Hashable, tuple[str, float]] = OrderedDict()
        self._lock = threading.Lock()

    def recall(self, call: ModelCall) -> tuple[str | None, bool]:
        """The target's name, and whether its cache is still warm."""
        if not call.opens_conversation:
            position = next((at for at in reversed(range(len(call.messages))) if _is_reply(call.messages[at])), None)
            for key in _keys(call, position, None if position is None else call.messages[position]):
                if found := self._answered.get(key):
                    return found[0], time.monotonic() < found[1] + _WARM_SECONDS
        return None, False

    def remember(self, call: ModelCall, target: Target, reply: Message) -> None:
        with self._lock:
            for key in _keys(call, len(call.messages), reply):
                self._answered[key] = target.name, time.monotonic()
                self._answered.move_to_end(key)
            while len(self._answered) > _REMEMBERED:
                self._answered.popitem(last=False)


def _is_reply(message: Message) -> bool:
    return message.role == "assistant"


def _keys(call: ModelCall, position: int | None, reply: Message | None) -> Iterator[Hashable]:
    """A chat's next turn is another run, and is known by its history: how it began, and its last reply."""
    route = call.route.rule if call.route.candidates else call.route.targets[0].name
    if call.conversation:
        yield route, call.conversation
    if reply and position:
        yield route, position, hash(call.messages[0].content), hash(reply.content)
