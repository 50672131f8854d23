import asyncio
import logging
import subprocess
import sys
import time

import pytest
from support.servers import SIGNATURE, Call, Fail, Hangup, Say, Silence, closed_url
from support.teams import (
    SIMPLE,
    STAGED,
    address,
    counting_tool,
    office,
    outcomes,
    planning,
    side_by_side,
    team,
)

from pointsman import Agent, Orchestrator, Rule, Task
from pointsman.core.messages import Message, Reply, Usage
from pointsman.testing import ScriptedModel

AGENT = Agent(name="x")
LONG = "one two three four five six seven eight"
NO_CREDIT = Fail(429, {"error": {"type": "insufficient_quota", "message": "You exceeded your quota."}})
NOW = {"retry-after": "0"}
TRANSIENT = [
    *(Fail(status) for status in (408, 429, 500, 502, 503, 529, 200)),
    *(Say(LONG, fault=fault) for fault in ("cut", "ended", "broken", "error", "stall")),
    Hangup(),
    Silence(),
]


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
@pytest.mark.parametrize("fault", TRANSIENT, ids=repr)
async def test_a_transient_fault_moves_on_at_once_and_is_remembered(server, backup, provider, fault):
    server.script = fault
    silent = fault in (Silence(), Say(LONG, fault="stall"))
    orchestrator = office(server, provider, backup=backup)
    await orchestrator.run_agent(Agent(name="warm", model="spare:other"), SIMPLE)
    first = await orchestrator.run_agent(AGENT, SIMPLE, call_timeout=1 if silent else None)
    second = await orchestrator.run_agent(AGENT, SIMPLE)
    assert (first.output, outcomes(first)) == ("From the backup.", [("office", "transient"), ("spare", "ok")])
    assert (outcomes(second), second.calls[0].via, len(server.requests)) == ([("spare", "ok")], "fallback", 1)
    assert [(skip.endpoint, skip.model) for skip in second.calls[0].skipped] == [("office", "big")]


async def test_a_refused_connection_moves_on_and_costs_nothing(backup):
    result = await office(closed_url(), backup=backup).run_agent(AGENT, SIMPLE)
    assert outcomes(result) == [("office", "transient"), ("spare", "ok")]
    assert (result.calls[0].cost, result.usage.tokens) == (0, backup.billed_tokens)


async def test_a_long_answer_is_not_silence(server):
    server.script = Say("word " * 30, gap=0.05)
    assert outcomes(await office(server, call_timeout=1).run_agent(AGENT, SIMPLE)) == [("office", "ok")]


@pytest.mark.parametrize(
    ("fault", "outcome", "remembered"),
    [
        (Fail(400, "This model's maximum context length is 8192 tokens."), "overflow", False),
        (Fail(404, "The model does not exist."), "unavailable", False),
        (NO_CREDIT, "no-credit", True),
    ],
)
async def test_a_route_that_cannot_serve_the_call_is_never_retried(server, backup, fault, outcome, remembered):
    server.script = fault
    assert outcomes(await office(server).run_agent(AGENT, SIMPLE)) == [("office", outcome)]
    orchestrator = office(server, backup=backup)
    assert outcomes(await orchestrator.run_agent(AGENT, SIMPLE)) == [("office", outcome), ("spare", "ok")]
    assert len((await orchestrator.run_agent(AGENT, SIMPLE)).calls) == (1 if remembered else 2)


@pytest.mark.parametrize(("fault", "models"), [(NO_CREDIT, ["big"]), (Fail(503), ["big", "small"])])
async def test_lost_credit_closes_the_endpoint_and_an_outage_only_the_model(server, backup, fault, models):
    server.script = fault
    result = await office(server, backup=backup, fallback=["office:small", "spare:other"]).run_agent(AGENT, SIMPLE)
    assert (result.status, [seen.model for seen in server.requests]) == ("ok", models)


@pytest.mark.parametrize(
    ("fault", "code"),
    [
        (Fail(401), "AUTHENTICATION_FAILED"),
        (Fail(400, "Unknown parameter."), "BAD_REQUEST"),
        (Fail(400, {"error": {"code": "content_filter", "message": "Filtered."}}), "REQUEST_FILTERED"),
    ],
)
async def test_other_faults_stop_and_never_count_against_the_route(server, backup, fault, code):
    server.script = [fault, "Fine."]
    orchestrator = office(server, backup=backup)
    failed = await orchestrator.run_tasks([AGENT], [Task(title="t", max_retries=2)])
    assert (failed.error.code, len(failed.calls)) == (code, 1)
    assert (await orchestrator.run_agent(AGENT, SIMPLE)).output == "Fine."
    assert not backup.requests


async def test_a_spent_chain_retries_its_last_usable_entry_and_lists_each_attempt(server, backup, monkeypatch):
    monkeypatch.setenv("OFFICE_KEY", "sk-office")
    server.script, backup.script = Fail(503, "Down, sk-office.", NOW), Fail(404, "Retired.")
    orchestrator = office(server, backup=backup, endpoints={"office": address(server, api_key_env="OFFICE_KEY")})
    result = await orchestrator.run_agent(AGENT, SIMPLE)
    assert [(call.endpoint, call.via) for call in result.calls] == [
        ("office", "route"),
        ("spare", "fallback"),
        ("office", "retry"),
        ("office", "retry"),
    ]
    assert (result.error.code, result.error.message.count("Down"), len(server.requests)) == (
        "PROVIDER_UNAVAILABLE",
        3,
        3,
    )
    assert "Retired" in result.error.message
    assert "sk-office" not in str(result.to_dict())


async def test_retry_after_is_honoured_and_the_wait_can_be_cancelled(server):
    server.script = [Fail(429, headers={"retry-after": "1"}), "Done.", Fail(429, headers={"retry-after": "100"})]
    first, second = (await office(server).run_agent(AGENT, SIMPLE)).calls
    assert second.started_at - first.started_at >= 1
    stopped = await office(server).run_agent(AGENT, SIMPLE, timeout=1)
    assert (stopped.status, stopped.error.code, len(stopped.calls)) == ("cancelled", "RUN_TIMEOUT", 1)


async def test_an_outage_wastes_only_the_calls_that_were_in_flight(server, backup):
    server.script = Fail(503, headers={"retry-after": "60"})
    result = await office(server, backup=backup).run_tasks(team(), side_by_side(50), max_concurrency=5)
    assert (result.status, len(backup.requests)) == ("ok", 50)
    assert len(server.requests) <= 5


async def test_one_probe_tests_recovery(server, backup):
    async def probe(seen):
        while len(backup.requests) < 5:
            await asyncio.sleep(0.01)
        return "Back."

    server.script = [Fail(503, headers={"retry-after": "0.1"}), probe]
    orchestrator = office(server, backup=backup)
    await orchestrator.run_agent(AGENT, SIMPLE)
    await asyncio.sleep(0.15)
    await orchestrator.run_tasks(team(), side_by_side(5), timeout=30)
    assert len(server.requests) == 2
    assert {call.endpoint for call in (await orchestrator.run_tasks(team(), side_by_side(5))).calls} == {"office"}


async def test_the_pause_doubles_when_a_probe_fails(server, backup, monkeypatch):
    server.script = Fail(503)
    orchestrator, real, pauses = office(server, backup=backup), time.monotonic, []
    for skipped_ahead in range(0, 600, 100):
        monkeypatch.setattr(time, "monotonic", lambda ahead=skipped_ahead: real() + ahead)
        await orchestrator.run_agent(AGENT, SIMPLE)
        pauses.append((await orchestrator.run_agent(AGENT, SIMPLE)).calls[0].skipped[0].reason.split()[-2])
    assert pauses == ["5", "10", "20", "40", "60", "60"]


async def test_when_every_route_is_closed_the_one_due_soonest_is_tried(server, backup):
    server.script, backup.script = [Fail(503), "Back."], Fail(503, headers={"retry-after": "500"})
    orchestrator = office(server, backup=backup)
    first = await orchestrator.run_agent(AGENT, SIMPLE)
    assert outcomes(first) == [("office", "transient"), ("spare", "transient"), ("office", "ok")]
    server.script = [Fail(503), "Back."]
    assert outcomes(await orchestrator.run_agent(AGENT, SIMPLE)) == [("office", "transient"), ("office", "ok")]


async def test_a_long_retry_after_fails_its_call_but_does_not_shut_out_the_only_route(server):
    server.script = [Fail(429, headers={"retry-after": "3600"}), "Back."]
    orchestrator = office(server)
    assert outcomes(await orchestrator.run_agent(AGENT, SIMPLE)) == [("office", "transient")]
    assert outcomes(await orchestrator.run_agent(AGENT, SIMPLE)) == [("office", "ok")]


async def test_a_backup_that_is_due_sooner_is_waited_for(server, backup):
    server.script, backup.script = Fail(503), [Fail(429, headers={"retry-after": "0.2"}), "Back."]
    result = await office(server, backup=backup).run_agent(AGENT, SIMPLE)
    assert outcomes(result) == [("office", "transient"), ("spare", "transient"), ("spare", "ok")]


async def test_fallback_works_in_all_five_phases(server, backup):
    def work(seen):
        return (
            Call("delegate_to_agent", {"agent": "writer", "task": "Help."})
            if seen.tools and not seen.tool_results
            else "Done."
        )

    server.script, backup.script = Fail(503), planning(work)
    orchestrator = office(server, backup=backup)
    results = [
        await orchestrator.run_team(team(tools=["delegate_to_agent"]), STAGED),
        await orchestrator.run_agent(AGENT, SIMPLE),
    ]
    served = {
        call.phase for result in results for call in result.calls if call.via == "fallback" and call.outcome == "ok"
    }
    assert served == {"coordinator", "worker", "delegated", "synthesis", "short-circuit"}


@pytest.mark.parametrize(
    ("agent", "route", "backups"),
    [
        ({}, None, ["default"]),
        ({"fallback": ["agent"]}, None, ["agent"]),
        ({"model": "own"}, None, []),
        ({"fallback": ["agent"]}, {"model": "m", "fallback": [{"model": "route"}]}, ["route"]),
        ({}, {"model": "m"}, []),
        ({"fallback": ["agent"]}, {"model": "m"}, ["agent"]),
        ({"fallback": ["agent"]}, {"model": "ollama:private"}, []),
    ],
)
def test_backups_belong_to_whoever_names_the_model(server, agent, route, backups):
    rules = [Rule(match={}, route=route)] if route else []
    explained = office(server, fallback=["default"], model_routing=rules).explain([Agent(name="x", **agent)], SIMPLE)
    assert [each["model"] for each in explained.to_dict()["calls"][0]["fallback"]] == backups


@pytest.mark.parametrize(("first", "second"), [("openai", "anthropic"), ("anthropic", "openai")])
async def test_the_conversation_moves_as_it_stands(server, backup, first, second):
    charge, done = counting_tool()
    server.script = [Say(calls=[Call("charge", {"customer": "a"}, id="odd id/" * 9)], reasoning="Hm."), Fail(503)]
    orchestrator = office(server, first, backup=backup, endpoints={"spare": address(backup, second)})
    result = await orchestrator.run_agent(Agent(name="x", tools=[charge]), SIMPLE, on_approval=lambda _: True)
    moved = backup.requests[0]
    assert (result.status, done, moved.tool_results) == ("ok", ["a"], ["charged a"])
    assert moved.messages[1].calls[0].id == moved.messages[2].call_id != "odd id/" * 9
    assert SIGNATURE not in str(moved.body)


async def test_a_tasks_retry_goes_on_from_the_failed_call(server):
    charge, done = counting_tool()
    server.script = [Call("charge", {"customer": "a"}), *[Fail(503, headers=NOW)] * 3, "Done."]
    tasks = [Task(title="t", max_retries=1)]
    result = await office(server).run_tasks([Agent(name="x", tools=[charge])], tasks, on_approval=lambda _: True)
    assert (result.output, done, server.requests[-1].tool_results) == ("Done.", ["a"], ["charged a"])


async def test_text_from_a_failed_attempt_is_withdrawn(server, backup):
    server.script = Say(LONG, fault="cut")
    events = []
    await office(server, backup=backup).run_agent(AGENT, SIMPLE, on_event=events.append)
    said = "".join({"text_delta": getattr(e, "text", ""), "text_withdrawn": "|"}.get(e.type, "") for e in events)
    assert said.startswith("one")
    assert said.endswith("|From the backup.")


async def test_a_tasks_retry_keeps_to_the_last_entry_of_a_spent_chain(server, backup):
    server.script, backup.script = Fail(503, headers=NOW), [*[Fail(503, headers=NOW)] * 4, "Back."]
    result = await office(server, backup=backup).run_tasks([AGENT], [Task(title="t", max_retries=1)])
    assert (result.output, len(server.requests)) == ("Back.", 1)


@pytest.mark.parametrize("reply", [Say(""), Say("", reasoning="Let me think.")], ids=["empty", "reasoning"])
async def test_an_empty_reply_goes_to_the_backup_or_is_retried_and_is_no_outage(server, backup, reply):
    server.script = [reply, "Fine.", reply, "Again."]
    orchestrator = office(server, backup=backup)
    assert outcomes(await orchestrator.run_agent(AGENT, SIMPLE)) == [("office", "empty"), ("spare", "ok")]
    assert (await orchestrator.run_agent(AGENT, SIMPLE)).output == "Fine."
    alone = await office(server).run_agent(AGENT, SIMPLE)
    assert (alone.output, [call.via for call in alone.calls]) == ("Again.", ["route", "retry"])


async def test_a_malformed_call_is_retried_twice_and_each_try_is_billed():
    model = ScriptedModel(lambda request: Reply(Message("assistant", ""), "invalid", Usage(10, 5)))
    result = await Orchestrator(model=model).run_agent(AGENT, SIMPLE)
    assert (result.error.code, len(model.requests), result.usage.tokens) == ("REPLY_INVALID", 3, 45)


async def test_failures_fallbacks_and_retries_are_logged_without_keys(server, backup, caplog):
    server.script, backup.script = Fail(503, "Down, sk-office-1.\x1b[2J"), [Fail(503, headers=NOW), "Back."]
    orchestrator = office(server, backup=backup, endpoints={"office": address(server, api_key="sk-office-1")})
    with caplog.at_level(logging.INFO, "pointsman"):
        for _ in range(2):
            await orchestrator.run_agent(AGENT, SIMPLE)
    logged = "\n".join(record.getMessage() for record in caplog.records if record.name == "pointsman")
    for words in ("failed on office:big", "falls back to spare:other", "retries spare:other", "passes over office:big"):
        assert words in logged
    assert "sk-office" not in logged
    assert "\x1b" not in logged


def test_nothing_is_printed_unless_logging_is_set_up():
    program = (
        "from pointsman import *; from pointsman.testing import *;"
        "models = {'model': ScriptedModel([failure()]), 'fallback': [ScriptedModel('Hi')]};"
        "print(Orchestrator(**models).complete_sync('x').output)"
    )
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert (ran.stdout, ran.stderr) == ("Hi\n", "")
