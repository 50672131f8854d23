"""Each orchestrator stands for a machine: they have nothing in common but the Redis."""

import asyncio

import pytest
from support.redis_server import PASSWORD
from support.servers import Fail
from support.teams import SIMPLE, address, office, outcomes

from pointsman import ConfigError

QUOTAS = [{"period": "day", "max_tokens": 100_000}]


async def test_an_outage_and_its_end_are_shared(server, backup, redis):
    server.script = [Fail(503, headers={"retry-after": "1.5"}), "Back."]
    first, second = (office(server, backup=backup, **redis.options) for _ in range(2))
    async with first:
        await first.complete(SIMPLE)
    assert outcomes(await second.complete(SIMPLE)) == [("spare", "ok")]
    await asyncio.sleep(1.5)
    async with second:
        assert outcomes(await second.complete(SIMPLE)) == [("office", "ok")]
    results = await asyncio.gather(*(first.complete(SIMPLE) for _ in range(3)))
    assert [result.output for result in results] == ["Back."] * 3


async def test_a_rate_limit_is_shared(server, redis):
    endpoints = {"office": address(server, requests_per_minute=600)}
    machines = [office(server, endpoints=endpoints, **redis.options) for _ in range(6)]
    results = await asyncio.gather(*(machine.complete(SIMPLE) for machine in machines))
    starts = sorted(result.calls[0].started_at for result in results)
    assert starts[-1] - starts[0] >= 0.35


async def test_without_the_redis_only_capped_calls_are_refused_and_only_until_it_is_back(server, redis, caplog):
    endpoints = {"office": address(server, requests_per_minute=6000)}
    capped, uncapped = (office(server, endpoints=endpoints, quotas=each, **redis.options) for each in (QUOTAS, []))
    assert (await capped.complete(SIMPLE)).ok
    redis.stop()
    refused = await capped.complete(SIMPLE)
    assert (refused.error.code, len(server.requests)) == ("SHARED_STATE_UNAVAILABLE", 1)
    assert "$TEST_REDIS_URL" in refused.error.message
    assert (await uncapped.complete(SIMPLE)).ok
    assert PASSWORD not in refused.error.message + caplog.text
    redis.start()
    assert (await capped.complete(SIMPLE)).ok


@pytest.mark.parametrize("url", ["", "localhost:6379", "redis://:secret@127.0.0.1:port"])
async def test_a_missing_or_wrong_url_is_a_config_error(server, monkeypatch, url):
    monkeypatch.setenv("TEST_REDIS_URL", url)
    with pytest.raises(ConfigError, match="TEST_REDIS_URL") as raised:
        await office(server, shared_state={"redis_url_env": "TEST_REDIS_URL"}).complete(SIMPLE)
    assert "secret" not in str(raised.value)
