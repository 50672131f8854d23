"""What every adapter must do, over loopback HTTP."""

import asyncio
import base64
import json
import time
from dataclasses import replace

import pytest
from support.adapters import LOOKUP, Ear, speaking
from support.servers import Call, Fail, Hangup, Raw, Say, Silence, closed_url

from pointsman.core.messages import Attachment, Message, Usage

TEXT = "Line one.\nZwei\u2028über 三 🙂 data: done"
PERSON = {
    "type": "object",
    "properties": {"name": {"type": "string", "maxLength": 9}, "home": {"$ref": "#/$defs/Home"}},
    "required": ["name", "home"],
    "$defs": {"Home": {"type": "object", "properties": {"town": {"type": "string"}}, "required": ["town"]}},
}


@pytest.fixture(params=[True, False], ids=["streamed", "whole"])
async def either(request, server, protocol):
    async with speaking(server, protocol, stream=request.param) as opened:
        yield opened


async def until(condition):
    async with asyncio.timeout(10):
        while not condition():
            await asyncio.sleep(0.005)


async def test_text_and_usage_arrive(either, server, protocol):
    server.script, ear = Say(TEXT, reasoning="Let me think.", usage=(100, 30), cached=60), Ear()
    reply = await either.ask("Héllo?", system="Be brief.", ear=ear, max_output_tokens=500)
    (seen,) = server.requests
    assert (seen.protocol, seen.model, seen.stream) == (protocol, either.model, either.endpoint.stream)
    assert (seen.system, seen.user, seen.max_output_tokens) == ("Be brief.", "Héllo?", 500)
    assert (reply.finish, reply.message.content, "".join(ear.deltas)) == ("complete", TEXT, TEXT)
    assert reply.usage == Usage(100, 30, 60, 0, 0 if protocol == "bedrock" else 4)
    if seen.stream:
        assert len(ear.deltas) > 1
        assert ear.characters == len("Let me think.")


async def test_tool_calls_arrive_with_distinct_ids(either, server):
    server.script = Say("Looking.", [Call("lookup", {"word": "a"}, "same"), Call("lookup", {}, "same")])
    reply = await either.ask(tools=[LOOKUP])
    calls = reply.message.tool_calls
    assert server.requests[0].tools["lookup"]["properties"] == {"word": {"type": "string"}}
    assert [(call.name, json.loads(call.arguments)) for call in calls] == [("lookup", {"word": "a"}), ("lookup", {})]
    assert reply.finish == "complete"
    assert len({call.id for call in calls if call.id}) == 2


@pytest.mark.filterwarnings("ignore:.*not a valid FinishReason")
async def test_finish_reasons(either, server):
    for sent, expected in {"cut-off": "cut-off", "filtered": "filtered", "never_seen_before": "invalid"}.items():
        server.script = Say("Some words.", finish=sent)
        reply = await either.ask()
        assert (reply.finish, reply.usage.output_tokens) == (expected, 3)


async def test_missing_usage_is_not_zero(caller, server):
    server.script = Say("Hi.", usage=False)
    reply = await caller.ask()
    assert (reply.finish, reply.usage) == ("complete", None)


@pytest.mark.parametrize("fault", ["cut", "ended", "broken", "error"])
async def test_a_stream_that_fails_midway_is_transient_and_billable(caller, server, fault):
    server.script = [Say("one two three four five six", fault=fault), "Again."]
    failure = await caller.failure()
    assert (failure.kind, failure.billable, failure.usage) == ("transient", True, None)
    assert len(server.requests) == 1
    assert (await caller.ask()).message.content == "Again."


async def test_nonsense_is_never_a_reply(either, server):
    bodies = [b"", b"{}", b"[1]", b"<html>Sign in</html>", b"data: 5\n\n", b"data: [DONE]\n\n", b"\xff\xfe"]
    for script in (Hangup(), Fail(200), Say("a b", fault="cut"), *(Raw([body]) for body in bodies)):
        server.script = script
        assert (await either.failure()).kind == "transient", script


async def test_a_request_that_the_server_took_is_not_sent_again(caller, server):
    server.script = ["Done.", Hangup()]
    await caller.ask()
    assert (await caller.failure()).billable
    assert len(server.requests) == 2


async def test_a_refusal_is_classified_free_and_not_retried(either, server):
    cases = [
        (Fail(429, headers={"retry-after": "7"}), "transient", 7),
        (Fail(500), "transient", None),
        (Fail(400, "The prompt is too long."), "overflow", None),
        (Fail(402, "Pay up."), "no-credit", None),
        (Fail(404, "No such thing."), "unavailable", None),
        (Fail(401, "Who are you?"), "auth", None),
        (Fail(400, "That makes no sense."), "bad-request", None),
    ]
    for server.script, kind, wait in cases:
        failure = await either.failure()
        assert (failure.kind, failure.retry_after, failure.billable) == (kind, wait, False)
        assert failure.status == server.script.status
        assert server.script.body in str(failure)
    assert len(server.requests) == len(cases)


async def test_a_closed_port_is_transient_and_free(server, protocol):
    async with speaking(server, protocol, base_url=closed_url()) as caller:
        failure = await caller.failure()
    assert (failure.kind, failure.billable) == ("transient", False)
    assert "cannot connect to 127.0.0.1" in str(failure)


@pytest.mark.parametrize("script", [Silence(), Say("a b c d", fault="stall")], ids=["silent", "stalled"])
async def test_cancelling_ends_the_request(caller, server, script):
    server.script, ear = script, Ear()
    call = asyncio.create_task(caller.ask(ear=ear))
    await until(lambda: server.requests and (ear.deltas or isinstance(script, Silence)))
    call.cancel()
    with pytest.raises(asyncio.CancelledError):
        await call
    await until(lambda: server.requests[0].abandoned)


async def test_streamed_calls_share_a_connection(caller, server):
    server.script = Say("a b", gap=0.002)
    for _ in range(3):
        await caller.ask()
    assert server.connections == 1


async def test_many_calls_do_not_queue(caller, server):
    calls, deadline = 120, time.monotonic() + 60

    async def when_all_have_come(seen):
        while server.peak < calls and time.monotonic() < deadline:
            await asyncio.sleep(0.05)
        return seen.user

    server.script = when_all_have_come
    replies = await asyncio.gather(*(caller.ask(str(number)) for number in range(calls)))
    assert server.peak == calls
    assert [reply.message.content for reply in replies] == [str(number) for number in range(calls)]


async def test_settings_pass_through_and_none_is_sent_by_default(caller, server):
    await caller.ask()
    await caller.ask(settings={"temperature": 0.25, "extra_body": {"house_style": "plain"}})
    plain, tuned = (json.dumps(seen.body) for seen in server.requests)
    assert not any(name in plain for name in ("temperature", "top_p", "topP", "top_k", "think", "reasoning", "cache"))
    assert '"temperature": 0.25' in tuned
    assert '"house_style": "plain"' in tuned


async def test_settings_cannot_replace_the_cap_the_model_or_the_messages(caller, server):
    swaps = {"max_tokens": 9000, "max_output_tokens": 9000, "model": "other", "messages": [], "input": [], "n": 5}
    nested = {"generationConfig": {"maxOutputTokens": 9000, "candidateCount": 5}, "stream": False}
    await caller.ask("Mine.", settings={**swaps, "extra_body": {**swaps, **nested}}, max_output_tokens=50)
    (seen,) = server.requests
    assert (seen.max_output_tokens, seen.model, seen.user, seen.stream) == (50, caller.model, "Mine.", True)
    assert "9000" not in json.dumps(seen.body)
    assert ": 5," not in json.dumps(seen.body).replace("}", ",")


async def test_a_schema_is_enforced(caller, server):
    await caller.ask(output_schema=PERSON)
    (seen,) = server.requests
    assert list(seen.schema["properties"]) == ["name", "home"]
    assert "town" in json.dumps(seen.schema)
    assert seen.system == ""


async def test_a_root_that_is_no_object_goes_in_the_prompt(caller, server):
    await caller.ask(system="Be brief.", output_schema={"type": "array", "items": {"type": "integer"}})
    (seen,) = server.requests
    assert seen.schema is None
    assert seen.system.startswith("Be brief.")
    assert '{"type":"array","items":{"type":"integer"}}' in seen.system


async def test_a_refused_schema_moves_to_the_prompt_and_stays_there(caller, server):
    server.script = lambda seen: Fail(400, "json_schema is not supported here") if seen.schema else "{}"
    for _ in range(2):
        assert (await caller.ask(output_schema=PERSON)).message.content == "{}"
    assert [("town" in seen.system) for seen in server.requests] == [False, True, True]


async def test_attachments_are_sent(caller, server, tmp_path):
    png, pdf = b"\x89PNG\r\n\x1a\n\xfb\xff\xfe", b"%PDF-1.4 text"
    (tmp_path / "a.png").write_bytes(png)
    files = (
        Attachment("image/png", "a.png", path=str(tmp_path / "a.png")),
        Attachment("application/pdf", "b.pdf", data=base64.b64encode(pdf).decode()),
    )
    message = Message("user", "Read these.", attachments=files)
    await caller.ask([message])
    (turn,) = server.requests[0].messages
    assert turn.text.startswith("Read these.")
    assert [(kind, base64.b64decode(data)) for kind, data in turn.files] == [
        ("image/png", png),
        ("application/pdf", pdf),
    ]

    server.script = Fail(400, "This model does not support image input.")
    assert (await caller.failure([message])).kind == "unavailable"
    gone = replace(message, attachments=(replace(files[0], path=str(tmp_path / "gone.png")),))
    assert "gone.png" in str(await caller.failure([gone]))


async def test_text_that_is_not_valid_unicode_is_still_sent(caller, server):
    assert (await caller.ask("file \udcff name")).finish == "complete"
    assert server.requests[0].user.endswith(" name")
