"""The models that `measure` compares, resolved and checked before any call."""

from collections.abc import Callable, Sequence

from pointsman.api.readiness import check_targets, price_list
from pointsman.calls.attempt import Wiring
from pointsman.calls.budget import Budget
from pointsman.calls.health import Health
from pointsman.calls.ledger import Ledger
from pointsman.calls.lines import Lines
from pointsman.calls.secrets import Secrets
from pointsman.config.inheritance import Placement, inherit
from pointsman.config.model import Agent, Alternative, Config
from pointsman.core.endpoints import Target
from pointsman.core.errors import InputError
from pointsman.core.events import Event
from pointsman.core.hints import did_you_mean
from pointsman.learning.outcomes import MAX_MODELS
from pointsman.providers.prices import Price
from pointsman.routing.models import ModelRouter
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
        router, defaults = ModelRouter(config), inherit(config.defaults, Placement(), config.endpoints)

        def target(name: str, parent: Placement, cap: int | None = None) -> Target:
            choice = Alternative.read({"model": name, "max_output_tokens": cap}, "option")
            return router.target(inherit(choice, parent, config.endpoints))

        own = inherit(speaker, defaults, config.endpoints)
        self.models = {name: target(name, own, max_output_tokens) for name in models}
        # A cap that suits the answers could cut the verdict short.
        self.judge = None if judge is None else target(judge, defaults._replace(max_output_tokens=None))
        self.system = agent_system(speaker)
        self.concurrency = config.defaults.max_concurrency
        self._config, self._prices = config, price_list(config)
        self._targets = [*self.models.values(), *filter(None, [self.judge])]
        check_targets(self._targets, None if config.budget.max_cost is None else self._prices, need_keys=True)

    def price(self, target: Target, input_tokens: int = 0) -> Price | None:
        return self._prices.find(target.endpoint.name, target.endpoint.provider, target.model, input_tokens)

    def wiring(self, emit: Callable[[Event], None], check: Callable[[], None]) -> Wiring:
        """One ledger for every model and the judge."""
        config = self._config
        variables = [entry.api_key_env for entry in config.endpoints.values() if entry.api_key_env]
        return Wiring(
            lines=Lines(),
            health=Health(),
            prices=self._prices,
            budget=Budget(Ledger(config.budget.max_tokens, config.budget.max_cost)),
            secrets=Secrets((target.endpoint for target in self._targets), variables),
            emit=emit,
            check=check,
            call_timeout=config.defaults.call_timeout,
        )
