import json
import subprocess

import pytest
from support.task_folders import COMMAND, pointsman, snapshot, statuses, subtask, write_feature, write_shop

from pointsman.coding.tasks import changes, views
from pointsman.core.errors import InputError

READY = {"ready": ["gift-cards/02", "gift-cards/03"]}


def edit(path, **fields):
    path.write_text(json.dumps({**json.loads(path.read_text()), **fields}))


def test_the_commands_take_a_feature_to_its_end(tmp_path):
    folder = write_shop(tmp_path)
    (tmp_path / "cards").mkdir()

    def tasks(*arguments):
        done = pointsman("code", "tasks", *arguments, cwd=tmp_path / "cards")
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert json.loads(tasks("next", "--json")) == READY
    assert "waits for 02, 03" in tasks("blocked")
    assert [line.split()[0][-2:] for line in tasks("deps", "gift-cards", "4").splitlines()] == ["04", "02", "01", "03"]
    assert "Redeem at checkout" in tasks("parallel")
    assert "in_progress" in tasks("start", "gift-cards/02")
    tasks("complete", "gift-cards", "02", "Wrote the codes")
    tasks("complete", "gift-cards/03", "Done")
    assert "75% (3/4)" in tasks("status")
    tasks("complete", "gift-cards", "04")
    task = json.loads((folder / "task.json").read_text())
    assert (task["status"], task["completed_count"]) == ("completed", 4)
    assert json.loads((folder / "subtask_02.json").read_text())["completion_summary"] == "Wrote the codes"
    assert tasks("validate") == "All checks passed.\n"


DEVIATIONS = {
    "whole ids": lambda path: edit(path, depends_on=["gift-cards-01"]),
    "numbers": lambda path: edit(path, seq=2, depends_on=[1]),
    "one dependency as text": lambda path: edit(path, depends_on="01"),
    "nulls": lambda path: edit(path, depends_on=None, deliverables=None, seq=None, title=None),
    "another status word": lambda path: edit(path, status="To-Do"),
    "a titled name": lambda path: path.rename(path.with_name("subtask_02_codes.json")),
    "BOM and CRLF": lambda path: path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b", ", b",\r\n")),
    "no task.json": lambda path: path.with_name("task.json").unlink(),
    "notes": lambda path: path.with_name("PLAN.md").write_text("# Plan"),
    "feature in progress": lambda path: edit(path.with_name("task.json"), status="in_progress", subtask_count=1),
}


@pytest.mark.parametrize("deviate", DEVIATIONS.values(), ids=DEVIATIONS)
def test_deviations_are_read_and_written(tmp_path, deviate):
    deviate(write_shop(tmp_path) / "subtask_02.json")
    assert views.ready(root=tmp_path) == READY
    changes.complete("gift-cards", 2, "Done", root=tmp_path)
    assert views.ready(root=tmp_path) == {"ready": ["gift-cards/03"]}


FAULTS = {
    "not valid JSON": lambda path: path.write_text('{"title": "cut sho'),
    "JSON object": lambda path: path.write_text("[]"),
    "not UTF-8": lambda path: path.write_bytes(b"\xff\xfe"),
    "larger than": lambda path: path.write_text(" " * 2_000_000),
    "status 'maybe'": lambda path: edit(path, status="maybe"),
    "depends on 07": lambda path: edit(path, depends_on=["07"]),
    "depends on other-01": lambda path: edit(path, depends_on=["other-01"]),
    "cycle": lambda path: edit(path, depends_on=["02"]),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_named_and_hides_no_other_feature(tmp_path, fault):
    write_shop(tmp_path)
    broken = write_feature(tmp_path, "broken", [subtask("One"), subtask("Two", after=["01"])])
    FAULTS[fault](broken / "subtask_01.json")
    view = views.ready(root=tmp_path)
    assert view["ready"] == READY["ready"]
    assert len(view["errors"]) == 1 and fault in view["errors"][0] and "tasks/broken" in view["errors"][0]
    assert not views.validate(root=tmp_path)["valid"] and views.validate("gift-cards", root=tmp_path)["valid"]


def test_validate_exits_1_on_an_error(tmp_path):
    (write_shop(tmp_path) / "subtask_04.json").unlink()
    done = pointsman("code", "tasks", "validate", "--root", tmp_path)
    assert done.returncode == 1 and "subtask_count 4" in done.stdout


def test_closed_features_offer_nothing(tmp_path):
    write_feature(tmp_path, "old", [subtask("Left over")], status="archived")
    write_feature(tmp_path, "completed/older", [subtask("Left over")])
    assert views.ready(root=tmp_path) == {"ready": []}
    with pytest.raises(changes.ClaimError, match="archived"):
        changes.start("old", 1, root=tmp_path)


def test_a_write_keeps_unknown_fields_and_their_order(tmp_path):
    path = write_shop(tmp_path) / "subtask_02.json"
    edit(path, suggested_agent={"名前": ["é", "\ud800"]})
    before = json.loads(path.read_text())
    changes.start("gift-cards", "02", root=tmp_path, agent="me")
    after = json.loads(path.read_text(encoding="utf-8"))
    assert list(after.items())[: len(before)] == list({**before, "status": "in_progress"}.items())
    assert after["agent_id"] == "me"


def test_a_feature_stays_open_while_a_file_is_broken(tmp_path):
    folder = write_feature(tmp_path, "half", [subtask("One"), subtask("Two")])
    (folder / "subtask_02.json").write_text("{")
    changes.complete("half", 1, root=tmp_path)
    assert json.loads((folder / "task.json").read_text())["status"] == "active"


@pytest.mark.parametrize(("seq", "why"), [("01", "is completed"), ("04", "waits for 02, 03")])
def test_only_a_ready_subtask_can_be_started(tmp_path, seq, why):
    write_shop(tmp_path)
    with pytest.raises(changes.ClaimError, match=why):
        changes.start("gift-cards", seq, root=tmp_path)


def test_only_one_of_many_processes_claims_a_subtask(tmp_path):
    folder = write_shop(tmp_path)
    command = [*COMMAND, "code", "tasks", "start", "gift-cards", "02", "--root", tmp_path, "--agent"]
    racers = [subprocess.Popen([*command, str(number)], stderr=subprocess.DEVNULL) for number in range(6)]
    codes = [racer.wait() for racer in racers]
    assert sorted(codes) == [0, 1, 1, 1, 1, 1]
    assert json.loads((folder / "subtask_02.json").read_text())["agent_id"] == str(codes.index(0))
    changes.release("gift-cards", 2, root=tmp_path)
    assert statuses(folder)[1] == "pending"


@pytest.mark.parametrize(
    "arguments", [("gift-card", 2), ("../tasks/gift-cards", 2), ("gift-cards", 9), ("gift-cards", 2, "x" * 201)]
)
def test_bad_arguments_change_nothing(tmp_path, arguments):
    folder = write_shop(tmp_path)
    before = snapshot(folder)
    with pytest.raises(InputError):
        changes.complete(*arguments, root=tmp_path)
    assert snapshot(folder) == before


def test_a_link_out_of_the_project_is_not_written_through(tmp_path):
    outside = tmp_path / "settings.json"
    outside.write_text("{}")
    link = write_shop(tmp_path / "project") / "subtask_02.json"
    link.unlink()
    link.symlink_to(outside)
    with pytest.raises(InputError, match="outside"):
        changes.start("gift-cards", 2, root=tmp_path / "project")
    assert outside.read_text() == "{}"


def test_a_new_feature_is_valid_and_takes_a_free_name(tmp_path):
    write_shop(tmp_path)
    steps = [{"title": "One", "deliverables": ["a.py"], "acceptance_criteria": ["ok"]}] * 2
    feature = changes.create("Gift cards!", "Again", [steps[0], {**steps[1], "depends_on": [1]}], root=tmp_path)
    assert feature.slug == "gift-cards-2"
    assert views.validate(feature.slug, root=tmp_path) == {"valid": True, "errors": [], "warnings": []}
    assert views.ready(feature.slug, root=tmp_path) == {"ready": ["gift-cards-2/01"]}
