"""A route's settings, split into what a protocol may translate and what it passes on untouched."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from pointsman.providers.adapter import ProviderFailure, Request
from pointsman.providers.profiles import output_limit, quirks_of, uses_reasoning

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
MIN_THINKING_BUDGET = 1024


@dataclass(slots=True)
class Settings:
    """One request's own copy. A protocol takes what it spells otherwise out of `values`."""

    values: dict[str, Any]
    extra_body: dict[str, Any]
    cap: int | None
    structured_output: str | None = None
    cap_field: str | None = None

    def drop(self, names: Iterable[str]) -> None:
        for name in names:
            self.values.pop(name, None)

    def under(self, body: dict[str, Any]) -> dict[str, Any]:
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
        min(*caps, output_limit(target) or caps[0]) if caps else None,
        given.get("structured_output"),
        given.get("max_tokens_field"),
    )
    if settings.values:
        _drop_refused(settings, request)
    return settings


def merged(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    """`over` laid on `base`. Tables that both have are joined, one level down."""
    joined = {
        name: {**base[name], **value}
        for name, value in over.items()
        if isinstance(value, Mapping) and isinstance(base.get(name), Mapping)
    }
    return {**base, **over, **joined}


def thinking_budget(effort: str, cap: int) -> int:
    """The thinking tokens for an effort, leaving a quarter of the cap for the answer."""
    return min(_THINKING_BUDGETS.get(effort, 32_000), cap * 3 // 4)


def _without_caps(value: Any) -> Any:
    """Gemini and Ollama keep their caps one level down."""
    if not isinstance(value, Mapping):
        return value
    return {name: each for name, each in value.items() if name not in (*_CAPS, "candidateCount", "candidate_count")}


def _drop_refused(settings: Settings, request: Request) -> None:
    """An agent's settings meet whichever model a rule or a fallback picks, and must not make it refuse the call."""
    quirks = quirks_of(request.target.model)
    if not quirks.sampling or (quirks.maker in ("openai", "anthropic") and uses_reasoning(request.target)):
        settings.drop((*SAMPLING, *PENALTIES))
    if quirks.maker == "openai":
        settings.drop(("top_k", "thinking") if quirks.reasoning == "never" else ("top_k", "thinking", "stop"))
    if quirks.maker == "anthropic" and "temperature" in settings.values:
        settings.drop(("top_p",))
    if quirks.maker == "openai" and quirks.reasoning == "always" and settings.values.get("reasoning_effort") == "none":
        settings.values["reasoning_effort"] = "low"
    if quirks.reasoning == "never":
        settings.drop(("reasoning_effort", "reasoning", "thinking"))
    if not request.tools:
        settings.drop(("tool_choice", "parallel_tool_calls"))
