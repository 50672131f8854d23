"""The built-in execution router: no model call, and the same answer every time."""

from pointsman.core.decisions import RoutingDecision
from pointsman.routing.context import RoutingContext
from pointsman.routing.goals.verdict import judge


class DeterministicRouter:
    """Chooses one agent or a team from the wording of the goal. Its reasons quote the words that decided."""

    version = "deterministic-v2"

    def decide(self, context: RoutingContext) -> RoutingDecision:
        if not context.roster:
            reason = "The roster is empty, so no one agent can take the goal."
            return RoutingDecision("team", (reason,), self.version, 1.0)
        mode, reasons, confidence = judge(context.goal)
        return RoutingDecision(mode, reasons, self.version, confidence)
