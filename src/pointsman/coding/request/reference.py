"""Works out which planned work, if any, a request refers to."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from pointsman.coding.request import orders, scope
from pointsman.coding.request.signals import Signals
from pointsman.coding.request.topics import shared, topic
from pointsman.coding.tasks.model import Feature, Subtask, as_seq, batch_of
from pointsman.routing.text import count_value

_NUMBER = r"#?\d{1,2}(?![\d.]\d|\d)"
_NUMBERS = rf"{_NUMBER}(?: ?(?:,|and|&|、|和|と|[와과]|, and) ?{_NUMBER})*"
_NUMBERED = (
    rf"(?:task|step|item|任[务務]|タスク|작업|태스크)s?[ _-]?(?:number |no\. ?)?({_NUMBERS})"
    rf"|(?<![\w.:/-])((?=0[1-9]\b){_NUMBERS})(?![:/%-])|(\d{{1,2}}) ?(?:번|番|号)"
    rf"|第 ?(\d{{1,2}}|[一二三四五六七八九十]) ?[个個项]?(?:子?任|步)"
    r"|\b(first|second|third|fourth|fifth|sixth) (?:sub-?)?task"
)
_ORDINALS = ("first", "second", "third", "fourth", "fifth", "sixth")


class Reference(NamedTuple):
    features: Sequence[Feature]
    """One feature, or all those that fit equally well."""
    subtasks: Sequence[Subtask]
    """The unfinished subtasks that the request names."""
    certain: bool


class _Fit(NamedTuple):
    feature: Feature
    by_slug: bool
    by_name: bool
    matched: int
    unexplained: int


def refers_to(signals: Signals, features: Sequence[Feature]) -> Reference | None:
    """A task folder counts only if the request is about going on with it, not when it only shares a subject."""
    live = [feature for feature in features if feature.live]
    words = signals.words
    if not live or orders.SET_ASIDE.said(words):
        return None
    goes_on = orders.GO_ON.said(words)
    if not goes_on and orders.GO_ON.denied(words):
        return None
    asked = topic(words.text)
    fits = sorted((_fit(signals, asked, feature) for feature in features), key=_rank, reverse=True)
    best = [fit for fit in fits if _rank(fit) == _rank(fits[0])]
    fit = best[0]
    if not fit.feature.live:
        return None

    numbers = _numbers(signals, fit.feature.slug)
    own_files = {path for one in fit.feature.subtasks for path in (one.path, *one.files)} | {fit.feature.path}
    elsewhere = any(not any(own.endswith(path) for own in own_files) for path in signals.files)
    in_folder = any(re.search(r"subtask_\d|\.tmp/tasks/", path) for path in signals.files)
    candidates = [one.feature for one in best]
    if in_folder or (numbers and not elsewhere and (fit.unexplained <= 2 or "task" in words.text)):
        certain = True
    elif elsewhere and not (goes_on and fit.by_slug):
        return None
    elif goes_on or signals.mentions_parallel:
        if not _goes_on_with(fit, signals, goes_on):
            return None
        certain = fit.by_slug or fit.by_name or not fit.unexplained
    elif _is_the_planned_work(fit, signals, asked):
        certain = fit.by_slug
    else:
        return None

    if len(candidates) > 1:
        candidates = _narrowed(candidates, signals, numbers)
    named = _named_subtasks(candidates[0], signals, asked, numbers) if len(candidates) == 1 else []
    return Reference(candidates, named, certain)


def _goes_on_with(fit: _Fit, signals: Signals, goes_on: bool) -> bool:
    if fit.by_slug or not fit.unexplained:
        return goes_on or fit.matched > 0 or signals.jobs == 0
    if signals.parallel_evidence and signals.listed >= 2 and fit.unexplained > fit.matched:
        return False  # it lists jobs of its own
    if fit.matched:
        return fit.unexplained <= fit.matched + (3 if fit.by_name else 1)
    if not goes_on or scope.SYMPTOM.found(signals.words):
        return False
    # Words in another language than the folder's can neither name it nor rule it out.
    if signals.words.languages != ("en",) and fit.feature.name.isascii():
        return fit.unexplained <= 4 and not any(term.isascii() for term in topic(signals.words.text))
    return (
        bool(
            re.search(
                r"(?:^|[.,;!] )(?:please )?(?:continue|resume|carry on|keep going)(?:[.,;!]|$)|left off"
                r"|next (?:sub)?task|subtasks",
                signals.words.text,
            )
        )
        and signals.jobs == 0
    )


def _is_the_planned_work(fit: _Fit, signals: Signals, asked: set[str]) -> bool:
    """With no word of going on, the request must say nothing but the name of the feature or of a subtask."""
    if not asked:
        return bool(re.search(r"\b(?:sub-?)?tasks?\b", signals.words.text))
    if fit.unexplained > (1 if fit.by_slug else 0) or scope.SYMPTOM.found(signals.words):
        return False
    return fit.by_slug or fit.by_name or bool(_named_subtasks(fit.feature, signals, asked, []))


def _fit(signals: Signals, asked: set[str], feature: Feature) -> _Fit:
    slug, name = topic(feature.slug), topic(feature.name)
    known = slug | name | topic(" ".join([feature.objective, *(one.title for one in feature.subtasks)]))
    matched = shared(asked, known)
    written = rf"(?<![a-z0-9-]){re.escape(feature.slug.lower())}(?![a-z])"
    own = signals.own_words.lower()
    by_slug = (
        not feature.slug.isalpha() and feature.slug.lower() in own and re.search(written, own, re.ASCII) is not None
    )
    by_name = any(words and shared(words, asked) == words for words in (slug, name))
    return _Fit(feature, by_slug, by_name, len(matched) + len(shared(asked, slug | name)), len(asked - matched))


def _rank(fit: _Fit) -> tuple[bool, bool, int, bool]:
    return fit.by_slug, fit.by_name, fit.matched, fit.feature.live


def _narrowed(features: list[Feature], signals: Signals, numbers: list[str]) -> list[Feature]:
    """Among features that fit alike, those in which the request can be met."""
    if numbers:
        fitting = [
            one for one in features if any(task.seq in numbers for task in one.ready + one.having("in_progress"))
        ]
    elif signals.mentions_parallel:
        fitting = [one for one in features if len(batch_of(one.ready)) > 1]
    else:
        fitting = [one for one in features if one.having("in_progress")]
    return fitting or [one for one in features if one.ready] or features


def _numbers(signals: Signals, slug: str) -> list[str]:
    text = signals.words.text.replace(slug.lower() + "/", " task ").replace(slug.lower() + "-", " task ")
    text = " ".join(
        [text, *(path for path in signals.files if "subtask_" in path), *re.findall(r"subtask_\d+", signals.own_words)]
    )
    if not re.search(r"\d|task|第", text):
        return []
    numbers = []
    for match in re.finditer(_NUMBERED, text, re.ASCII):
        if re.search(
            r"(?:skip|not|except|without|leave|after|跳过|除了) ?(?:sub-?)?$",
            text[max(0, match.start() - 16) : match.start()],
        ):
            continue
        written = match[match.lastindex or 0]
        if written in _ORDINALS:
            written = str(_ORDINALS.index(written) + 1)
        numbers += [as_seq(count_value(number)) or "" for number in re.findall(r"\d+", written) or [written]]
    return numbers


def _named_subtasks(feature: Feature, signals: Signals, asked: set[str], numbers: list[str]) -> list[Subtask]:
    unfinished = [subtask for subtask in feature.subtasks if subtask.status != "completed"]
    if numbers:
        return [subtask for subtask in unfinished if subtask.seq in numbers]
    if by_file := [one for one in unfinished if any(own.endswith(path) for own in one.files for path in signals.files)]:
        return by_file
    # A title is named by the words that set it apart from the feature and from the other titles.
    general = topic(f"{feature.slug} {feature.name}")
    titles = {subtask.seq: topic(subtask.title) - general for subtask in feature.subtasks}
    asked = asked - shared(asked, general)
    named = []
    for subtask in unfinished:
        title = titles[subtask.seq]
        if found := shared(title, asked):
            others = set().union(*(words for seq, words in titles.items() if seq != subtask.seq))
            if (found - others and 2 * len(found) >= len(title - others)) or found == title:
                named.append(subtask)
    return named
