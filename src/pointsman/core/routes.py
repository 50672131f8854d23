"""The models that a call may use, in order."""

from dataclasses import dataclass

from pointsman.core.calls import LearnedPick
from pointsman.core.endpoints import Target


@dataclass(frozen=True, slots=True)
class CallRoute:
    """`targets` is the chosen model and then its backups. `rule` is the index of the rule that matched."""

    targets: tuple[Target, ...]
    reason: str
    rule: int | None = None
    escalations: tuple[Target, ...] = ()
    # The models that a learned router may pick for other prompts.
    candidates: tuple[Target, ...] = ()
    learned: LearnedPick | None = None

    @property
    def reachable(self) -> tuple[Target, ...]:
        return (*self.targets, *self.escalations, *self.candidates)
