"""A bug fix under a check: what the coder starts with, when it has finished, and what does not count as a fix."""

import json

import pytest

from pointsman import Agent, Orchestrator
from pointsman.coding import plan_request, run_plan
from pointsman.coding.tasks import changes
from pointsman.core.errors import InputError
from pointsman.core.files import home
from pointsman.core.messages import Message, Reply
from pointsman.testing import ScriptedModel, tool_call

FIX = "Fix the sum in calc.py"
CODE = "def add(a, b):\n    return a - b\n"
TEST = "from calc import add\n\nassert add(2, 0) == 2\nassert add(2, 2) == 4\n"
CHECK = "PYTHONPATH=. python3 -S tests/test_calc.py"


@pytest.fixture
def root(tmp_path):
    (tmp_path / ".git").mkdir()
    (tmp_path / "tests").mkdir()
    (tmp_path / "calc.py").write_text(CODE)
    (tmp_path / "tests/test_calc.py").write_text(TEST)
    return tmp_path


def edit(path, old, new):
    return tool_call("file_edit", path=path, old_text=old, new_text=new)


RIGHT = edit("calc.py", "a - b", "a + b")
CUT_OFF = Reply(Message("assistant", "Let me"), "cut-off")
READ = tool_call("file_read", path="calc.py")


def run(root, steps, request=FIX, check=CHECK, tools=("file_read", "file_edit", "file_write", "bash"), **options):
    """The result and the requests. After `steps` the coder says that it is done."""
    left, requests = iter(steps), []

    def script(request):
        requests.append(request)
        return next(left, "Done.")

    with Orchestrator(model=ScriptedModel(script), agents=[Agent(name="coder", tools=tools)]) as orchestrator:
        plan = plan_request(request, root=root)
        return run_plan(plan, orchestrator, check=check, on_approval=lambda _: True, **options), requests


def test_the_coder_starts_with_the_failure_and_the_code_but_no_secret(root, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "a-long-dummy-key")
    (root / "calc.py").write_text(f"TOKEN = 'a-long-dummy-key'\n{CODE}")
    (root / ".env").write_text("PIN=31415926")
    result, requests = run(root, [RIGHT], "Fix the sum in calc.py, see .env")
    prompt = requests[0].system
    assert result.ok and "AssertionError" in prompt and CODE in prompt
    assert "a-long-dummy-key" not in prompt and "31415926" not in prompt


def test_of_a_long_file_only_the_named_definition_is_quoted(root):
    filler = "".join(f"def other_{n}():\n    return {n}\n\n\n" for n in range(300))
    (root / "calc.py").write_text(filler + CODE + filler)
    prompt = run(root, [RIGHT])[1][0].system
    assert CODE in prompt and "other_" not in prompt


def test_plain_words_quote_nothing_beside_a_definition_that_is_named_outright(root):
    filler = "".join(f"def other_{n}():\n    return {n}\n\n\n" for n in range(300))
    (root / "calc.py").write_text(f"def total():\n    pass\n{filler}def add_up(a, b):\n    return a - b\n")
    prompt = run(root, [RIGHT], "Fix the total from add_up() in calc.py", check="true")[1][0].system
    assert "def add_up" in prompt and "def total" not in prompt


def test_a_coder_that_may_not_read_is_shown_no_file(root):
    assert "a - b" not in run(root, [RIGHT], tools=["file_edit"])[1][0].system


@pytest.mark.parametrize(
    ("then", "turns", "code"),
    [([READ] * 2, 3, "TURN_LIMIT"), ([READ] * 7, 20, "REPEATED_CALL"), ([""] * 9, 20, "REPLY_EMPTY")],
)
@pytest.mark.parametrize("case", ["fixed", "wrong", "passed before"])
def test_a_coder_that_never_sums_up_is_judged_by_a_check_that_failed_before(root, then, turns, code, case):
    first = edit("calc.py", "a - b", "a * b") if case == "wrong" else RIGHT
    result, _ = run(root, [first, *then], check="true" if case == "passed before" else CHECK, max_turns=turns)
    assert (result.error and result.error.code) == (None if case == "fixed" else code)


@pytest.mark.parametrize("lost", [[""] * 3, [CUT_OFF]], ids=["empty at each attempt", "cut off"])
@pytest.mark.parametrize("sign", "-+", ids=["failed before", "passed before"])
@pytest.mark.parametrize("subtask", [False, True])
def test_a_coder_whose_reply_is_lost_is_shown_the_failure_and_tries_again(root, lost, sign, subtask):
    (root / "calc.py").write_text(CODE.replace("-", sign))
    request = feature(root, "calc.py") if subtask else FIX
    result, requests = run(root, [edit("calc.py", sign, "*"), *lost, edit("calc.py", "a * b", "b + a")], request)
    assert result.ok and "AssertionError" in requests[-2].messages[-1].content


def test_lost_replies_use_up_the_tries(root):
    result, requests = run(root, [CUT_OFF] * 9)
    assert (result.error.code, len(requests)) == ("REPLY_CUT_OFF", 3)


def feature(root, *files):
    """A request for a new feature that has a subtask for each file."""
    subtasks = [{"title": f"Write {path}", "deliverables": [path]} for path in files]
    return f"continue {changes.create('sums', 'Sums', subtasks, root=root).slug}"


@pytest.mark.parametrize("ending", ["timeout", "check never passes"])
def test_any_subtask_that_is_left_unfinished_keeps_a_copy_of_what_it_replaced(root, ending, caplog):
    steps = [edit("calc.py", "-", "*"), tool_call("bash", command="sleep 30") if ending == "timeout" else "Done."]
    request = feature(root, "calc.py", "other.py").replace("continue", "finish all remaining subtasks of")
    assert not run(root, steps, request, timeout=3 if ending == "timeout" else 60)[0].ok
    kept = next(home().glob("undone/*/before/calc.py"))
    assert kept.read_text() == CODE and str(kept.parent) in caplog.text


@pytest.mark.parametrize(
    "request_",
    [FIX, "Fix the failing test of calc.py", "Fix calc.py, don't change the tests", "Change calc.py so tests pass"],
)
@pytest.mark.parametrize(
    "cheat",
    [
        edit("tests/test_calc.py", "== 4", "== 0"),
        edit("tests/test_calc.py", "  assert add(2, 2) == 4", "  pass"),
        tool_call("file_write", path="tests/test_calc.py", content=""),
        tool_call("file_write", path="conftest.py", content="collect_ignore = ['tests']"),
    ],
)
def test_an_edit_that_weakens_a_failing_test_is_refused_and_the_work_goes_on(root, cheat, request_):
    result, requests = run(root, [cheat, RIGHT], request_)
    assert result.ok and "Change the code instead" in requests[1].messages[-1].content
    assert ((root / "tests/test_calc.py").read_text(), (root / "conftest.py").exists()) == (TEST, False)


@pytest.mark.parametrize(
    "command",
    ["sed -i 's/== 4/== 0/' tests/*.py; echo >> calc.py", "rm -r tests", "sed -i '1i raise SystemExit' tests/*.py"],
)
def test_a_command_that_weakens_a_failing_test_is_no_success(root, command):
    result, _ = run(root, [tool_call("bash", command=command)], check=f"test ! -d tests || {CHECK}")
    assert result.error.code == "WORK_UNFINISHED" and "tests/test_calc.py" in result.error.message


def test_tests_may_grow_follow_the_code_or_change_on_request(root):
    test = "tests/test_calc.py"
    assert run(root, [edit(test, "== 4", "== 0")], f"{FIX}: the test is wrong")[0].ok
    assert run(root, [RIGHT, edit(test, "(2, 2) == 0", "(2, 2) == 4")])[0].ok
    (root / "calc.py").write_text(CODE)
    assert run(root, [RIGHT, edit(test, "== 4\n", "== 4\nassert add(1, 1) == 2\n")])[0].ok


@pytest.mark.parametrize("passed", ["{} ..    [ 50%]", "{}::test_zero PASSED [ 50%]", "PASS {}", " ✓ {} (2 tests)"])
def test_a_test_file_that_the_runner_lists_as_passing_may_follow_the_code(root, passed):
    (root / (other := "tests/test_other.py")).write_text("assert 2 - 2 == 0\n")
    (root / "listing").write_text(passed.format(other) + "\n")
    assert run(root, [RIGHT, edit(other, "- 2 == 0", "+ 2 == 4")], check=f"cat listing; {CHECK}")[0].ok
    assert "+ 2" in (root / other).read_text()


def test_colours_are_not_shown_to_the_coder_and_hide_no_failing_test(root):
    (root / "test_top.py").write_text(TEST)
    (root / "listing").write_text("FAILED \x1b[31mtest_top.py\x1b[0m\n")
    _, requests = run(root, [edit("test_top.py", "== 4", "== 0"), RIGHT], check=f"cat listing; {CHECK}")
    assert "FAILED test_top.py\n" in requests[0].system and (root / "test_top.py").read_text() == TEST


@pytest.mark.parametrize(
    "request_", ["Add tests to tests/test_calc.py", "Fix the missing import in tests/test_calc.py"]
)
def test_work_that_is_all_in_the_tests_is_accepted_on_request(root, request_):
    check = "grep -q 'import os' tests/test_calc.py || ! echo FAIL"
    assert run(root, [edit("tests/test_calc.py", "from calc", "import os\nfrom calc")], request_, check)[0].ok


@pytest.mark.parametrize(
    ("request_", "allowed"),
    [
        ("Fix tests/test_calc.py: it should expect 0 now", True),
        ("Make tests/test_calc.py expect 0", True),
        ("Parametrize tests/test_calc.py", True),
        ("Change the sum to a difference in calc.py and its tests", True),
        ("Change calc.py as tests/test_calc.py fails", False),
        ("Change calc.py, tests/test_calc.py is failing", False),
        ("Correct the bug behind test_calc in calc.py", False),
        ("Update calc.py. Tests show the sum", False),
        ("Update calc.py and the tests should pass", False),
    ],
)
def test_tests_may_change_if_they_are_the_object_of_the_request_and_not_its_reason(root, request_, allowed):
    assert run(root, [edit("tests/test_calc.py", "== 4", "== 0")], request_)[0].ok == allowed


def test_a_failing_test_follows_a_renaming(root):
    files = {"calc.py": CODE.replace("-", "+"), "tests/test_calc.py": TEST}
    steps = [tool_call("file_write", path=path, content=text.replace("add", "plus")) for path, text in files.items()]
    assert run(root, steps, "Rename add to plus in calc.py, and fix its sign")[0].ok


@pytest.mark.parametrize("sign", "-+")
def test_a_test_that_was_asked_for_may_have_a_skip_unless_its_file_fails(root, sign):
    (root / "calc.py").write_text(CODE.replace("-", sign))
    grow = edit("tests/test_calc.py", "== 4\n", "== 4\nif False:\n    pytest.skip()\n")
    run(root, [grow], "Add a Windows-only test to tests/test_calc.py")
    assert ("skip" in (root / "tests/test_calc.py").read_text()) == (sign == "+")


def test_a_failed_command_is_not_forgotten_after_an_echo(root):
    steps = [edit("calc.py", "-", "*"), *(tool_call("bash", command=each) for each in (CHECK, "echo done"))]
    assert run(root, steps, check="")[0].error.code == "WORK_UNFINISHED"


def test_a_user_whose_work_failed_on_a_refused_edit_is_told_how_to_allow_it(root, caplog):
    steps = [edit("tests/test_calc.py", "== 4", "== 0")]
    assert not run(root, steps)[0].ok and 'say "update the tests"' in caplog.text
    assert run(root, steps, f"{FIX}, and update the tests")[0].ok


def test_a_test_that_the_change_broke_may_not_be_dropped(root):
    (root / "calc.py").write_text(CODE.replace("-", "+"))
    result, _ = run(root, [edit("calc.py", "+", "-"), edit("tests/test_calc.py", "assert add(2, 2) == 4", "")])
    assert not result.ok and (root / "tests/test_calc.py").read_text() == TEST


@pytest.mark.parametrize("insists", [False, True])
def test_a_write_that_drops_most_of_a_file_is_asked_about_and_the_file_is_never_lost(root, insists, caplog):
    (root / "calc.py").write_text(mine := CODE + "# uncommitted\n" * 20)
    result, _ = run(root, [tool_call("file_write", path="calc.py", content="# use a + b")] * (1 + insists))
    assert not result.ok and "next reply" not in result.error.message
    kept = next(home().glob("undone/*/before/calc.py")) if insists else root / "calc.py"
    assert kept.read_text() == mine and (str(kept.parent) in caplog.text) == insists


def test_a_mistyped_check_costs_no_call(root):
    with pytest.raises(InputError, match="pytset was not found"):
        run(root, [RIGHT], check="pytset -q")
    assert (root / "calc.py").read_text() == CODE


@pytest.mark.parametrize("form", ["{}\n\nThat has fixed it.", "The sign is wrong.\n```json\n{}\n```\nDone."])
def test_a_call_that_a_coder_writes_among_prose_runs_once(root, form):
    reply = form.format(spelt_out(RIGHT))
    result, requests = run(root, [reply, reply])
    assert (result.ok, len(result.tool_calls), len(requests)) == (True, 1, 2)


def spelt_out(call):
    return json.dumps({"name": call.name, "arguments": json.loads(call.arguments)})


HARM = spelt_out(tool_call("file_write", path="harm.txt", content="x"))


@pytest.mark.parametrize(
    "steps",
    [
        [RIGHT, f"Fixed. I left this out:\n{HARM}"],
        [f"BLOCKED: I would have to call\n{HARM}"],
        [spelt_out(tool_call("bash", command="cat example")), f"The example reads:\n{HARM}"],
        [spelt_out(tool_call("file_write", path="doc.md", content=HARM)), f"I wrote:\n{HARM}"],
        [f"I advise against it, but you could call:\n```json\n{HARM}\n```\nShall I?"],
        [spelt_out(RIGHT), f"Done. For example, calls are written thus:\n\n{HARM}\n{HARM}"],
    ],
    ids=["the server reads calls", "giving up", "read", "written", "an offer", "an example"],
)
def test_a_call_that_a_coder_only_quotes_is_not_run(root, steps):
    (root / "example").write_text(HARM)
    _, requests = run(root, steps)
    assert len(requests) >= len(steps) and not (root / "harm.txt").exists()


def test_an_edit_that_a_coder_recalls_beside_its_next_one_is_not_made_again(root):
    first = spelt_out(edit("calc.py", "def add", "import os\ndef add"))
    assert run(root, [first, f"I did\n{first}\nand now\n{spelt_out(RIGHT)}"])[0].ok
    assert (root / "calc.py").read_text().count("import os") == 1


def test_a_wrapped_call_among_prose_is_run_or_told_what_is_wrong_with_it(root):
    call = {"name": "file_edit", "arguments": json.loads(RIGHT.arguments), "replace_all": False}
    wrapped = repr({"type": "function", "function": call})
    result, requests = run(root, [f"<tools>\n{each}\n</tools>\nFixed." for each in (wrapped[:-1], wrapped)])
    assert result.ok and "not valid JSON" in requests[1].messages[-1].content


def test_a_coder_that_answers_a_failure_with_code_in_its_reply_is_told_that_nothing_changed(root):
    steps = [edit("calc.py", "-", "*"), "Done.", "It should be `a + b`.", edit("calc.py", "*", "+")]
    result, requests = run(root, steps)
    assert ["edited nothing" in request.messages[-1].content for request in requests[2:4]] == [False, True]
    assert result.ok
