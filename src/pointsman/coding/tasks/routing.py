"""The route for a request that refers to a task folder: one subtask, or a batch of them."""

from collections.abc import Sequence
from pathlib import Path

from pointsman.coding.decision import CodingDecision, Confidence, batch, high_if
from pointsman.coding.request.signals import Signals
from pointsman.coding.request.task_matching import TaskMatch, match_tasks, may_match_tasks
from pointsman.coding.tasks.board import Subtask, batch_of, read_board


def planned_work(signals: Signals, root: Path) -> CodingDecision | None:
    reference = match_tasks(signals, read_board(root, open_only=True).features) if may_match_tasks(signals) else None
    if reference is None:
        return None
    feature, *rivals = reference.features
    if rivals:
        names = ", ".join(one.slug for one in reference.features[:5])
        return _resume([], f"Several features have work left ({names}), so one must be named", "low")
    confidence = high_if(reference.certain and feature.status != "blocked" and not feature.faults)
    if reference.subtasks:
        return _named(reference, signals, confidence)
    together = [] if signals.refuses_parallel else batch_of(feature.ready)
    started = feature.having("in_progress")
    # A killed run leaves all that it was running in progress.
    interrupted = batch_of(one for one in started if one.fields.get("agent_id") == "pointsman")
    if len(interrupted) > 1 and not signals.refuses_parallel:
        return _batch(interrupted, confidence)._replace(
            reason=f"Resuming {len(interrupted)} subtasks of {feature.slug}"
        )
    if started and not (len(together) > 1 and signals.mentions_parallel):
        certain = confidence == "high" and not signals.mentions_parallel
        return _resume(started[:1], f"Resuming {started[0].key}, which is in progress", high_if(certain))
    if len(together) > 1:
        whole = len(together) == sum(subtask.parallel for subtask in feature.ready)
        return _batch(together, high_if(confidence == "high" and whole and not started))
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
        return _resume([], f"Subtask {first.key} {state}", "low")._replace(context_files=[first.path])
    together = [] if signals.refuses_parallel else batch_of(possible)
    if len(together) > 1:
        return _batch(together, confidence)
    return _resume(possible[:1], f"The request names subtask {possible[0].key}", confidence)


def _resume(subtasks: Sequence[Subtask], reason: str, confidence: Confidence) -> CodingDecision:
    actions = ["check_task_status", *(["load_task_context", "mark_in_progress"] if subtasks else ["clarify_scope"])]
    paths, keys = [one.path for one in subtasks], [one.key for one in subtasks]
    return CodingDecision("execute_existing_task", reason, confidence, actions, paths, keys)


def _batch(subtasks: Sequence[Subtask], confidence: Confidence) -> CodingDecision:
    reason = f"{len(subtasks)} parallel subtasks of {subtasks[0].feature} are ready and share no file"
    return batch(reason, confidence, [one.path for one in subtasks], [one.key for one in subtasks])
