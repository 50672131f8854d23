"""The real coding agents under `pointsman wrap`, each with an empty environment, a home of its own and a dummy key."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.gateways import recorded_calls
from support.protocols import Responses
from support.servers import Call, Raw, Say, closed_url

QUIET = {
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    **dict.fromkeys(("DISABLE_AUTOUPDATER", "DISABLE_TELEMETRY", "DISABLE_ERROR_REPORTING"), "1"),
    **{
        f"OPENCODE_DISABLE_{name}": "1"
        for name in ("MODELS_FETCH", "AUTOUPDATE", "LSP_DOWNLOAD", "DEFAULT_PLUGINS", "SHARE")
    },
}
CODEX = """check_for_update_on_startup = false
web_search = "disabled"
analytics.enabled = false
feedback.enabled = false
features = { plugins = false, apps = false }
"""
PROMPT, ERRAND, ECHO = "Please begin.", "Go and look around.", "echo $((6 * 7))apples"


@pytest.fixture
def wrap(tmp_path):
    home, folder = tmp_path / "home", tmp_path / "project"
    for each in (home / ".claude", home / ".codex", folder):
        each.mkdir(parents=True)

    def run(*words, files=None, **variables):
        for name, text in (files or {}).items():
            (tmp_path / name).write_text(text if isinstance(text, str) else json.dumps(text))
        env = {"PATH": os.pathsep.join((os.environ["CODING_AGENTS"], os.environ["PATH"])), "HOME": str(home), **QUIET}
        env |= {"POINTSMAN_HOME": os.environ["POINTSMAN_HOME"], "HTTPS_PROXY": closed_url(), **variables}
        command = [Path(sys.executable), "-m", "pointsman", "wrap", *words]
        return subprocess.run(
            command, env=env, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=150
        )

    return run


def session(shell, subagent, *then):
    """A tool call, a subagent, any further calls, and the answer."""

    def script(seen):
        if PROMPT not in seen.text or not seen.tools:
            return "Found it."
        steps = [shell, subagent, *then]
        step = steps[len(seen.tool_results)] if len(seen.tool_results) < len(steps) else "All done."
        return step(seen) if callable(step) else step

    return script


def check(done, server, agent, big, small):
    assert done.returncode == 0 and "All done." in done.stdout, done.stderr
    assert any("42apples" in result for seen in server.requests for result in seen.tool_results)
    routed = {(call.agent, call.phase, call.model) for call in recorded_calls() if call.phase != "background"}
    assert routed == {(agent, "direct", big), (agent, "delegated", small)}
    assert "delegated" in done.stderr and "saved" in done.stderr.lower()


@pytest.mark.parametrize("translated", [False, True])
def test_claude_code(wrap, server, backup, translated):
    agent = {"description": "Look", "prompt": ERRAND, "subagent_type": "Explore", "run_in_background": False}
    server.script = session(Call("Bash", {"command": ECHO}), Call("Agent", agent))
    files = {"home/.claude/settings.json": {"env": {"ANTHROPIC_BASE_URL": server.url}}}
    cheap = "openai:gpt-6-luna" if translated else "claude-haiku-5-5"
    command = ["claude", "-p", PROMPT, "--model", "claude-opus-5-5", "--allowedTools", "Bash"]
    keys = {"ANTHROPIC_AUTH_TOKEN": "dummy-login", "OPENAI_API_KEY": "dummy-other", "OPENAI_BASE_URL": backup.url}
    done = wrap("--cheap", cheap, "--", *command, files=files, ANTHROPIC_BASE_URL=closed_url(), **keys)
    check(done, server, "claude-code", "claude-opus-5-5", cheap.removeprefix("openai:"))
    assert {seen.key for seen in server.requests} == {"dummy-login"}
    assert {seen.key for seen in backup.requests} == ({"dummy-other"} if translated else set())


def codex_call(name, arguments):
    """A call in a namespace, which the loopback server's own replies cannot hold."""
    item = {
        "type": "function_call",
        "call_id": name,
        "namespace": "multi_agent_v1",
        "name": name,
        "arguments": json.dumps(arguments),
    }
    response = {"id": "r", "output": [item], "usage": {"input_tokens": 900, "output_tokens": 9, "total_tokens": 909}}
    events = [{"type": "response.output_item.done", "item": item}, {"type": "response.completed", "response": response}]
    return Raw([f"data: {json.dumps(event)}\n\n".encode() for event in events])


def codex_config(server, own_provider):
    provider = f'model_provider = "mock"\n[model_providers.mock]\nname = "mock"\nbase_url = "{server.url}/v1"\n'
    provider += 'env_key = "CODEX_API_KEY"\n'
    return {"home/.codex/config.toml": CODEX + (provider if own_provider else f'openai_base_url = "{server.url}/v1"')}


@pytest.mark.parametrize("way", ["own provider", "built-in provider", "translated"])
def test_codex(wrap, server, way, monkeypatch):
    def without_namespaces(protocol, seen, body, read=Responses.read):
        read(protocol, seen, body | {"tools": [tool for tool in body["tools"] if tool["type"] == "function"]})

    def with_total(protocol, seen, answer, whole=Responses.whole):
        body = whole(protocol, seen, answer)
        return body | {"usage": body["usage"] | {"total_tokens": answer.input_tokens + answer.output_tokens}}

    monkeypatch.setattr(Responses, "read", without_namespaces)
    monkeypatch.setattr(Responses, "whole", with_total)
    call = (lambda name, arguments: Call(f"multi_agent_v1__{name}", arguments)) if way == "translated" else codex_call

    def wait(seen):
        return call("wait_agent", {"targets": [json.loads(seen.tool_results[-1])["agent_id"]]})

    server.script = session(Call("exec_command", {"cmd": ECHO}), call("spawn_agent", {"message": ERRAND}), wait)
    files, words = codex_config(server, way == "own provider"), ["--cheap", "gpt-4o-mini"]
    if way == "translated":
        rule = '[[model_routing.rules]]\nmatch = {}\nroute = { model = "up:gpt-4o" }\n'
        files["rules.toml"] = f'[endpoints.up]\nprovider = "anthropic"\nbase_url = "{server.url}/other"\n{rule}'
        words = ["--cheap", "up:gpt-4o-mini", "--config", "../rules.toml"]
    command = ["codex", "exec", "--skip-git-repo-check", "-s", "danger-full-access", "-c", "model=gpt-4o", PROMPT]
    check(wrap(*words, "--", *command, files=files, CODEX_API_KEY="dummy"), server, "codex", "gpt-4o", "gpt-4o-mini")
    assert {seen.key for seen in server.requests} == {None if way == "translated" else "dummy"}


def opencode_config(server, package):
    provider = {"npm": package, "options": {"baseURL": f"{server.url}/v1", "apiKey": "dummy"}, "models": {"gpt-4o": {}}}
    config = {
        "autoupdate": False,
        "model": "mock/gpt-4o",
        "enabled_providers": ["mock"],
        "provider": {"mock": provider},
    }
    return {"project/opencode.json": config}


@pytest.mark.parametrize("package", ["@ai-sdk/openai-compatible", "@ai-sdk/anthropic"])
def test_opencode(wrap, server, package):
    task = {"description": "Look", "prompt": ERRAND, "subagent_type": "explore"}
    server.script = session(Call("bash", {"command": ECHO, "description": "Count"}), Call("task", task))
    done = wrap("--cheap", "gpt-4o-mini", "--", "opencode", "run", PROMPT, files=opencode_config(server, package))
    check(done, server, "opencode", "gpt-4o", "gpt-4o-mini")
    assert ("background", "gpt-4o-mini") in {(call.phase, call.model) for call in recorded_calls()}


def test_claude_codes_compaction_is_recognised(wrap, server):
    server.script = Say("All done.")
    variables = {"ANTHROPIC_BASE_URL": server.url, "ANTHROPIC_API_KEY": "dummy"}
    wrap("--", "claude", "-p", PROMPT, **variables)
    wrap("--", "claude", "-p", "--continue", "/compact", **variables)
    first, *later = (call.phase for call in recorded_calls())
    assert (first, set(later)) == ("direct", {"compaction"})


@pytest.mark.parametrize("program", ["claude", "codex", "opencode"])
def test_a_spent_cap_is_not_retried(wrap, server, program):
    command = {
        "claude": ["-p", PROMPT, "--model", "claude-opus-5-5"],
        "codex": ["exec", "--skip-git-repo-check", "-m", "gpt-4o", PROMPT],
        "opencode": ["run", "--title", "None", PROMPT],
    }[program]
    files = codex_config(server, True) | opencode_config(server, "@ai-sdk/openai-compatible")
    variables = {"ANTHROPIC_BASE_URL": server.url, "ANTHROPIC_API_KEY": "dummy", "CODEX_API_KEY": "dummy"}
    done = wrap("--max-cost", "0.0001", "--", program, *command, files=files, **variables)
    assert "1 call was refused" in done.stderr and "Pointsman: " in done.stdout + done.stderr and not server.requests
