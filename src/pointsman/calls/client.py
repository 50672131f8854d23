"""The model client: one routed call, over the connections, health and limits that all calls share."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, tee

from pointsman.calls.budget import BudgetTracker, Deployment, Ledger
from pointsman.calls.call import CallContext, ModelCall
from pointsman.calls.circuit_breaker import CircuitBreaker
from pointsman.calls.concurrency import ConcurrencyLimiter, Permit
from pointsman.calls.fallback import FallbackChain
from pointsman.calls.pool import AdapterPool
from pointsman.calls.preflight import endpoint_faults as endpoint_faults
from pointsman.calls.preflight import preflight as preflight
from pointsman.calls.preflight import price_list as price_list
from pointsman.calls.preflight import unpriced as unpriced
from pointsman.config.base import sections_in
from pointsman.config.schema import Agent, Config, ConnectionSettings, McpServer
from pointsman.core.calls import CallRecord
from pointsman.core.endpoints import Endpoint, Target
from pointsman.core.errors import PointsmanError
from pointsman.core.events import Event
from pointsman.core.messages import Reply
from pointsman.core.secrets import Redactor, secret_values
from pointsman.providers.adapter import Adapter


class ModelClient:
    """Owns the connections, rate limiters, circuit breaker and what is known of each deployment."""

    def __init__(self) -> None:
        self._adapters = AdapterPool()
        self._breaker = CircuitBreaker()
        self._deployments: dict[object, Deployment] = {}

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
        labels: Mapping[str, str] | None = None,
    ) -> CallContext:
        """A budget and a record for some calls. The `earlier` calls count against the budget."""
        caps = config.budget
        tokens = sum(call.input_tokens + call.output_tokens for call in earlier)
        ledger = Ledger(caps.max_tokens, caps.max_cost, tokens, sum(call.cost or 0.0 for call in earlier))
        shared = self._adapters, self._breaker, self._deployments
        own = price_list(config), BudgetTracker(ledger), redactor_for(config, targets, team)
        timeout = config.defaults.call_timeout
        return CallContext(*shared, *own, emit, check, call_timeout=timeout, stand_in=stand_in, labels=labels or {})

    async def call(self, context: CallContext, call: ModelCall, permit: Permit | None = None) -> Reply:
        """The reply of the first route that gives one. Raises CallFailed, or a Halt if the budget is spent."""
        return await FallbackChain(context, call, permit or Permit(ConcurrencyLimiter(1))).run()

    async def warm_up(self, config: Config, targets: Sequence[Target], stand_in: Adapter | None = None) -> None:
        """Loads the targets' libraries and prices ahead of their first call."""
        prices = price_list(config)
        for target in targets:
            prices.of(target)
            with suppress(PointsmanError):
                await self._adapters.get(target.endpoint, stand_in)

    async def aclose(self) -> None:
        await self._adapters.aclose()


def redactor_for(config: Config, targets: Iterable[Target], team: Sequence[Agent] = ()) -> Redactor:
    """Every key that the config names is a secret, also one that this work would not use."""
    sections = (section for _, section in sections_in((config, *team)))
    for_values, for_variables = tee(chain((target.endpoint for target in targets), sections))
    variables = (each.api_key_env for each in for_variables if isinstance(each, Endpoint | ConnectionSettings))
    return Redactor(_secrets_in(for_values), filter(None, variables))


def _secrets_in(holders: Iterable[object]) -> Iterator[str]:
    for each in holders:
        if isinstance(each, Endpoint | ConnectionSettings):
            yield each.api_key or ""
            yield from secret_values(dict(getattr(each, "headers", ())).items())
        elif isinstance(each, McpServer):
            # Like a header, a variable is taken for a secret by its name, or that of the one it is read from.
            yield from secret_values((f"{name} {value}", os.path.expandvars(value)) for name, value in each.env.items())
