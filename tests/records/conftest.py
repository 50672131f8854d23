import pytest

from pointsman.cli.app import dispatch
from pointsman.records.store import Store


@pytest.fixture
def store(tmp_path, monkeypatch):
    """The store that commands use, from a workspace of their own."""
    monkeypatch.setenv("POINTSMAN_HOME", str(tmp_path / "home"))
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    with Store() as store:
        yield store


@pytest.fixture
def command(store, capsys):
    """Runs the command in this process, checks its exit status, and gives what it printed."""

    def run(*arguments, status=0):
        capsys.readouterr()
        ended = dispatch([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        assert ended == status, printed
        return printed

    return run
