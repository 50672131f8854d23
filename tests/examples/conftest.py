from pathlib import Path

import pytest

from pointsman.cli.app import dispatch


@pytest.fixture
def examples(server, tmp_path, monkeypatch):
    """The examples' folder. The current one has a trusted config for the loopback server."""
    monkeypatch.chdir(tmp_path)
    config = f'[defaults]\nmodel = "office:gpt-4o"\n[endpoints.office]\nbase_url = "{server.url}/v1"\n'
    Path("pointsman.toml").write_text(config)
    assert dispatch(["trust"]) == 0
    return Path(__file__).parents[2] / "examples"
