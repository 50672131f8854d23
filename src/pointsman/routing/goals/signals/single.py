"""Signals that one agent will do."""

import re

from pointsman.routing.goals.reading import LENGTH_LIMIT, Mark, Reading, near
from pointsman.routing.goals.shapes import is_question, lists, sequence_markers, word_problem_marks
from pointsman.routing.goals.signals.evidence import WORK, Evidence, counted, signal
from pointsman.routing.goals.signals.parties import second_party, shared_work
from pointsman.routing.goals.signals.work import work_over_group

_SHORT = 12
_OPENING = 25
_MANY_PARTS = 5
_CHOICES = r"(?s)\bB[.)）、].{1,120}?C[.)）、]"


@signal(-1, "It is one problem with given numbers", "calculate", "question")
def word_problem(goal: Reading) -> Evidence | None:
    return counted(word_problem_marks(goal))


@signal(-1, "It offers answers to choose from")
def multiple_choice(goal: Reading) -> Evidence | None:
    return Evidence(1, ()) if "C" in goal.text and re.search(_CHOICES, goal.text) else None


@signal(-1, "It works on given material", "given")
def given_material(goal: Reading) -> Evidence | None:
    return counted([mark for mark in goal.all("given") if min(mark.place, goal.size - mark.place) < _OPENING])


@signal(-1, "It is one short request")
def one_clause(goal: Reading) -> Evidence | None:
    if goal.size >= _SHORT or goal.units > LENGTH_LIMIT or second_party.find(goal):
        return None
    if len(goal.all("deliverable")) > 1 and goal.all("and"):
        return None
    if goal.all("each", "their", "several", "other", "then", "step", "item", "together", "parallel", "argue", "causes"):
        return None
    return (
        Evidence(1, ()) if len(goal.all("comma", "and", "semicolon")) + len(goal.all(*WORK, "make")[:2]) < 3 else None
    )


@signal(-1, "It is a calculation", "calculate")
def calculation(goal: Reading) -> Evidence | None:
    return counted(goal.all("calculate")) if goal.all("number") and not goal.all(*WORK, "ranked", "their") else None


@signal(-1, "It is long, but orders no sizeable work")
def no_work(goal: Reading) -> Evidence | None:
    if goal.units <= LENGTH_LIMIT or goal.all(*WORK, "depth") or len(goal.all("deliverable", "facet", "make")) > 2:
        return None
    return counted(goal.all("ask", "explain", "calculate", "small", "code", "edit", "persona", "given", "question"))


@signal(-1, "It asks for an explanation", "explain")
def explanation(goal: Reading) -> Evidence | None:
    work, marks = goal.all(*WORK), goal.all("explain")
    if marks and goal.units > LENGTH_LIMIT:
        last = goal.marks[-1].sentence
        marks = [mark for mark in marks if mark.place < _OPENING / 2 or last - mark.sentence < 2]
        if len(goal.distinct("deliverable", "facet", "depth")) > _MANY_PARTS:
            return None
    if work and (goal.is_european or work[0].place < 1):
        marks = [mark for mark in marks if mark.start < work[0].start]
    elif len(work) > 1:
        return None
    return counted(marks)


@signal(-1, "It is a question", "question")
def question(goal: Reading) -> Evidence | None:
    return Evidence(1, goal.all("ask")[:1]) if is_question(goal) else None


def _leading(goal: Reading, *tags: str) -> list[Mark]:
    """The marks in the opening words, where a request names what it wants. A long brief has every word somewhere."""
    marks = [mark for mark in goal.distinct(*tags) if mark.place < _OPENING]
    if not marks or second_party.find(goal) or len(goal.distinct(*WORK, "deliverable")) > _MANY_PARTS:
        return []
    listing = len(goal.distinct("deliverable")) > 1 or shared_work.find(goal)
    one_of_several = listing and near(marks[:1], [mark for run in lists(goal) for mark in run], 2, 2)
    return [] if one_of_several else marks


@signal(-1, "It asks for one small piece of writing", "small", "message")
def small_artefact(goal: Reading) -> Evidence | None:
    marks = _leading(goal, "small", "message")
    # "First research the subject, then write a short summary": only the last stage is small.
    if marks and sequence_markers(goal) and any(work.clause < marks[0].clause for work in goal.all("research")):
        return None
    return counted(marks, 1, 2)


@signal(-1, "It is about one piece of code", "code")
def one_program(goal: Reading) -> Evidence | None:
    return counted(_leading(goal, "code"), 1, 2)


@signal(-1, "It is a small edit or chore", "edit")
def text_edit(goal: Reading) -> Evidence | None:
    return None if work_over_group.find(goal) else counted(_leading(goal, "edit"), 1, 2)


@signal(-1, "It asks for a part to be played", "persona")
def role_play(goal: Reading) -> Evidence | None:
    return None if goal.all("research") else counted(_leading(goal, "persona"))
