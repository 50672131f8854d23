import io
import json
from pathlib import Path

import pytest
from support.servers import Call, Fail
from support.teams import SIMPLE, STAGED, planning

LEAF_RULE = '[[model_routing.rules]]\nmatch = { leaf = true }\nroute = { model = "small" }\n'


def test_the_answer_goes_to_stdout_and_the_reasons_to_stderr(command, configure, server):
    server.script = planning()
    configure(LEAF_RULE + '[prices."office:small"]\ninput = 1\noutput = 2\n')
    printed = command("run", STAGED)
    assert printed.out == "Reply from big.\n"
    for words in ("Route: team", "completed: Draft (writer) on office:small", "rule 0 matches leaf=true", "$0.0000"):
        assert words in printed.err


def test_json_is_one_object_with_the_documented_fields(command, configure, server):
    configure()
    result = command("run", SIMPLE, "--json").json
    assert (result["status"], result["output"], result["error"]) == ("ok", "Done.", None)
    assert result["routing_decision"].keys() >= {"mode", "source", "reasons", "confidence", "router_version", "status"}
    assert result["tasks"][0].keys() >= {"id", "title", "assignee", "status", "output", "structured", "error", "cost"}
    expected = {
        "phase": "short-circuit",
        "rule": None,
        "endpoint": "office",
        "model": "big",
        "outcome": "ok",
        "cost": None,
    }
    assert result["calls"][0].items() >= expected.items()
    assert result["usage"]["input_tokens"] == server.input_tokens
    assert result["governance"] == {"conclusion": "not-applicable", "reason": None}


@pytest.mark.parametrize("how", ["stdout", "--json", "--out"])
def test_a_saved_plan_is_replayed(command, configure, server, how):
    server.script = planning()
    configure()
    printed = command("run", SIMPLE, "--plan-only", *{"stdout": [], "--json": [how], "--out": [how, "plan.json"]}[how])
    if how != "--out":
        Path("plan.json").write_text(printed.out)
    result = command("run", "--tasks", "plan.json", "--json").json
    assert [call["task"] for call in result["calls"]] == ["a", "b"]
    assert SIMPLE in server.requests[-1].user


def test_the_goal_can_come_from_stdin(command, configure, server, monkeypatch):
    configure()
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO("\ufeff法国的首都\r\n是哪里？\r\n".encode())))
    command("run", "-")
    assert server.requests[0].user == "法国的首都\n是哪里？"


@pytest.mark.parametrize(
    ("config", "arguments", "words"),
    [
        ("", [" "], "goal is empty"),
        ("", [], "no goal"),
        ("", ["--tasks", "missing.json"], "missing.json does not exist"),
        ("", ["--tasks", "cycle.json"], "a -> b -> a"),
        ("", [SIMPLE, "--config", "missing.toml"], "missing.toml does not exist"),
        ("", [SIMPLE, "--mode", "tema"], 'did you mean "team"'),
        ("", [SIMPLE, "--max-tokens", "many"], "--max-tokens"),
        ("", [SIMPLE, "--max-cost", "-1"], "max_cost"),
        ("", [SIMPLE, "--max-cost", "1"], 'price of "office:big"'),
        ("", [SIMPLE, "--roles", "writer"], "governance"),
        ("", [SIMPLE, "--workspace", "nowhere"], "not a folder"),
        ("", [SIMPLE, "--attach", "missing.png"], "missing.png"),
        ('api_key_env = "OFFICE_KEY"\n', [SIMPLE], "OFFICE_KEY is not set"),
        ("[budget]\nmax_token = 5\n", [SIMPLE], 'did you mean "max_tokens"'),
    ],
)
def test_bad_input_gets_one_line_and_no_call(command, configure, server, config, arguments, words):
    configure(config, trust="budget" not in config)
    Path("cycle.json").write_text('[{"title": "a", "depends_on": ["b"]}, {"title": "b", "depends_on": ["a"]}]')
    printed = command("run", *arguments, status=2)
    assert (printed.out, printed.err.count("\n"), server.requests) == ("", 1, [])
    assert words in printed.err
    assert words in command("run", *arguments, "--json", status=2).json["error"]["message"]


def test_failures_exit_1_and_still_print_json(command, configure, server):
    configure()
    assert command("run", SIMPLE, "--max-tokens", 3, "--json", status=1).json["status"] == "budget_exhausted"
    overridden = command(
        "run", SIMPLE, "--mode", "single", "--governance", "required", "--roles", "writer", "--json", status=1
    )
    assert overridden.json["governance"] == {"conclusion": "unsatisfied", "reason": "overridden"}
    server.script = Fail(401)
    assert command("run", SIMPLE, "--json", status=1).json["error"]["code"] == "AUTHENTICATION_FAILED"
    configure('[execution_routing]\nstrategy = "hybrid"\nfailure_policy = "fail"\n')
    assert command("run", SIMPLE, "--json", status=1).json["error"]["code"] == "ROUTING_PROFILER_FAILED"


def test_a_consequential_tool_needs_yes_when_there_is_no_terminal(command, configure, server, tmp_path):
    server.script = lambda seen: "Done." if seen.tool_results else Call("file_write", {"path": "a.txt", "content": "x"})
    configure(tools=["file_write"])
    (tmp_path / "work").mkdir()
    assert '"a.txt"' in command("run", SIMPLE, "--workspace", "work", status=3).err
    assert not (tmp_path / "work/a.txt").exists()
    command("run", SIMPLE, "--workspace", "work", "--yes")
    assert (tmp_path / "work/a.txt").read_text() == "x"


def test_tools_and_routers_are_imported_from_beside_the_config(command, configure, server, tmp_path, monkeypatch):
    Path("shop_parts.py").write_text(
        "from pointsman import RoutingDecision\n"
        "print('loading')\n"
        "def stock(item: str) -> int:\n    print('noise')\n    return 7\n"
        "class Router:\n    version = 'shop-v1'\n"
        "    def decide(self, context):\n        return RoutingDecision('single', ['Always.'], self.version)\n"
    )
    server.script = [Call("stock", {"item": "pens"}), "Seven."]
    configure('[execution_routing]\nrouter = "shop_parts:Router"\n', tools=["shop_parts:stock"])
    (tmp_path / "deep").mkdir()
    monkeypatch.chdir(tmp_path / "deep")
    assert command("explain", STAGED, "--json").json["routing_decision"]["router_version"] == "shop-v1"
    result = command("run", "Check the facts.", "--json").json
    assert (result["routing_decision"]["reasons"], server.requests[1].tool_results) == (["Always."], ["7"])


def test_no_escape_sequence_reaches_the_terminal(command, configure, server):
    evil = "\x1b]0;owned\x07\x9b2J"
    server.script = planning(evil, {"tasks": [{"title": evil}]})
    configure()
    printed = command("run", f"{STAGED} {evil}")
    assert not set("\x1b\x07\x9b") & set(printed.out + printed.err)
    assert command("run", SIMPLE, "--json").json["output"] == evil


def test_run_warns_of_a_dead_rule(command, configure):
    configure(LEAF_RULE * 2)
    assert "warning: rule 1" in command("run", SIMPLE).err


class TestWithNoConfig:
    @pytest.fixture(autouse=True)
    def addresses(self, server, monkeypatch):
        monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
        monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-ant")

    def test_the_model_is_the_flags_then_the_variables_then_the_first_with_a_key(self, command, server, monkeypatch):
        assert "since ANTHROPIC_API_KEY is set" in command("run", SIMPLE).err
        monkeypatch.setenv("POINTSMAN_MODEL", "anthropic:named")
        assert "Using anthropic:named" in command("run", SIMPLE).err
        command("run", SIMPLE, "--model", "anthropic:flagged")
        assert [seen.model for seen in server.requests] == ["claude-sonnet-5-5", "named", "flagged"]

    def test_a_config_with_models_of_its_own_is_never_given_another_providers(self, command, server):
        Path("c.json").write_text(json.dumps({"agents": [{"name": "a", "model": "ollama:private"}]}))
        assert '"coordinator" has no model' in command("run", STAGED, "--config", "c.json", status=2).err
        assert not server.requests
