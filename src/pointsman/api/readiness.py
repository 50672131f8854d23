"""Whether the models that a run could reach can be called and priced."""

from collections.abc import Iterable, Iterator, Sequence

from pointsman.config.model import Config
from pointsman.core.endpoints import Target
from pointsman.core.errors import ConfigError
from pointsman.providers.prices import Price, PriceList
from pointsman.providers.registry import check_endpoint


def price_list(config: Config) -> PriceList:
    return PriceList({name: Price(**price.__dict__) for name, price in config.prices.items()})


def endpoint_faults(targets: Iterable[Target]) -> Iterator[ConfigError]:
    for endpoint in dict.fromkeys(target.endpoint for target in targets):
        try:
            check_endpoint(endpoint)
        except ConfigError as error:
            yield error
        if variable := endpoint.missing_key():
            yield ConfigError(f'the key variable {variable} is not set; export it to call "{endpoint.name}"')


def unpriced(targets: Iterable[Target], prices: PriceList) -> list[str]:
    return list(dict.fromkeys(target.name for target in targets if prices.of(target) is None))


def check_targets(targets: Sequence[Target], prices: PriceList | None, *, need_keys: bool) -> None:
    """Refuses a run that could not reach, or with `prices` could not price, one of its models. Backups count."""
    for fault in endpoint_faults(targets) if need_keys else ():
        raise fault
    for name in unpriced(targets, prices) if prices else ():
        raise ConfigError(f'a cost cap needs the price of "{name}"; add [prices."{name}"] with input and output')
