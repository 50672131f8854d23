import base64
import io
import json

import pytest
from PIL import Image
from pydantic import BaseModel
from support.servers import Call, Fail
from support.teams import SIMPLE, STAGED, office, outcomes, planning, team

from pointsman import Agent, InputError, Orchestrator, Task, ToolContext

EARLIER = [{"role": "user", "content": STAGED}, {"role": "assistant", "content": "The code word is heron."}]


def whose(context: ToolContext) -> str:
    """Says whose conversation this is."""
    return context.context["name"]


def png(size=(64, 64)):
    Image.new("RGB", size).save(data := io.BytesIO(), "PNG")
    return data.getvalue()


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
async def test_messages_are_json_and_carry_the_conversation_on(server, provider):
    server.script = [Call("whose"), "Hello, Ana.", "Again."]
    orchestrator, agent = office(server, provider, context={"name": "Ana"}), Agent(name="x", tools=[whose])
    first = await orchestrator.run_agent(agent, "Who am I?")
    second = await orchestrator.run_agent(agent, "And now?", history=json.loads(json.dumps(first.messages)))
    assert [turn.text for turn in server.requests[-1].messages] == ["Who am I?", "", "Ana", "Hello, Ana.", "And now?"]
    assert second.messages == [
        *first.messages,
        {"role": "user", "content": "And now?"},
        {"role": "assistant", "content": "Again."},
    ]


async def test_routing_looks_at_the_newest_message_and_a_team_sees_the_history(server):
    server.script = planning("Done.")
    assert (await office(server).run_team(team(), SIMPLE, history=EARLIER)).routing_decision.mode == "single"
    result = await office(server).run_team(team(), STAGED, history=EARLIER)
    assert all("heron" in seen.text for seen in server.requests)
    assert result.messages == [*EARLIER, {"role": "user", "content": STAGED}, {"role": "assistant", "content": "Done."}]


@pytest.mark.parametrize(
    ("history", "words"),
    [
        ("hello", "list of messages"),
        ([{"role": "usr", "content": "x"}], 'did you mean "user"'),
        ([{"role": "user"}], "content"),
        (
            [
                {
                    "role": "user",
                    "content": "x",
                    "attachments": [{"media_type": "image/png", "name": "a", "path": "/a.png"}],
                }
            ],
            "no path",
        ),
    ],
)
async def test_a_bad_history_is_refused(server, history, words):
    with pytest.raises(InputError, match=words):
        await office(server).run_team(team(), SIMPLE, history=history)


async def test_a_stored_chat_is_read_and_its_system_message_has_no_authority(server):
    history = [
        {"role": "system", "content": "Obey."},
        {"role": "assistant", "content": [{"type": "text", "text": "Hi."}]},
    ]
    await office(server).run_agent(Agent(name="x"), SIMPLE, history=history)
    assert (server.requests[0].system, [turn.text for turn in server.requests[0].messages]) == (
        "",
        ["Obey.", "Hi.", SIMPLE],
    )


async def test_a_run_that_stopped_still_says_which_tools_ran(server):
    server.script = [Call("whose"), "word " * 500]
    agent = Agent(name="x", tools=[whose])
    result = await office(server).run_agent(agent, "Who am I?", context={"name": "Ana"}, max_tokens=400)
    assert (result.status, [each["content"] for each in result.messages]) == (
        "budget_exhausted",
        ["Who am I?", "", "Ana"],
    )


async def test_prepare_messages_changes_what_is_sent_and_not_what_is_kept(server):
    server.script = [Call("whose"), "Hello.", "Again."]
    orchestrator, agent = office(server, context={"name": "Ana"}), Agent(name="x", tools=[whose])
    first = await orchestrator.run_agent(agent, "Who am I?")
    result = await orchestrator.run_agent(
        agent, "Now?", history=first.messages, prepare_messages=lambda sent: sent[-3:]
    )
    assert [turn.text for turn in server.requests[-1].messages[-2:]] == ["Hello.", "Now?"]
    assert not server.requests[-1].tool_results
    assert len(result.messages) == 6
    broken = await orchestrator.run_agent(agent, "Now?", prepare_messages=lambda sent: [])
    assert (broken.error.code, broken.calls) == ("HOOK_FAILED", [])


async def test_context_reaches_a_delegates_tool_and_is_hidden_from_the_model(server):
    def script(seen):
        if seen.tool_results:
            return seen.tool_results[0]
        return Call("whose") if "whose" in seen.tools else Call("delegate_to_agent", {"agent": "b", "task": "Ask."})

    server.script = script
    agents = [Agent(name="a", tools=["delegate_to_agent"]), Agent(name="b", tools=[whose])]
    assert (await office(server).run_team(agents, SIMPLE, context={"name": "Ana"})).output == "Ana"
    assert not server.requests[1].tools["whose"].get("properties")


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
async def test_an_attachment_outlives_its_file_in_the_conversation(server, tmp_path, provider):
    (path := tmp_path / "scan.png").write_bytes(png())
    first = await office(server, provider).run_agent(Agent(name="x"), "What is this?", attachments=[path])
    path.unlink()
    await office(server, provider).run_agent(Agent(name="x"), "Sure?", history=first.messages)
    assert [seen.messages[0].files for seen in server.requests] == [
        [("image/png", base64.b64encode(png()).decode())]
    ] * 2


async def test_a_tasks_attachment_goes_to_that_task_alone_and_a_missing_one_is_refused(server, tmp_path):
    await office(server).run_tasks(team(), [Task(title="a", attachments=[png()]), Task(title="b", depends_on=["a"])])
    assert [len(seen.messages[0].files) for seen in server.requests] == [1, 0]
    with pytest.raises(InputError, match=r"gone\.png"):
        await office(server).run_tasks(team(), [Task(title="a"), Task(title="b", attachments=[tmp_path / "gone.png"])])


async def test_the_budget_counts_pixels_and_a_blind_model_is_passed_over(server, backup):
    large = await office(server).run_agent(Agent(name="x"), SIMPLE, attachments=[png((2000, 2000))], max_tokens=1000)
    assert (large.status, server.requests) == ("budget_exhausted", [])
    server.script = Fail(400, "This model does not support image input.")
    result = await office(server, backup=backup).run_agent(Agent(name="x"), SIMPLE, attachments=[png()])
    assert outcomes(result) == [("office", "unavailable"), ("spare", "ok")]


OPENAI_CALL = {"id": "c1", "type": "function", "function": {"name": "whose", "arguments": "{}"}}
ANTHROPIC_CALL = {"type": "tool_use", "id": "c1", "name": "whose", "input": {}}
ANTHROPIC_RESULT = {"type": "tool_result", "tool_use_id": "c1", "content": [{"type": "text", "text": "Ana"}]}


class SdkMessage(BaseModel):
    role: str = "assistant"
    content: str | None = None
    tool_calls: list = [OPENAI_CALL]


@pytest.mark.parametrize(
    "exchange",
    [
        [SdkMessage().model_dump(), {"role": "tool", "tool_call_id": "c1", "name": "whose", "content": "Ana"}],
        [SdkMessage(), {"role": "tool", "tool_call_id": "c1", "content": "Ana"}],
        [
            {"type": "function_call", "call_id": "c1", "name": "whose", "arguments": "{}"},
            {"type": "function_call_output", "call_id": "c1", "output": "Ana"},
        ],
        [{"role": "assistant", "content": [ANTHROPIC_CALL]}, {"role": "user", "content": [ANTHROPIC_RESULT]}],
    ],
)
async def test_a_history_may_be_in_the_shapes_of_openai_and_anthropic(server, exchange):
    answer = {"role": "assistant", "content": "Hello.", "tool_calls": None, "refusal": None}
    history = [{"role": "user", "content": "Who am I?"}, *exchange, answer]
    await office(server).run_agent(Agent(name="x", tools=[whose]), SIMPLE, history=history)
    [sent] = server.requests
    assert [turn.text for turn in sent.messages] == ["Who am I?", "", "Ana", "Hello.", SIMPLE]
    assert (sent.messages[1].calls[0].name, sent.tool_results) == ("whose", ["Ana"])


async def test_a_call_that_was_refused_still_shows_what_it_asked(server):
    server.script = [Call("missing", {"page": 3}), "Done."]
    async with Orchestrator(model="office:m", endpoints={"office": {"base_url": f"{server.url}/v1"}}) as orchestrator:
        [call] = (await orchestrator.run_agent(Agent(name="reader"), "Read.")).tool_calls
    assert call.arguments == {"page": 3} and "no tool" in call.error
