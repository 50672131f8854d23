import json
from pathlib import Path

import pytest
from support import errands
from support.recorded import PRICES

from pointsman import Orchestrator
from pointsman.testing import ScriptedModel, failure, tool_call

BASE = {
    "defaults": {"model": "office:large"},
    "endpoints": {
        "office": {"base_url": "http://127.0.0.1:1/v1", "api_key_env": "UNSET_KEY"},
        "backup": {"base_url": "http://127.0.0.1:2/v1"},
    },
    "prices": PRICES,
    "agents": [agent | {"tools": agent["tools"][2:]} for agent in errands.AGENTS],
}


def rules(*pairs):
    return {"model_routing": {"rules": [{"match": match, "route": route} for match, route in pairs]}}


def answer(request):
    prompt = request.messages[0].content
    results = [message.content for message in request.messages if message.role == "tool"]
    return errands.respond(request.system, prompt, results, lambda name, given: tool_call(name, **given))


@pytest.fixture
def run(store):
    def run(config, replies=answer, tasks=None, **options):
        with Orchestrator(config, store=store, stand_in=ScriptedModel(replies)) as orchestrator:
            if tasks:
                return orchestrator.run_tasks_sync(orchestrator.agents, tasks, **options)
            return orchestrator.run_team_sync(orchestrator.agents, errands.GOAL, **options)

    return run


@pytest.fixture
def whatif(command):
    def whatif(config, *runs):
        Path("other.json").write_text(json.dumps(config))
        return json.loads(command("whatif", *(runs or ["last"]), "--config", "other.json", "--json").out)

    return whatif


@pytest.mark.parametrize("mode", ["single", "team", None])
@pytest.mark.parametrize(
    "change",
    [
        {},
        {"defaults": {"model": "backup:medium"}},
        {"coordinator": {"model": "office:small"}},
        rules(({"leaf": False, "has_dependencies": False}, "office:small"), ({"phase": "synthesis"}, "backup:medium")),
        rules(({"phase": "delegated"}, "small"), ({"phase": "short-circuit"}, "backup:medium")),
    ],
)
def test_it_agrees_with_a_real_run_under_the_other_config(run, whatif, mode, change):
    hybrid = {"execution_routing": {"strategy": "hybrid"}}
    recorded, other = (
        run(BASE | hybrid | rules(({"agent": "helper"}, "office:small")), mode=mode),
        BASE | hybrid | change,
    )
    real = run(other, mode=mode)
    predicted = whatif(other, recorded.run_id)
    assert (predicted["recorded_cost"], predicted["cost"]) == pytest.approx((recorded.usage.cost, real.usage.cost))
    assert predicted["difference"] == pytest.approx(real.usage.cost - recorded.usage.cost)
    for rule in {call.rule for call in real.calls}:
        cost = sum(move["cost"] for move in predicted["by_rule"] if move["rule"] == rule)
        assert cost == pytest.approx(sum(call.cost for call in real.calls if call.rule == rule))


def test_fallbacks_and_escalations_keep_their_place_in_the_chain(run, whatif):
    route = {"model": "office:small", "fallback": ["backup:medium"], "escalate": ["office:large"]}
    config = BASE | rules(({}, route))
    tasks = [{"title": "Count", "assignee": "helper", "output_type": {"type": "object"}}]
    result = run(config, [failure(), "no", "still no", {"count": 1}], tasks)
    assert {call.via for call in result.calls} >= {"fallback", "escalation"}
    assert whatif(config)["difference"] == 0
    assert {move["model"] for move in whatif(BASE)["by_rule"]} == {"office:large"}


def test_a_file_of_rules_alone_borrows_the_rest_from_the_run(run, whatif, command):
    runs = [run(BASE, mode="team").run_id for _ in range(2)]
    policy = rules(({"phase": "worker"}, "office:small"))
    assert whatif(policy, *runs, runs[0]) == whatif(BASE | policy, *runs)
    printed = command("whatif", *runs, "--config", "other.json").out
    for part in ("rule 0: phase=worker", "office:small  office:large", "% less", "equal token counts", "quality"):
        assert part in printed


def test_a_model_object_stays_as_recorded(store, whatif):
    with Orchestrator(model=ScriptedModel(answer), store=store) as orchestrator:
        orchestrator.run_team_sync(BASE["agents"], errands.GOAL, mode="team")
    predicted = whatif(rules(({"phase": "worker"}, "openai:gpt-5")))
    assert {move["model"] for move in predicted["by_rule"]} == {"openai:gpt-5", "test:scripted"}
    assert (predicted["cost"], predicted["unpriced"]) == (None, ["test:scripted"])
    assert predicted["by_rule"][0]["cost"] > 0


def test_a_bad_config_is_refused(run, command):
    run(BASE, mode="single")
    Path("other.json").write_text(json.dumps(rules(({}, {"model": "small", "provider": "ofice"}))))
    assert 'did you mean "office"' in command("whatif", "last", "--config", "other.json", status=2).err
    assert "does not exist" in command("whatif", "last", "--config", "none.toml", status=2).err
