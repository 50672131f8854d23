import pytest

from pointsman import Agent, ConfigError, Orchestrator
from pointsman.testing import ScriptedModel

ENDPOINTS = {"office": {"base_url": "http://127.0.0.1:9/v1"}, "cloud": {"base_url": "http://127.0.0.1:8/v1"}}
POOLS = {"small": {"members": ["office:a", {"model": "cloud:b", "context_window": 900}]}}


def routed(default, model=None, rules=(), **options):
    options = {"endpoints": ENDPOINTS, "pools": POOLS, **options}
    orchestrator = Orchestrator(model=default, model_routing=list(rules), **options)
    return orchestrator.explain([Agent(name="a", model=model)], "Hi").calls[0].route


@pytest.mark.parametrize("default", ["openai:gpt-5", "anthropic:claude-opus-5-5", "ollama:llama3", "cloud:big"])
@pytest.mark.parametrize(("name", "meant"), [("ofice:small", "office"), ("antropic:claude-haiku-5-5", "anthropic")])
def test_a_mistyped_prefix_is_refused_wherever_a_model_is_named(default, name, meant):
    route = {"model": "office:small"}
    for named in (
        {"model": name},
        {"rules": [{"match": {}, "route": {"model": name}}]},
        {"rules": [{"match": {}, "route": route | {"fallback": [name]}}]},
        {"rules": [{"match": {}, "route": route | {"escalate": [name]}}]},
        {"fallback": [name]},
    ):
        with pytest.raises(ConfigError, match=f'did you mean "{meant}"'):
            routed(default, **named)


@pytest.mark.parametrize(
    ("default", "name"),
    [
        ("openai:gpt-5", "office/small"),
        ("openai:gpt-5", "office\uff1asmall"),
        ("openai:gpt-5", "ollama/llama3:8b"),
        ("openrouter:openai/gpt-5", "office/small"),
        ("openai:gpt-5", "llama3:8b"),
        ("openai:gpt-5", "mistral:7b"),
        ("cloud:big", "vault:small"),
        ("cloud:big", "ofice:8b"),
    ],
)
def test_a_name_that_cannot_be_a_model_there_is_refused(default, name):
    with pytest.raises(ConfigError, match="all one model's name"):
        routed(default, name)


@pytest.mark.parametrize(
    ("default", "name"),
    [
        ("ollama:llama3", "llama3:8b"),
        ("ollama:llama3", "mistral:7b"),
        ("ollama:llama3", "qwen:latest"),
        ("ollama:llama3", "my-model:tuned"),
        ("office:big", "gpt-oss:20b"),
        ("office:big", "phi3:mini"),
        ("office:big", "openai/gpt-oss-20b"),
        ("openrouter:openai/gpt-5", "anthropic/claude-haiku-5-5"),
        ("office:big", "mistral:7b-instruct"),
        ("openai:gpt-5", "ft:gpt-4o-mini:acme::abc123"),
        ("openrouter:openai/gpt-5", "deepseek/deepseek-r1:free"),
        ("bedrock:amazon.nova", "us.anthropic.claude-haiku-4-5-20251001-v1:0"),
        ("bedrock:amazon.nova", "arn:aws:bedrock:us-east-1:1:inference-profile/x"),
    ],
)
def test_a_real_name_with_a_colon_stays_where_it_belongs(default, name):
    assert routed(default, name).targets[0].name == f"{default.partition(':')[0]}:{name}"


@pytest.mark.parametrize("name", ["llama3:8b", "deepseek/deepseek-r1"])
def test_a_server_named_by_the_providers_variable_may_have_any_real_name(monkeypatch, name):
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:11434/v1")
    assert routed("openai:gpt-5", name).targets[0].name == f"openai:{name}"
    with pytest.raises(ConfigError, match='did you mean "office"'):
        routed("openai:gpt-5", "ofice:small")


def test_a_built_in_name_yields_to_the_users_endpoint_and_to_a_stated_provider():
    assert routed("ollama:llama3", "mistral:mistral-large-latest").targets[0].endpoint.provider == "mistral"
    assert routed("google:gemini-3.8-flash").targets[0].endpoint.provider == "gemini"
    for name in ("mistral", "google", "pool"):
        own = routed("openai:gpt-5", f"{name}:small", endpoints={name: ENDPOINTS["office"]}).targets[0]
        assert own.endpoint.base_url == ENDPOINTS["office"]["base_url"]
    stated = Agent(name="a", model="mistral:nemo", provider="ollama")
    assert Orchestrator().explain([stated], "Hi").calls[0].route.targets[0].name == "ollama:mistral:nemo"


@pytest.mark.parametrize(
    ("name", "hint"),
    [
        ("claude-sonnet-5-5", "anthropic:claude-sonnet-5-5"),
        ("anthropic/claude-haiku-5-5", "anthropic:claude-haiku-5-5"),
        ("meta-llama/llama-4", "openrouter:meta-llama/llama-4"),
        ("gpt-6-luna", "openai:gpt-6-luna"),
        ("llama3:8b", "ollama:llama3:8b"),
    ],
)
def test_the_hint_names_the_models_own_provider(name, hint):
    with pytest.raises(ConfigError, match=f'such as "{hint}"'):
        routed(name)


def test_a_pool_stands_wherever_a_model_can():
    route = routed("openai:gpt-5", rules=[{"match": {}, "route": {"model": "pool:small", "settings": {"seed": 1}}}])
    assert (route.targets[0].name, route.baseline.name) == ("pool:small", "openai:gpt-5")
    members = [(each.name, each.settings, each.context_window) for each in route.reachable]
    assert members == [("office:a", {"seed": 1}, None), ("cloud:b", {"seed": 1}, 900)]
    with pytest.raises(ConfigError, match='did you mean "small"'):
        routed("pool:smal")
    with pytest.raises(ConfigError, match="pool as a member"):
        routed("pool:small", pools={"small": {"members": ["pool:small"]}})


@pytest.mark.parametrize(
    ("match", "matches"),
    [
        ({"model": "claude-opus-*"}, True),
        ({"model": "anthropic:Claude-*"}, True),
        ({"model": "claude-opus"}, False),
        ({"labels": {"plan": "free"}}, True),
        ({"labels": {"plan": "free", "customer": 7}, "model": "*opus*"}, True),
        ({"labels": {"plan": "free", "region": "eu"}}, False),
        ({"labels": {"plan": "paid"}}, False),
    ],
)
def test_rules_match_the_model_and_the_labels(match, matches):
    rules = [{"match": {"model": "gpt-*"}, "route": "never"}, {"match": match, "route": "claude-haiku-5-5"}]
    options = {"model_routing": rules, "stand_in": ScriptedModel(lambda _: "Hi."), "labels": {"plan": "free"}}
    orchestrator = Orchestrator(model="anthropic:claude-opus-5-5", **options)
    assert orchestrator.complete_sync("Hi", labels={"customer": "7"}).calls[0].rule == (1 if matches else None)
    assert not orchestrator.explain([Agent(name="a")], "Hi").warnings


def test_a_leaf_rule_that_takes_a_gate_is_warned_of():
    team, rules = [Agent(name="writer"), Agent(name="reviewer")], [{"match": {"leaf": True}, "route": "cheap"}]
    orchestrator = Orchestrator(model="openai:big", model_routing=rules, governance="required")
    [warning] = orchestrator.explain(team, "Draft it", roles=["writer", "reviewer"], gates=["reviewer"]).warnings
    assert 'openai:cheap to the gate "reviewer"' in warning
    assert not orchestrator.explain(team, "Draft it", roles=["writer"]).warnings


def test_the_seeds_timeout_in_milliseconds_is_converted():
    assert Orchestrator(execution_routing={"timeoutMs": 2500}).config.execution_routing.timeout == 2.5
