import json
import re
import runpy
from pathlib import Path

import pytest

import pointsman.coding
from pointsman.coding.request.phrases import phrases, sections
from pointsman.coding.request.signals import Signals

BENCHMARK = Path(__file__).parents[2] / "benchmarks" / "coding_routes.py"
LIMITS = {"wrong route": 0.04, "harmful advice": 0.01, "silence": 0.05, "needless advice": 0.1}


def names(language):
    return [name for name in sections(language) if not name.startswith("<")]


@pytest.mark.parametrize("language", ["en", "zh", "ja", "ko"])
def test_every_phrase_matches_its_example(language):
    def wording(example):
        words = Signals(example).words
        return words if language == "en" else words.part(example)

    every = [phrase for name in names(language) for phrase in phrases(language, name)]
    assert len(every) > 50
    assert [phrase for phrase in every if not any(wording(phrase.example).find(language, phrase))] == []


def test_every_name_is_used_and_is_explained_in_english():
    source = "".join(path.read_text(encoding="utf-8") for path in Path(pointsman.coding.__file__).parent.rglob("*.py"))
    others = {name for language in ("zh", "ja", "ko") for name in names(language)}
    assert {*names("en"), *others} - set(re.findall(r'"(\w+)"', source)) == set()
    assert others - set(names("en")) == {"denial_before", "denial_after"}


@pytest.mark.parametrize("batch", ["requests_everyday", "requests_hard", "prompts"])
def test_the_labelled_batches_are_routed_well(tmp_path, batch):
    benchmark = runpy.run_path(str(BENCHMARK))
    workspaces = json.loads((benchmark["DATA"] / "coding_workspaces.json").read_text(encoding="utf-8"))
    benchmark["lay_out"](workspaces, tmp_path)
    for fault, (misses, of) in benchmark["score"](benchmark["DATA"] / f"coding_{batch}.jsonl", tmp_path).items():
        assert len(misses) <= LIMITS[fault] * of, fault
