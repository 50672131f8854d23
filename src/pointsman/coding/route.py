"""Chooses the route for a coding request. It reads task folders, and changes nothing."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pointsman.coding.decision import CodingDecision, Confidence, delegate, direct, look_first, sure
from pointsman.coding.project import Root, project_root
from pointsman.coding.request import orders
from pointsman.coding.request.reference import Reference, may_refer, refers_to
from pointsman.coding.request.signals import Signals
from pointsman.coding.request.topics import topic
from pointsman.coding.sizing import by_size
from pointsman.coding.tasks import Subtask, read_board
from pointsman.coding.tasks.model import batch_of
from pointsman.core.errors import InputError

REQUEST_LIMIT = 10_000_000

_BATCH_ACTIONS = ("check_parallel_tasks", "load_task_contexts", "mark_all_in_progress")
_PLANNING_GUIDES = (
    ".opencode/context/core/standards/code-quality.md",
    ".opencode/context/core/task-management/navigation.md",
)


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
    return decide(Signals(request), project_root(root), context, file_count or 0)


def decide(
    signals: Signals, root: Path, context: Sequence[str] = (), file_count: int = 0, *, searched: bool = False
) -> CodingDecision:
    """The first of these that applies: the user's own choice, planned work, parallel jobs, the size of the change.

    `searched` says that discovery has been done, even if it found nothing.
    """
    has_context = searched or bool(context)
    decision = (
        _overridden(signals, root, has_context)
        or _planned(signals, root)
        or _parallel(signals)
        or by_size(signals, has_context, file_count)
    )
    files = [*decision.context_files, *context]
    actions = decision.pre_actions
    if decision.routing == "delegate_taskmanager":
        files += _planning_guides(root)
        actions = actions if has_context else ["use_contextscout", *actions]
    if signals.is_question:
        decision = replace(decision, reason="This reads as a question, not as a change to make", confidence="low")
    return replace(decision, pre_actions=actions, context_files=list(dict.fromkeys(files)))


def _planning_guides(root: Path) -> list[str]:
    return [path for path in _PLANNING_GUIDES if os.path.isfile(f"{root}/{path}")]


def _overridden(signals: Signals, root: Path, has_context: bool) -> CodingDecision | None:
    if signals.wants_direct:
        decision = direct("User explicitly requested direct execution", "high")
        # "Do subtask 03 yourself" is still that subtask, whose status must follow the work.
        if (planned := _planned(signals, root)) and planned.confidence == "high":
            return replace(decision, context_files=planned.context_files[:1], subtasks=planned.subtasks[:1])
        return decision
    if signals.wants_discovery and not has_context and not signals.parallel_evidence:
        certain = not signals.files and not signals.wants_breakdown
        return look_first("User asked for discovery before any change", sure(certain))
    if signals.wants_breakdown and signals.parallel_evidence < 2:
        return delegate("User explicitly requested a task breakdown", "high")
    if orders.DIRECT.denied(signals.words) and not signals.parallel_evidence:
        return delegate("User ruled out direct execution", "medium")
    return None


def _planned(signals: Signals, root: Path) -> CodingDecision | None:
    reference = refers_to(signals, read_board(root, open_only=True).features) if may_refer(signals) else None
    if reference is None:
        return None
    feature, *rivals = reference.features
    if rivals:
        names = ", ".join(one.slug for one in reference.features[:5])
        return _resume([], f"Several features have work left ({names}), so one must be named", "low")
    confidence = sure(reference.certain and feature.status != "blocked" and not feature.faults)
    if reference.subtasks:
        return _named(reference, signals, confidence)
    batch = [] if signals.refuses_parallel else batch_of(feature.ready)
    started = feature.having("in_progress")
    if started and not (len(batch) > 1 and signals.mentions_parallel):
        certain = confidence == "high" and not signals.mentions_parallel
        return _resume(started[:1], f"Resuming {started[0].key}, which is in progress", sure(certain))
    if len(batch) > 1:
        whole = len(batch) == sum(subtask.parallel for subtask in feature.ready)
        return _batch(batch, sure(confidence == "high" and whole and not started))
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
        list(_BATCH_ACTIONS),
        [one.path for one in subtasks],
        [one.key for one in subtasks],
    )


def _parallel(signals: Signals) -> CodingDecision | None:
    if not signals.parallel_evidence or signals.is_question:
        return None
    if not signals.files and not topic(signals.words.text) and max(signals.listed, signals.counted_files) < 2:
        return None  # "run the parallel tasks", when there are none
    return CodingDecision(
        "batch_delegate_coder",
        "User asked for independent jobs to run in parallel",
        sure(signals.parallel_evidence > 1),
        list(_BATCH_ACTIONS),
    )
