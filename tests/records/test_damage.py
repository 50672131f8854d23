import json
import shutil
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import pytest
from support.recorded import record, whole_run

from pointsman.cli.app import dispatch
from pointsman.core.errors import StoreError
from pointsman.core.messages import Message
from pointsman.records.salvage import salvage
from pointsman.records.store import Store

PAGE = 4096
RUNS = 40
FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "store-1"


def text(number):
    return f"Answer {number} " * (400 if number % 10 == 0 else 2)


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    with Store(tmp_path_factory.mktemp("sound")) as store:
        record(store, whole_run("pruned"))
        for n in range(RUNS):
            history = (Message("user", f"Before {n}"),)
            record(store, whole_run(f"run-{n}", text=text(n), goal="Goal " * 40, history=history, labels={"n": str(n)}))
        store.delete(["pruned"])
    return store.path


def damaged(store, source, page):
    store.close()
    shutil.rmtree(store.path, ignore_errors=True)
    shutil.copytree(source, store.path)
    with (path := store.path / "runs" / "runs.db").open("r+b") as file:
        file.seek((page - 1) * PAGE)
        file.write(bytes(PAGE))
    return path


def root(source, name):
    with closing(sqlite3.connect(f"{(source / 'runs' / 'runs.db').as_uri()}?immutable=1", uri=True)) as connection:
        return connection.execute("SELECT rootpage FROM sqlite_master WHERE name = ?", (name,)).fetchone()[0]


@pytest.mark.parametrize("name", ["runs", "sqlite_autoindex_runs_1", "labels", "spend"])
def test_runs_are_listed_read_and_totalled_without_one_table(store, command, sound, name):
    damaged(store, sound, root(sound, name))
    assert len(json.loads(command("runs", "--all", "-n", "0", "--json").out)["runs"]) == RUNS
    assert [run.run_id for run in store.runs(labels={"n": "7"})] == ["run-7"]
    assert json.loads(command("show", "run-10", "--json").out)["output"] == text(10)
    assert json.loads(command("spend", "--json").out)["total"]["calls"] == RUNS + (name != "spend")


@pytest.mark.parametrize(("page", "least"), [(4, RUNS), (30, RUNS - 4)])
def test_prune_deletes_what_it_can(store, command, sound, page, least):
    damaged(store, sound, page)
    printed = command("prune", "--keep", "0", "--all", "--json")
    deleted = json.loads(printed.out)["deleted"]
    assert len(deleted) >= least
    assert len(store.runs()) == RUNS - len(deleted)
    assert "pointsman salvage" in printed.err


@pytest.mark.parametrize("page", [*range(1, 11), 25, 30, 35])
def test_a_salvage_loses_only_what_was_on_the_page(store, command, sound, page):
    path = damaged(store, sound, page)
    before = path.read_bytes()
    found = json.loads(command("salvage", "--json").out)
    assert path.read_bytes() == before
    assert len(found["whole"]) >= (RUNS if page <= 5 else RUNS - 6)
    with Store(found["path"]) as new, Store(sound) as old:
        for run_id in found["whole"]:
            assert new.events(run_id) == old.events(run_id)[: None if page <= 5 else len(new.events(run_id))]
        assert all(new.result(run_id).error.code == "RECORD_DAMAGED" for run_id in found["cut_short"])
        assert not new.has("pruned")
        assert page > 5 or new.spend(by="n") == old.spend(by="n")
    assert "never overwrites" in command("salvage", found["path"], status=2).err


@pytest.fixture(scope="module")
def chat(tmp_path_factory):
    """Runs that share one long goal and the start of their histories, with the pages that hold those."""
    with Store(tmp_path_factory.mktemp("chat")) as store:
        for n in range(12):
            history = tuple(Message("user", f"Turn {turn} " * 100) for turn in range(n))
            record(store, whole_run(f"run-{n}", goal=text(0) * 3, history=history)[: -1 if n == 11 else None])
    data = (store.path / "runs" / "runs.db").read_bytes()
    marks = (b"Turn 5 " * 100, (text(0) * 2).encode()[: PAGE - 100])
    return store.path, {data.rindex(mark) // PAGE + 1 for mark in marks}


def test_one_page_of_shared_text_does_not_cost_every_run(store, chat, tmp_path):
    source, pages = chat
    for page in pages:
        damaged(store, source, page)
        found = salvage(store.path, tmp_path / str(page))
        assert (len(found.whole + found.with_gaps), "run-10" in found.with_gaps) == (12, True)
        with Store(tmp_path / str(page)) as new:
            assert (new.result("run-10").output, new.result("run-11").error.code) == ("Hello", "RECORD_DAMAGED")
            assert new.started("run-11").history[-1].content.startswith("Turn 10")
        assert len(store.delete(run.run_id for run in store.runs())) == 12


def test_a_new_run_mends_the_damaged_text_that_it_shares(store, chat):
    source, _ = chat
    path = damaged(store, source, 1)
    path.write_bytes((source / "runs" / "runs.db").read_bytes().replace(b"Answer 0 " * 200, b"Spoiled! " * 200))
    with pytest.raises(StoreError):
        store.events("run-0")
    record(store, whole_run("new", goal=text(0) * 3))
    assert store.result("new").goal == store.result("run-0").goal == text(0) * 3


@pytest.mark.parametrize("name", ["parts", "sqlite_autoindex_parts_1", "uncounted", "pruned"])
def test_prune_does_without_one_table(store, sound, name):
    damaged(store, sound, root(sound, name))
    assert len(store.delete(run.run_id for run in store.runs())) == RUNS
    assert not store.runs()


def test_a_salvage_reads_the_write_ahead_log(store, tmp_path):
    record(store, whole_run("new"))
    shutil.copytree(store.path, tmp_path / "copy")
    assert salvage(tmp_path / "copy", tmp_path / "new").whole == ["new"]


def test_no_page_of_a_format_1_store_takes_a_command_down(store, tmp_path):
    readable = []
    for page in range(1, (FORMAT_1 / "runs" / "runs.db").stat().st_size // PAGE + 1):
        damaged(store, FORMAT_1, page)
        assert len(salvage(store.path, tmp_path / str(page)).whole) >= (3 if page <= 5 else 1)
        with suppress(StoreError):
            readable += [page] * (len([store.result(run.run_id) for run in store.runs()]) == 3)
        for words in ("runs --all", "spend", "prune --keep 0 --all"):
            assert dispatch(words.split()) == (page == 1)
    assert {2, 3, 4} <= set(readable)


def test_prune_shrinks_a_store_that_another_program_has_open(store):
    for n in range(60):
        record(store, whole_run(f"run-{n}", text=f"{n:3}" * 30_000, goal="Goal"))
    store.close()

    def size():
        return sum(path.stat().st_size for path in (store.path / "runs").iterdir())

    before = size()
    with closing(sqlite3.connect(store.path / "runs" / "runs.db")) as other:
        other.execute("SELECT count(*) FROM runs").fetchall()
        store.delete(f"run-{n}" for n in range(30))
        assert size() < 0.6 * before
