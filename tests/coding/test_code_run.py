import json
import os
import re
import signal
import subprocess
import time
from contextlib import suppress

import pytest
from support.servers import Call, Fail, ModelServer, Say, Silence
from support.task_folders import COMMAND, pointsman, snapshot, statuses, subtask, write_feature, write_shop

from pointsman import Orchestrator
from pointsman.coding import plan_request, run_plan
from pointsman.coding.tasks import changes, views
from pointsman.testing import ScriptedModel, tool_call

FEATURE = "Build gift cards with a ledger, code generation, redemption and an admin report"


def planned(name, files, after=()):
    description = f"Write the {name}.\nFiles: {files}\nDone when: it imports"
    return {
        "id": name,
        "title": name.title(),
        "description": description,
        "assignee": "coder",
        "depends_on": list(after),
    }


PLAN = {
    "tasks": [
        planned("report", "cards/report.py", ["codes", "redeem"]),
        planned("ledger", "cards/ledger.py"),
        planned("codes", "cards/codes.py, cards/shared.py", ["ledger"]),
        planned("redeem", "cards/redeem.py, cards/shared.py", ["ledger"]),
    ]
}


def deliverables(prompt):
    return re.findall(r"^- (\S+\.py)$", prompt.partition("Deliverables:")[2].partition("\n\n")[0], re.MULTILINE)


def team(seen):
    """Plans when asked for a plan, and otherwise writes what the subtask names."""
    if not seen.tools:
        return PLAN
    if seen.tool_results:
        return "Wrote it."
    return Say(
        calls=[Call("file_write", {"path": path, "content": "pass\n"}) for path in deliverables(seen.user)], delay=0.1
    )


@pytest.fixture
def root(tmp_path):
    (tmp_path / "repo" / ".git").mkdir(parents=True)
    return tmp_path / "repo"


def arguments(root, server, request):
    config = root.parent / "config.toml"
    config.write_text(
        f'[defaults]\nmodel = "test:worker"\n[endpoints.test]\nprovider = "openai"\nbase_url = "{server.url}/v1"\n'
        '[[model_routing.rules]]\nmatch = { phase = "coordinator" }\nroute = { model = "test:planner" }\n'
    )
    return ["code", "run", request, "--root", str(root), "--config", str(config), "--json"]


def run_scripted(root, request, script, approve=True, **options):
    with Orchestrator(model=ScriptedModel(script)) as orchestrator:
        return run_plan(plan_request(request, root=root), orchestrator, on_approval=lambda _: approve, **options)


def test_a_request_becomes_finished_subtasks(root):
    (root / "AGENTS.md").write_text("Indent with four spaces.")
    with ModelServer(team) as server:
        done = pointsman(*arguments(root, server, FEATURE), "--yes")
    assert done.returncode == 0, done.stderr
    (folder,) = (path for path in (root / ".tmp/tasks").iterdir() if path.is_dir())
    assert statuses(folder) == ["completed"] * 4
    assert views.validate(root=root) == {"valid": True, "errors": [], "warnings": []}
    assert len(list((root / "cards").iterdir())) == 5
    assert server.peak == 1, "the two subtasks that share a file must not run together"
    assert [seen.model for seen in server.requests] == ["planner"] + ["worker"] * 8
    assert all("Indent with four spaces." in seen.system for seen in server.requests)
    result = json.loads(done.stdout)
    assert result["usage"]["input_tokens"] == server.input_tokens
    assert "4 of 4 subtasks completed" in done.stderr


def test_a_batch_runs_in_parallel_and_is_marked_while_it_runs(root):
    folder, seen_running = write_shop(root), []

    def script(seen):
        seen_running.append(statuses(folder))
        return team(seen)

    with ModelServer(script) as server:
        assert pointsman(*arguments(root, server, "continue"), "--yes").returncode == 0
    assert server.peak == 2
    assert seen_running[0] == ["completed", "in_progress", "in_progress", "pending"]
    assert statuses(folder) == ["completed", "completed", "completed", "pending"]


@pytest.mark.parametrize(("text", "flags", "status"), [("continue", [], 3), ("make it better", ["--yes"], 2)])
def test_nothing_happens_without_approval_or_with_an_unclear_request(root, text, flags, status):
    write_shop(root)
    before = snapshot(root)
    with ModelServer(team) as server:
        done = pointsman(*arguments(root, server, text), *flags)
    assert (done.returncode, server.requests, snapshot(root)) == (status, [], before)
    assert json.loads(done.stdout)["status"] in ("awaiting_approval", "failed")


def test_a_terminal_asks_what_is_meant_then_for_approval(root):
    folder = write_shop(root)
    keyboard, terminal = os.openpty()
    os.write(keyboard, b"subtask 02\ny\ny\n")
    with ModelServer(team) as server:
        command = [*COMMAND, *arguments(root, server, "Do subtask 04")]
        with subprocess.Popen(command, stdin=terminal, stderr=terminal, stdout=subprocess.DEVNULL) as process:
            os.close(terminal)
            shown = b""
            with suppress(OSError):
                while chunk := os.read(keyboard, 4096):
                    shown += chunk
    os.close(keyboard)
    assert re.search(r"(?s)waits for 02, 03.*Proposed Plan.*Proceed\?.*Allow it\?", shown.decode())
    assert (process.returncode, statuses(folder)) == (0, ["completed", "completed", "pending", "pending"])


def test_a_failure_returns_only_that_subtask_to_pending(root):
    folder = write_shop(root)
    with ModelServer(lambda seen: Fail(400, "no") if "Redeem" in seen.user else team(seen)) as server:
        done = pointsman(*arguments(root, server, "continue"), "--yes")
    assert (done.returncode, statuses(folder)) == (1, ["completed", "completed", "pending", "pending"])
    assert f"pointsman code run 'continue gift-cards' --root {root}" in done.stderr


def test_ctrl_c_leaves_nothing_running_and_a_live_run_keeps_its_subtasks(root):
    folder = write_shop(root)
    with ModelServer(Silence()) as server:
        command = [*arguments(root, server, "continue"), "--yes"]
        with subprocess.Popen([*COMMAND, *command], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as first:
            while len(server.requests) < 2 and first.poll() is None:
                time.sleep(0.02)
            second = pointsman(*command)
            during = statuses(folder)
            first.send_signal(signal.SIGINT)
    assert (second.returncode, "another process" in second.stderr, len(server.requests)) == (1, True, 2)
    assert during == ["completed", "in_progress", "in_progress", "pending"]
    assert (first.returncode, statuses(folder)) == (130, ["completed", "pending", "pending", "pending"])


def test_a_direct_change_takes_one_coder_and_no_task_folder(root):
    (root / "README.md").write_text("Helo")
    script = [tool_call("file_write", path="README.md", content="Hello"), "Fixed."]
    result = run_scripted(root, "Fix the typo in README.md", script)
    assert (result.output, (root / "README.md").read_text(), (root / ".tmp").exists()) == ("Fixed.", "Hello", False)
    assert {call.phase for call in result.calls} == {"short-circuit"}


def test_a_subtask_left_in_progress_is_taken_over(root):
    folder = write_feature(root, "tax", [subtask("Rates", "in_progress", files=["tax.py"]), subtask("Docs")])
    assert run_scripted(root, "resume", [tool_call("file_write", path="tax.py", content=""), "Added rates."]).ok
    assert statuses(folder) == ["completed", "pending"]
    assert json.loads((folder / "subtask_01.json").read_text())["completion_summary"] == "Added rates."


@pytest.mark.parametrize(
    ("writes", "reply", "approve"),
    [
        (False, "All done!", True),
        (False, "ALREADY DONE: yes", True),
        (True, "BLOCKED: no rates", True),
        (True, "Done.", False),
    ],
)
def test_a_coders_word_alone_does_not_complete_a_subtask(root, writes, reply, approve):
    folder = write_feature(root, "tax", [subtask("Rates", files=["tax.py"])])

    def script(request):
        return tool_call("file_write", path="tax.py", content="") if writes and len(request.messages) == 1 else reply

    assert run_scripted(root, "continue", script, approve).status == "failed"
    assert statuses(folder) == ["pending"]


def test_a_coder_cannot_write_the_file_of_a_subtask_beside_it(root):
    folder = write_shop(root)

    def script(request):
        first = len(request.messages) == 1
        return tool_call("file_write", path="cards/codes.py", content=request.messages[0].content) if first else "Done."

    run_scripted(root, "continue", script)
    assert "Generate codes" in (root / "cards/codes.py").read_text()
    assert statuses(folder) == ["completed", "completed", "pending", "pending"]


def test_a_subtask_claimed_while_the_user_decides_is_left_alone(root):
    folder = write_feature(root, "tax", [subtask("Rates", files=["tax.py"])])
    model = ScriptedModel([])
    plan = plan_request("continue", root=root)
    changes.start("tax", 1, root=root, agent="someone")
    with Orchestrator(model=model) as orchestrator, pytest.raises(changes.ClaimError, match="someone"):
        run_plan(plan, orchestrator)
    assert (model.requests, statuses(folder)) == ([], ["in_progress"])


def test_the_planner_and_the_coders_share_one_budget(root):
    def costly(seen):
        return Say(json.dumps(PLAN), usage=(5000, 800)) if not seen.tools else team(seen)

    with ModelServer(costly) as server:
        done = pointsman(*arguments(root, server, FEATURE), "--yes", "--max-tokens", "6000")
    assert (json.loads(done.stdout)["status"], len(server.requests)) == ("budget_exhausted", 1)
    assert views.status(root=root)["features"][0]["pending"] == 4


@pytest.mark.parametrize("text", ["continue", "Do subtask 02 yourself", FEATURE])
def test_a_stopped_run_of_subtasks_does_not_advise_resume(root, text):
    write_shop(root)
    with ModelServer(team) as server:
        done = pointsman(*arguments(root, server, text), "--yes", "--max-tokens", "20")
    assert done.returncode == 1 and "pointsman report" in done.stderr
    assert not re.search(r"\bresume\b", done.stderr)


def test_a_closed_terminal_leaves_nothing_running(root):
    folder = write_shop(root)
    with ModelServer(Silence()) as server:
        command = [*COMMAND, *arguments(root, server, "continue"), "--yes"]
        before = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # The tests themselves may run under nohup.
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            signal.signal(signal.SIGHUP, before)
            while len(server.requests) < 2 and process.poll() is None:
                time.sleep(0.02)
            process.send_signal(signal.SIGHUP)
    assert (len(server.requests), statuses(folder)) == (2, ["completed", "pending", "pending", "pending"])


def test_a_direct_change_fails_if_its_coder_gives_up(root):
    assert run_scripted(root, "Fix the typo in README.md", ["BLOCKED: no such file"]).error.code == "WORK_UNFINISHED"


def write(path):
    return tool_call("file_write", path=path, content="new")


LOOK = tool_call("file_read", path="lib/old.py")


@pytest.mark.parametrize(
    ("deliverables", "script", "summary"),
    [
        (["lib/old.py"], [LOOK, "It is right.", "Nothing to add."], "(no file was seen to change) Nothing to add."),
        (["new.py", "lib/old.py"], [write("new.py"), "Added."], "Added."),
        (["Updated old.py with rates", "README section", "/api/rates"], [write("lib/old.py"), "Done."], "Done."),
        (
            ["guess.py"],
            [write("new.py"), "Done.", "It fits better here."],
            "(not written: guess.py) It fits better here.",
        ),
        (["guess.py"], [LOOK, "ALREADY DONE: in old.py"], "(not written: guess.py) ALREADY DONE: in old.py"),
        (["A short report"], ["All good.", "All good."], None),
        (["lib/old.py"], [LOOK, "I fixed it.", "I did."], None),
        (["new.py"], [write("new.py"), "Added, but 1 test still fails.", "Done."], None),
        (["new.py"], [write("new.py"), "Fixed the 2 failing tests."], "Fixed the 2 failing tests."),
        (["new.py"], [write("new.py"), "Blocked users are refused."], "Blocked users are refused."),
        (["new.py"], [write("new.py"), write(".tmp/tasks/tax/subtask_01.json"), "Added."], "Added."),
        (["new.py"], ["I will write it.", write("new.py"), "Added."], "Added."),
        (["new.py"], [LOOK, "Done.", "Done."], None),
        (["lib/old.py"], ["Done.", "Done."], None),
        (["new.py"], [write("new.py"), "I tried.\n**Blocked**: no rates", "Done."], None),
        (["A rates table"], ["I cannot complete this without rates.", "OK."], None),
    ],
)
def test_what_the_coder_did_decides_whether_a_subtask_is_finished(root, deliverables, script, summary):
    folder = write_feature(root, "tax", [subtask("Rates", files=deliverables)])
    (root / "lib").mkdir()
    (root / "lib/old.py").write_text("old")
    (root / "README.md").write_text("Shop")
    result = run_scripted(root, "continue", script)
    assert len(result.calls) == len(script)
    assert (result.ok, statuses(folder)) == ((True, ["completed"]) if summary else (False, ["pending"]))
    assert json.loads((folder / "subtask_01.json").read_text()).get("completion_summary") == summary


def looks_and_agrees(request):
    return tool_call("glob", pattern="*") if len(request.messages) == 1 else "ALREADY DONE: yes"


def run_planned(root, tasks, **options):
    def script(request):
        return looks_and_agrees(request) if request.tools else json.dumps({"tasks": tasks})

    result = run_scripted(root, FEATURE, script, **options)
    return result, [json.loads(path.read_text()) for path in sorted(root.glob(".tmp/tasks/*/subtask_*.json"))]


@pytest.mark.parametrize(
    "links", [[("a", []), ("a", [])], [("a", ["b"]), ("b", ["a"])], [("a", ["a"]), ("b", ["the ledger"])]]
)
def test_a_plan_with_unusable_ids_is_done_in_the_order_written(root, links):
    tasks = [{"id": name, "title": f"Step {at}", "depends_on": after} for at, (name, after) in enumerate(links)]
    result, written = run_planned(root, tasks)
    assert result.ok
    assert [(one["title"], one["depends_on"], one["status"]) for one in written] == [
        ("Step 0", [], "completed"),
        ("Step 1", ["01"], "completed"),
    ]


@pytest.mark.parametrize(
    ("description", "files"),
    [
        ("Like old.py.\n**Files:** a.py, b.py\n**Done when:** it works", ["a.py", "b.py"]),
        ("Like old.py.\nfiles:\n- `a.py` (new)\n- b.py", ["a.py", "b.py"]),
        ("Like old.py. Files: __init__.py, *.md", ["__init__.py"]),
        ("Check it.\nFiles: N/A", []),
        ("Write a.py.", ["a.py"]),
    ],
)
def test_a_planners_files_are_read_however_it_writes_them(root, description, files):
    _, (written,) = run_planned(root, [{"title": "One", "description": description}])
    assert [path for path in written["deliverables"] if "*" not in path] == files


def test_model_rules_see_the_planners_role_and_priority(root):
    rules = [
        {
            "match": {"task_role": "tests", "task_priority": "high"},
            "route": {"model": ScriptedModel(looks_and_agrees)},
        }
    ]
    result, _ = run_planned(root, [{"title": "One", "role": "tests", "priority": "high"}], model_routing=rules)
    assert [call.rule for call in result.calls] == [None, 0, 0]
