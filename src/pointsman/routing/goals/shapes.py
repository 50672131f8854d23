"""Shapes that tagged words take: lists, sequences, questions, word problems and mere mentions."""

import re
from collections.abc import Sequence

from pointsman.routing.goals.reading import Mark, Reading, near, once

SENTENCE = 40
"""A reach, in words, that covers a sentence."""
_LONGEST_ITEM = 4.6
_ORDERS = ("research", "build", "together", "depth", "review")


@once
def lists(goal: Reading) -> list[list[Mark]]:
    """The separators of each run of three or more short items, such as "Chile, Peru and Kenya"."""
    runs: list[list[Mark]] = []
    for mark in goal.all("comma", "and"):
        last = runs[-1][-1] if runs else None
        # Chinese keeps "，" for clauses and "、" for items.
        longest = _LONGEST_ITEM / 2 if last and "，" in (goal.words(last), goal.words(mark)) else _LONGEST_ITEM
        if last is None or mark.sentence != last.sentence or mark.place - last.place > longest:
            runs.append([mark])
        elif goal.text[last.end : mark.start].strip():
            runs[-1].append(mark)
    return [run for run in runs if len(run) > 2 or (len(run) == 2 and "comma" in run[0].tags)]


def list_span(goal: Reading, separators: Sequence[Mark]) -> Mark:
    """A mark that covers a list, with the word on either side of its separators."""
    word = r" ?\w{0,20}" if goal.is_european else r" ?\w{0,4}"
    start, end = separators[0].start, separators[-1].end
    before = re.findall(word, goal.text[max(0, start - 21) : start][::-1])[0]
    return separators[0]._replace(
        start=start - len(before), end=end + len(re.findall(word, goal.text[end : end + 21])[0])
    )


def numbered_steps(goal: Reading) -> Sequence[Mark]:
    steps = goal.all("step")
    pairs = near(steps, goal.all("number"), 1, 2)
    if len(pairs) > 1:
        return [mark for pair in pairs for mark in pair]
    ordinals = [step for step in steps if goal.words(step).startswith("第")]
    return ordinals if len(ordinals) > 1 else ()


def sequence_markers(goal: Reading) -> Sequence[Mark]:
    """A "first" and a later "then". One marker alone says nothing."""
    firsts = goal.all("first")
    later = [mark for mark in goal.all("then") if mark.place - firsts[0].place > 1.2] if firsts else []
    return (firsts[0], later[0]) if later else ()


def is_question(goal: Reading) -> bool:
    """Whether the goal asks something and orders no sizeable work after it."""
    asked = goal.all("question")
    if not asked:
        return False
    return not any(mark.start > asked[0].start for mark in goal.all(*_ORDERS))


@once
def word_problem_marks(goal: Reading) -> Sequence[Mark]:
    """The numbers given and the question put about them, if the goal is such a problem."""
    asks = goal.all("calculate") or goal.all("question")
    if (
        not asks
        or len(goal.all("research", "depth")) > 1
        or len(goal.distinct("research", "build", "deliverable", "facet")) > 4
    ):
        return ()
    numbers = [mark for mark in goal.all("number", "two", "several") if "year" not in mark.tags]
    given = [mark for mark in numbers if mark.sentence < asks[-1].sentence]
    enough = len(given) > 1 or (given and len(numbers) > 1) or (len(numbers) > 2 and "ranked" not in goal.tagged)
    return (*numbers[:2], asks[-1]) if enough else ()


def is_waived(goal: Reading, marks: Sequence[Mark]) -> bool:
    """Whether the goal says that this is not needed, or is done already."""
    return bool(near(marks, goal.all("waives"), 3.5, 0) or near(marks, goal.all("waived"), 0, 4))


def is_asked_for(goal: Reading, marks: Sequence[Mark]) -> bool:
    """Whether the marks are a request, and not waived, asked about, or the subject of something to write."""
    if is_waived(goal, marks):
        return False
    first = min(marks)

    def in_sentence(*tags: str) -> list[Mark]:
        return [other for _, other in near([first], goal.all(*tags), SENTENCE, SENTENCE)]

    if in_sentence("question") and not in_sentence("request"):
        return False
    if any(role.clause == first.clause and role.start < first.start for role in in_sentence("persona")):
        return False
    topics = in_sentence("explain") + (in_sentence("message", "prose") if in_sentence("make") else [])
    for topic in topics:
        if topic.start > first.start and goal.is_european:
            continue
        # "Explain peer review" talks about it; "explain the bug and have it peer reviewed" goes on to ask for it.
        goes_on = "prose" in topic.tags or near([first], goal.all("delegate", "then"), 8, 12)
        if topic.clause >= first.clause or not goes_on:
            return False
    return True
