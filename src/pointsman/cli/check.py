"""`pointsman check`."""

from typing import Annotated

from typer import Exit, Option

from pointsman.cli import options as opt
from pointsman.cli.output import answer, answer_json, one_line, stdout_guarded


def check(
    config: opt.ConfigFile = None,
    strict: Annotated[bool, Option("--strict", help="Exits 1 if there is any warning.")] = False,
    as_json: opt.AsJson = False,
) -> None:
    """Validates a config, shows each phase's model, and lists dead rules, missing keys and missing prices."""
    from pointsman.api.check import check_project
    from pointsman.cli.explain import call_table
    from pointsman.cli.summary import counted
    from pointsman.config.project import open_project

    project = open_project(config)
    path = project.require_file()
    with stdout_guarded():
        found = check_project(project)
    if as_json:
        answer_json(found.to_dict())
    else:
        warnings = [one_line(f"warning: {finding.message}") for finding in found.findings]
        verdict = one_line(f"{path} is valid, with {counted(len(warnings), 'warning')}.")
        answer("\n".join([*call_table(found.calls), *warnings, verdict]))
    raise Exit(1 if strict and found.findings else 0)
