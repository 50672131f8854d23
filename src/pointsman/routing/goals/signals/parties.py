"""Signals that a goal involves more than one party."""

from pointsman.routing.goals.checks import acting, is_noun
from pointsman.routing.goals.reading import LENGTH_LIMIT, Mark, Reading, near, once
from pointsman.routing.goals.shapes import is_asked_for, is_question, is_waived, list_span, lists, word_problem_marks
from pointsman.routing.goals.signals.evidence import WORK, Evidence, counted, one_a_clause, signal

_CUE_REACH = 12
_MOST_ANCHORS = 6
_ANCHORS = ("review", "redo", "checker", "alone", "same", "outsider", "other", "independent")
_CUES = {
    "check": frozenset({"review", "checker"}),
    "party": frozenset({"person", "checker", "source", "outsider"}),
    "apart": frozenset({"other", "independent", "alone", "outsider", "same"}),
    "alone": frozenset({"alone"}),
    "same": frozenset({"same"}),
    "barred": frozenset({"barred"}),
    "plural": frozenset({"two", "several"}),
    "handing": frozenset({"delegate"}),
    "hidden": frozenset({"negation"}),
    "redoing": frozenset({"redo"}),
}
_CUE_TAGS = frozenset({"one"}).union(*_CUES.values())
_TELLING = (
    {"check", "party", "handing"},
    {"check", "party", "barred"},
    {"check", "apart", "party"},
    {"check", "apart", "handing"},
    {"check", "apart", "barred"},
    {"check", "alone"},
    {"apart", "party", "barred"},
    {"apart", "party", "handing"},
    {"apart", "party", "redoing"},
    {"apart", "barred", "redoing"},
    {"plural", "party", "redoing"},
    {"alone", "plural"},
    {"alone", "redoing"},
    {"same", "barred"},
    {"check", "party", "hidden"},
    {"apart", "party", "plural", "handing"},
    {"apart", "redoing", "handing"},
)


@signal(1, "It tells several agents to share the work", "together", "parallel")
@once
def shared_work(goal: Reading) -> Evidence | None:
    marks, parallel = goal.all("together"), goal.all("parallel")
    if parallel and not marks:
        # In a long text, or in Chinese, "at the same time" is often no more than "also".
        commands = goal.is_european and goal.units <= LENGTH_LIMIT and not is_question(goal)
        marks = parallel if commands else [mark for mark, _ in near(parallel, goal.all(*WORK), 14, 8)]
    talked_about = near(marks, goal.all("explain", "message", "ask", "calculate"), 15, 0 if goal.is_european else 15)
    return counted(marks) if len(talked_about) < len(marks) and not word_problem_marks(goal) else None


@signal(1, "It brings in a second party to check", *_ANCHORS)
@once
def second_party(goal: Reading) -> Evidence | None:
    """Looser than a demand: a check or a word of apartness, with other kinds of cue close by."""
    anchors = goal.all(*_ANCHORS)
    if not anchors or goal.units > 2 * LENGTH_LIMIT or word_problem_marks(goal):
        return None
    # The part that the agent is told to play is no second party.
    played = {mark.clause for mark in goal.all("persona")}
    cued = [mark for mark in goal.marks if not _CUE_TAGS.isdisjoint(mark.tags) and mark.clause not in played]
    if len(cued) < 2:
        return None
    best: list[Mark] = []
    for anchor in anchors[:_MOST_ANCHORS]:
        close = [mark for mark in cued if abs(mark.place - anchor.place) <= _CUE_REACH]
        kinds = {kind for kind, tags in _CUES.items() for mark in close if not tags.isdisjoint(mark.tags)}
        if "handing" not in kinds and all("each" in mark.tags for mark in close if "alone" in mark.tags):
            kinds.discard("alone")
        if sum("one" in mark.tags for mark in close) > 1:  # "One writes, one reviews."
            kinds |= {"party", "plural"}
        else:
            close = [mark for mark in close if mark.tags != ("one",)]
        telling = len(close) > len(best) and any(kinds >= needed for needed in _TELLING)
        if telling and is_asked_for(goal, [anchor]) and not is_waived(goal, close):
            best = close
    return counted(best or _party_checks(goal), 2, 4)


def _party_checks(goal: Reading) -> list[Mark]:
    """A party, or "another" anything, that stands where the subject of a check would, or after its "by"."""
    if goal.all("code") and not goal.all("other", "delegate"):
        return []
    others = goal.all("other", "independent")
    handed = [party for party, _ in near(acting(goal), goal.all("causes"), 2, 6)]
    pairs = near(acting(goal), goal.all("review"), 3, 5) + near([*others, *handed], goal.all("review", "redo"), 3, 5.5)
    for party, check in pairs:
        acts = party.start < check.start or goal.text.endswith((" by ", " by a ", " by an "), 0, party.start)
        if acts and party.clause == check.clause and not is_noun(goal, check) and is_asked_for(goal, (party, check)):
            return [party, check]
    return []


@signal(1, "It gives work to several roles", "person", "checker")
def roles(goal: Reading) -> Evidence | None:
    mentions = goal.distinct("mention")
    busy = near(goal.distinct("person", "checker"), goal.all(*WORK, "make", "review"), 0, 3)
    for separators in lists(goal) if goal.all("person") and goal.all("each") and goal.all("delegate") else ():
        if pairs := near(separators[-1:], goal.all("each"), 0, 5):
            return Evidence(2, (list_span(goal, separators), pairs[0][1]))
    return counted(mentions if len(mentions) > 1 else one_a_clause([role for role, _ in busy]), 2, 3)
