"""From the model that a request names, to the models that may answer it."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from pointsman.calls.preflight import (
    caps_cost,
    endpoint_faults,
    preflight,
    price_list,
    price_needed,
    shared_state_faults,
    unpriced,
)
from pointsman.config.base import sections_in
from pointsman.config.model_names import known_name, split_inherited
from pointsman.config.schema import Agent, Config, ModelChoice
from pointsman.core.calls import RulePhase
from pointsman.core.endpoints import POOL, CallRoute, Endpoint, Target
from pointsman.core.errors import ConfigError, InputError
from pointsman.gateway.body import Body
from pointsman.gateway.hosts import CLIENT, Caller
from pointsman.providers.addresses import address_of
from pointsman.routing.model_router import ModelRouter, NoProviderError
from pointsman.routing.rules import CallFacts

AUTO = "auto"
_LONGEST_NAME = 512


@dataclass(frozen=True, slots=True)
class Upstream:
    """Where a bare model name goes. With a `url`, it is the address that a wrapped program would have called."""

    provider: str
    url: str | None = None
    # Codex calls another address when it is logged in to ChatGPT.
    with_chatgpt_login: "Upstream | None" = None

    def is_at(self, endpoint: Endpoint) -> bool:
        return self.url is not None and _root(endpoint) == _root(Endpoint("", self.provider, self.url))


class Choice(NamedTuple):
    """`asked` holds the model that the client asked for, or that pool's members.

    `otherwise` is for a request that cannot be translated for the route. `imposed` pairs a target that has some of the
    defaults' settings, which give way to the client's, with those that are its own.
    """

    route: CallRoute
    asked: tuple[Target, ...]
    imposed: Sequence[tuple[Target, Mapping[str, Any]]]
    otherwise: CallRoute | None = None


class Routes:
    """The first `optional_rules` only save money, so a request that their model cannot take goes past them."""

    def __init__(self, config: Config, optional_rules: int = 0) -> None:
        self._config = config
        self._optional_rules = optional_rules
        self._auto_router = ModelRouter(config)
        # The defaults' settings are meant for the default model, not for one that a client names.
        defaults = config.defaults.model_copy(update={"settings": {}})
        self._router = self._auto_router.under(config.model_copy(update={"defaults": defaults}))
        self._asker = lru_cache(maxsize=1024)(self._read_name)
        self._known_choice = lru_cache(maxsize=4096)(self._choose)
        # The models that the config names, which `GET /v1/models` lists.
        self.named = list(dict.fromkeys(self._names()))

    def choose(self, model: str, upstream: Upstream, caller: Caller, labels: Mapping[str, str], body: Body) -> Choice:
        facts = (model, upstream, caller.agent, caller.phase, tuple(labels.items()))
        choice = self._known_choice(*facts)
        if choice.route.candidates or (choice.otherwise and choice.otherwise.candidates):
            # A learned router judges the first prompt, so that every step of a conversation gets the same model.
            return self._choose(*facts, body.opening.prompt)
        return choice

    def _choose(
        self,
        model: str,
        upstream: Upstream,
        name: str,
        phase: RulePhase,
        labels: tuple[tuple[str, str], ...],
        prompt: str | None = None,
    ) -> Choice:
        agent, asked = self._asker(model, upstream, name)
        imposed: list[tuple[Target, Mapping[str, Any]]] = []

        def route_for(facts: CallFacts) -> CallRoute:
            route = self._router_of(agent).with_labels(dict(labels)).route(facts, agent, prompt)
            if not agent.model and self._config.defaults.settings:
                bare = self._router.with_labels(dict(labels)).route(facts, agent, route.learned)
                imposed.extend(zip(route.reachable, (each.settings for each in bare.reachable), strict=True))
            return route

        route = route_for(CallFacts(phase, name))
        if caps_cost(self._config):
            preflight(self._config, route.reachable, need_keys=False)
        if route.rule is not None and route.rule < self._optional_rules:
            return Choice(route, asked, imposed, route_for(CallFacts("direct", name)))
        return Choice(route, asked, imposed)

    def _router_of(self, agent: Agent) -> ModelRouter:
        return self._router if agent.model else self._auto_router

    def knows(self, model: str, upstream: Upstream, labels: Mapping[str, str]) -> bool:
        """Whether a request for this model has somewhere to go. Only the provider knows if it has such a model."""
        with suppress(ConfigError, InputError):
            route = self._known_choice(model, upstream, CLIENT, "direct", tuple(labels.items())).route
            if any(not self._faults([target]) for target in route.reachable):
                return True
        return model in self.named

    def faults(self) -> list[ConfigError]:
        """What would keep calls from the models that the config names."""
        return self._faults(list(self._targets(self._all_rules())))

    def check_optional_rules(self, upstreams: Sequence[Upstream]) -> None:
        """Raises unless they can serve the requests that a wrapped program has for one of its addresses."""
        faults: list[ConfigError] = []
        for upstream in upstreams if self._optional_rules else ():
            try:
                targets = self._router.resolve(0, self._asker("any", upstream, CLIENT)[0]).reachable
            except ConfigError as error:
                faults.append(error)
                continue
            if not (found := self._faults(targets, upstream)):
                return
            faults += found
        for fault in faults:
            raise fault

    def _faults(self, targets: Sequence[Target], own: Upstream | None = None) -> list[ConfigError]:
        keyed = [target for target in targets if not (own and own.is_at(target.endpoint))]
        unknown = unpriced(targets, price_list(self._config)) if caps_cost(self._config) else ()
        return [*endpoint_faults(keyed), *shared_state_faults(self._config), *map(price_needed, unknown)]

    def _all_rules(self) -> list[int | None]:
        return [*([None] if self._config.defaults.model else []), *range(len(self._config.model_routing.rules))]

    def _targets(self, rules: Iterable[int | None]) -> Iterator[Target]:
        """A rule with a bare model is left out, since it takes the address of each request."""
        for index in rules:
            route = None if index is None else self._config.model_routing.rules[index].route
            if route is None or route.provider or route.base_url or self._has_prefix(str(route.model)):
                with suppress(NoProviderError):
                    yield from self._router.resolve(index, Agent(name=CLIENT)).reachable

    def _has_prefix(self, model: str) -> bool:
        return ":" in model and known_name(model.partition(":")[0], self._config.endpoints) is not None

    def _read_name(self, model: str, upstream: Upstream, name: str) -> tuple[Agent, tuple[Target, ...]]:
        if not (0 < len(model := model.strip()) <= _LONGEST_NAME and model.isprintable()):
            raise InputError(f'model should be a name such as "openai:gpt-6.1-sol" or "{AUTO}"')
        if model == AUTO and (upstream.url is None or self._config.defaults.model):
            agent = Agent(name=name)
            if not self._config.defaults.model:
                return agent, ()  # A rule may yet give it one.
        elif self._names_endpoint(model, upstream):
            agent = Agent(name=name, model=model)
        else:
            elsewhere = upstream.url is not None and not upstream.is_at(self._endpoint(upstream.provider))
            agent = Agent(name=name, model=f"{upstream.provider}:{model}", base_url=upstream.url if elsewhere else None)
        target = self._router_of(agent).resolve(None, agent).targets[0]
        is_folder = target.endpoint.provider == "local" and os.path.exists(os.path.expanduser(target.model))
        if is_folder and model not in self.named:
            raise InputError("a request cannot name a folder as its model; name it in the config")
        return agent, target.members or (target,)

    def _names_endpoint(self, model: str, upstream: Upstream) -> bool:
        if ":" not in model:
            return False
        own_server = upstream.url or os.environ.get(f"{upstream.provider.upper()}_BASE_URL")
        try:
            return split_inherited(model, upstream.provider, own_server, self._config.endpoints)[0] is not None
        except ConfigError:
            if upstream.url is None:
                raise
            return False  # A wrapped program would have sent this name as it is.

    def _endpoint(self, provider: str) -> Endpoint:
        return self._router.resolve(None, Agent(name=CLIENT, model=f"{provider}:{AUTO}")).targets[0].endpoint

    def _names(self) -> Iterator[str]:
        config = self._config
        yield from [AUTO] if config.defaults.model or config.model_routing.rules else []
        yield from (f"{POOL}:{name}" for name in config.pools)
        yield from (target.name for target in self._targets(self._all_rules()) if self._has_prefix(target.name))
        models = (section.model for _, section in sections_in(config) if isinstance(section, ModelChoice))
        yield from (model for model in models if isinstance(model, str) and self._has_prefix(model))
        yield from config.prices


@lru_cache(maxsize=1024)
def _root(endpoint: Endpoint) -> str | None:
    address = None if endpoint.provider in ("local", "object") else address_of(endpoint)
    return address.url.removesuffix("/v1") if address else None
