"""The named signals that are weighed. Each returns the words that show it, and how strong it is."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from pointsman.routing.goals.reading import Mark, Reading, near

LENGTH_LIMIT = 200
_WORK = ("research", "build")
_LONGEST_ITEM = 4.6


class Evidence(NamedTuple):
    strength: float
    marks: Sequence[Mark]


class Signal(NamedTuple):
    """`favours` is 1 for a team and -1 for one agent. A fitted weight may be zero, but never of the other sign."""

    name: str
    favours: int
    reason: str
    find: Callable[[Reading], Evidence | None]


SIGNALS: list[Signal] = []
_Finder = Callable[[Reading], Evidence | None]


def _signal(favours: int, reason: str) -> Callable[[_Finder], _Finder]:
    def register(find: _Finder) -> _Finder:
        SIGNALS.append(Signal(find.__name__, favours, reason, find))
        return find

    return register


def _counted(marks: Sequence[Mark], least: int = 1, most: int = 1) -> Evidence | None:
    """Strength 1 at `least` marks, growing ever more slowly up to `most`."""
    return Evidence((min(len(marks), most) - least + 1) ** 0.7, marks) if len(marks) >= least else None


def _one_a_clause(marks: Sequence[Mark]) -> list[Mark]:
    return list({mark.clause: mark for mark in marks}.values())


def _longest_list(goal: Reading) -> list[Mark]:
    """The separators of the longest run of short items, such as "Chile, Peru and Kenya"."""
    best: list[Mark] = []
    run: list[Mark] = []
    for mark in goal.all("comma", "and"):
        if run and mark.sentence == run[-1].sentence and mark.place - run[-1].place <= _LONGEST_ITEM:
            if goal.text[run[-1].end : mark.start].strip():
                run.append(mark)
        else:
            run = [mark]
        if len(run) > len(best):
            best = run
    return best


def _list_span(separators: Sequence[Mark]) -> Mark:
    return separators[0]._replace(end=separators[-1].end, tags=("list",))


def _sequence_markers(goal: Reading) -> Sequence[Mark]:
    firsts, thens = goal.all("first"), goal.all("then")
    if firsts and thens and thens[-1].place - firsts[0].place > 1.5:
        return firsts[0], next(mark for mark in thens if mark.place - firsts[0].place > 1.5)
    steps = goal.all("step")
    numbered = [step for step, _ in near(steps, goal.all("number"), 1, 1.5)]
    numbered = numbered or [step for step in steps if goal.words(step).startswith("第")]
    return numbered if len(numbered) > 1 else ()


def _is_question(goal: Reading) -> bool:
    return "question" in goal.tagged and "ask" in goal.tagged or goal.text.endswith(("?", "？"))


@_signal(1, "It asks for research or analysis")
def research(goal: Reading) -> Evidence | None:
    return _counted(goal.all("research"))


@_signal(1, "It asks for several sizeable pieces of work")
def several_jobs(goal: Reading) -> Evidence | None:
    return _counted(_one_a_clause(goal.distinct(*_WORK)), 2, 5)


@_signal(1, "It gives several instructions besides sizeable work")
def several_instructions(goal: Reading) -> Evidence | None:
    return _counted(_one_a_clause(goal.distinct(*_WORK, "make")), 2, 6) if goal.all(*_WORK, "deliverable") else None


@_signal(1, "It names several deliverables")
def deliverables(goal: Reading) -> Evidence | None:
    return _counted(_one_a_clause(goal.distinct("deliverable")), 2, 5)


@_signal(1, "It spans several specialists' fields")
def facets(goal: Reading) -> Evidence | None:
    return _counted(_one_a_clause(goal.distinct("facet")), 2, 6)


@_signal(1, "It asks for depth")
def depth(goal: Reading) -> Evidence | None:
    return _counted(goal.all("depth")) if goal.all(*_WORK, "facet") else None


@_signal(1, "It asks for results to be brought together")
def synthesis(goal: Reading) -> Evidence | None:
    return _counted(goal.all("combine")) if goal.all(*_WORK, "deliverable") else None


@_signal(1, "It sets out stages")
def stages(goal: Reading) -> Evidence | None:
    return _counted(_sequence_markers(goal))


@_signal(1, "Its stages hold sizeable work")
def staged_work(goal: Reading) -> Evidence | None:
    items = goal.all("item", "semicolon")
    if len(items) > 1 or goal.all("then") or "；" in goal.text or _sequence_markers(goal):
        return _counted(_one_a_clause(goal.all(*_WORK, "deliverable")), 2, 2)
    return None


@_signal(1, "It lists parts")
def listed_parts(goal: Reading) -> Evidence | None:
    return _counted(goal.all("item"), 2, 4)


@_signal(1, "It is nothing but a list of jobs")
def bare_list(goal: Reading) -> Evidence | None:
    items = goal.all("item")
    if len(items) > 1 and items[0].place == 0:
        return Evidence(1, items)
    return _counted([mark for mark in goal.all("semicolon") if goal.words(mark) == "；"]) if goal.size < 30 else None


@_signal(1, "It asks for sizeable work on each item of a list")
def work_over_list(goal: Reading) -> Evidence | None:
    work = goal.all(*_WORK, "depth")
    if work and len(separators := _longest_list(goal)) > 1:
        return Evidence(1 if len(separators) < 4 else 1.4, (work[0], _list_span(separators)))
    return None


@_signal(1, "It repeats sizeable work")
def work_for_each(goal: Reading) -> Evidence | None:
    work, each = goal.all(*_WORK, "deliverable"), goal.all("each")
    return Evidence(1, (work[0], each[0])) if work and each else None


@_signal(1, "It asks for work on several entities")
def work_over_group(goal: Reading) -> Evidence | None:
    pairs = near(goal.all("several", "ranked", "each"), goal.all("group"), 2, 4)
    return Evidence(1, pairs[0]) if pairs and goal.all(*_WORK, "deliverable") else None


@_signal(1, "It needs a look-up for each member of a set")
def fan_out(goal: Reading) -> Evidence | None:
    if goal.size > 60 or len(goal.all("stop", "question")) > 3 or word_problem(goal):
        return None
    sets = near(goal.all("several"), goal.all("ranked"), 3, 3) or near(goal.all("year"), goal.all("year"), 0, 2)
    # A second question about the answers to the first: "… and when were they founded?"
    follow_ups = near(goal.all("and"), goal.all("ask", "calculate", "explain", "their"), 0, 2)
    their = goal.all("their")
    if not goal.all("ask", "calculate", "explain", "question") and not (follow_ups and their):
        return None
    clues = [*sets[:1], *(follow_ups[:1] if sets or their else ())]
    if their and (clues or goal.all("ranked") and goal.all("each")):
        clues.append((their[0], their[-1]))
    return Evidence(len(clues) ** 0.7, [mark for clue in clues for mark in clue]) if clues else None


@_signal(1, "It tells several agents to share the work")
def shared_work(goal: Reading) -> Evidence | None:
    marks = goal.all("together") or (goal.all("parallel") if goal.all(*_WORK, "deliverable", "make") else ())
    talked_about = near(marks, goal.all("explain", "message", "ask", "calculate"), 15, 0 if goal.text.isascii() else 15)
    return _counted(marks) if len(talked_about) < len(marks) and not word_problem(goal) else None


@_signal(1, "It gives work to several roles")
def roles(goal: Reading) -> Evidence | None:
    mentions = goal.distinct("mention")
    busy = near(goal.distinct("person", "checker"), goal.all(*_WORK, "make", "review"), 0, 3)
    return _counted(mentions if len(mentions) > 1 else _one_a_clause([role for role, _ in busy]), 2, 3)


@_signal(1, f"Its instruction is over the limit of {LENGTH_LIMIT} units")
def long_instruction(goal: Reading) -> Evidence | None:
    return Evidence(1, ()) if goal.units > LENGTH_LIMIT else None


@_signal(1, "It is a long brief with many parts")
def long_brief(goal: Reading) -> Evidence | None:
    if goal.units <= LENGTH_LIMIT:
        return None
    parts = _one_a_clause(goal.distinct(*_WORK, "deliverable", "facet"))
    if len(parts) > 2:
        return _counted(parts, 3, 8)
    # With no lexicon for its language, only its punctuation shows the parts.
    known = sum(mark.end - mark.start > 2 for mark in goal.marks)
    unread = known < goal.size / 8 and len(goal.all("number")) < 2 and not _is_question(goal)
    return Evidence(1.5, ()) if unread and goal.text.count(",") + goal.text.count("،") > 2 else None


@_signal(-1, "It is one problem with given numbers")
def word_problem(goal: Reading) -> Evidence | None:
    asks = goal.all("calculate") or goal.all("question")
    if not asks or len(goal.all("research", "deliverable", "depth")) > 2:
        return None
    numbers = [mark for mark in goal.all("number", "two", "several") if "year" not in mark.tags]
    given = [mark for mark in numbers if mark.sentence < asks[-1].sentence]
    enough = len(given) > 1 or (given and len(numbers) > 1) or (len(numbers) > 2 and "ranked" not in goal.tagged)
    return Evidence(1, (*numbers[:2], asks[-1])) if enough else None


@_signal(-1, "It asks for an explanation")
def explanation(goal: Reading) -> Evidence | None:
    work = goal.all(*_WORK)
    if work and goal.text.isascii():
        return _counted([mark for mark in goal.all("explain") if mark.start < work[0].start])
    return _counted(goal.all("explain"))


@_signal(-1, "It is a question")
def question(goal: Reading) -> Evidence | None:
    return Evidence(1, goal.all("ask")[:1]) if _is_question(goal) else None


def _leading(goal: Reading, *tags: str) -> list[Mark]:
    """The marks in the opening words, where a request names what it wants. A long brief has every word somewhere."""
    return [mark for mark in goal.distinct(*tags) if mark.place < 25]


@_signal(-1, "It asks for one small piece of writing")
def small_artefact(goal: Reading) -> Evidence | None:
    return _counted(_leading(goal, "small", "message"), 1, 2)


@_signal(-1, "It is about one piece of code")
def one_program(goal: Reading) -> Evidence | None:
    return _counted(_leading(goal, "code"), 1, 2)


@_signal(-1, "It edits or sorts given text")
def text_edit(goal: Reading) -> Evidence | None:
    return _counted(_leading(goal, "edit"))


@_signal(-1, "It asks for a part to be played")
def role_play(goal: Reading) -> Evidence | None:
    return None if goal.all("research") else _counted(_leading(goal, "persona"))
