"""The official clients, against a model that speaks each protocol."""

import json

import anthropic
import openai
import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState
from support.gateways import PROTOCOLS, endpoint, events_in, gateway, recorded_calls, request_body, rule
from support.servers import SIGNATURE, Call, Fail, Raw, Say

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
IMAGE_URL = f"data:image/png;base64,{PNG}"
TOOLS = {
    "chat": [{"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}],
    "responses": [{"type": "function", "name": "weather", "parameters": SCHEMA}],
    "messages": [{"name": "weather", "input_schema": SCHEMA}],
}


async def ask_chat(client, turns, stream):
    asked = {"model": "up:m", "messages": [{"role": "system", "content": "Be brief."}, *turns], "tools": TOOLS["chat"]}
    if stream:
        state = ChatCompletionStreamState()
        async for chunk in await client.chat.completions.create(
            **asked, stream=True, stream_options={"include_usage": True}
        ):
            state.handle_chunk(chunk)
        reply = state.get_final_completion()
    else:
        reply = await client.chat.completions.create(**asked)
    message, calls = reply.choices[0].message, reply.choices[0].message.tool_calls or []
    assert reply.choices[0].finish_reason == ("tool_calls" if calls else "stop")
    said = message.to_dict()
    for call in said.get("tool_calls") or ():
        call["function"].pop("parsed_arguments", None)
    turns += [said, *({"role": "tool", "tool_call_id": call.id, "content": "Sunny"} for call in calls)]
    usage = reply.usage.prompt_tokens, reply.usage.prompt_tokens_details.cached_tokens, reply.usage.completion_tokens
    return message.content, [json.loads(call.function.arguments) for call in calls], usage


async def ask_responses(client, turns, stream):
    asked = {"model": "up:m", "instructions": "Be brief.", "input": turns, "tools": TOOLS["responses"]}
    if stream == "unassembled":
        reply = [event async for event in await client.responses.create(**asked, stream=True)][-1].response
        if reply.error:
            raise openai.OpenAIError(reply.error.message)
    elif stream:
        async with client.responses.stream(**asked) as events:
            reply = await events.get_final_response()
    else:
        reply = await client.responses.create(**asked)
    calls = [item for item in reply.output if item.type == "function_call"]
    turns += [item.to_dict() for item in reply.output]
    turns += [{"type": "function_call_output", "call_id": call.call_id, "output": "Sunny"} for call in calls]
    usage = reply.usage.input_tokens, reply.usage.input_tokens_details.cached_tokens, reply.usage.output_tokens
    return reply.output_text, [json.loads(call.arguments) for call in calls], usage


async def ask_messages(client, turns, stream):
    asked = {"model": "up:m", "system": "Be brief.", "messages": turns, "tools": TOOLS["messages"], "max_tokens": 500}
    if stream:
        async with client.messages.stream(**asked) as events:
            reply = await events.get_final_message()
    else:
        reply = await client.messages.create(**asked)
    calls = [block for block in reply.content if block.type == "tool_use"]
    assert reply.stop_reason == ("tool_use" if calls else "end_turn")
    results = [{"type": "tool_result", "tool_use_id": call.id, "content": "Sunny"} for call in calls]
    turns += [
        {"role": "assistant", "content": [b.to_dict() for b in reply.content]},
        {"role": "user", "content": results},
    ]
    cached = reply.usage.cache_read_input_tokens
    text = "".join(block.text for block in reply.content if block.type == "text")
    return text, [call.input for call in calls], (reply.usage.input_tokens + cached, cached, reply.usage.output_tokens)


ASK = {"chat": ask_chat, "responses": ask_responses, "messages": ask_messages}


def streaming(upstream):
    """The loopback server's own Responses events lack fields that the client needs to put a reply together."""
    return "unassembled" if upstream == "responses" else True


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("upstream", [*PROTOCOLS, "gemini"])
@pytest.mark.parametrize("spoken", PROTOCOLS)
async def test_a_conversation_with_tools_works_in_every_pairing(server, spoken, upstream, stream):
    calls = [Call("weather", {"city": "Zürich"}), Call("weather", {"city": "東京"})]
    server.script = [Say("Let me look.", calls, usage=(90, 20), cached=40), Say("Sunny in both.", usage=(120, 5))]
    turns = [{"role": "user", "content": "Weather?"}]
    async with (
        gateway(endpoints={"up": endpoint(server, upstream, api_key="up-secret")}) as running,
        running.client(spoken) as client,
    ):
        first = await ASK[spoken](client, turns, stream and streaming(upstream))
        second = await ASK[spoken](client, turns, stream and streaming(upstream))
    assert first == ("Let me look.", [{"city": "Zürich"}, {"city": "東京"}], (90, 40, 20))
    assert second == ("Sunny in both.", [], (120, 0, 5))
    seen = server.requests[1]
    assert (seen.model, seen.system, seen.key) == ("m", "Be brief.", "up-secret")
    assert seen.tool_results == ["Sunny", "Sunny"] and list(seen.tools) == ["weather"]
    assert running.key not in str(seen.headers)
    records = [(call.outcome, call.input_tokens, call.cache_read_tokens, call.estimated) for call in recorded_calls()]
    assert records == [("ok", 90, 40, False), ("ok", 120, 0, False)]


@pytest.mark.parametrize("upstream", PROTOCOLS)
@pytest.mark.parametrize("spoken", PROTOCOLS)
async def test_an_image_and_a_schema_are_carried_and_a_cut_off_is_told(server, spoken, upstream):
    source = {"type": "base64", "media_type": "image/png", "data": PNG}
    described = {"type": "json_schema", "name": "place", "schema": SCHEMA}
    part, fields = {
        "chat": (
            {"type": "image_url", "image_url": {"url": IMAGE_URL}},
            {"response_format": {"type": "json_schema", "json_schema": described}},
        ),
        "responses": ({"type": "input_image", "image_url": IMAGE_URL}, {"text": {"format": described}}),
        "messages": (
            {"type": "image", "source": source},
            {"output_config": {"format": {"type": "json_schema", "schema": SCHEMA}}},
        ),
    }[spoken]
    server.script = Say('{"ci', finish="cut-off")
    async with gateway(endpoints={"up": endpoint(server, upstream)}) as running:
        response = await running.post(spoken, request_body(spoken, text=[part]) | fields)
    assert server.requests[0].messages[0].files == [("image/png", PNG)]
    assert "city" in server.requests[0].schema["properties"]
    assert {"chat": '"length"', "responses": '"incomplete"', "messages": '"max_tokens"'}[spoken] in response.said
    assert len(server.requests) == 1


@pytest.mark.parametrize("upstream", PROTOCOLS)
@pytest.mark.parametrize("spoken", PROTOCOLS)
@pytest.mark.parametrize("fault", ["cut", "ended", "error"])
async def test_a_stream_that_fails_after_content_raises_and_is_not_joined(server, backup, spoken, upstream, fault):
    server.script = Say("word " * 30, fault=fault, gap=0.001)
    endpoints = {"up": endpoint(server, upstream), "spare": endpoint(backup, upstream)}
    async with (
        gateway(endpoints=endpoints, model_routing=[rule("up:m", fallback=["spare:m"])]) as running,
        running.client(spoken) as client,
    ):
        with pytest.raises((openai.OpenAIError, anthropic.APIStatusError)) as raised:
            await ASK[spoken](client, [{"role": "user", "content": "Hi"}], streaming(upstream))
    assert not isinstance(raised.value, openai.APIConnectionError)
    [call] = recorded_calls()
    assert not backup.requests and call.outcome == "transient" and call.output_tokens >= 15


@pytest.mark.parametrize(
    ("spoken", "fields", "named"),
    [
        ("chat", {"n": 2}, '"n"'),
        ("chat", {"a_new_field": 1}, "a_new_field"),
        ("chat", {"text": [{"type": "image_url", "image_url": {"url": "https://example.com/a.png"}}]}, "address"),
        ("responses", {"previous_response_id": "resp_1"}, "previous_response_id"),
        ("responses", {"tools": [{"type": "web_search"}]}, "web_search"),
        ("messages", {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, "web_search"),
        ("messages", {"stop_sequences": ["END"]}, "stop sequences"),
    ],
)
async def test_what_cannot_be_carried_passes_the_route_over(server, backup, spoken, fields, named):
    backup.script = Fail(400, "reached")
    other = "responses" if spoken == "messages" else "messages"
    endpoints = {"up": endpoint(server, other), "spare": endpoint(backup, spoken)}
    fields = (
        {**fields, "tools": [{"parameters": {}, "input_schema": {}, "name": "x", **t} for t in fields["tools"]]}
        if "tools" in fields
        else fields
    )
    async with gateway(
        endpoints=endpoints, model_routing=[rule("up:m", {"model": "both"}, fallback=["spare:m"])]
    ) as running:
        alone = await running.post(spoken, **fields)
        if "text" not in fields:
            assert "reached" in (await running.post(spoken, model="both", **fields)).said
    assert alone.status == 400 and named in json.loads(alone.said)["error"]["message"]
    assert not server.requests and named in recorded_calls()[0].error


async def test_private_fields_stay_behind_and_each_dropped_hint_is_recorded(server):
    system = [{"type": "text", "text": "x-anthropic-billing-header: cc_version=2"}, {"type": "text", "text": "Rules."}]
    private = {"metadata": {"user_id": "device-7"}, "safeguards": {"cwd": "/home/ada"}}
    async with gateway(endpoints={"up": endpoint(server)}) as running:
        await running.post("messages", headers={"x-claude-code-session-id": "session-7"}, system=system, **private)
    [seen] = server.requests
    assert seen.system == "Rules." and not any(word in f"{seen.body}{seen.headers}" for word in ("e-7", "n-7", "ada"))
    assert recorded_calls()[0].changes == ("translated from messages", "dropped metadata", "dropped safeguards")


async def test_reasoning_goes_back_to_the_model_that_wrote_it(server):
    server.script = [Say(calls=[Call("weather", {"city": "Oslo"})], reasoning="Hm."), "Sunny."]
    turns = [{"role": "user", "content": "Weather?"}]
    async with gateway(endpoints={"up": endpoint(server, "messages")}) as running, running.client("chat") as client:
        await ask_chat(client, turns, True)
        await ask_chat(client, turns, True)
    assert SIGNATURE in json.dumps(server.requests[1].body) and SIGNATURE not in json.dumps(turns)


async def test_namespaced_and_custom_tools_keep_their_form(server):
    server.script = Say(calls=[Call("files__exec", {"input": "ls -l"}), Call("files__read", {"path": "a"})])
    inner = [{"type": "custom", "name": "exec"}, {"type": "function", "name": "read", "parameters": SCHEMA}]
    added = {"type": "additional_tools", "tools": [{"type": "namespace", "name": "files", "tools": inner}]}
    async with gateway(endpoints={"up": endpoint(server)}) as running:
        response = await running.post("responses", input=[added, {"role": "user", "content": "Go"}], stream=True)
    custom, function = events_in(response.said)[-1]["response"]["output"]
    assert [custom[name] for name in ("type", "namespace", "name", "input")] == [
        "custom_tool_call",
        "files",
        "exec",
        "ls -l",
    ]
    assert (function["namespace"], function["name"]) == ("files", "read")


async def test_interleaved_tool_arguments_reach_the_client_one_call_after_the_other(server):
    def piece(index, arguments, **named):
        call = {"index": index, "id": named.get("id"), "function": {"name": named.get("name"), "arguments": arguments}}
        return f"data: {json.dumps({'choices': [{'delta': {'tool_calls': [call]}}]})}\n\n".encode()

    pieces = [piece(0, '{"city"', id="a", name="weather"), piece(1, '{"city"', id="b", name="weather")]
    pieces += [piece(0, ':"Oslo"}'), piece(1, ':"Rome"}'), b'data: {"choices":[{"finish_reason":"tool_calls"}]}\n\n']
    server.script = Raw(pieces)
    async with gateway(endpoints={"up": endpoint(server)}) as running:
        response = await running.post("messages", stream=True, tools=TOOLS["messages"])
    deltas = [
        (e["index"], e["delta"]["partial_json"]) for e in events_in(response.said) if e["type"] == "content_block_delta"
    ]
    assert deltas == [(0, '{"city"'), (0, ':"Oslo"}'), (1, '{"city":"Rome"}')]


@pytest.mark.parametrize("upstream", PROTOCOLS)
async def test_a_forced_tool_is_named_in_each_protocol(server, upstream):
    spoken = "chat" if upstream == "messages" else "messages"
    choice = (
        {"type": "function", "function": {"name": "weather"}}
        if spoken == "chat"
        else {"type": "tool", "name": "weather"}
    )
    async with gateway(endpoints={"up": endpoint(server, upstream)}) as running:
        await running.post(spoken, tools=TOOLS[spoken], tool_choice=choice)
    assert (
        server.requests[0].body["tool_choice"]
        == {
            "chat": {"type": "function", "function": {"name": "weather"}},
            "responses": {"type": "function", "name": "weather"},
            "messages": {"type": "tool", "name": "weather"},
        }[upstream]
    )


async def test_both_clients_list_the_models_and_count_tokens(server):
    async with (
        gateway(endpoints={"up": endpoint(server)}, defaults={"model": "up:m"}) as running,
        running.client("chat") as first,
        running.client("messages") as second,
    ):
        for client in (first, second):
            assert [model.id async for model in client.models.list()] == ["auto", "up:m"]
            for name in ("auto", "up:m", "up:maker/other 1"):
                assert (await client.models.retrieve(name)).id == name
            for name in ("pool:none", "upp:m", "mistral:no-key"):
                with pytest.raises((openai.NotFoundError, anthropic.NotFoundError), match="no route"):
                    await client.models.retrieve(name)
        asked = request_body("messages", text="word " * 400)
        counted = await second.messages.count_tokens(model="auto", messages=asked["messages"])
    assert 400 <= counted.input_tokens <= 600 and not server.requests and not recorded_calls()
