"""Turns a goal's demands and signals into a route, with its reasons and its confidence."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from pointsman.core.decisions import Mode
from pointsman.routing.goals.demands import demands
from pointsman.routing.goals.prose import without_prose
from pointsman.routing.goals.reading import Mark, Reading
from pointsman.routing.goals.signals import shown
from pointsman.routing.goals.weights import WEIGHTS
from pointsman.routing.text import instruction

_DEMAND_CONFIDENCE = 0.95
_MOST_CONFIDENT = 0.99
_MOST_REASONS = 3
_MOST_QUOTED = 4
_LONGEST_QUOTE = 80
_NOT_COUNTED = "Background, quoted and pasted material was not counted."


class Verdict(NamedTuple):
    mode: Mode
    reasons: tuple[str, ...]
    confidence: float


def read(goal: str) -> Reading:
    """The tagged words of what a goal asks, without what it quotes, pastes or only tells."""
    return Reading(without_prose(instruction(goal)))


def judge(goal: str) -> Verdict:
    """A demand decides for a team by itself. Otherwise the weighted signals are the log-odds that it needs one."""
    reading = read(goal)
    if not reading.text and goal.strip():
        return Verdict("single", ("It orders no work.", _NOT_COUNTED), _DEMAND_CONFIDENCE)
    if made := demands(reading):
        return Verdict("team", tuple(_sentence(reading, *demand) for demand in made), _DEMAND_CONFIDENCE)
    found = [
        (WEIGHTS[signal.name] * evidence.strength, signal.reason, evidence.marks) for signal, evidence in shown(reading)
    ]
    odds = WEIGHTS["bias"] + sum(score for score, _, _ in found)
    team = odds > 0
    found.sort(key=lambda item: item[0], reverse=team)
    reasons = [
        _sentence(reading, reason, marks) for score, reason, marks in found[:_MOST_REASONS] if (score > 0) == team
    ]
    if not team:
        if found and found[-1][0] > 0:
            reasons.append(_sentence(reading, *found[-1][1:])[:-1] + ", but that is too little for a team.")
        elif len(reasons) < _MOST_REASONS:
            reasons.append("It shows no separate pieces of work and asks for no independent check.")
        if len(reading.text) < len(goal.strip()) / 2:
            reasons.append(_NOT_COUNTED)
    confidence = min(_MOST_CONFIDENT, 1 / (1 + math.exp(-abs(odds))))
    return Verdict("team" if team else "single", tuple(reasons), round(confidence, 2))


def _sentence(reading: Reading, reason: str, marks: Sequence[Mark]) -> str:
    """The reason, followed by the goal's own words. Marks that are close together are quoted as one phrase."""
    spans: list[list[int]] = []
    previous = None
    for mark in sorted(marks):
        if previous and mark.clause == previous.clause and mark.place - previous.place <= 3:
            spans[-1][1] = max(spans[-1][1], mark.end)
        else:
            spans.append([mark.start, mark.end])
        previous = mark
    quotes = dict.fromkeys(" ".join(reading.text[start:end].split())[:_LONGEST_QUOTE] for start, end in spans)
    quoted = ", ".join(f'"{quote}"' for quote in list(quotes)[:_MOST_QUOTED])
    return f"{reason}: {quoted}." if quoted else f"{reason}."
