"""What a signal is."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from pointsman.routing.goals.reading import Mark, Reading

WORK = ("research", "build")


class Evidence(NamedTuple):
    strength: float
    marks: Sequence[Mark]


class Signal(NamedTuple):
    """`favours` is 1 for a team and -1 for one agent. A fitted weight keeps that sign."""

    name: str
    favours: int
    reason: str
    find: Callable[[Reading], Evidence | None]
    needs: frozenset[str]


Finder = Callable[[Reading], Evidence | None]


def signal(favours: int, reason: str, *needs: str) -> Callable[[Finder], Signal]:
    """Makes a function into a signal of the same name. If it `needs` tags, it is skipped for a goal that has none."""
    return lambda find: Signal(find.__name__, favours, reason, find, frozenset(needs))


def counted(marks: Sequence[Mark], least: int = 1, most: int = 1) -> Evidence | None:
    """Strength 1 at `least` marks, growing ever more slowly up to `most`."""
    return Evidence((min(len(marks), most) - least + 1) ** 0.7, marks) if len(marks) >= least else None


def one_a_clause(marks: Sequence[Mark]) -> Sequence[Mark]:
    return list({mark.clause: mark for mark in marks}.values()) if len(marks) > 1 else marks
