"""Chooses one of five routes for a coding request. It reads task folders, and changes nothing."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from pointsman.coding.paths import Root, project_root
from pointsman.coding.request import intent, size
from pointsman.coding.request.signals import Signals
from pointsman.coding.request.task_matching import TaskMatch, match_tasks, may_match_tasks
from pointsman.coding.request.topics import topic
from pointsman.coding.tasks.board import Subtask, batch_of, read_board
from pointsman.core.errors import InputError

Route = Literal[
    "execute_direct", "delegate_taskmanager", "needs_context_first", "execute_existing_task", "batch_delegate_coder"
]
Confidence = Literal["high", "medium", "low"]

REQUEST_LIMIT = 10_000_000

_BATCH_ACTIONS = ("check_parallel_tasks", "load_task_contexts", "mark_all_in_progress")
_PLANNING_GUIDES = (
    ".opencode/context/core/standards/code-quality.md",
    ".opencode/context/core/task-management/navigation.md",
)
MANY_FILES = 4
_NO_SUBJECT = frozenset(topic("fix update change improve bug broken fail problem issue code app better foo xyz"))


@dataclass(frozen=True)
class CodingDecision:
    """A route, why it was chosen, and what to do first.

    `high` confidence is a clear match, `medium` has signals that compete, and `low` means: ask the user.
    """

    routing: Route
    reason: str
    confidence: Confidence
    pre_actions: list[str] = field(default_factory=list)
    context_files: list[str] = field(default_factory=list)
    subtasks: list[str] = field(default_factory=list)
    """The subtasks to work on, as `feature/NN`. This is not part of the JSON form."""

    @property
    def phase(self) -> str:
        return "routing"

    def to_dict(self) -> dict[str, Any]:
        """The decision as OpenAgentsControl's delegation controller writes it."""
        return {
            "phase": self.phase,
            "routing": self.routing,
            "reason": self.reason,
            "pre_actions": list(self.pre_actions),
            "context_files": list(self.context_files),
            "confidence": self.confidence,
        }


def _high_if(certain: bool) -> Confidence:
    return "high" if certain else "medium"


def _direct(reason: str, confidence: Confidence) -> CodingDecision:
    return CodingDecision("execute_direct", reason, confidence)


def _delegate(reason: str, confidence: Confidence) -> CodingDecision:
    return CodingDecision(
        "delegate_taskmanager", reason, confidence, ["load_standards", "load_task_management_context"]
    )


def _needs_context(reason: str, confidence: Confidence) -> CodingDecision:
    actions = ["use_contextscout", "clarify_scope"] if confidence == "low" else ["use_contextscout"]
    return CodingDecision("needs_context_first", reason, confidence, actions)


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
        or _by_size(signals, has_context, file_count)
    )
    files = [*decision.context_files, *context]
    actions = decision.pre_actions
    if decision.routing == "delegate_taskmanager":
        files += [path for path in _PLANNING_GUIDES if os.path.isfile(f"{root}/{path}")]
        actions = actions if has_context else ["use_contextscout", *actions]
    if signals.is_question:
        decision = replace(decision, reason="This reads as a question, not as a change to make", confidence="low")
    return replace(decision, pre_actions=actions, context_files=list(dict.fromkeys(files)))


def _overridden(signals: Signals, root: Path, has_context: bool) -> CodingDecision | None:
    if signals.wants_direct:
        decision = _direct("User explicitly requested direct execution", "high")
        # "Do subtask 03 yourself" is still that subtask, whose status must follow the work.
        if (planned := _planned(signals, root)) and planned.confidence == "high":
            return replace(decision, context_files=planned.context_files[:1], subtasks=planned.subtasks[:1])
        return decision
    if signals.wants_discovery and not has_context and not signals.parallel_evidence:
        certain = not signals.files and not signals.wants_breakdown
        return _needs_context("User asked for discovery before any change", _high_if(certain))
    if signals.wants_breakdown and signals.parallel_evidence < 2:
        return _delegate("User explicitly requested a task breakdown", "high")
    if intent.DIRECT.negated(signals.words) and not signals.parallel_evidence:
        return _delegate("User ruled out direct execution", "medium")
    return None


def _planned(signals: Signals, root: Path) -> CodingDecision | None:
    reference = match_tasks(signals, read_board(root, open_only=True).features) if may_match_tasks(signals) else None
    if reference is None:
        return None
    feature, *rivals = reference.features
    if rivals:
        names = ", ".join(one.slug for one in reference.features[:5])
        return _resume([], f"Several features have work left ({names}), so one must be named", "low")
    confidence = _high_if(reference.certain and feature.status != "blocked" and not feature.faults)
    if reference.subtasks:
        return _named(reference, signals, confidence)
    batch = [] if signals.refuses_parallel else batch_of(feature.ready)
    started = feature.having("in_progress")
    if started and not (len(batch) > 1 and signals.mentions_parallel):
        certain = confidence == "high" and not signals.mentions_parallel
        return _resume(started[:1], f"Resuming {started[0].key}, which is in progress", _high_if(certain))
    if len(batch) > 1:
        whole = len(batch) == sum(subtask.parallel for subtask in feature.ready)
        return _batch(batch, _high_if(confidence == "high" and whole and not started))
    if feature.ready:
        return _resume(feature.ready[:1], f"Continuing {feature.slug} with subtask {feature.ready[0].seq}", confidence)
    cause = feature.faults[0] if feature.faults else "its remaining subtasks are blocked"
    return _resume([], f"Nothing in {feature.slug} is ready: {cause}", "low")


def _named(reference: TaskMatch, signals: Signals, confidence: Confidence) -> CodingDecision:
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


def _batch(subtasks: Sequence[Subtask], confidence: Confidence, reason: str = "") -> CodingDecision:
    reason = reason or f"{len(subtasks)} parallel subtasks of {subtasks[0].feature} are ready and share no file"
    paths, keys = [one.path for one in subtasks], [one.key for one in subtasks]
    return CodingDecision("batch_delegate_coder", reason, confidence, list(_BATCH_ACTIONS), paths, keys)


def _parallel(signals: Signals) -> CodingDecision | None:
    if not signals.parallel_evidence or signals.is_question:
        return None
    if not signals.files and not topic(signals.words.text) and max(signals.listed, signals.counted_files) < 2:
        return None  # "run the parallel tasks", when there are none
    return _batch([], _high_if(signals.parallel_evidence > 1), "User asked for independent jobs to run in parallel")


def _by_size(signals: Signals, has_context: bool, file_count: int) -> CodingDecision:
    """Routes by the size of the change: large, small, or not yet known."""
    if intent.JUST_DO_IT.affirmed(signals.words):
        return _direct("User explicitly requested direct execution", "medium")
    decision = (
        _by_files(signals, file_count)
        or _large(signals, has_context)
        or _small(signals)
        or _unsized(signals, has_context)
    )
    if decision.confidence == "high" and intent.LOOSE_ENDS.occurs(signals.words):
        return replace(decision, confidence="medium")
    return decision


def _by_files(signals: Signals, file_count: int) -> CodingDecision | None:
    words = signals.words
    spreads = bool(signals.files) and size.SPREADS.occurs(words)
    # Beside one named file, "20 files" is more often the program's business than the size of the change.
    counted = 0 if file_count or (signals.named_files == 1 and not spreads) else signals.counted_files
    if not file_count and signals.files and signals.counted_files and size.ON_TOP.occurs(words):
        counted = signals.named_files + signals.counted_files
    files = max(file_count, signals.named_files, counted)
    if not file_count and not signals.is_brief and signals.is_report and files > 1:
        return None  # a long report names the files that it saw, not those to change
    if files >= MANY_FILES:
        return _delegate(f"The change spans {files} files", _high_if(bool(file_count) or not size.LOST.occurs(words)))
    if not files or (spreads and not file_count and size.SWEEPING.affirmed(words)):
        return None
    if not file_count and signals.listed > 3 and signals.layers > 2:
        return None  # the named file is only where a larger job is described or starts
    certain = bool(file_count) or (signals.asks_for_work and signals.is_brief and not spreads)
    reason = "Single file change" if files == 1 else f"Small change in {files} files"
    return _direct(reason, _high_if(certain and not size.LOST.occurs(words)))


def _large(signals: Signals, has_context: bool) -> CodingDecision | None:
    words = signals.words
    if not signals.is_report and (has_context or not size.LOST.occurs(words)):
        parts = signals.listed
        if parts >= 3 and not _lists_details(signals):
            return _delegate(
                f"The work has {parts} components", _high_if(signals.layers > 1 or (parts > 3 and signals.is_brief))
            )
        if signals.layers > 2 or size.COMPLEX.affirmed(words):
            return _delegate("The request describes work with several components", "medium")
    if size.SWEEPING.affirmed(words) and not signals.is_report and (has_context or size.REBUILD.occurs(words)):
        return _delegate("The change reaches across the codebase", "medium")
    if has_context and size.SYSTEM.occurs(words):
        return _delegate("The request is for a whole system", "medium")
    return None


def _lists_details(signals: Signals) -> bool:
    words = signals.words
    if signals.layers > 1:
        return False
    return size.DETAILS.occurs(words) or (
        signals.listed < 4 and (size.SMALL.occurs(words) or size.QUALITIES.occurs(words))
    )


def _small(signals: Signals) -> CodingDecision | None:
    words = signals.words
    if not signals.is_brief or size.LOST.occurs(words) or size.SWEEPING.affirmed(words):
        return None
    if size.SMALL.occurs(words):
        return _direct("Small, well-defined change", _high_if(signals.listed < 3))
    if size.EXACT_EDIT.occurs(words):
        return _direct("The request gives the exact change", "medium")
    if signals.names_symbol and not signals.is_question:
        return _direct("The request names the code to change", "medium")
    if signals.asks_for_work and 0 < len(signals.pasted_files) < MANY_FILES:
        return _direct("The pasted output names the file to change", "medium")
    vague = size.OPEN_ENDED.occurs(words) or size.SYMPTOM.occurs(words)
    if signals.asks_for_work and not vague and len(words.text) < 120 and size.ONE_DETAIL.occurs(words):
        return _direct("The change is to one detail", "medium")
    return None


def _unsized(signals: Signals, has_context: bool) -> CodingDecision:
    words = signals.words
    has_subject = bool(topic(words.text) - _NO_SUBJECT or signals.files or signals.names_symbol)
    if has_context:
        return _direct("Context is at hand and nothing points to a large change", "medium" if has_subject else "low")
    if signals.refuses_discovery:
        return _direct("User ruled out discovery", "medium")
    if not has_subject and intent.GO_ON.affirmed(words):
        return _needs_context("No task folder has work left to continue", "low")
    if not has_subject:
        return _needs_context("No context and no scope given, need discovery and clarification", "low")
    open_ended = size.OPEN_ENDED.occurs(words) or size.LOST.occurs(words)
    if not signals.asks_for_work and not (open_ended and len(words.text.split()) <= 4):
        return _needs_context("The request names no change to make", "low")
    return _needs_context("File count unknown, need discovery first", _high_if(open_ended))
