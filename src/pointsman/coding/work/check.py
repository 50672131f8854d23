"""The user's command that must pass for work to be accepted."""

import re
from collections.abc import Sequence
from pathlib import Path

from pointsman.calls.client import redactor_for
from pointsman.config.schema import Agent, Config
from pointsman.core.errors import InputError
from pointsman.routing.text import head_and_tail
from pointsman.tools.contract import ToolContext, ToolError
from pointsman.tools.shell import run_shell

CHECK_SECONDS = 1800
_OUTPUT_CHARACTERS = 6000
_REPEATED_CHARACTERS = 600
_NOT_FOUND = r"\(exit status 127\)\n\S*bash: (?:line \d+: )?(.+): command not found$"
_COLOUR = re.compile(r"\x1b\[[\d;]*[mK]")
_VARYING = re.compile(r"\d+(?:\.\d+)? ?m?s\b|0x[0-9a-f]{6,}")


class Check:
    """It runs as the `bash` tool does: in the workspace, without secrets, and never longer than its run."""

    def __init__(self, command: str, root: Path, config: Config, agents: Sequence[Agent]) -> None:
        redactor = redactor_for(config, (), agents)
        self.command = command
        self._context = ToolContext(workspace=root, redactor=redactor, granted_variables=config.tool_access.env)
        self.redacted = redactor.redact(command)
        self.name = f"the check `{self.redacted}`"
        self.failure_before: str | None = None
        """How it failed before any work was done, if it did."""

    async def run(self, seconds: float = CHECK_SECONDS) -> str | None:
        """None if it passes; else how it ended, and from the next line on what it printed."""
        # Python takes a cached module for current if its source kept its size and changed within the same second.
        command = f"export PYTHONDONTWRITEBYTECODE=1; {self.command}"
        try:
            outcome = await run_shell(command, self._context, timeout=seconds)
        except ToolError as error:
            raise InputError(f"cannot run {self.name}: {error}") from None
        if outcome.status == 0:
            return None
        endings: dict[object, str] = {"timeout": f"stopped after {seconds:g} s", "output_limit": "too much output"}
        ending = endings.get(outcome.status, f"exit status {outcome.status}")
        output = _COLOUR.sub("", outcome.output).strip()
        return f"({ending})\n{head_and_tail(output, _OUTPUT_CHARACTERS)}".strip()

    async def run_before(self, seconds: float) -> None:
        """Notes how it ends before any work. No edit can supply a mistyped command, so no model is paid to try."""
        self.failure_before = failure = await self.run(seconds)
        if failure and (missing := re.match(_NOT_FOUND, failure)):
            raise InputError(f"cannot run {self.name}: the command {missing[1]} was not found")

    def fault(self, failure: str) -> str:
        """A failure in words for the coder and, if it stays so, for the user."""
        also = ", as it did before the work began" if self.failure_before else ""
        if _VARYING.sub("", failure) == _VARYING.sub("", self.failure_before or ""):
            # The coder's prompt has all of it.
            also, failure = f"{also}, with the same output", head_and_tail(failure, _REPEATED_CHARACTERS)
        return f"{self.name} fails{also} {failure}"
