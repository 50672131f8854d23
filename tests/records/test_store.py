import asyncio
import os
import sqlite3
import subprocess
import sys
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support.recorded import answered, call, record, started, whole_run

from pointsman.core import events as ev
from pointsman.core.errors import InputError, StoreError
from pointsman.core.messages import Attachment, Message
from pointsman.core.state import RunState
from pointsman.records.store import Store

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX")


def database(store):
    return store.path / "runs" / "runs.db"


def tamper(store, statement):
    with closing(sqlite3.connect(database(store), isolation_level=None)) as connection:
        connection.execute(statement)


def child(store, body):
    """Another process, with the same store open."""
    head = "import sys\nfrom pointsman.records.store import Store\nfrom support.recorded import *\n"
    head += "from pointsman.core.errors import StoreError\nstore = Store(sys.argv[1])\n"
    return subprocess.Popen(
        [sys.executable, "-c", head + textwrap.dedent(body), store.path],
        cwd=Path(__file__).parents[1],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def test_any_string_comes_back_exactly(store):
    numbers = iter(range(10**6))

    @settings(max_examples=50, derandomize=True, deadline=None, database=None)
    @given(st.text(st.characters(exclude_categories=())))
    @example("\x00 \ud83d\ude00 \udc80 \U0001f600 '; DROP TABLE runs; --")
    def check(text):
        events = whole_run(f"run-{next(numbers)}", text=text)
        assert store.events(record(store, events)) == events
        assert store.runs(limit=1)[0].goal == text[:200]

    check()


def test_the_result_is_the_fold_of_the_events(store):
    events = whole_run()
    assert store.result(record(store, events)).to_dict() == RunState(events).result().to_dict()


def test_catch_up_adds_what_is_missing_and_refuses_another_history(store):
    events = whole_run()
    for given_count, expected_count in [(3, 3), (6, 6), (2, 6)]:
        longer, writer = store.catch_up(events[:given_count])
        writer.close()
        assert longer == store.events(events[0].run_id) == events[:expected_count]
    assert store.catch_up([*events[:2], *events[3:]]) is None
    assert store.runs()[0].status == "interrupted"
    assert store.events(events[0].run_id) == events[:6]


def test_reading_creates_nothing(store):
    assert store.runs() == store.delete(["x"]) == []
    for use in (lambda: store.resolve("last", "."), lambda: store.reopen("x"), lambda: store.result("x")):
        with pytest.raises(InputError, match="no run"):
            use()
    assert not store.path.exists()


def test_resolve(store, tmp_path):
    day = "20270102-111341-"
    for run_id, workspace in [("aa", "one"), ("ab", "one"), ("a", "two")]:
        record(store, whole_run(day + run_id, workspace=tmp_path / workspace))
    assert store.resolve("last", tmp_path / "one") == day + "ab"
    assert store.resolve("LAST", tmp_path / "one" / ".." / "two") == day + "a"
    assert store.resolve(day + "a", tmp_path) == day + "a"
    with pytest.raises(InputError, match=r"several runs.*-aa"):
        store.resolve("2027", tmp_path)
    for wrong in ("last", "", "%", "2027_", "\udc80"):
        with pytest.raises(InputError, match="no run"):
            store.resolve(wrong, tmp_path)
    store.delete([day + "a", day + "aa"])
    assert store.resolve("20", tmp_path) == day + "ab"


def test_a_callers_id_is_exact(store):
    ids = ["order-10", "Order-10", " order-10 ", "../注文 1", "last", "007", "7", "%"]
    for run_id in ids:
        record(store, whole_run(run_id, text=run_id))
    assert [store.result(store.resolve(run_id, ".")).output for run_id in ids] == ids
    with pytest.raises(InputError, match="no run"):
        store.resolve("order-1", ".")


def test_a_listing_agrees_with_the_result_after_every_event(store):
    first, *rest = [
        *whole_run()[:6],
        ev.CallStarted(call=call("a/1", cost=3.0)),
        ev.RunResumed(),
        ev.CallStarted(call=call("a/1", cost=None)),
        ev.CallFinished(call=call("a/1", outcome="transient", cost=0.0)),
        ev.CallStarted(call=call("a/1")),
        *answered("a/1"),
        ev.CallFinished(call=call("a/2", outcome="ok", cost=None)),
        ev.RunFinished(status="failed"),
    ]
    store.begin(first).close()
    for event in rest:
        with closing(store.reopen(first.run_id)) as writer:
            writer.append(event)
        listed, result = store.summary(first.run_id), store.result(first.run_id)
        assert (listed.calls, listed.tokens, listed.cost) == (len(result.calls), result.usage.tokens, result.usage.cost)
    assert (listed.status, listed.mode, listed.cost) == ("failed", "team", None)


def test_a_run_has_one_writer_in_a_process(store):
    writer = store.begin(started("r"))
    with Store(store.path) as other, pytest.raises(InputError, match="already running"):
        other.reopen("r")
    with child(store, "print(store.summary('r').status)") as process:
        assert process.stdout.read() == "running\n"
    writer.close()
    second = store.reopen("r")
    writer.close()
    assert store.summary("r").status == "running"
    with pytest.raises(StoreError, match="closed"):
        writer.append(ev.RunResumed())
    second.close()
    with pytest.raises(InputError, match="already recorded"):
        store.begin(started("r"))
    assert store.summary("r").status == "interrupted"


def test_a_lock_dies_with_its_process(store):
    record(store, whole_run("before"))
    files = sorted(store.path.rglob("*"))
    body = """
        writer = store.begin(started("r"))
        for event in [*answered(), answered("a/1")[0]]:
            writer.append(event)
        print(flush=True)
        input()
    """
    with child(store, body) as process:
        process.stdout.readline()
        assert store.summary("r").status == "running"
        assert [each.outcome for each in store.result("r").calls] == ["ok", "running"]
        assert store.delete(["r"]) == []
        with pytest.raises(InputError, match="already running"):
            store.reopen("r")
        process.kill()
    assert (store.summary("r").status, store.summary("r").cost) == ("interrupted", 2.25)
    assert [each.outcome for each in store.result("r").calls] == ["ok", "lost"]
    store.reopen("r").close()
    assert sorted(store.path.rglob("*")) == files


def test_processes_and_threads_share_a_new_store(store):
    body = "import os\ninput()\nfor n in range(30): record(store, whole_run(f'p{os.getpid()}-{n}'))"
    processes = [child(store, body) for _ in range(4)]
    with ThreadPoolExecutor(8) as pool:
        ended = [pool.submit(process.communicate, "\n") for process in processes]
        list(pool.map(lambda n: record(store, whole_run(f"t{n}")), range(30)))
    assert all(each.result() for each in ended)
    assert [process.returncode for process in processes] == [0] * 4
    assert [store.result(run.run_id).output for run in store.runs()] == ["Hello"] * 150


@posix
def test_a_forked_child_records_after_its_parent_closes(store):
    body = """
        import os
        record(store, whole_run("parent"))
        wait, go = os.pipe()
        ready, tell = os.pipe()
        if os.fork() == 0:
            record(store, whole_run("early"))
            os.write(tell, b".")
            os.read(wait, 1)
            record(store, whole_run("late"))
            os._exit(0)
        os.read(ready, 1)
        store.close()
        os.write(go, b".")
        os.wait()
    """
    child(store, body).communicate()
    assert [run.run_id for run in store.runs()] == ["late", "early", "parent"]


@posix
def test_only_the_owner_can_read_it(store):
    before = os.umask(0)
    try:
        record(store, whole_run())
    finally:
        os.umask(before)
    modes = {path.name: path.stat().st_mode & 0o077 for path in [store.path, *store.path.rglob("*")]}
    assert "runs.db-wal" in modes
    assert set(modes.values()) == {0}


def test_a_newer_format_is_refused_and_left_alone(store):
    record(store, whole_run())
    store.close()
    tamper(store, "PRAGMA user_version = 99")
    before = database(store).read_bytes()
    for use in (store.runs, lambda: store.begin(started("new"))):
        with pytest.raises(StoreError, match=r"format 99.*upgrade"):
            use()
    assert database(store).read_bytes() == before


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE events SET body = CAST(replace(CAST(body AS TEXT), 'Hello', 'Jello') AS BLOB) WHERE key >> 32 = 1",
        "DELETE FROM events WHERE key = (1 << 32) + 2",
        "DELETE FROM events WHERE key >> 32 = 1",
        "UPDATE events SET calls = x'00ff', cost = 'free', checksum = 0 WHERE key >> 32 = 1",
    ],
)
def test_a_damaged_run_harms_no_other(store, command, damage):
    record(store, whole_run("hurt"))
    record(store, whole_run("sound"))
    tamper(store, damage)
    for use in (store.result, store.reopen, store.reopen):
        with pytest.raises(StoreError, match="run hurt is damaged"):
            use("hurt")
    assert [run.run_id for run in store.runs()] == ["sound", "hurt"]
    assert "sound" in command("runs", "--all").out
    assert store.delete(["hurt"]) == ["hurt"]
    assert store.result("sound").ok


def test_a_damaged_file_is_named_and_left_alone(store):
    record(store, whole_run())
    store.close()
    database(store).write_bytes(b"not a database" * 1000)
    for use in (store.runs, lambda: store.begin(started("new"))):
        with pytest.raises(StoreError, match=r"runs.db is damaged"):
            use()
    assert database(store).read_bytes() == b"not a database" * 1000


def test_a_file_in_place_of_the_folder(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StoreError, match="cannot use the run store"):
        Store(tmp_path / "file").begin(started())


@posix
def test_a_full_disk_leaves_a_whole_prefix(store):
    record(store, whole_run("before"))
    store.close()
    body = """
        import resource
        writer = store.begin(started("r"))
        resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, -1))
        for event in [*answered(text="x" * 500_000), ev.RunFinished(status="ok")]:
            try:
                writer.append(event)
            except StoreError as error:
                print(error)
        writer.close()
    """
    errors = child(store, body).communicate()[0].splitlines()
    assert len(errors) == 2
    assert all("full" in error and "runs.db" in error for error in errors)
    assert [event.type for event in store.events("r")] == ["run_started", "call_started"]
    assert store.result("before").ok


@pytest.mark.parametrize("kept", [10, 500_000])
def test_stale_runs_and_deleting_them(store, kept):
    old = time.time() - 1000
    record(store, [started("old", at=old, goal="private " * 100_000), ev.RunFinished(status="ok", at=old)])
    record(store, [started("waiting", at=old, goal="x" * kept), ev.RunFinished(status="awaiting_approval", at=old)])
    record(store, [started("resumed", at=old), ev.RunResumed()])
    with closing(store.begin(started("live", at=old))):
        record(store, whole_run("new"))
        assert [run.run_id for run in store.stale(before=old + 1)] == ["old"]
        assert [run.run_id for run in store.stale(keep=1)] == ["resumed", "old"]
        assert store.delete(["old", "live"]) == ["old"]
    store.close()
    left = b"".join(path.read_bytes() for path in (store.path / "runs").iterdir())
    assert b"private" not in left
    assert len(left) < kept + 100_000


def chat(store, turns, picture=()):
    """A run for each turn, which holds every message before it."""
    history = (Message("user", "Look", attachments=picture),)
    for turn in range(turns):
        said = (Message("user", f"Question {turn} " * 20), Message("assistant", f'Answer "{turn}" \udc80\\' * 60))
        record(store, [started(f"turn-{turn}", history=history), ev.RunFinished(status="ok", messages=said)])
        history += said
    return history


def size(store):
    store.close()
    return sum(path.stat().st_size for path in (store.path / "runs").iterdir())


def test_a_chat_takes_space_in_step_with_its_length(tmp_path):
    short, long = Store(tmp_path / "short"), Store(tmp_path / "long")
    chat(short, 30)
    history = chat(long, 300)
    assert long.started("turn-299").history == history[:-2]
    assert size(long) < 12 * size(short)


def test_runs_share_an_attachment_until_the_last_is_deleted(store):
    picture = (Attachment("image/png", "cat.png", data="private" * 100_000),)
    history = chat(store, 12, picture)
    record(store, [started("other", attachments=picture)])
    assert size(store) < 900_000
    store.delete([f"turn-{turn}" for turn in (0, 1, 5, 11)] + ["other"])
    for turn in (2, 6, 10):
        assert store.started(f"turn-{turn}").history == history[: 1 + 2 * turn]
    store.delete([run.run_id for run in store.runs()])
    assert size(store) < 50_000
    assert not any(word in database(store).read_bytes() for word in (b"private", b"Question"))


async def test_a_tasks_start_is_recorded_even_if_no_call_follows(store):
    events = whole_run()
    with closing(store.begin(events[0])) as writer:
        for event in events[1:4]:
            writer.append(event)
        await asyncio.sleep(0.05)
        assert store.events(events[0].run_id) == events[:4]
        writer.append(events[-2])
    assert store.events(events[0].run_id) == [*events[:4], events[-2]]
