"""What a call costs: the user's own prices, then the list that ships with genai-prices."""

import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from pointsman.core.endpoints import Target
from pointsman.core.messages import Usage

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

_FREE_PROVIDERS = frozenset({"local", "ollama"})
_LISTED_AS = {"gemini": "google", "bedrock": "aws"}
# They set their own prices, and name models in their own way.
_RESELLERS = frozenset({"openrouter", "groq", "bedrock"})
_VERSION_WORDS = frozenset({"latest", "preview", "exp", "beta", "customtools", "models"})
_RATES = ("input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok")
# Some prices change with the date or the time of day, always on the half hour.
_PERIOD_SECONDS = 1800
# A published name has a version or several words. "small" and "ada" are what people call their own models.
_PUBLISHED_NAME = re.compile(r"[\d/-]")


@dataclass(frozen=True, slots=True)
class Price:
    """USD per million tokens. Cached tokens with no price of their own cost as much as other input."""

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None

    def cost(self, usage: Usage) -> float:
        read, written = usage.cache_read_tokens, usage.cache_write_tokens
        return (
            max(usage.input_tokens - read - written, 0) * self.input
            + read * (self.input if self.cache_read is None else self.cache_read)
            + written * (self.input if self.cache_write is None else self.cache_write)
            + usage.output_tokens * self.output
        ) / 1e6


FREE = Price(0.0, 0.0)


class PriceList:
    """Finds a model's price. `overrides` is a config's `prices`: objects like `Price`, by "endpoint:model"."""

    def __init__(self, overrides: Mapping[str, Any]) -> None:
        self._overrides = overrides

    def of(self, target: Target, input_tokens: int = 0) -> Price | None:
        return self.find(target.endpoint.name, target.endpoint.provider, target.model, input_tokens)

    def find(self, endpoint: str, provider: str, model: str, input_tokens: int = 0) -> Price | None:
        """The price of a call with this much input, or None when it is unknown."""
        if own := self._overrides.get(f"{endpoint}:{model}"):
            return Price(own.input, own.output, own.cache_read, own.cache_write)
        if provider in _FREE_PROVIDERS:
            return FREE
        for start, price in _tiers(provider, model, time.time() // _PERIOD_SECONDS):
            if input_tokens > start:
                return price
        return None


@lru_cache(maxsize=4096)
def _tiers(provider: str, model: str, period: float) -> tuple[tuple[int, Price], ...]:
    """Each price with the input size above which it applies, the largest first."""
    listed = _listing(provider, model.lower()) if _PUBLISHED_NAME.search(model) else None
    if listed is None:
        return ()
    from genai_prices.types import TieredPrices

    prices = listed.get_prices(datetime.fromtimestamp(period * _PERIOD_SECONDS, UTC))
    rates = [vars(prices).get(name) for name in _RATES]
    if rates[0] is None and rates[1] is None:
        # An empty listing may also mean that the price varies, as it does for a router.
        return ((-1, FREE),) if model.endswith(":free") else ()
    steps = [
        {-1: rate.base, **{tier.start: tier.price for tier in rate.tiers}}
        if isinstance(rate, TieredPrices)
        else {-1: rate}
        for rate in rates
    ]

    def above(size: int) -> Price:
        found = (step[max(start for start in step if start <= size)] for step in steps)
        given, produced, read, written = (None if rate is None else float(rate) for rate in found)
        return Price(given or 0.0, produced or 0.0, read, written)

    return tuple((size, above(size)) for size in sorted(set[int]().union(*steps), reverse=True))


def _listing(provider: str, model: str) -> "ModelInfo | None":
    from genai_prices.data_snapshot import get_snapshot

    sellers = get_snapshot().providers
    own = next((seller for seller in sellers if seller.id == _LISTED_AS.get(provider, provider)), None)
    found = own.find_model(model, all_providers=sellers) if own else None
    if provider in _RESELLERS or (found and _explains(found, model)):
        return found
    # Behind a gateway the protocol says nothing of the maker, but the name does: "gpt-5" or "openai/gpt-5".
    for seller in sellers:
        name = model.removeprefix(f"{seller.id}/")
        if seller.model_match and seller.model_match.is_match(name) and (found := seller.find_model(name)):
            return found if _explains(found, name) else None
    return None


def _explains(listed: "ModelInfo", model: str) -> bool:
    """Many listings match any name that starts like theirs, but "claude-sonnet-4-5-distill" is another model."""
    words = set(re.findall(r"[a-z]{2,}", model)) - _VERSION_WORDS
    return model.startswith("ft:") or words <= set(re.findall(r"[a-z]+", f"{listed.id} {listed.match}".lower()))
