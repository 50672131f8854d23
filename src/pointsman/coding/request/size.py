"""Routes by the size of a change. Only evidence makes it large or small; without any, the route is to look first."""

import re
from pathlib import Path

from pointsman.coding.decision import CodingDecision, delegate, direct, high_if, needs_context
from pointsman.coding.request.estimate import chances, gains, may_be_large, may_be_small
from pointsman.coding.request.signals import Signals
from pointsman.coding.request.topics import topic

MANY_FILES = 4
_LONG_FILE_LINES = 500
_LIKELY = 0.6
_SHORTEST_SPECIFICATION = 60
_BEYOND_ONE_PLACE = ("all_uses", "works_through", "sweeping", "spreads", "product", "beyond_file")
_TEST_FILE = r"(?:^|/)(?:tests?/|__tests__/|test_|conftest)|[._](?:test|spec)\."
_NO_SUBJECT = "fix update change improve bug broken fail problem issue code app better foo xyz"


def by_size(signals: Signals, root: Path, has_context: bool, file_count: int) -> CodingDecision:
    if signals.words.affirms("just_do_it"):
        return direct("User explicitly requested direct execution", "medium")
    if file_count:
        return _for_files(max(file_count, signals.named_files), certain=True)
    decision = (
        _by_repository(signals, root)
        or _by_wording(signals, has_context)
        or _by_estimate(signals, has_context)
        or _unsized(signals, has_context)
    )
    if decision.confidence == "high" and signals.words.has("loose_ends"):
        return decision._replace(confidence="medium")
    return decision


def _for_files(files: int, *, certain: bool) -> CodingDecision:
    if files >= MANY_FILES:
        return delegate(f"The change spans {files} files", high_if(certain))
    return direct(
        "Single file change" if files == 1 else f"Small change in {files} files", high_if(certain and files < 3)
    )


def _by_repository(signals: Signals, root: Path) -> CodingDecision | None:
    """A few words can ask for much: the rewrite of a long file, or the end of a library that many files use."""
    words = signals.words
    if signals.files and words.affirms("reworks_file"):
        from pointsman.coding.context.footprint import longest_file

        if (lines := longest_file(root, signals.files) or signals.stated_lines) >= _LONG_FILE_LINES:
            return delegate(f"The file to rework has {lines:,} lines", "medium")
    if not words.affirms("replaces") or signals.is_report:
        return None
    if words.has("spreads") or not (signals.files or words.has("one_place")):
        from pointsman.coding.context.footprint import files_affected

        if (files := files_affected(root, signals.request)) >= MANY_FILES:
            return delegate(f"{files} files use what is to be replaced", high_if(signals.is_brief))
    return None


def _many_files(signals: Signals) -> CodingDecision | None:
    words, named = signals.words, signals.named_files
    # Beside one named file, "20 files" is more often the program's business than the size of the change.
    counted = 0 if named == 1 and not words.has("spreads") else signals.counted_files
    if signals.files and signals.counted_files and words.has("on_top"):
        counted = named + signals.counted_files
    # A report names the files that it saw, and files attached with "@" are there to be read.
    if (signals.is_report and not signals.jobs) or not signals.is_brief or signals.own_words.count("@") >= 3:
        named = 0
    if not signals.jobs and words.has("leaves_files"):
        named = 0
    # In a longer text, a number is as likely to come from a log or a description.
    if not words.has("spans") and (not signals.is_brief or "\n" in words.text or words.has("lost")):
        counted = 0
    if max(named, counted) < MANY_FILES or (signals.is_report and not signals.is_brief):
        return None
    return _for_files(max(named, counted), certain=not words.has("lost"))


def _by_wording(signals: Signals, has_context: bool) -> CodingDecision | None:
    """A phrase can mislead, the more so in a long text. Until the code is seen, the estimate must bear it out."""
    worded = _many_files(signals) or _large(signals, has_context) or _few_files(signals) or _small(signals)
    if not worded or has_context:
        return worded
    # The English phrases weigh the parts of a job, and so hold in a longer text than the others do.
    is_english = signals.words.languages == ("en",)
    holds = may_be_small(signals) if worded.routing == "execute_direct" else may_be_large(signals, lenient=is_english)
    return worded if holds else None


def _by_estimate(signals: Signals, has_context: bool) -> CodingDecision | None:
    """The size of a request in which no phrase gives it."""
    to_act, to_plan = gains(signals)
    beats_a_look = to_plan > max(to_act, 0) and signals.length > _SHORTEST_SPECIFICATION
    # With context at hand, the other route is one coder for all of it.
    beats_one_coder = has_context and not signals.is_brief and chances(signals).large > _LIKELY
    if (beats_a_look or beats_one_coder) and not (signals.is_question or _writes_document(signals)):
        return delegate("It reads as the specification of a large job", "medium")
    names_place = signals.named_files or not (signals.files or signals.pastes_failure)
    if to_act <= 0 or not names_place:
        return None
    if _shows_fault_only(signals) or _is_feature(signals) or signals.words.has(*_BEYOND_ONE_PLACE):
        return None
    return direct("It reads as a small change whose place is known", "medium")


def _writes_document(signals: Signals) -> bool:
    """Whether it leads with an order to write a document, so that what follows is the content."""
    lead = signals.lead if signals.names_only_documents else None
    return lead is not None and lead.has("edits_document") and not lead.has("source_document")


def _large(signals: Signals, has_context: bool) -> CodingDecision | None:
    words = signals.words
    if (
        signals.is_report
        or signals.is_correction
        or signals.is_question
        or (words.has("lost") and not has_context and signals.is_brief)
    ):
        return None
    if (words.has("document") and not words.has("system")) or _writes_document(signals):
        return None
    if has_context and signals.names_only_documents and words.has("builds_document"):
        return delegate("The request is for the work that a document sets out", "medium")
    if words.has("product") and not signals.named_files:
        described = len(signals.listed) > 2 or len(words.text) > (200 if words.has("modest") else 100)
        if described:
            return delegate("The request is for a whole program", high_if(not words.has("modest")))
    layers, capabilities = words.kinds("layer"), words.kinds("capability")
    builds = words.affirms("builds")
    if _has_components(signals, builds, layers, capabilities):
        return delegate("The work has several components", high_if(capabilities > 2 or layers > 1))
    if signals.named_files and not (words.has("spreads") and words.affirms("sweeping")):
        return None
    if signals.is_brief and words.affirms("complex"):
        return delegate("The request describes work with several components", "medium")
    if builds and words.affirms("with_tests") and not words.has("small") and not signals.names_symbol:
        return delegate("The request is for a feature and its tests", "medium")
    if words.affirms("sweeping") and (has_context or (words.has("rebuild") and not _is_cosmetic(signals))):
        return delegate("The change reaches across the codebase", "medium")
    if has_context and words.has("system") and not words.has("small"):
        return delegate("The request is for a whole system", "medium")
    return None


def _has_components(signals: Signals, builds: bool, layers: int, capabilities: int) -> bool:
    """Entries are components only if they take code of their own. The weaker the verb, the more it takes to tell."""
    words = signals.words
    statements = max(len(signals.listed), len(signals.sentences), words.text.count(",") + 1)
    if statements < 3:
        return False
    entries = [entry for entry in map(words.part, signals.listed[:30]) if not entry.has("adjusts")]
    technical = sum(entry.has("layer", "capability") for entry in entries)
    parts = sum(entry.has("layer", "capability") or not entry.has("detail") for entry in entries)
    if signals.named_files:
        return builds and statements > 3 and (capabilities > 4 or (layers > 2 and technical > 2))
    # In a list of jobs, one entry that is a single piece says nothing of the others.
    in_entry = "\n" in words.text and any(entry.has("one_piece") for entry in entries[:1])
    one_piece = words.has("one_piece") and not words.has("system") and not in_entry
    if technical > 3 and capabilities > 3 and "\n" in words.text and not one_piece and (builds or signals.jobs):
        return True
    if one_piece or (signals.is_brief and words.has("small")) or not builds:
        remakes = words.has("rebuild", "replaces") and not _is_cosmetic(signals) and (parts > 3 or technical > 2)
        spans_layers = signals.is_brief and signals.jobs and layers > 2 and technical > 2
        return bool(remakes or spans_layers or (statements > 5 and capabilities > 4 and signals.asks_for_work))
    if statements > 3 and capabilities > 3:
        return True
    if not signals.is_brief:
        return parts > 4 and technical > 2
    sure = (
        (words.has("builds_much") and not words.has("configures"))
        or words.has("system")
        or "en" not in words.languages
        or technical > 1
    )
    return parts > 3 if words.has("with_parts") and not sure else parts > 2 and sure


def _is_cosmetic(signals: Signals) -> bool:
    """Whether a verb such as "move" or "replace" may be about details. In a long text it always may."""
    return not signals.is_brief or signals.words.has("detail")


def _few_files(signals: Signals) -> CodingDecision | None:
    words = signals.words
    files = signals.named_files or signals.counted_files
    if not 0 < files < MANY_FILES or (words.has("spreads") and words.affirms("sweeping")):
        return None
    if _shows_fault_only(signals) or _reaches_further(signals):
        return None
    return _for_files(files, certain=signals.asks_for_work and not words.has("spreads", "lost", "reworks_file"))


def _shows_fault_only(signals: Signals) -> bool:
    """A failing test or an error message says where a fault shows, not where it is."""
    words = signals.words
    if signals.files and all(re.search(_TEST_FILE, path) for path in signals.files):
        return words.has("passes_test") or (signals.is_report and not words.has("edits_test"))
    if not (signals.is_report and signals.files):
        return False
    return not signals.jobs and re.search(r"Error\b|Exception|\.\w+:\d", signals.own_words) is not None


def _reaches_further(signals: Signals) -> bool:
    """Whether the named file may be only where the work starts. The longer the request, the likelier that is."""
    words, length = signals.words, len(signals.words.text)
    if words.has("all_uses", "works_through"):
        return True
    if words.has("small", "exact_edit"):
        return not signals.is_brief or signals.jobs > 3
    if signals.files and not _edits_named_file(signals):
        return True
    if words.has("starts_from_file", "system"):
        return True
    is_open = words.has("rebuild", "spreads", "builds_much") or signals.jobs > 2 or words.kinds("capability") > 2
    return length > (70 if is_open else 100 if signals.is_report and not signals.jobs else 180)


def _edits_named_file(signals: Signals) -> bool:
    """A path alone is no evidence of a small change: the words must be understood, and must keep the work to it."""
    words = signals.words
    if words.has("file_as_source", "beyond_file", "whole_project", "lost"):
        return False
    if signals.names_only_documents:
        # Such a file more often holds the work than needs it.
        return words.has("edits_document")
    if "en" not in words.languages:
        return True
    if signals.jobs > 1 and not signals.names_symbol and words.has("further_job"):
        return False
    if _is_feature(signals) and not (signals.names_symbol or words.has("code_unit")):
        return False
    is_understood = signals.names_symbol or words.has("order", "polite", "wish", "symptom", "detail", "code_unit")
    return words.has("inside_file") or (is_understood and words.has("targets_file"))


def _is_feature(signals: Signals) -> bool:
    words = signals.words
    return words.has("builds_much") or (words.has("file_then_builds") and words.has("capability"))


def _small(signals: Signals) -> CodingDecision | None:
    words = signals.words
    if not signals.is_brief or words.has("lost", "system") or words.affirms("sweeping") or len(signals.files) > 2:
        return None
    if words.has("all_uses", "repeated", "works_through") or (not signals.files and words.has("whole_project")):
        return None
    if signals.upgrades_major_version or (signals.files and words.has("passes_test", "beyond_file")):
        return None
    if signals.pastes_failure:
        suspects = [path for path in signals.pasted_files if not re.search(_TEST_FILE, path)]
        if (signals.changes_something or signals.pastes_static_error) and len(suspects) == 1:
            return direct("The pasted failure points to one file", "medium")
        return None
    if signals.jobs > 2 or words.kinds("capability") > 2:
        return None
    if words.has("small") and (signals.jobs or not signals.is_report or len(words.text) < 80):
        return direct("Small, well-defined change", high_if(len(signals.listed) < 3 and len(words.text) < 120))
    if words.has("exact_edit") and not words.has("rebuild") and len(words.text) < 160:
        return direct("The request gives the exact change", "medium")
    if not signals.asks_for_work or words.has("open_ended", "rebuild", "builds_much") or len(words.text) > 120:
        return None
    if signals.names_symbol and (signals.jobs or not signals.is_report):
        return direct("The request names the code to change", "medium")
    if not signals.is_report and words.has("one_detail") and len(signals.listed) < 3:
        return direct("The change is to one detail", "medium")
    return None


def _unsized(signals: Signals, has_context: bool) -> CodingDecision:
    words = signals.words
    named = signals.files or signals.names_symbol or signals.pastes_failure
    has_subject = named or words.has("project_check") or topic(words.text) - topic(_NO_SUBJECT)
    if words.has("go_on_by_name"):
        return needs_context("The request names no task folder that has work left", "low")
    if words.has("undoes") and not named:
        return needs_context("This reads as a reply to earlier work, which is not at hand", "low")
    if has_context:
        return direct("Context is at hand and nothing points to a large change", "medium" if has_subject else "low")
    if words.denies("looking"):
        return direct("User ruled out discovery", "medium")
    if not has_subject and words.affirms("go_on"):
        return needs_context("No task folder has work left to continue", "low")
    if not has_subject:
        return needs_context("No context and no scope given, need discovery and clarification", "low")
    if signals.is_report:
        return needs_context("The cause of the fault is not known yet", "high")
    return needs_context("File count unknown, need discovery first", high_if(signals.asks_for_work))
