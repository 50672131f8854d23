import shutil

import pytest
from support.redis_server import RedisServer


@pytest.fixture
def redis(monkeypatch):
    if not shutil.which("redis-server"):
        pytest.skip("redis-server is not installed")
    with RedisServer() as running:
        monkeypatch.setenv("TEST_REDIS_URL", running.url)
        running.options = {"shared_state": {"redis_url_env": "TEST_REDIS_URL"}}
        yield running


@pytest.fixture(params=["sqlite", "redis"])
def home(request):
    """The options that keep quotas in each home."""
    return request.getfixturevalue("redis").options if request.param == "redis" else {}
