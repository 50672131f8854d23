import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright
from support.recorded import PRICES, answered, call, large_run, record, started, whole_run

from pointsman.core import events as ev
from pointsman.core.snapshot import RunSnapshot
from pointsman.core.tasks import ErrorInfo, TaskNode

MARKUP = "</script></style></title>\"'><img src=x onerror=document.title=1><b id=mark>{{ 7 * 7 }}"
SETUP = RunSnapshot({"prices": PRICES})


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("no chromium on PATH")
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
        yield playwright.chromium.launch(executable_path=chromium, args=quiet)


@pytest.fixture
def open_report(browser, store, command):
    """Opens a run's report offline. The page may log no error and ask for nothing but itself."""
    pages, problems = [], []

    def open_(events, *, width=1200, **options):
        path = Path(command("report", record(store, events)).out.strip())
        page = browser.new_page(viewport={"width": width, "height": 800}, offline=True, **options)
        page.on("request", lambda request: request.url == path.as_uri() or problems.append(request.url))
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(error))
        page.goto(path.as_uri())
        pages.append(page)
        return page

    yield open_
    for page in pages:
        page.close()
    assert problems == []


def words(page, selector):
    return " ".join(page.inner_text(selector).split())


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
    # Six answers of 100 tokens in and 20 out, at $10 and $20 a million.
    assert words(page, "#saved") == "Saved 57% $0.004760 against $0.008400 all on office:large"


@pytest.mark.parametrize(
    ("calls", "shown"),
    [
        ([{"cost": 0.00014}], "Saved $0 every call went to one model"),
        ([{}, {"model": "unlisted", "cost": None}], "Saved unknown"),
        ([{"outcome": "cut-off", "cost": 0.00014}, {"model": "large", "cost": 0.0014}], "Extra cost 10% $0.000140"),
    ],
)
def test_it_claims_no_saving_that_was_not_made(open_report, calls, shown):
    finished = [ev.CallFinished(call=call(str(n), **{"outcome": "ok"} | each)) for n, each in enumerate(calls)]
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
    assert page.evaluate("document.documentElement.scrollWidth") == 360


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
    assert page.evaluate("document.documentElement.scrollWidth") == 375
    assert page.evaluate("document.documentElement.scrollHeight") < 4000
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
