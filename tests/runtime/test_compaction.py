"""Conversations that outgrow their model's context window."""

import json
import re
from itertools import pairwise

import pytest
from support.long_chats import FILLER, WINDOW, is_summary, limited, summaries
from support.servers import Call, Fail
from support.teams import SIMPLE, STAGED, address, office, planning, team

from pointsman import Agent, Orchestrator
from pointsman.testing import ScriptedModel, tool_call

CHATTER = Agent(name="x", system_prompt="Be brief.")


def read(name: str) -> str:
    """Reads a file."""
    return f"File {name}. {FILLER * 4}"


def history(turns):
    return [
        {"role": role, "content": f"fact{turn} {FILLER}" if role == "user" else "Noted."}
        for turn in range(turns)
        for role in ("user", "assistant")
    ]


def facts(text):
    return set(re.findall(r"fact\d+", text))


@pytest.mark.parametrize("window", [WINDOW, None])
@pytest.mark.parametrize("kept_as", ["messages", "plain text"])
async def test_a_chat_goes_on_past_its_window_and_each_summary_is_bought_once(server, window, kept_as):
    server.script, messages = limited("Noted."), []
    orchestrator = office(server, defaults={"context_window": window})
    for turn in range(60):
        if kept_as == "messages":
            orchestrator = office(server, defaults={"context_window": window})
        result = await orchestrator.run_agent(CHATTER, f"fact{turn} {FILLER}", history=messages)
        assert result.ok, result.error
        messages = json.loads(json.dumps(result.messages))
        if kept_as == "plain text":
            messages = [{"role": each["role"], "content": each["content"]} for each in messages]
    answered = [seen for seen in server.requests if seen.input_tokens and not is_summary(seen)]
    assert (len(messages), len(facts(answered[-1].text)), answered[-1].system) == (120, 60, "Be brief.")
    assert "compacted" in result.flags
    # Between compactions each request extends the one before, which is what a prompt cache needs.
    restarts = sum(not later.text.startswith(earlier.text) for earlier, later in pairwise(answered))
    assert 2 <= restarts == len(summaries(server)) <= 12


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
@pytest.mark.parametrize("at_once", [False, True])
async def test_old_tool_results_go_first_and_calls_keep_their_results(server, provider, at_once):
    calls = [Call("read", {"name": str(number)}) for number in range(6)]
    replies = iter([*([tuple(calls)] if at_once else calls), "Done.", "Again."])
    server.script, reader = limited(lambda _: next(replies)), Agent(name="x", tools=[read])
    result = await office(server, provider).run_agent(reader, SIMPLE)
    sent = server.requests[-1]
    assert (result.output, result.flags, summaries(server), sent.messages[0].text) == (
        "Done.",
        ["compacted"],
        [],
        SIMPLE,
    )
    assert (len(sent.tool_results), "left out" in sent.tool_results[0], sent.tool_results[-1]) == (6, True, read("5"))
    assert [each["content"] for each in result.messages if each["role"] == "tool"] == [read(str(n)) for n in range(6)]
    asked = len(server.requests)
    await office(server, provider).run_agent(reader, "And?", history=result.messages)
    assert [seen.tool_results for seen in server.requests[asked:]] == [sent.tool_results]


async def test_a_long_task_keeps_its_goal_and_its_summary_serves_the_next_turn(server):
    def note(text: str) -> str:
        """Takes a note."""
        return "ok"

    notes = [Call("note", {"text": f"fact{number} {FILLER}"}) for number in range(30)]
    replies = iter([*notes[:2], "wrong", *notes[2:], "Done.", "Again."])
    server.script, agent = limited(lambda _: next(replies)), Agent(name="x", tools=[note], max_turns=40)
    result = await office(server).run_agent(agent, SIMPLE, validator=lambda text: text != "wrong")
    sent, bought = server.requests[-1], len(summaries(server))
    assert (result.output, sent.user.endswith(SIMPLE), len(facts(sent.text))) == ("Done.", True, 30)
    await office(server).run_agent(agent, "And?", history=result.messages)
    again = server.requests[-1]
    assert (len(facts(again.text)), again.tool_results, len(summaries(server))) == (30, sent.tool_results, bought)


async def test_a_rule_gives_the_summary_to_a_small_model_which_takes_it_in_pieces(server, backup):
    server.script, backup.script = limited("Done."), limited(None, window=WINDOW // 2)
    rules = [{"match": {"phase": "compaction"}, "route": {"model": "cheap:small"}}]
    orchestrator = office(server, endpoints={"cheap": address(backup)}, model_routing=rules, max_tokens=10**6)
    result = await orchestrator.complete([*history(60), {"role": "user", "content": SIMPLE}])
    assert (result.output, len(facts(server.requests[-1].text)), summaries(server)) == ("Done.", 60, [])
    assert {call.rule for call in result.calls if call.phase == "compaction"} == {0}
    assert result.usage.tokens == server.billed_tokens + backup.billed_tokens


async def test_a_summary_stays_with_a_private_model_and_passes_through_prepare_messages(server, backup):
    def scrub(messages):
        return [each | {"content": each["content"].replace("fact0 ", "")} for each in messages]

    backup.script = limited("Done.")
    rules = [
        {"match": {"phase": "short-circuit"}, "route": {"model": "private:own"}},
        {"match": {}, "route": {"model": "office:big"}},
    ]
    orchestrator = office(server, endpoints={"private": address(backup)}, model_routing=rules, prepare_messages=scrub)
    assert (await orchestrator.run_agent(CHATTER, SIMPLE, history=history(20))).ok
    assert (server.requests, any("fact0" in facts(seen.text) for seen in backup.requests)) == ([], False)


async def test_a_resumed_run_buys_no_summary_twice_wherever_it_stopped(server):
    server.script = limited(Fail(401))
    failed = await office(server, defaults={"context_window": WINDOW}).run_agent(CHATTER, SIMPLE, history=history(60))
    state, pieces = json.loads(json.dumps(failed.state)), len(summaries(server))
    assert pieces > 2
    server.script = limited("Done.")
    for length in range(1, len(state["events"])):
        result = await office(server).resume(state | {"events": state["events"][:length]}, [CHATTER])
        bought = sum((call.phase, call.outcome) == ("compaction", "ok") for call in result.calls)
        assert (result.output, bought <= pieces, len(facts(server.requests[-1].text))) == ("Done.", True, 60), length


async def test_a_team_shares_one_summary_of_the_history_and_hands_it_on(server):
    server.script = limited(planning("Done."))
    first = await office(server).run_team(team(), STAGED, history=history(20))
    bought = len(summaries(server))
    assert {call.agent for call in first.calls if call.phase == "compaction"} == {"coordinator"}
    second = await office(server).run_team(team(), STAGED, history=first.messages)
    assert (second.ok, len(summaries(server)), len(facts(server.requests[-1].text))) == (True, bought, 20)


@pytest.mark.parametrize("window", [WINDOW, None])
async def test_a_message_that_cannot_fit_is_a_clear_error_that_costs_nothing(server, window):
    server.script = limited("Done.")
    orchestrator = office(server, defaults={"context_window": window})
    result = await orchestrator.run_agent(CHATTER, FILLER * 60, history=history(10))
    assert (result.error.code, server.billed_tokens) == ("CONTEXT_OVERFLOW", 0)
    assert "do not fit the context window" in result.error.message


async def test_no_turn_is_dropped_for_want_of_a_summary(server):
    server.script = lambda seen: "" if is_summary(seen) else limited("Done.")(seen)
    failed = await office(server).run_agent(CHATTER, SIMPLE, history=history(14))
    assert "summarising it failed" in failed.error.message
    server.script = limited("Done.")
    assert (await office(server).resume(failed.state, [CHATTER])).ok
    assert len(facts(server.requests[-1].text)) == 14


async def test_a_request_keeps_the_messages_that_it_was_sent_with():
    def look(page: int) -> str:
        return f"Page {page}."

    model = ScriptedModel([tool_call("look", page=1), tool_call("look", page=2), "Done."])
    assert (await Orchestrator(model=model).run_agent(Agent(name="reader", tools=[look]), "Read.")).ok
    first, second, third = (request.messages for request in model.requests)
    assert [each.content for each in first] == ["Read."] and second[-1].content == "Page 1."
    assert len(third) == 5 and third[:3] == second != third
    assert [each.role for each in second[::-1]] == ["tool", "assistant", "user"]
