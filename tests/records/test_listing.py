import json
import time
from contextlib import closing
from pathlib import Path

import pytest
from support.recorded import answered, large_run, record, started, whole_run

from pointsman.core import events as ev
from pointsman.core.tasks import ErrorInfo


def listed(command, *options):
    return [run["run_id"] for run in json.loads(command("runs", "--json", *options).out)["runs"]]


def test_runs_lists_this_workspace_newest_first(store, command):
    assert (command("runs").out, listed(command)) == ("", [])
    record(store, whole_run("other"))
    assert "--all" in command("runs").err
    record(store, whole_run("done", workspace=Path.cwd(), text="Line one\nline two \x1b[2J[bold]"))
    record(store, [started("killed", workspace=Path.cwd()), *answered()])
    assert [line.split() for line in command("runs").out.splitlines()] == [
        ["RUN", "STATUS", "MODE", "CALLS", "COST", "GOAL"],
        ["killed", "interrupted", "-", "1", "$0.2500", "Say", "hello"],
        ["done", "ok", "team", "1", "$0.2500", "Line", "one", "line", "two", r"\x1b[2J[bold]"],
    ]
    assert listed(command, "--all") == ["killed", "done", "other"]
    assert listed(command, "--workspace", "/project") == ["other"]
    assert listed(command, "-n", "1") == ["killed"]
    assert "older runs" in command("runs", "-n", "1").err


def test_columns_line_up_around_wide_characters(store, command):
    for run_id in ("注文一", "order"):
        record(store, whole_run(run_id, workspace=Path.cwd()))
    assert [line.partition("team")[0] for line in command("runs").out.splitlines()[1:]] == [
        "order   ok      ",
        "注文一  ok      ",
    ]


def test_show_json_is_the_result(store, command):
    record(store, whole_run("done", workspace=Path.cwd(), text="\udc80"))
    assert json.loads(command("show", "last", "--json").out) == store.result("done").to_dict()
    assert json.loads(command("show", "nope", "--json", status=2).out)["error"]["code"] == "INVALID_INPUT"


def test_show_tells_a_run_in_plain_text(store, command):
    record(store, whole_run("done", text="Hi \x1b[2J"))
    printed = command("show", "done").out
    assert "\x1b" not in printed
    assert "Route: team (deterministic-v1)" in printed
    assert printed.endswith("\n\nHi \\x1b[2J\n")


def test_show_offers_to_resume_only_a_run_whose_process_has_gone(store, command):
    failed = ev.TaskFinished(task="t77", status="failed", error=ErrorInfo("BAD_REQUEST", "it was refused"))
    record(store, [*large_run(100, "r")[:-1], failed])
    with closing(store.reopen("r")):
        assert "resume" not in command("show", "r").out
    printed = command("show", "r").out
    for part in ("Interrupted: 101 calls", "pointsman resume r", "it was refused", "and 60 more"):
        assert part in printed


def test_prune(store, command):
    for name, days, workspace in [("other", 90, "/project"), ("old", 40, "."), ("recent", 2, "."), ("new", 0, ".")]:
        at = time.time() - days * 86_400
        record(store, [started(name, workspace=Path(workspace).absolute(), at=at), ev.RunFinished(status="ok", at=at)])
    assert "Would delete 2 runs" in command("prune", "--older-than", "24 Hours", "--dry-run").out
    assert command("prune", "--older-than", "30d").out == "Deleted 1 run of this workspace.\n"
    assert listed(command, "--all") == ["new", "recent", "other"]
    assert json.loads(command("prune", "--keep", "1", "--all", "--json").out)["deleted"] == ["recent", "other"]
    with closing(store.reopen("new")):
        assert "in progress" in command("prune", "new", status=2).err
    command("prune", "last")
    assert listed(command, "--all") == []


@pytest.mark.parametrize(
    "options", [[], ["--all"], ["r", "nope"], ["r", "--keep", "0"], ["--older-than", "3m"], ["--keep", "-1"]]
)
def test_an_unclear_prune_deletes_nothing(store, command, options):
    record(store, whole_run("r", workspace=Path.cwd()))
    assert command("prune", *options, status=2).err.count("\n") == 1
    assert listed(command) == ["r"]


def test_show_gives_tool_calls_with_their_errors_and_times(store, command):
    where = {"agent": "writer", "task": None}
    events = [started("r", at=100.0, labels={"customer": "acme"})]
    for n in range(50):
        outcome = {"output": "Error: no such order", "is_error": True} if n == 47 else {"output": "fine"}
        events += [
            ev.ToolStarted(key=str(n), tool="look", arguments={"n": n}, consequential=False, at=100.0 + n, **where),
            ev.ToolFinished(key=str(n), tool="look", at=100.25 + n, **where, **outcome),
        ]
    record(store, events)
    printed = " ".join(command("show", "r").out.split())
    for part in ("Labels: customer=acme", '+1.0 s writer look ok 250 ms {"n": 1}', "and 10 more"):
        assert part in printed
    assert "+47.0 s writer look error 250 ms no such order" in printed


def test_a_run_is_listed_in_the_workspace_that_it_moved_to(store, command):
    record(store, [started("r"), ev.RunResumed(workspace=str(Path.cwd()))])
    assert (listed(command), listed(command, "--workspace", "/project")) == (["r"], [])
    assert f"Workspace: {Path.cwd()}" in command("show", "last").out


def test_any_id_is_safe_in_a_file_name_and_a_printed_command(store, command):
    ids = ["../a b; c", "../a b& c"]
    for run_id in ids:
        record(store, [started(run_id)])
    paths = {Path(command("report", run_id).out.strip()) for run_id in ids}
    assert len(paths) == 2
    assert paths == set(Path.cwd().iterdir())
    assert "pointsman resume '../a b; c'" in command("show", ids[0]).out
