"""What one agent cannot give, however short the goal: an independent check, or a case for each side."""

from collections.abc import Callable, Sequence

from pointsman.routing.goals.checks import Candidates, crews, independent_review, separation_of_duties, several_sources
from pointsman.routing.goals.reading import Mark, Reading, near
from pointsman.routing.goals.shapes import SENTENCE, is_asked_for, word_problem_marks


def _opposed_positions(goal: Reading) -> Candidates:
    if not goal.all("argue", "dispute", "side"):
        return
    arguing = goal.all("argue")
    for dispute in goal.all("dispute"):
        yield from near([dispute], arguing, SENTENCE, SENTENCE)
        yield from near([dispute], goal.all("alone"), 8, 8)
    yield from near(arguing, goal.all("alone", "each", "delegate"), 4, 6)
    if len(sides := goal.all("side")) > 1:
        apart = near(sides, arguing, SENTENCE, SENTENCE) or near(sides, goal.all("alone"), 4, 4)
        if apart and (len(sides) > 2 or near(sides, sides, 0, 15)):
            yield *sides[:2], apart[0][1]
    stands = goal.all("takes_side")
    for side, stand in near(sides, stands, 0, 4):
        # "One side defends it, the other attacks it."
        yield from ((side, stand, rival) for _, rival in near([stand], stands, 0, 12) if rival.clause > side.clause)
    for debate in goal.all("debate"):
        # A debate that is ordered, or given two parties, and not one that is only named.
        if debate.place == 0 and goal.is_european:
            yield (debate,)
        elif len(parties := goal.all("person", "one", "side")) > 1 and goal.all("causes"):
            yield *parties[:2], debate
    for crew in crews(goal):
        yield from ((*crew, argue) for _, argue in near(crew[1:], arguing, 4, 8))


DEMANDS: dict[str, Callable[[Reading], Candidates]] = {
    "It asks for an independent review": independent_review,
    "It asks to keep duties apart": separation_of_duties,
    "It asks for evidence from several sources": several_sources,
    "It asks for opposed positions to be argued": _opposed_positions,
}


def demands(goal: Reading) -> list[tuple[str, Sequence[Mark]]]:
    """Each demand that the goal makes, with its words. One that is only talked about or waived does not count."""
    found = []
    for reason, candidates in DEMANDS.items():
        if marks := next((marks for marks in candidates(goal) if is_asked_for(goal, marks)), None):
            found.append((reason, marks))
    return [] if found and word_problem_marks(goal) else found
