"""A route's settings, split into what a protocol may translate and what it passes on untouched."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from pointsman.core.messages import Message
from pointsman.providers.adapter import ProviderFailure, Request
from pointsman.providers.history import open_turn, parts_of
from pointsman.providers.profiles import effort_for, profile_of, uses_reasoning

SAMPLING = ("temperature", "top_p", "top_k")
PENALTIES = ("presence_penalty", "frequency_penalty", "logit_bias", "logprobs", "top_logprobs")
_CAPS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "maxOutputTokens", "n_predict", "num_predict")
# These would change what is asked, or what it may cost, behind the budget's back.
_RESERVED = frozenset(
    {*_CAPS, "model", "models", "messages", "input", "contents", "system", "instructions", "tools"}
    | {"stream", "stream_options", "n", "best_of", "candidate_count", "background", "previous_response_id"}
)
_OWN = ("extra_body", "structured_output", "max_tokens_field")
_STRUCTURED_OUTPUT = ("schema", "json", "prompt")
_THINKING_BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192, "high": 16_384}
_MIN_THINKING_BUDGET = 1024
# For a Claude whose limit is unknown, since the protocol has no default.
_CLAUDE_CAP = 8192


@dataclass(slots=True)
class Settings:
    """One request's own copy. A protocol takes what it spells otherwise out of `values`."""

    values: dict[str, Any]
    extra_body: dict[str, Any]
    cap: int | None
    structured_output: str | None = None
    cap_field: str | None = None
    # The names of what the server has refused; see `refusals`.
    refused: Collection[str] = ()

    def drop(self, names: Iterable[str]) -> None:
        for name in names:
            self.values.pop(name, None)

    def merge_into(self, body: dict[str, Any]) -> dict[str, Any]:
        """`body`, with the remaining settings wherever it leaves room for them."""
        return merged(merged(self.values, self.extra_body), body) if self.values or self.extra_body else body


def settings_of(request: Request) -> Settings:
    target = request.target
    given = target.settings
    extra = given.get("extra_body") or {}
    if not isinstance(extra, Mapping):
        raise ProviderFailure("bad-request", "the setting extra_body must be a table of fields")
    if "extra_headers" in given:
        # Settings follow a call to its fallbacks, and a header may be a secret.
        raise ProviderFailure("bad-request", "extra_headers is not a setting; give the endpoint `headers` instead")
    if given.get("structured_output", "schema") not in _STRUCTURED_OUTPUT:
        raise ProviderFailure("bad-request", 'the setting structured_output must be "schema", "json" or "prompt"')
    if given.get("max_tokens_field", "max_tokens") not in _CAPS[:2]:
        raise ProviderFailure("bad-request", f'the setting max_tokens_field must be "{_CAPS[0]}" or "{_CAPS[1]}"')
    asked = (source.get(name) for source in (given, extra) if source for name in _CAPS)
    caps = [cap for cap in (request.max_output_tokens, *asked) if isinstance(cap, int) and cap > 0]
    settings = Settings(
        {name: value for name, value in given.items() if name not in _RESERVED and name not in _OWN},
        {name: _without_caps(value) for name, value in extra.items() if name not in _RESERVED},
        min(*caps, profile_of(target.model).output_limit or caps[0]) if caps else None,
        given.get("structured_output"),
        given.get("max_tokens_field"),
    )
    if settings.values:
        _drop_refused(settings, request)
    return settings


def in_camel_case(settings: Settings, model: str, prefix: str) -> dict[str, Any]:
    """The values as Gemini and Converse name them, less a `prefix` pattern. `stop` and `thinking` are respelt too."""
    given = {_camel_case(re.sub(f"^{prefix}_", "", name)): value for name, value in settings.values.items()}
    if stop := given.get("stop") or given.get("stopSequences"):
        given["stopSequences"] = [stop] if isinstance(stop, str) else stop
    if (thinking := given.get("thinking")) is False or isinstance(thinking, str):
        given["reasoningEffort"] = effort_for(model, thinking or "none")
    return given


def _camel_case(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(map(str.capitalize, rest))


def merged(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    """`over` laid on `base`. Tables that both have are joined, one level down."""
    joined = {
        name: {**base[name], **value}
        for name, value in over.items()
        if isinstance(value, Mapping) and isinstance(base.get(name), Mapping)
    }
    return {**base, **over, **joined}


def _thinking_budget(effort: str, cap: int) -> int:
    """The thinking tokens for an effort, leaving a quarter of the cap for the answer."""
    return min(_THINKING_BUDGETS.get(effort, 32_000), cap * 3 // 4)


def _without_caps(value: Any) -> Any:
    """Gemini and Ollama keep their caps one level down."""
    if not isinstance(value, Mapping):
        return value
    return {name: each for name, each in value.items() if name not in (*_CAPS, "candidateCount", "candidate_count")}


def _drop_refused(settings: Settings, request: Request) -> None:
    """An agent's settings meet whichever model a rule or a fallback picks, and must not make it refuse the call."""
    profile = profile_of(request.target.model)
    if not profile.sampling or (profile.maker in ("openai", "anthropic") and uses_reasoning(request.target)):
        settings.drop((*SAMPLING, *PENALTIES))
    if profile.maker == "openai":
        settings.drop(("top_k", "thinking") if profile.reasoning == "never" else ("top_k", "thinking", "stop"))
    if profile.maker == "anthropic" and "temperature" in settings.values:
        settings.drop(("top_p",))
    if isinstance(asked := settings.values.pop("reasoning_effort", None), str):
        asked = effort_for(request.target.model, asked)
    if asked is not None:
        settings.values["reasoning_effort"] = asked
    if profile.reasoning == "never":
        settings.drop(("reasoning_effort", "reasoning", "thinking"))
    if not request.tools:
        settings.drop(("tool_choice", "parallel_tool_calls"))


def claude_thinking(model: str, settings: Settings, messages: list[Message]) -> tuple[dict[str, Any], list[Message]]:
    """The fields that ask Claude to think, at Anthropic or on Bedrock, and the history that suits them.

    It takes the thinking settings out of `settings`, and gives those the output cap that Claude requires.
    """
    profile = profile_of(model)
    cap = settings.cap = settings.cap or profile.output_limit or _CLAUDE_CAP
    effort = settings.values.pop("reasoning_effort", None)
    given = settings.values.pop("thinking", None)
    thinking = settings.extra_body.pop("thinking", given)
    if not isinstance(thinking, dict):
        effort, thinking = effort or ("medium" if thinking is True else thinking), None
    fields: dict[str, Any] = {}
    if effort and profile.adaptive:
        # Several of these models cannot stop thinking; the least effort is the nearest that they all accept.
        fields["output_config"] = {"effort": "low" if effort in ("none", "minimal") else effort}
        thinking = thinking or (None if effort == "none" else {"type": "adaptive"})
    elif effort and effort != "none":
        thinking = thinking or {"type": "enabled", "budget_tokens": _thinking_budget(effort, cap)}
    if thinking and thinking.get("type") == "enabled":
        budget = thinking.get("budget_tokens", 0)
        budget = budget if budget < cap else _thinking_budget("max", cap)
        turn = open_turn(messages)
        # A tool turn that another model opened has no thinking block, and must end without one.
        if budget < _MIN_THINKING_BUDGET or (turn and parts_of(turn[0])[0][0] is not None):
            return fields, [replace(message, native=None) for message in messages]
        thinking = {**thinking, "budget_tokens": budget}
    return {**fields, "thinking": thinking} if thinking else fields, messages
