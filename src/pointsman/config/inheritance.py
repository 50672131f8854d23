"""How a route inherits from its agent, and an agent from the defaults, without a key ever changing address."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from pointsman.config.model import EndpointSettings, ModelChoice
from pointsman.core.endpoints import PROVIDERS
from pointsman.core.errors import ConfigError


class Placement(NamedTuple):
    """A model choice with its inheritance worked out. `provider` is a built-in, an endpoint or a model object."""

    provider: Any = None
    model: str | None = None
    base_url: str | None = None
    api_key_env: str | None = None
    api_key: str | None = None
    region: str | None = None
    settings: Mapping[str, Any] = {}
    max_output_tokens: int | None = None


def split_model(model: str, endpoints: Mapping[str, EndpointSettings]) -> tuple[str | None, str]:
    """`NAME:MODEL` as its two parts. A colon that follows no known name belongs to the model."""
    prefix, colon, rest = model.partition(":")
    name = known_name(prefix, endpoints) if colon else None
    if name and not rest.strip():
        raise ConfigError(f'the model "{model}" has nothing after its colon; write NAME:MODEL')
    return (name, rest.strip()) if name else (None, model)


def known_name(name: str, endpoints: Mapping[str, EndpointSettings]) -> str | None:
    if name in endpoints:
        return name
    return name.lower() if name.lower() in PROVIDERS else None


def inherit(choice: ModelChoice, parent: Placement, endpoints: Mapping[str, EndpointSettings]) -> Placement:
    provider, model = _named(choice, endpoints)
    settings = parent.settings
    # An address with no provider beside it speaks the OpenAI protocol.
    before = "openai" if parent.provider is None and parent.base_url else parent.provider
    if before is None:
        if parent.api_key or parent.api_key_env:
            raise ConfigError("a key must say whose it is; set the model, provider or base_url beside it")
    elif provider not in (None, before) or choice.base_url not in (None, parent.base_url):
        # Another address: no key goes with it, nor a body field that only the old one knows.
        settings = {key: value for key, value in settings.items() if key != "extra_body"}
        parent = parent._replace(base_url=None, api_key_env=None, api_key=None, region=None)
    own_key = choice.api_key_env or choice.api_key
    return Placement(
        parent.provider if provider is None else provider,
        model or parent.model,
        choice.base_url or parent.base_url,
        choice.api_key_env if own_key else parent.api_key_env,
        choice.api_key if own_key else parent.api_key,
        choice.region or parent.region,
        {**settings, **choice.settings} if choice.settings else settings,
        choice.max_output_tokens or parent.max_output_tokens,
    )


def _named(choice: ModelChoice, endpoints: Mapping[str, EndpointSettings]) -> tuple[Any, str | None]:
    provider = choice.provider
    if isinstance(provider, str):
        provider = known_name(provider, endpoints) or provider
    if choice.model is None:
        return provider, None
    if not isinstance(choice.model, str):
        return choice.model, str(getattr(choice.model, "model_name", type(choice.model).__name__))
    prefix, model = split_model(choice.model, endpoints)
    if prefix is None:
        return provider, model
    if provider not in (None, prefix, endpoints[prefix].provider if prefix in endpoints else None):
        raise ConfigError(f'the model "{choice.model}" names another provider than "{provider}"; keep one of them')
    return prefix, model
