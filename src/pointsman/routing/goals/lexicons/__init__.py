"""The words of each language, under tags that all languages share. A language loads when its script first appears.

A lexicon maps a tag to phrases separated by white space. In a phrase `_` is a space, and `{a,b}` is either ending.
The longest phrase wins, so one listed under `neutral` hides a misleading word inside it. The tags:

Work
    research, build   sizeable verbs of finding out and of making     make      a verb of any size: write, give
    deliverable       a sizeable thing to hand over                   facet     a specialist's angle: legal, cost
    depth             asks for thoroughness                           combine   brings results together
    group             things studied one by one: vendors, countries   ranked    picks a set: top, largest
Checking
    review            verifies or approves        redo         checks only when someone else does it: test, read
    control           enough alone: cross-check   source       evidence
    independent       independent, external       other        another, second
    alone             independently, blind        outsider     someone else, who took no part
    person, checker   a role, a checking role     delegate     hands work to someone
    checks            a review verb with a subject: approves       causes   delegates outright: have, get, let
    barred, same      must not; the same person   waives, waived   it is not needed, or is done
    doer, differ      whoever does a job; must be different people             negation   not
    apart_from        independent of, other than  sole         only one
Sharing out
    together          tells several to share work                     parallel  at the same time
    side, argue       a party to a dispute; making its case           dispute   enough with either: for and against
    takes_side        defends, attacks            debate       enough when it is ordered
    each, their, all  repeats the work over a set                     translate  sizeable only over a set
Structure
    first, then, step   sequence markers          and, opener   a conjunction; a word that a command may follow
    one, two, several   counts                    unit          makes a number a measure, not a count
One agent's work
    explain   asks about a concept     ask       a question word     calculate   asks for a number
    small     a small artefact         message   a note to write     code        one piece of code
    persona   a part to play           edit      a small change or chore
    prose     a piece of writing       given     points to material
Look-ups
    lookup    asks for a set           within    "of the", "for each"        request   makes a question a request
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from itertools import product


@dataclass(frozen=True, slots=True)
class Lexicon:
    """The tags of each phrase, and the sizes to try, longest first, at each first word or first character."""

    tags: dict[str, tuple[str, ...]]
    sizes: dict[str, list[int]]
    openings: frozenset[str]
    """The first two words of each longer phrase."""


def _spelled_out(phrases: str) -> Iterator[str]:
    for phrase in phrases.split():
        phrase = phrase.replace("_", " ")
        if "{" in phrase:
            yield from map("".join, product(*(part.split(",") for part in re.split("[{}]", phrase))))
        else:
            yield phrase


@cache
def load(*languages: str, spaced: bool) -> Lexicon:
    """The joint lexicon of the named modules. A size counts words if the languages are `spaced`, else characters."""
    tags: dict[str, tuple[str, ...]] = {}
    for language in languages:
        for tag, phrases in import_module(f"{__name__}.{language}").WORDS.items():
            for phrase in _spelled_out(phrases):
                if tag not in (known := tags.get(phrase, ())):
                    tags[phrase] = (*known, tag)
    sizes: dict[str, set[int]] = {}
    openings = set()
    for phrase in tags:
        parts = phrase.split() if spaced else phrase
        if spaced and len(parts) > 1:
            openings.add(f"{parts[0]} {parts[1]}")
        sizes.setdefault(parts[0], set()).add(len(parts))
    return Lexicon(tags, {first: sorted(found, reverse=True) for first, found in sizes.items()}, frozenset(openings))
