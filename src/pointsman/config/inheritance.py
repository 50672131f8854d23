"""Inheritance of model settings, from defaults to agent to route. A key is never inherited by another address."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from pointsman.config.model_names import known_name, refuse_other_separator, split_inherited, split_stated
from pointsman.config.schema import EndpointSettings, ModelChoice
from pointsman.core.errors import ConfigError

_NAME_THE_ENDPOINT = "write NAME:MODEL, provider or base_url beside it"


class ResolvedModel(NamedTuple):
    """A model choice with its inheritance worked out. `provider` is a built-in, an endpoint or a model object."""

    provider: Any = None
    model: str | None = None
    base_url: str | None = None
    api_key_env: str | None = None
    api_key: str | None = None
    region: str | None = None
    settings: Mapping[str, Any] = {}
    max_output_tokens: int | None = None
    context_window: int | None = None
    # The provider was written as NAME:MODEL, so the same NAME further down means this address.
    prefixed: bool = False

    @property
    def address(self) -> tuple[Any, str | None]:
        # An address with no provider beside it speaks the OpenAI protocol.
        return "openai" if self.provider is None and self.base_url else self.provider, self.base_url


def inherit(choice: ModelChoice, parent: ResolvedModel, endpoints: Mapping[str, EndpointSettings]) -> ResolvedModel:
    provider, model, prefixed = _provider_and_model(choice, parent, endpoints)
    settings, before = parent.settings, parent.address[0]
    leaves_base_url = prefixed and parent.base_url and not (parent.prefixed or choice.base_url)
    if before is None:
        if parent.api_key or parent.api_key_env:
            raise ConfigError(f"a key must say whose it is; {_NAME_THE_ENDPOINT}")
    elif provider not in (None, before) or choice.base_url not in (None, parent.base_url) or leaves_base_url:
        # Another address: no key goes with it, nor a body field that only the old one knows.
        settings = {key: value for key, value in settings.items() if key != "extra_body"}
        parent = parent._replace(base_url=None, api_key_env=None, api_key=None, region=None)
    own_key = choice.api_key_env or choice.api_key
    return ResolvedModel(
        parent.provider if provider is None else provider,
        model or parent.model,
        choice.base_url or parent.base_url,
        choice.api_key_env if own_key else parent.api_key_env,
        choice.api_key if own_key else parent.api_key,
        choice.region or parent.region,
        {**settings, **choice.settings} if choice.settings else settings,
        choice.max_output_tokens or parent.max_output_tokens,
        # A window belongs to one model.
        choice.context_window or (parent.context_window if model in (None, parent.model) else None),
        prefixed or (parent.prefixed and provider in (None, before)),
    )


def has_unbound_key(choice: ModelChoice, endpoints: Mapping[str, EndpointSettings]) -> bool:
    """Whether the choice has a key of its own, but only inherits the address that it goes to."""
    return bool(choice.api_key or choice.api_key_env) and not (
        choice.base_url or _provider_and_model(choice, ResolvedModel(), endpoints)[0]
    )


def unbound_key_error(choice: ModelChoice) -> ConfigError:
    key = f"the key in {choice.api_key_env}" if choice.api_key_env else "an api_key"
    return ConfigError(f"{key} would follow an inherited address to a second endpoint; {_NAME_THE_ENDPOINT}")


def _provider_and_model(
    choice: ModelChoice, parent: ResolvedModel, endpoints: Mapping[str, EndpointSettings]
) -> tuple[Any, str | None, bool]:
    provider, name = choice.provider, choice.model
    if isinstance(provider, str):
        provider = known_name(provider, endpoints) or provider
    if name is not None and not isinstance(name, str):
        return name, str(getattr(name, "model_name", type(name).__name__)), False
    if name and provider is None and not choice.base_url:
        refuse_other_separator(name, *parent.address, endpoints)
    if name is None or ":" not in name:
        return provider, name, False
    if provider is not None or choice.base_url:
        prefix, model = split_stated(name, provider, endpoints)
    else:
        prefix, model = split_inherited(name, *parent.address, endpoints)
    return prefix or provider, model, prefix is not None
