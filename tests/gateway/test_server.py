"""Keys, bad requests, routing, sessions and caps."""

import asyncio
import gzip
import json
import os
import re
import signal
import subprocess
import sys

import aiohttp
import anthropic
import openai
import pytest
from support.gateways import (
    PRICE,
    PROTOCOLS,
    Running,
    endpoint,
    gateway,
    recorded_calls,
    recorded_runs,
    request_body,
    rule,
)
from support.servers import Fail, Say

from pointsman.gateway import server as gateway_server
from pointsman.routing.learned import KIND
from pointsman.routing.prompt_features import SHAPE_SIZE

TOOLS = [{"name": "read", "input_schema": {"type": "object"}}]
CLAUDE = {"user-agent": "claude-cli/2.1.358 (external, cli)", "x-claude-code-session-id": "s1"}
OPENCODE = {"user-agent": "opencode/1.19.5", "x-opencode-session-id": "s1"}
SUMMARY = "CRITICAL: Respond with TEXT ONLY. " + "Summarise. " * 500


def codex(**turn):
    return {"originator": "codex_exec", "session-id": "s1", "x-codex-turn-metadata": json.dumps(turn)}


def system(text):
    return {
        "messages": [{"role": "system", "content": text}, {"role": "user", "content": "Give it a title and summary"}]
    }


@pytest.mark.parametrize(
    ("headers", "status"),
    [({"authorization": ""}, 401), ({"authorization": "Bearer wröng"}, 401), ({"origin": "https://example.com"}, 403)],
)
async def test_it_needs_its_key_and_refuses_web_pages(server, headers, status):
    async with gateway(endpoints={"up": endpoint(server)}) as running:
        response = await running.post("messages", headers=headers)
        async with running.http.get(f"{running.url}/health") as health:
            assert health.status == 200
    assert (response.status, json.loads(response.said)["type"]) == (status, "error") and not server.requests


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        ("chat", b'{"model": ', 400, "not valid JSON"),
        ("chat", b"", 400, "not valid JSON"),
        ("chat", b"[]", 400, "JSON object"),
        ("chat", b'{"a":' + b"[" * 9000 + b"]" * 900, 400, "not valid JSON"),
        ("chat", {"messages": []}, 400, "needs a model"),
        ("chat", {"model": " "}, 400, "should be a name"),
        ("chat", request_body("chat", "upp:m"), 400, 'did you mean "up"'),
        ("chat", request_body("chat", "http://127.0.0.1:1/v1"), 400, "unknown endpoint"),
        ("chat", request_body("chat", "local:."), 400, "folder"),
        ("chat", request_body("chat", "pool:none"), 400, "no pool"),
        ("chat", request_body("chat", "auto"), 400, "no model"),
        ("chat", request_body("chat", "gpt-5"), 400, "OPENAI_API_KEY"),
        ("messages", {"model": "up:m", "messages": 3}, 400, "not valid"),
        ("messages", {"model": "up:m", "messages": [{"content": "a"}]}, 400, "role"),
        ("messages", b" " * 20_000, 413, "limit"),
        ("/v1/embeddings", {}, 404, "/v1/chat/completions"),
    ],
    ids=lambda value: str(value)[:20],
)
async def test_a_bad_request_gets_an_error_that_names_the_cause(server, monkeypatch, path, body, status, cause):
    monkeypatch.setattr(gateway_server, "MAX_BODY_BYTES", 10_000)
    async with gateway(endpoints={"up": endpoint(server)}) as running:
        response = await running.post(path, body)
    assert response.status == status and cause in json.loads(response.said)["error"]["message"]
    assert not server.requests


async def test_a_byte_order_mark_and_half_an_emoji_are_read(server):
    body = json.dumps(request_body("chat", text="cut \ud83d")).encode()
    async with gateway(endpoints={"up": endpoint(server)}) as running:
        assert (await running.post("chat", b"\xef\xbb\xbf" + body)).status == 200
    assert server.requests[0].user.startswith("cut ")


async def test_a_compressed_body_is_read_and_a_corrupt_one_is_refused(server):
    body, headers = gzip.compress(json.dumps(request_body("chat")).encode()), {"content-encoding": "gzip"}
    async with gateway(endpoints={"up": endpoint(server)}) as running:
        assert [(await running.post("chat", each, headers)).status for each in (body, b"not gzip")] == [200, 400]


async def test_it_does_not_call_itself(monkeypatch):
    async with gateway() as running:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{running.url}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", running.key)
        response = await running.post("chat", model="gpt-5")
    assert response.status == 400 and "OPENAI_BASE_URL" in response.said


@pytest.mark.parametrize(
    ("protocol", "headers", "fields", "agent", "phase"),
    [
        ("messages", CLAUDE, {"tools": TOOLS}, "claude-code", "direct"),
        ("messages", CLAUDE, {}, "claude-code", "direct"),
        ("messages", CLAUDE | {"x-claude-code-agent-id": "a"}, {"tools": TOOLS}, "claude-code", "delegated"),
        (
            "messages",
            CLAUDE,
            {"tools": [], "output_config": {"format": {"schema": {"required": ["title"]}}}},
            "claude-code",
            "background",
        ),
        (
            "messages",
            CLAUDE,
            {"tools": TOOLS, "text": [{"type": "text", "text": SUMMARY}]},
            "claude-code",
            "compaction",
        ),
        (
            "messages",
            CLAUDE,
            {"text": [{"type": "tool_result", "tool_use_id": "a", "content": SUMMARY}]},
            "claude-code",
            "direct",
        ),
        ("responses", codex(request_kind="turn", thread_source="user"), {}, "codex", "direct"),
        ("responses", codex(thread_source="subagent"), {}, "codex", "delegated"),
        ("responses", codex(thread_source="thread_title"), {}, "codex", "background"),
        ("responses", codex(request_kind="compaction", thread_source="subagent"), {}, "codex", "compaction"),
        ("responses", codex() | {"x-codex-turn-metadata": "{"}, {}, "codex", "direct"),
        ("chat", OPENCODE, system("You are opencode."), "opencode", "direct"),
        ("chat", OPENCODE | {"x-parent-session-id": "s0"}, {}, "opencode", "delegated"),
        ("chat", OPENCODE, system("You are a title generator."), "opencode", "background"),
        ("chat", OPENCODE, system("You are a context summarization agent."), "opencode", "compaction"),
        ("chat", {"x-pointsman-agent": "triage"}, system("You are a title generator."), "triage", "direct"),
    ],
)
async def test_a_coding_agents_calls_have_phases_that_rules_match(server, protocol, headers, fields, agent, phase):
    rules = [rule("small", {"phase": "delegated", "model": "big-*"})]
    async with gateway(endpoints={"up": endpoint(server, protocol)}, model_routing=rules) as running:
        await running.post(protocol, headers=headers, model="up:big-1", **fields)
    [call] = recorded_calls()
    assert (call.agent, call.phase, call.model) == (agent, phase, "small" if phase == "delegated" else "big-1")


async def test_auto_has_the_defaults_backups_and_a_named_model_has_none(server, backup):
    server.script = Fail(404, "The model does not exist.")
    endpoints = {"up": endpoint(server), "spare": endpoint(backup)}
    async with gateway(endpoints=endpoints, defaults={"model": "up:m", "fallback": ["spare:m"]}) as running:
        assert [(await running.post("chat", model=model)).status for model in ("auto", "up:m")] == [200, 404]


async def test_a_keys_labels_win_and_sessions_are_runs_with_no_text(server, monkeypatch):
    monkeypatch.setenv("BILLING_KEY", "billing-key")
    keys = {"keys": {"billing": {"key_env": "BILLING_KEY", "labels": {"team": "billing"}}}}
    rules = [rule("small", {"labels": {"plan": "free"}})]
    server.script = "A private answer."
    async with gateway(endpoints={"up": endpoint(server)}, gateway=keys, model_routing=rules) as running:
        for session, labels in (("a", "team=sales, plan=free"), ("a", "plan=free,"), ("b", "")):
            headers = {"x-api-key": "billing-key", "x-pointsman-labels": labels, "x-pointsman-session": session}
            await running.post("chat", headers=headers, text="A private question.")
        assert (await running.post("chat", headers=headers | {"x-pointsman-labels": "plan"})).status == 400
    first, second = recorded_runs()
    assert (first[0].kind, first[0].labels, second[0].labels) == (
        "gateway",
        {"team": "billing", "plan": "free"},
        {"team": "billing"},
    )
    assert [seen.model for seen in server.requests] == ["small", "small", "m"]
    assert "private" not in repr([first, second]) and first[-1].status == "ok"
    assert not any("pointsman" in name or name == "x-api-key" for name in server.requests[0].headers)


async def test_a_learned_router_judges_a_conversation_by_its_first_prompt(server, tmp_path):
    # The small model is the better one for a short prompt, and costs too much a character for a long one.
    router = {"kind": KIND, "format": 1, "models": ["up:small", "up:big"], "best": "up:big", "always": None}
    router |= {"cost_weight": 1, "costs": [[0, 0.01], [0.5, 0]], "terms": {}, "trees": [], "tree_share": 0}
    router |= {"linear": [[0] * (SHAPE_SIZE + 1)] * 2, "shape_bounds": [[0, 1]] * SHAPE_SIZE}
    router["familiarity"] = {"template": [], "least_known": 0, "shortest": 0, "longest": 10_000}
    (file := tmp_path / "router.json").write_text(json.dumps(router))
    short, long = ({"role": "user", "content": text} for text in ("Hello there", "Prove it. " * 20))
    async with gateway(endpoints={"up": endpoint(server)}, model_routing=[rule("up:big", learned=file)]) as running:
        for turns in ([short], [long], [short, {"role": "assistant", "content": "Hi"}, long]):
            await running.post("chat", model="auto", messages=turns)
    assert [seen.model for seen in server.requests] == ["small", "big", "small"]


async def test_a_pool_spreads_conversations_and_each_stays(server, backup):
    endpoints = {"east": endpoint(server), "west": endpoint(backup)}
    async with gateway(endpoints=endpoints, pools={"p": {"members": ["east:m", "west:m"]}}) as running:
        places = []
        for number in range(6):
            turns, seen = [{"role": "user", "content": f"Question {number}"}], set()
            for _ in range(3):
                seen.add((await running.post("chat", model="pool:p", messages=turns)).headers["x-pointsman-model"])
                turns += [{"role": "assistant", "content": "So."}, {"role": "user", "content": "More"}]
            places.append(tuple(seen))
    assert set(places) == {("east:m",), ("west:m",)}


@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_a_quota_holds_under_parallel_requests_and_sdks_do_not_retry_its_refusal(server, protocol):
    server.script = Say("word " * 80, delay=0.01)
    quotas = [{"per": "customer", "period": "day", "max_cost": 0.01}]
    async with gateway(endpoints={"up": endpoint(server, protocol)}, prices={"up:m": PRICE}, quotas=quotas) as running:
        acme = {"x-pointsman-labels": "customer=acme"}
        replies = await asyncio.gather(*(running.post(protocol, headers=acme) for _ in range(20)))
        assert 0.008 <= (server.input_tokens + 10 * server.output_tokens) / 1e6 <= 0.01
        async with running.client(protocol, max_retries=2, default_headers=acme) as client:
            api = {
                "chat": lambda: client.chat.completions,
                "responses": lambda: client.responses,
                "messages": lambda: client.messages,
            }
            with pytest.raises((openai.APIStatusError, anthropic.APIStatusError), match="quota") as raised:
                await api[protocol]().create(**request_body(protocol))
        assert (await running.post(protocol, headers={"x-pointsman-labels": "customer=other"})).status == 200
        assert "price" in (await running.post(protocol, model="up:unpriced")).said
    assert {reply.status for reply in replies} == {200, 402}
    assert raised.value.response.request.headers["x-stainless-retry-count"] == "0"


async def test_the_output_cap_is_lowered_only_when_money_is_short(server):
    async with gateway(
        endpoints={"up": endpoint(server)}, prices={"up:m": PRICE}, budget={"max_cost": 50.0}
    ) as running:
        await running.post("chat")
        await running.post("chat", max_tokens=9_000_000)
    assert server.requests[0].body == request_body("chat", "m")
    assert 4_500_000 < server.requests[1].body["max_tokens"] < 5_000_000
    assert f"output cap {server.requests[1].body['max_tokens']}" in recorded_calls()[1].changes


async def test_calls_go_on_when_they_cannot_be_recorded(server, monkeypatch, tmp_path, caplog):
    (tmp_path / "file").touch()
    monkeypatch.setenv("POINTSMAN_HOME", str(tmp_path / "file"))
    async with gateway(endpoints={"up": endpoint(server)}) as running:
        assert (await running.post("chat")).status == 200
    assert "not being recorded" in caplog.text


async def test_serve_prints_a_key_lets_a_stream_finish_on_sigterm_and_its_session_can_be_read(server, tmp_path):
    config = tmp_path / "pointsman.toml"
    config.write_text(f'[endpoints.up]\nbase_url = "{server.url}/v1"\n[prices."up:m"]\ninput = 1.0\noutput = 2.0\n')
    server.script = Say("word " * 30, gap=0.02)
    command = [sys.executable, "-m", "pointsman"]
    process = subprocess.Popen(
        [*command, "serve", "--port", "0", "--config", config], stderr=subprocess.PIPE, text=True
    )
    try:
        key, url = (
            process.stderr.readline().split("=")[-1].strip(),
            re.search(r"http://[\d.:]+\d", process.stderr.readline())[0],
        )
        async with (
            aiohttp.ClientSession() as http,
            Running(url, key, http).open("chat", request_body("chat", stream=True)) as response,
        ):
            os.kill(process.pid, signal.SIGTERM)
            assert (await response.text()).endswith("data: [DONE]\n\n")
        assert process.wait(30) == 0 and not process.stderr.read()
    finally:
        process.kill()
        process.stderr.close()
    for words in (["show", "last"], ["whatif", "last", "--config", config]):
        assert "up:m" in subprocess.run([*command, *words], capture_output=True, text=True, check=True).stdout


@pytest.mark.local_model
async def test_a_real_local_model_answers_in_each_protocol():
    pytest.importorskip("mistralrs")
    async with gateway(
        defaults={"model": "local:HuggingFaceTB/SmolLM2-135M-Instruct", "max_output_tokens": 16}
    ) as running:
        for protocol in PROTOCOLS:
            cap = {"max_tokens": 16} if protocol == "messages" else {}
            response = await running.post(
                protocol, model="auto", text="What is the capital of France?", stream=True, **cap
            )
            assert "Paris" in response.said


async def test_a_cap_counts_the_input_that_a_stored_response_holds(server):
    def script(seen):
        held = 3000 if seen.body.get("previous_response_id") else 0
        return Say("Done.", usage=(held + 20, seen.max_output_tokens if held else 2980))

    server.script, session = script, {"x-pointsman-session": "one"}
    async with gateway(endpoints={"up": endpoint(server, "responses")}, budget={"max_tokens": 8000}) as running:
        stored = json.loads((await running.post("responses", headers=session)).said)["id"]
        assert (await running.post("responses", headers=session, previous_response_id=stored)).status == 200
    assert sum(call.input_tokens + call.output_tokens for call in recorded_calls()) <= 8000


async def test_a_cap_reserves_at_the_service_tier_that_the_client_asks_for(server):
    endpoints = {"openai": {"provider": "openai", "base_url": f"{server.url}/v1", "api_key": "dummy-key"}}
    async with gateway(endpoints=endpoints, budget={"max_cost": 0.05}) as running:
        for tier in ("default", "priority", "flex"):
            await running.post("chat", model="openai:gpt-5.2", service_tier=tier)
    standard, priority, flex = (seen.max_output_tokens for seen in server.requests)
    assert priority < 0.6 * standard and flex < 1.1 * standard


async def test_a_cap_reserves_for_the_routes_tier_and_the_clients_cache_together(server):
    endpoints = {"anthropic": endpoint(server, "messages", api_key="dummy-key")}
    rules = [rule("anthropic:claude-opus-5", {"agent": "ruled"}, settings={"speed": "fast"})]
    fields = {"model": "claude-opus-5", "max_tokens": 8000, "cache_control": {"type": "ephemeral", "ttl": "1h"}}
    async with gateway(endpoints=endpoints, model_routing=rules, budget={"max_cost": 0.3}) as running:
        for own in ({"speed": "fast"}, {"speed": "fast"}, {"headers": {"x-pointsman-agent": "ruled"}}):
            await running.post("messages", text="字" * 1500, **fields, **own)
    _, by_client, by_rule = (seen.max_output_tokens for seen in server.requests)
    assert by_rule == pytest.approx(by_client, abs=20)


@pytest.mark.parametrize(
    "caps", [{"budget": {"max_tokens": 140_000}}, {"quotas": [{"period": "day", "max_tokens": 140_000}]}]
)
async def test_a_short_reply_does_not_lower_the_next_ones_cap(server, caps):
    server.script = ["Short.", "word " * 6000]
    async with gateway(endpoints={"up": endpoint(server)}, **caps) as running:
        for _ in range(2):
            await running.post("chat", headers={"x-pointsman-session": "one"})
    assert [call.outcome for call in recorded_calls()] == ["ok", "ok"]


async def test_a_request_with_no_session_may_use_its_whole_budget(server):
    server.script = "word " * 12_000
    async with gateway(endpoints={"up": endpoint(server)}, budget={"max_tokens": 20_000}) as running:
        await running.post("chat")
    assert recorded_calls()[0].outcome == "ok" and server.requests[0].max_output_tokens < 20_000
