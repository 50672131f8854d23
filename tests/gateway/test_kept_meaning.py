"""What translation leaves out is recorded, or passes the route over."""

import pytest
from support.gateways import endpoint, gateway, recorded_calls, rule
from support.servers import Fail

from pointsman.core.messages import Message, Reply

SCHEMA = {"type": "object", "properties": {"strict": {"type": "string"}}, "detail": "no hint"}
TOOL = {"name": "look", "input_schema": SCHEMA}
CHAT_TOOL = {"type": "function", "function": {"name": "look", "parameters": SCHEMA}}
IMAGE_URL = "data:image/png;base64,AAAA"
ASK = {"role": "user", "content": "Look."}
SCREENSHOT = [
    ASK,
    {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "look", "input": {}}]},
    {
        "role": "user",
        "content": [
            {
                "type": "tool_result",
                "tool_use_id": "a",
                "content": [{"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}],
            }
        ],
    },
]


def dropped():
    return {change.removeprefix("dropped ") for change in recorded_calls()[-1].changes if change.startswith("dropped ")}


@pytest.fixture
def unloaded_local_model(monkeypatch):
    async def prepare(self, model):
        pass

    async def complete(self, request, listener):
        return Reply(Message("assistant", "Done."), "complete", None)

    monkeypatch.setattr("pointsman.providers.registry._is_installed", lambda module: True)
    monkeypatch.setattr("pointsman.providers.local.LocalAdapter.prepare", prepare)
    monkeypatch.setattr("pointsman.providers.local.LocalAdapter.complete", complete)


@pytest.mark.parametrize(
    ("upstream", "lost"),
    [
        ("messages", {"seed", "presence_penalty"}),
        ("responses", {"seed", "presence_penalty"}),
        ("gemini", {"presence_penalty", "parallel_tool_calls"}),
        ("bedrock", {"seed", "presence_penalty", "parallel_tool_calls"}),
    ],
)
async def test_the_settings_that_an_adapter_leaves_out_are_recorded(server, upstream, lost):
    settings = {"seed": 7, "presence_penalty": 0.5, "temperature": 0, "parallel_tool_calls": False}
    async with gateway(endpoints={"up": endpoint(server, upstream, api_key="k")}) as running:
        response = await running.post("chat", tools=[CHAT_TOOL], tool_choice="auto", **settings)
    assert response.status == 200 and dropped() == lost


@pytest.mark.parametrize(
    ("spoken", "fields", "lost"),
    [
        (
            "chat",
            {
                "tools": [{"type": "function", "function": {"name": "look", "strict": True}}],
                "messages": [
                    {
                        "role": "user",
                        "name": "ada",
                        "content": [{"type": "image_url", "image_url": {"url": IMAGE_URL, "detail": "low"}}],
                    }
                ],
            },
            {"a tool's strict", "a message's name", "an image's detail"},
        ),
        (
            "responses",
            {
                "tools": [{"type": "function", "name": "look", "strict": False, "parameters": SCHEMA}],
                "text": [{"type": "input_image", "image_url": IMAGE_URL, "detail": "auto"}],
                "reasoning": {"summary": "auto"},
            },
            {"reasoning.summary"},
        ),
        (
            "messages",
            {"tools": [TOOL | {"defer_loading": True, "cache_control": {"type": "ephemeral"}}], "messages": SCREENSHOT},
            {"a tool's defer_loading", "cache_control"},
        ),
    ],
)
async def test_hints_on_tools_and_turns_are_recorded(server, spoken, fields, lost):
    async with gateway(endpoints={"up": endpoint(server, "gemini")}) as running:
        response = await running.post(spoken, **fields)
    assert response.status == 200 and dropped() == lost


@pytest.mark.parametrize(
    ("model", "spoken", "fields", "named"),
    [
        ("up:gpt-oss-20b", "messages", {"tools": [TOOL], "messages": SCREENSHOT}, "a file in a tool's result"),
        ("local:a/b", "messages", {"tools": [TOOL], "messages": SCREENSHOT}, "a file in a tool's result"),
        ("local:a/b", "chat", {"tools": [CHAT_TOOL], "stop": "END"}, "stop sequences"),
        ("local:a/b", "chat", {"response_format": {"type": "json_object"}, "stop": "END"}, "stop sequences"),
        ("claude:claude-haiku-4-5", "chat", {"temperature": 1.3}, "temperature"),
        ("claude:claude-haiku-4-5", "chat", {"messages": [ASK, {"role": "assistant", "content": "No."}]}, "last"),
    ],
)
async def test_a_model_that_would_miss_a_part_is_passed_over(
    server, backup, unloaded_local_model, model, spoken, fields, named
):
    endpoints = {"up": endpoint(server), "claude": endpoint(server, "messages"), "spare": endpoint(backup, spoken)}
    async with gateway(endpoints=endpoints, model_routing=[rule(model, fallback=["spare:m"])]) as running:
        response = await running.post(spoken, **fields)
    assert response.headers["x-pointsman-model"] == "spare:m"
    assert not server.requests and named in recorded_calls()[0].error


async def test_a_local_model_takes_a_stop_for_plain_text(unloaded_local_model):
    async with gateway() as running:
        response = await running.post("chat", model="local:a/b", stop="END", seed=7, temperature=0.5)
    assert response.status == 200 and dropped() == {"seed"}


async def test_a_stop_is_not_lost_when_the_server_asks_for_responses(server):
    server.script = [Fail(400, "This model is only supported in v1/responses."), "Done."]
    async with gateway(endpoints={"up": {"base_url": f"{server.url}/v1"}}) as running:
        response = await running.post("messages", stop_sequences=["END"])
    assert response.status == 400 and "stop sequences" in response.said
