import re

import pytest

from pointsman.routing.text import COUNT, count_value, instruction, length_units, terms


@pytest.mark.parametrize(
    "text",
    [
        'KEEP "PASTED" KEEP',
        "KEEP 'it isn't PASTED' KEEP",
        "KEEP `PASTED` KEEP",
        "KEEP “PASTED”「PASTED」«PASTED» KEEP",
        "KEEP\n```python\nPASTED\n```\nKEEP",
        "KEEP KEEP\n```\nPASTED, never closed",
        "KEEP <article>PASTED</article> KEEP",
        "KEEP\r\n> PASTED\r\nKEEP",
        "KEEP\n2026-01-02 10:00:00 PASTED\nERROR PASTED\nKEEP",
        'KEEP\nTraceback (most recent call last):\n  File "a.py", PASTED\nValueError: PASTED\nKEEP',
        "KEEP, summarise this for KEEP: PASTED. PASTED.",
        "KEEP: who sent this email?\n\nPASTED\nPASTED\nThen KEEP",
        "Review this code: KEEP\n```\nPASTED\n```\nKEEP",
        "PASTED.\nPASTED.\n\nTranslate the above, KEEP KEEP",
        "KEEP KEEP 把这段话翻译成英文：PASTED",
        "KEEP KEEP 次の文を要約して：PASTED",
        "KEEP KEEP 다음 글을 요약해 줘: PASTED",
    ],
)
def test_material_is_dropped_and_the_request_kept(text):
    kept = instruction(text)
    assert "PASTED" not in kept
    assert kept.count("KEEP") == 2


@pytest.mark.parametrize(
    "text",
    [
        "Don't touch the users' table, it's live.",
        'Cut a 5" pipe and a 7" pipe.',
        'An "unclosed quotation stays.',
        "Fix this bug: users cannot log in.",
        "Summarise the following topics:\n1. Tariffs\n2. Subsidies",
        "Research Chile.\nResearch Peru.\nSummarise the above in a table.",
    ],
)
def test_a_plain_request_is_unchanged(text):
    assert instruction(text) == text


@pytest.mark.parametrize("text", ['"Write a poem"', "“Write a poem”", '"""\nWrite a poem\n"""'])
def test_a_request_wholly_in_quotes_is_still_the_request(text):
    assert instruction(text) == "Write a poem"


@pytest.mark.parametrize(
    ("text", "units"),
    [("", 0), ("a cat", 4), ("internationalisation!", 5), ("f" * 33, 33), ("漢かカ한", 9), ("да нет", 5), ("é", 1)],
)
def test_length_units(text, units):
    assert length_units(text) == units


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("seventeen of twenty-one files, 3 times", [17, 21, 3]),
        ("someone has version 1.2", []),
        ("两个和二十五个", [2, 25]),
        ("みっつ", [3]),
        ("파일 열두 개와 다섯 곳", [12, 5]),
    ],
)
def test_counts(text, values):
    assert [count_value(word) for word in re.findall(COUNT, text)] == values


@pytest.mark.parametrize("word", ["", "many", "twenty-twenty", "9" * 5000])
def test_other_words_are_not_counts(word):
    assert count_value(word) is None


def test_terms_join_the_forms_of_a_word():
    assert len(set(terms("The writer writes; writing, write."))) == 1
    assert terms("修复漏洞") == ["修复", "复漏", "漏洞"]
