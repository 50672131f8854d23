"""Reads NAME:MODEL, and tells a mistyped NAME from a model whose own name has a colon."""

import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

from pointsman.config.schema import EndpointSettings
from pointsman.core.endpoints import POOL, PROVIDER_ALIASES, PROVIDERS
from pointsman.core.errors import ConfigError, did_you_mean

Endpoints = Mapping[str, EndpointSettings]

# Providers whose names are also those of models in Ollama's library.
_ALSO_MODELS = ("mistral", "qwen")
# What follows the colon in Ollama's names, as in "8b" or "instruct-q4_0", and Bedrock's version.
_TAG = re.compile(r"e?\d|v\d|i?q\d|b?fp?\d|(latest|instruct|text|chat|code|base|cloud)\b", re.IGNORECASE)
# The start of a model's name, by the provider that makes it.
_FAMILIES = {
    "anthropic": "claude",
    "openai": r"gpt-(?!oss)|o\d|chatgpt",
    "gemini": "gemini",
    "deepseek": "deepseek",
    "xai": "grok",
    "mistral": r"\w+[sx]tral",
    "moonshot": "kimi",
    "zai": "glm",
    "qwen": "qwen",
}


def known_name(name: str, endpoints: Endpoints) -> str | None:
    """The endpoint or provider that `name` stands for. A user's endpoint wins over a built-in name."""
    if name in endpoints:
        return name
    name = PROVIDER_ALIASES.get(name.lower(), name.lower())
    return name if name in PROVIDERS or name == POOL else None


def split_stated(name: str, provider: Any, endpoints: Endpoints) -> tuple[str | None, str]:
    """The two parts of a name that has a `provider` or `base_url` beside it, so any other colon is the model's."""
    prefix, _, model = name.partition(":")
    known = known_name(prefix, endpoints)
    if known is None or (prefix in _ALSO_MODELS and prefix not in endpoints and provider != known):
        return None, name
    if provider not in (None, known, endpoints[known].provider if known in endpoints else None):
        raise ConfigError(f'the model "{name}" names another provider than "{provider}"; keep one of them')
    return known, _required(model, name)


def split_inherited(name: str, provider: Any, base_url: str | None, endpoints: Endpoints) -> tuple[str | None, str]:
    """The two parts of a name that would otherwise go to an inherited address.

    An unknown NAME is refused unless the whole could be a model there, since the prompt was meant for another place.
    """
    prefix, _, model = name.partition(":")
    known = known_name(prefix, endpoints)
    if known and not (prefix in _ALSO_MODELS and prefix not in endpoints and _TAG.match(model)):
        return known, _required(model, name)
    if not isinstance(provider, str) or _belongs_at(prefix, model, provider, base_url, endpoints):
        return None, name
    whole = f'If it is all one model\'s name, write "{provider}:{name}"'
    if known:
        raise ConfigError(f'the model "{name}" looks like one of Ollama\'s; write "ollama:{name}". {whole}')
    hint = did_you_mean(prefix, (*endpoints, *PROVIDERS, POOL))
    hint += "" if hint.endswith("?") else "."
    raise ConfigError(f'the model "{name}" names the unknown endpoint "{prefix}"; {hint} {whole}')


def refuse_other_separator(name: str, provider: Any, base_url: str | None, endpoints: Endpoints) -> None:
    """Refuses "office/small", as other routers write it, where it would go to an inherited address instead."""
    if not isinstance(provider, str) or not (parts := re.fullmatch(r"([\w.-]+)[/;\uff1a ]+(.+)", name)):
        return
    known, entry = known_name(parts[1], endpoints), endpoints.get(provider)
    # Hosts and proxies name models after their vendors, as in "openai/gpt-5". The vendors themselves do not.
    at_vendor = (entry.provider if entry else provider) in _FAMILIES and not _is_own_server(provider, base_url, entry)
    if known not in (None, provider) and (at_vendor or (known in endpoints and known not in PROVIDERS)):
        raise ConfigError(
            f'the model "{name}" would go to "{provider}"; write "{known}:{parts[2]}". '
            f'If it is all one model\'s name, write "{provider}:{name}"'
        )


def provider_hint(name: str, endpoints: Endpoints) -> str:
    """The closing clause of an error about a model that has no provider."""
    prefix, colon, tag = name.partition(":")
    if colon and "/" not in prefix:
        return f'such as "ollama:{name}"' if _TAG.match(tag) else did_you_mean(prefix, (*endpoints, *PROVIDERS))
    vendor, slash, model = name.partition("/")
    if slash:
        direct = known_name(vendor, endpoints)
        return "such as " + (f'"{direct}:{model}" or ' if direct and not colon else "") + f'"openrouter:{name}"'
    maker = next((each for each, start in _FAMILIES.items() if re.match(start, name, re.IGNORECASE)), None)
    return f'such as "{maker or next(iter(endpoints), "openai")}:{name}"'


def _belongs_at(prefix: str, rest: str, provider: str, base_url: str | None, endpoints: Endpoints) -> bool:
    """Whether PREFIX:REST could be the name of a model at this address."""
    entry = endpoints.get(provider)
    kind, tagged = entry.provider if entry else provider, bool(_TAG.match(rest))
    if prefix == "ft" or "/" in prefix or (kind, prefix) == ("bedrock", "arn") or (kind == "ollama" and tagged):
        return True
    # Names of models tend to hold a digit or a dot, as in "phi3:mini", and no provider's name does.
    versioned = bool(re.search(r"[\d.]", prefix))
    others = [*(name for name in endpoints if name != provider), *(() if tagged or versioned else (*PROVIDERS, POOL))]
    if _resembles(prefix, others):
        return False
    if kind in ("ollama", "lmstudio"):
        return True
    # A server of one's own may be Ollama, or a proxy in front of Bedrock.
    own_server = _is_own_server(provider, base_url, entry)
    return (tagged or versioned) if own_server else kind == "bedrock" and tagged and versioned


def _is_own_server(provider: str, base_url: str | None, entry: EndpointSettings | None) -> bool:
    """Whether the user has given the address, in the config or in a variable such as OPENAI_BASE_URL."""
    variable = f"{entry.provider if entry else provider}_BASE_URL".upper()
    return bool(base_url or (entry and entry.base_url) or os.environ.get(variable))


def _resembles(name: str, names: Iterable[str]) -> bool:
    from difflib import get_close_matches

    return bool(get_close_matches(name.lower(), [each.lower() for each in names], n=1, cutoff=0.75))


def _required(model: str, name: str) -> str:
    if not model.strip():
        raise ConfigError(f'the model "{name}" has nothing after its colon; write NAME:MODEL')
    return model.strip()
