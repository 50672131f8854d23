"""`pointsman wrap`, with small programs in place of the coding agents."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support.gateways import recorded_runs, request_body
from support.servers import Say

from pointsman.core.errors import ConfigError
from pointsman.gateway.access import Secret
from pointsman.gateway.programs import launch_through

WRAP = [sys.executable, "-m", "pointsman", "wrap"]
# Sends each request that its argument lists, and prints the statuses.
PROGRAM = """
import json, os, sys, urllib.error, urllib.parse, urllib.request
for path, headers, body in json.loads(sys.argv[1]):
    url = urllib.parse.urljoin(os.environ["ANTHROPIC_BASE_URL"] + "/", path)
    headers = {"authorization": "Bearer my-login", "x-corp": "my-badge", "user-agent": "claude-cli/2", **headers}
    try:
        print(urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers)).status)
    except urllib.error.HTTPError as error:
        print(error.status)
sys.exit(7)
"""
BODY = request_body("messages", "claude-opus-5-5")
MAIN, SUBAGENT = ("v1/messages", {}, BODY), ("v1/messages", {"x-claude-code-agent-id": "a"}, BODY)


@pytest.fixture
def wrap(server, tmp_path):
    def run(options, *requests, **variables):
        env = os.environ | {"ANTHROPIC_BASE_URL": server.url, **variables}
        command = [*WRAP, *options, "--", sys.executable, "-c", PROGRAM, json.dumps(requests)]
        return subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True)

    return run


def test_a_cheap_model_keeps_the_programs_address_and_credential_and_the_saving_is_told(wrap, server):
    server.script = Say("Done.", usage=(10_000, 100), cached=5_000)
    done = wrap(["--cheap", "claude-haiku-5-5", "--label", "team=web"], MAIN, SUBAGENT, ANTHROPIC_API_KEY="unused-key")
    assert (done.returncode, done.stdout.split()) == (7, ["200", "200"])
    assert [(seen.model, seen.key) for seen in server.requests] == [
        ("claude-opus-5-5", "my-login"),
        ("claude-haiku-5-5", "my-login"),
    ]
    assert all(
        words in done.stderr for words in ("delegated", "anthropic:claude-haiku-5-5", "50% of the input", "saved $")
    )
    [run] = recorded_runs()
    assert run[0].labels == {"team": "web"}


def test_with_no_rule_it_says_what_one_would_save_and_other_requests_go_on(wrap, server):
    done = wrap([], SUBAGENT, ("v1/files", {}, {}), ("/v1/messages", {}, BODY), ("/wrong/1/v1/messages", {}, BODY))
    assert done.stdout.split() == ["200", "404", "401", "401"] and len(server.requests) == 1
    assert "--cheap claude-haiku-5-5 would have saved $" in done.stderr and "1 request to /files" in done.stderr


@pytest.mark.parametrize("provider", ["anthropic", "openai"])
def test_the_programs_credential_goes_nowhere_else(wrap, backup, tmp_path, provider):
    (tmp_path / "own.toml").write_text(f'[endpoints.other]\nprovider = "{provider}"\nbase_url = "{backup.url}/v1"\n')
    done = wrap(["--config", "own.toml", "--cheap", "other:small"], SUBAGENT)
    assert done.stdout.split() == ["200"] and "my-" not in str(backup.requests[0].headers)


def test_a_request_that_the_cheap_model_cannot_take_goes_where_the_main_loop_does(wrap, server, backup):
    search = (*SUBAGENT[:2], BODY | {"tools": [{"type": "web_search_20250305", "name": "s", "input_schema": {}}]})
    done = wrap(["--cheap", "openai:gpt-6-luna"], search, OPENAI_BASE_URL=backup.url, OPENAI_API_KEY="other-key")
    assert done.stdout.split() == ["200"] and server.requests[0].model == "claude-opus-5-5" and not backup.requests


def test_the_cap_holds_for_the_whole_session_whatever_its_labels(wrap, server):
    server.script = Say("word " * 400)
    done = wrap(["--max-cost", "0.03"], *[("v1/messages", {"x-pointsman-labels": f"n={n}"}, BODY) for n in range(6)])
    assert done.stdout.split()[0] == "200" and done.stdout.split()[-1] == "402" and "refused" in done.stderr
    assert sum(event.call.cost for run in recorded_runs() for event in run if event.type == "call_finished") <= 0.03


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        (["--", "no-such-program"], 127, "no program"),
        (["--cheap", "groq:m", "--", "true"], 2, "GROQ_API_KEY"),
        (["--cheap", "antropic:claude-haiku-5-5", "--", "true"], 2, 'did you mean "anthropic"'),
        (["--", "true"], 0, "No model call came through"),
    ],
)
def test_what_is_wrong_is_said(tmp_path, words, status, cause):
    done = subprocess.run([*WRAP, *words], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == status and cause in done.stderr


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 5), (signal.SIGTERM, 143)])
def test_signals_and_stdin_are_the_programs(tmp_path, number, status):
    program = "import signal, time; signal.signal(2, lambda *_: exit(5)); print(input(), flush=True); time.sleep(60)"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [*WRAP, sys.executable, "-c", program], cwd=tmp_path, start_new_session=True, **pipes
    ) as process:
        print("typed", file=process.stdin, flush=True)
        assert process.stdout.readline() == "typed\n"
        process.send_signal(number)
        assert process.wait(30) == status


@pytest.fixture
def launch(tmp_path, monkeypatch):
    for variable in ("CLAUDE_CONFIG_DIR", "CODEX_HOME"):
        monkeypatch.setenv(variable, str(tmp_path))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "private").mkdir()
    return lambda *command: launch_through(Secret({}), list(command), tmp_path / "private")


def test_claude_codes_settings_give_its_address_and_are_overridden(launch, tmp_path):
    (tmp_path / "settings.json").write_text('\ufeff{"env": {"ANTHROPIC_BASE_URL": "https://proxy.example/"}}')
    found = launch("claude", "--settings", '{"model": "opus"}', "-p", "Hi")
    assert [upstream.url for upstream in found.access.upstreams] == ["https://proxy.example"]
    settings = json.loads(Path(found.command[2]).read_text())
    assert settings["model"] == "opus" and found.access.value in settings["env"]["ANTHROPIC_BASE_URL"]
    assert found.command[3:] == ["-p", "Hi"] and found.access.value not in str(found.command)


def test_a_setting_that_would_bypass_the_gateway_is_refused(launch, tmp_path):
    (tmp_path / "settings.json").write_text('{"env": {"CLAUDE_CODE_USE_BEDROCK": "1"}}')
    with pytest.raises(ConfigError, match="CLAUDE_CODE_USE_BEDROCK"):
        launch("claude")


def test_codexs_own_options_give_its_address_and_the_secret_stays_off_the_command_line(launch, tmp_path):
    providers = (f'[model_providers.{name}]\nbase_url = "https://{name}.example/v1"\n' for name in "ab")
    (tmp_path / "config.toml").write_text('model_provider = "a"\n' + "".join(providers))
    found = launch("codex", "exec", "-c", "model_provider=b", "Hi")
    assert [upstream.url for upstream in found.access.upstreams] == ["https://b.example/v1"]
    assert found.command[-2:] == ["exec", "Hi"] and found.access.value not in str(found.command)
