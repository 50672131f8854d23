"""What one agent cannot give, however short the goal: an independent check, or a case for each side."""

from collections.abc import Callable, Iterator, Sequence

from pointsman.routing.goals.reading import Mark, Reading, near
from pointsman.routing.goals.shapes import SENTENCE, is_asked_for, word_problem_marks
from pointsman.routing.goals.signals.evidence import LENGTH_LIMIT

Candidates = Iterator[Sequence[Mark]]


def _crews(goal: Reading) -> list[tuple[Mark, Mark]]:
    """Words such as "two analysts". In Korean one phrase holds both."""
    people = goal.all("person", "checker")
    counts = goal.all("two", "several") if people else []
    return near(counts, people, 0, 2.5) + [(count, count) for count in counts if "person" in count.tags]


def _independent_review(goal: Reading) -> Candidates:
    yield from ((mark,) for mark in goal.all("control"))
    for crew in _crews(goal):
        yield from ((*crew, check) for _, check in near(crew[1:], goal.all("alone", "review"), 8, 10))
    # In a long story, someone else will sooner or later read, test or attempt something.
    checks = goal.all("review", "checker", *(("redo",) if goal.units < 2 * LENGTH_LIMIT else ()))
    if not checks:
        return
    reviews, checkers, people = goal.all("review"), goal.all("checker"), goal.all("person", "checker")
    yield from near(goal.all("independent"), goal.all("review", "checker"), 0, 2.5)
    yield from near(goal.all("other", "two", "several"), checkers, 0, 2.5)
    yield from near(goal.all("alone"), reviews, 5, 5)
    yield from near(goal.all("outsider"), checks, 9, 14)
    for other, person in near(goal.all("other", "independent"), people, 0, 3.5):
        yield from ((other, person, check) for _, check in near([person], checks, 9, 14))
    yield from near(goal.all("other"), reviews, 0, 1.5)
    yield from near(checkers, goal.all("delegate"), 4, 3)
    for person, _ in near(people, goal.all("delegate"), 3, 5):
        yield from near([person], reviews, 3, 5)
    if len(goal.distinct("person", "checker")) > 1 and goal.all("then", "make", "build"):
        for checker in checkers:
            yield from ((checker, person) for person in people[:8] if _has_own_clause(goal, checker, person))


def _has_own_clause(goal: Reading, checker: Mark, person: Mark) -> bool:
    """Whether two roles each have something to do, as in "a writer drafts it and an editor checks it"."""
    if person.clause == checker.clause or goal.words(person).lower() == goal.words(checker).lower():
        return False
    work = goal.all("research", "build", "make", "review")
    return all(any(a.clause == b.clause for a, b in near([role], work, 0, 6)) for role in (checker, person))


def _separation_of_duties(goal: Reading) -> Candidates:
    for barred, check in near(goal.all("barred"), goal.all("review", "checker"), 12, 12):
        yield from ((same, barred, check) for _, same in near([barred], goal.all("same", "person"), 10, 10))


def _several_sources(goal: Reading) -> Candidates:
    sources = goal.all("source")
    for many, source in near(goal.all("two", "several", "independent"), sources, 2, 3.5):
        if "independent" in many.tags and many.start < source.start:
            yield many, source
        yield from ((work, many, source) for _, work in near([source], goal.all("review", "research"), 14, 14))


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
    for crew in _crews(goal):
        yield from ((*crew, argue) for _, argue in near(crew[1:], arguing, 4, 8))


DEMANDS: dict[str, Callable[[Reading], Candidates]] = {
    "It asks for an independent review": _independent_review,
    "It asks to keep duties apart": _separation_of_duties,
    "It asks for evidence from several sources": _several_sources,
    "It asks for opposed positions to be argued": _opposed_positions,
}


def demands(goal: Reading) -> list[tuple[str, Sequence[Mark]]]:
    """Each demand that the goal makes, with its words. One that is only talked about or waived does not count."""
    found = []
    for reason, candidates in DEMANDS.items():
        if marks := next((marks for marks in candidates(goal) if is_asked_for(goal, marks)), None):
            found.append((reason, marks))
    return [] if found and word_problem_marks(goal) else found
