"""A route's settings, in relayed and translated requests."""

import pytest
from support.gateways import PROTOCOLS, endpoint, gateway, recorded_calls, request_body, rule
from support.servers import Fail

CLAUDE = "claude-haiku-4-5"
TOOL = {"name": "look", "input_schema": {"type": "object"}}
THINKING = {"type": "enabled", "budget_tokens": 3000}
TOOL_TURN = [
    {"role": "user", "content": "Look."},
    {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "look", "input": {}}]},
    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": "Nothing."}]},
]
THOUGHT = {"type": "thinking", "thinking": "Hmm.", "signature": "signed"}
SIGNED = {
    "thinking": THINKING,
    "messages": [TOOL_TURN[0], {"role": "assistant", "content": [THOUGHT, *TOOL_TURN[1]["content"]]}, TOOL_TURN[2]],
}
# Only the first reply of a turn has to think.
LATER_STEP = SIGNED | {"messages": [*SIGNED["messages"], *TOOL_TURN[1:]]}
PREFILLED = {"messages": [TOOL_TURN[0], {"role": "assistant", "content": "{"}]}
ONE_CALL = {"type": "auto", "disable_parallel_tool_use": True}


async def sent(server, protocol, settings, model="m", upstream=None, **fields):
    endpoints, rules = {"up": endpoint(server, upstream or protocol)}, [rule(f"up:{model}", settings=settings)]
    async with gateway(endpoints=endpoints, model_routing=rules) as running:
        assert (await running.post(protocol, model=f"up:{model}", **fields)).status == 200
    return server.requests[-1].body


@pytest.mark.parametrize("upstream", PROTOCOLS)
@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_a_rules_settings_replace_the_clients(server, protocol, upstream):
    settings = {"temperature": 0.1, "extra_body": {"novelty": 2}}
    body = await sent(server, protocol, settings, upstream=upstream, temperature=0.9, top_p=0.5)
    assert (body["temperature"], body["top_p"], body["novelty"]) == (0.1, 0.5, 2)
    assert "set temperature" in recorded_calls()[0].changes


@pytest.mark.parametrize(
    ("protocol", "model", "settings", "asked", "expected"),
    [
        ("chat", "gpt-5.2", {"reasoning_effort": "low"}, {"temperature": 0.5}, {"reasoning_effort": "low"}),
        ("chat", "gpt-4o", {"reasoning_effort": "low"}, {}, {}),
        (
            "responses",
            "gpt-5.2",
            {"reasoning_effort": "low"},
            {"reasoning": {"effort": "high", "summary": "auto"}},
            {"reasoning": {"effort": "low", "summary": "auto"}},
        ),
        ("responses", "m", {"store": False}, {"store": True}, {"store": False}),
        ("messages", CLAUDE, {"service_tier": "auto"}, SIGNED, SIGNED | {"service_tier": "auto"}),
        ("messages", "m", {"stop": "END"}, {}, {"stop_sequences": ["END"]}),
        ("messages", CLAUDE, {"temperature": 0.2}, {"top_p": 0.5}, {"temperature": 0.2}),
        ("messages", CLAUDE, {"temperature": 0.2}, {"thinking": THINKING}, {"thinking": THINKING}),
        ("messages", CLAUDE, {"reasoning_effort": "none"}, {"thinking": THINKING}, {}),
        (
            "messages",
            CLAUDE,
            {"reasoning_effort": "low"},
            {"temperature": 0.5},
            {"thinking": THINKING | {"budget_tokens": 2048}},
        ),
        ("messages", CLAUDE, {"reasoning_effort": "low"}, {"messages": TOOL_TURN}, {"messages": TOOL_TURN}),
        (
            "messages",
            CLAUDE,
            {"reasoning_effort": "low", "parallel_tool_calls": False},
            {"tools": [TOOL], "tool_choice": {"type": "any"}},
            {"tools": [TOOL], "tool_choice": {"type": "any", "disable_parallel_tool_use": True}},
        ),
        ("chat", "gpt-5.2", {"reasoning_effort": "least"}, {"reasoning_effort": "high"}, {}),
        ("responses", "gpt-5.2", {"reasoning_effort": "least"}, {"reasoning": {"effort": "high"}}, {}),
        ("messages", "claude-opus-4-6", {"reasoning_effort": "least"}, {"output_config": {"effort": "max"}}, {}),
        ("messages", CLAUDE, {"service_tier": "auto"}, LATER_STEP, LATER_STEP | {"service_tier": "auto"}),
        (
            "messages",
            CLAUDE,
            {"reasoning_effort": "low"},
            LATER_STEP,
            LATER_STEP | {"thinking": THINKING | {"budget_tokens": 2048}},
        ),
        ("messages", CLAUDE, {"reasoning_effort": "low"}, PREFILLED, PREFILLED),
        (
            "messages",
            CLAUDE,
            {"parallel_tool_calls": False},
            {"tools": [TOOL], "tool_choice": {"type": "none"}},
            {"tools": [TOOL], "tool_choice": {"type": "none"}},
        ),
        (
            "messages",
            CLAUDE,
            {"parallel_tool_calls": True},
            {"tools": [TOOL], "tool_choice": ONE_CALL},
            {"tools": [TOOL], "tool_choice": ONE_CALL | {"disable_parallel_tool_use": False}},
        ),
    ],
)
async def test_a_relay_spells_them_for_the_model(server, protocol, model, settings, asked, expected):
    kept = {"novelty": 1, "max_tokens": 4000} if protocol == "messages" else {"novelty": 1}
    body = await sent(server, protocol, settings, model, **kept, **asked)
    assert body == request_body(protocol, model, **kept, **expected)


@pytest.mark.parametrize(
    ("settings", "asked", "expected"),
    [
        ({"reasoning_effort": "low"}, {"tool_choice": "required"}, {"tool_choice": {"type": "any"}}),
        ({"parallel_tool_calls": False}, {"tool_choice": "none"}, {"tool_choice": {"type": "none"}}),
        ({"thinking": False}, {"reasoning_effort": "high"}, {}),
        ({"top_p": 0.3}, {"temperature": 0.9}, {"top_p": 0.3}),
    ],
)
async def test_a_translation_for_claude_keeps_them_and_is_one_that_it_takes(server, settings, asked, expected):
    tools = [{"type": "function", "function": {"name": "look"}}]
    body = await sent(server, "chat", settings, CLAUDE, "messages", tools=tools, **asked)
    assert {name: body[name] for name in body.keys() & {"tool_choice", "thinking", "top_p", "temperature"}} == expected


@pytest.mark.parametrize(("own", "expected"), [({}, 0.9), ({"temperature": 0.7}, 0.7)])
@pytest.mark.parametrize("ruled", [{}, {"temperature": 0.1}])
async def test_only_a_backups_own_settings_replace_the_clients(server, backup, ruled, own, expected):
    server.script = Fail(503)
    endpoints = {"up": endpoint(server), "spare": endpoint(backup)}
    defaults = {"model": "up:m", "settings": {"temperature": 0.7}}
    route = rule("up:m", settings=ruled, fallback=[{"model": "spare:m", "settings": own}])
    async with gateway(endpoints=endpoints, defaults=defaults, model_routing=[route]) as running:
        await running.post("chat", model="auto", temperature=0.9)
    assert backup.requests[0].body["temperature"] == expected


@pytest.mark.parametrize("upstream", ["chat", "messages"])
async def test_the_defaults_settings_only_fill_in_for_auto(server, upstream):
    defaults = {"model": "up:m", "settings": {"temperature": 0.7}}
    async with gateway(endpoints={"up": endpoint(server, upstream)}, defaults=defaults) as running:
        for fields in ({"model": "auto"}, {"model": "auto", "temperature": 0}, {"model": "up:m"}):
            await running.post("chat", **fields)
    assert [seen.body.get("temperature") for seen in server.requests] == [0.7, 0, None]


async def test_a_backup_gets_its_own_settings(server, backup):
    server.script = Fail(503)
    endpoints = {"up": endpoint(server), "spare": endpoint(backup)}
    route = rule("up:m", settings={"seed": 1}, fallback=[{"model": "spare:m", "settings": {"temperature": 0.3}}])
    async with gateway(endpoints=endpoints, model_routing=[route]) as running:
        await running.post("chat", temperature=0.9)
    assert backup.requests[0].body == request_body("chat", "m", temperature=0.3)


async def test_the_defaults_backups_serve_only_auto_with_no_rule(server, backup):
    server.script = Fail(404, "no such model")
    endpoints, rules = {"up": endpoint(server), "spare": endpoint(backup)}, [rule("up:m", {"agent": "ruled"})]
    defaults = {"model": "up:m", "fallback": ["spare:m"]}
    async with gateway(endpoints=endpoints, defaults=defaults, model_routing=rules) as running:
        asked = [("auto", "other"), ("up:m", "other"), ("auto", "ruled")]
        replies = [await running.post("chat", model=name, headers={"x-pointsman-agent": who}) for name, who in asked]
    assert [each.status for each in replies] == [200, 404, 404]
