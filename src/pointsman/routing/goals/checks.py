"""Who checks the work: the shapes in which a goal gives a check to someone other than the maker."""

import re
from collections.abc import Iterator, Sequence

from pointsman.routing.goals.reading import LENGTH_LIMIT, Mark, Reading, near, once

Candidates = Iterator[Sequence[Mark]]
_MOST_ROLES = 8
_SOME_WORK = 2
"""The fewest words in which a goal can order the work that is then checked."""
# After a noun, these make it an owner or a companion, and so not the one who acts.
_NOT_ACTING = ("'s", "’s", "的", "の", "と", "과", "와")
_SUBJECT = r"(?:[,;.]|\band|\bthen) ((?:[Aa]n?|[Tt]he|[Oo]ur|[Mm]y)(?: [\w-]+){1,2}|[A-Z]\w*|one) $"
# A subject that opens its clause. In "is the sum right?" (합계가 맞는지 확인) an embedded question comes between.
_MARKED_SUBJECT = (
    r"(?:[、。,]|[してで]|[고며] ) ?(?:[^、。,]{1,5}(?:に|전에 ))?(\w{1,6}(?:が|[이가] ))[^、。,か지]{0,8}$"
)


@once
def crews(goal: Reading) -> list[tuple[Mark, Mark]]:
    """Words such as "two analysts". In Korean one phrase holds both; in Japanese the count may follow."""
    people = goal.all("person", "checker")
    counts = goal.all("two", "several") if people else []
    return near(counts, people, 0, 2.5) + [(count, count) for count in counts if "person" in count.tags]


def _second_parties(goal: Reading) -> list[Sequence[Mark]]:
    """Words such as "someone else" and "another lawyer"."""
    named = near(goal.all("other", "independent"), goal.all("person", "checker"), 0, 2 if goal.is_european else 4)
    return [*((outsider,) for outsider in goal.all("outsider")), *named]


@once
def acting(goal: Reading) -> list[Mark]:
    """The parties that can be the subject of a verb, or whose check is named: "the pharmacist's approval"."""
    checks = {mark.start for mark in goal.all("review")}
    return [
        mark
        for mark in goal.all("person", "checker")
        if not goal.text.startswith(_NOT_ACTING, mark.end) or not checks.isdisjoint((mark.end + 1, mark.end + 3))
    ]


def is_noun(goal: Reading, check: Mark) -> bool:
    """Whether a word of checking names a thing, as in "the confirmation" or "the approved budget"."""
    return goal.text.endswith("the ", 0, check.start)


def _handed(goal: Reading, marks: Sequence[Mark], reach: float) -> list[tuple[Mark, Mark]]:
    """Each mark with the word that hands it over, which follows the verb in Japanese and Korean."""
    return near(marks, goal.all("delegate"), *((0, reach) if goal.verb_comes_last else (reach, 0)))


def _crew_checks(goal: Reading) -> Candidates:
    """As in "two markers grade it blind". "Each of three teams" and "book for two people and confirm" only count."""
    if not crews(goal):
        return
    set_to_work, set_apart = goal.all("redo", "delegate"), goal.all("delegate", "alone", "other")
    apart = [mark for mark in goal.all("alone") if set_to_work or "each" not in mark.tags]
    for count, party in crews(goal):
        yield from ((count, party, cue) for _, cue in near([party], apart, 8, 10))
        for _, check in near([party], goal.all("review"), 8, 10):
            if set_apart or check.clause == party.clause:
                yield count, party, check


def _independent_by_name(goal: Reading) -> Candidates:
    """As in "an external audit", "a second reviewer", "checked separately"."""
    yield from near(goal.all("independent"), goal.all("review", "checker"), 0, 2.5)
    yield from near(goal.all("other", "two", "several"), goal.all("checker"), 0, 2.5)
    yield from near(goal.all("alone"), goal.all("review"), 5, 5)
    yield from near(goal.all("other"), goal.all("review"), 0, 2) if not goal.all("code") else ()
    yield from near(goal.all("apart_from"), goal.all("review", "checker", "source"), 5, 5)


def _second_party_acts(goal: Reading) -> Candidates:
    """Someone else checks, or is handed anything at all once there is work to hand over."""
    parties = _second_parties(goal)
    if not parties:
        return
    # In a long story, someone else will sooner or later read, test or attempt something.
    is_short = goal.units < 2 * LENGTH_LIMIT
    checks = goal.all("review", "checker", *(("redo",) if is_short else ()))
    for party in parties:
        yield from ((*party, check) for _, check in near(party[-1:], checks, 9, 14))
        if is_short and party[0].clause:
            yield from ((*party, hands) for _, hands in _handed(goal, party[:1], 8 if goal.verb_comes_last else 3))


def _check_is_handed_over(goal: Reading) -> Candidates:
    """As in "have the vet confirm it", "get it audited": the party can be any word, or none."""
    if not goal.all("delegate"):
        return
    reviews = goal.all("review")
    yield from near(goal.all("checker"), goal.all("delegate"), 4, 3)
    for person, _ in near(acting(goal), goal.all("delegate"), 3, 5):
        yield from near([person], reviews, 0, 5)
        if "review" in person.tags and person.clause:  # "Checked by" is its own party.
            yield (person,)
    handed = _handed(goal, reviews, 2.5 if goal.verb_comes_last else 7) + near(reviews, goal.all("causes"), 3, 0)
    for review, hands in handed:
        follows_work = review.clause == hands.clause and min(hands, review).place > _SOME_WORK
        if "causes" in hands.tags and follows_work and not is_noun(goal, review):
            yield hands, review


def _roles_take_turns(goal: Reading) -> Candidates:
    """As in "a writer drafts it and an editor checks it", or "finish it, then a supervisor counts it"."""
    if goal.units > 2 * LENGTH_LIMIT or not goal.all("review", "checker"):
        return
    parties = acting(goal)[:_MOST_ROLES]
    for party, check in near(parties, goal.all("review"), 0, 2.5):
        if party.clause == check.clause > 0:
            yield party, check
    for review in goal.all("review")[:_MOST_ROLES] if not goal.all("code") else ():
        if review.clause and (subject := _subject_of(goal, review)):
            yield subject, review
    if len(goal.distinct("person", "checker")) > 1 or goal.all("then"):
        work = goal.all("research", "build", "make", "review", "redo")
        busy = [party for party, job in near(parties, work, 0, 6) if party.clause == job.clause]
        for checker in (party for party in busy if "checker" in party.tags):
            yield from ((checker, party) for party in busy if party.clause != checker.clause)
            yield from near([checker], goal.all("then"), 2, 1)


def _subject_of(goal: Reading, verb: Mark) -> Mark | None:
    """A subject that no lexicon knows, by the grammar around it: "…, B approves", "…, 機長が点検する"."""
    start = max(0, verb.start - 40)
    if goal.is_european:
        found = re.search(_SUBJECT, goal.text[start : verb.start]) if "checks" in verb.tags else None
    else:
        found = re.search(_MARKED_SUBJECT, goal.text[start : verb.start]) if goal.verb_comes_last else None
    return found and verb._replace(start=start + found.start(1), end=start + found.end(1))


def independent_review(goal: Reading) -> Candidates:
    yield from ((mark,) for mark in goal.all("control"))
    if not goal.all("review", "checker", "other", "outsider", "independent", "alone", "apart_from"):
        return
    yield from _crew_checks(goal)
    yield from _independent_by_name(goal)
    yield from _second_party_acts(goal)
    yield from _check_is_handed_over(goal)
    yield from _roles_take_turns(goal)


def separation_of_duties(goal: Reading) -> Candidates:
    """Someone is barred from checking, or the one who does a job is barred from any other."""
    yield from near(goal.all("doer"), goal.all("negation"), 3, 5)
    yield from near(goal.all("differ"), goal.all("person", "checker", "doer"), 14, 3)
    barred = goal.all("barred")
    if not barred:
        return
    for bar, check in near(barred, goal.all("review", "checker"), 12, 12):
        yield from ((same, bar, check) for _, same in near([bar], goal.all("same", "person", "group"), 10, 10))
    yield from near(goal.all("doer"), barred, 6, 12)


def several_sources(goal: Reading) -> Candidates:
    sources = goal.all("source")
    if not sources:
        return
    for sole, source in near(goal.all("sole"), sources, 3.5, 3.5):
        yield from ((sole, source, no) for _, no in near([sole], goal.all("negation", "barred"), 6, 8))
    yield from near(sources, goal.all("outsider"), 0, 1.5)
    for many, source in near(goal.all("two", "several", "independent", "other"), sources, 2, 3.5):
        if "independent" in many.tags and many.start < source.start:
            yield many, source
        checking = goal.all("review") if "other" in many.tags else goal.all("review", "research", "delegate", "alone")
        yield from ((work, many, source) for _, work in near([source], checking, 14, 14))
