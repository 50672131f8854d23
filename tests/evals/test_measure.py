import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support.servers import Fail, ModelServer, Say, Silence

from pointsman.cli.app import dispatch
from pointsman.evals.cases import read_cases
from pointsman.evals.results import ResultsFile

CONFIG = """
[defaults]
model = "t:small"
fallback = ["t:backup"]
[endpoints.t]
base_url = "{url}/v1"
[prices]
"t:small" = {{ input = 1, output = 1 }}
"t:big" = {{ input = 100, output = 100 }}
"t:judge" = {{ input = 100, output = 100 }}
[[agents]]
name = "clerk"
system_prompt = "Be brief."
tools = ["bash"]
[[model_routing.rules]]
match = {{ phase = "short-circuit" }}
route = {{ model = "t:ruled" }}
"""
COMMAND = ["measure", "cases.csv", "--config", "config.toml", "--out", "out.jsonl"]


def doubles(seen):
    """The big model doubles any number, and the small one only those under 3."""
    if seen.model == "judge":
        return {"reason": "Close.", "score": 0.25}
    number = int(seen.user.split()[-1])
    return f"It is {number * 2 if seen.model == 'big' or number < 3 else 0}."


def write_cases(count, factor=2):
    Path("cases.csv").write_text(
        "prompt,expected\n" + "".join(f"Double {n},{n * factor}\n" for n in range(1, count + 1))
    )


def outcomes():
    return [json.loads(line)["outcomes"] for line in Path("out.jsonl").read_text().splitlines()]


def scores(model):
    return [row[model]["score"] for row in outcomes()]


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with ModelServer(doubles) as server:
        Path("config.toml").write_text(CONFIG.format(url=server.url))
        write_cases(4)
        yield server


@pytest.fixture
def measure(server, capsys):
    def run(*options, models="t:small, big"):
        status = dispatch([*COMMAND, "--models", models, "--json", *options])
        return status, json.loads(capsys.readouterr().out)

    return run


def test_each_case_runs_on_each_model_under_the_name_given(server, measure):
    status, summary = measure("--agent", "clerk")
    assert (status, scores("t:small"), scores("big")) == (0, [1, 1, 0, 0], [1, 1, 1, 1])
    assert sorted(seen.model for seen in server.requests) == ["big"] * 4 + ["small"] * 4
    assert all(seen.system == "Be brief." and not seen.tools for seen in server.requests)
    assert sum(each["cost"] for row in outcomes() for each in row.values()) == pytest.approx(summary["usage"]["cost"])
    assert dispatch(["learn", "out.jsonl"]) == 0


def test_only_what_is_new_is_asked_for(server, measure):
    measure(models="t:small")
    write_cases(5)
    assert measure()[0] == 0
    assert len(server.requests) == 10
    write_cases(5, factor=0)
    assert measure()[1]["usage"]["input_tokens"] == 0
    assert scores("t:small") == [0, 0, 1, 1, 1]
    assert not Path("out.jsonl.partial").exists()
    measure("--agent", "clerk")
    assert len(server.requests) == 20


def test_one_budget_covers_models_and_judge_and_the_rest_follows_later(server, measure):
    status, summary = measure("--judge", "t:judge", "--max-tokens", "600")
    assert (status, summary["status"]) == (1, "budget_exhausted")
    assert 0 < server.billed_tokens <= 600
    assert measure("--judge", "t:judge")[0] == 0
    assert scores("big") == [0.25] * 4
    assert sum(seen.model != "judge" for seen in server.requests) == 8
    assert all(row["t:small"]["cost"] < 1e-4 for row in outcomes())


def test_an_outage_is_neither_a_zero_nor_another_models_answer(server, measure):
    server.script = lambda seen: Fail(503, headers={"retry-after": "999"}) if seen.model == "big" else doubles(seen)
    assert measure()[0] == 1
    assert not Path("out.jsonl").exists()
    server.script = doubles
    assert measure()[0] == 0
    assert scores("big") == [1] * 4
    assert {seen.model for seen in server.requests} == {"small", "big"}


def test_a_refused_key_stops_at_once(server, measure):
    server.script = Fail(401)
    status, summary = measure("--max-concurrency", "1")
    assert (status, summary["error"]["code"], len(server.requests)) == (1, "AUTHENTICATION_FAILED", 1)


@pytest.mark.parametrize("reply", [Say("It is 2", finish="cut-off"), Fail(400, "prompt is too long")])
def test_a_reply_that_a_run_could_not_use_scores_zero(server, measure, reply):
    server.script = reply
    status, summary = measure(models="big")
    assert (status, scores("big"), summary["models"][0]["unusable"]) == (0, [0] * 4, 4)


def test_a_judge_with_no_verdict_loses_no_reply(server, measure):
    server.script = lambda seen: "Looks fine." if seen.model == "judge" else doubles(seen)
    assert measure("--judge", "t:judge", models="big")[1]["error"]["code"] == "SCORER_FAILED"
    assert measure(models="big")[1]["usage"]["input_tokens"] == 0


def test_a_python_scorer_sees_the_reply_and_the_case(server, measure):
    Path("half_marks.py").write_text("async def score(reply, case):\n    return (case['expected'] in reply) / 2\n")
    assert measure("--scorer", "half_marks:score")[0] == 0
    assert scores("t:small") == [0.5, 0.5, 0, 0]


def test_a_price_added_later_needs_no_new_call(server, measure):
    config = Path("config.toml").read_text()
    Path("config.toml").write_text(config.replace('"t:big"', '"t:other"'))
    measure()
    assert outcomes()[0]["big"]["cost"] is None
    Path("config.toml").write_text(config)
    measure()
    assert (outcomes()[0]["big"]["cost"] > 0, len(server.requests)) == (True, 8)


@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
@pytest.mark.parametrize("stop", ["SIGINT", "SIGKILL"])
def test_a_stopped_process_loses_nothing(server, measure, stop):
    server.script = [doubles, doubles, doubles, Silence()]
    command = [sys.executable, "-m", "pointsman", *COMMAND, "--models", "t:small,big", "--max-concurrency", "1"]
    with subprocess.Popen(command) as process:
        while len(server.requests) < 4 and process.poll() is None:
            time.sleep(0.02)
        process.send_signal(getattr(signal, stop))
    assert process.returncode == (130 if stop == "SIGINT" else -9)
    server.script = doubles
    assert measure()[0] == 0
    assert (len(server.requests), scores("big")) == (9, [1] * 4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--out", "cases.csv"], "name a .jsonl file"),
        (["--out", "config.toml"], "cannot add to"),
        (["--scorer", "exakt"], 'did you mean "exact"'),
        (["--scorer", "judge"], "--judge"),
        (["--agent", "clark"], 'did you mean "clerk"'),
        (["--models", "t:unpriced", "--max-cost", "1"], "needs the price"),
    ],
)
def test_bad_input_is_refused_before_any_call(server, measure, options, message):
    status, summary = measure(*options)
    assert (status, server.requests) == (2, [])
    assert message in summary["error"]["message"]


def test_two_measurements_do_not_share_a_file(measure):
    with ResultsFile(Path("out.jsonl")).locked():
        assert "another measurement" in measure()[1]["error"]["message"]


def test_a_cases_file_cannot_name_code(measure):
    Path("cases.csv").write_text("prompt,scorer\nHi,os:system\n")
    assert "name a Python function with --scorer" in measure()[1]["error"]["message"]


@pytest.mark.parametrize(
    ("scorer", "expected", "right", "wrong"),
    [
        ("exact", "Paris", [" paris.", '**"Paris"**'], ["It is Paris"]),
        ("exact", "5", ["5."], [".5", "-5"]),
        ("contains", ["no", "never"], ["No, sorry.", "NEVER"], ["I know"]),
        ("contains", 4, ["It is 4.", "4kg", "2+2=4"], ["14", "4.5", "0.4", "-4", "4,000"]),
        ("contains", "don’t", ["I don't."], ["I do."]),
        ("contains", "北京", ["首都是北京。"], ["上海"]),
        ("pattern", r"^\d+ km$", ["12 km\n"], ["about 12 km"]),
        ("numeric", "1200.5", ["3 items cost $1,200.50."], ["1200.5 less 3", "none"]),
        ("numeric", -4, ["x = -4", "−4.0", "-$4"], ["pages 3-4"]),
    ],
)
def test_the_built_in_scorers(tmp_path, scorer, expected, right, wrong):
    (tmp_path / "cases.jsonl").write_text(json.dumps({"prompt": "?", "expected": expected, "scorer": scorer}))
    [case] = read_cases(tmp_path / "cases.jsonl")
    assert [reply for reply in right + wrong if case.scorer(reply, {})] == right
