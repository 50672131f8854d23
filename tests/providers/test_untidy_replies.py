"""Replies as real servers send them: inline reasoning, repeats, byte order marks and missing endings."""

import json
import random
from itertools import pairwise

import pytest
from support.adapters import LOOKUP, Ear, calling, data, delta, read, speaking
from support.servers import Call, Fail, Raw, Say

USAGE = {"choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": 2}}
DONE = b"data: [DONE]\n\n"
ANSWERS = {
    "<think>Cusco? No.</think>Lima.": "Lima.",
    "\n<think>\n\n</think>\n\nLima.": "Lima.",
    "<think>a</think> <thinking>b</thinking>\nLima, not </think>.": "Lima, not </think>.",
    "[THINK]Cusco?[/THINK]Lima.": "Lima.",
    "<|channel>thought\nCusco?<channel|>Lima.": "Lima.",
    "<|channel|>analysis<|message|>Cusco?<|end|><|start|>assistant<|channel|>final<|message|>Lima.": "Lima.",
    "<think>It never ends": "",
    "Cusco? No.</think>Lima.": "Lima.",
    "Cusco? No.\n</think>\n\nLima.": "Lima.",
    "Cusco? No.</think>": "",
    "\ufeffLima.": "Lima.",
}
UNTOUCHED = [
    "  Lima.",
    "<thin ice>",
    "<",
    "[1, 2]",
    "Models write <think>this</think> first.",
    "End with `</think>` or the </think> tag.",
    "The tag is </think>.",
    '{"log": "a</think>b"}',
    "```\na\n</think>\n```",
]


def in_pieces(text, chance):
    cuts = sorted({0, len(text), *(chance.randrange(len(text)) for _ in range(chance.randrange(len(text) * 2)))})
    return [text[start:end] for start, end in pairwise(cuts)]


@pytest.mark.parametrize("stream", [True, False])
async def test_leading_reasoning_is_no_part_of_the_answer(server, protocol, stream):
    for server.script in ("<think>Cusco? No.</think> Lima.", "Cusco? No.</think> Lima."):
        async with speaking(server, protocol, stream=stream) as caller:
            reply = await caller.ask(model="private", ear=(ear := Ear()))
        assert (reply.message.content, "".join(ear.deltas)) == ("Lima.", "Lima.")


@pytest.mark.parametrize("model", ["private", "deepseek-r1"])
async def test_the_answer_is_the_same_wherever_the_stream_is_split(server, model):
    chance = random.Random(1)
    for text, answer in (ANSWERS | {text: text for text in UNTOUCHED}).items():
        for _ in range(6):
            server.script = Raw([data(*(delta(content=piece) for piece in in_pieces(text, chance)), delta("stop"))])
            async with calling(server.endpoint(), model) as caller:
                reply = await caller.ask(ear=(ear := Ear()))
            assert (reply.message.content, "".join(ear.deltas)) == (answer, answer), text
            assert not ear.withdrawn or (model == "private" and text.startswith("Cusco")), text


async def test_a_model_seen_to_close_reasoning_has_it_held_back_next_time(server):
    server.script, first, second = "Cusco? No. </think> It is Lima.", Ear(), Ear()
    async with calling(server.endpoint()) as caller:
        await caller.ask(ear=first)
        await caller.ask(ear=second)
    assert first.withdrawn
    assert (second.withdrawn, second.deltas) == ([], ["It ", "is ", "Lima."])


async def test_a_call_repeated_under_its_id_is_one_call(caller, server):
    server.script = Say(calls=[Call("lookup", {"word": "a"}, "same")] * 2)
    if "gemini" in caller.model:
        part = {"functionCall": {"id": "same", "name": "lookup", "args": {"word": "a"}}}
        server.script = Raw([data({"candidates": [{"content": {"parts": [part] * 2}, "finishReason": "STOP"}]})])
    assert len((await caller.ask(tools=[LOOKUP])).message.tool_calls) == 1


@pytest.mark.parametrize(
    "fragments",
    [
        [("pay", '{"sum": 5}'), ("pay", '{"sum":5}')],
        [("pay", ""), (None, '{"sum"'), (None, ": 5}"), ("pay", ""), (None, '{"sum"'), (None, ": 5}")],
        [("pay", '{"sum"'), ("pay", ": 5}"), ("pay", "")],
    ],
)
async def test_a_call_repeated_at_one_index_is_one_call(server, fragments):
    calls = [{"index": 0, "id": name and "a", "function": {"name": name, "arguments": bit}} for name, bit in fragments]
    reply = await read(server, data(*(delta(tool_calls=[call]) for call in calls), delta("tool_calls")))
    assert [(call.name, json.loads(call.arguments)) for call in reply.message.tool_calls] == [("pay", {"sum": 5})]


async def test_a_byte_order_mark_loses_nothing(server):
    streamed = data(delta(content="NOT "), delta("stop", content="safe"))
    whole = json.dumps({"choices": [{"message": {"content": "NOT safe"}, "finish_reason": "stop"}]}).encode()
    for body in (streamed, whole):
        assert (await read(server, b"\xef", b"\xbb\xbf" + body)).message.content == "NOT safe"


@pytest.mark.parametrize(
    ("protocol", "body"),
    [
        ("chat", data(delta(content="Hi."), USAGE) + DONE),
        ("chat", {"choices": [{"message": {"content": "Hi."}, "finish_reason": ""}]}),
        ("responses", {"output": [{"type": "message", "content": [{"type": "output_text", "text": "Hi."}]}]}),
        ("anthropic", {"content": [{"type": "text", "text": "Hi."}]}),
        ("gemini", {"candidates": [{"content": {"parts": [{"text": "Hi."}]}}]}),
        ("bedrock", {"output": {"message": {"content": [{"text": "Hi."}]}}}),
    ],
)
async def test_a_whole_reply_needs_no_finish_reason(server, protocol, body):
    reply = await read(server, body if isinstance(body, bytes) else json.dumps(body).encode(), protocol=protocol)
    assert (reply.finish, reply.message.content) == ("complete", "Hi.")


async def test_with_no_finish_reason_a_cut_is_still_seen(server):
    async with speaking(server, "chat") as caller:
        for ending in (DONE, data(USAGE)):
            server.script = Raw([data(delta(content="Hi")) + ending])
            assert (await caller.failure()).kind == "transient"
        server.script = Raw([data(delta(content="Hi"), USAGE) + DONE])
        assert (await caller.ask(max_output_tokens=2)).finish == "cut-off"


async def test_usage_of_nothing_is_missing(caller, server):
    server.script = Say("Hi.", usage=(0, 0))
    assert (await caller.ask()).usage is None


async def test_an_item_that_was_never_announced_does_not_double_the_answer(server):
    message = {"id": "m", "type": "message", "content": [{"type": "output_text", "text": "Hi."}]}
    done = {"type": "response.output_item.done", "item": message}
    last = {"type": "response.completed", "response": {"output": [{"id": "r", "type": "reasoning"}, message]}}
    assert (await read(server, data(done, last), protocol="responses")).message.content == "Hi."


@pytest.mark.parametrize(
    ("protocol", "empty"),
    [
        ("chat", delta(role="assistant", content="")),
        ("chat", delta(tool_calls=[{"index": 0, "function": {"arguments": ""}}])),
        ("chat", delta(content=[{"type": "text", "text": ""}])),
        ("anthropic", {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}),
        ("responses", {"type": "response.in_progress"}),
        ("responses", {"type": "response.output_text.delta", "delta": ""}),
        ("anthropic", {"type": "message_start", "message": {}}),
        ("gemini", {"candidates": [{"content": {"role": "model", "parts": [{"text": ""}]}}]}),
    ],
)
async def test_empty_chunks_are_no_sign_of_life(server, protocol, empty):
    server.script = Raw([data(*[empty] * 50)])
    async with speaking(server, protocol) as caller:
        await caller.failure(ear=(ear := Ear()))
    assert ear.activities + len(ear.deltas) <= 1


async def test_only_the_start_of_a_huge_error_is_read(server):
    async with speaking(server, "chat") as caller:
        server.script = Fail(500, "word " * 2_000_000)
        failure = await caller.failure()
    assert (failure.status, len(str(failure)) < 2100) == (500, True)
    assert str(failure).startswith('HTTP 500: {"error"')  # Not parsed, as its end never arrived.
