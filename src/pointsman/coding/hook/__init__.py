"""A UserPromptSubmit hook for coding agents: it names the route of a prompt, or says nothing.

A host takes exit status 2 as an order to reject the prompt, so every path here ends in 0.
"""

import json
import sys
import threading
from collections.abc import Sequence

HOSTS = ("claude", "codex", "opencode")

_DEADLINE_SECONDS = 3
_INPUT_LIMIT = 20_000_000


def main(args: Sequence[str]) -> int:
    """Reads the host's event from stdin, and writes any advice to stdout."""
    try:
        data = b"" if sys.stdin.isatty() else sys.stdin.buffer.read(_INPUT_LIMIT)
        advice: list[str] = []
        # A daemon thread, so that not even a stalled disk can hold up the prompt.
        worker = threading.Thread(target=_work, args=(data, args, advice), daemon=True)
        worker.start()
        worker.join(_DEADLINE_SECONDS)
        if advice:
            output = {"hookEventName": "UserPromptSubmit", "additionalContext": advice[0]}
            print(json.dumps({"hookSpecificOutput": output}), flush=True)
    except (Exception, KeyboardInterrupt):
        pass
    return 0


def _work(data: bytes, args: Sequence[str], advice: list[str]) -> None:
    try:
        from pointsman.coding.hook.respond import respond

        event = json.loads(data.decode("utf-8-sig", "replace"), strict=False)
        named = (arg.removeprefix("--host=").lower() for arg in args)
        # Only Codex sends a turn id.
        host = next((name for name in named if name in HOSTS), "codex" if "turn_id" in event else "claude")
        if text := respond(event, host):
            advice.append(text)
    except Exception as error:
        print(f"pointsman code hook: no advice given ({type(error).__name__})", file=sys.stderr)
