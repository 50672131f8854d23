"""The part of execution routing that waits: a custom router, and the profiler."""

import asyncio
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from pointsman.calls.call import CallFailed, ModelCall
from pointsman.calls.concurrency import Permit
from pointsman.core.calls import CallRecord
from pointsman.core.decisions import Assessment, Mode, ProfilerFallbackCode, RoutingDecision
from pointsman.core.endpoints import Target
from pointsman.core.errors import (
    RoutingDeclarationRequiredError,
    RoutingError,
    RoutingProfilerFailedError,
    RoutingTimeoutError,
)
from pointsman.core.events import CallFinished, CallStarted, Routed
from pointsman.core.messages import Message
from pointsman.core.results import RunUsage
from pointsman.core.serialization import as_json
from pointsman.core.threads import invoke
from pointsman.routing.context import RoutingContext
from pointsman.routing.execution import (
    RouterError,
    count_boundaries,
    fallback_decision,
    flags_for,
    validate_decision,
    wants_profile,
)
from pointsman.routing.forecast import profiler_calls
from pointsman.routing.run_spec import RunSpec
from pointsman.runtime import prompts
from pointsman.runtime.structured_output import OutputValidationError, output_schema_of

if TYPE_CHECKING:
    from pointsman.routing.hybrid import ProfilerUsage, TaskProfile
    from pointsman.runtime.agent_loop import AgentLoop

BUILT_IN_PROFILER = "llm-profiler-v1"
_PROFILE_KEY = "profile#1"


class _ProfilerError(Exception):
    def __init__(self, code: ProfilerFallbackCode, message: str) -> None:
        super().__init__(message)
        self.code = code


class _HookFailed(Exception):
    def __init__(self, message: str, *, timed_out: bool) -> None:
        super().__init__(message)
        self.timed_out = timed_out


async def _call_with_timeout(method: Callable[..., Any], context: RoutingContext, timeout: float) -> Any:
    """The answer of an application's router or profiler. One that blocked the loop past its time is late too."""
    clock = asyncio.get_running_loop().time
    due = clock() + timeout
    try:
        async with asyncio.timeout_at(due) as scope:
            answer = await invoke(method, context)
    except Exception as error:
        if not scope.expired():
            # Only the type, since the message of an application's error may hold anything.
            raise _HookFailed(f"it raised {type(error).__name__}", timed_out=False) from error
    if scope.expired() or clock() > due:
        raise _HookFailed(f"it gave no answer within {timeout:g} s", timed_out=True)
    return answer


async def ask_router(router: Any, spec: RunSpec) -> RoutingDecision:
    """The custom router's decision, or what `failure_policy` makes of its failure."""
    settings, context = spec.config.execution_routing, spec.context
    version = getattr(router, "version", None)
    try:
        if not isinstance(version, str) or not version.strip():
            version = None
            raise RouterError("invalid-router-version", "its version is not a non-empty string")
        try:
            answer = await _call_with_timeout(router.decide, context, settings.timeout)
        except _HookFailed as failed:
            raise RouterError(
                "router-timeout" if failed.timed_out else "router-error", str(failed)
            ) from failed.__cause__
        return validate_decision(answer, version, spec)
    except RouterError as fault:
        if settings.failure_policy == "fallback":
            return fallback_decision(fault, version, spec)
        failure = RoutingTimeoutError if fault.code == "router-timeout" else RoutingError
        raise failure(f"the custom router failed: {fault}") from fault.__cause__


async def choose_topology(loop: "AgentLoop") -> RoutingDecision:
    """Decides, and records the decision. Raises a RoutingError where the policy says to."""
    loaded, spec = loop.loaded, loop.loaded.spec
    decision = loaded.decision or await ask_router(loaded.router, spec)
    routed = Routed(decision=decision, flags=flags_for(spec, loaded.consequential))
    loop.bus.emit(routed)
    if not wants_profile(decision, spec, loaded.consequential):
        return decision
    assessment, error = await _assess(loop, decision.mode)
    if assessment.recommendation == "team" and decision.mode == "single":
        confidence = assessment.profile and assessment.profile["confidence"]
        decision = replace(decision, mode="team", agent=None, agent_reason=None, confidence=confidence or None)
        decision = replace(decision, router_version=assessment.policy_version)
    elif assessment.fallback_code and decision.status == "selected":
        decision = replace(decision, status="fallback", fallback_code=assessment.fallback_code)
        decision = replace(decision, requested_router_version=assessment.policy_version)
    decision = replace(decision, reasons=[*decision.reasons, *assessment.reasons])
    assessment = replace(assessment, actual_mode=None if error else decision.mode)
    loop.bus.emit(Routed(decision=decision, assessment=assessment, flags=routed.flags))
    if error:
        raise error
    return decision


async def _assess(loop: "AgentLoop", mode: Mode) -> tuple[Assessment, RoutingError | None]:
    from pointsman.routing.hybrid import POLICY_VERSION, recommend

    loaded, spec = loop.loaded, loop.loaded.spec
    settings = spec.config.execution_routing
    version = BUILT_IN_PROFILER if loaded.profiler is None else str(getattr(loaded.profiler, "version", "custom"))
    outcome: TaskProfile | _ProfilerError
    try:
        outcome = await (_model_profile(loop) if loaded.profiler is None else _custom_profile(loop, version))
    except _ProfilerError as fault:
        outcome = fault
    usage = as_json(RunUsage.of(call for call in loop.bus.state.calls if call.phase == "profiler"))
    kept = Assessment(None, version, POLICY_VERSION, mode, mode, None, [], usage)
    if isinstance(outcome, _ProfilerError):
        reason = f"The profiler failed: {outcome}."
        failure = RoutingTimeoutError if outcome.code == "profiler-timeout" else RoutingProfilerFailedError
        error = failure(f"the profiler failed: {outcome}") if settings.failure_policy == "fail" else None
        if error:
            error.__cause__ = outcome.__cause__
        return replace(kept, reasons=[reason], status="fallback", fallback_code=outcome.code), error
    recommendation, reasons = recommend(
        outcome,
        threshold=settings.confidence_threshold,
        mode=mode,
        consequential=loaded.consequential,
        boundaries=count_boundaries(spec),
        declared=spec.topology.governance_intent is not None,
    )
    assessment = replace(kept, profile=outcome.model_dump(), recommendation=recommendation, reasons=reasons)
    if recommendation == "needs-declaration":
        advice = 'Declare a governance intent (--governance): "none", or "required" or "preferred" with roles.'
        return assessment, RoutingDeclarationRequiredError(f"{reasons[0]} {advice}")
    return assessment, None


async def _model_profile(loop: "AgentLoop") -> "TaskProfile":
    from pointsman.routing.hybrid import PROFILE_TOKENS, TaskProfile

    spec, output_schema = loop.loaded.spec, output_schema_of(TaskProfile)
    assert output_schema is not None
    messages = [Message("user", prompts.profile_prompt(spec.context))]
    route = next(profiler_calls(spec)).route
    route = replace(route, targets=tuple(map(_for_one_short_reply, route.targets)))
    call = ModelCall(_PROFILE_KEY, "profiler", "profiler", None, route, prompts.PROFILER, messages)
    call.output_schema, call.max_output_tokens = output_schema.schema, PROFILE_TOKENS
    call.time_limit = spec.config.execution_routing.timeout
    permit = Permit(loop.limiter)
    try:
        reply = loop.journal.replies.get(call.key) or await loop.effects.call(call, permit)
        if reply.finish != "complete":
            raise OutputValidationError(f"the reply was {reply.finish}")
        profile: TaskProfile = output_schema.read(reply.message.content)[0]
    except CallFailed as failure:
        raise _ProfilerError("profiler-timeout" if failure.timed_out else "profiler-error", str(failure)) from None
    except OutputValidationError as fault:
        raise _ProfilerError("invalid-profile", f"its profile is invalid ({str(fault)[:300]})") from None
    finally:
        permit.release()
    return profile


def _for_one_short_reply(target: Target) -> Target:
    """Thinking would use up the output cap, and a server that refused a schema would be asked a second time."""
    kept = {name: value for name, value in target.settings.items() if name not in ("thinking", "reasoning")}
    settings = {"structured_output": "prompt", **kept, "reasoning_effort": "least"}
    return replace(target, settings=settings, members=tuple(map(_for_one_short_reply, target.members)))


async def _custom_profile(loop: "AgentLoop", version: str) -> "TaskProfile":
    from pointsman.routing.hybrid import ProfilerUsage, TaskProfile

    profiler, spec, began = loop.loaded.profiler, loop.loaded.spec, time.time()
    try:
        answer = await _call_with_timeout(profiler.profile, spec.context, spec.config.execution_routing.timeout)
    except _HookFailed as failed:
        code: ProfilerFallbackCode = "profiler-timeout" if failed.timed_out else "profiler-error"
        raise _ProfilerError(code, str(failed)) from failed.__cause__
    if isinstance(answer, Mapping) and "profile" in answer:
        answer, usage = answer["profile"], answer.get("usage")
        if usage is not None:
            try:
                spent = ProfilerUsage.model_validate(usage)
            except ValueError as error:
                fault = "its usage needs input_tokens and output_tokens, and may have a cost, none of them negative"
                raise _ProfilerError("invalid-profile", fault) from error
            _charge(loop, spent, version, began)
    try:
        return TaskProfile.model_validate(dict(answer))
    except (TypeError, ValueError) as error:
        raise _ProfilerError("invalid-profile", "its answer is not a valid TaskProfile") from error


def _charge(loop: "AgentLoop", spent: "ProfilerUsage", version: str, began: float) -> None:
    """Records what a custom profiler spent as a call, so that budgets, totals and resumed runs all count it."""
    reason = "the custom profiler reported this usage"
    call = CallRecord(_PROFILE_KEY, "profiler", "profiler", None, None, reason, "custom", "custom", version)
    call = replace(call, started_at=began, **spent.model_dump())
    loop.bus.emit(CallStarted(call=call))
    loop.bus.emit(CallFinished(call=replace(call, outcome="ok", seconds=time.time() - began)))
    loop.effects.calls.budget.charge(spent.input_tokens + spent.output_tokens, spent.cost or 0.0)
