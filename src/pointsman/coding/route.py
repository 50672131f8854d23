"""Chooses one of five routes for a coding request. It reads the project, and changes nothing."""

import os
from collections.abc import Sequence
from pathlib import Path

from pointsman.coding.decision import CodingDecision, batch, delegate, direct, high_if, needs_context
from pointsman.coding.paths import TASKS_FOLDER, Root, project_root
from pointsman.coding.request.estimate import is_question, may_be_large
from pointsman.coding.request.signals import Signals
from pointsman.coding.request.size import by_size
from pointsman.coding.request.topics import topic
from pointsman.core.errors import InputError

REQUEST_LIMIT = 10_000_000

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
        or by_size(signals, root, has_context, file_count)
    )
    if is_question(signals):
        reason = "This reads as a question, not as a change to make"
        decision = decision._replace(reason=reason, confidence="low")
    files = [*decision.context_files, *context]
    actions = decision.pre_actions
    if decision.routing == "delegate_taskmanager":
        files += [path for path in _PLANNING_GUIDES if os.path.isfile(f"{root}/{path}")]
        actions = actions if has_context else ["use_contextscout", *actions]
    return decision._replace(pre_actions=actions, context_files=list(dict.fromkeys(files)))


def _overridden(signals: Signals, root: Path, has_context: bool) -> CodingDecision | None:
    if signals.wants_direct:
        decision = direct("User explicitly requested direct execution", "high")
        # "Do subtask 03 yourself" is still that subtask, whose status must follow the work.
        if (planned := _planned(signals, root)) and planned.confidence == "high":
            return decision._replace(context_files=planned.context_files[:1], subtasks=planned.subtasks[:1])
        return decision
    if signals.wants_discovery and not has_context and not signals.parallel_evidence:
        certain = not signals.files and not signals.wants_breakdown
        return needs_context("User asked for discovery before any change", high_if(certain))
    if signals.wants_breakdown and signals.parallel_evidence < 2:
        if has_context or signals.words.affirms("breakdown") or may_be_large(signals):
            return delegate("User explicitly requested a task breakdown", "high")
        return needs_context("User asked for a plan, and the size of the work is unknown", "high")
    if signals.words.denies("direct") and not signals.parallel_evidence:
        return delegate("User ruled out direct execution", "medium")
    return None


def _planned(signals: Signals, root: Path) -> CodingDecision | None:
    if not os.path.isdir(f"{root}/{TASKS_FOLDER}"):
        return None
    from pointsman.coding.tasks.routing import planned_work

    return planned_work(signals, root)


def _parallel(signals: Signals) -> CodingDecision | None:
    if not signals.parallel_evidence or signals.is_question:
        return None
    if not signals.files and not topic(signals.words.text) and max(len(signals.listed), signals.counted_files) < 2:
        return None  # "run the parallel tasks", when there are none
    return batch("User asked for independent jobs to run in parallel", high_if(signals.parallel_evidence > 1))
