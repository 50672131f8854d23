import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.long_chats import FILLER, limited, summaries
from support.servers import Call
from support.teams import STAGED

from pointsman import Agent, Orchestrator

WRITE = Call("file_write", {"path": "note.txt", "content": "Hello."})


def piped(*arguments, **stdin):
    return subprocess.run([sys.executable, "-m", "pointsman", *arguments], capture_output=True, **stdin)


def test_piped_text_goes_with_the_goal_and_does_not_route_it(configure, server):
    configure()
    done = piped("run", "Summarise this", input=f"\ufeff{STAGED}\r\n```\r\nAnd more.".encode())
    [seen] = server.requests
    assert done.returncode == 0 and seen.user == f"Summarise this\n\n````\n{STAGED}\n```\nAnd more.\n````"


def test_a_silent_pipe_is_given_up_on(configure, server):
    configure()
    reading, writing = os.pipe()
    done = piped("run", "Say hello", stdin=reading)
    os.close(reading), os.close(writing)
    assert (done.returncode, server.requests[0].user) == (0, "Say hello") and b"Nothing came on stdin" in done.stderr


def test_a_text_file_is_attached_and_other_encodings_are_named(command, configure, server):
    configure()
    Path("notes.csv").write_bytes(b"\xef\xbb\xbfa;b\r\n1;2\r\n")
    command("run", "Add these up", "--attach", "notes.csv")
    assert server.requests[0].user == "Add these up\n\nnotes.csv:\n```\na;b\n1;2\n```"
    for encoding in ("latin-1", "utf-16"):
        Path("old.txt").write_bytes("Grüße".encode(encoding))
        assert "not UTF-8" in command("run", "Read it", "--attach", "old.txt", status=2).err


def test_a_follow_up_keeps_the_conversation_the_agent_the_model_and_the_labels(command, configure, server):
    configure('[[model_routing.rules]]\nmatch = { labels = { plan = "free" }, model = "own" }\nroute = "small"\n')
    server.script = ["Lima.", "Ten million.", "The Rimac."]
    command("run", "Capital of Peru?", "--agent", "writer", "--model", "office:own", "--label", "plan=free")
    command("run", "Its population?", "--continue", "last")
    assert command("run", STAGED, "--continue", "last").out == "The Rimac.\n"
    assert {(seen.model, seen.system) for seen in server.requests} == {("small", server.requests[0].system)}
    said = [message["content"] for message in server.requests[-1].body["messages"][1:]]
    assert said == ["Capital of Peru?", "Lima.", "Its population?", "Ten million.", STAGED]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--agent", "writter"], 'did you mean "writer"'),
        (["--label", "acme"], "NAME=VALUE"),
        (["--continue", "x"], "run"),
    ],
)
def test_bad_options_are_named(command, configure, arguments, cause):
    configure()
    assert cause in command("run", "Hello", *arguments, status=2).err


def test_a_run_goes_on_in_the_workspace_that_is_named(command, configure, server, tmp_path):
    configure(tools=["file_write"])
    server.script = [WRITE, Call("file_write", {"path": "second.txt", "content": "Hello."}), "Done."]
    for name in ("old", "new"):
        Path(name).mkdir()
    run_id = command("run", "Write", "--agent", "researcher", "--workspace", "old", "--json", status=3).json["run_id"]
    command("approve", run_id, "--workspace", "new", status=3)
    command("approve", run_id)
    assert (sorted(os.listdir("new")), os.listdir("old")) == (["note.txt", "second.txt"], [])


def test_a_run_whose_folder_has_moved_is_resumed_there(command, configure, server, tmp_path, monkeypatch):
    (old := tmp_path / "old").mkdir()
    monkeypatch.chdir(old)
    Path("moved_tools.py").write_text('def count() -> int:\n    """Counts."""\n    return 3\n')
    configure('headers = { x-team = "a" }\n', tools=["file_write", "moved_tools:count"])
    server.script = [WRITE, "Done."]
    started = piped("run", "Write", "--agent", "researcher", "--config", "pointsman.toml", input=b"")
    run_id = command("runs", "--json").json["runs"][0]["run_id"]
    monkeypatch.chdir(new := old.rename(tmp_path / "new"))
    assert started.returncode == 3 and "--workspace" in command("approve", run_id, status=2).err
    assert piped("approve", run_id, "--workspace", ".").returncode == 0
    assert (new / "note.txt").read_text() == "Hello."


def test_a_denial_tells_the_model_why(command, configure, server):
    configure(tools=["file_write"])
    server.script = [WRITE, "Understood."]
    command("run", "Write", "--agent", "researcher", status=3)
    command("deny", "last", "--reason", "Use the wiki.")
    assert "Use the wiki." in server.requests[-1].tool_results[0]


def test_help_lists_the_version_and_completion(command):
    assert {"--version", "--install-completion"} <= set(command("--help").out.split())
    assert command("--version").out.startswith("pointsman 0.")


def test_a_follow_up_reuses_the_summary(command, configure, server):
    configure()
    server.script = limited("Noted.", 2_000)
    command("run", f"fact0 {FILLER}", "--agent", "writer")
    for turn in range(1, 8):
        command("run", f"fact{turn} {FILLER}", "--continue", "last")
    assert summaries(server)
    followed = command("run", "And?", "--continue", "last", "--json").json
    assert [call["outcome"] for call in followed["calls"]] == ["ok"] and "fact0" in server.requests[-1].text


@pytest.mark.parametrize("trust", [True, False])
def test_a_tool_that_has_left_the_config_is_not_run(command, configure, server, trust):
    configure(tools=["file_write"])
    server.script = [WRITE, "Understood."]
    command("run", "Write", "--agent", "researcher", status=3)
    Path("added_tools.py").write_text("def count() -> int:\n    return 3\n")
    configure(tools=["added_tools:count"], trust=trust)
    assert "no longer has the tool" in command("approve", "last", status=2).err
    assert "team-changed" in command("deny", "last", "--json").json["flags"]
    assert not Path("note.txt").exists() and bool(server.requests[-1].tools) == trust


def test_a_team_made_in_code_keeps_its_tools_beside_a_config_file(command, configure, server):
    configure()
    server.script = [WRITE, "Done."]
    with Orchestrator.from_file(store=True) as orchestrator:
        orchestrator.run_agent_sync(Agent(name="writer", tools=["file_write"]), "Write")
    command("approve", "last")
    assert Path("note.txt").exists()
