"""Signals of how much work a goal holds, and in how many parts."""

from pointsman.routing.goals.reading import LENGTH_LIMIT, Reading, near
from pointsman.routing.goals.shapes import is_question, list_span, lists, numbered_steps, sequence_markers
from pointsman.routing.goals.signals.evidence import WORK, Evidence, counted, one_a_clause, signal

_DENSE = 5


@signal(1, "It asks for research or analysis", "research")
def research(goal: Reading) -> Evidence | None:
    return counted(goal.all("research"))


@signal(1, "It asks for several sizeable pieces of work", *WORK)
def several_jobs(goal: Reading) -> Evidence | None:
    return counted(one_a_clause(goal.distinct(*WORK)), 2, 5)


@signal(1, "It gives several instructions besides sizeable work", *WORK, "deliverable")
def several_instructions(goal: Reading) -> Evidence | None:
    return counted(one_a_clause(goal.distinct(*WORK, "make")), 2, 6) if goal.all(*WORK, "deliverable") else None


@signal(1, "It names several deliverables", "deliverable")
def deliverables(goal: Reading) -> Evidence | None:
    marks = one_a_clause(goal.distinct("deliverable"))
    if len(marks) == 2:
        # Two such nouns are as often one thing and its topic, unless a conjunction joins them.
        joined = any(
            marks[0].start < mark.start < marks[1].start for mark in goal.all("and", "then", "item", "semicolon")
        )
        return Evidence(0.7 if joined or lists(goal) else 0.3, marks)
    return counted(marks, 2, 5)


@signal(1, "It spans several specialists' fields", "facet")
def facets(goal: Reading) -> Evidence | None:
    return counted(one_a_clause(goal.distinct("facet")), 2, 6)


@signal(1, "It asks for depth", "depth")
def depth(goal: Reading) -> Evidence | None:
    return counted(goal.all("depth")) if goal.all(*WORK, "facet") else None


@signal(1, "It asks for results to be brought together", "combine")
def synthesis(goal: Reading) -> Evidence | None:
    return counted(goal.all("combine")) if goal.all(*WORK, "deliverable") else None


@signal(1, "It sets out stages", "first")
def stages(goal: Reading) -> Evidence | None:
    return counted(sequence_markers(goal))


@signal(1, "It sets out numbered stages", "step")
def numbered_stages(goal: Reading) -> Evidence | None:
    return None if is_question(goal) else counted(numbered_steps(goal))


@signal(1, "Its stages hold sizeable work", *WORK, "deliverable")
def staged_work(goal: Reading) -> Evidence | None:
    items = goal.all("item", "semicolon")
    if len(items) > 1 or goal.all("then") or "；" in goal.text or numbered_steps(goal):
        return counted(one_a_clause(goal.all(*WORK, "deliverable")), 2, 2)
    return None


@signal(1, "It lists parts", "item")
def listed_parts(goal: Reading) -> Evidence | None:
    return counted(goal.all("item"), 2, 4)


@signal(1, "It is nothing but a list of jobs", "item", "semicolon")
def bare_list(goal: Reading) -> Evidence | None:
    items = goal.all("item")
    if len(items) > 1 and items[0].place == 0:
        return Evidence(1, items)
    return counted([mark for mark in goal.all("semicolon") if goal.words(mark) == "；"]) if goal.size < 30 else None


@signal(1, "It asks for sizeable work on each item of a list", *WORK, "depth")
def work_over_list(goal: Reading) -> Evidence | None:
    work = goal.all(*WORK, "depth")
    for separators in sorted(lists(goal), key=len, reverse=True) if work else ():
        if pairs := near((separators[0], separators[-1]), work, 14, 8):
            return Evidence(1 if len(separators) < 4 else 1.4, (pairs[0][1], list_span(goal, separators)))
    return None


@signal(1, "It asks for a list of things to be made", "deliverable")
def things_to_make(goal: Reading) -> Evidence | None:
    """One known deliverable in a list shows what kind of thing the other items are."""
    for separators in lists(goal) if goal.all("make", "build", "delegate") else ():
        if near(separators, goal.all("deliverable"), 1.5, 3):
            return Evidence(1, (list_span(goal, separators),))
    return None


@signal(1, "It enumerates many things", "comma")
def dense_enumeration(goal: Reading) -> Evidence | None:
    for separators in lists(goal) if "、" in goal.text else ():
        if sum(goal.words(mark) == "、" for mark in separators) >= _DENSE:
            return Evidence(1, (list_span(goal, separators),))
    return None


@signal(1, "It repeats sizeable work", "each")
def work_for_each(goal: Reading) -> Evidence | None:
    pairs = near(goal.all("each"), goal.all(*WORK, "deliverable"), 15, 15)
    if not pairs and goal.all("each") and any(len(separators) > 2 for separators in lists(goal)):
        pairs = near(goal.all("each"), goal.all("lookup"), 20, 20)
    return Evidence(1, pairs[0]) if pairs else None


@signal(1, "It asks for work on several entities", "group", "all")
def work_over_group(goal: Reading) -> Evidence | None:
    several, work = goal.all("several"), goal.all(*WORK, "deliverable", "translate")
    pairs = near(goal.all("several", "ranked", "each"), goal.all("group"), 2, 4)
    if pairs and (work or near(goal.all("each", "all"), several, 5, 3)):
        return Evidence(1, pairs[0])
    # "All eleven farms": things of any kind.
    pairs = near(goal.all("all"), several, 4, 2) if goal.all(*WORK) else []
    return Evidence(1, pairs[0]) if pairs else None


@signal(1, f"Its instruction is over the limit of {LENGTH_LIMIT} units")
def long_instruction(goal: Reading) -> Evidence | None:
    return Evidence(1, ()) if goal.units > LENGTH_LIMIT else None


@signal(1, "It is a long brief with many parts")
def long_brief(goal: Reading) -> Evidence | None:
    if goal.units <= LENGTH_LIMIT:
        return None
    return counted(one_a_clause(goal.distinct(*WORK, "make", "deliverable", "facet")), 3, 8)
