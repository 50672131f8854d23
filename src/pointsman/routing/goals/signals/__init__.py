"""The named signals that are weighed. Each finds the words that show it, and says how strong it is."""

from pointsman.routing.goals.signals import lookups, parties, single, work
from pointsman.routing.goals.signals.evidence import Signal

_NAMES = vars(work) | vars(lookups) | vars(parties) | vars(single)
SIGNALS = [item for item in _NAMES.values() if isinstance(item, Signal)]
