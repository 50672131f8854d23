"""The interface of a tool, and tool names that every provider accepts."""

import re
import zlib
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pointsman.core.messages import Attachment, ToolSpec
from pointsman.core.secrets import Redactor

# Characters of a tool's output that reach the model; the rest is cut, with a note.
MAX_OUTPUT = 30_000
_MAX_NAME_LENGTH = 64


class ToolError(Exception):
    """A failure that goes back to the model, in words that it can act on."""


@dataclass(frozen=True, slots=True)
class ToolContext:
    """Given to a tool that has a parameter of this type. The model never sees that parameter."""

    context: Any = None
    workspace: Path = Path()
    run_id: str = ""
    agent: str = ""
    task: str | None = None
    # The same each time that one call is tried, and different for every other call of any run.
    call_id: str = ""
    redactor: Redactor = field(default_factory=lambda: Redactor(()), repr=False, compare=False)
    # What [tool_access] grants.
    granted_files: tuple[str, ...] = ()
    granted_variables: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class ToolOutput:
    """A result with images, which hold their bytes. `text` says what they are, for a model that takes none."""

    text: str
    attachments: tuple[Attachment, ...] = ()


class Tool(ABC):
    """Something that a model can call."""

    spec: ToolSpec
    # It changes something outside the run, so it needs approval.
    consequential: bool
    # It is known to change nothing. Of a plain function nothing is known.
    read_only: bool = False
    # A call that was interrupted may be run again unasked. True of every tool that is read-only.
    idempotent: bool = False
    # The seconds after which `run` gives up, with a ToolError.
    timeout: float | None = None

    @abstractmethod
    def parse(self, arguments: dict[str, Any], context: ToolContext) -> dict[str, Any]:
        """The checked arguments, or a ToolError. It has no side effect, and runs before approval is asked for."""

    @abstractmethod
    async def run(self, arguments: dict[str, Any], context: ToolContext) -> str | ToolOutput:
        """The output for arguments from `parse`. Cancelling it returns at once."""


def provider_name(name: str) -> str:
    """`name` in ASCII letters, digits, `_` and `-`, not starting with a digit, and at most 64 long."""
    valid = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    if not re.match(r"[A-Za-z_]", valid):
        valid = f"_{valid}"
    # Cutting a name, or blanking another script's letters, would make different names the same.
    return valid if len(valid) <= _MAX_NAME_LENGTH and name.isascii() else distinct_name(valid, name)


def distinct_name(valid: str, original: str) -> str:
    """`valid`, ending in a checksum of `original`."""
    return f"{valid[: _MAX_NAME_LENGTH - 9]}_{zlib.crc32(original.encode(errors='replace')):08x}"
