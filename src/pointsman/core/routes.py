"""The models that a call may use, in order."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from pointsman.core.calls import LearnedPick
from pointsman.core.endpoints import Target


@dataclass(frozen=True, slots=True)
class CallRoute:
    """`targets` is the chosen model and then its backups. `rule` is the index of the rule that matched."""

    targets: tuple[Target, ...]
    reason: str
    rule: int | None = None
    escalations: tuple[Target, ...] = ()
    # The models that a learned router may pick, by the names that it knows them by.
    candidates: Mapping[str, Target] = field(default_factory=dict)
    learned: LearnedPick | None = None

    @property
    def reachable(self) -> tuple[Target, ...]:
        return (*self.targets, *self.escalations, *self.candidates.values())
