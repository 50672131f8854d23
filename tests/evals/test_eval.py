import json
from pathlib import Path

import pytest
from support.servers import ModelServer
from support.teams import PROFILE

from pointsman.cli.app import dispatch

ROUTERS = """
class ByWord:
    version = "by-word"

    def decide(self, context):
        mode = "team" if "zebra" in context.goal else "single"
        return {"mode": mode, "reasons": ["A word."], "router_version": "by-word"}

class Broken(ByWord):
    def decide(self, context):
        raise RuntimeError
"""
EASY = [(f"What is {n} squared?", "single", "en", "") for n in range(19)]
SUBTLE = ("Is the zebra report sound?", "Team", "ja", "yes")


def profiles(seen):
    return PROFILE | {"independent_review": "required" if "zebra" in seen.user else "none"}


@pytest.fixture
def evaluate(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("routers_under_test.py").write_text(ROUTERS)

    def run(goals, *options, text=False):
        Path("goals.csv").write_text("\n".join(map(",".join, [("Goal", "Expected", "Lang", "Critical"), *goals])))
        status = dispatch(["eval", "goals.csv", *options, *([] if text else ["--json"])])
        printed = capsys.readouterr().out
        return status, printed if text else json.loads(printed)

    return run


@pytest.fixture
def server(tmp_path):
    with ModelServer(profiles) as server:
        (tmp_path / "c.toml").write_text(f'[defaults]\nmodel = "t:worker"\n[endpoints.t]\nbase_url = "{server.url}/v1"')
        yield server


HYBRID = ("--config", "c.toml", "--model", "t:profiler")


def failed(card):
    return [gate["name"] for gate in card["gates"] if gate["passed"] is False]


def test_one_critical_miss_fails_whatever_the_accuracy(evaluate):
    status, card = evaluate([*EASY, SUBTLE])
    assert (status, card["accuracy"], failed(card)) == (1, 0.95, ["critical"])
    assert card["confusion"]["ja"]["team"] == {"single": 1, "team": 0, "stopped": 0}
    assert [(miss["id"], miss["goal"]) for miss in card["misses"]] == [("line 21", SUBTLE[0])]


def test_accuracy_must_reach_95_percent(evaluate):
    ordinary = (*SUBTLE[:3], "no")
    assert evaluate([*EASY, ordinary])[0] == 0
    assert failed(evaluate([*EASY[1:], ordinary])[1]) == ["accuracy"]


def test_the_report_shows_misses_as_text(evaluate):
    _, printed = evaluate([("Hi \x1b[2J", *SUBTLE[1:])], text=True)
    assert "critical, expected team, routed single): Hi \\x1b[2J" in printed


def test_a_custom_router_is_scored_and_cannot_hide_behind_its_fallback(evaluate):
    assert evaluate([*EASY, SUBTLE], "--router", "routers_under_test:ByWord")[0] == 0
    _, card = evaluate(EASY, "--router", "routers_under_test:Broken")
    assert (card["accuracy"], failed(card), card["faults"][0]["code"]) == (1, ["invalid-decisions"], "router-error")


def test_a_profiler_is_called_and_no_worker(evaluate, server):
    status, card = evaluate([*EASY, SUBTLE], *HYBRID)
    assert (status, card["accuracy"], card["tokens"]) == (0, 1, server.billed_tokens)
    assert [seen.model for seen in server.requests] == ["profiler"] * 20


@pytest.mark.parametrize(("policy", "accuracy"), [("fallback", 1), ("fail", 0.95)])
def test_invalid_profiles_fail_their_gate(evaluate, server, policy, accuracy):
    server.script = ["Not JSON.", profiles]
    Path("c.toml").write_text(Path("c.toml").read_text() + f'\n[execution_routing]\nfailure_policy = "{policy}"')
    _, card = evaluate([*EASY, SUBTLE], *HYBRID)
    assert (failed(card), card["accuracy"]) == (["invalid-profiles"], accuracy)


def test_one_budget_covers_all_the_goals(evaluate, server):
    status, card = evaluate(EASY, *HYBRID, "--max-tokens", "3000")
    assert (status, card["error"]["code"]) == (1, "BUDGET_EXHAUSTED")
    assert 0 < server.billed_tokens <= 3000


@pytest.mark.parametrize(
    ("tokens", "seconds", "gates"),
    [(100_000, 1000, []), (1000, 1000, ["token-overhead"]), (100_000, 0.001, ["latency-overhead"])],
)
def test_overhead_is_judged_against_real_runs(evaluate, server, tokens, seconds, gates):
    call = {"phase": "worker", "input_tokens": tokens, "output_tokens": 0, "started_at": 5, "seconds": seconds}
    profiler = call | {"phase": "profiler", "input_tokens": 10**6, "started_at": 0}
    Path("runs.json").write_text(json.dumps({"status": "ok", "calls": [profiler, call]}, indent=2) * 2)
    assert failed(evaluate(EASY[:3], *HYBRID, "--baseline", "runs.json")[1]) == gates


@pytest.mark.parametrize("row", [("Hi", "both", "en", ""), ("Hi", "single", "en", "yes"), ("", "team", "en", "")])
def test_a_bad_label_is_refused(evaluate, row):
    status, card = evaluate([row])
    assert status == 2
    assert card["error"]["message"].startswith("goals.csv, line 2: ")
