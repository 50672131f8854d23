import json
from dataclasses import replace
from pathlib import Path

import pytest
from support.long_chats import FILLER, WINDOW, is_summary
from support.recorded import PRICES, call, record, session, started

from pointsman import Orchestrator
from pointsman.core import events as ev
from pointsman.core.calls import ModelRef
from pointsman.core.messages import Message, Reply, ToolCall
from pointsman.core.snapshot import RunSnapshot
from pointsman.records.savings import saving
from pointsman.testing import ScriptedModel, failure, tool_call

BASE = {
    "defaults": {"model": "office:large"},
    "endpoints": {"office": {"base_url": "http://127.0.0.1:1/v1"}, "backup": {"base_url": "http://127.0.0.1:2/v1"}},
    "prices": PRICES,
    "agents": [{"name": "counter"}],
}
CHEAP_FIRST = {"model": "office:small", "fallback": ["backup:medium"], "escalate": ["office:large"]}
TASKS = [{"title": "Count", "assignee": "counter", "output_type": {"type": "object"}}]
CACHING = {
    "office:large": {"input": 5.0, "output": 25.0, "cache_read": 0.5, "cache_write": 6.25},
    "office:small": {"input": 3.0, "output": 15.0, "cache_read": 0.3, "cache_write": 3.75},
}


def run(store, replies, route=None):
    config = BASE | {"model_routing": [{"match": {}, "route": route}] if route else []}
    with Orchestrator(config, store=store, stand_in=ScriptedModel(replies)) as orchestrator:
        return orchestrator.run_tasks_sync(orchestrator.agents, TASKS)


def whatif(command, config, *options):
    Path("other.json").write_text(json.dumps(config))
    return json.loads(command("whatif", *options, "--config", "other.json", "--json").out)


@pytest.mark.parametrize(
    ("before", "saves"), [([], True), ([failure()], True), (["no"], True), (["no", "still no"], False)]
)
def test_the_baseline_is_what_a_run_with_no_rules_costs(store, command, before, saves):
    routed = run(store, [*before, {"count": 1}], CHEAP_FIRST)
    found = saving(store.events(routed.run_id))
    assert (found.amount > 0) == saves
    assert store.spend().total.saved == pytest.approx(found.amount)
    assert store.spend().total.failed_calls == len(before)
    assert whatif(command, BASE, "last")["difference"] == pytest.approx(found.amount)
    assert ("Rules saved" if saves else "Rules cost an extra") in command("show", "last").out
    unrouted = run(store, [{"count": 1}])
    assert found == pytest.approx(("office:large", unrouted.usage.cost, unrouted.usage.cost - routed.usage.cost))
    assert saving(store.events(unrouted.run_id)) == ("", unrouted.usage.cost, 0)


def test_work_that_the_cheap_model_never_got_right_saves_nothing(store):
    failed = run(store, ["no", "still no"], {"model": "office:small"})
    assert saving(store.events(failed.run_id)).amount == pytest.approx(-failed.usage.cost)


@pytest.mark.parametrize("replies", [["no", "still no"], ["no", failure("bad-request")]])
def test_a_completion_that_was_never_accepted_saves_nothing(store, replies):
    config = BASE | {"model_routing": [{"match": {}, "route": {"model": "office:small"}}]}
    with Orchestrator(config, store=store, stand_in=ScriptedModel(replies)) as orchestrator:
        failed = orchestrator.complete_sync("Count.", output_type={"type": "object"})
    total = store.spend().total
    assert (total.saved, total.failed_cost) == pytest.approx((-failed.usage.cost, failed.usage.cost))


@pytest.mark.parametrize("route", [CHEAP_FIRST, {"model": "office:small"}])
def test_a_cheap_model_that_goes_round_in_circles_saves_nothing(store, route):
    routed = run(store, lambda request: tool_call("nosuch") if request.target.model == "small" else {"count": 1}, route)
    baseline = run(store, [{"count": 1}]).usage.cost if routed.ok else 0
    assert saving(store.events(routed.run_id)).amount == pytest.approx(baseline - routed.usage.cost)


def test_a_tool_call_that_came_as_text_is_no_rejected_answer(store):
    config = BASE | {"model_routing": [{"match": {}, "route": {"model": "office:small"}}]}
    replies = ['<tool_call>{"name": "glob", "arguments": {"pattern": "*"}}</tool_call>', "Four."]
    with Orchestrator(config, store=store, stand_in=ScriptedModel(replies)) as orchestrator:
        result = orchestrator.run_agent_sync({"name": "counter", "tools": ["glob"]}, "Count.")
    assert (len(result.tool_calls), store.spend().total.failed_calls) == (1, 0)
    assert store.spend().total.saved == pytest.approx(9 * result.usage.cost)


def test_a_corrected_reply_is_compared_with_a_call_that_found_no_cache():
    usual = {"outcome": "ok", "baseline": ModelRef("office", "openai", "large"), "output_tokens": 0}
    calls = [
        call("a#1", input_tokens=1000, cache_write_tokens=1000, **usual),
        call("a#2", input_tokens=1100, cache_read_tokens=1000, cache_write_tokens=100, **usual),
        call("a#3", input_tokens=1200, cache_write_tokens=1200, model="large", via="escalation", **usual),
    ]
    finished = (ev.CallFinished(call=each, reply=Reply(Message("assistant", "An answer."))) for each in calls)
    assert saving([started(setup=RunSnapshot({"prices": CACHING})), *finished]).baseline == pytest.approx(0.00625)


def test_a_record_with_no_baseline_takes_it_from_the_runs_config(store):
    events = store.events(run(store, [{"count": 1}], CHEAP_FIRST).run_id)
    old = [replace(e, call=replace(e.call, baseline=None)) if hasattr(e, "call") else e for e in events]
    assert saving(old) == saving(events)
    old[0].setup.config.pop("defaults")
    assert saving(old) is None


def test_a_cache_that_a_fallback_lost_counts_against_the_rule():
    uses_tool = Reply(Message("assistant", "", (ToolCall("1", "look", "{}"),)))
    usual = {"outcome": "ok", "baseline": ModelRef("office", "openai", "large"), "output_tokens": 0}
    calls = [
        call("a#1", input_tokens=1000, cache_write_tokens=1000, **usual),
        call("a#2", input_tokens=1100, cache_write_tokens=1100, endpoint="backup", **usual),
    ]
    events = [
        started(setup=RunSnapshot({"prices": CACHING})),
        *(ev.CallFinished(call=c, reply=uses_tool) for c in calls),
    ]
    assert saving(events).baseline == pytest.approx((1000 * 6.25 + 1000 * 0.5 + 100 * 6.25) / 1e6)


@pytest.mark.parametrize(("turns", "loses"), [(3, True), (40, False)])
def test_whatif_pays_once_for_the_cache_of_a_conversation_that_moves(store, command, turns, loses):
    warm = {"model": "large", "input_tokens": 100_000, "cache_read_tokens": 100_000, "output_tokens": 0, "cost": 0.05}
    setup = RunSnapshot({"prices": CACHING, "endpoints": BASE["endpoints"]})
    record(store, session("old", [warm], at=1e9, setup=setup))
    record(store, session("free", [warm] * turns, setup=setup, labels={"plan": "free"}))
    record(store, session("paid", [warm], setup=setup))
    match = {"model": "la*", "labels": {"plan": "free"}}
    config = {"model_routing": [{"match": match, "route": {"model": "small"}}]}
    found = whatif(command, config, "--since", "7d")
    assert (found["runs"], found["cache_tokens_lost"]) == (["free", "paid"], 100_000)
    assert found["cost"] == pytest.approx(0.375 + 0.03 * (turns - 1) + 0.05)
    assert ("% more" in command("whatif", "--since", "7d", "--config", "other.json").out) == loses
    assert whatif(command, {}, "--since", "7d")["difference"] == 0


def test_whatif_gives_a_gateways_call_the_model_that_it_asked_for(store, command):
    asked = ModelRef("10.0.0.1:80/v1", "anthropic", "large")
    prices = {"prices": {asked.name: PRICES["office:large"], "10.0.0.1:80/v1:small": PRICES["office:small"]}}
    moved = {"endpoint": asked.endpoint, "provider": "anthropic", "rule": 0, "baseline": asked, "cost": 0.00014}
    record(store, session("s", [moved], setup=RunSnapshot(prices)))
    assert whatif(command, {}, "s")["cost"] == pytest.approx(0.0014)
    assert whatif(command, {"model_routing": [{"match": {}, "route": {"model": "small"}}]}, "s")["difference"] == 0


@pytest.mark.parametrize("summariser", [None, "office:large"])
def test_a_summary_that_only_the_rules_model_needed_saves_nothing(store, command, server, summariser):
    server.script = lambda seen: "word " * 250 if is_summary(seen) else "Done."
    history = [{"role": role, "content": FILLER} for role in ("user", "assistant") * 30]
    rules = [{"match": {"phase": "compaction"}, "route": {"model": summariser}}] if summariser else []
    rules.append({"match": {}, "route": {"model": "office:small", "context_window": WINDOW}})
    config, results = BASE | {"endpoints": {"office": {"base_url": f"{server.url}/v1"}}}, []
    for routing in ([], rules):
        with Orchestrator(config | {"model_routing": routing}, store=store) as orchestrator:
            results.append(orchestrator.run_agent_sync(orchestrator.agents[0], "Go on.", history=history))
    unrouted, routed = results
    found = saving(store.events(routed.run_id))
    assert any(each.phase == "compaction" for each in routed.calls)
    assert found.baseline == pytest.approx(unrouted.usage.cost, rel=0.1)
    assert store.spend().total.saved == pytest.approx(found.amount)
    assert whatif(command, config, routed.run_id)["difference"] == pytest.approx(found.amount)


def test_a_rule_for_summaries_saves_on_those_that_were_needed_anyway(store, server):
    server.script = lambda seen: "word " * 250 if is_summary(seen) else "Done."
    history = [{"role": role, "content": FILLER} for role in ("user", "assistant") * 8]
    config = BASE | {"endpoints": {"office": {"base_url": f"{server.url}/v1"}}}
    config["defaults"] = {"model": "office:large", "context_window": WINDOW}
    results = []
    for routing in ([], [{"match": {"phase": "compaction"}, "route": {"model": "office:small"}}]):
        with Orchestrator(config | {"model_routing": routing}, store=store) as orchestrator:
            results.append(orchestrator.run_agent_sync(orchestrator.agents[0], "Go on.", history=history))
    unrouted, routed = (each.usage.cost for each in results)
    assert routed < unrouted and saving(store.events(results[1].run_id)).amount == pytest.approx(unrouted - routed)
