"""Prices recorded calls as if other models had answered them."""

from collections.abc import Sequence
from typing import NamedTuple

from pointsman.config.schema import Config
from pointsman.core.calls import CallRecord
from pointsman.core.events import RunStarted
from pointsman.core.messages import Usage
from pointsman.core.results import total_cost
from pointsman.providers.prices import PriceList


class Model(NamedTuple):
    endpoint: str
    provider: str
    model: str

    @classmethod
    def of(cls, call: CallRecord) -> "Model":
        return cls(call.endpoint, call.provider, call.model)

    @property
    def name(self) -> str:
        return f"{self.endpoint}:{self.model}"


class Saving(NamedTuple):
    """`baseline` is what the run would have cost on `model` alone. `amount` is negative if that is less."""

    model: str
    baseline: float
    amount: float


def prices_of(started: RunStarted, other: Config | None = None) -> PriceList:
    """Prices from `other`, else from the run's own config, else from the published list."""
    recorded = Config.read({"prices": started.setup.config.get("prices", {})}, "the run's config")
    named = recorded.prices | (other.prices if other else {})
    return PriceList(named)


def cost_on(model: Model, call: CallRecord, prices: PriceList) -> float | None:
    """The cost of the call's tokens on this model, or None if it has no price."""
    if not (call.input_tokens or call.output_tokens):
        return 0.0
    price = prices.find(*model, call.input_tokens)
    usage = Usage(call.input_tokens, call.output_tokens, call.cache_read_tokens, call.cache_write_tokens)
    return price.cost(usage) if price else None


def saving(calls: Sequence[CallRecord], prices: PriceList) -> Saving | None:
    """What the run saved against the most expensive model that answered in it, or None if a price is unknown."""
    spent = total_cost(call.cost for call in calls)
    if spent is None:
        return None
    baselines = []
    for model in dict.fromkeys(Model.of(call) for call in calls if call.outcome == "ok"):
        usable = total_cost(cost_on(model, call, prices) for call in calls if call.outcome == "ok")
        baseline = total_cost(_baseline_cost(model, call, prices) for call in calls)
        if usable is None or baseline is None:
            return None
        baselines.append((usable, Saving(model.name, baseline, round(baseline - spent, 12))))
    return max(baselines)[1] if baselines else Saving("", spent, 0.0)


def _baseline_cost(model: Model, call: CallRecord, prices: PriceList) -> float | None:
    if Model.of(call) == model or call.outcome in ("running", "lost", "cancelled"):
        return call.cost
    # Another model's failed attempt is a cost of routing, which a run on one model would not have paid.
    return cost_on(model, call, prices) if call.outcome == "ok" else 0.0
