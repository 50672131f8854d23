"""Connects a run's calls to its models, its budget and its record."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from pointsman.api.readiness import check_targets, price_list
from pointsman.calls.attempt import Wiring
from pointsman.calls.budget import Budget
from pointsman.calls.health import Health
from pointsman.calls.ledger import Ledger
from pointsman.calls.lines import Lines
from pointsman.calls.secrets import Secrets
from pointsman.config.model import Address, Agent, Config, McpServer
from pointsman.config.section import sections_in
from pointsman.core.calls import CallRecord
from pointsman.core.endpoints import Endpoint, Target
from pointsman.core.events import Event
from pointsman.providers.contract import Adapter


@dataclass(frozen=True, slots=True)
class Reach:
    """The models that some work could call, under its config."""

    config: Config
    targets: Sequence[Target] = ()
    team: Sequence[Agent] = ()
    stand_in: Adapter | None = None

    def checked(self) -> "Reach":
        """Refuses work that could not call one of its models or, under a cost cap, could not price one."""
        prices = None if self.config.budget.max_cost is None else price_list(self.config)
        check_targets(self.targets, prices, need_keys=self.stand_in is None)
        return self

    def wiring(
        self,
        lines: Lines,
        health: Health,
        emit: Callable[[Event], None],
        check: Callable[[], None],
        earlier: Sequence[CallRecord] = (),
    ) -> Wiring:
        """The `earlier` calls count against the budget."""
        caps = self.config.budget
        tokens = sum(call.input_tokens + call.output_tokens for call in earlier)
        ledger = Ledger(caps.max_tokens, caps.max_cost, tokens, sum(call.cost or 0.0 for call in earlier))
        wiring = Wiring(lines, health, price_list(self.config), Budget(ledger), Secrets(self._endpoints()), emit, check)
        wiring.call_timeout, wiring.stand_in = self.config.defaults.call_timeout, self.stand_in
        return wiring

    def _endpoints(self) -> Iterator[Endpoint]:
        """Every key that the config names is a secret, also one that this work would not use."""
        yield from (target.endpoint for target in self.targets)
        for _, section in sections_in((self.config, *self.team)):
            if isinstance(section, Address):
                headers = tuple(getattr(section, "headers", {}).items())
                yield Endpoint("", "", api_key_env=section.api_key_env, api_key=section.api_key, headers=headers)
            elif isinstance(section, McpServer):
                # Like a header, a variable is taken for a secret by its name, or that of the one it is read from.
                given = tuple((f"{name} {value}", os.path.expandvars(value)) for name, value in section.env.items())
                yield Endpoint("", "", headers=given)
