"""The built-in execution router: no model call, and the same answer every time."""

from pointsman.core.decisions import RoutingDecision
from pointsman.routing.context import RoutingContext
from pointsman.routing.text import instruction, length_units


class DeterministicRouter:
    """Chooses one agent or a team from the wording of the goal."""

    version = "deterministic-v1"

    def decide(self, context: RoutingContext) -> RoutingDecision:
        if not context.roster:
            return RoutingDecision(
                "team", ("The roster is empty, so no one agent can take the goal.",), self.version, 1.0
            )
        if length_units(instruction(context.goal)) > 200:
            return RoutingDecision("team", ("The instruction is over 200 units long.",), self.version, 0.6)
        return RoutingDecision("single", ("The instruction is short.",), self.version, 0.6)
