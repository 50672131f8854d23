"""The named signals that are weighed. Each finds the words that show it, and says how strong it is."""

from pointsman.routing.goals.reading import Reading
from pointsman.routing.goals.signals import lookups, parties, single, work
from pointsman.routing.goals.signals.evidence import Evidence, Signal

_NAMES = vars(work) | vars(lookups) | vars(parties) | vars(single)
SIGNALS = [item for item in _NAMES.values() if isinstance(item, Signal)]


def shown(goal: Reading) -> list[tuple[Signal, Evidence]]:
    """The signals that a goal shows, each with its evidence."""
    tags = set(goal.tagged)
    possible = [signal for signal in SIGNALS if not signal.needs or not tags.isdisjoint(signal.needs)]
    return [(signal, evidence) for signal in possible if (evidence := signal.find(goal))]
