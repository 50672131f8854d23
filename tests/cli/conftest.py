import json
from pathlib import Path

import pytest

from pointsman.cli.app import dispatch

TEAM = """
[[agents]]
name = "researcher"
description = "Finds and checks facts."
tools = {tools}

[[agents]]
name = "writer"
description = "Writes poems and reports."
"""


class Printed:
    def __init__(self, captured):
        self.out, self.err = captured

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs the command in this process and in an empty repository, checks its exit status, and gives its output."""
    (tmp_path / ".git").mkdir()
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        capsys.readouterr()
        ended = dispatch([str(argument) for argument in arguments])
        printed = Printed(capsys.readouterr())
        assert ended == status, (printed.out, printed.err)
        return printed

    return run


@pytest.fixture
def configure(command, server):
    """Writes a pointsman.toml whose default model is on the loopback server."""

    def write(more="", *, tools=(), trust=True):
        head = f'[defaults]\nmodel = "office:big"\n[endpoints.office]\nbase_url = "{server.url}/v1"\n'
        Path("pointsman.toml").write_text(head + more + TEAM.format(tools=json.dumps(tools)))
        if trust:
            command("trust")

    return write
