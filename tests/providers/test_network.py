"""Certificates and proxies that the environment names."""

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
