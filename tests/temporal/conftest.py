import os
import shutil
from contextlib import AsyncExitStack, ExitStack
from uuid import uuid4

import pytest
from support.teams import address
from support.temporal import dev_server

from pointsman import Orchestrator
from pointsman.config.options import without_config


@pytest.fixture(scope="session")
def temporal_server():
    pytest.importorskip("temporalio")
    if shutil.which("temporal") is None:
        pytest.skip("the `temporal` program, Temporal's development server, is not on PATH")
    with dev_server() as server:
        yield server.address


@pytest.fixture
def temporal(temporal_server, tmp_path_factory, monkeypatch):
    """The server's address. Each test has a task queue of its own, and none of the developer's Temporal settings."""
    for name in [name for name in os.environ if name.startswith("TEMPORAL_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("TEMPORAL_CONFIG_FILE", str(tmp_path_factory.mktemp("temporal") / "temporal.toml"))
    monkeypatch.setenv("TEMPORAL_TASK_QUEUE", uuid4().hex)
    return temporal_server


@pytest.fixture
def stack():
    with ExitStack() as opened:
        yield opened


@pytest.fixture
async def engine(request, server, tmp_path, monkeypatch):
    """Gives an orchestrator for a config. On Temporal, which is the default, a worker here has the same config."""
    monkeypatch.chdir(tmp_path)
    where = request.getfixturevalue("temporal") if getattr(request, "param", "temporal") == "temporal" else None
    async with AsyncExitStack() as opened:

        async def start(agents, *, worker=None, **options):
            endpoints = {"office": address(server), **options.pop("endpoints", {})}
            options = {"model": "office:big", "agents": agents, "endpoints": endpoints, **options}
            if where:
                from pointsman.temporal.worker import Worker

                settings = {name: value for name, value in options.items() if name not in without_config(options)}
                await opened.enter_async_context(Worker(temporal=where, **settings | (worker or {})))
            return await opened.enter_async_context(Orchestrator(temporal=where, **options))

        yield start
