"""A request in the model's own protocol, and its reply, pass as they are."""

import asyncio
import json

import pytest
from support.gateways import PRICE, PROTOCOLS, endpoint, events_in, gateway, recorded_calls, request_body, rule
from support.servers import Fail, Hangup, Raw, Say

START = (
    b'event: message_start\ndata: {"type":"message_start","message":{"usage":{"input_tokens":7,"output_tokens":1}}}\n\n'
)
STREAM = (
    START + b': a comment\n\nevent: ping\ndata: {"type": "ping"}\n\n'
    b"event: content_block_delta\n"
    b'data: {"type":"content_block_delta","index":0,"delta":{"text":"an \\"error\\" \xc3\xa9"}}\n\n'
    b'event: novelty\ndata: {"type":"novelty","result":{"error":"not the reply\'s"}}\n\n'
    b"event: message_delta\n"
    b'data: {"type":"message_delta","delta":{"stop_reason":"new"},"usage":{"output_tokens":9}}\n\n'
    b'event: message_stop\ndata: {"type":"message_stop"}\n\n'
)
THOUGHT = {"type": "thinking", "thinking": "Hm.", "signature": "c2ln"}


def with_backup(server, backup, protocol):
    endpoints = {"up": endpoint(server, protocol), "spare": endpoint(backup, protocol)}
    return gateway(endpoints=endpoints, model_routing=[rule("up:m", fallback=["spare:m"])])


@pytest.mark.parametrize("size", [7, 64, 10_000])
@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
async def test_unknown_fields_headers_and_events_pass_byte_for_byte(server, monkeypatch, size, newline):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "the-real-key")
    stream = STREAM.replace(b"\n", newline)
    server.script = Raw([stream[at : at + size] for at in range(0, len(stream), size)])
    body = request_body("messages", "claude-opus-5-5", stream=True, novelty={"a": [1.0, None]}, max_tokens=900_000)
    body["messages"] += [{"role": "assistant", "content": [THOUGHT]}, {"role": "system", "content": "Later."}]
    async with gateway() as running:
        response = await running.post("/v1/messages?beta=true", body, {"anthropic-beta": "new-1", "x-novel": "1"})
    [seen], [call] = server.requests, recorded_calls()
    assert response.said.encode() == stream and response.headers["x-pointsman-model"] == "anthropic:claude-opus-5-5"
    assert (seen.body, seen.path, seen.key) == (body, "/v1/messages?beta=true", "the-real-key")
    assert (seen.headers["anthropic-beta"], seen.headers["x-novel"]) == ("new-1", "1")
    assert (call.outcome, call.input_tokens, call.output_tokens, call.changes) == ("ok", 7, 9, ())


@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_an_error_passes_with_its_headers_and_without_the_key(server, protocol):
    error = {"error": {"message": "Bad up-secret-key near: my private prompt", "novel": 1}}
    server.script = Fail(422, error, {"x-ratelimit-remaining": "3"})
    async with gateway(endpoints={"up": endpoint(server, protocol, api_key="up-secret-key")}) as running:
        response = await running.post(protocol)
    assert (response.status, response.headers["x-ratelimit-remaining"]) == (422, "3")
    assert response.said == json.dumps(error).replace("up-secret-key", "[key removed]")
    assert recorded_calls()[0].error == "HTTP 422"


async def test_usage_is_asked_for_and_hidden_from_a_client_that_did_not_ask(server):
    chunk = b'data: {"choices":[{"delta":{"content":"Hi"},"finish_reason":"stop"}]%b}\n\n'
    usage = b'data: {"choices":[],"usage":{"prompt_tokens":5,"completion_tokens":2}}\n\n'
    server.script = Raw([chunk % b',"usage":null', usage, b"data: [DONE]\n\n"])
    async with gateway(endpoints={"up": endpoint(server)}) as running:
        response = await running.post("chat", stream=True)
    assert response.said.encode() == chunk % b"" + b"data: [DONE]\n\n"
    assert server.requests[0].body["stream_options"] == {"include_usage": True}
    assert (recorded_calls()[0].input_tokens, recorded_calls()[0].estimated) == (5, False)


@pytest.mark.parametrize("stream", [False, True])
async def test_a_reply_with_no_usage_is_charged_an_estimate(server, stream):
    server.script = Say("word " * 2000, usage=False)
    async with gateway(endpoints={"up": endpoint(server)}, prices={"up:m": PRICE}) as running:
        await running.post("chat", stream=stream, text="word " * 1000)
    [call] = recorded_calls()
    assert call.estimated and 1250 <= call.input_tokens < 3000 and 2500 <= call.output_tokens < 6000 and call.cost


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    "failure",
    [Fail(503), Fail(429, headers={"retry-after": "30"}), Fail(200), Hangup(), Raw([b"<html>"]), Raw([START])],
)
async def test_a_failure_before_content_falls_back_unseen(server, backup, protocol, stream, failure):
    server.script = failure
    async with with_backup(server, backup, protocol) as running:
        response = await running.post(protocol, stream=stream)
    assert (response.status, response.headers["x-pointsman-model"], response.headers["x-pointsman-rule"]) == (
        200,
        "spare:m",
        "0",
    )
    assert "backup" in response.said and '"input_tokens":7' not in response.said
    assert [call.via for call in recorded_calls()] == ["route", "fallback"]


async def test_keep_alives_flow_before_content_when_there_is_no_backup(server, monkeypatch):
    monkeypatch.setattr("pointsman.gateway.relay._HOLD_SECONDS", 0)
    server.script = Raw([START, *[b": still here\n\n"] * 2000])
    body = request_body("messages", stream=True)
    async with (
        gateway(endpoints={"up": endpoint(server, "messages")}) as running,
        running.open("messages", body) as response,
    ):
        await response.content.readuntil(b": still here")
        assert server.in_flight


async def test_a_short_wait_is_absorbed_and_a_long_one_is_the_clients(server):
    server.script = [Fail(429, headers={"retry-after": "0"}), "Fine.", Fail(429, "Slow down.", {"retry-after": "50"})]
    async with gateway(endpoints={"up": endpoint(server)}) as running:
        first, second = await running.post("chat"), await running.post("chat")
    assert (first.status, second.status, second.headers["retry-after"]) == (200, 429, "50")
    assert "Slow down." in second.said


@pytest.mark.parametrize("upstream", ["chat", "messages"])
async def test_a_client_that_leaves_cancels_the_call_which_is_charged(server, upstream):
    server.script = Say("word " * 400, gap=0.02)
    async with gateway(endpoints={"up": endpoint(server, upstream)}, prices={"up:m": PRICE}) as running:
        async with running.open("chat", request_body("chat", stream=True)) as response:
            await response.content.readany()
            response.close()
        async with asyncio.timeout(5):
            while server.in_flight:
                await asyncio.sleep(0.01)
    [call] = recorded_calls()
    assert server.requests[0].abandoned and call.outcome == "cancelled" and call.cost > 0


async def test_a_rerouted_model_is_not_sent_what_it_refuses(server):
    asked = {
        "max_tokens": 128_000,
        "thinking": {"type": "adaptive"},
        "output_config": {"effort": "high"},
        "context_management": {"edits": [{"type": "clear_thinking_20251015"}]},
        "novelty": 1,
    }
    async with gateway(
        endpoints={"up": endpoint(server, "messages")}, model_routing=[rule("claude-haiku-4-5")]
    ) as running:
        await running.post("messages", model="up:claude-opus-5-5", **asked)
    assert server.requests[0].body == request_body("messages", "claude-haiku-4-5", max_tokens=64_000, novelty=1)
    assert {"model claude-haiku-4-5", "dropped thinking", "output cap 64000"} <= set(recorded_calls()[0].changes)


async def test_a_conversation_keeps_its_backup_and_only_that_models_signatures(server, backup):
    server.script = ["One.", Fail(503, headers={"retry-after": "0"}), "Recovered."]
    turns = [{"role": "user", "content": "Start"}]
    async with with_backup(server, backup, "messages") as running:
        for signature in ("first", "second", "third"):
            await running.post("messages", messages=turns)
            said = [{**THOUGHT, "signature": signature}, {"type": "text", "text": "So."}]
            turns += [{"role": "assistant", "content": said}, {"role": "user", "content": "More"}]
        fresh = await running.post("messages", text="Start")
    assert "first" in str(server.requests[1].body) and len(backup.requests) == 2
    assert "first" not in str(backup.requests[1].body) and "second" in str(backup.requests[1].body)
    assert fresh.headers["x-pointsman-model"] == "up:m"


async def test_a_refused_signature_is_dropped_for_another_try(server, backup):
    server.script = [Fail(400, "Invalid `signature` in `thinking` block"), "Fine."]
    turns = [
        {"role": "user", "content": "A"},
        {"role": "assistant", "content": [THOUGHT]},
        {"role": "user", "content": "B"},
    ]
    async with with_backup(server, backup, "messages") as running:
        response = await running.post("messages", messages=turns)
    assert response.status == 200 and "c2ln" not in str(server.requests[1].body)


async def test_another_vendor_is_not_told_about_the_users_machine(server):
    endpoints = {"up": endpoint(server, "messages")}
    async with gateway(endpoints=endpoints, model_routing=[rule("up:deepseek-v4-pro")]) as running:
        headers = {"x-claude-code-session-id": "s", "anthropic-beta": "new-1"}
        await running.post(
            "messages", headers=headers, model="claude-opus-5-5", safeguards={"cwd": "/home/ada"}, novelty=1
        )
    [seen] = server.requests
    assert "safeguards" not in seen.body and "x-claude-code-session-id" not in seen.headers
    assert (seen.body["novelty"], seen.headers["anthropic-beta"]) == (1, "new-1")


async def test_a_stored_response_is_continued_where_it_is_stored(server, backup):
    endpoints = {"east": endpoint(server, "responses"), "west": endpoint(backup, "responses")}
    async with gateway(endpoints=endpoints, pools={"p": {"members": ["east:m", "west:m"]}}) as running:
        first = await running.post("responses", model="pool:p", stream=True)
        stored = events_in(first.said)[-1]["response"]["id"]
        later = [
            await running.post("responses", model="pool:p", text=f"{n}", previous_response_id=stored) for n in range(3)
        ]
    assert {each.headers["x-pointsman-model"] for each in later} == {first.headers["x-pointsman-model"]}
