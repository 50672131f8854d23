"""What one protocol, server or model does differently."""

import asyncio
import json
import re

import pytest
from pydantic import BaseModel, Field
from support.adapters import LOOKUP, calling, data, delta, read, speaking
from support.servers import SIGNATURE, Call, Raw, Say

from pointsman.core.endpoints import Endpoint
from pointsman.core.messages import Attachment, Message, ToolCall, Usage

FOREIGN_TURN = [
    Message("user", "Look it up."),
    Message("assistant", "", (ToolCall("a", "lookup", "{}"),)),
    Message("tool", "Found.", tool_call_id="a"),
]
OBJECT = {"type": "object", "properties": {"a": {"type": "string", "maxLength": 3}}, "required": ["a"]}


async def sent(server, provider, model, *args, api=None, **fields):
    async with calling(server.endpoint(provider, api=api), model) as caller:
        await caller.ask(*args, **fields)
    return server.requests[-1].body


@pytest.mark.parametrize(
    ("provider", "model", "settings", "field"),
    [
        ("openai", "llama3", {}, "max_tokens"),
        ("openai", "gpt-5", {}, "max_completion_tokens"),
        ("openai", "private", {"max_tokens_field": "max_completion_tokens"}, "max_completion_tokens"),
        ("azure", "private", {}, "max_completion_tokens"),
        ("azure", "Mistral-Large-3", {}, "max_tokens"),
        ("openrouter", "openai/gpt-5", {}, "max_tokens"),
        ("groq", "llama-3.3", {}, "max_completion_tokens"),
    ],
)
async def test_the_name_of_the_output_cap(server, provider, model, settings, field):
    body = await sent(server, provider, model, max_output_tokens=50, settings=settings)
    assert {name: value for name, value in body.items() if name.startswith("max_")} == {field: 50}


async def test_a_cap_is_lowered_by_a_setting_or_the_models_limit(server):
    assert (await sent(server, "openai", "x", max_output_tokens=50, settings={"max_tokens": 20}))["max_tokens"] == 20
    assert (await sent(server, "openai", "gpt-4o", max_output_tokens=10**6))["max_tokens"] == 16_384


async def test_a_model_is_not_sent_what_it_would_refuse(server):
    settings = {"temperature": 0.2, "reasoning_effort": "low", "seed": 1}
    assert (await sent(server, "openai", "gpt-5", settings=settings)).keys() & settings == {"reasoning_effort", "seed"}
    assert (await sent(server, "openai", "gpt-4o", settings=settings)).keys() & settings == {"temperature", "seed"}
    assert not (await sent(server, "anthropic", "claude-opus-5", settings=settings)).keys() & settings


async def test_responses_stores_nothing_and_respells_settings(server):
    settings = {"reasoning_effort": "high", "verbosity": "low", "seed": 1}
    body = await sent(server, "openai", "gpt-5", api="responses", settings=settings, output_schema=OBJECT)
    assert (body["store"], body["include"]) == (False, ["reasoning.encrypted_content"])
    assert (body["reasoning"], body["text"]["verbosity"], body["text"]["format"]["strict"]) == (
        {"effort": "high"},
        "low",
        True,
    )
    assert not body.keys() & settings


async def test_another_servers_response_that_fills_the_cap_was_cut_off(server):
    server.script = Say("Once upon a", usage=(9, 16))
    async with calling(server.endpoint(api="responses")) as caller:
        assert [(await caller.ask(max_output_tokens=cap)).finish for cap in (16, 17)] == ["cut-off", "complete"]


async def test_responses_replays_reasoning_from_its_own_event_and_the_phase(server):
    thought = {"type": "reasoning", "id": "rs_1", "summary": []}
    said = {"type": "message", "phase": "commentary", "content": [{"type": "output_text", "text": "Hm."}]}
    reply = await read(
        server,
        data(*({"type": "response.output_item.done", "item": i} for i in (thought | {"encrypted_content": "e"}, said))),
        data({"type": "response.completed", "response": {"output": [thought, said]}}),
        protocol="responses",
    )
    server.script = "Done."
    async with speaking(server, "responses") as caller:
        await caller.ask([Message("user", "A"), reply.message, Message("user", "B")])
    assert server.requests[-1].body["input"][1:3] == [
        thought | {"encrypted_content": "e"},
        {"role": "assistant", "content": "Hm.", "phase": "commentary"},
    ]


async def test_anthropic_caches_when_asked(server):
    body = await sent(server, "anthropic", "claude-sonnet-4-5", FOREIGN_TURN, system="S", tools=[LOOKUP], cache=True)
    assert body["system"][0]["cache_control"] == body["messages"][-1]["content"][-1]["cache_control"]
    assert json.dumps(body).count("ephemeral") == 2
    body = await sent(server, "bedrock", "us.anthropic.claude-sonnet-4-5-20250929-v1:0", system="S", cache=True)
    assert "cachePoint" in json.dumps(body)


async def test_anthropic_adds_cache_writes_to_the_input(server):
    usage = {"input_tokens": 5, "cache_creation_input_tokens": 100, "cache_read_input_tokens": 20, "output_tokens": 7}
    body = {"content": [{"type": "text", "text": "Hi."}], "stop_reason": "schema_enforcement_failed", "usage": usage}
    reply = await read(server, json.dumps(body).encode(), protocol="anthropic")
    assert (reply.finish, reply.usage) == ("invalid", Usage(125, 7, 20, 100))


@pytest.mark.parametrize(("provider", "prefix"), [("anthropic", ""), ("bedrock", "us.anthropic.")])
async def test_claude_thinks_within_its_cap_and_only_where_it_can(server, provider, prefix):
    async def thinking(model, messages="Hello?", cap=4000):
        fields = {"settings": {"reasoning_effort": "high"}, "max_output_tokens": cap, "tools": [LOOKUP]}
        body = await sent(server, provider, prefix + model, messages, **fields)
        assert server.requests[-1].max_output_tokens == cap
        body = body.get("additionalModelRequestFields", body)
        return body.get("thinking"), body.get("output_config")

    assert await thinking("claude-sonnet-4-5") == ({"type": "enabled", "budget_tokens": 3000}, None)
    assert await thinking("claude-sonnet-4-5", cap=1000) == (None, None)
    assert await thinking("claude-sonnet-4-5", FOREIGN_TURN) == (None, None)
    assert await thinking("claude-opus-5", FOREIGN_TURN) == ({"type": "adaptive"}, {"effort": "high"})


async def test_claude_keeps_thinking_in_its_own_tool_turn(server):
    server.script = Say("Looking.", [Call("lookup", id="a")], reasoning="Hm.")
    fields = {"settings": {"reasoning_effort": "low", "stop": "END"}, "tools": [LOOKUP]}
    async with speaking(server, "anthropic") as caller:
        said = (await caller.ask(**fields)).message
        await caller.ask([FOREIGN_TURN[0], said, FOREIGN_TURN[2]], **fields)
    body = server.requests[-1].body
    assert (body["thinking"]["type"], body["stop_sequences"]) == ("enabled", ["END"])
    assert body["messages"][1]["content"][0] == {"type": "thinking", "thinking": "Hm.", "signature": SIGNATURE}


async def test_a_foreign_tool_turn_gets_the_placeholder_that_the_model_wants(server):
    turn = (await sent(server, "deepseek", "deepseek-reasoner", FOREIGN_TURN, tools=[LOOKUP]))["messages"][1]
    assert turn["reasoning_content"] == ""
    turn = (await sent(server, "openai", "gemini-3-pro", FOREIGN_TURN, tools=[LOOKUP]))["messages"][1]
    assert "skip_thought_signature_validator" in json.dumps(turn["tool_calls"][0]["extra_content"])
    turn = (await sent(server, "gemini", "gemini-3-pro-preview", FOREIGN_TURN, tools=[LOOKUP]))["contents"][1]
    assert turn["parts"][0]["thoughtSignature"]


async def test_gemini_blocks_a_prompt_with_no_candidates(server):
    reply = await read(server, data({"promptFeedback": {"blockReason": "SAFETY"}}), protocol="gemini")
    assert reply.finish == "filtered"


class Step(BaseModel):
    name: str = Field(min_length=1)
    after: list[str] = []
    note: str | None = None


class Plan(BaseModel):
    first: Step = Field(description="Where to start.")
    steps: list[Step] = Field(max_length=5)


class Tree(BaseModel):
    children: list["Tree"]


class Scores(BaseModel):
    by_name: dict[str, int]


async def test_openai_gets_a_strict_schema_where_one_exists(server):
    async def described(schema):
        return (await sent(server, "openai", "gpt-4o", output_schema=schema))["response_format"]["json_schema"]

    schema = Plan.model_json_schema()
    plan = await described(schema)
    step = plan["schema"]["$defs"]["Step"]
    assert schema == Plan.model_json_schema()
    assert (plan["strict"], step["required"], step["additionalProperties"]) == (True, ["name", "after", "note"], False)
    assert step["properties"]["name"] == {"type": "string", "title": "Name", "description": "(minLength: 1)"}
    assert "$ref" not in plan["schema"]["properties"]["first"]
    tree = await described(Tree.model_json_schema())
    assert (tree["strict"], tree["schema"]["type"]) == (True, "object")
    for loose in (Scores.model_json_schema(), OBJECT | {"required": []}):
        assert await described(loose) == {"name": "answer", "schema": loose, "strict": False}


async def test_anthropic_prompts_for_what_it_cannot_enforce(server):
    await sent(server, "anthropic", "claude-sonnet-4-5", output_schema=Plan.model_json_schema())
    schema = server.requests[-1].schema
    assert schema["$defs"]["Step"]["required"] == ["name"]
    assert schema["properties"]["steps"]["description"] == "(maxItems: 5)"
    for model, shape in (("claude-sonnet-4-5", Tree), ("claude-sonnet-4-5", Scores), ("claude-3-haiku", Plan)):
        await sent(server, "anthropic", model, output_schema=shape.model_json_schema())
        assert server.requests[-1].schema is None
        assert shape.__name__ in server.requests[-1].system


@pytest.mark.parametrize(
    ("provider", "fields", "expected"),
    [
        ("ollama", {}, {"type": "json_schema", "json_schema": {"name": "answer", "schema": OBJECT, "strict": False}}),
        ("ollama", {"tools": [LOOKUP]}, None),
        ("deepseek", {}, {"type": "json_object"}),
        ("openai", {"settings": {"structured_output": "prompt"}}, None),
    ],
)
async def test_other_servers_also_get_the_schema_in_the_prompt(server, provider, fields, expected):
    body = await sent(server, provider, "small", output_schema=OBJECT, **fields)
    assert body.get("response_format") == expected
    assert '"maxLength":3' in server.requests[-1].system


async def test_events_may_be_split_anywhere_and_framed_in_any_legal_way(server):
    two_lines = 'id: 1\r\ndata:{"choices": [{"delta":\r\ndata: {"content": "é三"}}]}\r\n\r\n'
    stream = f": keep-alive\r\n\r\n{two_lines}data:\n\n".encode() + data(delta("stop")).rstrip()
    reply = await read(server, *(stream[at : at + 3] for at in range(0, len(stream), 3)))
    assert (reply.finish, reply.message.content) == ("complete", "é三")


async def test_a_server_may_ignore_the_request_to_stream(server):
    body = {"choices": [{"message": {"content": None, "refusal": "No."}, "finish_reason": "stop"}]}
    assert (await read(server, b"\n ", json.dumps(body, indent=1).encode())).finish == "filtered"


async def test_calls_with_no_index_or_id_stay_apart(server):
    calls = [{"function": {"name": "lookup", "arguments": arguments}} for arguments in ({"word": "a"}, '{"word": "b"}')]
    reply = await read(server, data(delta(tool_calls=calls), delta("stop")))
    assert [json.loads(call.arguments)["word"] for call in reply.message.tool_calls] == ["a", "b"]


@pytest.mark.parametrize(
    ("last", "usage"),
    [
        ({"x_groq": {"usage": {"prompt_tokens": 9, "completion_tokens": 2}}}, Usage(9, 2)),
        ({"usage": {"prompt_tokens": 9, "completion_tokens": 2, "prompt_cache_hit_tokens": 4}}, Usage(9, 2, 4)),
        ({"usage": {"prompt_tokens": 9, "completion_tokens": 2, "total_tokens": 20}}, Usage(9, 11, 0, 0, 9)),
        ({"usage": {"prompt_tokens": 0, "completion_tokens": 0, "prompt_tokens_details": None}}, None),
        ({"usage": {"prompt_tokens": 9, "completion_tokens": 2, "num_cached_tokens": 4}}, Usage(9, 2, 4)),
        ({"choices": [{"usage": {"prompt_tokens": 9, "completion_tokens": 2, "cached_tokens": 4}}]}, Usage(9, 2, 4)),
        ({"usage": {"prompt_tokens": None}}, None),
    ],
)
async def test_usage_in_each_spelling(server, last, usage):
    assert (await read(server, data(delta("stop", content="Hi."), last))).usage == usage


async def test_a_running_count_is_not_the_final_one(server):
    early = delta(content="Hi.") | {"usage": {"prompt_tokens": 9, "completion_tokens": 1}}
    server.script = Raw([data(early)])
    async with speaking(server, "chat") as caller:
        assert (await caller.failure()).usage is None
        server.script = Raw([data(delta(content="Hi."), delta("error"))])
        assert (await caller.failure()).kind == "transient"


async def test_openrouter_gets_its_reasoning_back_whole(server):
    parts = [{"text": "a"}, {"text": "b"}, {"signature": "s"}]
    events = (delta(reasoning_details=[{"type": "reasoning.text", "index": 0, **part}]) for part in parts)
    reply = await read(server, data(*events, delta("stop", content="Hi.")))
    server.script = "Done."
    async with speaking(server, "chat") as caller:
        await caller.ask([Message("user", "A"), reply.message, Message("user", "B")])
    details = server.requests[-1].body["messages"][1]["reasoning_details"]
    assert details == [{"type": "reasoning.text", "index": 0, "text": "ab", "signature": "s"}]


async def test_llama_cpp_closes_each_connection_unannounced(env):
    stream, answered = data(delta("stop", content="Hi.")), []

    async def serve(reader, writer):
        head = await reader.readuntil(b"\r\n\r\n")
        answered.append(await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1])))
        writer.write(b"HTTP/1.1 200 OK\r\nServer: llama.cpp\r\nContent-Length: %d\r\n\r\n%s" % (len(stream), stream))
        await reader.read(1)  # The worst moment to close: as the next request arrives.
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as listener:
        url = f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}/v1"
        async with calling(Endpoint("llama", "openai", url)) as caller:
            assert [(await caller.ask()).message.content for _ in range(3)] == ["Hi."] * 3
    assert len(answered) == 3


async def test_ollama_is_caught_dropping_input(server):
    long = "words " * 20_000
    async with calling(server.endpoint("ollama")) as caller:
        assert (await caller.ask(long)).finish == "complete"
        server.script = Say("Hi.", usage=(4096, 1))
        failure = await caller.failure(long)
    assert (failure.kind, failure.usage) == ("overflow", Usage(4096, 1))


async def test_a_file_that_cannot_be_taken_is_not_sent(server):
    message = Message("user", "Read.", attachments=(Attachment("application/pdf", "a.pdf", data="JVBERi0="),))
    for provider, model in (("groq", "llama-3.3"), ("openai", "gpt-3.5-turbo")):
        async with calling(server.endpoint(provider), model) as caller:
            assert (await caller.failure([message])).kind == "unavailable"
    assert server.requests == []


@pytest.mark.parametrize(
    "settings", [{"extra_body": 5}, {"extra_headers": {}}, {"structured_output": "yes"}, {"seed": float("nan")}]
)
async def test_a_bad_setting_is_named_before_any_call(server, settings):
    async with speaking(server, "chat") as caller:
        failure = await caller.failure(settings=settings)
    assert (failure.kind, server.requests) == ("bad-request", [])
    assert "setting" in str(failure)
