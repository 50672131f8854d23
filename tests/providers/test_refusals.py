"""A request is worded as the server will take it, beforehand or after one refusal."""

import json
from itertools import pairwise

import pytest
from support.adapters import LOOKUP, calling, speaking
from support.servers import Fail

from pointsman.core.messages import Attachment, Message, ToolCall, ToolSpec
from pointsman.providers.errors import classify
from pointsman.providers.profiles import effort_for

OBJECT = {"type": "object", "properties": {"a": {"type": "string"}}, "required": ["a"]}
PICTURE = Attachment("image/png", "chart.png", data="iVBORw0KGgo=")
TOOL_TURN = [
    Message("user", "Draw it."),
    Message("assistant", "", (ToolCall("functions.lookup:0", "lookup", "{}"),)),
    Message("tool", "Drawn.", tool_call_id="functions.lookup:0", attachments=(PICTURE,)),
]
UNIONS = "Schemas contains too many parameters with union types (20 parameters with type arrays or anyOf)."
MISTRAL = {"message": {"detail": [{"type": "extra_forbidden", "loc": ["body", "stream_options"]}]}}


@pytest.mark.parametrize(
    ("protocol", "marker", "refusal", "fields"),
    [
        ("chat", "stream_options", Fail(422, MISTRAL), {}),
        ("chat", "max_tokens", Fail(400, "Unsupported parameter: 'max_tokens'."), {"max_output_tokens": 99}),
        ("chat", '"system"', Fail(500, "System role not supported"), {"system": "Be brief."}),
        ("chat", '"system"', Fail(400, "Conversation roles must alternate"), {"system": "Be brief."}),
        ("chat", "temperature", Fail(400, "Unsupported value: 'temperature'"), {"settings": {"temperature": 0}}),
        ("chat", "image_url", Fail(500, "image input is not supported"), {"messages": TOOL_TURN}),
        ("chat", '"tool"', Fail(400, "Conversation roles must alternate"), {"messages": TOOL_TURN}),
        (
            "responses",
            "minimal",
            Fail(400, "Unsupported value: 'minimal' is not supported. Supported values are: 'low' and 'high'."),
            {"settings": {"reasoning_effort": "minimal"}},
        ),
        ("anthropic", "json_schema", Fail(400, UNIONS), {"output_schema": OBJECT}),
        ("bedrock", "converse-stream", Fail(400, "This model doesn't support tool use in streaming mode."), {}),
    ],
)
async def test_a_refused_part_is_left_out_once_and_for_all(server, protocol, marker, refusal, fields):
    server.script = lambda seen: refusal if marker in json.dumps(seen.body) + seen.path else "Done."
    async with speaking(server, protocol) as caller:
        for _ in range(2):
            assert (await caller.ask(model="private", tools=[LOOKUP], **fields)).message.content == "Done."
    assert len(server.requests) == 3


@pytest.mark.parametrize(
    ("refusal", "settings"),
    [
        ("Invalid 'temperature': above the maximum.", {"temperature": 9}),
        ("Invalid reasoning_effort.", {"reasoning_effort": "hgih"}),
        ("Unsupported parameter: 'temperature'.", {}),
    ],
)
async def test_a_mistake_is_reported_and_not_resent(server, refusal, settings):
    server.script = Fail(400, refusal)
    async with calling(server.endpoint()) as caller:
        assert (await caller.failure(settings=settings)).kind == "bad-request"
    assert len(server.requests) == 1


async def test_azure_gets_responses_for_a_model_whose_tools_need_it(server):
    refusal = Fail(400, "Function tools with reasoning_effort are not supported. Please use /v1/responses instead.")
    server.script = lambda seen: refusal if seen.protocol == "chat" and seen.tools else "Done."
    async with calling(server.endpoint("azure")) as caller:
        await caller.ask(model="gpt-5.6-luna")
        for model in ("gpt-5.6-luna", "prod", "prod"):
            await caller.ask(model=model, tools=[LOOKUP])
    assert [seen.protocol for seen in server.requests] == ["chat", "responses", "chat", "responses", "responses"]


async def test_roles_alternate_for_a_chat_template(server):
    said = [Message(role, text) for role, text in (("user", "a"), ("user", "b"), ("assistant", "c"))]
    async with calling(server.endpoint()) as caller:
        await caller.ask([*said, Message("assistant", "d"), *TOOL_TURN, Message("user", "e")], tools=[LOOKUP])
    turns = server.requests[0].messages
    assert [turn.text for turn in turns[:2]] == ["a\n\nb", "c\n\nd"]
    assert all(one.role != other.role for one, other in pairwise(t for t in turns if not t.calls and t.role != "tool"))


async def test_a_model_whose_calls_come_as_text_is_shown_them_as_text(server):
    server.script = written = '<tool_call>\n{"name": "lookup", "arguments": {}}\n</tool_call>'
    async with calling(server.endpoint()) as caller:
        for _ in range(2):
            await caller.ask(TOOL_TURN, tools=[LOOKUP])
    assert [(seen.messages[1].text, len(seen.messages[1].calls)) for seen in server.requests] == [("", 1), (written, 1)]


async def test_a_tools_image_is_sent_as_one_or_as_a_note(caller, server):
    await caller.ask(TOOL_TURN, tools=[LOOKUP])
    await caller.ask(TOOL_TURN, tools=[LOOKUP], model="gpt-oss-20b")
    seeing, blind = server.requests
    assert [file for turn in seeing.messages for file in turn.files] == [("image/png", PICTURE.data)]
    assert not any(turn.files for turn in blind.messages)
    assert "chart.png" in blind.tool_results[0]


@pytest.mark.parametrize(("model", "kept"), [("moonshotai/Kimi-K2", True), ("private", True), ("gpt-4o", False)])
async def test_kimi_gets_its_call_ids_back(server, model, kept):
    async with calling(server.endpoint(), model) as caller:
        await caller.ask(TOOL_TURN, tools=[LOOKUP])
    assert (server.requests[0].messages[1].calls[0].id == "functions.lookup:0") == kept


async def test_a_tools_schema_is_sent_in_a_form_that_all_take(caller, server):
    by_id = {"properties": {"kind": {"const": "id"}, "ids": {"type": "array"}}, "required": ["kind", "ids"]}
    by_name = {"properties": {"kind": {"const": "name"}, "name": {"type": "string"}}, "required": ["kind", "name"]}
    schema = {"anyOf": [by_id, {"$ref": "#/$defs/Name"}], "$defs": {"Name": by_name}}
    await caller.ask(tools=[ToolSpec("find", "Finds.", schema)])
    sent = server.requests[0].tools["find"]
    assert (sent["type"], sent["required"], "anyOf" in sent) == ("object", ["kind"], False)
    assert (list(sent["properties"]), sent["properties"]["ids"]["items"]) == (["kind", "ids", "name"], {})
    assert "items" not in by_id["properties"]["ids"]


@pytest.mark.parametrize(
    ("model", "asked", "sent"),
    [
        ("gpt-6.1-sol", "minimal", "low"),
        ("gpt-6-luna", "minimal", "low"),
        ("gpt-6-luna", "least", "none"),
        ("openai/gpt-oss-120b", "max", "high"),
        ("claude-opus-4-6", "xhigh", "high"),
        ("gemini-2.5-pro", "none", "minimal"),
        ("private", "least", None),
        ("private", "none", "none"),
        ("gpt-4o", "high", None),
    ],
)
def test_an_effort_becomes_the_nearest_that_the_model_has(model, asked, sent):
    assert effort_for(model, asked) == sent


@pytest.mark.parametrize(
    ("message", "window"),
    [
        ("Your request exceeded model token limit: 262144 (requested: 300000)", 262_144),
        ("Range of input length should be [1, 30720]", 30_720),
        ("prompt is too long: 213,462 tokens > 200,000 maximum", 200_000),
        ("input length and `max_tokens` exceed context limit: 199000 + 8192 > 200000", 200_000),
        ("This model's maximum context length is 8192 tokens. However, you requested 9000 tokens.", 8192),
        ("The input token count (1196265) exceeds the maximum number of tokens allowed (1048575).", 1_048_575),
        ("request (5000 tokens) exceeds the available context size (4096 tokens)", 4096),
        ("Prompt contains 40000 tokens, too large for model with 32768 maximum context length", 32_768),
        ("Your input exceeds the context window of this model.", None),
    ],
)
def test_an_overflow_gives_the_window_that_it_names(message, window):
    failure = classify(400, {"error": {"message": message}})
    assert (failure.kind, failure.context_window) == ("overflow", window)


def test_openrouter_passes_on_its_upstreams_error():
    raw = json.dumps({"error": {"code": "insufficient_quota", "message": "Top up."}})
    about = {"raw": raw, "provider_name": "Acme"}
    failure = classify(400, {"error": {"message": "Provider returned error", "code": 400, "metadata": about}})
    assert (failure.kind, str(failure)) == ("no-credit", "HTTP 400: Provider returned error (Acme): Top up.")


async def test_a_wrong_path_is_blamed_on_the_address(server):
    async with calling(server.endpoint(base_url=f"{server.url}/v1/chat/completions")) as caller:
        await caller.ask()
    assert server.requests[0].path == "/v1/chat/completions"
    server.script = [Fail(404, "Not Found"), Fail(404, "The model small does not exist.")]
    async with calling(server.endpoint(base_url=server.url)) as caller:
        assert "check base_url: it usually ends in /v1" in str(await caller.failure())
        assert "base_url" not in str(await caller.failure())


async def test_ollama_is_not_sent_what_its_loaded_model_would_cut(server):
    server.pages["/api/ps"] = {"models": [{"name": "small:latest", "context_length": 4096}]}
    async with calling(server.endpoint("ollama")) as caller:
        await caller.ask("word " * 2000)
        failure = await caller.failure("word " * 5000)
    assert (failure.kind, failure.context_window, len(server.requests)) == ("overflow", 4096, 1)
