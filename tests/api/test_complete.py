import pytest
from pydantic import BaseModel
from support.teams import address

from pointsman import InputError, Orchestrator, Store
from pointsman.testing import ScriptedModel, failure


class Invoice(BaseModel):
    total: int


def test_a_prompt_makes_one_call_with_no_task_or_topology():
    model = ScriptedModel(["Lima."])
    result = Orchestrator(model=model).complete_sync("Capital of Peru?")
    assert (result.status, result.output, result.tasks, result.routing_decision) == ("ok", "Lima.", [], None)
    assert [(call.phase, call.task) for call in result.calls] == [("direct", None)]
    assert result.messages == [
        {"role": "user", "content": "Capital of Peru?"},
        {"role": "assistant", "content": "Lima."},
    ]


async def test_system_messages_keep_their_authority():
    model = ScriptedModel(["Si."])
    turns = [
        ("system", "Be brief."),
        ("user", "Hi"),
        ("assistant", "Hello"),
        ("developer", "Spanish."),
        ("user", "Ok?"),
    ]
    await Orchestrator(model=model).complete([{"role": role, "content": text} for role, text in turns])
    [request] = model.requests
    assert request.system == "Be brief.\n\nSpanish."
    assert [message.content for message in request.messages] == ["Hi", "Hello", "Ok?"]


async def test_a_rule_routes_it_and_a_wrong_value_escalates():
    model = ScriptedModel(lambda request: {"total": 3} if request.target.model == "big" else "three")
    rules = [{"match": {"phase": "direct"}, "route": {"model": "small", "escalate": ["big"]}}]
    orchestrator = Orchestrator(model="openai:other", model_routing=rules, stand_in=model)
    result = await orchestrator.complete("Total?", model="auto", output_type=Invoice)
    assert result.structured == Invoice(total=3)
    assert [(call.model, call.rule) for call in result.calls] == [("small", 0), ("small", 0), ("big", 0)]


async def test_only_the_default_model_has_the_default_backups():
    model = ScriptedModel(lambda request: "Backup." if request.target.model == "spare" else failure("unavailable"))
    orchestrator = Orchestrator(model="openai:big", fallback=["anthropic:spare"], stand_in=model)
    assert (await orchestrator.complete("Hi")).output == "Backup."
    named = await orchestrator.complete("Hi", model="ollama:private")
    assert (named.status, [call.model for call in named.calls]) == ("failed", ["private"])


async def test_it_is_capped_recorded_and_resumed(server, tmp_path):
    options = {"model": "office:big", "endpoints": {"office": address(server)}, "store": tmp_path}
    async with Orchestrator(**options) as orchestrator:
        stopped = await orchestrator.complete("Many words. " * 500, max_tokens=50)
        assert (stopped.status, server.requests) == ("budget_exhausted", [])
        result = await orchestrator.resume(stopped.run_id, max_tokens=50_000)
    assert result.ok and Store(tmp_path).result(stopped.run_id).output == result.output


@pytest.mark.parametrize(
    "messages", [[], "", 3, [{"role": "system", "content": "x"}], [{"role": "bot", "content": "x"}]]
)
def test_messages_with_nothing_to_answer_are_refused(messages):
    with pytest.raises(InputError):
        Orchestrator(model=ScriptedModel([])).complete_sync(messages)


WEATHER = {"id": "c1", "type": "function", "function": {"name": "weather", "arguments": "{}"}}
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


async def test_messages_may_end_with_a_tools_result_or_an_image_alone(server, tmp_path):
    after_tool = [
        {"role": "user", "content": "Is it raining?"},
        {"role": "assistant", "content": None, "tool_calls": [WEATHER]},
        {"role": "tool", "tool_call_id": "c1", "content": "sunny"},
    ]
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PIXEL}"}}
    endpoints = {"office": {"base_url": f"{server.url}/v1"}}
    async with Orchestrator(model="office:m", endpoints=endpoints, store=tmp_path) as orchestrator:
        stopped = await orchestrator.complete(after_tool, max_tokens=5)
        answered = await orchestrator.resume(stopped.run_id, max_tokens=5_000)
        looked = await orchestrator.complete([{"role": "user", "content": [image]}])
    assert [each["role"] for each in answered.messages] == ["user", "assistant", "tool", "assistant"]
    assert "sunny" in server.requests[0].messages[-1].text
    assert len(server.requests[1].messages[0].files) == 1
    assert looked.messages[0]["attachments"][0]["data"] == PIXEL


@pytest.mark.parametrize(
    ("option", "words"),
    [({"history": [{"role": "user", "content": "Hi"}]}, "means nothing"), ({"temperature": 0}, "settings=")],
)
def test_an_option_that_a_call_would_ignore_is_refused(option, words):
    with pytest.raises(InputError, match=words):
        Orchestrator(model=ScriptedModel("Hello.")).complete_sync("Hi", **option)
