"""From a host's event to advice, or to silence."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pointsman.coding.hook.log import DecisionLog
from pointsman.coding.hook.silence import needless, not_work
from pointsman.coding.project import find_root
from pointsman.coding.request.signals import Signals

_SCAN_SECONDS = 1.0


def respond(event: Mapping[str, Any], host: str) -> str | None:
    prompt = event.get("prompt")
    if not isinstance(prompt, str) or not prompt.strip():
        return None
    if event.get("hook_event_name", "UserPromptSubmit") != "UserPromptSubmit":
        return None
    session = str(event.get("session_id") or "")[:200]
    log = DecisionLog()
    signals = Signals(prompt)
    if why := "command" if _is_for_the_host(prompt) else not_work(signals):
        log.add(session_id=session, host=host, silent=why)
        return None

    from pointsman.coding.hook.advice import advise
    from pointsman.coding.route import decide

    cwd = event.get("cwd")
    root = find_root(cwd if isinstance(cwd, str) else ".")
    decision = decide(signals, root)
    why = needless(signals, decision, log.last_advised(session))
    facts = {name: getattr(decision, name) for name in ("routing", "confidence", "reason", "subtasks")}
    log.add(session_id=session, host=host, silent=why, **facts)
    if why:
        return None
    return advise(decision, host, _likely_files(prompt, root) if decision.routing == "needs_context_first" else ())


def _is_for_the_host(prompt: str) -> bool:
    """A slash command, a shell escape, or a notice that the host wrote itself."""
    first = prompt[:200].lstrip().split(maxsplit=1)[:1] or [""]
    is_command = first[0].startswith("/") and first[0].count("/") == 1 and "." not in first[0]
    return is_command or first[0].startswith(("!", "<task-notification", "<system-reminder", "<command-", "<bash-"))


def _likely_files(prompt: str, root: Path) -> list[str]:
    if root in (Path.home(), Path(root.anchor)):
        return []  # not a project
    from pointsman.coding.context import find_context

    return find_context(prompt, root=root, deadline=_SCAN_SECONDS)
