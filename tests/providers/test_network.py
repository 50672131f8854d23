"""Certificates and proxies that the environment names."""

import asyncio

import pytest
from support.adapters import ROUTES, calling

from pointsman.core.endpoints import Endpoint
from pointsman.core.errors import ConfigError


def over_tls(server, protocol):
    provider, model, fields = ROUTES[protocol]
    return calling(Endpoint("office", provider, base_url=server.url.replace("http:", "https:"), **fields), model)


@pytest.mark.parametrize(("name", "reason"), [("missing.pem", "No such file"), ("notes.txt", "no PEM certificate")])
async def test_an_unusable_certificate_file_is_named(server, protocol, env, tmp_path, name, reason):
    (tmp_path / "notes.txt").write_text("Not a certificate.")
    env(SSL_CERT_FILE=tmp_path / name)
    with pytest.raises(ConfigError, match=f"{name}, which SSL_CERT_FILE names: .*{reason}"):
        async with over_tls(server, protocol):
            pass


@pytest.fixture
async def refusing_proxy():
    """The address of a proxy that wants another password."""

    async def refuse(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 407 Proxy Authentication Required\r\ncontent-length: 0\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(refuse, "127.0.0.1", 0) as proxy:
        yield f"http://ann:hunter2@127.0.0.1:{proxy.sockets[0].getsockname()[1]}"


async def test_a_call_that_the_proxy_refused_costs_nothing(server, protocol, env, refusing_proxy):
    env(HTTPS_PROXY=refusing_proxy)
    async with over_tls(server, protocol) as caller:
        failure = await caller.failure()
    assert (failure.kind, failure.billable) == ("transient", False)
    assert "ProxyError" in str(failure)
    assert "hunter2" not in str(failure)


@pytest.mark.parametrize("proxy", ["socks5://ann:hunter2@127.0.0.1:{port}", "http://ann:hunter2@127.0.0.1:port"])
async def test_an_unusable_proxy_is_named_without_its_password(server, protocol, env, proxy):
    env(ALL_PROXY=proxy.format(port=server.url.rpartition(":")[2]))
    with pytest.raises(ConfigError, match="ALL_PROXY is not the address of an HTTP proxy") as caught:
        async with over_tls(server, protocol):
            pass
    assert "hunter2" not in str(caught.value)


async def test_a_socks_proxy_that_is_not_needed_does_no_harm(server, protocol, env, refusing_proxy):
    env(HTTPS_PROXY=refusing_proxy, ALL_PROXY=refusing_proxy.replace("http:", "socks5:"))
    async with over_tls(server, protocol) as caller:
        assert "ProxyError" in str(await caller.failure())
