"""Signals of how much work a goal holds, and in how many parts."""

from pointsman.routing.goals.reading import Reading, near
from pointsman.routing.goals.shapes import is_question, list_span, lists, numbered_steps, sequence_markers
from pointsman.routing.goals.signals.evidence import LENGTH_LIMIT, WORK, Evidence, counted, one_a_clause, signal

_DENSE = 5


@signal(1, "It asks for research or analysis")
def research(goal: Reading) -> Evidence | None:
    return counted(goal.all("research"))


@signal(1, "It asks for several sizeable pieces of work")
def several_jobs(goal: Reading) -> Evidence | None:
    return counted(one_a_clause(goal.distinct(*WORK)), 2, 5)


@signal(1, "It gives several instructions besides sizeable work")
def several_instructions(goal: Reading) -> Evidence | None:
    return counted(one_a_clause(goal.distinct(*WORK, "make")), 2, 6) if goal.all(*WORK, "deliverable") else None


@signal(1, "It names several deliverables")
def deliverables(goal: Reading) -> Evidence | None:
    marks = one_a_clause(goal.distinct("deliverable"))
    if len(marks) == 2:
        # Two such nouns are as often one thing and its topic, unless a conjunction joins them.
        joined = any(
            marks[0].start < mark.start < marks[1].start for mark in goal.all("and", "then", "item", "semicolon")
        )
        return Evidence(0.7 if joined or lists(goal) else 0.3, marks)
    return counted(marks, 2, 5)


@signal(1, "It spans several specialists' fields")
def facets(goal: Reading) -> Evidence | None:
    return counted(one_a_clause(goal.distinct("facet")), 2, 6)


@signal(1, "It asks for depth")
def depth(goal: Reading) -> Evidence | None:
    return counted(goal.all("depth")) if goal.all(*WORK, "facet") else None


@signal(1, "It asks for results to be brought together")
def synthesis(goal: Reading) -> Evidence | None:
    return counted(goal.all("combine")) if goal.all(*WORK, "deliverable") else None


@signal(1, "It sets out stages")
def stages(goal: Reading) -> Evidence | None:
    return counted(sequence_markers(goal))


@signal(1, "It sets out numbered stages")
def numbered_stages(goal: Reading) -> Evidence | None:
    return None if is_question(goal) else counted(numbered_steps(goal))


@signal(1, "Its stages hold sizeable work")
def staged_work(goal: Reading) -> Evidence | None:
    items = goal.all("item", "semicolon")
    if len(items) > 1 or goal.all("then") or "；" in goal.text or numbered_steps(goal):
        return counted(one_a_clause(goal.all(*WORK, "deliverable")), 2, 2)
    return None


@signal(1, "It lists parts")
def listed_parts(goal: Reading) -> Evidence | None:
    return counted(goal.all("item"), 2, 4)


@signal(1, "It is nothing but a list of jobs")
def bare_list(goal: Reading) -> Evidence | None:
    items = goal.all("item")
    if len(items) > 1 and items[0].place == 0:
        return Evidence(1, items)
    return counted([mark for mark in goal.all("semicolon") if goal.words(mark) == "；"]) if goal.size < 30 else None


@signal(1, "It asks for sizeable work on each item of a list")
def work_over_list(goal: Reading) -> Evidence | None:
    work = goal.all(*WORK, "depth")
    for separators in sorted(lists(goal), key=len, reverse=True) if work else ():
        if pairs := near((separators[0], separators[-1]), work, 14, 8):
            return Evidence(1 if len(separators) < 4 else 1.4, (pairs[0][1], list_span(goal, separators)))
    return None


@signal(1, "It enumerates many things")
def dense_enumeration(goal: Reading) -> Evidence | None:
    for separators in lists(goal) if "、" in goal.text else ():
        if sum(goal.words(mark) == "、" for mark in separators) >= _DENSE:
            return Evidence(1, (list_span(goal, separators),))
    return None


@signal(1, "It repeats sizeable work")
def work_for_each(goal: Reading) -> Evidence | None:
    pairs = near(goal.all("each"), goal.all(*WORK, "deliverable"), 15, 15)
    if not pairs and goal.all("each") and any(len(separators) > 2 for separators in lists(goal)):
        pairs = near(goal.all("each"), goal.all("lookup"), 20, 20)
    return Evidence(1, pairs[0]) if pairs else None


@signal(1, "It asks for work on several entities")
def work_over_group(goal: Reading) -> Evidence | None:
    pairs = near(goal.all("several", "ranked", "each"), goal.all("group"), 2, 4)
    if pairs and (goal.all(*WORK, "deliverable") or near(goal.all("each"), goal.all("several"), 0, 2)):
        return Evidence(1, pairs[0])
    return None


@signal(1, f"Its instruction is over the limit of {LENGTH_LIMIT} units")
def long_instruction(goal: Reading) -> Evidence | None:
    return Evidence(1, ()) if goal.units > LENGTH_LIMIT else None


@signal(1, "It is a long brief with many parts")
def long_brief(goal: Reading) -> Evidence | None:
    if goal.units <= LENGTH_LIMIT:
        return None
    return counted(one_a_clause(goal.distinct(*WORK, "make", "deliverable", "facet")), 3, 8)
