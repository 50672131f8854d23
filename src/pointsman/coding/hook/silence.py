"""Says why a prompt needs no advice, if it needs none."""

import re
from typing import Any

from pointsman.coding.decision import CodingDecision
from pointsman.coding.request.estimate import chances, is_question
from pointsman.coding.request.signals import Signals
from pointsman.coding.request.topics import topic

_HOST_NOTICES = (
    "!",
    "<task-notification",
    "<system-reminder",
    "<command-",
    "<local-command",
    "<bash-",
    "[Request interrupted",
    "This session is being continued",
)
# How likely a prompt must be to be a new request. Needless advice to act or look costs little, but to plan a lot.
_SURE_TO_ADVISE, _SURE_TO_DIVIDE = 0.34, 0.6
# The estimate knows far less of other languages.
_SURE_IF_FOREIGN = 0.2
_LONG_REPLY, _LONG_OPENING, _SURELY_LARGE = 100, 250, 0.8


def skip_prompt(prompt: str, signals: Signals) -> str | None:
    """Why the prompt needs no routing, as far as its words alone can tell."""
    # A slash command, a shell escape, or a notice that the host wrote itself.
    first = next(iter(prompt[:200].split()), "")
    is_command = first.startswith("/") and first.count("/") == 1 and "." not in first
    if is_command or prompt[:200].lstrip().startswith(_HOST_NOTICES):
        return "command"
    if is_question(signals):
        return "question"
    words = signals.words
    if signals.is_report or signals.parallel_evidence or not signals.is_brief:
        return None
    # "Commit and push" is a chore, but "run the tests and fix what fails" is work.
    if words.has("chore") and not (signals.jobs or words.has("wish")):
        return "chat"
    if signals.jobs <= 1 and words.has("writing") and not signals.files:
        return "chat"
    goes_on = signals.asks_for_work or words.has("go_on", "steering")
    says_little = len(words.text) < 20 or len(topic(words.text)) < 3
    return "chat" if words.has("thanks") and says_little and not goes_on else None


def skip_decision(signals: Signals, decision: CodingDecision, earlier: list[dict[str, Any]]) -> str | None:
    """Why the decision needs no advice. `earlier` is the log of the session so far."""
    words = signals.words
    if decision.confidence == "low":
        return "low confidence"
    if decision.subtasks:
        advised = next((entry for entry in reversed(earlier) if entry.get("silent") is None), None)
        # A bare "continue" in the middle of other work means that work, not the task folder.
        names_tasks = topic(words.text) or words.has("backlog")
        is_new = not advised or (
            advised.get("subtasks") != decision.subtasks and (advised.get("subtasks") or names_tasks)
        )
        return None if is_new else "follow-up"
    if signals.is_brief and not signals.is_correction and (words.affirms("breakdown") or signals.parallel_evidence > 1):
        return None
    # A reply's numbered answers and corrections look like the parts of a new feature.
    divides = decision.routing in ("delegate_taskmanager", "batch_delegate_coder")
    if divides and (signals.is_correction or (earlier and re.match(r"1[.):]", words.text))):
        return "follow-up"
    if signals.files and not (signals.asks_for_work or topic(words.text)):
        return "chat"  # an attached file, with nothing asked yet
    if decision.routing == "delegate_taskmanager" and _is_doubtful_plan(signals, in_session=bool(earlier)):
        return "doubtful"
    if words.has("opens_job") and not divides:
        return None
    if earlier and _leans_on_earlier_turns(signals):
        return "follow-up"
    needed = _SURE_TO_ADVISE if words.has("english") else _SURE_IF_FOREIGN
    if divides and (len(signals.listed) > 2 or not signals.is_brief):
        needed = _SURE_TO_DIVIDE
    if chances(signals, in_session=bool(earlier)).request > needed:
        return None
    return "follow-up" if earlier or signals.is_correction else "chat"


def _is_doubtful_plan(signals: Signals, *, in_session: bool) -> bool:
    """A long text with many parts is as often pasted material, or a reply, as it is a large job."""
    is_long = signals.length > (_LONG_REPLY if in_session else _LONG_OPENING)
    return is_long and not signals.words.affirms("breakdown") and chances(signals).large < _SURELY_LARGE


def _leans_on_earlier_turns(signals: Signals) -> bool:
    words = signals.words
    if not signals.is_brief or (signals.pastes_failure and not re.search("still|same|again", words.text)):
        return False
    if words.has("refers_back") or signals.is_correction or (words.has("go_on_alone") and not signals.jobs):
        return True
    return words.has("pronoun") and not signals.files and len(topic(words.text)) < 3
