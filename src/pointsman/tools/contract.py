"""What the agent loop asks of a tool."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pointsman.core.messages import ToolSpec

# Characters of a tool's output that reach the model; the rest is cut, with a note.
MAX_OUTPUT = 30_000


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
