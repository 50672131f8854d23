"""Hybrid routing: a model describes the goal, and this policy, never the model, chooses the topology."""

from collections.abc import Awaitable, Mapping
from typing import Annotated, Any, Literal, Protocol

from pydantic import AliasChoices, BaseModel, ConfigDict, Field

from pointsman.core.decisions import Mode
from pointsman.routing.context import RoutingContext

POLICY_VERSION = "hybrid-v1"
PROFILE_TOKENS = 800
Need = Literal["none", "preferred", "required"]
Recommendation = Literal["single", "team", "needs-declaration"]


class TaskProfile(BaseModel):
    """What a goal seems to need."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, defer_build=True)

    evidence_sources: Literal["single", "multiple", "unknown"]
    independent_review: Need
    permission_isolation: Need
    side_effect_intent: Literal["none", "possible", "required"]
    conflicting_objectives: bool
    decomposable: bool
    parallelizable: bool
    complexity: Literal["low", "medium", "high"]
    confidence: float = Field(ge=0, le=1)
    reasons: list[Annotated[str, Field(min_length=1, max_length=200)]] = Field(min_length=1, max_length=5)


class ProfilerUsage(BaseModel):
    """What a custom profiler says that it spent. `cost` is in USD."""

    model_config = ConfigDict(frozen=True, strict=True, from_attributes=True, defer_build=True)

    input_tokens: int = Field(ge=0, validation_alias=AliasChoices("input_tokens", "inputTokens", "prompt_tokens"))
    output_tokens: int = Field(
        ge=0, validation_alias=AliasChoices("output_tokens", "outputTokens", "completion_tokens")
    )
    cost: float | None = Field(default=None, ge=0, allow_inf_nan=False)


Profile = TaskProfile | Mapping[str, Any]


class TaskProfiler(Protocol):
    """Describes a goal. `profile` may be sync or async, and may answer `{"profile": ..., "usage": ...}`."""

    @property
    def version(self) -> str: ...

    def profile(self, context: RoutingContext) -> Profile | Awaitable[Profile]: ...


def recommend(
    profile: TaskProfile,
    *,
    threshold: float,
    mode: Mode = "single",
    consequential: bool = False,
    boundaries: int = 0,
    declared: bool = False,
) -> tuple[Recommendation, list[str]]:
    """What to do with a goal for which the deterministic router chose `mode`, and why. A Team stays one.

    `consequential` says whether such a tool is granted, `boundaries` counts the team's permission boundaries,
    and `declared` says whether the caller declared any governance intent.
    """
    if profile.confidence < threshold:
        return mode, [f"The profile's confidence, {profile.confidence:g}, is under the threshold of {threshold:g}."]
    if not declared and profile.side_effect_intent != "none" and consequential:
        return "needs-declaration", ["The goal may have side effects, and a consequential tool is granted."]
    if not declared and profile.permission_isolation != "none" and boundaries > 1:
        return "needs-declaration", ["The goal may need isolation, and the team spans several permission boundaries."]
    if mode == "team":
        return "team", ["The profile shows nothing that needs a declaration."]
    signals = {
        "several sources of evidence": profile.evidence_sources == "multiple",
        "an independent review": profile.independent_review != "none",
        "conflicting objectives": profile.conflicting_objectives,
        "work that can run in parallel": profile.parallelizable,
    }
    if found := [f"The profile shows {signal}." for signal, present in signals.items() if present]:
        return "team", found
    return "single", ["The profile shows nothing that needs a team."]
