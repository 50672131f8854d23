"""Routes recorded calls under another config, with the router that a run uses, and prices them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from pointsman.config.schema import DELEGATE_TOOL, Agent, Config
from pointsman.core.calls import CallRecord, ModelRef, RulePhase
from pointsman.core.endpoints import PROVIDERS, CallRoute, Target
from pointsman.core.events import RunStarted, ToolStarted
from pointsman.core.messages import Usage
from pointsman.core.results import total_cost
from pointsman.core.state import RunState
from pointsman.records.recorded_config import AS_RECORDED, model_ref, with_recorded_defaults
from pointsman.records.savings import Charge, charges, conversation_of, cost_on, model_of, prices_of
from pointsman.records.store import RecordedRun
from pointsman.routing.forecast import routing_text_of
from pointsman.routing.model_router import ModelRouter
from pointsman.routing.rules import CallFacts, describe_match

ASSUMPTION = "This assumes equal token counts on every model, and says nothing of quality."
# No provider keeps a prompt cached for longer by default.
_CACHE_SECONDS = 3600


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
    """`difference` is `cost` less `recorded_cost`, in USD. A sum with an unknown part is None.

    `cache_tokens_lost` were read from a prompt cache that the other routes would not have found warm.
    """

    runs: list[str]
    calls: int
    recorded_cost: float | None
    cost: float | None
    difference: float | None
    by_rule: list[RuleCosts]
    unpriced: list[str]
    cache_tokens_lost: int = 0
    assumption: str = ASSUMPTION


class _Cached(NamedTuple):
    """A call whose prompt a later one may have read from the cache, and the model that it would go to."""

    model: ModelRef
    input_tokens: int
    at: float


class _Caches:
    """A cache belongs to one model, so a read survives only if the call that wrote it goes to the same model."""

    def __init__(self) -> None:
        self.lost = 0
        self._last: dict[tuple[Any, ...], _Cached] = {}

    def usage(self, run_id: str, charge: Charge, model: ModelRef) -> Usage:
        """The call's tokens on this model, where those that it cannot read from the cache are written to it."""
        call = charge.call
        recorded, read = model_of(call), call.cache_read_tokens
        shared = (recorded, call.phase, call.agent)
        own = (*shared, run_id, conversation_of(call))
        if before := self._last.get(own):
            read *= before.model == model
        elif model != recorded:
            # Conversations of one agent share the start of their prompts.
            before = self._last.get(shared)
            warm = before and before.model == model and abs(charge.at - before.at) < _CACHE_SECONDS
            read = min(read, before.input_tokens) if before and warm else 0
        self._last[own] = self._last[shared] = _Cached(model, call.input_tokens, charge.at)
        lost = call.cache_read_tokens - read
        self.lost += lost
        return Usage(call.input_tokens, call.output_tokens, read, call.cache_write_tokens + lost)


def what_if(runs: Iterable[RecordedRun], other: Config, since: float = 0.0) -> WhatIf:
    """What the runs' calls from the Unix time `since` would cost under `other`. Give the oldest run first.

    No model is called, and no key is needed.
    """
    ids: list[str] = []
    groups: dict[tuple[int | None, str, int | None, str], list[tuple[float | None, float | None]]] = {}
    caches, rerouter = _Caches(), None
    for run in runs:
        started = run.state.started
        ids.append(started.run_id)
        if rerouter is None or rerouter.recorded != started.setup.config:
            rerouter = _Rerouter(other, started)
        for call, rule, model, cost in rerouter.costs(run, since, caches):
            groups.setdefault((rule, model.name, call.rule, model_of(call).name), []).append((call.cost, cost))
    rows = []
    for (rule, name, recorded_rule, recorded_name), group in groups.items():
        match = None if rule is None else describe_match(other.model_routing.rules[rule].match)
        rows.append(RuleCosts(rule, match, name, recorded_rule, recorded_name, len(group), *_costs(group)))
    rows.sort(key=lambda row: (row.rule is None, row.rule or 0, row.model))
    unpriced = {row.model for row in rows if row.cost is None}
    unpriced |= {row.recorded_model for row in rows if row.recorded_cost is None}
    totals = _costs([(row.recorded_cost, row.cost) for row in rows])
    return WhatIf(ids, sum(row.calls for row in rows), *totals, rows, sorted(unpriced), caches.lost)


def _costs(pairs: Sequence[tuple[float | None, float | None]]) -> tuple[float | None, float | None, float | None]:
    before, after = total_cost(pair[0] for pair in pairs), total_cost(pair[1] for pair in pairs)
    return before, after, None if before is None or after is None else round(after - before, 12)


class _Rerouter:
    """Routes the calls of runs that were recorded under one config."""

    def __init__(self, other: Config, started: RunStarted) -> None:
        self.recorded = started.setup.config
        self._config = with_recorded_defaults(other, self.recorded)
        self._router = ModelRouter(self._config)
        self._prices = prices_of(started, other.prices)
        self._agents = {agent.name: agent for agent in self._config.agents}
        self._clients: dict[tuple[str, ModelRef], Agent] = {}

    def costs(
        self, run: RecordedRun, since: float, caches: _Caches
    ) -> Iterator[tuple[CallRecord, int | None, ModelRef, float | None]]:
        """Each call, with the rule, the model and the cost that it would have."""
        started = run.state.started
        router = self._router.with_labels(started.labels)
        delegated = {
            event.key: str(event.arguments.get("task", ""))
            for event in run.events
            if isinstance(event, ToolStarted) and event.tool == DELEGATE_TOOL
        }
        first_choices: dict[str, ModelRef] = {}
        for charge in charges(run.events, self._prices):
            call = charge.call
            first = call.skipped[0] if call.skipped else call
            first_choice = first_choices.setdefault(call.key, ModelRef(first.endpoint, call.provider, first.model))
            if charge.at < since or (call.outcome != "ok" and not (call.input_tokens or call.output_tokens)):
                continue
            route: CallRoute | None
            if started.kind == "gateway":
                route = self._client_route(router, call, call.baseline or first_choice)
            else:
                route = self._route(router, run.state, call, delegated.get(call.key.rpartition(">")[0]))
            model = _model_under(route, call, first_choice.name)
            moved, escalates = model != model_of(call), bool(route and route.escalations)
            unrouted = route and route.rule is None and model == charge.baseline_model
            if unrouted and (moved or charge.baseline != call.cost):
                cost = charge.baseline
            elif moved and charge.wasted and charge.rerouted and not escalates:
                # Only the recorded rule's model made this attempt fail.
                cost = 0.0
            else:
                cost = cost_on(model, caches.usage(started.run_id, charge, model), self._prices)
            yield call, route.rule if route else None, model, cost

    def _client_route(self, router: ModelRouter, call: CallRecord, asked: ModelRef) -> CallRoute:
        """A gateway's client names its own model, perhaps at an address that no config knows."""
        assert call.phase != "profiler"
        known = asked.endpoint in self._config.endpoints or asked.endpoint in PROVIDERS
        if (call.agent, asked) not in self._clients:
            provider = asked.endpoint if known else asked.provider
            self._clients[call.agent, asked] = Agent(name="client", model=asked.model, provider=provider)
        route = router.route(CallFacts(call.phase, call.agent), self._clients[call.agent, asked])
        if not known and (target := route.targets[0]).endpoint.name == asked.provider:
            target = replace(target, endpoint=replace(target.endpoint, name=asked.endpoint))
            return replace(route, targets=(target, *route.targets[1:]))
        return route

    def _route(self, router: ModelRouter, run: RunState, call: CallRecord, delegated: str | None) -> CallRoute | None:
        """`delegated` is a delegate's task. A profiler that the config would not call stays as it was."""
        config, goal = self._config, run.started.goal
        if call.phase == "profiler":
            if config.execution_routing.strategy == "hybrid":
                return router.profiler_route([router.resolve(None, config.coordinator).targets[0].endpoint])
            return None
        if call.phase in ("coordinator", "synthesis"):
            return router.route(CallFacts(call.phase, call.agent), config.coordinator, goal or None)
        if call.agent not in self._agents:
            self._agents[call.agent] = Agent(name=call.agent)
        agent = self._agents[call.agent]
        phase: RulePhase = call.phase
        if phase == "compaction":
            if named := router.compaction_route(call.agent, agent):
                return named
            # With no rule of its own, a summary goes where its conversation goes.
            around = (each.phase for each in run.calls if (each.agent, each.task) == (call.agent, call.task))
            phase = next((each for each in around if each != "compaction" and each != "profiler"), phase)
        task = run.tasks.get(call.task or "")
        single = run.started.kind == "agent" or (run.routed is not None and run.routed.decision.mode == "single")
        facts = CallFacts.of(phase, call.agent, task.node if task and not single else None)
        return router.route(facts, agent, delegated or (routing_text_of(task.node, goal) if task else None))


def _model_under(route: CallRoute | None, call: CallRecord, first_choice: str) -> ModelRef:
    """An escalation stays one, and so does a fallback from a model that would still be tried first."""
    recorded = model_of(call)
    if route is None:
        return recorded
    stronger = _names(route.escalations)
    options: Sequence[Target] = ()
    if call.via == "escalation" or (first_choice in stronger and recorded.name == first_choice and call.via == "retry"):
        options = route.escalations
    elif recorded.name != first_choice and first_choice in stronger | _names(route.targets[:1]):
        options = route.targets[1:]
    options = options or route.targets[:1]
    stays = recorded.name in _names(options) or options[0].name == AS_RECORDED
    stays = stays or (bool(route.targets[0].members) and recorded.name in _names(route.targets[:1]))
    return recorded if stays else model_ref(options[0])


def _names(targets: Sequence[Target]) -> set[str]:
    return {each.name for target in targets for each in target.members or (target,)}
