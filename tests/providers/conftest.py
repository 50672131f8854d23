import os

import pytest
from support.adapters import ROUTES, speaking


@pytest.fixture
def env(monkeypatch, tmp_path):
    """Sets variables, in an environment with no AWS account, no proxy and no way to the metadata service."""
    for name in list(os.environ):
        if name.startswith("AWS_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)

    def set_variables(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))

    set_variables(HOME=tmp_path, AWS_EC2_METADATA_DISABLED="true")
    return set_variables


@pytest.fixture(params=ROUTES)
def protocol(request):
    return request.param


@pytest.fixture
async def caller(server, protocol):
    async with speaking(server, protocol) as opened:
        yield opened
