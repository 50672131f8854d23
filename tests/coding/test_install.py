import json
import os
import shlex
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest

from pointsman.cli.app import dispatch

HOOK_FILES = {"claude": ".claude/settings.json", "codex": ".codex/hooks.json"}
PLUGIN = ".config/opencode/plugins/pointsman.js"
LARGE_CHANGE = "Add rate limiting to api/a.py, api/b.py, api/c.py, api/d.py and api/e.py"
THEIR_HOOK = {"type": "command", "command": "notify 'pointsman is great'"}
THEIR_TOML = '# Mine\nmodel = "x"  # the best\n\n[mcp_servers.docs]\ncommand = "docs"\n'


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for name in ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "XDG_CONFIG_HOME", "OPENCODE_CONFIG_DIR"):
        monkeypatch.delenv(name, raising=False)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    monkeypatch.setenv("POINTSMAN_HOME", str(tmp_path / "data"))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "home"


def install(*arguments):
    return dispatch(["code", "install", *arguments])


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes((text if isinstance(text, str) else json.dumps(text, indent=4) + "\n").encode())
    return path


def snapshot(home):
    return {path: path.read_bytes() for path in home.rglob("*") if path.is_file()}


def hooks_in(path):
    return [hook for group in json.loads(path.read_bytes())["hooks"]["UserPromptSubmit"] for hook in group["hooks"]]


@pytest.mark.parametrize("host", ["claude", "codex", "opencode"])
@pytest.mark.parametrize("has_settings", [False, True])
def test_installing_twice_is_installing_once_and_undo_restores_every_byte(home, host, has_settings):
    if has_settings:
        for name in HOOK_FILES.values():
            write(home / name, {"model": "x", "hooks": {"UserPromptSubmit": [{"hooks": [THEIR_HOOK]}], "Stop": []}})
        write(home / ".claude.json", '{\r\n\t"history": "é \\ud83d"\r\n}')
        write(home / ".codex/config.toml", THEIR_TOML)
    before = snapshot(home)
    assert install(host, "--dry-run") == install(host, "--undo") == 0
    assert snapshot(home) == before
    assert install(host) == 0
    once = snapshot(home)
    assert once != before
    assert install(host) == 0
    assert snapshot(home) == once
    assert install(host, "--undo") == 0
    assert snapshot(home) == before


@pytest.mark.parametrize("host", HOOK_FILES)
def test_the_installed_hook_runs_with_no_path(home, tmp_path, host):
    install(host)
    (hook,) = hooks_in(home / HOOK_FILES[host])
    command = shlex.split(hook["command"])
    assert Path(command[0]).is_absolute()
    event = {"session_id": "s", "cwd": str(tmp_path), "hook_event_name": "UserPromptSubmit", "prompt": LARGE_CHANGE}
    printed = subprocess.check_output(command, input=json.dumps(event), text=True, env=os.environ | {"PATH": ""})
    assert "delegate_taskmanager" in printed


def test_a_moved_installation_is_updated_and_the_user_s_changes_stay(home):
    old = {"type": "command", "command": "'/old place/pointsman' code hook --host codex", "timeout": 3}
    hooks = write(home / ".codex/hooks.json", {"hooks": {"UserPromptSubmit": [{"hooks": [THEIR_HOOK, old]}]}})
    ours = (
        '\n[mcp_servers.pointsman]\ncommand = "/old/pointsman"\nargs = [\n  "mcp",\n  "--root=x",\n]\nenabled = false\n'
    )
    later = '\n# About my profile\n[profiles.fast]\nmodel = "y"\n'
    config = write(home / ".codex/config.toml", THEIR_TOML + ours + '\n[mcp_servers.pointsman.env]\nA = "1"\n' + later)
    install("codex")
    theirs, hook = hooks_in(hooks)
    server = tomllib.loads(config.read_text())["mcp_servers"]["pointsman"]
    assert (theirs, hook["timeout"]) == (THEIR_HOOK, 3)
    assert shlex.split(hook["command"])[0] == server.pop("command") == shutil.which(shlex.split(hook["command"])[0])
    assert server == {"args": ["mcp", "--root=x"], "enabled": False, "env": {"A": "1"}}
    install("codex", "--undo")
    assert hooks_in(hooks) == [THEIR_HOOK]
    assert config.read_text() == THEIR_TOML + later


@pytest.mark.parametrize("command", ["uv run pointsman code hook", "pointsman code hook | tee $HOME/log"])
def test_entries_that_the_user_wrote_are_neither_doubled_nor_removed(home, command):
    write(home / ".claude/settings.json", {"hooks": {"UserPromptSubmit": [{"hooks": [{"command": command}]}]}})
    write(home / ".claude.json", {"mcpServers": {"pointsman": {"command": "uv", "args": ["run", "pointsman", "mcp"]}}})
    before = snapshot(home)
    for flags in ([], ["--undo"]):
        assert install("claude", *flags) == 0
        assert snapshot(home) == before


@pytest.mark.parametrize(
    ("host", "name", "text"),
    [
        ("claude", ".claude/settings.json", '{"a": 1, // a comment\n}'),
        ("claude", ".claude/settings.json", '{"hooks": []}'),
        ("claude", ".claude.json", "[]"),
        ("codex", ".codex/config.toml", "model = "),
        ("codex", ".codex/config.toml", 'mcp_servers = { docs = { command = "docs" } }\n'),
        ("opencode", PLUGIN, "export const Mine = 1\n"),
    ],
)
def test_a_file_that_cannot_be_edited_safely_is_named_and_nothing_changes(home, capsys, host, name, text):
    path = write(home / name, text)
    assert install(host) == 2
    assert str(path) in capsys.readouterr().err
    assert snapshot(home) == {path: text.encode()}


def test_a_misspelt_host_gets_the_right_name(capsys):
    assert install("cladue") == 2
    assert 'did you mean "claude"' in capsys.readouterr().err


def test_the_host_s_own_folder_variable_is_followed(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("CODEX_HOME", str(tmp_path / "elsewhere"))
    install("codex", "--no-mcp", "--json")
    path = tmp_path / "elsewhere/hooks.json"
    assert json.loads(capsys.readouterr().out)["files"] == [{"path": str(path), "holds": "hook", "changed": True}]
    assert list(snapshot(tmp_path)) == [path]


@pytest.mark.skipif(os.name != "posix", reason="needs links and modes")
def test_a_linked_settings_file_stays_linked_and_a_new_one_is_private(home, tmp_path):
    real = write(tmp_path / "dotfiles/settings.json", "\ufeff{}")
    (home / ".claude").mkdir(parents=True)
    (home / ".claude/settings.json").symlink_to(real)
    install("claude")
    assert len(hooks_in(real)) == 1
    assert (home / ".claude.json").stat().st_mode & 0o777 == 0o600
    install("claude", "--undo")
    assert json.loads((home / ".claude/settings.json").read_text()) == {}


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node.js")
def test_the_opencode_plugin_serves_both_plugin_interfaces(home, tmp_path):
    install("opencode")
    shutil.copy(home / PLUGIN, tmp_path / "plugin.mjs")
    script = """
        import plugin from "./plugin.mjs";
        const [text, directory] = [process.argv[2], process.cwd()];
        const get = async ({ path }) => ({ data: { parentID: path.id === "child" ? "one" : undefined } });
        const hooks = await plugin.server({ directory, client: { session: { get } } });
        const said = { config: { mcp: { docs: {} } }, prompt: { text }, servers: [] };
        await hooks.config(said.config);
        for (const [sessionID, typed] of [["one", text], ["child", text], ["chat", "thanks!"]]) {
          said[sessionID] = [{ id: "prt_1", type: "text", text: typed }];
          await hooks["chat.message"]({ sessionID }, { message: { id: "m" }, parts: said[sessionID] });
        }
        said.planning = [{ id: "prt_1", type: "text", text }];
        await hooks["chat.message"]({ sessionID: "p" }, { message: { id: "m", agent: "plan" }, parts: said.planning });
        await plugin.setup({
          location: { directory },
          session: { hook: (name, run) => run({ sessionID: "two", prompt: said.prompt }) },
          mcp: { transform: (run) => run({ get() {}, set: (name) => said.servers.push(name) }) },
        });
        console.log(JSON.stringify(said));
    """
    said = json.loads(subprocess.check_output(["node", write(tmp_path / "host.mjs", script), LARGE_CHANGE]))
    advice = said["one"][1]["text"]
    assert "delegate_taskmanager" in advice
    assert said["prompt"]["text"] == f"{LARGE_CHANGE}\n\n{advice}"
    assert "of the plan" in said["planning"][1]["text"] and "of the plan" not in advice
    assert len(said["child"]) == len(said["chat"]) == 1
    assert (sorted(said["config"]["mcp"]), said["servers"]) == (["docs", "pointsman"], ["pointsman"])
