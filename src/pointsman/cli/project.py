"""Opens the config for a command, asking for trust on a terminal."""

import os
import sys
from pathlib import Path

from pointsman.api.defaults import with_defaults
from pointsman.cli.output import note, one_line
from pointsman.config.project import Project, open_project
from pointsman.config.trust import grant_trust, is_trusted, privileged_actions


def interactive() -> bool:
    return bool(sys.stdin and sys.stdin.isatty() and sys.stderr.isatty())


def confirm(question: str) -> bool:
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    # Unbuffered, since a thread that is left holding stdin's lock would abort the interpreter's exit.
    return os.read(sys.stdin.fileno(), 4096).strip().lower() in (b"y", b"yes")


def trusted_project(config: Path | None, model: str | None = None) -> Project:
    """The project, with a team and a model filled in. Its `notes` say what was assumed."""
    project = open_project(config)
    ask_for_trust(project)
    return with_defaults(project, model)


def ask_for_trust(project: Project) -> None:
    source = project.source
    if source and source.found and interactive() and not is_trusted(source.path, project.config):
        note(f"{one_line(str(source.path))} is not trusted yet. It would:")
        for power in privileged_actions(project.config):
            note(f"  {one_line(power)}")
        if confirm("Trust it?"):
            grant_trust(source.path, project.config)
    project.require_trust()
