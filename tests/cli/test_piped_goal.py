import os
import sys

import pytest

from pointsman.cli.app import dispatch

pytestmark = pytest.mark.skipif(os.name != "posix", reason="it names a pipe by its path")


@pytest.fixture
def arguments(server, tmp_path):
    config = f'[defaults]\nmodel = "office:big"\n[endpoints.office]\nbase_url = "{server.url}/v1"\n'
    (tmp_path / "team.toml").write_text(config)
    return ["run", "--config", str(tmp_path / "team.toml"), "--no-record"]


def test_an_attached_pipe_is_sent_whole(server, arguments):
    server.script = ["Done."]
    reading, writing = os.pipe()
    os.write(writing, b"the first line")
    os.close(writing)
    with open(reading):
        assert dispatch([*arguments, "Summarise this", "--attach", f"/dev/fd/{reading}"]) == 0
    assert "the first line" in server.requests[0].user


def test_a_goal_that_is_slow_to_come_is_named_as_the_cause(arguments, monkeypatch, capsys):
    reading, writing = os.pipe()
    with open(reading) as silent, open(writing, "w"):
        monkeypatch.setattr(sys, "stdin", silent)
        assert dispatch(arguments) == 2
    assert "none came on stdin" in capsys.readouterr().err
