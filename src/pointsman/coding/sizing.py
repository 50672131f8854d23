"""Routes a request by the size of the change: large, small, or not yet known."""

from dataclasses import replace

from pointsman.coding.decision import CodingDecision, delegate, direct, look_first, sure
from pointsman.coding.request import orders, scope
from pointsman.coding.request.signals import Signals
from pointsman.coding.request.topics import topic

MANY_FILES = 4

_NO_SUBJECT = frozenset(topic("fix update change improve bug broken fail problem issue code app better foo xyz"))


def by_size(signals: Signals, has_context: bool, file_count: int) -> CodingDecision:
    if orders.JUST_DO_IT.said(signals.words):
        return direct("User explicitly requested direct execution", "medium")
    decision = (
        _by_files(signals, file_count)
        or _large(signals, has_context)
        or _small(signals)
        or _unsized(signals, has_context)
    )
    if decision.confidence == "high" and orders.LOOSE_ENDS.found(signals.words):
        return replace(decision, confidence="medium")
    return decision


def _by_files(signals: Signals, file_count: int) -> CodingDecision | None:
    words = signals.words
    spreads = bool(signals.files) and scope.SPREADS.found(words)
    # Beside one named file, "20 files" is more often the program's business than the size of the change.
    counted = 0 if file_count or (signals.named_files == 1 and not spreads) else signals.counted_files
    if not file_count and signals.files and signals.counted_files and scope.ON_TOP.found(words):
        counted = signals.named_files + signals.counted_files
    files = max(file_count, signals.named_files, counted)
    if not file_count and not signals.is_brief and signals.is_report and files > 1:
        return None  # a long report names the files that it saw, not those to change
    if files >= MANY_FILES:
        return delegate(f"The change spans {files} files", sure(bool(file_count) or not scope.LOST.found(words)))
    if not files or (spreads and not file_count and scope.SWEEPING.said(words)):
        return None
    if not file_count and signals.listed > 3 and signals.layers > 2:
        return None  # the named file is only where a larger job is described or starts
    certain = bool(file_count) or (signals.asks_for_work and signals.is_brief and not spreads)
    reason = "Single file change" if files == 1 else f"Small change in {files} files"
    return direct(reason, sure(certain and not scope.LOST.found(words)))


def _large(signals: Signals, has_context: bool) -> CodingDecision | None:
    words = signals.words
    if not signals.is_report and (has_context or not scope.LOST.found(words)):
        parts = signals.listed
        if parts >= 3 and not _lists_trifles(signals):
            return delegate(
                f"The work has {parts} components", sure(signals.layers > 1 or (parts > 3 and signals.is_brief))
            )
        if signals.layers > 2 or scope.COMPLEX.said(words):
            return delegate("The request describes work with several components", "medium")
    if scope.SWEEPING.said(words) and not signals.is_report and (has_context or scope.REBUILD.found(words)):
        return delegate("The change reaches across the codebase", "medium")
    if has_context and scope.SYSTEM.found(words):
        return delegate("The request is for a whole system", "medium")
    return None


def _lists_trifles(signals: Signals) -> bool:
    words = signals.words
    if signals.layers > 1:
        return False
    return scope.DETAILS.found(words) or (
        signals.listed < 4 and (scope.SMALL.found(words) or scope.QUALITIES.found(words))
    )


def _small(signals: Signals) -> CodingDecision | None:
    words = signals.words
    if not signals.is_brief or scope.LOST.found(words) or scope.SWEEPING.said(words):
        return None
    if scope.SMALL.found(words):
        return direct("Small, well-defined change", sure(signals.listed < 3))
    if scope.EXACT_EDIT.found(words):
        return direct("The request gives the exact change", "medium")
    if signals.names_symbol and not signals.is_question:
        return direct("The request names the code to change", "medium")
    if signals.asks_for_work and 0 < len(signals.pasted_files) < MANY_FILES:
        return direct("The pasted output names the file to change", "medium")
    vague = scope.OPEN_ENDED.found(words) or scope.SYMPTOM.found(words)
    if signals.asks_for_work and not vague and len(words.text) < 120 and scope.ONE_DETAIL.found(words):
        return direct("The change is to one detail", "medium")
    return None


def _unsized(signals: Signals, has_context: bool) -> CodingDecision:
    words = signals.words
    has_subject = bool(topic(words.text) - _NO_SUBJECT or signals.files or signals.names_symbol)
    if has_context:
        return direct("Context is at hand and nothing points to a large change", "medium" if has_subject else "low")
    if signals.refuses_discovery:
        return direct("User ruled out discovery", "medium")
    if not has_subject and orders.GO_ON.said(words):
        return look_first("No task folder has work left to continue", "low")
    if not has_subject:
        return look_first("No context and no scope given, need discovery and clarification", "low")
    open_ended = scope.OPEN_ENDED.found(words) or scope.LOST.found(words)
    if not signals.asks_for_work and not (open_ended and len(words.text.split()) <= 4):
        return look_first("The request names no change to make", "low")
    return look_first("File count unknown, need discovery first", sure(open_ended))
