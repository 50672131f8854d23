"""Undoing a failed subtask takes back its coder's edits, and never anybody else's work."""

import os
import sys
import threading
import time

import pytest
from support.task_folders import statuses, subtask, write_feature

from pointsman import Agent, Orchestrator
from pointsman.coding import plan_request, run_plan
from pointsman.core.files import home
from pointsman.testing import ScriptedModel, tool_call

MINE = "the user's uncommitted work\n"


@pytest.fixture
def root(tmp_path):
    (tmp_path / ".git").mkdir()
    (tmp_path / "left.py").write_text(MINE)
    return tmp_path


def write(path, content):
    return tool_call("file_write", path=path, content=content)


def run(root, steps, files=("left.py",), **options):
    """The first subtask takes `steps`, of which a function is the user acting meanwhile, and then gives up."""
    subtasks = [subtask("left", files=list(files), parallel=True), subtask("right", files=["right.py"], parallel=True)]
    folder, left = write_feature(root, "pair", subtasks), iter(steps)

    def script(request):
        if "- right.py" in request.messages[0].content:
            return write("right.py", "fine") if len(request.messages) == 1 else "Done."
        while callable(step := next(left, "BLOCKED: no way")):
            step()
        return step

    coder = Agent(name="coder", tools=["file_write", "file_edit", "bash"])
    options = {"check": "true", "on_approval": lambda _: True, "max_concurrency": 1, "timeout": 10, **options}
    with Orchestrator(model=ScriptedModel(script), agents=[coder]) as orchestrator:
        return run_plan(plan_request("continue", root=root), orchestrator, **options), statuses(folder)


def copies():
    return [path.read_text() for path in home().glob("undone/*/after/*.py")]


def test_uncommitted_work_comes_back_and_the_user_is_told_where_the_edit_went(root, caplog):
    (root / "left.py").chmod(0o755)
    _, ended = run(root, [write("left.py", "BROKEN"), write("new.py", "BROKEN too")])
    assert ((root / "left.py").read_text(), (root / "new.py").exists()) == (MINE, False)
    assert (root / "left.py").stat().st_mode & 0o777 == 0o755
    assert (ended, sorted(copies())) == (["pending", "completed"], ["BROKEN", "BROKEN too"])
    assert str(home() / "undone") in caplog.text


@pytest.mark.parametrize("name", ["left.py", "new.py"])
@pytest.mark.parametrize("edits_again", [False, True])
def test_a_file_that_the_user_saved_meanwhile_is_left_alone(root, name, edits_again):
    again = [tool_call("file_edit", path=name, old_text="BROKEN", new_text="WORSE")] * edits_again
    run(root, [write(name, "BROKEN"), lambda: (root / name).write_text("BROKEN\nsaved meanwhile"), *again])
    assert "saved meanwhile" in (root / name).read_text()


@pytest.mark.parametrize("name", ["left.py", "new.py"])
def test_a_deliverable_that_only_the_user_wrote_is_left_alone(root, name):
    run(root, [tool_call("bash", command="true"), lambda: (root / name).write_text("saved meanwhile")], [name])
    assert (root / name).read_text() == "saved meanwhile"


def test_what_a_command_wrote_is_kept_as_a_copy(root):
    run(root, [tool_call("bash", command="echo whose is this > left.py")])
    assert ((root / "left.py").read_text(), copies()) == (MINE, ["whose is this\n"])


def test_a_file_with_two_names_is_put_back_once(root):
    (root / "link.py").symlink_to("left.py")
    run(root, [write("left.py", "BROKEN"), tool_call("bash", command="echo more >> link.py")], ["link.py"])
    assert ((root / "left.py").read_text(), (root / "link.py").is_symlink()) == (MINE, True)


def test_nothing_is_undone_where_no_copy_can_be_kept(root):
    home().mkdir(parents=True, exist_ok=True)
    (home() / "undone").write_text("")
    run(root, [write("left.py", "BROKEN")])
    assert (root / "left.py").read_text() == "BROKEN"


def test_a_coder_that_waits_for_approval_does_not_hold_up_the_run(root):
    result, ended = run(root, [write("left.py", "new")], on_approval=lambda _: None, max_concurrency=2)
    assert (result.status, ended) == ("awaiting_approval", ["pending"] * 2)


@pytest.mark.parametrize("command", ["true", "grep -c . left.py", "cat left.py > /dev/null", "echo ruff format"])
def test_a_save_during_a_command_that_does_not_write_the_file_is_left_alone(root, command, caplog):
    def save(event):
        if event.type == "tool_started" and event.tool == "bash":
            threading.Thread(target=save_once_it_runs).start()

    def save_once_it_runs():
        with open(root.parent / f"{root.name}.pipe", "w"):
            (root / "left.py").write_text("saved meanwhile")

    os.mkfifo(root.parent / f"{root.name}.pipe")
    waits = tool_call("bash", command=f"{command}; cat ../{root.name}.pipe")
    run(root, [write("left.py", "BROKEN"), waits], on_event=save)
    assert (root / "left.py").read_text() == "saved meanwhile"
    assert "Not undone" in caplog.text


@pytest.mark.parametrize(
    "command",
    [
        "sed -i 's/user/a;b|c/' left.py && true",
        "cd . && rm -f *.py",
        "cat > left.py <<'EOF'\nBROKEN\nEOF",
        "echo BROKEN | tee -a ./left.py",
        f"""{sys.executable} -c "open('left.py', 'w').write('BROKEN')" """,
    ],
)
def test_what_a_command_says_it_writes_is_undone(root, command):
    run(root, [tool_call("bash", command=command)])
    assert (root / "left.py").read_text() == MINE
    assert [path.read_text() for path in home().glob("undone/*/before/left.py")] == [MINE]


def test_old_copies_are_cleared_and_recent_ones_kept(root):
    for name, days, size in [("today", 0.5, 1), ("week", 7, 1), ("huge", 8, 300 << 20), ("old", 31, 1)]:
        (folder := home() / "undone" / name).mkdir(parents=True)
        with open(folder / "file", "wb") as file:
            file.truncate(size)
        os.utime(folder, (time.time() - days * 86400,) * 2)
    run(root, [write("left.py", "BROKEN")])
    assert sorted(path.name.partition("-")[0] for path in (home() / "undone").iterdir()) == ["pair", "today", "week"]
