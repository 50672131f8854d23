"""What can be known to be wrong before any call: keys, addresses, prices and the shared state's URL."""

import os
from collections.abc import Iterable, Iterator, Sequence
from importlib.util import find_spec

from pointsman.config.schema import Config
from pointsman.core.endpoints import Target
from pointsman.core.errors import ConfigError, MissingExtraError
from pointsman.providers.prices import PriceList
from pointsman.providers.registry import check_endpoint


def price_list(config: Config) -> PriceList:
    return PriceList(config.prices)


def caps_cost(config: Config) -> bool:
    """Whether the budget or a quota needs every model's price."""
    return config.budget.max_cost is not None or any(quota.max_cost is not None for quota in config.quotas)


def endpoint_faults(targets: Iterable[Target]) -> Iterator[ConfigError]:
    for endpoint in dict.fromkeys(target.endpoint for target in targets):
        try:
            check_endpoint(endpoint)
        except ConfigError as error:
            yield error
        if variable := endpoint.missing_key():
            yield ConfigError(f'the key variable {variable} is not set; export it to call "{endpoint.name}"')


def shared_state_faults(config: Config) -> Iterator[ConfigError]:
    if variable := config.shared_state.redis_url_env:
        if not (url := os.environ.get(variable, "").strip()):
            yield ConfigError(f"the variable {variable} is not set; export the URL of the Redis for [shared_state]")
        elif not url.startswith(("redis://", "rediss://", "unix://")):
            yield ConfigError(f"the variable {variable} should hold a URL such as redis://127.0.0.1:6379/0")
        if not find_spec("redis"):
            yield MissingExtraError("[shared_state]", "redis")


def unpriced(targets: Iterable[Target], prices: PriceList) -> list[str]:
    return list(dict.fromkeys(target.name for target in targets if prices.of(target) is None))


def price_needed(name: str) -> ConfigError:
    return ConfigError(f'a cost cap needs the price of "{name}"; add [prices."{name}"] with input and output')


def preflight(config: Config, targets: Sequence[Target], *, need_keys: bool = True) -> None:
    """Refuses work that could not call one of its models or, under a cost cap, could not price one. Backups count."""
    for fault in (*endpoint_faults(targets), *shared_state_faults(config)) if need_keys else ():
        raise fault
    for name in unpriced(targets, price_list(config)) if caps_cost(config) else ():
        raise price_needed(name)
