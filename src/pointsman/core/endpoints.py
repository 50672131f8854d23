"""Where a call goes, and the only key that may go with it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from pointsman.core.calls import LearnedPick, ModelRef

# Each built-in provider's usual key variables; the first that is set wins.
KEY_VARIABLES: Mapping[str, tuple[str, ...]] = {
    "openai": ("OPENAI_API_KEY",),
    "anthropic": ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
    "gemini": ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
    "bedrock": ("AWS_BEARER_TOKEN_BEDROCK",),
    "azure": ("AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN"),
    "ollama": (),
    "openrouter": ("OPENROUTER_API_KEY",),
    "deepseek": ("DEEPSEEK_API_KEY",),
    "groq": ("GROQ_API_KEY",),
    "local": (),
    "mistral": ("MISTRAL_API_KEY",),
    "xai": ("XAI_API_KEY",),
    "together": ("TOGETHER_API_KEY",),
    "fireworks": ("FIREWORKS_API_KEY",),
    "cerebras": ("CEREBRAS_API_KEY",),
    "moonshot": ("MOONSHOT_API_KEY", "MOONSHOTAI_API_KEY"),
    "qwen": ("DASHSCOPE_API_KEY", "ALIBABA_API_KEY"),
    "zai": ("ZAI_API_KEY",),
    "huggingface": ("HF_TOKEN",),
    "lmstudio": ("LMSTUDIO_API_KEY",),
    "vllm": ("VLLM_API_KEY",),
}
PROVIDERS = tuple(KEY_VARIABLES)
PROVIDER_ALIASES: Mapping[str, str] = {"google": "gemini", "grok": "xai"}
# A self-hosted server may want no key, and Bedrock can also sign with the AWS credential chain.
_KEY_OPTIONAL = ("bedrock", "lmstudio", "vllm")
# Stands for a key in an error or in a tool's output.
KEY_REMOVED = "[key removed]"
# The provider of an endpoint that is a model object given in Python.
OBJECT_PROVIDER = "object"
# The NAME in "pool:small".
POOL = "pool"
WireProtocol = Literal["chat", "responses", "messages"]


@dataclass(frozen=True, slots=True)
class Endpoint:
    """An address and its key. With no `base_url` it is the provider's own, and the provider's variables apply."""

    name: str
    provider: str
    base_url: str | None = None
    api_key_env: str | None = None
    api_key: str | None = field(default=None, repr=False)
    api: Literal["chat", "responses"] | None = None
    # What the gateway may relay to it. None leaves that to the provider.
    protocols: tuple[WireProtocol, ...] | None = None
    stream: bool = True
    headers: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    region: str | None = None
    max_concurrency: int | None = None
    requests_per_minute: float | None = None
    tokens_per_minute: float | None = None
    model_object: Any = field(default=None, repr=False, hash=False)

    @property
    def key_variables(self) -> tuple[str, ...]:
        if self.api_key_env:
            return (self.api_key_env,)
        return () if self.base_url or self.api_key else KEY_VARIABLES.get(self.provider, ())

    @property
    def paced(self) -> bool:
        """Whether it declares a rate limit."""
        return bool(self.requests_per_minute or self.tokens_per_minute)

    def key(self) -> str | None:
        """The key for this endpoint, or None. A key is never looked for anywhere else."""
        values = (self.api_key, *(os.environ.get(name) for name in self.key_variables))
        return next((value.strip() for value in values if value and value.strip()), None)

    def missing_key(self) -> str | None:
        """The variable that must be set before this endpoint can be called."""
        optional = self.provider in _KEY_OPTIONAL and not self.api_key_env
        return None if optional or not self.key_variables or self.key() else self.key_variables[0]


@dataclass(frozen=True, slots=True)
class Target:
    """One model at one endpoint, with the settings that its calls carry."""

    endpoint: Endpoint
    model: str
    settings: Mapping[str, Any] = field(default_factory=dict, hash=False)
    max_output_tokens: int | None = None
    context_window: int | None = None
    # A pool has no address of its own: each call goes to one of these.
    members: "tuple[Target, ...]" = ()

    @property
    def name(self) -> str:
        return f"{self.endpoint.name}:{self.model}"


@dataclass(frozen=True, slots=True)
class CallRoute:
    """`targets` is the chosen model and then its backups. `rule` is the index of the rule that matched."""

    targets: tuple[Target, ...]
    reason: str
    rule: int | None = None
    escalations: tuple[Target, ...] = ()
    # The models that a learned router may pick, by the names that it knows them by.
    candidates: Mapping[str, Target] = field(default_factory=dict)
    learned: LearnedPick | None = None
    # Under a rule, the model that the call would have had with no rules, if it has one.
    baseline: ModelRef | None = None

    @property
    def reachable(self) -> tuple[Target, ...]:
        """Every model that could be called, with each pool's members in its place."""
        named = (*self.targets, *self.escalations, *self.candidates.values())
        return tuple(each for target in named for each in target.members or (target,))
