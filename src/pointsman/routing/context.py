"""What an execution router sees, and what it answers."""

from collections.abc import Awaitable, Sequence
from dataclasses import dataclass
from typing import Protocol

from pointsman.core.decisions import RoutingDecision


@dataclass(frozen=True, slots=True)
class RosterEntry:
    """An agent as a router sees it: no prompt, key or tool implementation."""

    name: str
    model: str
    tool_count: int | None = None


@dataclass(frozen=True, slots=True)
class RoutingContext:
    """The goal, the roster summary and what is left of the budget."""

    goal: str
    roster: Sequence[RosterEntry]
    remaining_tokens: int | None = None
    remaining_cost: float | None = None


class ExecutionRouter(Protocol):
    """Chooses one agent or a team. `decide` may be sync or async; its decision must carry `version`."""

    @property
    def version(self) -> str: ...

    def decide(self, context: RoutingContext) -> RoutingDecision | Awaitable[RoutingDecision]: ...
