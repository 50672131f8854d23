"""How Claude is asked to think, at Anthropic and on Bedrock alike."""

from dataclasses import replace
from typing import Any

from pointsman.core.messages import Message
from pointsman.providers.history import open_turn, pieces
from pointsman.providers.profiles import quirks_of
from pointsman.providers.settings import MIN_THINKING_BUDGET, Settings, thinking_budget

# For a model whose limit is unknown, since the protocol has no default.
DEFAULT_CAP = 8192


def thinking_fields(
    model: str, settings: Settings, cap: int, messages: list[Message]
) -> tuple[dict[str, Any], list[Message]]:
    """Takes the thinking settings out of `settings`. Gives the request's fields, and the history that suits them."""
    effort = settings.values.pop("reasoning_effort", None)
    given = settings.values.pop("thinking", None)
    thinking = settings.extra_body.pop("thinking", given)
    if not isinstance(thinking, dict):
        effort, thinking = effort or ("medium" if thinking is True else thinking), None
    fields: dict[str, Any] = {}
    quirks = quirks_of(model)
    if effort and quirks.adaptive:
        # Several of these models cannot stop thinking; the least effort is the nearest that they all accept.
        fields["output_config"] = {"effort": "low" if effort in ("none", "minimal") else effort}
        thinking = thinking or (None if effort == "none" else {"type": "adaptive"})
    elif effort and effort != "none":
        thinking = thinking or {"type": "enabled", "budget_tokens": thinking_budget(effort, cap)}
    if thinking and thinking.get("type") == "enabled":
        budget = thinking.get("budget_tokens", 0)
        budget = budget if budget < cap else thinking_budget("max", cap)
        turn = open_turn(messages)
        # A tool turn that another model opened has no thinking block, and must end without one.
        if budget < MIN_THINKING_BUDGET or (turn and pieces(turn[0])[0][0] is not None):
            return fields, [replace(message, native=None) for message in messages]
        thinking = {**thinking, "budget_tokens": budget}
    return {**fields, "thinking": thinking} if thinking else fields, messages
