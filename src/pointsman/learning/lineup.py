"""The models that `measure` compares, resolved and checked before any call."""

from collections.abc import Callable, Sequence

from pointsman.calls.call import CallContext
from pointsman.calls.client import ModelClient, preflight, price_list
from pointsman.config.inheritance import ResolvedModel, inherit
from pointsman.config.schema import Agent, Alternative, Config
from pointsman.core.endpoints import Target
from pointsman.core.errors import InputError, did_you_mean
from pointsman.core.events import Event
from pointsman.learning.outcomes import MAX_MODELS
from pointsman.providers.prices import Price
from pointsman.routing.model_router import ModelRouter
from pointsman.runtime.prompts import agent_system


class Lineup:
    """Each model stands alone: no rule or fallback applies. `agent` lends its prompt and settings, but no tool."""

    def __init__(
        self,
        config: Config,
        models: Sequence[str],
        *,
        judge: str | None = None,
        agent: str | None = None,
        max_output_tokens: int | None = None,
    ) -> None:
        if not 1 <= len(models) <= MAX_MODELS:
            raise InputError(f"name 1 to {MAX_MODELS} models, as --models NAME:MODEL,NAME:MODEL")
        agents = {each.name: each for each in config.agents}
        if agent is not None and agent not in agents:
            raise InputError(f'there is no agent "{agent}"; {did_you_mean(agent, agents)}')
        speaker = Agent(name="measure") if agent is None else agents[agent]
        router, defaults = ModelRouter(config), inherit(config.defaults, ResolvedModel(), config.endpoints)

        def target(name: str, parent: ResolvedModel, cap: int | None = None) -> Target:
            choice = Alternative.read({"model": name, "max_output_tokens": cap}, "option")
            return router.target(inherit(choice, parent, config.endpoints))

        own = inherit(speaker, defaults, config.endpoints)
        self.models = {name: target(name, own, max_output_tokens) for name in models}
        # A cap that suits the answers could cut the verdict short.
        self.judge = None if judge is None else target(judge, defaults._replace(max_output_tokens=None))
        self.system = agent_system(speaker)
        self.concurrency = config.defaults.max_concurrency
        self._prices = price_list(config)
        self._config, self._targets = config, [*self.models.values(), *filter(None, [self.judge])]
        preflight(config, self._targets)

    def price(self, target: Target, input_tokens: int = 0) -> Price | None:
        return self._prices.of(target, input_tokens)

    def context(self, client: ModelClient, emit: Callable[[Event], None], check: Callable[[], None]) -> CallContext:
        """One ledger for every model and the judge."""
        return client.context(self._config, self._targets, emit=emit, check=check)
