"""Chooses the route for a coding request. It reads task folders, and changes nothing."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pointsman.coding.decision import CodingDecision, Confidence
from pointsman.coding.project import Root
from pointsman.coding.request import orders, scope
from pointsman.coding.request.reference import Reference, refers_to
from pointsman.coding.request.signals import Signals
from pointsman.coding.request.topics import topic
from pointsman.coding.tasks import Board, Subtask, read_board
from pointsman.coding.tasks.model import batch_of
from pointsman.core.errors import InputError

REQUEST_LIMIT = 10_000_000
MANY_FILES = 4

_PLANNING_GUIDES = (
    ".opencode/context/core/standards/code-quality.md",
    ".opencode/context/core/task-management/navigation.md",
)
_EMPTY_TOPICS = frozenset(topic("fix update change improve bug broken fail problem issue code app better foo xyz"))


def route_request(
    request: str,
    *,
    root: Root = None,
    context_files: Sequence[str | os.PathLike[str]] | None = (),
    file_count: int | None = None,
) -> CodingDecision:
    """Decides whether to act, plan, look first, resume or batch.

    `root` is the project, by default the one around the current folder. `context_files` is context that has been
    found already, and `file_count` the number of files that the change is known to touch.
    """
    if not request.strip():
        raise InputError("the request is empty; say what to change")
    if len(request) > REQUEST_LIMIT:
        raise InputError(f"the request is longer than the limit of {REQUEST_LIMIT:,} characters; shorten it")
    if file_count is not None and file_count < 0:
        raise InputError(f"the file count is {file_count}; give 0 or more, or leave it out")
    if isinstance(context_files, str):
        context_files = [context_files]
    context = [os.fspath(path) for path in context_files or ()]
    return decide(Signals(request), read_board(root, open_only=True), context, file_count or 0)


def decide(
    signals: Signals, board: Board, context: Sequence[str] = (), file_count: int = 0, *, searched: bool = False
) -> CodingDecision:
    """The first of these that applies: the user's own choice, planned work, parallel jobs, the size of the change.

    `searched` says that discovery has been done, even if it found nothing.
    """
    has_context = searched or bool(context)
    decision = (
        _overridden(signals, has_context)
        or _planned(signals, board)
        or _parallel(signals)
        or _by_scope(signals, has_context, file_count)
    )
    files = [*decision.context_files, *context]
    actions = decision.pre_actions
    if decision.routing == "delegate_taskmanager":
        files += _planning_guides(board.root)
        actions = [*([] if has_context else ["use_contextscout"]), "load_standards", "load_task_management_context"]
    if signals.is_question:
        decision = replace(decision, reason="This reads as a question, not as a change to make", confidence="low")
    return replace(decision, pre_actions=actions, context_files=list(dict.fromkeys(files)))


def _planning_guides(root: Path) -> list[str]:
    return [path for path in _PLANNING_GUIDES if os.path.isfile(f"{root}/{path}")]


def _direct(reason: str, confidence: Confidence) -> CodingDecision:
    return CodingDecision("execute_direct", reason, confidence)


def _delegate(reason: str, confidence: Confidence) -> CodingDecision:
    return CodingDecision("delegate_taskmanager", reason, confidence)


def _look_first(reason: str, confidence: Confidence) -> CodingDecision:
    actions = ["use_contextscout", "clarify_scope"] if confidence == "low" else ["use_contextscout"]
    return CodingDecision("needs_context_first", reason, confidence, actions)


def _sure(certain: bool) -> Confidence:
    return "high" if certain else "medium"


def _overridden(signals: Signals, has_context: bool) -> CodingDecision | None:
    if signals.wants_direct:
        return _direct("User explicitly requested direct execution", "high")
    if signals.wants_discovery and not has_context and not signals.parallel_evidence:
        certain = not signals.files and not signals.wants_breakdown
        return _look_first("User asked for discovery before any change", _sure(certain))
    if signals.wants_breakdown and signals.parallel_evidence < 2:
        return _delegate("User explicitly requested a task breakdown", "high")
    if orders.DIRECT.denied(signals.words) and not signals.parallel_evidence:
        return _delegate("User ruled out direct execution", "medium")
    return None


def _planned(signals: Signals, board: Board) -> CodingDecision | None:
    reference = refers_to(signals, board.features)
    if reference is None:
        return None
    feature, *rivals = reference.features
    if rivals:
        names = ", ".join(one.slug for one in reference.features[:5])
        return _resume([], f"Several features have work left ({names}), so one must be named", "low")
    confidence = _sure(reference.certain and feature.status != "blocked" and not feature.faults)
    if reference.subtasks:
        return _named(reference, signals, confidence)
    batch = [] if signals.refuses_parallel else batch_of(feature.ready)
    started = feature.having("in_progress")
    if started and not (len(batch) > 1 and signals.mentions_parallel):
        certain = confidence == "high" and not signals.mentions_parallel
        return _resume(started[:1], f"Resuming {started[0].key}, which is in progress", _sure(certain))
    if len(batch) > 1:
        whole = len(batch) == sum(subtask.parallel for subtask in feature.ready)
        return _batch(batch, _sure(confidence == "high" and whole and not started))
    if feature.ready:
        return _resume(feature.ready[:1], f"Continuing {feature.slug} with subtask {feature.ready[0].seq}", confidence)
    cause = feature.faults[0] if feature.faults else "its remaining subtasks are blocked"
    return _resume([], f"Nothing in {feature.slug} is ready: {cause}", "low")


def _named(reference: Reference, signals: Signals, confidence: Confidence) -> CodingDecision:
    feature = reference.features[0]
    possible = [one for one in reference.subtasks if one.status == "in_progress" or one in feature.ready]
    if not possible:
        first = reference.subtasks[0]
        state = "is blocked" if first.status == "blocked" else f"waits for {', '.join(feature.waits_for(first))}"
        return replace(_resume([], f"Subtask {first.key} {state}", "low"), context_files=[first.path])
    batch = [] if signals.refuses_parallel else batch_of(possible)
    if len(batch) > 1:
        return _batch(batch, confidence)
    return _resume(possible[:1], f"The request names subtask {possible[0].key}", confidence)


def _resume(subtasks: Sequence[Subtask], reason: str, confidence: Confidence) -> CodingDecision:
    actions = ["check_task_status", *(["load_task_context", "mark_in_progress"] if subtasks else ["clarify_scope"])]
    paths, keys = [one.path for one in subtasks], [one.key for one in subtasks]
    return CodingDecision("execute_existing_task", reason, confidence, actions, paths, keys)


def _batch(subtasks: Sequence[Subtask], confidence: Confidence) -> CodingDecision:
    return CodingDecision(
        "batch_delegate_coder",
        f"{len(subtasks)} parallel subtasks of {subtasks[0].feature} are ready and share no file",
        confidence,
        ["check_parallel_tasks", "load_task_contexts", "mark_all_in_progress"],
        [one.path for one in subtasks],
        [one.key for one in subtasks],
    )


def _parallel(signals: Signals) -> CodingDecision | None:
    if not signals.parallel_evidence or signals.is_question:
        return None
    if not signals.files and not topic(signals.words.text):
        return None  # "run the parallel tasks", when there are none
    return CodingDecision(
        "batch_delegate_coder",
        "User asked for independent jobs to run in parallel",
        _sure(signals.parallel_evidence > 1),
        ["check_parallel_tasks", "load_task_contexts", "mark_all_in_progress"],
    )


def _by_scope(signals: Signals, has_context: bool, file_count: int) -> CodingDecision:
    if orders.JUST_DO_IT.said(signals.words):
        return _direct("User explicitly requested direct execution", "medium")
    return _large(signals, has_context, file_count) or _small(signals, file_count) or _unsized(signals, has_context)


def _large(signals: Signals, has_context: bool, file_count: int) -> CodingDecision | None:
    words = signals.words
    # Beside a named file, "20 files" is more often the program's business than the size of the change.
    counted = signals.counted_files if not signals.files or signals.named_files > 1 or _spreads(signals) else 0
    files = max(file_count, signals.named_files, 0 if file_count else counted)
    if files >= MANY_FILES:
        return _delegate(f"The change spans {files} files", "high")
    if file_count or (files and not _spreads(signals)):
        return None
    if not scope.LOST.found(words) or has_context:
        parts = signals.listed if signals.listed >= 3 and not scope.DETAILS.found(words) else 0
        complaint = scope.SYMPTOM.found(words) and signals.jobs < 2 and not scope.SYSTEM.found(words)
        if parts and not complaint and not (scope.SMALL.found(words) and parts < 4):
            return _delegate(f"The work has {parts} components", _sure(parts > 3 or signals.layers > 1))
        if not complaint and (signals.layers > 2 or re.search("front.*back-?end|back.*front-?end", words.text)):
            return _delegate("The work spans several layers of the system", "medium")
        if scope.COMPLEX.said(words) and not complaint:
            return _delegate("The request describes work with several components", "medium")
    if scope.SWEEPING.said(words) and (has_context or scope.REBUILD.found(words)):
        return _delegate("The change reaches across the codebase", "medium")
    if has_context and scope.SYSTEM.found(words):
        return _delegate("The request is for a whole system", "medium")
    return None


def _spreads(signals: Signals) -> bool:
    """Whether the change goes beyond the files that are named."""
    return bool(
        re.search(
            r"other (?:\w+ )?(?:files|modules)|(?:its|their|the) (?:\w+ )?(?:callers|call sites)"
            r"|that (?:import|use|call) it|across|everywhere|throughout",
            signals.words.text,
        )
    )


def _small(signals: Signals, file_count: int) -> CodingDecision | None:
    words = signals.words
    if files := file_count or signals.named_files or signals.counted_files:
        if not file_count and (_spreads(signals) and scope.SWEEPING.said(words)):
            return None
        certain = bool(file_count) or (signals.asks_for_work and not scope.LOST.found(words) and not _spreads(signals))
        return _direct("Single file change" if files == 1 else f"Small change in {files} files", _sure(certain))
    if scope.LOST.found(words) or scope.SWEEPING.said(words):
        return None
    if scope.SMALL.said(words):
        return _direct("Small, well-defined change", "high")
    if scope.EXACT_EDIT.found(words):
        return _direct("The request gives the exact change", "medium")
    if signals.asks_for_work and signals.names_symbol:
        return _direct("The request names the code to change", "medium")
    if signals.asks_for_work and signals.pasted_files:
        return _direct(f"The pasted output points to {signals.pasted_files[-1]}", "medium")
    return None


def _unsized(signals: Signals, has_context: bool) -> CodingDecision:
    words = signals.words
    has_subject = bool(topic(words.text) - _EMPTY_TOPICS)
    if has_context:
        return _direct("Context is at hand and nothing points to a large change", "medium" if has_subject else "low")
    if signals.refuses_discovery:
        return _direct("User ruled out discovery", "medium")
    if not has_subject and orders.GO_ON.said(words):
        return _look_first("No task folder has work left to continue", "low")
    if not has_subject:
        return _look_first("No context and no scope given, need discovery and clarification", "low")
    open_ended = scope.OPEN_ENDED.found(words) or scope.LOST.found(words)
    if not signals.asks_for_work and not open_ended:
        return _look_first("The request names no change to make", "low")
    return _look_first("File count unknown, need discovery first", _sure(open_ended))
