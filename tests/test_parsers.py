"""Seeded properties of what the project parses itself: it reads what was written, or says what is wrong."""

import csv
import json
import re
import tempfile
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st
from support.task_folders import write_shop

from pointsman import Agent, InputError, Orchestrator
from pointsman.coding import route_request
from pointsman.coding.tasks import views
from pointsman.learning.rows import read_rows
from pointsman.testing import ScriptedModel

SEEDED = settings(max_examples=100, derandomize=True, deadline=None, database=None)
COLUMNS = {"prompt": (), "expected": ()}
CELLS = st.text('ab é中,;\t"\n', min_size=1, max_size=12).map(lambda text: f"q{text}z")
JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 99) | st.text('01a-/ `"\n', max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("ab", max_size=2), inner, max_size=2),
    max_leaves=5,
)


@SEEDED
@given(st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=4), st.sampled_from(",;\t"), st.booleans())
def test_a_table_is_read_as_it_was_written(rows, separator, with_mark):
    with tempfile.TemporaryDirectory() as folder:
        with open(
            path := Path(folder, "a.csv"), "w", newline="", encoding="utf-8-sig" if with_mark else "utf-8"
        ) as file:
            csv.writer(file, delimiter=separator).writerows([tuple(COLUMNS), *rows])
        assert [(row.text("prompt"), row.text("expected")) for row in read_rows(path, COLUMNS)] == rows


@SEEDED
@given(
    st.lists(
        st.sampled_from(
            [b"prompt", b",", b"\n", b"\r", b'"', b"{", b"}", b"[", b":", b"\0", b"\xff", b"\x1f\x8b", b"1"]
        )
    )
)
def test_any_bytes_after_a_good_row_keep_it_or_give_an_error_that_names_the_file(pieces):
    tail = b"".join(pieces)
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "rows")).write_bytes(b"prompt,expected\nq,a\n" + tail)
        try:
            rows = read_rows(path, COLUMNS)
        except InputError as error:
            assert str(path) in str(error)
            # Only a quote, a third cell or bytes that are not text can spoil the table.
            assert re.search(rb'["\0\xff\x8b]|,[^\r\n]*,', tail)
        else:
            assert (rows[0].text("prompt"), rows[0].text("expected")) == ("q", "a")
            assert all(row.fields for row in rows)


@SEEDED
@given(
    st.dictionaries(st.sampled_from(["id", "seq", "title", "status", "depends_on", "parallel", "deliverables"]), JSON)
)
def test_no_subtask_file_breaks_the_task_folder(fields):
    with tempfile.TemporaryDirectory() as root:
        path = write_shop(Path(root)) / "subtask_02.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | fields))
        assert "gift-cards/03" in views.ready(None, root=root)["ready"]
        assert json.dumps([views.status(None, root=root), views.validate(None, root=root)])
        assert route_request("continue gift-cards", root=root).reason


@SEEDED
@given(
    JSON,
    st.sampled_from(["{}", "```json\n{}\n```", "Here it is:\r\n```\r\n{}\r\n```\r\nDone.", "<think>```</think>\n{}"]),
)
def test_json_is_found_however_a_model_wraps_it(value, wrapping):
    model = ScriptedModel([wrapping.format(json.dumps([value], indent=1))])
    result = Orchestrator(model=model).run_agent_sync(Agent(name="x"), "Go.", output_type={"type": "array"})
    assert result.structured == [value]


@SEEDED
@given(
    st.dictionaries(st.text("ab", max_size=2), JSON, max_size=3),
    st.sampled_from(["", "Here it is: ", "Sure [1], for {name}:\n", '"Done", I say. ']),
    st.sampled_from(["", " Hope that helps!", "\n\nSee [the docs] or [2]."]),
)
def test_an_object_is_found_amid_a_sentence(value, before, after):
    orchestrator = Orchestrator(model=ScriptedModel([f"{before}{json.dumps(value)}{after}"]))
    assert orchestrator.complete_sync("Go.", output_type={"type": "object"}).structured == value
