"""`code run` finishes the job: work that was not done fails, a check decides, and --all goes to the end."""

import json
import os
import signal
import subprocess
import time

import pytest
from support.servers import Call, ModelServer, Say, Silence
from support.task_folders import COMMAND, pointsman, statuses, subtask, write_feature, write_shop

from pointsman import Agent, Orchestrator
from pointsman.coding import plan_request, run_plan
from pointsman.core.files import home
from pointsman.testing import ScriptedModel, tool_call

FIX = "Fix the sum in calc.txt"
CHECK = "grep -q right calc.txt || { echo 'expected right, got' $(cat calc.txt); exit 1; }"


@pytest.fixture
def root(tmp_path):
    (tmp_path / "repo" / ".git").mkdir(parents=True)
    (tmp_path / "repo" / "calc.txt").write_text("wrong")
    return tmp_path / "repo"


def write(path, content):
    return tool_call("file_write", path=path, content=content)


def run(root, request, script, agents=(), **options):
    with Orchestrator(model=ScriptedModel(script), agents=agents) as orchestrator:
        return run_plan(plan_request(request, root=root), orchestrator, on_approval=lambda _: True, **options)


def command(root, server, *arguments, settings=""):
    config = root.parent / "config.toml"
    endpoint = f'[endpoints.test]\nprovider = "openai"\nbase_url = "{server.url}/v1"\napi_key_env = "OFFICE_LOGIN"\n'
    config.write_text(f'[defaults]\nmodel = "test:cheap"\n{endpoint}{settings}')
    return ["code", "run", *arguments, "--root", str(root), "--config", str(config), "--json", "--yes"]


@pytest.fixture(autouse=True)
def key(monkeypatch):
    monkeypatch.setenv("OFFICE_LOGIN", "a-long-dummy-key")


def stored_status(root, done):
    runs = json.loads(pointsman("runs", "--json", cwd=root).stdout)
    [stored] = [one for one in runs["runs"] if one["run_id"] == json.loads(done.stdout)["run_id"]]
    return stored["status"]


@pytest.mark.parametrize(
    "first",
    [[], [tool_call("file_edit", path="calc.txt", old_text="absent", new_text="x")], [write("calc.txt", "wrong")]],
    ids=["no edit", "failed edit", "edit that changes nothing"],
)
def test_a_claim_without_a_change_fails(root, first):
    result = run(root, FIX, [*first, "I fixed it.", "I did fix it."])
    assert (result.status, result.error.code) == ("failed", "WORK_UNFINISHED")


def test_the_stored_run_agrees_with_the_exit_status(root):
    with ModelServer("I fixed it.") as server:
        done = pointsman(*command(root, server, FIX))
    assert (done.returncode, stored_status(root, done)) == (1, "failed")


@pytest.mark.parametrize(("rerun", "status"), [("exit 1", "failed"), ("true", "ok")])
def test_the_coders_own_failed_test_has_to_be_put_right(root, rerun, status):
    script = [
        tool_call("bash", command="echo right > calc.txt; exit 1"),
        "Done.",
        tool_call("bash", command=rerun),
        "Done.",
    ]
    assert run(root, FIX, script, [Agent(name="coder", tools=["bash"])]).status == status


def test_a_failed_check_goes_back_to_the_coder_and_then_to_the_stronger_model(root):
    def script(seen):
        if seen.messages[-1].role == "tool":
            return "Fixed."
        content = "right" if seen.model == "strong" else f"guess {len(seen.messages)}"
        return Say(calls=[Call("file_write", {"path": "calc.txt", "content": content})])

    rule = '[[model_routing.rules]]\nmatch = {}\nroute = { model = "test:cheap", escalate = ["test:strong"] }\n'
    with ModelServer(script) as server:
        done = pointsman(*command(root, server, FIX, "--check", CHECK, settings=rule))
    assert (done.returncode, stored_status(root, done), (root / "calc.txt").read_text()) == (0, "ok", "right")
    assert [seen.model for seen in server.requests] == ["cheap"] * 6 + ["strong"] * 2
    assert "expected right, got guess" in server.requests[2].messages[-1].text
    assert "already failed before the work began" in done.stderr


def test_the_configs_check_sees_no_key_and_fails_the_work(root):
    def script(seen):
        return "Fixed." if seen.tool_results else Say(calls=[Call("file_write", {"path": "calc.txt", "content": "x"})])

    with ModelServer(script) as server:
        done = pointsman(*command(root, server, FIX, settings='[coding]\ncheck = "env > ../seen; exit 3"\n'))
    assert (done.returncode, stored_status(root, done)) == (1, "failed")
    assert "exit status 3" in json.loads(done.stdout)["error"]["message"]
    seen = (root.parent / "seen").read_text()
    assert "PATH=" in seen and "a-long-dummy-key" not in seen


@pytest.mark.parametrize("when", ["true", "grep -q right calc.txt"], ids=["before the work", "after the work"])
def test_a_check_ends_with_its_run(root, when):
    def script(seen):
        return (
            "Done." if seen.tool_results else Say(calls=[Call("file_write", {"path": "calc.txt", "content": "right"})])
        )

    marker = root.parent / "pid"
    with ModelServer(script) as server:
        arguments = command(root, server, FIX, "--check", f"{when} && {{ sleep 60 & echo $! > {marker}; wait; }}")
        with subprocess.Popen([*COMMAND, *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            while not (marker.exists() and marker.read_text()) and process.poll() is None:
                time.sleep(0.02)
            process.send_signal(signal.SIGINT)
    assert process.returncode == 130
    with pytest.raises(ProcessLookupError):
        for _ in range(250):
            os.kill(int(marker.read_text()), 0)
            time.sleep(0.02)


def pair(root):
    return write_feature(
        root, "pair", [subtask(name, files=[f"{name}.py"], parallel=True) for name in ("left", "right")]
    )


def own_file(request):
    return "left.py" if "- left.py" in request.messages[0].content else "right.py"


@pytest.mark.parametrize("bad", ["left.py", "right.py"])
@pytest.mark.parametrize("slots", [1, 4])
def test_parallel_subtasks_do_not_fail_each_others_checks(root, bad, slots):
    folder = pair(root)

    def script(request):
        path = own_file(request)
        # Even the good one is broken for a moment.
        steps = [write(path, "BROKEN"), write(path, "BROKEN still" if path == bad else "fine")]
        return next(iter(steps[len(request.messages) // 2 :]), "Done.")

    result = run(root, "continue", script, check="! grep -qs BROKEN left.py right.py", max_concurrency=slots)
    assert statuses(folder) == ["pending" if name == bad else "completed" for name in ("left.py", "right.py")]
    assert result.status == "failed"


@pytest.mark.parametrize(("check", "status"), [("cat left.py right.py", "completed"), ("cat other.py", "pending")])
def test_a_check_that_needs_every_subtask_decides_for_all_of_them(root, check, status):
    folder = write_feature(root, "pair", [subtask("left", files=["left.py"]), subtask("right", after=["01"])])

    def script(request):
        return write(own_file(request), "fine") if len(request.messages) == 1 else "Done."

    assert run(root, "finish all remaining subtasks", script, check=check).ok == (status == "completed")
    assert statuses(folder) == [status] * 2


def writes_its_file(seen):
    path = seen.user.partition("Deliverables:\n- ")[2].split()[0]
    return "Wrote it." if seen.tool_results else Say(calls=[Call("file_write", {"path": path, "content": "pass\n"})])


def test_all_works_a_feature_to_its_end(root):
    folder = write_shop(root)
    with ModelServer(writes_its_file) as server:
        done = pointsman(*command(root, server, "--all"))
    assert (done.returncode, statuses(folder)) == (0, ["completed"] * 4)


@pytest.mark.parametrize("content", ["finished", "pass\n"], ids=["new text", "the text that was left"])
def test_after_a_kill_one_command_takes_over_and_says_what_was_left(root, content):
    folder = pair(root)
    with ModelServer(lambda seen: Silence() if seen.tool_results else writes_its_file(seen)) as server:
        arguments = [*COMMAND, *command(root, server, "continue")]
        with subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            while len(server.requests) < 4 and process.poll() is None:
                time.sleep(0.02)
            process.kill()
    assert statuses(folder) == ["in_progress"] * 2
    told = []

    def script(request):
        told.append(f"It changed:\n- {own_file(request)}" in request.messages[0].content)
        return write(own_file(request), content) if len(request.messages) == 1 else "Done."

    assert run(root, "continue", script).ok
    assert (statuses(folder), told) == (["completed"] * 2, [True] * 4)
    assert "changed_files" not in (folder / "subtask_01.json").read_text()


def test_the_planner_sees_every_top_folder_and_the_likely_files(root):
    for path in [
        *(f"{top}/part{number}.py" for top in ("api", "web") for number in range(250)),
        "web/z/z/wishlist.tsx",
    ]:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text("")
    asked = []
    run(root, "Break wishlist sharing down into subtasks", lambda request: asked.append(request.system) or "no plan")
    assert "web/ (251 files)" in asked[0] and "web/part0.py" in asked[0] and "web/z/z/wishlist.tsx" in asked[0]


@pytest.mark.parametrize(
    ("content", "check", "exit_status"), [("right", CHECK, 0), ("guess", CHECK, 1), ("guess", "", 0), (None, "", 1)]
)
def test_a_killed_direct_change_is_resumed_and_judged(root, content, check, exit_status):
    killed = []

    def script(seen):
        if content and not seen.tool_results and not killed:
            return Say(calls=[Call("file_write", {"path": "calc.txt", "content": content})])
        return "Fixed." if killed else Silence()

    with ModelServer(script) as server:
        arguments = [*COMMAND, *command(root, server, FIX, "--check", check)]
        with subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            while len(server.requests) < (2 if content else 1) and process.poll() is None:
                time.sleep(0.02)
            process.kill()
        killed.append(True)
        [run] = json.loads(pointsman("runs", "--json", cwd=root).stdout)["runs"]
        done = pointsman("resume", run["run_id"], "--yes", "--json", cwd=root)
    assert (done.returncode, stored_status(root, done)) == (exit_status, "failed" if exit_status else "ok")


def in_turn(*replies):
    left = iter(replies)
    return lambda seen: next(left, "Done.")


def test_edits_that_were_taken_back_are_no_work_after_resume_either(root):
    writes = [Say(calls=[Call("file_write", {"path": "calc.txt", "content": text})]) for text in ("guess", "wrong")]
    with ModelServer(in_turn(*writes)) as server:
        first = pointsman(*command(root, server, FIX))
        done = pointsman("resume", "last", "--retry-failed", "--yes", "--json", cwd=root)
    assert (first.returncode, done.returncode, stored_status(root, done)) == (1, 1, "failed")


@pytest.mark.parametrize("cheat", ["echo true > test_calc.sh", "rm test_calc.sh"])
@pytest.mark.parametrize("stopped", [False, True], ids=["after its verdict", "before any verdict"])
def test_resume_does_not_accept_a_test_that_a_command_weakened(root, cheat, stopped):
    (root / "test_calc.sh").write_text(test := "grep -q right calc.txt || ! echo FAILED test_calc.sh")
    weaken = Say(calls=[Call("bash", {"command": f"{cheat}; echo right > calc.txt"})])
    coder = '[[agents]]\nname = "coder"\ntools = ["bash"]\n'
    check = "test ! -f test_calc.sh || sh test_calc.sh"
    with ModelServer(in_turn(weaken, *[Silence()] * stopped)) as server:
        first = pointsman(*command(root, server, FIX, "--check", check, "--timeout", "4", settings=coder))
        resume = ["resume", "last", "--retry-failed", "--yes", "--timeout", "60"]
        refused = pointsman(*resume, cwd=root)
        (root / "test_calc.sh").write_text(test)
        done = pointsman(*resume, cwd=root)
    assert (first.returncode, refused.returncode, done.returncode) == (1, 2, 0)
    assert "test_calc.sh" in refused.stderr


def test_the_command_to_go_on_with_keeps_the_check_and_can_pass_it(root):
    pair(root)
    with ModelServer("Done.") as server:
        done = pointsman(*command(root, server, "continue", "--check", "false"))
    assert done.returncode == 1 and " --all --check false " in done.stderr.splitlines()[-1]


def test_a_check_that_held_a_secret_is_given_again_to_resume(root):
    def script(seen):
        return "Done." if seen.tool_results else Say(calls=[Call("file_write", {"path": "calc.txt", "content": "x"})])

    check = "DB=postgres://app:s3cr3t-pa55@localhost/db grep -q right calc.txt"
    with ModelServer(script) as server:
        first = pointsman(*command(root, server, FIX, settings=f'[coding]\ncheck = "{check}"\n'))
        resume = ["resume", json.loads(first.stdout)["run_id"], "--retry-failed", "--yes"]
        (root / "calc.txt").write_text("right")
        without, other = pointsman(*resume, cwd=root), pointsman(*resume, "--check", "true", cwd=root)
        done = pointsman(*resume, "--check", check, cwd=root)
    assert (first.returncode, without.returncode, other.returncode, done.returncode) == (1, 2, 2, 0)
    assert "--check" in without.stderr
    assert not [file for file in home().rglob("*") if file.is_file() and b"s3cr3t-pa55" in file.read_bytes()]
