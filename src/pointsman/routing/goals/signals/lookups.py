"""Signals of a question that needs a look-up for each of several things."""

from collections.abc import Sequence

from pointsman.routing.goals.reading import LENGTH_LIMIT, Mark, Reading, near
from pointsman.routing.goals.shapes import list_span, lists, word_problem_marks
from pointsman.routing.goals.signals.evidence import Evidence, counted, one_a_clause, signal


def _is_lookup(goal: Reading) -> bool:
    """Whether the goal is a few sentences that ask for facts."""
    asks = goal.all("question") or [
        mark for mark in goal.all("lookup", "ask") if not mark.clause or not goal.is_european
    ]
    return bool(asks) and goal.size < 60 and len(goal.all("stop", "question")) <= 3 and not word_problem_marks(goal)


def _counted_set(goal: Reading) -> Sequence[Mark]:
    """Words such as "the five largest" or "from 2010 to 2014"."""
    several, years = goal.all("several"), goal.all("year")
    pairs = (
        near(several, goal.all("ranked"), 3, 5) or near(goal.all("within"), several, 0, 2) or near(years, years, 0, 2)
    )
    return pairs[0] if pairs else ()


@signal(1, "It asks about a counted set", "several", "year")
def counted_set(goal: Reading) -> Evidence | None:
    return counted(marks) if (marks := _counted_set(goal)) and _is_lookup(goal) else None


@signal(1, "It needs a look-up for each member of a set", "several", "year", "each")
def lookup_for_each(goal: Reading) -> Evidence | None:
    if not goal.all("their", "within", "and") or not _is_lookup(goal):
        return None
    if members := _counted_set(goal):
        # "The heights of the five tallest", or "the five tallest, and their heights": more than the set itself.
        about = near(members, goal.all("within"), 5, 0) or near(members, goal.all("their"), 30, 30)
        about = about or [(members[0], mark) for mark in goal.all("their") if mark.start > members[0].start]
        about = about or near(goal.all("and"), goal.all("ask", "lookup", "calculate"), 0, 2)
        return Evidence(1, (*members, about[0][1])) if about else None
    each = [mark for mark in goal.all("each") if "within" in mark.tags or goal.all("ranked", "lookup")]
    return counted(each)


@signal(1, "It asks for a set, then about its members", "their")
def follow_up(goal: Reading) -> Evidence | None:
    lookups, their = goal.all("lookup"), goal.all("their")
    if not lookups or not their or not goal.all("question", "ranked", "year") or not _is_lookup(goal):
        return None
    later = [mark for mark in their if mark.clause > lookups[0].clause or "within" in mark.tags]
    return Evidence(1, (lookups[0], later[0])) if later else None


@signal(1, "It asks about each of a long list of names", "comma")
def named_entities(goal: Reading) -> Evidence | None:
    for separators in (
        lists(goal) if len(goal.all("comma")) > 1 and goal.all("lookup", "research", "each", "make") else ()
    ):
        if sum(goal.text[mark.end : mark.end + 2].strip()[:1].isupper() for mark in separators) > 2:
            return Evidence(1, (list_span(goal, separators),))
    return None


@signal(1, "It asks many separate questions", "facet", "depth", "research")
def many_questions(goal: Reading) -> Evidence | None:
    if goal.units <= LENGTH_LIMIT or word_problem_marks(goal):
        return None
    return counted(one_a_clause(goal.all("ask", "lookup")), 4, 6) if goal.all("facet", "depth", "research") else None
