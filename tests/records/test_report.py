import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import pytest
from support.browser import WIDTHS, chromium, opened, words
from support.recorded import PRICES, answered, call, large_run, record, started, whole_run

from pointsman import Agent, Orchestrator, Task
from pointsman.core import events as ev
from pointsman.core.calls import ModelRef
from pointsman.core.snapshot import RunSnapshot
from pointsman.core.tasks import ErrorInfo, TaskNode
from pointsman.testing import ScriptedModel, failure, tool_call

MARKUP = "</script></style></title>\"'><img src=x onerror=document.title=1><b id=mark>{{ 7 * 7 }}"
SETUP = RunSnapshot({"prices": PRICES})


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def open_report(browser, store, command):
    """Opens the report of a recorded run, or of some events."""

    def open_(run, *arguments, width=1200, **options):
        run_id = run if isinstance(run, str) else record(store, run)
        path = Path(command("report", run_id, *arguments).out.strip())
        return pages.enter_context(opened(browser, path, width, **options))

    with ExitStack() as pages:
        yield open_


@pytest.fixture
def perform(store):
    """Records a real run, on a thread, since the browser has this one's event loop."""

    def run(replies, start, **options):
        async def work():
            settings = {"model": "office:large", "endpoints": {"office": {"base_url": "http://127.0.0.1:9/v1"}}}
            settings |= {"prices": PRICES, "stand_in": ScriptedModel(replies), "store": store}
            async with Orchestrator(**settings | options) as orchestrator:
                return (await start(orchestrator)).run_id

        with ThreadPoolExecutor() as thread:
            return thread.submit(asyncio.run, work()).result()

    return run


def lookup(sku: str):
    return "private stock " * 500 + "the very end"


def broken():
    raise OSError("private crash")


@pytest.fixture
def eventful(perform):
    """A run with tools, a delegate, a backup and an escalation, in which all content has the word "private"."""
    team = [Agent(name="clerk", tools=[lookup, broken, "delegate_to_agent"]), Agent(name="helper")]
    tasks = [
        Task(title="Count the private pens", description="private details", assignee="clerk"),
        Task(
            title="Check the private count",
            assignee="helper",
            depends_on=["Count the private pens"],
            validator=lambda text: text == "private 14" or "private fault",
        ),
    ]
    replies = [
        [tool_call("lookup", sku="private PEN-7"), tool_call("broken")],
        tool_call("delegate_to_agent", agent="helper", task="private question"),
        "private help",
        failure("unavailable", "private outage"),
        *("private count", "private 12", "private 13", "private 14"),
    ]
    rules = [
        {"match": {"agent": "clerk"}, "route": {"model": "office:small", "fallback": ["office:large"]}},
        {"match": {"phase": "worker"}, "route": {"model": "office:tiny", "escalate": ["office:large"]}},
    ]
    return perform(replies, lambda it: it.run_tasks(team, tasks, labels={"who": "private"}), model_routing=rules)


@pytest.mark.parametrize("width", WIDTHS)
def test_a_task_shows_its_conversation(open_report, eventful, width):
    page = open_report(eventful, width=width)
    page.click("#problems a")
    task = words(page, "#task-1")
    for part in ('lookup(sku="private PEN-7") ok', "broken() failed", "OSError: private crash", "rule 0 matches"):
        assert part in task
    assert "backup after office:small failed (unavailable)" in task
    assert "private help" in words(page, "#tool-3 .steps")
    result = page.locator("#tool-1 pre")
    assert result.bounding_box()["height"] < 200
    page.click("#tool-1 summary")
    assert result.evaluate("pre => pre.scrollHeight == pre.clientHeight && pre.innerText.endsWith('the very end')")

    assert "rejected private fault" in words(page, "#call-6")
    assert "escalation after a reply of office:tiny was rejected" in words(page, "#call-8")
    for cell in page.locator("#call-8 td:visible").all():
        assert cell.evaluate("td => td.getBoundingClientRect().right <= innerWidth && td.scrollWidth <= td.clientWidth")


@pytest.mark.parametrize(("word", "numbers"), [("Failed", [4]), ("rejected", [6, 7]), ("ok count the", [1, 2, 3, 5])])
def test_a_filter_by_outcome_shows_the_calls_that_had_it(open_report, eventful, word, numbers):
    page = open_report(eventful)
    page.fill("#calls input", word)
    assert page.locator("#calls tbody tr:visible td:first-child").all_inner_texts() == list(map(str, numbers))


def test_a_page_is_private_and_one_for_sharing_has_no_content(command, eventful):
    path = Path(command("report", eventful).out.strip())
    assert path.stat().st_mode & 0o777 == 0o600
    shared = command("report", eventful, "--no-content", "-o", "-").out
    assert "private" not in shared
    assert "office:tiny" in shared


def test_a_page_for_sharing_has_no_tool_name_that_a_model_made_up(command, perform):
    replies = [[tool_call("email_private_person"), tool_call("lookup", sku="7")], "Done"]
    run = perform(replies, lambda it: it.run_agent(Agent(name="clerk", tools=[lookup]), "Count"))
    shared = command("report", run, "--no-content", "-o", "-").out
    assert "private" not in shared
    assert "lookup" in shared


@pytest.mark.parametrize(
    ("replies", "states", "fault"),
    [
        (['<tool_call>{"name": "lookup", "arguments": {"sku": "7"}}</tool_call>', "Four"], ["ok", "ok"], ""),
        ([tool_call("lookup", sku="7"), *["Five"] * 4], ["ok", *["rejected"] * 4], "miscounted"),
        ([*[tool_call("lookup", sku="7")] * 7, "Four"], [*["ok"] * 6, "rejected", "ok"], "kept repeating a tool call"),
    ],
    ids=["a call as text", "a failed task", "a loop"],
)
def test_a_turn_that_called_tools_is_rejected_only_for_ending_a_loop(open_report, perform, replies, states, fault):
    clerk = Agent(name="clerk", tools=[lookup], validator=lambda text: text == "Four" or "miscounted")
    rules = [{"match": {}, "route": {"model": "office:tiny", "escalate": ["office:large"]}}]
    page = open_report(perform(replies, lambda it: it.run_agent(clerk, "Count"), model_routing=rules))
    assert page.locator("#calls .state").all_inner_texts() == states
    assert fault in words(page, "#problems") if fault else not page.locator("#problems").count()


def test_the_task_with_the_slow_tool_is_the_slowest(open_report):
    events = large_run(200)
    use = {"key": "t77#1.1", "agent": "writer", "task": "t77", "tool": "fetch"}
    events[-1:-1] = [
        ev.ToolStarted(**use, arguments={}, consequential=False, at=1e9 + 10),
        ev.ToolFinished(**use, output="", at=1e9 + 19),
    ]
    page = open_report(events)
    assert words(page, "#slowest").startswith("Slowest Summarise ticket 77 9.7 s")
    widest = "bars => bars.sort((a, b) => b.offsetWidth - a.offsetWidth)[0].title"
    assert page.eval_on_selector_all(".track .bar", widest).startswith("Summarise ticket 77: fetch")
    page.click("#tasks [data-sort=seconds]")
    assert "ticket 77" in words(page, ".task:first-child")
    page.click("#calls [data-sort=cost]")
    assert "office:large" in words(page, "#calls tbody tr:first-child")


def test_the_keyboard_passes_long_lists_in_one_step(open_report):
    page = open_report(large_run(200))
    stops = 0
    while stops < 40 and page.evaluate("document.activeElement.ariaLabel") != "Filter calls":
        page.keyboard.press("Tab")
        stops += 1
    assert stops < 40
    page.focus("#task-1 > summary")
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    assert "Result 1" in words(page, "#task-2")


def test_a_stopped_run_says_how_to_go_on(open_report):
    stop = ev.RunFinished(status="budget_exhausted", output="Half", error=ErrorInfo("BUDGET_EXHAUSTED", "spent"))
    page = open_report([*whole_run("r", goal="One\ntwo\nthree")[:-1], stop])
    assert "pointsman resume r --max-" in words(page, "#now")
    assert words(page, "#answer") == "Work so far Half"
    assert page.inner_text("header pre") == "two\nthree"


def test_a_live_run_is_only_running_and_its_costs_agree(open_report, store):
    first, *rest = whole_run("live")[:5]
    writer = store.begin(first)
    for event in rest:
        writer.append(event)
    page = open_report("live")
    writer.close()
    assert words(page, "header .pill") == "running"
    assert not any(word in page.inner_text("body").lower() for word in ("interrupted", "pointsman resume"))
    assert all("$2.00" in words(page, part) for part in ("#cost", "#task-1 > summary", "#call-1"))


def test_compaction_and_revisions_are_shown_where_they_happened(open_report):
    page = open_report(
        [
            started(),
            ev.Planned(tasks=(TaskNode("a", "Write", "writer"), TaskNode("g", "Judge", "judge", gate=True))),
            *answered("task1#1", "Draft"),
            ev.WorkReturned(gate="g", reason="Too long", work=("a",)),
            ev.Compacted(key="task1#2", agent="writer", task="a", summary="So far", summarised=12),
            *answered("task1#2", "Better"),
        ]
    )
    page.click("#task-1 > summary")
    steps = [" ".join(each.split()) for each in page.locator("#task-1 li").all_inner_texts()]
    assert steps[1] == "Sent back by judge Too long"
    assert steps[2].endswith("the oldest 12 messages were summarised So far")
    assert "compacted" in words(page, "header")


@pytest.mark.parametrize("width", WIDTHS)
def test_a_gateway_session_lists_its_calls(open_report, width):
    made = call("1", phase="direct", agent="claude-code", task=None, outcome="ok", changes=("dropped thinking",))
    probe = replace(made, key="2", outcome="cut-off", via="fallback", cache_read_tokens=70)
    calls = [ev.CallFinished(call=each) for each in (made, probe)]
    events = [replace(started(goal=""), kind="gateway"), *calls, ev.RunFinished(status="ok")]
    page = open_report(events, width=width)
    assert "gateway session" in words(page, "header")
    assert "dropped thinking" in words(page, "#call-1")
    assert "ok (cut-off)" in words(page, "#call-2")
    assert "backup that the conversation had already moved to" in words(page, "#call-2")
    assert "(70 cached)" in words(page, "#cost")
    assert page.locator("#tasks, #routing, #graph, #now, #problems").count() == 0


def test_one_call_shows_its_conversation(open_report, perform):
    messages = [
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": "Hello"},
        {"role": "user", "content": "2 + 2?"},
    ]
    page = open_report(perform(["Four"], lambda it: it.complete(messages)))
    assert words(page, "h1") == "2 + 2?"
    assert "2 earlier messages" in words(page, "#tasks")
    assert "Four" in words(page, "#turn-1")


def test_it_shows_the_decision_the_graph_the_calls_and_the_costs(open_report):
    events = large_run(6)
    events.insert(1, whole_run(text="It has several parts.")[1])
    page = open_report(events)
    assert "Routed to a team" in words(page, "#routing")
    assert "It has several parts." in words(page, "#routing")
    lefts = [node.bounding_box()["x"] for node in page.locator(".node").all()]
    assert lefts[0] == lefts[3] < lefts[4] < lefts[5]
    assert [page.locator(f".track .bar{kind}").count() for kind in ("", ".failed", ".fallback")] == [7, 1, 1]
    colours = "bars => bars.map(bar => getComputedStyle(bar).backgroundColor)"
    assert len(set(page.eval_on_selector_all(".track .bar:not(.failed)", colours))) == 3
    for row in ("office:large $0.002800 2 calls", "worker $0.003640 7 calls", "no rule $0.002800 2 calls"):
        assert row in words(page, "#costs")


@pytest.mark.parametrize(
    ("calls", "shown"),
    [
        ([{}], "Saved 90% $0.001260 against $0.001400 with no rules, on office:large"),
        ([{"rule": None}], "Saved $0 no rule moved a call"),
        ([{}, {"model": "unlisted", "cost": None}], "Saved unknown"),
        ([{"outcome": "transient", "cost": 0.0}], "Saved $0 no model answered"),
        ([{"outcome": "cut-off"}, {"model": "large", "cost": 0.0014}], "Extra cost 10% $0.000140"),
    ],
)
def test_it_claims_no_saving_that_was_not_made(open_report, calls, shown):
    usual = {"outcome": "ok", "cost": 0.00014, "baseline": ModelRef("office", "openai", "large")}
    finished = [ev.CallFinished(call=call(str(n), **usual | each)) for n, each in enumerate(calls)]
    assert words(open_report([started(setup=SETUP), *finished]), "#saved").startswith(shown)


def test_text_stays_text(open_report):
    text = MARKUP + "\x1b[2J\x00\u202e\udc80"
    named = {"agent": text, "task": text, "model": text, "endpoint": text, "reason": text, "error": text}
    problem = ErrorInfo(text, text)
    page = open_report(
        [
            *whole_run(text=text)[:2],
            ev.Planned(
                tasks=(TaskNode(text, text, text, text, role=text), TaskNode("b", text, text, depends_on=(text,)))
            ),
            *answered(**named),
            ev.ToolStarted(key=text, agent=text, task=text, tool=text, arguments={}, consequential=False),
            ev.TaskFinished(task=text, status="failed", output=text, error=problem),
            ev.ApprovalRequested(id=text, key=text, agent=text, task=text, tool=text, arguments={text: text}),
            ev.RunFinished(status="awaiting_approval", output=text, error=problem),
        ],
        width=360,
    )
    assert page.locator("img, #mark, [onerror]").count() == 0
    assert page.locator("script").count() == 1
    assert page.inner_text("#answer pre") == MARKUP + r"\x1b[2J\x00\u202e\udc80"


def test_light_and_dark(open_report):
    page = open_report(whole_run())

    def brightness(scheme, part):
        page.emulate_media(color_scheme=scheme)
        return int(page.evaluate(f"getComputedStyle(document.body).{part}")[4:].split(",")[0])

    assert brightness("light", "color") < 60 < 200 < brightness("light", "backgroundColor")
    assert brightness("dark", "backgroundColor") < 60 < 200 < brightness("dark", "color")


def test_a_thousand_tasks_on_a_phone(open_report):
    page = open_report(large_run(1000), width=375)
    assert page.locator(".node").count() == 1000
    assert page.evaluate("document.documentElement.scrollHeight") < 6000
    page.fill("#tasks input", "TICKET 612")
    assert page.locator(".task:not([hidden])").count() == 1
    page.click(".node[title^='Summarise ticket 777']")
    assert "Result 777" in page.inner_text(".task[open]")


def test_a_killed_and_resumed_run_leaves_out_its_wait(open_report):
    day = 86_400.0
    first, second = answered("a/0", started_at=day, seconds=1.0), answered("a/1", started_at=2 * day, seconds=1.0)
    events = [
        started(at=day),
        *(replace(event, at=day + 1) for event in first),
        ev.RunResumed(at=2 * day),
        replace(second[0], at=2 * day),
    ]
    page = open_report(events, java_script_enabled=False)
    assert words(page, "header .pill") == "interrupted"
    assert "Time 2 s" in words(page, ".tiles")
    assert "lost" in words(page, "#call-2")


def test_where_the_page_goes(store, command, tmp_path):
    record(store, [started("r", workspace=Path.cwd())])
    assert json.loads(command("report", "--json").out) == {"run_id": "r", "path": str(Path.cwd() / "pointsman-r.html")}
    command("report", "last", "--out", tmp_path / "page.html")
    assert command("report", "r", "-o", "-").out.strip() == (tmp_path / "page.html").read_text("utf-8").strip()
    assert "cannot write" in command("report", "r", "-o", tmp_path / "no" / "page.html", status=2).err
