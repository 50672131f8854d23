"""The config that a command works under: the one named, the one found, or the starter."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from pointsman.api.starter import starter_model, starter_team
from pointsman.config.files import find_config, read_config
from pointsman.config.model import Config
from pointsman.config.options import overlay
from pointsman.config.trust import require_trust
from pointsman.core.errors import ConfigError


@dataclass(frozen=True, slots=True)
class Source:
    """A config file. One that was found, not named, needs trust."""

    path: Path
    found: bool


@dataclass(slots=True)
class Project:
    config: Config
    source: Source | None = None
    # What was assumed, for the command to say.
    notes: list[str] = field(default_factory=list)

    @property
    def folder(self) -> Path:
        """Where import paths are also looked for."""
        return self.source.path.parent if self.source else Path.cwd()

    def require_file(self) -> Path:
        if self.source is None:
            raise ConfigError("there is no pointsman.toml in this folder or a parent; run: pointsman init")
        return self.source.path

    def require_trust(self) -> None:
        if self.source and self.source.found:
            require_trust(self.source.path, self.config)

    def completed(self, model: str | None = None) -> "Project":
        """With the starter team if it has no agents, and with a default model if it names none at all."""
        config, notes = self.config, []
        if not config.agents:
            config = config.model_copy(update={"agents": starter_team()})
        # A config that names its models must not have a call sent elsewhere because some key happens to be set.
        chooses = config.model_routing.rules or config.endpoints or any(agent.model for agent in config.agents)
        unset = model is None and config.defaults.model is None
        if unset and (
            starter := starter_model(guess=not (chooses or config.defaults.base_url or config.defaults.provider))
        ):
            model, why = starter
            notes.append(f"Using {model}, since {why}.")
        elif model is not None and self.source is None:
            notes.append(f"Using {model}, since --model names it.")
        return Project(config if model is None else overlay(config, {"model": model}), self.source, notes)


def open_project(named: str | os.PathLike[str] | None = None, start: Path | None = None) -> Project:
    """Reads the config, and does not check its trust. `start` is where the search begins."""
    path = Path(named) if named is not None else find_config(start or Path.cwd())
    if path is None:
        return Project(Config())
    return Project(read_config(path), Source(path.absolute(), found=named is None))
