import csv
import json
import random
import time
from contextlib import closing
from pathlib import Path

import pytest
from support.browser import WIDTHS, chromium, opened
from support.recorded import answered, record, session, started, whole_run

from pointsman import Orchestrator
from pointsman.core import events as ev
from pointsman.testing import ScriptedModel

DAY = 86_400
MARKUP = "</style></title>\"'><img src=x onerror=document.title=1><b id=mark>{{ 7 * 7 }}"


def spend(command, *options):
    return json.loads(command("spend", "--json", *options).out)


def costs(command, *options):
    return {row["key"]: row["cost"] for row in spend(command, *options)["rows"]}


@pytest.fixture
def week(store):
    now = time.time()
    large = {"model": "large", "cost": 2.0, "cache_read_tokens": 50}
    record(store, session("old", [large], at=now - 9 * DAY, labels={"customer": "acme"}))
    failed = {"outcome": "transient", "cost": 0.125, "estimated": True}
    record(store, session("acme", [large, failed], at=now - DAY, labels={"customer": "acme", "plan": "free"}))
    record(store, session("bolt", [{"phase": "delegated"}], labels={"customer": "acme, inc"}, workspace=Path.cwd()))
    record(store, session("none", [{"model": "unlisted", "cost": None}]))


def test_totals_by_each_key(command, week):
    assert costs(command) == {"office:large": 4.0, "office:small": 0.375, "office:unlisted": None}
    assert costs(command, "--since", "7d", "--by", "customer") == {"acme": 2.125, "acme, inc": 0.25, "(none)": None}
    assert costs(command, "--by", "Phase", "--label", "customer=acme", "--label", "plan=free") == {"direct": 2.125}
    assert list(costs(command, "--by", "day").values()) == [2.0, 2.125, 0.25]
    for key, name in {"endpoint": "office", "agent": "claude-code", "rule": "no rule"}.items():
        assert costs(command, "--by", key) == {name: 4.375}
    total = spend(command)["total"]
    assert (total["calls"], total["input_tokens"], total["output_tokens"], total["cost"]) == (5, 500, 100, 4.375)
    assert (total["failed_cost"], total["estimated_cost"], total["unpriced_calls"]) == (0.125, 0.125, 1)
    printed = command("spend").out
    for part in ("████", "~$4.38+", "20% of the input", "$0.1250 went to 1 failed", "1 call is unknown"):
        assert part in printed
    assert 'No call has a label "modle"' in command("spend", "--by", "modle").err


def test_any_period_is_exact_to_the_minute(store):
    pick = random.Random(1)
    times = [1_000 * DAY + pick.uniform(0, 4 * DAY) for _ in range(60)]
    for number, at in enumerate(times):
        record(store, session(f"s{number}", [{}], at=at))
    for _ in range(60):
        since, until = sorted(1_000 * DAY + pick.randrange(0, 4 * DAY + 1, pick.choice([60, DAY])) for _ in range(2))
        assert store.spend(since=since, until=until).total.calls == sum(since <= at < until for at in times)


def test_it_agrees_with_a_run_that_is_killed_and_resumed(store):
    first, reserved, done = started("r"), *answered()
    store.begin(first).close()
    for event in (reserved, ev.RunResumed(), reserved, done):
        with closing(store.reopen("r")) as writer:
            writer.append(event)
        total, result = store.spend().total, store.result("r")
        assert (total.calls, total.cost) == (len(result.calls), result.usage.cost)
    assert (total.failed_calls, total.failed_cost) == (1, 2.0)


def test_pruning_a_customer_keeps_what_was_spent(store, command, week):
    before = spend(command, "--by", "customer")
    assert [
        run["run_id"] for run in json.loads(command("runs", "--all", "--label", "customer=acme", "--json").out)["runs"]
    ] == ["acme", "old"]
    assert "Kept 2 runs of other workspaces" in command("prune", "--label", "customer=acme").err
    assert "Deleted 2 runs" in command("prune", "--label", "customer=acme", "--all").out
    assert [run.run_id for run in store.runs()] == ["none", "bolt"]
    assert spend(command, "--by", "customer") == before


def test_csv_is_safe_in_a_spreadsheet(store, command):
    names = ["=1+1", " @SUM(A1)", "\t-2", '+a,"b"\n=c', "plain \udc80"]
    for number, name in enumerate(names):
        record(store, session(f"s{number}", [{"cost": 10 - number}], labels={"who": name}))
    rows = list(csv.DictReader(command("spend", "--csv", "--by", "who").out.splitlines()))
    assert [row["key"] for row in rows] == ["'=1+1", "'@SUM(A1)", "'-2", '\'+a,"b" =c', "plain \\udc80"]
    assert [float(row["cost"]) for row in rows] == [10, 9, 8, 7, 6]


@pytest.mark.parametrize("options", [["--since", "soon"], ["--csv", "--html", "a"], ["--since", "1d", "--until", "2d"]])
def test_unclear_options_are_refused(command, options):
    assert command("spend", *options, status=2).err.count("\n") == 1


def test_an_empty_store_is_not_created(store, command):
    assert spend(command)["total"]["cost"] == 0
    assert "No call" in command("spend").out
    assert "No call" in Path(command("spend", "--html", ".").out.strip()).read_text()
    assert not store.path.exists()


def test_it_shows_each_quotas_use(store, command):
    config = {
        "defaults": {"model": "ollama:small"},
        "quotas": [{"per": "customer", "period": "month", "max_tokens": 500_000}],
    }
    Path("quotas.json").write_text(json.dumps(config))
    with Orchestrator(config, store=store, stand_in=ScriptedModel(["Hi"])) as orchestrator:
        used = orchestrator.complete_sync("Hello", labels={"customer": "acme"}).usage.tokens
    [quota] = spend(command, "--config", "quotas.json")["quotas"]
    assert (quota["value"], quota["tokens"]) == ("acme", used)
    assert f"{used} of 500,000 tokens" in command("spend", "--config", "quotas.json").out
    assert command("runs").out.split()[-5:] == ["complete", "1", "$0.00", "customer=acme", "Hello"]


def test_the_page_fits_both_widths_offline_and_text_stays_text(store, command, week):
    record(store, session("markup", [{"cost": 1.0}], labels={"customer": MARKUP + "w" * 200}))
    path = Path(command("spend", "--by", "customer", "--html", "spend.html").out.strip())
    with chromium() as browser:
        for width in WIDTHS:
            with opened(browser, path, width) as page:
                assert page.eval_on_selector(".scroll", "box => box.scrollWidth <= box.clientWidth")
                heights = page.eval_on_selector_all(".column > i", "bars => bars.map(bar => bar.offsetHeight)")
                assert [height / heights[0] * 2 for height in heights] == pytest.approx([2, 2.125, 1, 0.25], abs=0.05)
                assert (page.locator(".column").count(), page.locator("#mark, img").count()) == (10, 0)
                assert "$5.38" in page.inner_text("#cost")
                assert MARKUP in page.inner_text("#rows")


def test_a_pruned_run_that_is_brought_back_counts_once(store):
    events = whole_run("order-1")
    record(store, events)
    store.delete(["order-1"])
    later = answered("a/1")
    store.catch_up([*events, *later])[1].close()
    assert (store.spend().total.calls, store.spend().total.cost) == (2, 0.5)
