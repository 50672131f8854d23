"""Picks the adapter for an endpoint."""

import os
from importlib.util import find_spec
from typing import cast

from pointsman.core.endpoints import OBJECT_PROVIDER, PROVIDERS, Endpoint
from pointsman.core.errors import ConfigError, MissingExtraError, did_you_mean
from pointsman.providers.adapter import Adapter
from pointsman.providers.addresses import address_of, headers_of, is_openai, region_of

# The modules of the extra that has the provider's name.
_EXTRAS = {
    "local": ("mistralrs", "huggingface_hub"),
    "bedrock": ("botocore",),
}


def check_endpoint(endpoint: Endpoint) -> None:
    """Raises ConfigError for an endpoint that cannot work. It imports no SDK, and does not mind a missing key."""
    name, provider = endpoint.name, endpoint.provider
    if provider == OBJECT_PROVIDER:
        if not any(hasattr(endpoint.model_object, method) for method in ("complete", "request_stream")):
            kind = type(endpoint.model_object).__name__
            raise ConfigError(
                f'a {kind} is not a model; give a name such as "openai:gpt-6.1-sol" or a pydantic-ai model'
            )
        return
    if provider not in PROVIDERS:
        raise ConfigError(
            f'endpoint "{name}" has the unknown provider "{provider}"; {did_you_mean(provider, PROVIDERS)}'
        )
    if not all(map(_is_installed, _EXTRAS.get(provider, ()))):
        raise MissingExtraError(f'the provider "{provider}"', provider)
    if provider == "local":
        return
    headers_of(endpoint)
    if address_of(endpoint) is None and provider == "azure":
        raise ConfigError(f'endpoint "{name}" has no address; give it a base_url, or set AZURE_OPENAI_ENDPOINT')
    if provider == "bedrock" and not (endpoint.base_url or region_of(endpoint) or _has_aws_config()):
        raise ConfigError(f'endpoint "{name}" has no region; give it one, such as "us-east-1", or set AWS_REGION')
    if endpoint.api == "responses" and provider in ("anthropic", "gemini", "bedrock"):
        raise ConfigError(f'endpoint "{name}": api is only for servers that speak OpenAI\'s protocol; remove it')


def open_adapter(endpoint: Endpoint) -> Adapter:
    """A new adapter, which the caller closes. Call it inside the event loop that will use it."""
    check_endpoint(endpoint)
    if endpoint.provider == OBJECT_PROVIDER:
        if hasattr(endpoint.model_object, "complete"):
            return cast(Adapter, endpoint.model_object)
        from pointsman.providers.pydantic_ai_adapter import PydanticAIAdapter

        return PydanticAIAdapter(endpoint.model_object)
    if endpoint.provider == "local":
        from pointsman.providers.local import LocalAdapter

        return LocalAdapter()
    address = address_of(endpoint)
    if endpoint.provider == "bedrock":
        from pointsman.providers.bedrock import BedrockAdapter

        return BedrockAdapter(endpoint, address)
    assert address is not None
    if endpoint.provider == "gemini":
        from pointsman.providers.gemini import GeminiAdapter

        return GeminiAdapter(endpoint, address)
    if endpoint.provider == "anthropic":
        from pointsman.providers.anthropic_messages import MessagesAdapter

        return MessagesAdapter(endpoint, address)
    if endpoint.api == "responses" or (endpoint.api is None and not endpoint.base_url and is_openai(address)):
        from pointsman.providers.openai_responses import ResponsesAdapter

        return ResponsesAdapter(endpoint, address)
    from pointsman.providers.openai_chat import ChatAdapter

    return ChatAdapter(endpoint, address)


def _is_installed(module: str) -> bool:
    try:
        return find_spec(module) is not None
    except ModuleNotFoundError:  # Its parent package is missing too.
        return False


def _has_aws_config() -> bool:
    """A profile may name the region."""
    return os.path.isfile(os.path.expanduser(os.environ.get("AWS_CONFIG_FILE", "~/.aws/config")))
