"""What each model accepts, as data."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Literal

from pointsman.core.endpoints import Target


@dataclass(frozen=True, slots=True)
class ModelProfile:
    maker: Literal["openai", "anthropic", "google", "deepseek", "mistral", "moonshot"] | None = None
    # "asked": only when a setting turns it on.
    reasoning: Literal["never", "asked", "default", "always"] = "asked"
    # The most output tokens that it accepts, where that is known.
    output_limit: int | None = None
    tool_overhead: int = 0
    sampling: bool = True
    schema: bool = True
    # The model chooses how long to think, and takes an effort instead of a token budget.
    adaptive: bool = False
    images: bool = True
    # The reasoning efforts that it accepts, where they are known.
    efforts: tuple[str, ...] = ()
    # Chat Completions refuses its tools while it reasons.
    tools_need_responses: bool = False
    # Its chat template opens a block of reasoning, so a server that does not parse it sends only the closing tag.
    template_opens_reasoning: bool = False
    # Its chat template shows the model an earlier call only if that is in the turn's text.
    template_drops_calls: bool = False


EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
# Not an effort of any provider's: as little as the model allows, and nothing if it is not known to reason.
LEAST_EFFORT = "least"


def _efforts(lowest: str, highest: str, without: str = "") -> tuple[str, ...]:
    return tuple(each for each in EFFORTS[EFFORTS.index(lowest) : EFFORTS.index(highest) + 1] if each != without)


_GPT = ModelProfile("openai", "never", tool_overhead=30)
_GPT_REASONING = replace(_GPT, reasoning="always", output_limit=128_000)
_GPT_6 = replace(_GPT_REASONING, efforts=_efforts("low", "max"), tools_need_responses=True)
_GPT_OPTIONAL = replace(_GPT_REASONING, reasoning="default", efforts=_efforts("none", "xhigh", "minimal"))
_GEMINI = ModelProfile("google", "always", 65_536, efforts=_efforts("low", "high"))
_CLAUDE_OLD = ModelProfile("anthropic", tool_overhead=350, schema=False)
_CLAUDE = replace(_CLAUDE_OLD, output_limit=64_000, tool_overhead=500, schema=True)
_CLAUDE_NEW = replace(_CLAUDE, output_limit=128_000, tool_overhead=800, sampling=False, adaptive=True)
_THINKS = ModelProfile(None, "default")
_DEEPSEEK = ModelProfile("deepseek", "default", tool_overhead=250)

# The first pattern that matches the start of a model's own name wins.
_MODELS = (
    (r"gpt-oss", ModelProfile(reasoning="always", tool_overhead=100, images=False, efforts=_efforts("low", "high"))),
    (r"gpt-3\.?5", replace(_GPT, output_limit=4096, schema=False, images=False)),
    (r"gpt-4o-2024-05-13|gpt-4-turbo", replace(_GPT, output_limit=4096, schema=False)),
    (r"(chat)?gpt-4o|gpt-5-chat", replace(_GPT, output_limit=16_384)),
    (r"gpt-4\.1", replace(_GPT, output_limit=32_768)),
    (r"gpt-4($|-)", replace(_GPT, output_limit=4096, schema=False, images=False)),
    (r"gpt-5\.\d-chat", replace(_GPT_REASONING, output_limit=16_384, efforts=("medium",))),
    (r"gpt-5-pro", replace(_GPT_REASONING, efforts=("high",))),
    (r"gpt-5\.\d-pro", replace(_GPT_REASONING, efforts=_efforts("medium", "xhigh"))),
    (r"gpt-5(\.[12])?-codex", replace(_GPT_REASONING, efforts=_efforts("low", "xhigh"))),
    (r"gpt-5\.1($|-)", replace(_GPT_OPTIONAL, reasoning="asked", efforts=_efforts("none", "high", "minimal"))),
    (r"gpt-5\.[2-4]($|-)", replace(_GPT_OPTIONAL, reasoning="asked")),
    (r"gpt-5\.5", _GPT_OPTIONAL),
    (
        r"gpt-5\.6|gpt-6-(sol|luna)|gpt-6\.1-terra",
        replace(_GPT_6, reasoning="default", efforts=_efforts("none", "max", "minimal")),
    ),
    (r"gpt-5($|-)", replace(_GPT_REASONING, efforts=_efforts("minimal", "high"))),
    (r"gpt-[5-9]", _GPT_6),
    (r"o[134]($|-)", replace(_GPT_REASONING, output_limit=100_000, efforts=_efforts("low", "high"))),
    (r"claude-3-7", replace(_CLAUDE_OLD, output_limit=64_000)),
    (r"claude-3-5", replace(_CLAUDE_OLD, reasoning="never", output_limit=8192)),
    (r"claude-3", replace(_CLAUDE_OLD, reasoning="never", output_limit=4096, tool_overhead=530)),
    (r"claude-\w+-4-5", _CLAUDE),
    (
        r"claude-\w+-4-6",
        replace(_CLAUDE, output_limit=128_000, adaptive=True, efforts=_efforts("none", "max", "xhigh")),
    ),
    (r"claude-\w+-4-[7-9]", _CLAUDE_NEW),
    (r"claude-opus-4-1", replace(_CLAUDE, output_limit=32_000)),
    (r"claude-(opus|sonnet)-4", replace(_CLAUDE_OLD, output_limit=32_000)),
    (r"claude-\w+-([5-9]|preview)", replace(_CLAUDE_NEW, reasoning="always")),
    (r"claude", replace(_CLAUDE, output_limit=None)),
    (r"gemini-(1|2\.0)", ModelProfile("google", "never", 8192)),
    (r"gemini-2\.5-flash-lite", replace(_GEMINI, reasoning="asked", efforts=_efforts("none", "high"))),
    (r"gemini-2\.5-flash", replace(_GEMINI, reasoning="default", efforts=_efforts("none", "high"))),
    (r"gemini-2\.5|gemini-3(\.[1-6])?-flash", replace(_GEMINI, efforts=_efforts("minimal", "high"))),
    (r"gemini-3-pro", replace(_GEMINI, efforts=("low", "high"))),
    (r"gemini", _GEMINI),
    (r"deepseek-r1", replace(_DEEPSEEK, template_opens_reasoning=True, images=False)),
    (r"deepseek-chat", replace(_DEEPSEEK, reasoning="asked")),
    (r"deepseek", _DEEPSEEK),
    (r"magistral", ModelProfile("mistral", "default")),
    (r"(mi[sx]|mini|code|dev|pix)s?tral", ModelProfile("mistral")),
    (r"kimi.*thinking|kimi-k(2\.[5-9]|[3-9])", ModelProfile("moonshot", "default")),
    (r"smollm3", replace(_THINKS, template_drops_calls=True)),
    (r"kimi|moonshot", ModelProfile("moonshot")),
    (r"grok-(4\.[5-9]|[5-9])", replace(_THINKS, efforts=_efforts("low", "high"))),
    (r"qwq|(qwen|olmo).*think|minimax-m[2-9]", replace(_THINKS, template_opens_reasoning=True)),
    (r"qwen-?3(?!.*(instruct|coder))|grok-[4-9]|glm-(4\.[5-9]|[5-9])|.*(thinking|reason)", _THINKS),
)
_UNKNOWN = ModelProfile()
# A gateway's "vendor/" and Bedrock's "region.vendor.".
_SELLER_PREFIX = re.compile(r"^(.*/)?([a-z-]+\.)*")


@lru_cache(maxsize=1024)
def profile_of(model: str) -> ModelProfile:
    name = _SELLER_PREFIX.sub("", model.lower())
    if name.startswith("claude"):
        name = name.replace(".", "-")
    return next((profile for pattern, profile in _MODELS if re.match(pattern, name)), _UNKNOWN)


def uses_reasoning(target: Target) -> bool:
    """Whether the model may think, in silence, before it answers."""
    reasoning = profile_of(target.model).reasoning
    if reasoning in ("never", "always"):
        return reasoning == "always"
    extra = target.settings.get("extra_body")
    asked = _asks_for_reasoning({**target.settings, **extra} if isinstance(extra, Mapping) else target.settings)
    return reasoning == "default" if asked is None else asked


def effort_for(model: str, effort: str) -> str | None:
    """The nearest effort that the model accepts, a lower one first, or None if it should be sent none."""
    profile = profile_of(model)
    if profile.reasoning == "never" or (effort == LEAST_EFFORT and profile.reasoning == "asked"):
        return None
    effort = "none" if effort == LEAST_EFFORT else effort
    if effort in profile.efforts or effort not in EFFORTS or not profile.efforts:
        return effort
    reasoning = [each for each in profile.efforts if each != "none"]
    return next((each for each in reversed(reasoning) if EFFORTS.index(each) < EFFORTS.index(effort)), reasoning[0])


def tool_overhead(target: Target) -> int:
    """An upper estimate of the hidden prompt tokens that the provider adds when tools are sent."""
    known = profile_of(target.model).tool_overhead
    return known or (_CLAUDE_OLD.tool_overhead if target.endpoint.provider == "anthropic" else 0)


def _asks_for_reasoning(settings: Mapping[str, Any]) -> bool | None:
    if not settings:
        return None
    for name in ("reasoning_effort", "thinking", "reasoning", "think"):
        value = settings.get(name)
        if isinstance(value, Mapping):
            value = value.get("type", value.get("effort", value.get("enabled", True)))
        if value is not None:
            return value not in (False, "none", LEAST_EFFORT, "disabled")
    return None
