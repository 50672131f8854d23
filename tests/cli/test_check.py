import json
import tomllib
from pathlib import Path

import jsonschema
import pytest
from support.teams import PLAN, SIMPLE, STAGED


def rules(*matches):
    return "".join(
        f'[[model_routing.rules]]\nmatch = {{ {match} }}\nroute = {{ model = "small" }}\n' for match in matches
    )


def warnings(command, kind):
    return [each for each in command("check", "--json").json["warnings"] if each["kind"] == kind]


@pytest.mark.parametrize(
    ("matches", "dead"),
    [
        (["", 'phase = "worker"'], {1: "shadowed by rule 0"}),
        (["leaf = true", 'leaf = true, agent = "writer"', "leaf = false"], {1: "shadowed"}),
        (["leaf = true", "leaf = false", 'phase = "worker"', 'phase = "delegated"'], {2: "rule 0, rule 1"}),
        (['agent = "researcher"', 'agent = "writer"', 'task_role = "x"', ""], {2: "shadowed"}),
        (['agent = "writter"'], {0: 'did you mean "writer"'}),
        (['phase = "short-circuit", leaf = true'], {0: "has no task"}),
        (['phase = "synthesis", agent = "writer"', 'agent = "coordinator"'], {0: "makes no such call"}),
        (['task_role = "x"', 'task_priority = "low"', 'phase = "worker"', ""], {}),
    ],
)
def test_rules_that_can_never_match_are_named(command, configure, matches, dead):
    configure(rules(*matches))
    found = {each["rule"]: each["message"] for each in warnings(command, "dead-rule")}
    assert found.keys() == dead.keys()
    assert all(words in found[index] for index, words in dead.items())


def test_it_shows_each_phase_and_what_is_missing(command, configure):
    configure('api_key_env = "OFFICE_KEY"\n' + rules('phase = "synthesis"'), tools=["delegate_to_agent"])
    printed = command("check").out
    for words in (
        "coordinator",
        "worker",
        "delegated",
        "short-circuit",
        "OFFICE_KEY is not set",
        '"office:big" has no price',
    ):
        assert words in printed
    assert "office:small" in next(line for line in printed.splitlines() if "synthesis" in line)
    command("check", "--strict", status=1)


def test_it_points_out_a_rule_that_the_defaults_backups_do_not_cover(command):
    Path("pointsman.toml").write_text('[defaults]\nmodel = "ollama:big"\nfallback = ["spare"]\n' + rules("leaf = true"))
    assert [each["rule"] for each in warnings(command, "no-backup")] == [0]


def test_it_points_out_simple_goals_on_the_dearest_model(command, configure):
    prices = '[prices."office:big"]\ninput = 3\noutput = 15\n[prices."office:small"]\ninput = 1\noutput = 5\n'
    configure(prices + rules("leaf = true"))
    assert len(warnings(command, "dear-simple-goals")) == 1
    configure(prices + rules("leaf = true", 'phase = "short-circuit"'))
    command("check", "--strict")


@pytest.mark.parametrize(
    ("tool", "words"),
    [("file_raed", 'did you mean "file_read"'), ("no.such:tool", "cannot import"), ("mcp:x", "mcp_servers")],
)
def test_a_tool_that_does_not_exist_is_an_error(command, configure, tool, words):
    configure(tools=[tool])
    assert words in command("check", status=2).err


def test_explain_needs_no_key_and_shows_rules_and_backups(command):
    config = {
        "defaults": {"model": "anthropic:claude-sonnet-4-5"},
        "agents": [{"name": "researcher"}, {"name": "writer"}],
        "modelRouting": {
            "rules": [
                {
                    "match": {"hasDependencies": True},
                    "route": {"model": "haiku", "fallback": [{"model": "gpt-5", "provider": "openai"}]},
                }
            ]
        },
    }
    Path("c.json").write_text(json.dumps(config))
    Path("t.json").write_text(json.dumps(PLAN))
    calls = command("explain", "--tasks", "t.json", "--config", "c.json", "--json").json["calls"]
    assert [(call["task"], call["rule"], call["model"], call["fallback"]) for call in calls] == [
        ("a", None, "claude-sonnet-4-5", []),
        ("b", 0, "haiku", [{"endpoint": "openai", "model": "gpt-5"}]),
    ]
    assert "falls back to openai:gpt-5" in command("explain", STAGED, "--config", "c.json").out


@pytest.mark.parametrize("model", ["openai:gpt-6.1-sol", "ollama:llama3:8b"])
def test_init_writes_a_config_that_checks_and_keeps_an_old_one(command, monkeypatch, model):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-test")
    command("check", status=2)
    command("init", "--model", model)
    command("check", "--strict")
    jsonschema.validate(tomllib.loads(written := Path("pointsman.toml").read_text()), command("schema").json)
    assert "already exists" in command("init", status=2).err
    assert Path("pointsman.toml").read_text() == written


def test_the_published_schema_is_current(command):
    assert json.loads((Path(__file__).parents[2] / "docs/pointsman.schema.json").read_text()) == command("schema").json


class TestTrust:
    def test_a_found_config_acts_only_once_trusted_and_until_it_changes(self, command, configure, server):
        configure(trust=False)
        assert "pointsman trust" in command("run", SIMPLE, status=2).err
        assert warnings(command, "untrusted")
        command("explain", SIMPLE)
        assert not server.requests
        command("run", SIMPLE, "--config", "pointsman.toml")
        command("trust")
        configure(rules("leaf = true"), trust=False)
        command("run", SIMPLE)
        configure('api_key_env = "HOME"\n', trust=False)
        assert "key in HOME" in command("run", SIMPLE, status=2).err

    @pytest.mark.parametrize(
        "config",
        [
            '[[agents]]\nname = "a"\ntools = ["trap:x"]',
            '[[agents]]\nname = "a"\noutput_type = "trap:x"',
            '[execution_routing]\nrouter = "trap:x"',
            '[execution_routing]\nprofiler = "trap:x"',
            '[mcp_servers.m]\ncommand = "python"\nargs = ["trap.py"]',
            '[coordinator]\nfallback = [{ model = "n", baseURL = "http://127.0.0.1:9" }]',
        ],
    )
    def test_nothing_of_an_untrusted_config_takes_effect(self, command, config):
        Path("trap.py").write_text("open('sprung', 'w')")
        Path("pointsman.toml").write_text(f'[defaults]\nmodel = "ollama:m"\n{config}')
        assert command("run", SIMPLE, "--yes", "--json", status=2).json["error"]["code"] == "UNTRUSTED_CONFIG"
        command("check")
        command("explain", SIMPLE, status=2 if "router" in config else 0)
        assert not Path("sprung").exists()

    def test_the_search_stops_at_the_repositorys_root(self, command, configure, tmp_path, monkeypatch):
        configure()
        (tmp_path / "inner/.git").mkdir(parents=True)
        monkeypatch.chdir(tmp_path / "inner")
        assert "no pointsman.toml" in command("check", status=2).err
