import pytest
from support.servers import Fail
from support.teams import address, office, outcomes

from pointsman import Agent

AGENT = Agent(name="x")
ARMENIAN = "Երևանը Հայաստանի մայրաքաղաքն է։ "


def words(tokens):
    return "the " * tokens


async def test_a_prompt_that_a_known_window_cannot_hold_is_not_sent(server, backup):
    alone = await office(server, context_window=2000).run_agent(AGENT, words(2500))
    assert (alone.error.code, "context window of 2,000" in alone.error.message) == ("CONTEXT_OVERFLOW", True)
    fallback = [{"model": "spare:other", "context_window": 9000}]
    moved = await office(server, backup=backup, context_window=2000, fallback=fallback).run_agent(AGENT, words(2500))
    assert (outcomes(moved), moved.calls[0].skipped[0].endpoint, server.requests) == ([("spare", "ok")], "office", [])


async def test_a_prompt_that_only_just_fits_is_sent(server):
    assert (await office(server, context_window=2000).run_agent(AGENT, words(1850))).ok


async def test_ollama_is_never_sent_what_it_might_cut(server):
    endpoints = {"office": address(server) | {"provider": "ollama"}}
    orchestrator = office(server, endpoints=endpoints, context_window=2000)
    assert (await orchestrator.run_agent(AGENT, ARMENIAN * 50)).error.code == "CONTEXT_OVERFLOW"
    assert not server.requests


@pytest.mark.parametrize("refusal", ["This model's maximum context length is 2000 tokens.", "prompt is too long"])
async def test_an_overflow_teaches_the_window(server, backup, refusal):
    server.script = lambda seen: Fail(400, refusal) if len(seen.text) > 8000 else "Done."
    orchestrator = office(server, backup=backup)
    history = [{"role": "user", "content": words(2500)}, {"role": "assistant", "content": "Yes."}]
    results = [await orchestrator.run_agent(AGENT, "And?", history=each) for each in (history, history, [])]
    assert [[endpoint for endpoint, _ in outcomes(each)] for each in results] == [
        ["office", "spare"],
        ["spare"],
        ["office"],
    ]
