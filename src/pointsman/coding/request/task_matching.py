"""Matches a request to the task folder and subtasks that it refers to, if any."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from pointsman.coding.request.phrases import Wording
from pointsman.coding.request.signals import Signals
from pointsman.coding.request.topics import shared, topic
from pointsman.coding.tasks.board import Feature, Subtask, as_seq, batch_of
from pointsman.routing.text import count_value

_NUMBER = r"#?\d{1,2}(?![\d.]\d|\d)"
_NUMBERS = rf"{_NUMBER}(?: ?(?:, and|,|and|&|、|和|と|[와과]) ?{_NUMBER})*"
_NUMBERED = (
    rf"(?:task|step|item|number|任[务務]|タスク|작업|태스크)s?[ _-]?({_NUMBERS})"
    rf"|(?<![\w.:/-])((?=0[1-9]\b|#\d\b){_NUMBERS})(?![:/%-])|(\d{{1,2}}) ?[번番号]"
    r"|第 ?(\d{1,2}|[一二三四五六七八九十]) ?[个個项]?(?:子?任|步)"
    r"|\b(first|second|third|fourth|fifth|sixth) (?:sub-?)?task"
)
_ORDINALS = ("first", "second", "third", "fourth", "fifth", "sixth")
_CLAUSE_BREAK = r"([,;.!?](?:\s|$)|[,。、\n]| (?:and|but|so|then) )"


class TaskMatch(NamedTuple):
    features: Sequence[Feature]
    """One feature, or all those that fit equally well."""
    subtasks: Sequence[Subtask]
    """The unfinished subtasks that the request names."""
    certain: bool


class _Match(NamedTuple):
    """How much of a request's subject a feature accounts for."""

    feature: Feature
    by_slug: bool
    by_name: bool
    matched: int
    unexplained: int

    @property
    def rank(self) -> tuple[int, bool, int, bool]:
        # "cart-2" also holds "cart", so the longer slug is the one that was written.
        return self.by_slug * len(self.feature.slug), self.by_name, self.matched, self.feature.live


def may_match_tasks(signals: Signals) -> bool:
    """False for a change of the request's own with no word of planned work, which saves reading the task folders."""
    words = signals.words
    own_change = signals.changes_something or words.has("symptom", "open_ended")
    marked = re.search(r"\d|task|第", " ".join([words.text, *signals.files]))
    return not own_change or marked is not None or words.has("go_on")


def match_tasks(signals: Signals, features: Sequence[Feature]) -> TaskMatch | None:
    """A task folder counts only if the request is about going on with it, not when it only shares a subject."""
    if not any(feature.live for feature in features):
        return None
    words = _wanted(signals.words)
    asked = topic(words.text)
    fits = sorted(
        (_match(signals, words, asked, feature) for feature in features), key=lambda fit: fit.rank, reverse=True
    )
    fit = fits[0]
    numbers = _numbers(words, signals.files, fit.feature.slug)
    if not fit.feature.live or (words is not signals.words and not (fit.matched or words.affirms("go_on") or numbers)):
        return None
    certain = _certainty(signals, words, fit, numbers, bool(_named(fit.feature, signals.files, asked, [])))
    if certain is None:
        return None
    candidates = _narrowed([one.feature for one in fits if one.rank == fit.rank], signals, numbers)
    # In "the PDF and reminders subtasks" one word of a title is enough.
    points = re.search(r"\w (?:(?:sub-?)?tasks?|ones?)\b", words.text) is not None
    named = _named(candidates[0], signals.files, asked, numbers, points) if len(candidates) == 1 else []
    return TaskMatch(candidates, named, certain)


def _wanted(words: Wording) -> Wording:
    """The request without the clauses that name work only to put it aside."""
    if not (words.has("set_aside") or words.denies("go_on")):
        return words
    clauses = (words.part(clause) for clause in re.split(_CLAUSE_BREAK, words.text))
    kept = (one.text for one in clauses if not (one.affirms("set_aside") or one.denies("go_on")))
    return words.part("".join(kept))


def _certainty(signals: Signals, words: Wording, fit: _Match, numbers: list[str], by_title: bool) -> bool | None:
    """Whether the request surely means the feature, may mean it, or (None) does not."""
    goes_on = words.affirms("go_on")
    planned = [fit.feature.path, *(path for one in fit.feature.subtasks for path in (one.path, *one.files))]
    if any(".tmp/tasks/" in path or path.startswith("subtask_") for path in signals.files):
        return True
    if any(not any(own.endswith(path) for own in planned) for path in signals.files):
        return False if goes_on and fit.by_slug else None
    if numbers and (fit.unexplained <= 1 or (fit.unexplained <= 3 and not signals.jobs) or "subtask" in words.text):
        return True
    if signals.parallel_evidence and not fit.by_slug and fit.unexplained > fit.matched + (len(signals.listed) < 2):
        return None  # it lists jobs of its own
    if goes_on and (fit.by_slug or not fit.unexplained):
        return True
    complains = words.has("symptom", "open_ended")
    if goes_on and fit.matched:
        room = fit.matched + (3 if fit.by_name else 0 if complains else 1)
        return (fit.by_name and not complains) if fit.unexplained <= room else None
    if complains:
        return None
    if goes_on:
        alone = words.has("go_on_alone") and not signals.jobs
        return False if alone or _cannot_tell(words, fit) else None
    if not fit.matched:
        return False if not fit.unexplained and (signals.mentions_parallel or words.has("backlog")) else None
    # With no word of going on, the request must add no change of its own to what the folder holds.
    if signals.changes_something:
        return None
    if signals.jobs:
        return fit.by_slug if not fit.unexplained and (fit.by_slug or fit.by_name or by_title) else None
    named = fit.by_slug or fit.by_name or by_title or fit.matched > 1
    return (fit.by_slug and fit.unexplained <= 1) if named and fit.unexplained <= 2 + fit.by_slug else None


def _cannot_tell(words: Wording, fit: _Match) -> bool:
    """A few words in another language than the folder's can neither name it nor rule it out."""
    if not fit.feature.name.isascii() or topic(words.text.encode("ascii", "replace").decode()):
        return False
    if words.has("backlog"):
        return fit.unexplained <= 4
    return fit.unexplained <= 2 and not any(term.isascii() for term in topic(words.text))


def _match(signals: Signals, words: Wording, asked: set[str], feature: Feature) -> _Match:
    slug, name, matched = set[str](), set[str](), set[str]()
    if asked:
        slug, name = topic(feature.slug), topic(feature.name)
        about = topic(" ".join([feature.objective, *(one.title for one in feature.subtasks)]))
        matched = shared(asked, slug | name | about)
    written = feature.slug.lower()
    if written.isalpha():
        # A slug of one word is just a word, unless it is all that the request names.
        by_slug = words.text.split()[1:] == [written] and words.affirms("go_on")
    else:
        # With an underscore it was taken for a name from the code.
        by_slug = written in (signals.own_words.lower() if "_" in written else words.text)
    by_name = any(terms and shared(terms, asked) == terms for terms in (slug, name))
    # Chinese, Japanese and Korean terms are overlapping pairs of letters, about two to a word.
    unexplained = math.ceil(sum(1 if term.isascii() else 0.5 for term in asked - matched))
    return _Match(feature, by_slug, by_name, len(matched) + len(shared(asked, slug | name)), unexplained)


def _narrowed(features: list[Feature], signals: Signals, numbers: list[str]) -> list[Feature]:
    """Among features that fit alike, those in which the request can be met."""
    if len(features) == 1:
        return features
    if by_path := [one for one in features if any(f"tasks/{one.slug}/" in path for path in signals.files)]:
        return by_path
    if numbers:
        fitting = [
            one for one in features if any(task.seq in numbers for task in one.ready + one.having("in_progress"))
        ]
    elif signals.mentions_parallel:
        fitting = [one for one in features if len(batch_of(one.ready)) > 1]
    else:
        fitting = [one for one in features if one.having("in_progress")]
    return fitting or [one for one in features if one.ready] or features


def _numbers(words: Wording, files: Sequence[str], slug: str) -> list[str]:
    text = words.text
    for joint in "/- ":
        text = text.replace(slug.lower() + joint, " task ")
    text = " ".join([text, *(path for path in files if "subtask_" in path)])
    if not re.search(r"\d|task|第", text):
        return []
    numbers = []
    for match in re.finditer(_NUMBERED, text, re.ASCII):
        written = match[match.lastindex or 0]
        if written in _ORDINALS:
            written = str(_ORDINALS.index(written) + 1)
        numbers += [as_seq(count_value(number)) or "" for number in re.findall(r"\d+", written) or [written]]
    return numbers


def _named(
    feature: Feature, files: Sequence[str], asked: set[str], numbers: list[str], points: bool = False
) -> list[Subtask]:
    unfinished = [subtask for subtask in feature.subtasks if subtask.status != "completed"]
    if numbers:
        return [subtask for subtask in unfinished if subtask.seq in numbers]
    if by_file := [one for one in unfinished if any(own.endswith(path) for path in files for own in one.files)]:
        return by_file
    # A title is named by the words that set it apart from the feature and from the other titles.
    general = topic(f"{feature.slug} {feature.name}")
    asked = asked - shared(asked, general)
    titles = {subtask.seq: topic(subtask.title) - general for subtask in feature.subtasks if asked}
    uses = Counter(word for title in titles.values() for word in title)
    named = []
    for subtask in unfinished:
        title = titles.get(subtask.seq, set())
        found, own = shared(title, asked), {word for word in title if uses[word] == 1}
        if found and (found == title or (found & own and (points or 2 * len(found) >= len(own)))):
            named.append(subtask)
    return named
