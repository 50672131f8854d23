import json
import subprocess
import sys
from copy import deepcopy
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial

import genai_prices
import pytest
from genai_prices.data_snapshot import DataSnapshot, get_snapshot, set_custom_snapshot
from support.adapters import data, delta, read

from pointsman.core.endpoints import Endpoint, Target
from pointsman.core.messages import Usage
from pointsman.providers import listings
from pointsman.providers.listings import context_window
from pointsman.providers.prices import Price, PriceList
from pointsman.providers.profiles import profile_of, tool_overhead, uses_reasoning


def test_cached_and_reasoning_tokens_are_counted_once():
    usage = Usage(1_000_000, 100_000, cache_read_tokens=500_000, cache_write_tokens=100_000, reasoning_tokens=50_000)
    assert Price(2, 10, 0.2, 3).cost(usage) == pytest.approx(0.8 + 0.1 + 0.3 + 1)
    assert Price(2, 10).cost(usage) == pytest.approx(3)
    assert Price(2, 10, cache_read=0).cost(usage) == pytest.approx(2)


@pytest.mark.parametrize("tokens", [5000, 200_000, 200_001, 900_000])
@pytest.mark.parametrize(
    ("provider", "model", "seller"),
    [
        ("openai", "gpt-5.4", "openai"),
        ("anthropic", "claude-sonnet-4-5", "anthropic"),
        ("gemini", "gemini-3.1-pro-preview", "google"),
        ("bedrock", "us.anthropic.claude-sonnet-4-5-20250929-v1:0", "aws"),
        ("openrouter", "openai/gpt-5", "openrouter"),
        ("openai", "Claude-Haiku-4-5", "anthropic"),
    ],
)
def test_a_cost_is_the_one_that_genai_prices_gives(provider, model, seller, tokens):
    counts = {"input_tokens": tokens, "output_tokens": 700, "cache_read_tokens": 1000}
    expected = genai_prices.calc_price(genai_prices.Usage(**counts), model, provider_id=seller).total_price
    assert PriceList({}).find("e", provider, model, tokens).cost(Usage(**counts)) == pytest.approx(float(expected))


@pytest.mark.parametrize("provider", ["openai", "anthropic", "azure", "gemini", "bedrock", "groq", "openrouter"])
def test_a_private_name_has_no_price(provider):
    names = ["small", "large", "ada", "mistral", "my-model", "small-2", "llama3:8b", "openrouter/auto", "team/gpt-5"]
    names += ["not-claude-2", "my-gemini-2.5-pro-distill", "gpt-4o-mini-mine", "claude-sonnet-4-5-distill-qwen"]
    assert [name for name in names if PriceList({}).find("office", provider, name)] == []


def test_an_override_wins_for_its_own_endpoint_only():
    prices = PriceList({"office:gpt-5": Price(0, 0), "ollama:big": Price(1, 2)})
    assert prices.find("office", "openai", "gpt-5") == Price(0, 0)
    assert prices.find("other", "openai", "gpt-5").input > 0
    assert prices.find("ollama", "ollama", "big") == Price(1, 2)
    assert prices.find("ollama", "ollama", "gpt-5") == prices.find("local", "local", "any/model") == Price(0, 0)


@pytest.mark.parametrize(
    ("model", "settings", "expected"),
    [
        ("gpt-5-mini", {}, True),
        ("openai/o3", {}, True),
        ("gpt-5.4", {}, False),
        ("gpt-5.4", {"reasoning_effort": "low"}, True),
        ("gpt-4o", {"reasoning_effort": "low"}, False),
        ("gpt-5.6-sol", {"reasoning_effort": "none"}, False),
        ("gpt-6-astra", {"reasoning_effort": "none"}, True),
        ("eu.anthropic.claude-opus-5-v1:0", {}, True),
        ("claude-sonnet-4-5", {}, False),
        ("claude-sonnet-4-5", {"extra_body": {"thinking": {"type": "enabled"}}}, True),
        ("small", {}, False),
        ("ollama-small", {"extra_body": 5}, False),
    ],
)
def test_which_calls_reason(model, settings, expected):
    assert uses_reasoning(Target(Endpoint("e", "openai"), model, settings)) is expected


def test_limits_are_known_only_for_known_models():
    known, private = (Target(Endpoint("e", "openai"), name) for name in ("anthropic/claude-haiku-4.5", "small"))
    assert [profile_of(each.model).output_limit for each in (known, private)] == [64_000, None]
    assert tool_overhead(known) > tool_overhead(private) == 0


@pytest.mark.parametrize(
    ("asked", "served", "factor"),
    [("priority", None, 2), ("flex", None, 0.5), (None, "priority", 2), ("priority", "default", 1)],
)
async def test_a_call_costs_what_the_tier_that_served_it_does(server, asked, served, factor):
    counts = {"prompt_tokens": 1000, "completion_tokens": 100}
    reply = await read(server, data(delta("stop", content="Hi.") | {"service_tier": served}, {"usage": counts}))
    target = Target(Endpoint("openai", "openai"), "gpt-5.4", {"service_tier": asked})
    assert PriceList({}).cost(target, reply.usage) == pytest.approx(0.004 * factor)


async def test_a_cache_write_for_an_hour_costs_more(server):
    counts = {"input_tokens": 1, "output_tokens": 0, "cache_creation_input_tokens": 3000}
    counts["cache_creation"] = {"ephemeral_5m_input_tokens": 1000, "ephemeral_1h_input_tokens": 2000}
    reply = await read(server, json.dumps({"content": [], "usage": counts}).encode(), protocol="anthropic")
    target = Target(Endpoint("anthropic", "anthropic"), "claude-sonnet-4-5")
    assert PriceList({}).cost(target, reply.usage) == pytest.approx((3 + 1000 * 3.75 + 2000 * 6) / 1e6)


@pytest.mark.parametrize("endpoint", [Endpoint("e", "cerebras"), Endpoint("e", "openai", "https://api.cerebras.ai/v1")])
def test_the_seller_sets_the_price(endpoint):
    listed = genai_prices.calc_price(genai_prices.Usage(input_tokens=1000), "gpt-oss-120b", provider_id="cerebras")
    assert PriceList({}).cost(Target(endpoint, "gpt-oss-120b"), Usage(1000)) == pytest.approx(float(listed.total_price))


async def test_only_openrouters_bill_comes_ahead_of_a_price(server):
    counts = {"prompt_tokens": 1000, "completion_tokens": 100, "cost": 0.5, "is_byok": True}
    counts["cost_details"] = {"upstream_inference_cost": 0.25}
    usage = (await read(server, data(delta("stop", content="Hi."), {"usage": counts}))).usage
    costs = [PriceList({}).cost(Target(Endpoint("e", name), "gpt-5.4"), usage) for name in ("openrouter", "openai")]
    assert costs == pytest.approx([0.75, 0.004])


def test_a_window_is_the_users_or_the_published_one():
    anthropic = Endpoint("anthropic", "anthropic")
    assert context_window(Target(anthropic, "claude-haiku-4-5")) == 200_000
    assert context_window(Target(anthropic, "claude-haiku-4-5", context_window=9000)) == 9000
    assert context_window(Target(Endpoint("ollama", "ollama"), "gpt-oss-120b")) is None


def test_a_later_process_has_the_price_without_importing_the_list(tmp_path, monkeypatch):
    monkeypatch.setenv("POINTSMAN_CACHE", str(tmp_path))
    script = """
import sys
from pointsman.providers.prices import PriceList
print(PriceList({}).find("openai", "openai", "gpt-5.4").input, "genai_prices" in sys.modules)"""
    run = partial(subprocess.check_output, [sys.executable, "-c", script], text=True)
    (tmp_path / "listings.jsonl").write_text("[damaged")
    assert [run().split(), run().split()] == [["2.5", "True"], ["2.5", "False"]]
    cached = tmp_path / "listings.jsonl"
    cached.write_text(cached.read_text().replace("2.5", "0.5"))
    assert run().split() == ["2.5", "True"]


@pytest.fixture
def price_at(tmp_path, monkeypatch):
    """A price as a new process would find it at that time."""
    monkeypatch.setenv("POINTSMAN_CACHE", str(tmp_path))

    def look_up(provider, model, *moment):
        listings._listing.cache_clear()
        with monkeypatch.context() as patch:
            patch.setattr(listings.time, "time", datetime(*moment, tzinfo=UTC).timestamp)
            return PriceList({}).find("e", provider, model).input

    yield look_up
    listings._listing.cache_clear()


@pytest.mark.parametrize(("provider", "model"), [("openai", "o3-2025-04-16"), ("deepseek", "deepseek-chat")])
def test_a_cached_price_is_used_only_while_it_applies(price_at, provider, model):
    moments = [(2025, 9, 1, 12), (2025, 9, 1, 20), (2025, 5, 1, 12), (2025, 9, 1, 0, 29), (2025, 9, 1, 0, 30)]
    published = partial(genai_prices.calc_price, genai_prices.Usage(input_tokens=1000), model, provider_id=provider)
    expected = [float(published(genai_request_timestamp=datetime(*at, tzinfo=UTC)).total_price) for at in moments]
    assert len(set(expected)) == 2
    assert [price_at(provider, model, *at) / 1000 for at in moments] == pytest.approx(expected)


def test_a_programs_own_list_is_used_and_kept_from_other_programs(price_at):
    listed = price_at("openai", "gpt-4o", 2026, 1, 1)
    mine = deepcopy(next(each for each in get_snapshot().providers if each.id == "openai"))
    mine.find_model("gpt-4o").prices = genai_prices.types.ModelPrice(input_mtok=Decimal(77), output_mtok=Decimal(1))
    mine.find_model("gpt-4o").price_variants = None
    set_custom_snapshot(DataSnapshot([mine], from_auto_update=False))
    try:
        assert price_at("openai", "gpt-4o", 2026, 1, 1) == 77
    finally:
        set_custom_snapshot(None)
    assert price_at("openai", "gpt-4o", 2026, 1, 1) == listed


def test_a_cache_that_cannot_be_written_costs_only_time(price_at, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("POINTSMAN_CACHE", str(tmp_path / "file" / "cache"))
    assert price_at("openai", "gpt-4o", 2026, 1, 1) == 2.5
