"""Decides whether a prompt gets advice, and logs the decision. Needless advice costs tokens and distracts the host."""

import json
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pointsman.coding.paths import find_root
from pointsman.coding.request import intent, size
from pointsman.coding.request.pattern import Pattern
from pointsman.coding.request.signals import Signals
from pointsman.coding.request.topics import topic
from pointsman.core.errors import InputError
from pointsman.core.files import home, write_text

if TYPE_CHECKING:
    from pointsman.coding.route import CodingDecision

_SCAN_SECONDS = 1.0
_LOG_FORMAT = 1
_LOG_LIMIT = 200_000
_SESSION_SECONDS = 12 * 3600

_THANKS = Pattern(
    en=r"thanks?|thx|cheers|lgtm|looks (?:good|great)|(?:nice|good|great) (?:work|job|one)|works now"
    r"|that (?:worked|fixed)|^(?:nice|great|cool|i think|i need a (?:min|sec|mom)\w*)|is gone|is fixed|hello"
    r"|good morning",
    zh=r"^(?:谢谢|謝謝|多谢|辛苦|你好|做得好|改得|不错|很好|太好)[^。]{0,8}\W*$|(?:好了|可以了|没问题了)\W*$",
    ja=r"^(?:ありがと|お疲れ|おはよう|こんにちは|助かり)[^、。]{0,10}\W*$|(?:直りました|動きました)",
    ko=r"^(?:고마|감사|수고|안녕)[^,.]{0,10}\W*$|잘 ?(?:되네|돼요|됩니다)",
)
# Chores and writing that change no code.
_NO_CODE = Pattern(
    en=r"(?:write|make|draft|generate|give|create|open)(?: me)?(?: an?| the)(?: \w+)? (?:poem|haiku|joke|story|essay"
    r"|e-?mail to|tweet"
    r"|commit|pull request|pr|summary|branch)|^(?:git|commit|push|merge|rebase|ship it|translate this|makes? sense)"
    r"|when you (?:answer|reply)|(?:a|some) (?:coffee|break)",
    zh=r"写一?[首个封][^,。]{0,6}(?:诗|笑话|邮件)|^提交|提交一下",
    ja=r"(?:コミット|プッシュ|マージ|テストを実行)して|俳句|詩を",
    ko=r"(?:커밋|푸시|머지) ?해|테스트 ?(?:돌려|실행해)",
)
_REFERS_TO_EARLIER_WORK = Pattern(
    en=r"still|again|undo|revert|you (?:just|\w+ed|broke|forgot|made|wrote|left|did|didn't)"
    r"|(?:your|that|the last) (?:\w+ )?(?:change|fix|edit|version|patch)s?"
    r"|(?:didn't|did not) (?:work|help|fix)|same (?:error|thing|problem|for)|^(?:no|nope|wait|oops|almost|actually)"
    r"|that (?:broke|made)",
    zh=r"还是|還是|仍然|依然|再试|又|刚才|剛才|撤销|^不[对是]",
    ja=r"まだ|もう一度|さっき|先ほど|やっぱり|やはり|元に戻|^(?:いいえ|いや|違う)",
    ko=r"아직|여전히|다시|방금|아까|되돌|^아니",
)
_EXTENDS_EARLIER_WORK = Pattern(
    en=r"(?:fix|rerun) the (?:\w+ )?(?:tests?|errors?|failures?|build|lint|warnings?)"
    r"|^(?:ok|okay|now|yes|yep|yeah|also|and|but|hmm+|that|that's|it|it's)|instead|as well|too\W*$"
    r"|^\W*(?:\w+\W+){1,4}(?:it|that|this|them|those|there)",
    zh=r"^(?:嗯|对|那|另外|还有|再|顺便)|也|它",
    ja=r"^(?:はい|じゃあ|それ|あと|ついでに|また)|も(?:お願い|追加|直)",
    ko=r"^(?:네|응|그럼|그거|그것|그리고|또)|도 (?:추가|고쳐|해)",
)


def respond(event: Mapping[str, Any], host: str) -> str | None:
    prompt = event.get("prompt")
    if not isinstance(prompt, str) or not prompt.strip():
        return None
    if event.get("hook_event_name", "UserPromptSubmit") != "UserPromptSubmit":
        return None
    session = str(event.get("session_id") or "")[:200]
    log = DecisionLog()
    signals = Signals(prompt)
    if why := _skip_prompt(prompt, signals):
        log.add(session_id=session, host=host, silent=why)
        return None

    from pointsman.coding.hook.advice import advise
    from pointsman.coding.route import decide

    cwd = event.get("cwd")
    root = find_root(cwd if isinstance(cwd, str) else ".")
    decision = decide(signals, root)
    why = _skip_decision(signals, decision, log.last_advised(session))
    facts = {name: getattr(decision, name) for name in ("routing", "confidence", "reason", "subtasks")}
    log.add(session_id=session, host=host, silent=why, **facts)
    if why:
        return None
    return advise(decision, host, _likely_files(prompt, root) if decision.routing == "needs_context_first" else ())


def _likely_files(prompt: str, root: Path) -> list[str]:
    if root in (Path.home(), Path(root.anchor)):
        return []  # not a project
    from pointsman.coding.context import find_context

    return find_context(prompt, root=root, deadline=_SCAN_SECONDS)


class DecisionLog:
    """Recent decisions, without prompt text, by which the hook recognises a follow-up in a session.

    If the log cannot be read or written, advice is still given.
    """

    def __init__(self) -> None:
        self.path: Path = home() / "hook.jsonl"
        self._lines: list[bytes] = []
        self._full = False
        with suppress(OSError), open(self.path, "rb") as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(max(0, size - _LOG_LIMIT))
            self._lines = file.read().splitlines(keepends=True)
            self._full = size > _LOG_LIMIT

    def last_advised(self, session: str) -> dict[str, Any] | None:
        """The latest entry for work in the session, unless the session has been idle for long."""
        mark = json.dumps(session).encode()
        for line in reversed(self._lines if session else []):
            if mark in line:
                with suppress(ValueError, KeyError, TypeError):
                    entry: dict[str, Any] = json.loads(line)
                    if entry["session_id"] == session and entry["silent"] is None:
                        return entry if time.time() - entry["time"] < _SESSION_SECONDS else None
        return None

    def add(self, **entry: object) -> None:
        line = json.dumps({"format": _LOG_FORMAT, "time": int(time.time()), **entry}) + "\n"
        with suppress(OSError, InputError):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            if self._full:
                write_text(self.path, b"".join(self._lines[len(self._lines) // 2 + 1 :]).decode(errors="replace"))
            with open(self.path, "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                file.write(line.encode())


def _skip_prompt(prompt: str, signals: Signals) -> str | None:
    """Why the prompt needs no routing, as far as its words alone can tell."""
    # A slash command, a shell escape, or a notice that the host wrote itself.
    first = next(iter(prompt[:200].split()), "")
    is_command = first.startswith("/") and first.count("/") == 1 and "." not in first
    if is_command or first.startswith(("!", "<task-notification", "<system-reminder", "<command-", "<bash-")):
        return "command"
    if signals.is_question:
        return "question"
    if signals.jobs <= 1 and _NO_CODE.occurs(signals.words) and not signals.files:
        return "chat"
    gives_order = signals.jobs and "en" in signals.words.languages
    if not gives_order and _THANKS.occurs(signals.words) and not intent.GO_ON.occurs(signals.words):
        return "chat"
    return None


def _skip_decision(signals: Signals, decision: "CodingDecision", earlier: Mapping[str, Any] | None) -> str | None:
    """Why the decision needs no advice. `earlier` is the last advice given in the session."""
    if decision.confidence == "low":
        return "low confidence"
    words = signals.words
    ordered = signals.wants_direct or signals.wants_breakdown or signals.wants_discovery or signals.parallel_evidence
    if not (decision.subtasks or ordered or signals.asks_for_work):
        return "chat"
    if earlier is None:
        return None
    if decision.subtasks:
        if earlier.get("subtasks") == decision.subtasks:
            return "follow-up"
        # A bare "continue" in the middle of other work means that work, not the task folder.
        names_tasks = topic(words.text) or any(word in words.text for word in ("task", "任务", "タスク", "태스크"))
        return None if earlier.get("subtasks") or names_tasks else "follow-up"
    if decision.routing in ("delegate_taskmanager", "batch_delegate_coder"):
        return None
    if _REFERS_TO_EARLIER_WORK.occurs(words):
        return "follow-up"
    reports_fault = not signals.jobs and size.SYMPTOM.occurs(words)
    return "follow-up" if not signals.files and (reports_fault or _EXTENDS_EARLIER_WORK.occurs(words)) else None
