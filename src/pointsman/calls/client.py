"""The model client: one routed call, over the connections, health and limits that all calls share."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, tee

from pointsman.calls.adapters import AdapterPool
from pointsman.calls.budget import BudgetTracker, Ledger
from pointsman.calls.call import CallContext, ModelCall
from pointsman.calls.circuit_breaker import CircuitBreaker
from pointsman.calls.concurrency import ConcurrencyLimiter, Permit
from pointsman.calls.deployment import Deployments
from pointsman.calls.fallback import FallbackChain
from pointsman.calls.pools import Affinity
from pointsman.calls.preflight import price_list
from pointsman.calls.quotas import Leases, Quotas, open_home
from pointsman.calls.shared_state import SharedState
from pointsman.config import schema
from pointsman.config.base import sections_in
from pointsman.config.schema import Agent, Config, ConnectionSettings, GatewayKey, McpServer
from pointsman.core.calls import CallRecord
from pointsman.core.endpoints import Endpoint, Target
from pointsman.core.errors import PointsmanError
from pointsman.core.events import Event
from pointsman.core.messages import Reply
from pointsman.core.secrets import Redactor, referenced_variables, secret_values
from pointsman.providers.adapter import Adapter


class ModelClient:
    """Owns the connections, rate limiters, circuit breaker and what is known of each deployment."""

    def __init__(self) -> None:
        self._adapters = AdapterPool()
        self._breaker = CircuitBreaker()
        self._deployments = Deployments()
        self._affinity = Affinity()
        self._homes: dict[object, Leases] = {}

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
        shared = self._adapters, self._breaker, self._deployments, self._affinity
        own = price_list(config), BudgetTracker(ledger), redactor_for(config, targets, team)
        context = CallContext(*shared, *own, emit, check, call_timeout=config.defaults.call_timeout, stand_in=stand_in)
        if config.quotas:
            context.quotas = Quotas(self._leases(config), config.quotas, labels or {})
        if config.shared_state.redis_url_env and not stand_in:
            context.shared = self._leases(config).state
        return context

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
        for leases in list(self._homes.values()):
            await leases.state.aclose()

    def _leases(self, config: Config) -> Leases:
        place = os.environ.get(variable := config.shared_state.redis_url_env or "POINTSMAN_HOME")
        # A connection and its threads do not survive a fork.
        if (leases := self._homes.get(key := (os.getpid(), variable, place))) is None:
            leases = self._homes.setdefault(key, Leases(SharedState(open_home(config))))
        return leases


def redactor_for(config: Config, targets: Iterable[Target], team: Sequence[Agent] = ()) -> Redactor:
    """Every key that the config names is a secret, also one that this work would not use."""
    sections = (section for _, section in sections_in((config, *team)))
    for_values, for_variables = tee(chain((target.endpoint for target in targets), sections))
    variables = (name for each in for_variables for name in _secret_variables(each))
    return Redactor(_secrets_in(for_values), variables)


def _secret_variables(holder: object) -> list[str]:
    match holder:
        case McpServer():
            return referenced_variables(holder.headers.values())
        case Endpoint(api_key_env=str(name)) | ConnectionSettings(api_key_env=str(name)):
            return [name]
        case GatewayKey(key_env=name) | schema.SharedState(redis_url_env=str(name)):
            return [name]
    return []


def _secrets_in(holders: Iterable[object]) -> Iterator[str]:
    for each in holders:
        if isinstance(each, Endpoint | ConnectionSettings):
            yield each.api_key or ""
            yield from secret_values(dict(getattr(each, "headers", ())).items())
        elif isinstance(each, McpServer):
            given = (each.env | each.headers).items()
            yield from secret_values((name, os.path.expandvars(value)) for name, value in given)
