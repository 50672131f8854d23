"""Routes recorded calls under another config, with the router that a run uses, and prices them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from pointsman.config.schema import DELEGATE_TOOL, Agent, Config
from pointsman.core.calls import CallRecord
from pointsman.core.endpoints import CallRoute, Target
from pointsman.core.events import ToolStarted
from pointsman.core.results import total_cost
from pointsman.core.snapshot import WITHHELD
from pointsman.core.state import RunState
from pointsman.records.pricing import Model, cost_on, prices_of
from pointsman.records.store import RecordedRun
from pointsman.routing.forecast import routing_text_of
from pointsman.routing.model_router import ModelRouter
from pointsman.routing.rules import CallFacts, describe_match

ASSUMPTION = "This assumes equal token counts on every model, and says nothing of quality."


@dataclass(frozen=True, slots=True)
class RuleCosts:
    """The calls that went by one rule to one model, and would go by `rule` to `model`."""

    rule: int | None
    match: str | None
    model: str
    recorded_rule: int | None
    recorded_model: str
    calls: int
    recorded_cost: float | None
    cost: float | None
    difference: float | None


@dataclass(frozen=True, slots=True)
class WhatIf:
    """`difference` is `cost` less `recorded_cost`, in USD. A sum with an unknown part is None."""

    runs: list[str]
    calls: int
    recorded_cost: float | None
    cost: float | None
    difference: float | None
    by_rule: list[RuleCosts]
    unpriced: list[str]
    assumption: str = ASSUMPTION


class _Rerouted(NamedTuple):
    call: CallRecord
    rule: int | None
    model: Model
    cost: float | None


def what_if(runs: Iterable[RecordedRun], other: Config) -> WhatIf:
    """What the runs' calls would cost under `other`. No model is called, and no key is needed."""
    ids: list[str] = []
    groups: dict[tuple[int | None, str, int | None, str], list[_Rerouted]] = {}
    for run in runs:
        ids.append(run.state.started.run_id)
        for each in _reroute(run, other):
            groups.setdefault((each.rule, each.model.name, each.call.rule, Model.of(each.call).name), []).append(each)
    rows = []
    for (rule, model, recorded_rule, recorded_model), group in groups.items():
        match = None if rule is None else describe_match(other.model_routing.rules[rule].match)
        rows.append(RuleCosts(rule, match, model, recorded_rule, recorded_model, len(group), *_costs(group)))
    rows.sort(key=lambda row: (row.rule is None, row.rule or 0, row.model))
    unpriced = {row.model for row in rows if row.cost is None}
    unpriced |= {row.recorded_model for row in rows if row.recorded_cost is None}
    everything = [each for group in groups.values() for each in group]
    return WhatIf(ids, len(everything), *_costs(everything), rows, sorted(unpriced))


def _costs(calls: Sequence[_Rerouted]) -> tuple[float | None, float | None, float | None]:
    before, after = total_cost(each.call.cost for each in calls), total_cost(each.cost for each in calls)
    return before, after, None if before is None or after is None else round(after - before, 12)


def _reroute(recorded: RecordedRun, other: Config) -> Iterator[_Rerouted]:
    run = recorded.state
    delegated = {
        event.key: str(event.arguments.get("task", ""))
        for event in recorded.events
        if isinstance(event, ToolStarted) and event.tool == DELEGATE_TOOL
    }
    config = _with_recorded_defaults(other, run)
    router, prices = ModelRouter(config), prices_of(run.started, other)
    agents = {agent.name: agent for agent in config.agents}
    first_choices: dict[str, str] = {}
    for call in run.calls:
        first = call.skipped[0] if call.skipped else call
        first_choice = first_choices.setdefault(call.key, f"{first.endpoint}:{first.model}")
        if call.outcome != "ok" and not (call.input_tokens or call.output_tokens):
            continue
        route = _route(router, agents, run, call, delegated.get(call.key.rpartition(">")[0]))
        target = _matching_target(route, call, first_choice) if route else None
        model = Model.of(call)
        if target and target.name != _AS_RECORDED:
            model = Model(target.endpoint.name, target.endpoint.provider, target.model)
        yield _Rerouted(call, route.rule if route else None, model, cost_on(model, call, prices))


def _route(
    router: ModelRouter, agents: dict[str, Agent], run: RunState, call: CallRecord, delegated: str | None
) -> CallRoute | None:
    """`delegated` is a delegate's task. A profiler that the config would not call has no route, and stays as it was."""
    config, goal = router.config, run.started.goal
    if call.phase == "profiler":
        if config.execution_routing.strategy == "hybrid":
            return router.profiler_route([router.resolve(None, config.coordinator).targets[0].endpoint])
        return None
    if call.phase in ("coordinator", "synthesis"):
        return router.route(CallFacts(call.phase, call.agent), config.coordinator, goal or None)
    if call.agent not in agents:
        agents[call.agent] = Agent(name=call.agent)
    task = run.tasks.get(call.task or "")
    single = run.started.kind == "agent" or (run.routed is not None and run.routed.decision.mode == "single")
    facts = CallFacts.of(call.phase, call.agent, task.node if task and not single else None)
    return router.route(facts, agents[call.agent], delegated or (routing_text_of(task.node, goal) if task else None))


def _matching_target(route: CallRoute, call: CallRecord, first_choice: str) -> Target:
    """An escalation stays one, and so does a fallback from a model that would still be tried first."""
    recorded = Model.of(call).name
    stronger = {target.name: target for target in route.escalations}
    options: Sequence[Target] = ()
    if call.via == "escalation" or (first_choice in stronger and recorded == first_choice and call.via == "retry"):
        options = route.escalations
    elif recorded != first_choice and (first_choice == route.targets[0].name or first_choice in stronger):
        options = route.targets[1:]
    return next((target for target in options if target.name == recorded), (options or route.targets)[0])


# Stands for a model that was a Python object, whose calls stay as they were recorded.
_AS_RECORDED = f"{WITHHELD}:model"


def _with_recorded_defaults(other: Config, run: RunState) -> Config:
    """`other`, with the run's own agents, endpoints and default model where it has none. Rules are its own."""
    recorded = run.started.setup.config
    endpoints = {name: _model_settings(entry) for name, entry in recorded.get("endpoints", {}).items()}
    base = Config.read(
        {
            "endpoints": endpoints | {WITHHELD: {}},
            "defaults": {"model": _AS_RECORDED} | _model_settings(recorded.get("defaults", {})),
            "coordinator": _model_settings(recorded.get("coordinator", {})),
            "agents": [_model_settings(agent) for agent in recorded.get("agents", ())],
        },
        "the run's config",
    )
    changes: dict[str, Any] = {
        "endpoints": base.endpoints | other.endpoints,
        "agents": (*base.agents, *other.agents),
    }
    if other.defaults.model is None and other.defaults.provider is None and other.defaults.base_url is None:
        changes["defaults"] = base.defaults
        if other.coordinator.model is None:
            changes["coordinator"] = base.coordinator
    return other.model_copy(update=changes)


def _model_settings(section: Mapping[str, Any]) -> dict[str, Any]:
    """The keys of a recorded section that say which model is called."""
    kept = {key: section[key] for key in ("name", "model", "provider", "base_url") if key in section}
    if any(str(kept.get(key)).startswith(WITHHELD) for key in ("model", "provider")):
        kept = {key: value for key, value in kept.items() if key == "name"} | {"model": _AS_RECORDED}
    if "fallback" in section:
        kept["fallback"] = [_model_settings(each) for each in section["fallback"]]
    return kept
