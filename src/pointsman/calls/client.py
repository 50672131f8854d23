"""The model client: one routed call, over the connections, health and limits that all calls share."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress

from pointsman.calls.budget import BudgetTracker, Ledger
from pointsman.calls.call import CallContext, ModelCall
from pointsman.calls.circuit_breaker import CircuitBreaker
from pointsman.calls.concurrency import ConcurrencyLimiter, Permit
from pointsman.calls.fallback import call_model
from pointsman.calls.pool import AdapterPool
from pointsman.config.base import sections_in
from pointsman.config.schema import Agent, Config, ConnectionSettings, McpServer
from pointsman.core.calls import CallRecord
from pointsman.core.endpoints import Endpoint, Target
from pointsman.core.errors import ConfigError, PointsmanError
from pointsman.core.events import Event
from pointsman.core.messages import Reply
from pointsman.core.secrets import Redactor
from pointsman.providers.adapter import Adapter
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


def preflight(config: Config, targets: Sequence[Target], *, need_keys: bool = True) -> None:
    """Refuses work that could not call one of its models or, under a cost cap, could not price one. Backups count."""
    for fault in endpoint_faults(targets) if need_keys else ():
        raise fault
    for name in unpriced(targets, price_list(config)) if config.budget.max_cost is not None else ():
        raise ConfigError(f'a cost cap needs the price of "{name}"; add [prices."{name}"] with input and output')


class ModelClient:
    """Owns what calls share. A run, a measurement or a single call gets a `CallContext` from it."""

    def __init__(self) -> None:
        self.adapters = AdapterPool()
        self._breaker = CircuitBreaker()

    def context(
        self,
        config: Config,
        targets: Sequence[Target],
        *,
        emit: Callable[[Event], None],
        check: Callable[[], None] = lambda: None,
        team: Sequence[Agent] = (),
        stand_in: Adapter | None = None,
        earlier: Sequence[CallRecord] = (),
    ) -> CallContext:
        """A budget and a record for some calls. The `earlier` calls count against the budget."""
        caps = config.budget
        tokens = sum(call.input_tokens + call.output_tokens for call in earlier)
        ledger = Ledger(caps.max_tokens, caps.max_cost, tokens, sum(call.cost or 0.0 for call in earlier))
        redactor = redactor_for(config, targets, team)
        context = CallContext(
            self.adapters, self._breaker, price_list(config), BudgetTracker(ledger), redactor, emit, check
        )
        context.call_timeout, context.stand_in = config.defaults.call_timeout, stand_in
        return context

    async def call(self, context: CallContext, call: ModelCall, permit: Permit | None = None) -> Reply:
        """The reply of the first route that gives one. Raises CallFailed, or a Halt if the budget is spent."""
        return await call_model(context, call, permit or Permit(ConcurrencyLimiter(1)))

    async def warm_up(self, config: Config, targets: Sequence[Target], stand_in: Adapter | None = None) -> None:
        """Loads the targets' libraries and prices ahead of their first call."""
        prices = price_list(config)
        for target in targets:
            prices.of(target)
            with suppress(PointsmanError):
                await self.adapters.to(target.endpoint, stand_in)

    async def aclose(self) -> None:
        await self.adapters.aclose()


def redactor_for(config: Config, targets: Iterable[Target], team: Sequence[Agent] = ()) -> Redactor:
    return Redactor(_secret_endpoints(config, targets, team))


def _secret_endpoints(config: Config, targets: Iterable[Target], team: Sequence[Agent]) -> Iterator[Endpoint]:
    """Every key that the config names is a secret, also one that this work would not use."""
    yield from (target.endpoint for target in targets)
    for _, section in sections_in((config, *team)):
        if isinstance(section, ConnectionSettings):
            headers = tuple(getattr(section, "headers", {}).items())
            yield Endpoint("", "", api_key_env=section.api_key_env, api_key=section.api_key, headers=headers)
        elif isinstance(section, McpServer):
            # Like a header, a variable is taken for a secret by its name, or that of the one it is read from.
            given = tuple((f"{name} {value}", os.path.expandvars(value)) for name, value in section.env.items())
            yield Endpoint("", "", headers=given)
