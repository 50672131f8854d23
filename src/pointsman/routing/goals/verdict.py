"""Chooses a route for a goal, by an exact rule or the fitted models, with its reasons and its confidence."""

import json
import math
import re
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

from pointsman.core.decisions import Mode
from pointsman.routing.goals.features import Features, features, scale
from pointsman.routing.goals.reading import Mark, Reading, Span
from pointsman.routing.goals.rules import exact_rule
from pointsman.routing.text import QUOTED

WEIGHTS_FILE = Path(__file__).with_name("weights.json")
Weights = Mapping[str, Mapping[str, float]]
"""The weights of each model by feature, and under "confidence" the slope for each route."""

_REVIEW = "It asks for an independent review"
# The "check" model looks for a demand that someone else check the work, and "work" for work that can be handed out.
# A model's feature may favour a team only by a tag of its reasons, and never if it has a tag of "single".
_REASONS = {
    "check": {
        "It asks to keep duties apart": "doer differ barred same in_order decides",
        "It asks for evidence from several sources": "source",
        "It asks for opposed positions to be argued": "dispute argue side debate takes_side",
        _REVIEW: "control checker outsider independent review checks redo apart_from person other alone",
    },
    "work": {
        "It asks for opposed positions to be argued": "dispute argue side debate takes_side",
        "It shares out the work": "together parallel",
        "It asks for research or analysis": "research depth combine",
        "It asks about each member of a set": "each group ranked their within all several year",
        "It names sizeable work": "deliverable build",
        "It spans several fields": "facet",
        "It lists several things": "list item",
        "It sets out stages": "step first then",
        "It names several parties": "person",
    },
    "single": {
        "It asks for an explanation": "explain",
        "It asks for a calculation": "calculate",
        "It asks for work on given material": "given on_text",
        "It asks for one small piece of work": "small message prose edit",
        "It is about code or a file": "code",
        "It sets a part to play": "persona",
    },
}
_SECOND_PARTY = frozenset({"control", "outsider", "independent", "other", "doer"})
_CHECKING = ("control", "checker", "review", "checks", "redo")
_DOUBT_OF_ONE_SENTENCE = 4.5
_MOST_CONFIDENT = 0.99
_CLEAR = 0.8
_MOST_REASONS = 3
_LEAST_SHARE = 0.5
_MOST_QUOTED = 4
_LONGEST_QUOTE = 80
_SAME_PHRASE = r"[^.!?。！？;；\n]{0,14}"
_TRIMMED = " .,;:!?。，、；：！？"


class Verdict(NamedTuple):
    mode: Mode
    reasons: tuple[str, ...]
    confidence: float


@cache
def shipped_weights() -> Weights:
    weights: Weights = json.loads(WEIGHTS_FILE.read_bytes())
    return weights


def judge(text: str, weights: Weights | None = None) -> Verdict:
    """An exact rule gives a team whatever the models say, but the confidence is still theirs."""
    weights = weights or shipped_weights()
    goal = Reading(text)
    odds, model, found = weigh(goal, weights)
    if rule := exact_rule(goal):
        return Verdict("team", (_sentence(goal, *rule),), _confidence(max(odds, 0), weights))
    if odds > 0:
        return Verdict("team", tuple(_reasons(goal, found, weights[model], model)), _confidence(odds, weights))
    confidence = _confidence(odds, weights)
    reasons = _reasons(goal, found, weights[model], "single")[: _MOST_REASONS - 1]
    if not reasons and confidence >= _CLEAR:
        reasons = _brevity(goal, found)
    if not reasons or confidence < _CLEAR:
        reasons.append("It shows too little sign of separate pieces of work, or of an independent check.")
    if goal.has_material:
        reasons.append("Background, quotations and pasted material were not counted.")
    return Verdict("single", tuple(reasons), confidence)


def weigh(goal: Reading, weights: Weights) -> tuple[float, str, Features]:
    """The highest log-odds of a team, the model that gave them, and the features that it saw.

    A demand is one sentence, which a long goal would drown, so a sentence with such words is also weighed alone.
    """

    def odds(model: str, found: Features, doubt: float = 0) -> tuple[float, str, Features]:
        own = weights[model]
        return own["bias"] + scale(found) * sum(filter(None, map(own.get, found))) - doubt, model, found

    whole = features(goal)
    weighed = [odds("check", whole), odds("work", whole)]
    if len(goal.sentences) > 1 and not whole.keys().isdisjoint(f"{tag}*1" for tag in _SECOND_PARTY):
        demands = [each for each in goal.sentences if any(not _SECOND_PARTY.isdisjoint(mark.tags) for mark in each)]
        weighed += [odds("check", features(goal, each), _DOUBT_OF_ONE_SENTENCE) for each in demands]
    return max(weighed, key=lambda each: each[0])


def _confidence(odds: float, weights: Weights) -> float:
    """How often such odds were right on goals that the fit had not seen."""
    slope = weights["confidence"]["team" if odds > 0 else "single"]
    return round(min(_MOST_CONFIDENT, 1 / (1 + math.exp(-abs(odds) * slope))), 2)


def tags_of(feature: str) -> set[str]:
    return set(re.findall("[a-z_]+", feature))


@cache
def reason_of(feature: str, kind: str) -> str | None:
    """The first reason of a model, or of "single", that a tag of the feature speaks to."""
    tags = tags_of(feature)
    return next((reason for reason, its in _REASONS[kind].items() if not tags.isdisjoint(its.split())), None)


def _reasons(goal: Reading, found: Features, weights: Mapping[str, float], kind: str) -> list[str]:
    """The evidence that moved the odds furthest towards the route, each kind with the words that moved them most."""
    sign = -1 if kind == "single" else 1
    pushes: dict[str, list[tuple[float, str]]] = {}
    for name in found:
        if name in weights and (reason := reason_of(name, kind)):
            pushes.setdefault(reason, []).append((sign * weights[name], name))
    totals = sorted(((sum(push for push, _ in each), reason) for reason, each in pushes.items()), reverse=True)
    if kind == "check" and found.keys().isdisjoint(f"{tag}*1" for tag in _CHECKING):
        # A second party who checks nothing is there for another reason, such as to argue.
        totals = [(total, reason) for total, reason in totals if total > 0 and reason != _REVIEW] or totals
    sentences: list[str] = []
    for total, reason in totals[:_MOST_REASONS]:
        if total >= _LEAST_SHARE * totals[0][0] > 0:
            strongest = [name for push, name in sorted(pushes[reason], reverse=True)[:_MOST_QUOTED] if push > 0]
            marks = {mark for name in strongest for mark in found[name] if _speaks_to(mark, reason, kind)}
            # "For the" and "they" show nothing by themselves.
            telling = {mark for mark in marks if not {"within", "their", "it"}.issuperset(mark.tags)}
            if telling or not sentences:
                spans = [_span(goal, mark) for mark in telling or marks or found[strongest[0]]]
                sentences.append(_sentence(goal, reason, spans))
    return sentences


def _brevity(goal: Reading, found: Features) -> list[str]:
    """The reason for a goal that is one agent's because it says so little, if it is such a goal."""
    if len(goal.sentences) > 1 or len(goal.text) > _LONGEST_QUOTE:
        return []
    is_question = "question*1" in found or "^^ask" in found
    return [_sentence(goal, "It is one short " + ("question" if is_question else "request"), [(0, len(goal.text))])]


def _speaks_to(mark: Mark, reason: str, kind: str) -> bool:
    """A demand is quoted with all its parts. Other evidence is quoted without the words that only stand beside it."""
    own = reason_of(" ".join(mark.tags), kind)
    return own == reason or (kind == "check" and own is not None)


def _span(goal: Reading, mark: Mark) -> Span:
    """A list's punctuation is quoted with the items around it."""
    if "list" not in mark.tags and "item" not in mark.tags:
        return mark.start, mark.end
    word = r"(?:[A-Za-z]+|\w{1,5})" if goal.language else r"\b[\w-]+"
    before = re.search(rf"{word} ?[,，、،][^,，、،\n]*\Z", goal.text[max(0, mark.start - 60) : mark.start])
    after = re.match(rf"\s*(?:and )?{word}(?: [A-Z][a-z]+)?", goal.text[mark.end : mark.end + 30])
    reach = len(before[0]) if before and "list" in mark.tags else 0
    return mark.start - reach, mark.end + (after.end() if after else 0)


def _sentence(goal: Reading, reason: str, spans: Iterable[Span]) -> str:
    """The reason, followed by the goal's own words. Spans that are close together are quoted as one phrase."""
    merged: list[list[int]] = []
    for start, end in sorted(spans):
        since, until = merged[-1] if merged else (0, 0)
        if merged and end - since <= _LONGEST_QUOTE and re.fullmatch(_SAME_PHRASE, goal.text[until:start]):
            merged[-1][1] = max(until, end)
        else:
            merged.append([max(start, until), end])
    phrases = (" ".join(goal.text[start:end].replace(QUOTED, "…").split()).strip(_TRIMMED) for start, end in merged)
    quotes = [f'"{phrase[:_LONGEST_QUOTE]}"' for phrase in dict.fromkeys(phrases) if phrase]
    return f"{reason}: {', '.join(quotes[:_MOST_QUOTED])}." if quotes else f"{reason}."
