"""A run's config and options as they are stored: JSON, with no key and no Python object."""

from dataclasses import dataclass, field
from typing import Any

# Stands for a secret or a Python object, which only the caller can give again.
WITHHELD = "<withheld>"


def has_withheld(described: Any) -> bool:
    if isinstance(described, dict):
        return any(map(has_withheld, described.values()))
    if isinstance(described, list):
        return any(map(has_withheld, described))
    return isinstance(described, str) and described.startswith(WITHHELD)


@dataclass(slots=True)
class RunSnapshot:
    """The stored form of a `RunSpec`. Its field names are part of the stored format."""

    config: dict[str, Any] = field(default_factory=dict)
    # The topology options, with `tasks` and `output_type`.
    options: dict[str, Any] = field(default_factory=dict)
    config_file: str | None = None
    config_found: bool = False
    import_folder: str | None = None
    # Whether the caps were the run's own, and not its orchestrator's.
    own_caps: bool = True
    # Whether the agents were those of the config file, as against ones made in code.
    team_from_file: bool = False
    # The options that are never recorded, and without which the run would not go on as it began.
    needs: tuple[str, ...] = ()
    # For a run on Temporal: the server's address, and the workspace if the caller named one.
    temporal: str | None = None
    named_workspace: str | None = None

    @property
    def needs_python(self) -> bool:
        """Whether the run had objects that the command cannot give it again."""
        own = self.config.get("agents") if self.config_file else self.config
        return bool(self.needs) or has_withheld([own, self.options])
