import gzip
import json

import pytest

from pointsman.core.errors import InputError
from pointsman.learning.outcomes import read_outcomes
from pointsman.learning.rows import Row, read_rows

COLUMNS = {"prompt": ("question",), "expected": ()}
CLEAN = [("Add 1, 2", "3"), ('Say "hi";\nthen stop', "hi")]
LINES = "\n".join(json.dumps({"prompt": prompt, "expected": expected}) for prompt, expected in CLEAN)
TABLE = 'prompt,expected\n"Add 1, 2",3\n"Say ""hi"";\nthen stop",hi\n'


def write(folder, name, content):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", LINES),
        ("a.jsonl", "\ufeff\r\n" + LINES.replace("\n", "\r\n\r\n")),
        ("a.txt", LINES.replace("prompt", "Question")),
        ("a.jsonl.gz", gzip.compress(LINES.encode(), mtime=0)),
        ("a.json", json.dumps([json.loads(line) for line in LINES.splitlines()], indent=2)),
        ("a.csv", TABLE),
        ("A.CSV", "\ufeff" + TABLE.replace("\n", "\r\n")),
        ("a.csv", "Prompt\n,\n" + TABLE + ",\n\nprompt,expected\n"),
        ("a.csv", 'sep=;\n Question ;EXPECTED;\nAdd 1, 2;3;\n"Say ""hi"";\nthen stop"; hi;\n'),
        ("a.tsv", 'expected\tprompt\n3\tAdd 1, 2\nhi\t"Say ""hi"";\nthen stop"'),
    ],
)
def test_every_form_gives_the_same_rows(tmp_path, name, content):
    rows = read_rows(write(tmp_path, name, content), COLUMNS)
    assert [(row.text("prompt"), row.text("expected")) for row in rows] == CLEAN


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "has no rows"),
        ("a.csv", "a,b\n1,2", 'no column named "prompt"'),
        ("a.csv", "prompt,expected\nAdd 1, 2,3", "line 2: more cells than columns"),
        ("a.csv", 'prompt,expected\nok,1\n"never closed,1\nnext,2', "line 3: a quote is not closed"),
        ("a.csv", "prompt,Prompt\na,b", '"prompt" appears twice'),
        ("a.csv", "prompt\ncafé".encode("cp1252"), "save it as UTF-8"),
        ("a.jsonl", '{"prompt": "a"}\n{"prompt": "b"\n{"prompt": "c"}', "line 2: not valid JSON"),
        ("a.jsonl", '{"prompt": "a"}\n\n"b"', "line 3: a row must be a JSON object"),
        ("a.jsonl", "[" * 100_000, "nested too deeply"),
        ("a.jsonl.gz", gzip.compress(LINES.encode(), mtime=0)[:-9], "not complete"),
        ("a.xlsx", b"PK", "save it as CSV"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        read_rows(write(tmp_path, name, content), COLUMNS)


@pytest.mark.parametrize("written", [0.5, "0.5", " 0,5", "50%", "50 %", "$0.50", "5E-1", "0,500"])
def test_numbers_as_spreadsheets_write_them(written):
    assert Row("here", {"score": written}).number("score") == 0.5


@pytest.mark.parametrize("written", ["1,234", "nan", float("inf"), "half", None, [1]])
def test_unclear_numbers_are_refused(written):
    with pytest.raises(InputError, match='here: "score"'):
        Row("here", {"score": written}).number("score")


def test_outcomes_may_have_a_row_for_each_model_and_repeats_are_averaged(tmp_path):
    table = "prompt;model;score;cost\nHi;b;1;0,5\nHi;a;1;0,1\nhi ;a;0;0,3\n"
    outcomes = read_outcomes(write(tmp_path, "a.csv", table))
    assert (outcomes.models, outcomes.prompts) == (["a", "b"], ["Hi"])
    assert (outcomes.scores, outcomes.costs) == ([[0.5, 1]], [[0.2, 0.5]])


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ({"a": {"score": 1, "cost": 1}}, 'line 2: no outcome for "b"'),
        ({"a": {"score": 7, "cost": 1}}, "between 0 and 1"),
        ({"a": {"score": 1, "cost": None}}, 'line 2, model "a": "cost" is unknown'),
        ({"a": {"score": 1, "cost": -1}}, '"cost" is -1'),
        ({"a": 1}, "must be an object"),
    ],
)
def test_bad_outcomes_are_refused(tmp_path, second, message):
    first = {"a": {"score": 1, "cost": 1}, "b": {"score": 1, "cost": 2}}
    lines = [json.dumps({"prompt": prompt, "outcomes": row}) for prompt, row in (("x", first), ("y", second))]
    with pytest.raises(InputError, match=message):
        read_outcomes(write(tmp_path, "a.jsonl", "\n".join(lines)))
