"""The interface of a tool, and tool names that every provider accepts."""

import re
import zlib
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pointsman.core.messages import ToolSpec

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
    # Variables that hold the keys of configured endpoints, to keep from child processes.
    key_variables: frozenset[str] = frozenset()


class Tool(ABC):
    """A consequential tool changes something outside the run: it needs approval and is never repeated unasked."""

    spec: ToolSpec
    consequential: bool

    @abstractmethod
    def parse(self, arguments: dict[str, Any], context: ToolContext) -> dict[str, Any]:
        """The checked arguments, or a ToolError. It has no side effect, and runs before approval is asked for."""

    @abstractmethod
    async def run(self, arguments: dict[str, Any], context: ToolContext) -> str:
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
