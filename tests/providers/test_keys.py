"""A key, a header or an account goes only to its own endpoint."""

import json
import subprocess
import sys

import pytest
from support.adapters import ROUTES, calling, speaking
from support.servers import Fail, ModelServer

from pointsman.core.endpoints import Endpoint
from pointsman.core.errors import ConfigError
from pointsman.providers.registry import check_endpoint, open_adapter

SECRETS = """OPENAI_API_KEY OPENAI_ADMIN_KEY OPENAI_ORG_ID OPENAI_PROJECT_ID ANTHROPIC_API_KEY ANTHROPIC_AUTH_TOKEN
ANTHROPIC_PROFILE GOOGLE_API_KEY GOOGLE_CLOUD_PROJECT AWS_BEARER_TOKEN_BEDROCK AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY
AWS_SESSION_TOKEN AWS_PROFILE AZURE_OPENAI_API_KEY"""


@pytest.fixture
def elsewhere(env, tmp_path):
    """A crowded environment, whose addresses all name a server that must hear nothing."""
    (tmp_path / ".netrc").write_text("machine 127.0.0.1 login ambient password ambient\n")
    headers = "X-Team: ambient\nAuthorization: Bearer ambient\nHost: ambient\nAnthropic-Version: ambient"
    with ModelServer() as other:
        env(**dict.fromkeys(SECRETS.split(), "ambient"), GOOGLE_GENAI_USE_VERTEXAI="true")
        env(OPENAI_CUSTOM_HEADERS=headers, ANTHROPIC_CUSTOM_HEADERS=headers, HTTP_PROXY=other.url)
        env(OPENAI_BASE_URL=other.url, ANTHROPIC_BASE_URL=other.url, GOOGLE_GEMINI_BASE_URL=other.url)
        env(AWS_ENDPOINT_URL=other.url)
        yield other
        assert other.requests == []


async def test_a_custom_address_takes_nothing_from_the_environment(server, elsewhere, protocol):
    async with speaking(server, protocol) as caller:
        await caller.ask()
    (seen,) = server.requests
    assert seen.key is None
    assert "ambient" not in json.dumps(seen.headers) + seen.path


async def test_an_endpoint_gets_its_own_key_and_headers(server, elsewhere, protocol, env):
    env(OWN_KEY=" own-key\n")
    async with speaking(server, protocol, api_key_env="OWN_KEY", headers=(("X-Team", "blue"),)) as caller:
        await caller.ask()
    (seen,) = server.requests
    assert (seen.key, seen.headers["x-team"]) == ("own-key", "blue")
    assert "ambient" not in json.dumps(seen.headers)


@pytest.mark.parametrize("status", [301, 307])
async def test_a_redirect_is_not_followed(server, elsewhere, protocol, status):
    server.script = lambda seen: Fail(status, headers={"location": elsewhere.url + seen.path})
    async with speaking(server, protocol, api_key="own-key") as caller:
        failure = await caller.failure()
    assert failure.kind == "unavailable"
    assert "base_url" in str(failure)


@pytest.mark.parametrize("key", ["sk-secret\r\nX: y", "sk-secret\u200b", "sk-secret\x00a"])
def test_a_key_that_no_header_can_hold_is_refused_unquoted(protocol, key):
    with pytest.raises(ConfigError, match="api_key") as caught:
        open_adapter(Endpoint("office", ROUTES[protocol][0], "http://127.0.0.1:1", api_key=key))
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(
    ("provider", "address", "key", "path"),
    [
        ("openai", "OPENAI_BASE_URL", "OPENAI_API_KEY", "/chat/completions"),
        ("anthropic", "ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY", "/v1/messages"),
        ("anthropic", "ANTHROPIC_BASE_URL", "ANTHROPIC_AUTH_TOKEN", "/v1/messages"),
        ("gemini", "GOOGLE_GEMINI_BASE_URL", "GEMINI_API_KEY", "/v1beta/models/small:streamGenerateContent?alt=sse"),
        ("bedrock", "AWS_ENDPOINT_URL", "AWS_BEARER_TOKEN_BEDROCK", "/model/small/converse-stream"),
        ("azure", "AZURE_OPENAI_ENDPOINT", "AZURE_OPENAI_API_KEY", "/openai/v1/chat/completions"),
        ("groq", "GROQ_BASE_URL", "GROQ_API_KEY", "/openai/v1/chat/completions"),
        ("ollama", "OLLAMA_BASE_URL", None, "/v1/chat/completions"),
    ],
)
async def test_a_provider_reads_its_own_variables_and_no_others(server, env, provider, address, key, path):
    env(OPENAI_API_KEY="openai", OPENAI_ORG_ID="org", OPENAI_CUSTOM_HEADERS="X-Team: blue", AWS_REGION="eu-west-1")
    env(**{address: server.url, key or "UNUSED": "own-key"})
    async with calling(Endpoint(provider, provider)) as caller:
        await caller.ask()
    (seen,) = server.requests
    assert (seen.path, seen.key) == (path, key and "own-key")
    extras = (seen.headers.get("openai-organization"), seen.headers.get("x-team"))
    assert extras == (("org", "blue") if provider == "openai" else (None, None))


async def test_an_unset_key_variable_does_not_fall_back_to_the_usual_one(server, env):
    env(OPENAI_BASE_URL=server.url, OPENAI_API_KEY="usual")
    async with calling(Endpoint("second", "openai", api_key_env="NOT_SET_ANYWHERE")) as caller:
        await caller.ask()
    assert server.requests[0].key is None


async def test_bedrock_signs_with_the_credential_chain(server, env):
    env(AWS_ENDPOINT_URL=server.url)
    endpoint = Endpoint("bedrock", "bedrock", region="eu-west-1")
    async with calling(endpoint) as caller:
        assert (await caller.failure()).kind == "auth"
    env(AWS_ACCESS_KEY_ID="AKID", AWS_SECRET_ACCESS_KEY="secret")
    async with calling(endpoint) as caller:
        await caller.ask()
    (seen,) = server.requests
    assert seen.key.startswith("AWS4-HMAC-SHA256 Credential=AKID/")
    assert "/eu-west-1/bedrock/" in seen.key
    assert set(seen.key.split("SignedHeaders=")[1].split(",")[0].split(";")) <= seen.headers.keys()


@pytest.mark.parametrize(
    ("suffix", "api", "path"),
    [
        ("/", None, "/openai/v1/chat/completions"),
        ("/openai/v1/", "responses", "/openai/v1/responses"),
        ("?api-version=2025", None, "/openai/deployments/my%20gpt/chat/completions?api-version=2025"),
        ("/openai?api-version=2025", "responses", "/openai/responses?api-version=2025"),
        ("/openai/deployments/x?api-version=2025", None, "/openai/deployments/x/chat/completions?api-version=2025"),
    ],
)
async def test_azure_addresses(server, env, suffix, api, path):
    env(OPENAI_API_VERSION="ambient")
    async with calling(Endpoint("az", "azure", server.url + suffix, api_key="key", api=api), "my gpt") as caller:
        await caller.ask()
    (seen,) = server.requests
    assert (seen.path, seen.headers["api-key"], seen.headers.get("authorization")) == (path, "key", None)


async def test_azure_takes_a_token_and_a_version_from_the_environment(server, env):
    env(AZURE_OPENAI_ENDPOINT=server.url, AZURE_OPENAI_AD_TOKEN="token", OPENAI_API_VERSION="2025")
    async with calling(Endpoint("azure", "azure")) as caller:
        await caller.ask()
    (seen,) = server.requests
    assert seen.path == "/openai/deployments/small/chat/completions?api-version=2025"
    assert seen.headers["authorization"] == "Bearer token"


@pytest.mark.parametrize(
    ("endpoint", "fix"),
    [
        (Endpoint("e", "azure"), "AZURE_OPENAI_ENDPOINT"),
        (Endpoint("e", "bedrock"), "AWS_REGION"),
        (Endpoint("e", "antropic"), '"anthropic"'),
        (Endpoint("e", "openai", "localhost:8080"), "base_url is not a web address"),
        (Endpoint("e", "openai", "http://localhost:port"), "base_url is not a web address"),
        (Endpoint("e", "openai", "http://me:word@localhost", api_key="key"), "user name"),
        (Endpoint("e", "anthropic", api="responses"), "remove it"),
        (Endpoint("e", "object", model_object=5), "not a model"),
    ],
)
def test_an_endpoint_that_cannot_work_names_the_fix(env, endpoint, fix):
    with pytest.raises(ConfigError, match=fix):
        check_endpoint(endpoint)


async def test_responses_is_the_default_only_at_openai(env):
    for endpoint, name in [
        (Endpoint("openai", "openai"), "ResponsesAdapter"),
        (Endpoint("openai", "openai", api="chat"), "ChatAdapter"),
        (Endpoint("groq", "groq"), "ChatAdapter"),
    ]:
        async with calling(endpoint) as caller:  # Opened, never called.
            assert type(caller.adapter).__name__ == name


def test_checking_imports_no_sdk_and_names_a_missing_extra(env):
    script = """
import sys
from pointsman.core.endpoints import Endpoint
from pointsman.providers import prices, profiles, registry
for provider in ("openai", "anthropic", "gemini", "bedrock"):
    registry.check_endpoint(Endpoint("e", provider, region="eu-west-1"))
assert prices.PriceList({}).find("office", "openai", "small") is None
assert not {"openai", "anthropic", "aiohttp", "pydantic", "boto3", "genai_prices"} & sys.modules.keys()
sys.modules["botocore"] = None
registry.check_endpoint(Endpoint("e", "bedrock"))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert 'MissingExtraError: the provider "bedrock" needs the "bedrock" extra' in done.stderr
