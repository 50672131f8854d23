"""The environment for a process that a model directs."""

import os
from collections.abc import Iterable

from pointsman.core.endpoints import KEY_VARIABLES

_SECRETS = frozenset(
    {
        *(name for names in KEY_VARIABLES.values() for name in names),
        "ANTHROPIC_CUSTOM_HEADERS",
        "ANTHROPIC_FOUNDRY_API_KEY",
        "ANTHROPIC_IDENTITY_TOKEN",
        "AWS_ACCESS_KEY_ID",
        "AWS_CONTAINER_AUTHORIZATION_TOKEN",
        "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
        "AWS_SECRET_ACCESS_KEY",
        "AWS_SECURITY_TOKEN",
        "AWS_SESSION_TOKEN",
        "AWS_WEB_IDENTITY_TOKEN_FILE",
        "AZURE_CLIENT_SECRET",
        "GOOGLE_APPLICATION_CREDENTIALS",
        "HF_TOKEN",
        "HUGGING_FACE_HUB_TOKEN",
        "OLLAMA_API_KEY",
        "OPENAI_ADMIN_KEY",
        "OPENAI_CUSTOM_HEADERS",
        "OPENAI_WEBHOOK_SECRET",
        "TEMPORAL_API_KEY",
        "TEMPORAL_CODEC_AUTH",
    }
)
_SECRET_PREFIXES = ("POINTSMAN_TEMPORAL_", "TEMPORAL_TLS_", "TEMPORAL_GRPC_META_")


def without_keys(key_variables: Iterable[str]) -> dict[str, str]:
    """This process's environment, less the providers' secrets and the variables named."""
    hidden = _SECRETS.union(name.upper() for name in key_variables)
    return {
        name: value
        for name, value in os.environ.items()
        if name.upper() not in hidden and not name.startswith(_SECRET_PREFIXES)
    }
