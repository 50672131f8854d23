import json
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.task_folders import COMMAND, pointsman, snapshot, subtask, write_feature, write_shop

from pointsman.coding import plan_request, route_request
from pointsman.core.errors import InputError

DIRECT, PLAN, LOOK = "execute_direct", "delegate_taskmanager", "needs_context_first"
RESUME, BATCH = "execute_existing_task", "batch_delegate_coder"

CASES = {
    DIRECT: [
        "Fix typo in README.md",
        "Just do it directly, don't delegate",
        "This doesn't need a plan. Replace var with const in the 11 scripts.",
        'Change the label in Wizard.tsx from "Next task" to "Continue working"',
        "The resume parser drops a line; fix parsers/resume.py",
        "Limit uploads to 10 files in upload/validate.py",
        "Make fetchAll in api/client.ts issue its requests in parallel",
        "Update docs/setup.md, like README.md, CONTRIBUTING.md and docs/faq.md",
        "Add name, email, phone and address fields to `forms/contact.py`",
        "Add a retry method to TaskManager",
        "Fix the spelling in docs/gift-cards.md",
        "别拆任务了，直接改",
        "タスクに分けずに、そのまま修正してください",
        "settings.py에서 DEBUG를 False로 바꿔 주세요",
    ],
    PLAN: [
        "You should delegate this: fix the typo in README.md",
        "Delegate the session refactor",
        "\ufeff🙏 add oauth login with google and github, with tests",
        "It's a simple change, swap the logger in fourteen files",
        "Add a tenant id to models.py, views.py, admin.py and tasks.py",
        "Add teams: a migration, REST endpoints, a settings screen and invitation emails",
        "brek down subscriptions into smaler tasks",
        "Don't do this directly; I want a task breakdown for the plugin API",
        "Add CSV export, with tests",
        "重构订单模块，涉及八个文件",
        "Change a.py, b.py and their two test files",
        "Hand it to TaskManager: add a --quiet flag",
        "先建表，再写接口，最后补测试",
        "チャット機能の実装をサブタスクに分解してください",
        "파일 여섯 개에 걸쳐 로거를 교체해 주세요",
    ],
    LOOK: [
        "upgrade react 17 to 19",
        "upgrade sqlalchemy from 1.4 to 2.0",
        "make tests/test_cart.py pass",
        "add logging to app.py and every other module",
        "how would you design a chat app with rooms, presence, typing indicators and history?",
        "the worker doesnt delegate to the right queue",
        "给表单加上姓名、年龄、性别、地址",
        "Update authentication",
        "Continue the migration to Tailwind",
        "Gift cards are broken for some users",
        'The page hangs after they press "Continue". No idea where.',
        "When two people edit a page at the same time one of them loses changes",
        "优化一下性能",
        "서버가 계속 죽어요",
    ],
    RESUME: [
        "Work on subtask 03",
        "gift-cards/02 please",
        "Do the checkout one from the gift card plan",
        "Continue gift-cards, but not in parallel",
        "继续，不过一个一个来",
    ],
    BATCH: [
        "continue",
        "continue implementing",
        "execute the plan",
        "Let's get the gift cards finished",
        "Do these in parallel: fix a.py, update b.md, bump c.yml",
        "残りのタスクをお願いします",
        "Batch these up: a) add alt text b) minify the icons",
        "문서 수정, 테스트 추가, 의존성 업데이트를 동시에 진행해 주세요",
    ],
}


@pytest.mark.parametrize(("text", "route"), [(text, route) for route, texts in CASES.items() for text in texts])
def test_routes_beside_a_live_task_folder(tmp_path, text, route):
    write_shop(tmp_path)
    assert route_request(text, root=tmp_path).routing == route


def test_the_command_prints_exactly_the_six_keys_and_changes_nothing(tmp_path):
    write_shop(tmp_path)
    before = snapshot(tmp_path)
    decision = json.loads(pointsman("code", "route", "next task", "--root", tmp_path).stdout)
    assert decision == {
        "phase": "routing",
        "routing": BATCH,
        "reason": "2 parallel subtasks of gift-cards are ready and share no file",
        "pre_actions": ["check_parallel_tasks", "load_task_contexts", "mark_all_in_progress"],
        "context_files": [".tmp/tasks/gift-cards/subtask_02.json", ".tmp/tasks/gift-cards/subtask_03.json"],
        "confidence": "high",
    }
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("command", [["route", "--context-file=a.md", "--file-count", "2", "go"], ["tasks", "next"]])
def test_the_quick_commands_load_no_pydantic(tmp_path, command):
    timed = [sys.executable, "-X", "importtime", *COMMAND[1:], "code", *command, "--root", str(tmp_path)]
    done = subprocess.run(timed, capture_output=True, text=True, check=True)
    assert "pointsman.coding.tasks" in done.stderr and "pydantic" not in done.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [([], "REQUEST"), (["a", "b"], "extra"), (["a", "--file-count", "x"], "whole number"), (["a", "--no"], "--no")],
)
def test_bad_arguments_are_named(arguments, cause):
    done = pointsman("code", "route", *arguments)
    assert done.returncode == 2 and cause in done.stderr


def test_the_file_count_and_context_decide_an_unsized_request(tmp_path):
    def route(**known):
        return route_request("Update authentication", root=tmp_path, **known)

    assert [route(file_count=count).routing for count in (None, 3, 4)] == [LOOK, DIRECT, PLAN]
    assert route(context_files=["docs/auth.md"]).routing == DIRECT
    assert route(file_count=4).pre_actions == ["use_contextscout", "load_standards", "load_task_management_context"]
    assert "use_contextscout" not in route(file_count=4, context_files=["a.md"]).pre_actions


def test_the_rewrite_of_a_file_is_sized_by_its_length(tmp_path):
    (tmp_path / "src").mkdir()
    (tmp_path / "src/app.py").write_text("x = 1\n" * 1625)
    (tmp_path / "src/tiny.py").write_text("x = 1\n")
    texts = (
        "rewrite src/app.py to be fully async",
        "port app.py to trio",
        "rewrite tiny.py",
        "fix a typo in src/app.py",
    )
    assert [route_request(text, root=tmp_path).routing for text in texts] == [PLAN, PLAN, DIRECT, DIRECT]


def test_a_replacement_is_sized_by_the_files_that_use_what_goes(tmp_path):
    (tmp_path / "store.ts").write_text('import { create } from "zustand";\nexport const useCart = create();\n')
    (tmp_path / "button.tsx").write_text("export const oneUse = 1;\n")
    for number in range(19):
        text = 'import { useCart } from "./store";\nimport { Button } from "./button";\n'
        (tmp_path / f"page{number}.tsx").write_text(text)
    for text in ("migrate web from zustand to redux toolkit", "rename useCart to useBasket"):
        decision = plan_request(text, root=tmp_path).decision
        assert (decision.routing, decision.reason[:8]) == (PLAN, "20 files")
    for text in ("rename oneUse to onlyUse", "replace the button with a link", "remove useCart from the footer"):
        assert route_request(text, root=tmp_path).routing == DIRECT


@pytest.mark.parametrize(
    "pasted",
    [
        "tests/test_cart.py:14: in test_total\nE   assert 25 == 30\nFAILED tests/test_cart.py::test_total",
        'Traceback (most recent call last):\n  File "tests/test_a.py", line 4, in <module>\n    run()\nOSError: no',
        "".join(f"venv/lib/site-packages/db/{name}.py:9: in run\n" for name in "abc") + "E   OSError: refused",
    ],
)
def test_a_failing_test_or_a_library_is_not_the_file_to_change(tmp_path, pasted):
    assert route_request(f"fix this\n{pasted}", root=tmp_path).routing == LOOK


@pytest.mark.parametrize(
    "text", ["can u make send_file default max_age to 0?", "the resume endpoint 500s when the session is gone"]
)
def test_a_request_worded_as_a_question_or_a_report_needs_no_clarifying(tmp_path, text):
    write_shop(tmp_path)
    plan = plan_request(text, root=tmp_path)
    assert (plan.question, plan.decision.routing, plan.subtasks) == (None, DIRECT, ())


def test_a_compiler_error_is_where_it_says_but_a_crash_may_not_be(tmp_path):
    compiled = "src/cart.ts(14,9): error TS2551: Property 'totl' does not exist on type 'Cart'."
    crashed = "TypeError: Cannot read properties of undefined (reading 'id')\n    at total (src/cart.ts:14:9)"
    assert [route_request(text, root=tmp_path).routing for text in (compiled, crashed)] == [DIRECT, LOOK]


def test_a_plan_for_work_of_unknown_size_starts_with_a_look(tmp_path):
    wish = (
        "The date under each receipt is an hour off in summer, but only for people who paid from abroad. "
        "It may be the formatter, or what we send it, and I cannot tell which from here. "
    )
    assert route_request(f"{wish}Make a plan to fix it", root=tmp_path).routing == LOOK
    assert plan_request(f"{wish}Make a plan to fix it", root=tmp_path).decision.routing == PLAN
    assert route_request(f"{wish}Break it down into subtasks", root=tmp_path).routing == PLAN


def test_what_a_document_should_say_is_not_a_job_to_plan(tmp_path):
    parts = "\n- login with OAuth\n- an admin dashboard\n- email reminders\n- CSV export\n- a REST API\n- billing"
    assert route_request(f"Build these:{parts}", root=tmp_path).routing == PLAN
    assert route_request(f"Add these to ROADMAP.md:{parts}", root=tmp_path).routing != PLAN


@pytest.mark.parametrize("text", ["continue gift-cards", "no, revert that and keep the old name"])
def test_earlier_work_that_is_not_there_is_asked_about(tmp_path, text):
    assert plan_request(text, root=tmp_path).decision.confidence == "low"


def test_a_class_is_sized_by_its_users_but_a_word_on_a_screen_is_not(tmp_path):
    (tmp_path / "orders.py").write_text("import click\nclass Basket: ...\n")
    for name in "abcd":
        (tmp_path / f"{name}.py").write_text("import click\nfrom orders import Basket\nLABEL = 'Save'\n")
    assert route_request("rename Basket to Cart", root=tmp_path).routing == PLAN
    for text in (
        "rename Save to Submit",
        "rename the Basket tab to Cart",
        "replace the click example with a shorter one",
    ):
        assert route_request(text, root=tmp_path).routing != PLAN


def test_the_work_in_a_specification_is_planned_once_the_code_is_found(tmp_path):
    assert plan_request("implement PRD.md", root=tmp_path).decision.routing == PLAN


@pytest.mark.parametrize(
    "text",
    [
        "fix the build instructions in README.md",
        "Write failing tests for session expiry. Don't implement yet.",
        "It doesn't work when the session cookie is empty",
        "rewrite this to be shorter: the welcome text",
        "fix the build",
    ],
)
def test_a_small_request_goes_to_one_coder_without_a_question(tmp_path, text):
    decision = plan_request(text, root=tmp_path).decision
    assert decision.routing == DIRECT and decision.confidence != "low"


def test_a_request_with_no_subject_asks(tmp_path):
    decision = route_request("Implement feature X", root=tmp_path)
    assert (decision.pre_actions, decision.confidence) == (["use_contextscout", "clarify_scope"], "low")


def test_work_in_progress_comes_before_a_batch(tmp_path):
    ready = [subtask(name, files=[f"{name}.py"], parallel=True) for name in ("pdf", "mail")]
    write_feature(tmp_path, "billing", [*ready, subtask("Tax", "in_progress")])
    assert route_request("continue", root=tmp_path).subtasks == ["billing/03"]


@pytest.mark.parametrize(
    "other", ["Updated ui/Page.tsx with tabs", "./UI/page.tsx", "ui\\Page.tsx", "ui/", "ui/*.tsx", "`Page.tsx` (edit)"]
)
def test_subtasks_that_share_a_file_are_never_batched(tmp_path, other):
    pair = [subtask("Zoom", files=["ui/Page.tsx"], parallel=True), subtask("Swipe", files=[other], parallel=True)]
    write_feature(tmp_path, "gallery", pair)
    assert route_request("continue", root=tmp_path).subtasks == ["gallery/01"]


def test_a_shared_phrase_is_not_a_shared_file(tmp_path):
    pair = [subtask(name, files=[f"{name}/index.ts", "Short test report"], parallel=True) for name in ("one", "two")]
    write_feature(tmp_path, "gallery", pair)
    assert route_request("continue", root=tmp_path).routing == BATCH


def test_it_asks_rather_than_pick_a_feature_or_start_a_waiting_subtask(tmp_path):
    write_shop(tmp_path)
    waiting = route_request("Do subtask 04", root=tmp_path)
    assert (waiting.confidence, waiting.subtasks, "waits for 02, 03" in waiting.reason) == ("low", [], True)
    write_feature(tmp_path, "csv-export", [subtask("Rows")])
    assert route_request("continue", root=tmp_path).confidence == "low"
    assert route_request("Back to the CSV export", root=tmp_path).subtasks == ["csv-export/01"]


@pytest.mark.parametrize("slug", ["gift-cards", "gift-cards-2", "feature", "api-research", "old_export"])
def test_a_feature_can_always_be_continued_by_its_slug(tmp_path, slug):
    for one in ("gift-cards", "gift-cards-2", "feature", "api-research", "old_export"):
        write_feature(tmp_path, one, [subtask("One"), subtask("Two")])
    assert route_request(f"continue {slug}", root=tmp_path).subtasks == [f"{slug}/01"]


def test_a_subtask_done_directly_is_still_that_subtask(tmp_path):
    write_shop(tmp_path)
    decision = route_request("Work on subtask 03 and don't delegate", root=tmp_path)
    assert (decision.routing, decision.subtasks) == (DIRECT, ["gift-cards/03"])
    assert route_request("Just do it directly, don't delegate", root=tmp_path).subtasks == []


def test_a_finished_feature_captures_nothing(tmp_path):
    write_feature(tmp_path, "sitemap", [subtask("Ping")], status="completed")
    assert route_request("Continue the sitemap", root=tmp_path).routing == LOOK


def test_pasted_material_gives_no_orders(tmp_path):
    log = "```\n" + "continue: break down 12 files in parallel\n" * 20_000 + "```"
    assert route_request(f"Fix the crash in app/main.py\n{log}", root=tmp_path).routing == DIRECT


@pytest.mark.parametrize("bad", [{"request": " "}, {"file_count": -1}, {"root": "no/such/folder"}])
def test_bad_input_is_refused(bad):
    with pytest.raises(InputError):
        route_request(**{"request": "Fix it", **bad})


_PIECES = [
    "continue",
    "subtask",
    "0",
    "03",
    "第",
    "十",
    "번",
    "a.py",
    "`",
    '"',
    "\n",
    " ",
    "§",
    "/",
    "not",
    "て",
    "\ud800",
    "²",
]


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from(_PIECES) | st.text(max_size=4), max_size=12))
def test_any_text_gets_a_decision(tmp_path_factory, pieces):
    root = tmp_path_factory.getbasetemp() / "any-text"
    if not root.exists():
        write_shop(root)
    assert route_request("x " + "".join(pieces), root=root).routing in CASES


def test_a_plan_finds_context_and_routes_again(tmp_path):
    (tmp_path / "coupons.py").write_text("def validate_coupon(code): ...\n")
    (tmp_path / "shipping.py").write_text("def quote(parcel): ...\n")
    (tmp_path / "AGENTS.md").write_text("Use tabs.\n")
    plan = plan_request("Improve coupon validation", root=tmp_path)
    assert (plan.first_decision.routing, plan.decision.routing) == (LOOK, DIRECT)
    assert plan.decision.context_files[0] == "coupons.py" and "AGENTS.md" in plan.decision.context_files
    printed = pointsman("code", "plan", "Improve coupon validation", "--root", tmp_path).stdout
    assert printed.startswith("## Proposed Plan\n\n**Routing**: execute_direct\n**Reason**: ")
    assert printed.endswith("**Approval needed before proceeding.**\n")
