"""The records of execution routing."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

Mode = Literal["single", "team"]
FallbackCode = Literal["router-error", "router-timeout", "invalid-decision", "invalid-router-version"]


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
    fallback_code: FallbackCode | None = None
