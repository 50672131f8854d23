"""Model routing: the first rule that matches, then the agent, then the defaults."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from pointsman.config.inheritance import ResolvedModel, has_unbound_key, inherit, unbound_key_error
from pointsman.config.model_names import known_name, provider_hint
from pointsman.config.schema import COORDINATOR, Agent, Alternative, Config, Coordinator, EndpointSettings, ModelChoice
from pointsman.core.calls import LearnedPick, ModelRef
from pointsman.core.endpoints import OBJECT_PROVIDER, POOL, PROVIDERS, CallRoute, Endpoint, Target
from pointsman.core.errors import ConfigError, did_you_mean
from pointsman.routing.rules import CallFacts, RuleIndex, describe_match

if TYPE_CHECKING:
    from pointsman.routing.learned import LearnedRouter

AgentLike = Agent | Coordinator


class NoModelError(ConfigError):
    """Neither a rule, the agent nor the defaults name a model."""


class NoProviderError(ConfigError):
    """A bare model name has no provider to inherit."""


class ModelRouter:
    """Resolves calls under one config, which it never changes."""

    def __init__(self, config: Config, rules: RuleIndex | None = None) -> None:
        self.config = config
        self.rules = rules or RuleIndex(config.model_routing.rules)
        self._labels: Mapping[str, str] = {}
        self._defaults = inherit(config.defaults, ResolvedModel(), config.endpoints)
        self._key_addresses: dict[int, tuple[ModelChoice, object]] = {}
        self._routes: dict[tuple[int | None, str, object], tuple[AgentLike, CallRoute]] = {}

    def under(self, config: Config) -> "ModelRouter":
        """A router for another config, which keeps what the two have in common."""
        if config is self.config:
            return self
        return ModelRouter(config, self.rules if config.model_routing is self.config.model_routing else None)

    def with_labels(self, labels: Mapping[str, str]) -> "ModelRouter":
        """A router for calls that carry these labels."""
        labelled = copy(self)
        labelled._labels = labels
        return labelled

    def route(self, facts: CallFacts, agent: AgentLike, prompt: str | LearnedPick | None = None) -> CallRoute:
        """The call's models. A rule's learned router judges the `prompt`, unless that is the pick it made earlier."""
        index = self._first_match(facts, agent)
        key = (index, facts.agent, agent.model if isinstance(agent.model, str) else type(agent))
        known = self._routes.get(key)
        if known is None or known[0] is not agent:
            if len(self._routes) > 10_000:
                self._routes.clear()
            known = self._routes[key] = (agent, self.resolve(index, agent))
        route = known[1]
        return self._learned(route, prompt) if route.candidates and prompt is not None else route

    def resolve(self, index: int | None, agent: AgentLike) -> CallRoute:
        """The models that a rule, or no rule, gives to the agent's calls."""
        own = inherit(agent, self._defaults, self.config.endpoints)
        if index is None:
            name = getattr(agent, "name", COORDINATOR)
            if own.model is None:
                raise NoModelError(f'"{name}" has no model: set one on it or in the defaults, as NAME:MODEL')
            backups = self._targets(agent.fallback, own)
            if agent.model is None and not backups:
                backups = self._targets(self.config.defaults.fallback, self._shared(agent))
            source = "the default model" if agent.model is None else f"the model of {name}"
            unmatched = "no rule; " if self.config.model_routing.rules else ""
            return CallRoute((self.target(own), *backups), unmatched + source)
        rule = self.config.model_routing.rules[index]
        resolved = self._inherit(rule.route, own)
        # A rule that moves the call may be keeping it private, so the agent's backups do not go along.
        backups = self._targets(rule.route.fallback or (agent.fallback if resolved.address == own.address else ()), own)
        learned = _learned_router(rule.route.learned).models if rule.route.learned else ()
        return CallRoute(
            (self.target(resolved), *backups),
            f"rule {index} matches {describe_match(rule.match)}",
            index,
            self._targets(rule.route.escalate, own),
            {name: self.target(inherit(Alternative(model=name), resolved, self.config.endpoints)) for name in learned},
            baseline=self._baseline(own),
        )

    def compaction_route(self, name: str, agent: AgentLike) -> CallRoute | None:
        """The route of a rule that names this phase. Any other could send a private conversation elsewhere."""
        index = self._first_match(facts := CallFacts("compaction", name), agent)
        named = index is not None and self.config.model_routing.rules[index].match.phase == "compaction"
        return self.route(facts, agent) if named else None

    def own_model(self, agent: Agent) -> str:
        """The agent's model before any rule, or "" if only rules give it one."""
        return inherit(agent, self._defaults, self.config.endpoints).model or ""

    def profiler_route(self, team_endpoints: Sequence[Endpoint]) -> CallRoute:
        """The profiler's own model, else the coordinator's, else the default if the team already calls its endpoint."""
        settings, coordinator = self.config.execution_routing, self.config.coordinator
        index = self._first_match(CallFacts("coordinator", COORDINATOR), coordinator)
        resolved = inherit(coordinator, self._defaults, self.config.endpoints)
        if index is not None:
            resolved = inherit(self.config.model_routing.rules[index].route, resolved, self.config.endpoints)
        target = self.target(inherit(settings, resolved, self.config.endpoints))
        named = inherit(settings, ResolvedModel(), self.config.endpoints)
        by_default = index is None and _names_no_model(coordinator) and not (named.provider or named.base_url)
        if by_default and target.endpoint not in team_endpoints:
            raise ConfigError(
                f'hybrid routing would send the goal to "{target.endpoint.name}", which no agent of the team uses; '
                'set execution_routing.model as NAME:MODEL, or use strategy = "deterministic"'
            )
        source = "execution_routing" if settings.model else "the defaults" if by_default else "the coordinator"
        return CallRoute((target,), f"the profiler takes the model of {source}")

    def target(self, resolved: ResolvedModel) -> Target:
        if resolved.model is None:
            raise NoModelError("no model is set: name one in the defaults, as NAME:MODEL")
        if resolved.provider == POOL and POOL not in self.config.endpoints:
            return self._pool(resolved, resolved.model)
        return Target(
            self._endpoint(resolved),
            resolved.model,
            resolved.settings,
            resolved.max_output_tokens,
            resolved.context_window,
        )

    def _first_match(self, facts: CallFacts, agent: AgentLike) -> int | None:
        if self.rules.asks_model:
            own = inherit(agent, self._defaults, self.config.endpoints)
            facts = facts._replace(model=own.model or "", endpoint=str(own.provider))
        return self.rules.first_match(facts._replace(labels=self._labels) if self._labels else facts)

    def _baseline(self, own: ResolvedModel) -> ModelRef | None:
        try:
            target = self.target(own)
        except ConfigError:
            return None  # Only rules give this agent a model.
        target = target.members[0] if target.members else target
        return ModelRef(target.endpoint.name, target.endpoint.provider, target.model)

    def _pool(self, pool: ResolvedModel, name: str) -> Target:
        pools, endpoints = self.config.pools, self.config.endpoints
        if name not in pools:
            raise ConfigError(
                f'there is no pool "{name}"; write NAME:MODEL, or name a pool: {did_you_mean(name, pools)}'
            )
        if pool.base_url or pool.api_key or pool.api_key_env or pool.region:
            raise ConfigError(f'"pool:{name}" has no address or key of its own; set those on its members')
        members = []
        for choice in pools[name].members:
            member = inherit(
                choice, ResolvedModel(settings=pool.settings, max_output_tokens=pool.max_output_tokens), endpoints
            )
            if member.provider == POOL and POOL not in endpoints:
                raise ConfigError(f'the pool "{name}" has a pool as a member; list its members instead')
            members.append(self.target(member._replace(context_window=member.context_window or pool.context_window)))
        return Target(Endpoint(POOL, POOL), name, pool.settings, pool.max_output_tokens, members=tuple(members))

    def _targets(self, choices: Sequence[ModelChoice], parent: ResolvedModel) -> tuple[Target, ...]:
        return tuple(self.target(self._inherit(choice, parent)) for choice in choices)

    def _inherit(self, choice: ModelChoice, parent: ResolvedModel) -> ResolvedModel:
        """One route can apply to agents on several endpoints, but its key belongs to only one of them."""
        resolved = inherit(choice, parent, self.config.endpoints)
        if has_unbound_key(choice, self.config.endpoints):
            _, address = self._key_addresses.setdefault(id(choice), (choice, resolved.address))
            if address != resolved.address:
                raise unbound_key_error(choice)
        return resolved

    def _shared(self, agent: AgentLike) -> ResolvedModel:
        """The defaults' address with the agent's settings, for the defaults' own backups."""
        settings = {**self._defaults.settings, **agent.settings}
        cap = agent.max_output_tokens or self._defaults.max_output_tokens
        return self._defaults._replace(settings=settings, max_output_tokens=cap)

    def _endpoint(self, resolved: ResolvedModel) -> Endpoint:
        endpoints, name = self.config.endpoints, resolved.provider
        if name is not None and not isinstance(name, str):
            if not hasattr(name, "complete") and resolved.model != name.model_name:
                raise ConfigError(
                    f'"{resolved.model}" cannot inherit its provider from a model object; write NAME:MODEL'
                )
            label = str(getattr(name, "system", "model"))
            return Endpoint(label, OBJECT_PROVIDER, model_object=name)
        if name is None and not resolved.base_url:
            hint = provider_hint(str(resolved.model), endpoints)
            raise NoProviderError(f'the model "{resolved.model}" has no known provider; write NAME:MODEL, {hint}')
        if name is not None and not known_name(name, endpoints):
            raise ConfigError(f'unknown provider "{name}"; {did_you_mean(name, (*endpoints, *PROVIDERS))}')
        name = name or "openai"
        entry = endpoints.get(name)
        if resolved.base_url and resolved.base_url != (entry and entry.base_url):
            protocol = entry.provider if entry else name
            parts = urlsplit(resolved.base_url)
            endpoint = Endpoint(
                parts.netloc + parts.path, "openai" if protocol == "local" else protocol, resolved.base_url
            )
        else:
            endpoint = _configured(name, entry) if entry else Endpoint(name, name)
        if resolved.api_key_env or resolved.api_key:
            endpoint = replace(endpoint, api_key_env=resolved.api_key_env, api_key=resolved.api_key)
        return replace(endpoint, region=resolved.region) if resolved.region else endpoint

    def _learned(self, route: CallRoute, prompt: str | LearnedPick) -> CallRoute:
        pick = prompt if isinstance(prompt, LearnedPick) else self._pick(route, prompt)
        target = next((each for each in route.candidates.values() if pick.familiar and each.name == pick.model), None)
        why = f"the learned router picks {pick.model}" if target else "the prompt is unlike the learned router's data"
        targets = (target or route.targets[0], *route.targets[1:])
        return replace(route, targets=targets, reason=f"{route.reason}; {why}", learned=pick)

    def _pick(self, route: CallRoute, prompt: str) -> LearnedPick:
        assert route.rule is not None
        router = _learned_router(self.config.model_routing.rules[route.rule].route.learned or "")
        choice = router.choose(prompt)
        # The file may have been refitted since the route was resolved, on models that the route does not have.
        target = route.candidates.get(choice.model)
        familiar = choice.familiar and target is not None
        return LearnedPick((target if target and familiar else route.targets[0]).name, dict(choice.scores), familiar)


def _names_no_model(choice: ModelChoice) -> bool:
    return choice.model is None and choice.provider is None and choice.base_url is None


def _configured(name: str, entry: EndpointSettings) -> Endpoint:
    return Endpoint(name, **{**entry.__dict__, "headers": tuple(entry.headers.items())})


def _learned_router(path: str) -> "LearnedRouter":
    file = Path(path).absolute()
    return _load_learned(file, file.stat().st_mtime_ns if file.exists() else 0)


@lru_cache(maxsize=32)
def _load_learned(path: Path, _modified: int) -> "LearnedRouter":
    from pointsman.routing.learned import LearnedRouter

    return LearnedRouter.load(path)
