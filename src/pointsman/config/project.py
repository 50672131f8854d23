"""The config that a command uses, and the file that it came from."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from pointsman.config.loading import find_config, read_config
from pointsman.config.schema import Agent, Config
from pointsman.config.trust import require_trust
from pointsman.core.errors import ConfigError, InputError, did_you_mean


@dataclass(frozen=True, slots=True)
class Source:
    """A config file. One that was found, not named, needs trust."""

    path: Path
    found: bool


@dataclass(slots=True)
class Project:
    config: Config
    source: Source | None = None
    # The defaults that were filled in, for the command to print.
    notes: list[str] = field(default_factory=list)

    @property
    def folder(self) -> Path:
        """Where import paths are also looked for."""
        return self.source.path.parent if self.source else Path.cwd()

    def agent(self, name: str) -> Agent:
        agents = {agent.name: agent for agent in self.config.agents}
        if name not in agents:
            raise InputError(f'there is no agent "{name}"; {did_you_mean(name, agents)}')
        return agents[name]

    def require_file(self) -> Path:
        if self.source is None:
            raise ConfigError("there is no pointsman.toml in this folder or a parent; run: pointsman init")
        return self.source.path

    def require_trust(self) -> None:
        if self.source and self.source.found:
            require_trust(self.source.path, self.config)


def open_project(named: str | os.PathLike[str] | None = None, start: Path | None = None) -> Project:
    """Reads the config, and does not check its trust. `start` is where the search begins."""
    path = Path(named) if named is not None else find_config(start or Path.cwd())
    if path is None:
        return Project(Config())
    return Project(read_config(path), Source(path.absolute(), found=named is None))
