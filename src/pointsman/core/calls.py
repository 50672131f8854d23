"""The record of one attempt to call a model."""

from dataclasses import dataclass
from typing import Literal

RulePhase = Literal[
    "coordinator", "synthesis", "short-circuit", "worker", "delegated", "direct", "background", "compaction"
]
# No rule matches the profiler, which has its own order of models.
Phase = Literal[RulePhase, "profiler"]


@dataclass(frozen=True, slots=True)
class Skip:
    """A route that was passed over because it had failed recently."""

    endpoint: str
    model: str
    reason: str


@dataclass(frozen=True, slots=True)
class LearnedPick:
    """A learned router's choice for a prompt. An unfamiliar prompt gets the rule's own model."""

    model: str
    scores: dict[str, float]
    familiar: bool


@dataclass(frozen=True, slots=True)
class ModelRef:
    """A model at an endpoint, by the names that records and price lists use."""

    endpoint: str
    provider: str
    model: str

    @property
    def name(self) -> str:
        return f"{self.endpoint}:{self.model}"


@dataclass(slots=True)
class CallRecord:
    """One attempt. `key` names the call within its run, and is shared by all of the call's attempts.

    `outcome` is "ok"; a reply that cannot be used ("cut-off", "filtered", "empty", "invalid"); a provider failure
    ("transient", "overflow", "no-credit", "unavailable", "auth", "bad-request"); "cancelled"; or "running" and then
    "lost" for an attempt whose process died. `estimated` marks usage that the provider did not report.
    """

    key: str
    phase: Phase
    agent: str
    task: str | None
    rule: int | None
    reason: str
    endpoint: str
    provider: str
    model: str
    via: Literal["route", "fallback", "retry", "escalation"] = "route"
    outcome: str = "running"
    error: str | None = None
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    estimated: bool = False
    cost: float | None = None
    started_at: float = 0.0
    seconds: float = 0.0
    skipped: tuple[Skip, ...] = ()
    learned: LearnedPick | None = None
    # For a call that a rule routed, the model that it would have had with no rules, if it has one.
    baseline: ModelRef | None = None
    # What the gateway changed in the client's request.
    changes: tuple[str, ...] = ()
