import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pointsman import Agent, Config, ConfigError, InputError, Orchestrator, Rule

CLEAN = """[defaults]
model = "office:big"
max_concurrency = 3

[endpoints.office]
base_url = "http://127.0.0.1:9/v1"

[[model_routing.rules]]
match = { phase = "worker", task_role = "draft" }
route = { model = "small" }
"""


def load(tmp_path, text, name="pointsman.toml"):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return Orchestrator.from_file(tmp_path / name).config


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("base_url", "baseURL").replace("task_role", "taskRole").replace("model_routing", "modelRouting"),
        CLEAN.replace("[defaults]", "[Defaults]")
        .replace("max_concurrency", "MAX_CONCURRENCY")
        .replace("worker", "Worker"),
        CLEAN.replace("/v1", "/v1/").replace('{ model = "small" }', '"small"'),
    ],
)
def test_other_spellings_give_the_clean_files_config(tmp_path, text):
    assert load(tmp_path, text).model_dump() == load(tmp_path, CLEAN).model_dump()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (CLEAN.replace("task_role", "task_rol"), r'rules\[0\].match: unknown key "task_rol"; did you mean "task_role"'),
        (CLEAN.replace("worker", "wroker"), r'match.phase: unknown value "wroker"; did you mean "worker"'),
        (CLEAN.replace("[defaults]", "[default]"), 'did you mean "defaults"'),
        (CLEAN.replace("= 3", "= true"), "max_concurrency: should be a valid integer"),
        (CLEAN.replace("= 3", "= 3\nmaxConcurrency = 4"), "given twice"),
        (CLEAN.replace('model = "small"', ""), "model is required"),
        (CLEAN.replace("[[model_routing.rules]]", "[model_routing.rules]"), "double brackets"),
        (CLEAN.replace("http://", ""), "base_url: should be an address"),
        (CLEAN.replace("base_url", 'provider = "opnai"\nbase_url'), 'did you mean "openai"'),
        (CLEAN.replace("max_concurrency = 3", "settings = { max_tokens = 5 }"), "max_output_tokens"),
        (CLEAN + "[budget]\nmax_cost = nan", "max_cost"),
        (CLEAN + "oops", "not valid TOML.*(line|end of document)"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        ("a = " + "[" * 100_000, "nested too deeply|not valid TOML"),
        ("#" * 10_000_001, "limit of 10 MB"),
    ],
    ids=range(15),
)
def test_an_error_names_the_file_and_the_cause(tmp_path, text, words):
    with pytest.raises(InputError, match=f"pointsman.toml.*({words})"):
        load(tmp_path, text)


@pytest.mark.parametrize(
    "route",
    [
        {"apiKey": "sk-hunter2"},
        {"fallback": [{"model": "n", "api_key": "sk-hunter2"}]},
        {"api_key_env": "sk-hunter2"},
        {"base_url": "https://me:hunter2@example.com"},
        {"base_url": "https://example.com?key=hunter2"},
    ],
)
def test_a_key_in_a_file_is_refused_and_never_echoed(tmp_path, route):
    text = json.dumps({"model_routing": {"rules": [{"match": {}, "route": {"model": "m", **route}}]}})
    with pytest.raises(ConfigError, match="api_key_env") as raised:
        load(tmp_path, text, "c.json")
    assert "hunter2" not in str(raised.value)


def test_a_repeated_json_key_is_refused(tmp_path):
    with pytest.raises(InputError, match='"budget" is given twice'):
        load(tmp_path, '{"budget": {"max_cost": 1}, "budget": {}}', "c.json")


def test_python_gets_the_same_errors_and_no_key_in_a_repr():
    with pytest.raises(ConfigError, match='Agent: unknown key "tool"; did you mean "tools"'):
        Agent(name="a", tool=[])
    assert "hunter2" not in repr(Rule(match={}, route={"model": "m", "apiKey": "sk-hunter2"}))


def test_a_tasks_file_may_be_toml_and_a_newer_plan_is_refused(tmp_path):
    orchestrator, path = Orchestrator(model="openai:gpt-5"), tmp_path / "tasks.toml"
    path.write_text('[[tasks]]\nid = 1\ntitle = "A"\n[[tasks]]\ntitle = "B"\ndependsOn = [1]\nmaxRetries = 1\n')
    assert [call.task for call in orchestrator.explain([Agent(name="a")], tasks=path).calls] == ["1", "B"]
    path.write_text("format = 2\nsteps = []")
    with pytest.raises(InputError, match="newer Pointsman"):
        orchestrator.explain([Agent(name="a")], tasks=path)


KEYS = sorted({key for part in Config.model_json_schema()["$defs"].values() for key in part["properties"]})
VALUES = st.recursive(
    st.sampled_from(
        [None, True, 0, -1, 2, 0.5, "", " ", "a", "worker", "openai:m", "openai:", "http://[", "http://a:b"]
    ),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=3),
    max_leaves=8,
)
TASK_KEYS = st.sampled_from(["title", "id", "depends_on", "assignee", "priority", "role", "gate"])


SEEDED = settings(max_examples=100, derandomize=True, deadline=None, database=None)
GOOD_SECTIONS = {
    "defaults": {"max_turns": 2, "fallback": ["openai:n"]},
    "budget": {"max_tokens": 500},
    "endpoints": {"office": {"base_url": "http://127.0.0.1:9/v1"}},
    "prices": {"openai:m": {"input": 1, "output": 2}},
    "model_routing": [{"match": {"leaf": True}, "route": "openai:n"}],
}
GOOD_TASK = {"id": "x", "depends_on": ["first"], "assignee": "a", "priority": "high", "role": "r"}


def some_of(table):
    return st.fixed_dictionaries({}, optional={key: st.just(value) for key, value in table.items()})


def accepts_good_and_explains_bad(explain, good, noise):
    """`good` must work. With `noise` over it, it works too, or is refused in one line that names what was changed."""
    assert explain(good).calls
    try:
        assert explain(good | noise).calls
    except InputError as error:
        assert "\n" not in str(error)
        assert any(word in str(error) for word in (*noise, *re.findall(r"'([^']+)'", repr(noise))))


@SEEDED
@given(some_of(GOOD_SECTIONS), st.dictionaries(st.sampled_from(list(Config.model_fields)), VALUES, max_size=2))
def test_any_config_works_or_gets_an_error_that_names_the_cause(good, noise):
    def explain(config):
        return Orchestrator(config, model="openai:m").explain([Agent(name="a")], "Hi")

    accepts_good_and_explains_bad(explain, good, noise)


@SEEDED
@given(some_of(GOOD_TASK), st.dictionaries(TASK_KEYS, VALUES, max_size=2))
def test_any_task_works_or_gets_an_error_that_names_the_cause(good, noise):
    def explain(task):
        tasks = [{"title": "first"}, {"title": "second"} | task]
        return Orchestrator(model="openai:m").explain([Agent(name="a")], tasks=tasks)

    accepts_good_and_explains_bad(explain, good, noise)
