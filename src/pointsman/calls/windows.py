"""Whether a prompt fits a model's context window, and how far it would have to shrink."""

from pointsman.calls.call import ModelCall
from pointsman.calls.deployment import Deployment
from pointsman.calls.tokens import PromptSize
from pointsman.core.endpoints import Target
from pointsman.providers.adapter import ProviderFailure
from pointsman.providers.errors import refuses
from pointsman.providers.listings import context_window
from pointsman.providers.profiles import tool_overhead
from pointsman.providers.servers import server_profile

# No published window is smaller, so a shorter prompt needs no look-up, and its overflow has another cause.
_SMALLEST_WINDOW = 1_024
_ROOM_FOR_REPLY = 1_024
# After an overflow that cannot be explained, this much of the prompt is taken to fit.
_SHRINK = 0.75


def known_window(target: Target, known: Deployment) -> int | None:
    given = target.context_window
    if given and known.named_window:
        return min(given, known.named_window)
    return known.named_window or context_window(target)


def cuts_silently(target: Target) -> bool:
    return server_profile(target.endpoint.provider).truncates_input


class Overflow(ProviderFailure):
    """A prompt that was not sent, since it does not fit. `share` is how much of it would."""

    def __init__(self, size: int, window: int, share: float) -> None:
        cause = f"the prompt of about {size:,} tokens and a reply do not fit its context window of {window:,}"
        super().__init__("overflow", cause, context_window=window)
        self.share = share


def check_window(call: ModelCall, prompt: PromptSize, target: Target, known: Deployment) -> Overflow | None:
    """A server that refuses what is too long may judge a close case. One that cuts it is given no chance."""
    if call.prompt_estimate is not None:
        return None
    if prompt.most < _SMALLEST_WINDOW and not (target.context_window or known.named_window):
        return None
    window, overflowed_at = known_window(target, known), known.overflowed_at
    shortenable = len(call.messages) > 1
    if overflowed_at and shortenable and prompt.usual >= overflowed_at:
        return Overflow(prompt.usual, overflowed_at, _SHRINK * overflowed_at / prompt.usual)
    if window is None:
        return None
    reply = min(call.max_output_tokens or target.max_output_tokens or _ROOM_FOR_REPLY, window // 8)
    usable = window - reply - (tool_overhead(target) if call.tools else 0)
    if prompt.most <= usable:
        return None
    reported = prompt.reported if prompt.reported and prompt.reported[0] == target.name else None
    if cuts_silently(target):
        size = limit_size = prompt.cautious()
        if reported and reported[3]:
            # Such a server may leave cached tokens out of its count.
            size = limit_size = max(size + reported[1] - reported[3], prompt.usual)
    else:
        size = limit_size = prompt.usual + (reported[1] - reported[2] if reported else 0)
        if not shortenable:
            # Nothing can be done about a refusal, so the prompt has the benefit of the doubt.
            limit_size = size - reply if target.context_window else size // 2
    return Overflow(size, window, max(usable, 1) / max(size, 1)) if limit_size > usable else None


def learn_window(failure: ProviderFailure, prompt: PromptSize, known: Deployment) -> None:
    if failure.context_window:
        known.named_window = failure.context_window
    elif prompt.usual >= _SMALLEST_WINDOW and not prompt.attachments and not refuses(failure, "output-cap"):
        known.saw_overflow(prompt.usual)


def usable_window(overflows: list[ProviderFailure], prompt: PromptSize) -> int:
    """The largest prompt that one of the routes would take, as `prompt_tokens` counts."""

    def share(failure: ProviderFailure) -> float:
        if isinstance(failure, Overflow):
            return failure.share
        return min((failure.context_window or prompt.usual) / prompt.usual, _SHRINK)

    return int((prompt.cautious() - prompt.attachment_tokens) * min(max(map(share, overflows)), 0.99))
