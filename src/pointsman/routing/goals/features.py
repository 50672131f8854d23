"""What the fitted models see of a goal: its tags, counted and in pairs."""

from pointsman.routing.goals.reading import Mark, Reading

Features = dict[str, tuple[Mark, ...]]
"""Each feature's name, with the marks that show it.

    a*3   three different phrases are tagged a      a+b   b is next to a      a>b   b comes soon after a
    ^a    a opens a sentence      ^^a   a opens the goal      $a   a is in the last of several sentences
    length*200   over 200 units      short*30   at most 30 units      material   something is quoted or pasted
"""

GRAMMAR = frozenset(
    "the article of to for by with it plural past name number unit copula told about relative if opener symbol "  # noqa: SIM905
    "quotation comma and stop line colon neutral act address bullet one sole".split()
)
"""Tags that say little by themselves. They pair only with their neighbours."""

_COUNTED_BY_PLACE = frozenset({"comma", "item", "bullet", "and", "question", "semicolon", "stop", "list"})
_NEXT_TO, _MOST_NEIGHBOURS, _SOON = 2.5, 3, 30
_COUNTS = (2, 3, 5)
_LENGTHS, _SHORT = (30, 60, 120, 200, 400), (30, 60)


def features(goal: Reading, only: list[Mark] | None = None) -> Features:
    """The features of a goal, or of one of its sentences as if that were all."""
    found: Features = {}
    phrases: dict[str, dict[object, Mark]] = {}
    latest: dict[str, Mark] = {}
    sentences, text = [only] if only else goal.sentences, goal.text.lower()
    for sentence in sentences:
        neighbours: list[Mark] = []
        for tag in sentence[0].tags:
            found["^" + tag] = (sentence[0],)
        for mark in sentence:
            place, start, end, tags = mark
            while neighbours and (place - neighbours[0].place > _NEXT_TO or len(neighbours) > _MOST_NEIGHBOURS):
                del neighbours[0]
            for tag in tags:
                phrases.setdefault(tag, {})[start if tag in _COUNTED_BY_PLACE else text[start:end]] = mark
                for neighbour in neighbours:
                    for before in neighbour.tags:
                        found[f"{before}+{tag}"] = (neighbour, mark)
                if tag not in GRAMMAR:
                    for before, earlier in latest.items():
                        if place - earlier.place <= _SOON:
                            found[f"{before}>{tag}"] = (earlier, mark)
            for tag in tags:
                if tag not in GRAMMAR:
                    latest[tag] = mark
            neighbours.append(mark)
    for tag, distinct in phrases.items():
        shown = tuple(distinct.values())
        found[tag + "*1"] = shown[:1]
        for count in _COUNTS if len(shown) > 1 else ():
            if count <= len(shown):
                found[f"{tag}*{count}"] = shown[:count]
    if sentences:
        found |= {"^^" + tag: (sentences[0][0],) for tag in sentences[0][0].tags}
    if len(sentences) > 1:
        found |= {"$" + tag: (mark,) for mark in sentences[-1] for tag in mark.tags if tag not in GRAMMAR}
    if not only:
        found |= {f"length*{units}": () for units in _LENGTHS if goal.units > units}
        found |= {f"short*{units}": () for units in _SHORT if goal.units <= units}
        found |= {"material": ()} if goal.has_material else {}
    return found


def scale(found: Features) -> float:
    """What each feature counts for. It shrinks as they grow in number, or any long text would add up to a team."""
    return float((100 / (len(found) + 20)) ** 0.4)
