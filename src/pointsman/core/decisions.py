"""The records of execution routing."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

Mode = Literal["single", "team"]
FallbackCode = Literal["router-error", "router-timeout", "invalid-decision", "invalid-router-version"]
ProfilerFallbackCode = Literal["profiler-error", "profiler-timeout", "invalid-profile"]


@dataclass(frozen=True, slots=True)
class RoutingDecision:
    """One agent or a team, and why. A router sets the first four fields; Pointsman sets the rest."""

    mode: Mode
    reasons: Sequence[str]
    router_version: str | None = None
    confidence: float | None = None
    source: Literal["override", "declared", "policy", "router"] = "router"
    status: Literal["selected", "fallback"] = "selected"
    requested_router_version: str | None = None
    fallback_code: FallbackCode | ProfilerFallbackCode | None = None
    # On the single path, the agent that was picked and why.
    agent: str | None = None
    agent_reason: str | None = None


@dataclass(frozen=True, slots=True)
class Assessment:
    """What hybrid routing inferred and did. `usage` is the profiler's share of the run's."""

    profile: dict[str, Any] | None
    profiler_version: str
    policy_version: str
    deterministic_decision: Mode
    recommendation: Literal["single", "team", "needs-declaration"]
    actual_mode: Mode | None
    reasons: Sequence[str]
    usage: dict[str, Any]
    status: Literal["applied", "fallback"] = "applied"
    fallback_code: ProfilerFallbackCode | None = None


@dataclass(frozen=True, slots=True)
class Governance:
    """Whether required roles ran as declared."""

    conclusion: Literal["satisfied", "unsatisfied", "not-applicable"] = "not-applicable"
    reason: Literal["overridden", "budget", "rejected", "incomplete"] | None = None
