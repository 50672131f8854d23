"""Settings on the two protocols that name every field in their own way: Gemini and Converse."""

import json

import pytest
from support.adapters import LOOKUP, calling
from support.servers import Fail

from pointsman.core.messages import ToolSpec

CLAUDE, NOVA = "us.anthropic.claude-sonnet-4-5-20250929-v1:0", "us.amazon.nova-pro-v1:0"
TOOLS = [LOOKUP, ToolSpec("other", "Does the rest.", {"type": "object", "properties": {}})]


async def sent(server, model, settings, **fields):
    async with calling(server.endpoint("gemini" if model.startswith("gem") else "bedrock"), model) as caller:
        await caller.ask(system="S", settings=settings, **fields)
    return server.requests[-1].body


def thinking(**config):
    return {"thinkingConfig": config}


@pytest.mark.parametrize(
    ("model", "settings", "expected"),
    [
        ("gemini-2.5-flash", {"presence_penalty": 0.5, "frequency_penalty": 0.5, "top_k": 3}, {"topK": 3}),
        ("gemini-2.5-flash", {"stop": "END"}, {"stopSequences": ["END"]}),
        ("gemini-2.5-flash", {"thinking": False}, thinking(thinkingBudget=0, includeThoughts=False)),
        ("gemini-2.5-flash", {"thinking": "xhigh"}, thinking(thinkingBudget=24_576, includeThoughts=True)),
        ("gemini-3.1-pro-preview", {"thinking": False}, thinking(thinkingLevel="LOW", includeThoughts=True)),
        ("gemini-3.1-pro-preview", {"thinking": True}, thinking(includeThoughts=True)),
        ("gemma-4-31b-it", {"reasoning_effort": "none"}, thinking(thinkingLevel="MINIMAL", includeThoughts=False)),
        ("gemma-3-27b-it", {"reasoning_effort": "high"}, {}),
        ("gemini-2.5-flash", {"google_video_resolution": "LOW"}, {"mediaResolution": "LOW"}),
        ("gemini-2.5-flash", {"logprobs": True, "top_logprobs": 2}, {"responseLogprobs": True, "logprobs": 2}),
    ],
)
async def test_gemini_gets_the_generation_config_that_the_model_takes(server, model, settings, expected):
    assert (await sent(server, model, settings))["generationConfig"] == expected


@pytest.mark.parametrize(
    ("choice", "expected"),
    [
        ("auto", {"mode": "VALIDATED"}),
        ("none", {"mode": "NONE"}),
        (["other"], {"mode": "ANY", "allowedFunctionNames": ["other"]}),
    ],
)
async def test_geminis_tool_choice(server, choice, expected):
    body = await sent(server, "gemini-2.5-flash", {"tool_choice": choice}, tools=TOOLS)
    assert body["toolConfig"]["functionCallingConfig"] == expected


async def test_nothing_that_gemini_refuses_goes_beside_a_cached_content(server):
    body = await sent(server, "gemini-2.5-flash", {"google_cached_content": "cachedContents/a"}, tools=TOOLS)
    assert body.keys() == {"cachedContent", "contents", "generationConfig"}


@pytest.mark.parametrize(
    ("model", "settings", "expected"),
    [
        (NOVA, {"top_k": 3}, {"inferenceConfig": {"topK": 3}}),
        (CLAUDE, {"top_k": 3}, {"top_k": 3}),
        ("openai.gpt-oss-120b-1:0", {"thinking": False}, {"reasoning_effort": "low"}),
        ("qwen.qwen3-32b-v1:0", {"reasoning_effort": "medium"}, {"reasoning_config": "high"}),
        ("qwen.qwen3-coder-480b-a35b-v1:0", {"reasoning_effort": "low"}, None),
        ("zai.glm-4.7", {"reasoning_effort": "minimal"}, {"reasoning_effort": "high"}),
        ("zai.glm-5.3", {"reasoning_effort": "least"}, {"reasoning_effort": "low"}),
        ("xai.grok-4.5", {"thinking": True}, {"reasoning": {"effort": "medium"}}),
    ],
)
async def test_bedrock_spells_a_setting_as_the_models_maker_does(server, model, settings, expected):
    assert (await sent(server, model, settings)).get("additionalModelRequestFields") == expected


@pytest.mark.parametrize(
    ("model", "settings", "by_default", "expected"),
    [
        (CLAUDE, {}, True, ["5m", "5m", "5m"]),
        (CLAUDE, {"cache": False}, True, [None, None, None]),
        (CLAUDE, {"bedrock_cache_messages": True}, False, [None, None, "5m"]),
        (CLAUDE, {"bedrock_cache_instructions": "1h"}, True, ["1h", "1h", "5m"]),
        (NOVA, {}, True, [None, None, None]),
        (NOVA, {"cache": True}, False, [None, "5m", "5m"]),
        ("meta.llama3-3-70b-instruct-v1:0", {"cache": True}, True, [None, None, None]),
    ],
)
async def test_bedrocks_cache_points(server, model, settings, by_default, expected):
    body = await sent(server, model, settings, tools=TOOLS, cache=by_default)
    places = (body["toolConfig"]["tools"], body["system"], body["messages"][-1]["content"])
    points = [blocks[-1].get("cachePoint") for blocks in places]
    assert [point and point.get("ttl", "5m") for point in points] == expected


async def test_bedrock_is_shown_only_the_tools_that_may_be_chosen(server):
    assert "toolConfig" not in await sent(server, CLAUDE, {"tool_choice": "none"}, tools=TOOLS)
    body = await sent(server, CLAUDE, {"tool_choice": ["other"]}, tools=TOOLS)
    assert (list(server.requests[-1].tools), body["toolConfig"]["toolChoice"]) == (["other"], {"any": {}})


@pytest.mark.parametrize(
    ("settings", "field"),
    [({"tool_choice": "required"}, "toolChoice"), ({"stop_sequences": ["END"]}, "stopSequences")],
)
async def test_a_field_that_a_bedrock_model_lacks_is_left_out(server, settings, field):
    refusal = Fail(400, f"This model doesn't support the {field} field. Remove {field} and try again.")
    server.script = lambda seen: refusal if field in json.dumps(seen.body) else "Done."
    await sent(server, "meta.llama3-3-70b-instruct-v1:0", settings, tools=TOOLS)
    assert len(server.requests) == 2
