"""Connects a run's calls to its models, its budget and its record."""

from collections.abc import Sequence
from dataclasses import dataclass

from pointsman.calls.client import preflight
from pointsman.config.schema import Agent, Config
from pointsman.core.endpoints import Target
from pointsman.providers.adapter import Adapter


@dataclass(frozen=True, slots=True)
class Reach:
    """The models that some work could call, under its config."""

    config: Config
    targets: Sequence[Target] = ()
    team: Sequence[Agent] = ()
    stand_in: Adapter | None = None

    def checked(self) -> "Reach":
        """Refuses work that could not call one of its models or, under a cost cap, could not price one."""
        preflight(self.config, self.targets, need_keys=self.stand_in is None)
        return self
