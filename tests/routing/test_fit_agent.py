import pytest

from pointsman.routing.agent_selection import best_agent

TEAM = [
    ("helper", "You are a helpful assistant."),
    ("writer", "You produce clear prose."),
    ("sam", "You write and maintain code."),
    ("researcher", "You gather facts."),
    ("kim", "Knows everything about beekeeping."),
]


@pytest.mark.parametrize(
    ("goal", "name", "word"),
    [
        ("Write a poem", "writer", "poem"),
        ("fix this bug", "sam", "bug"),
        ("Write a Python function", "sam", "function"),
        ("Find sources on tides", "researcher", "sources"),
        ("A beekeeping question", "kim", "beekeeping"),
        ("修复这个函数", "sam", "函数"),
        ("俳句を作って", "writer", "俳句"),
        ("이 버그 좀 봐 줘", "sam", "버그"),
        ('Write a poem called "debug the python function bug"', "writer", "poem"),
    ],
)
def test_the_fitting_agent_is_chosen_and_the_words_quoted(goal, name, word):
    index, reason = best_agent(goal, TEAM)
    assert TEAM[index][0] == name
    assert f'"{word}"' in reason


def test_a_roster_may_be_in_chinese():
    assert best_agent("把合同看一遍", [("作家", "负责写作"), ("律师", "提供法律意见")])[0] == 1


def test_the_first_agent_wins_a_tie_or_a_lack_of_evidence():
    assert best_agent("Hello there", TEAM)[0] == 0
    assert best_agent("Fix the bug", [("a", "Cooks."), ("b", "Writes code."), ("c", "Writes code.")])[0] == 1


def test_an_empty_roster_is_refused():
    with pytest.raises(ValueError, match="at least one agent"):
        best_agent("Hello", [])
