"""What a call costs: OpenRouter's own bill, then the user's prices, then the published ones."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pointsman.core.endpoints import Target
from pointsman.core.messages import Usage
from pointsman.providers.listings import STANDARD_TIER, custom_url, listing
from pointsman.providers.servers import server_profile

# Where a price names none, a write kept for an hour costs this many times the input, as it does at Anthropic.
_HOUR_WRITE_FACTOR = 2


@dataclass(frozen=True, slots=True)
class Price:
    """USD per million tokens. Cached tokens with no price of their own cost as much as other input.

    `tiers` has the rates of each service tier, for a call that was served in another than it asked for.
    """

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None
    cache_write_1h: float | None = field(default=None, compare=False)
    tiers: Mapping[str, list[Any]] = field(default_factory=dict, compare=False, repr=False)

    def cost(self, usage: Usage) -> float:
        rates = self.tiers.get(usage.tier) or self.tiers.get(STANDARD_TIER) if usage.tier else None
        price = Price(*rates) if rates else self
        read, written = usage.cache_read_tokens, usage.cache_write_tokens
        for_hour = min(usage.cache_write_1h_tokens, written)
        write = price.input if price.cache_write is None else price.cache_write
        return (
            max(usage.input_tokens - read - written, 0) * price.input
            + read * (price.input if price.cache_read is None else price.cache_read)
            + (written - for_hour) * write
            + for_hour * (price.cache_write_1h or max(write, price.input * _HOUR_WRITE_FACTOR))
            + usage.output_tokens * price.output
        ) / 1e6


FREE = Price(0.0, 0.0)


class PriceList:
    """Finds a model's price. `overrides` is a config's `prices`: objects like `Price`, by "endpoint:model"."""

    def __init__(self, overrides: Mapping[str, Any]) -> None:
        self._overrides = overrides

    def of(self, target: Target, input_tokens: int = 0) -> Price | None:
        """The price in the service tier that the target's settings ask for."""
        endpoint = target.endpoint
        url, tier = custom_url(endpoint), _tier_asked(target.settings)
        return self.find(endpoint.name, endpoint.provider, target.model, input_tokens, url, tier)

    def cost(self, target: Target, usage: Usage) -> float | None:
        """None when the model has no price and its provider reported no cost.

        Another server's figure may be a guess or a zero, so only OpenRouter's comes ahead of a known price.
        """
        endpoint = target.endpoint
        if usage.cost is not None and (endpoint.provider == "openrouter" or "openrouter.ai/" in custom_url(endpoint)):
            return usage.cost
        price = self.of(target, usage.input_tokens)
        return price.cost(usage) if price else usage.cost

    def find(
        self, endpoint: str, provider: str, model: str, input_tokens: int = 0, url: str = "", tier: str = STANDARD_TIER
    ) -> Price | None:
        """The price of a call with this much input, or None when it is unknown."""
        if own := self._overrides.get(f"{endpoint}:{model}"):
            return Price(own.input, own.output, own.cache_read, own.cache_write)
        if server_profile(provider).self_hosted:
            return FREE
        tiers = {
            name: row[1:]
            for name, rows in listing(provider, model, url).rates.items()
            for row in reversed(rows)  # The last that applies is the one for the largest inputs.
            if input_tokens > row[0]
        }
        rates = tiers.get(tier) or tiers.get(STANDARD_TIER)
        return Price(*rates, tiers=tiers) if rates else None  # type: ignore[misc]


def _tier_asked(settings: Mapping[str, Any]) -> str:
    extra = settings.get("extra_body")
    given = {**settings, **extra} if isinstance(extra, Mapping) else settings
    return str(given.get("speed") or given.get("service_tier") or STANDARD_TIER)
