"""Signals that a goal involves more than one party."""

from pointsman.routing.goals.reading import Mark, Reading, near, once
from pointsman.routing.goals.shapes import is_asked_for, is_question, word_problem_marks
from pointsman.routing.goals.signals.evidence import LENGTH_LIMIT, WORK, Evidence, counted, one_a_clause, signal

_CUE_REACH = 12
_MOST_ANCHORS = 6
_CUES = {
    "check": frozenset({"review", "checker"}),
    "party": frozenset({"person", "checker", "source", "outsider"}),
    "apart": frozenset({"other", "independent", "alone", "outsider", "same"}),
    "alone": frozenset({"alone", "independent"}),
    "same": frozenset({"same"}),
    "barred": frozenset({"barred"}),
    "plural": frozenset({"two", "several"}),
    "handing": frozenset({"delegate"}),
    "redoing": frozenset({"redo"}),
}
_CUE_TAGS = frozenset({"one"}).union(*_CUES.values())
_TELLING = (
    {"check", "party"},
    {"check", "apart"},
    {"apart", "party", "barred"},
    {"apart", "party", "handing"},
    {"apart", "party", "redoing"},
    {"apart", "barred", "redoing"},
    {"plural", "party", "redoing"},
    {"alone", "plural"},
    {"alone", "redoing"},
    {"same", "barred"},
)


@signal(1, "It tells several agents to share the work")
@once
def shared_work(goal: Reading) -> Evidence | None:
    marks, parallel = goal.all("together"), goal.all("parallel")
    if parallel and not marks:
        # In a long text, or in Chinese, "at the same time" is often no more than "also".
        commands = goal.is_european and goal.units <= LENGTH_LIMIT and not is_question(goal)
        marks = parallel if commands else [mark for mark, _ in near(parallel, goal.all(*WORK), 14, 8)]
    talked_about = near(marks, goal.all("explain", "message", "ask", "calculate"), 15, 0 if goal.is_european else 15)
    return counted(marks) if len(talked_about) < len(marks) and not word_problem_marks(goal) else None


@signal(1, "It brings in a second party to check")
@once
def second_party(goal: Reading) -> Evidence | None:
    """Looser than a demand: a check or a word of apartness, with other kinds of cue close by."""
    anchors = goal.all("review", "redo", "checker", "alone", "same", "outsider", "other", "independent")
    if not anchors or goal.units > 2 * LENGTH_LIMIT or word_problem_marks(goal):
        return None
    cued = [mark for mark in goal.marks if not _CUE_TAGS.isdisjoint(mark.tags)]
    best: list[Mark] = []
    for anchor in anchors[:_MOST_ANCHORS]:
        close = [mark for mark in cued if abs(mark.place - anchor.place) <= _CUE_REACH]
        kinds = {kind for kind, tags in _CUES.items() for mark in close if not tags.isdisjoint(mark.tags)}
        if sum("one" in mark.tags for mark in close) > 1:  # "One writes, one reviews."
            kinds.add("party")
        else:
            close = [mark for mark in close if mark.tags != ("one",)]
        telling = len(close) > len(best) and any(kinds >= needed for needed in _TELLING)
        if telling and is_asked_for(goal, [anchor]) and not near(close, goal.all("waived"), 0, 4):
            best = close
    return counted(best, 2, 4)


@signal(1, "It gives work to several roles")
def roles(goal: Reading) -> Evidence | None:
    mentions = goal.distinct("mention")
    busy = near(goal.distinct("person", "checker"), goal.all(*WORK, "make", "review"), 0, 3)
    return counted(mentions if len(mentions) > 1 else one_a_clause([role for role, _ in busy]), 2, 3)
