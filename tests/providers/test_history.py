"""A conversation survives a change of provider."""

import json
import re
from dataclasses import replace

from hypothesis import given, settings
from hypothesis import strategies as st
from support.adapters import LOOKUP, ROUTES, speaking
from support.servers import SIGNATURE, Call, Fail, Say

from pointsman.core.endpoints import Endpoint, Target
from pointsman.core.messages import Message, ProviderData, ToolCall
from pointsman.providers.history import normalize_messages

QUESTION = Message("user", "Look it up.")
THOUGHT = "private thought"


async def tool_turn(caller, server):
    """A signed turn, as it would come back from the store."""
    server.script = [Say("Looking.", [Call("lookup", {"word": "a"})], reasoning=THOUGHT), "Done."]
    said = (await caller.ask([QUESTION], tools=[LOOKUP])).message
    said = replace(said, native=ProviderData(said.native.origin, json.loads(json.dumps(said.native.data))))
    return [QUESTION, said, Message("tool", "Found.", tool_call_id=said.tool_calls[0].id)]


def carries_reasoning(seen):
    return SIGNATURE in json.dumps(seen.body) or THOUGHT in json.dumps(seen.body)


async def test_reasoning_goes_back_only_to_the_model_that_wrote_it(caller, server, protocol):
    history = await tool_turn(caller, server)
    await caller.ask(history, tools=[LOOKUP])
    assert (THOUGHT if protocol == "chat" else SIGNATURE) in json.dumps(server.requests[-1].body)
    await caller.ask(history, tools=[LOOKUP], model=caller.model + "-other")
    for other in ROUTES.keys() - {protocol}:
        async with speaking(server, other) as backup:
            await backup.ask(history, tools=[LOOKUP])
    assert [carries_reasoning(seen) for seen in server.requests] == [False, True] + [False] * len(ROUTES)
    for seen in server.requests[1:]:
        _, said, result = seen.messages
        assert (said.text, json.loads(said.calls[0].text), result.text) == ("Looking.", {"word": "a"}, "Found.")
        assert said.calls[0].id == result.call_id


async def test_a_refused_signature_is_left_out(caller, server):
    history = await tool_turn(caller, server)
    server.script = lambda seen: Fail(400, "Invalid signature") if carries_reasoning(seen) else "Done."
    assert (await caller.ask(history, tools=[LOOKUP])).message.content == "Done."
    server.script = Fail(400, "Invalid signature")
    assert (await caller.failure(history, tools=[LOOKUP])).kind == "bad-request"


async def test_an_untidy_history_is_made_acceptable(caller, server):
    ids = ["", "", "twice", "twice", "functions.lookup:0", "x" * 90, "unanswered"]
    calls = tuple(ToolCall(each, "look up!", '{"word": ') for each in ids)
    results = [
        Message("tool", f"result {at}" * bool(at), tool_call_id=each, is_error=not at) for at, each in enumerate(ids)
    ]
    history = [Message("assistant", "Hello."), Message("user", " "), Message("assistant", ""), QUESTION]
    await caller.ask([*history, Message("assistant", " ", calls), *results[:-1]], tools=[LOOKUP])
    turns = server.requests[0].messages
    sent = [call for turn in turns for call in turn.calls]
    answers = [turn for turn in turns if turn.role == "tool"]
    assert [turn.role for turn in turns if turn.role != "tool"] == ["user", "assistant"] * 3
    assert all(turn.text.strip() or turn.calls for turn in turns)
    assert len({call.id for call in sent if re.fullmatch(r"[\w-]{1,40}", call.id)}) == len(ids)
    assert {(call.name, type(json.loads(call.text))) for call in sent} == {("look_up_", dict)}
    assert [answer.call_id for answer in answers] == [call.id for call in sent]
    assert [answer.text for answer in answers[1:-1]] == [f"result {at}" for at in range(1, 6)]


async def test_tool_history_needs_no_tools_now(caller, server, protocol):
    await caller.ask([*await tool_turn(caller, server), Message("user", "Sum up.")])
    seen = server.requests[-1]
    assert not seen.tools
    assert "Found." in seen.text
    assert "lookup" in seen.text
    assert bool(seen.tool_results) == (protocol in ("chat", "responses"))


IDS = st.sampled_from(["", "a", "b", "c00000001", "no way"])
MESSAGES = st.builds(
    Message,
    st.sampled_from(["user", "assistant", "tool"]),
    st.sampled_from(["", " ", "words"]),
    st.lists(st.builds(ToolCall, IDS, st.just("f"), st.sampled_from(["", "{}", "[1]", '{"a": NaN}'])), max_size=3).map(
        tuple
    ),
    IDS,
).map(lambda message: message if message.role == "assistant" else replace(message, tool_calls=()))


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.lists(MESSAGES, max_size=8))
def test_any_history_pairs_each_call_with_one_result_and_loses_no_words(messages):
    turns = normalize_messages(messages, Target(Endpoint("e", "openai"), "small"))
    waiting, ids = [], []
    for turn in turns:
        if turn.role == "tool":
            assert turn.tool_call_id == waiting.pop(0)
        else:
            assert not waiting
            waiting = [call.id for call in turn.tool_calls]
            ids += waiting
        assert turn.content.strip() or turn.tool_calls
    assert not waiting
    assert len(set(ids)) == len(ids)
    assert sum("words" in each.content for each in turns) == sum("words" in each.content for each in messages)
