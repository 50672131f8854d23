"""What `check` finds in a config."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pointsman.api.defaults import with_defaults
from pointsman.calls.preflight import endpoint_faults, price_list, shared_state_faults, unpriced
from pointsman.config.loading import load, load_instance
from pointsman.config.model_names import known_name
from pointsman.config.project import Project
from pointsman.config.schema import CALLER, Agent, Config
from pointsman.config.trust import UntrustedConfigError, is_import_path
from pointsman.core.endpoints import PROVIDERS, Target
from pointsman.core.errors import did_you_mean
from pointsman.providers.prices import PriceList
from pointsman.routing.forecast import Forecast, reachable, targets_of
from pointsman.routing.lint import dead_rules
from pointsman.routing.model_router import ModelRouter, NoModelError, NoProviderError
from pointsman.routing.run_spec import RunSpec, build_run_spec
from pointsman.runtime.agent_tools import check_grants


@dataclass(frozen=True, slots=True)
class Diagnostic:
    kind: str
    message: str
    rule: int | None = None


@dataclass(frozen=True, slots=True)
class CheckReport:
    calls: list[Forecast]
    findings: list[Diagnostic]

    def to_dict(self) -> dict[str, Any]:
        return {
            "status": "ok",
            "calls": [call.to_dict() for call in self.calls],
            "warnings": [{"kind": each.kind, "message": each.message, "rule": each.rule} for each in self.findings],
        }


def check_project(project: Project) -> CheckReport:
    """Raises ConfigError for a config that cannot run; what is only doubtful is a finding."""
    findings = list(_imports(project))
    config = with_defaults(project).config
    spec = build_run_spec("team", ModelRouter(config), {}, None, "any goal")
    check_grants(spec)
    rules = config.model_routing.rules
    findings += [
        Diagnostic("dead-rule", why, index) for index, why in dead_rules(rules, spec.models.rules, spec.agents)
    ]
    calls = list(_client_calls(spec))
    try:
        team_calls = list({(call.phase, call.agent, call.route.rule): call for call in reachable(spec, None)}.values())
        shown = {call.route.rule for call in team_calls}
        calls = [*team_calls, *(call for call in calls if call.route.rule not in shown)]
    except (NoModelError, NoProviderError) as error:
        # A config with no team of its own may be meant for the gateway, whose clients name their models.
        if isinstance(error, NoProviderError) and (project.config.agents or config.defaults.model):
            raise
        if project.config.agents or not rules:
            return CheckReport([], [*findings, Diagnostic("no-model", str(error))])
    targets = targets_of(calls)
    prices = price_list(config)
    findings += [
        Diagnostic("endpoint", str(fault)) for fault in (*endpoint_faults(targets), *shared_state_faults(config))
    ]
    findings += [
        Diagnostic("no-price", f'"{name}" has no price, so its cost is unknown; add [prices."{name}"]')
        for name in unpriced(targets, prices)
    ]
    return CheckReport(
        calls,
        [
            *findings,
            *_stray_prices(config, targets),
            *_rules_without_backups(config, calls),
            *_expensive_simple_goals(calls, prices),
        ],
    )


def _client_calls(spec: RunSpec) -> Iterator[Forecast]:
    """The rules that a run of the team would not show: those for labels, `complete` or the gateway's clients."""
    for index, rule in enumerate(spec.config.model_routing.rules):
        match = rule.match
        if match.labels or match.model or match.phase in ("direct", "background"):
            agent = spec.agents.get(match.agent or "") or Agent(name=match.agent or CALLER)
            with suppress(NoProviderError):  # A bare name takes the provider of each request.
                yield Forecast(match.phase or "direct", agent.name, None, spec.models.resolve(index, agent))


def _imports(project: Project) -> Iterator[Diagnostic]:
    """Loads what the config imports, unless it is not trusted."""
    try:
        project.require_trust()
    except UntrustedConfigError as error:
        yield Diagnostic("untrusted", str(error))
        return
    config = project.config
    load_instance(config.execution_routing.router, project.folder, "decide")
    load_instance(config.execution_routing.profiler, project.folder, "profile")
    for agent in config.agents:
        if agent.output_type is not None:
            from pointsman.runtime.structured_output import output_schema_of

            output_schema_of(load(agent.output_type, project.folder))
        load(agent.validator, project.folder)
        for path in filter(is_import_path, agent.tools):
            from pointsman.tools.function import as_tool

            as_tool(load(path, project.folder))


def _stray_prices(config: Config, targets: Sequence[Target]) -> Iterator[Diagnostic]:
    used = {target.name for target in targets}
    for name in config.prices.keys() - used:
        if not known_name(name.partition(":")[0], config.endpoints):
            hint = did_you_mean(name, (*used, *PROVIDERS))
            yield Diagnostic("stray-price", f'[prices."{name}"] names no endpoint, as NAME:MODEL; {hint}')


def _rules_without_backups(config: Config, calls: Sequence[Forecast]) -> Iterator[Diagnostic]:
    """People expect the defaults' backups to cover every call."""
    bare = {call.route.rule for call in calls if call.route.rule is not None and len(call.route.targets) == 1}
    for rule in sorted(bare) if config.defaults.fallback else ():
        message = f"rule {rule} has no backup, as defaults.fallback does not cover rules; give its route a fallback"
        yield Diagnostic("no-backup", message, rule)


def _expensive_simple_goals(calls: Sequence[Forecast], prices: PriceList) -> Iterator[Diagnostic]:
    priced = [(price.input + price.output, call) for call in calls if (price := prices.of(call.route.targets[0]))]
    dearest = max((rate for rate, _ in priced), default=0.0)
    simple = {call.agent: call for rate, call in priced if call.phase == "short-circuit" and rate == dearest}
    for rate, call in priced:
        if call.phase == "worker" and rate < dearest and call.agent in simple:
            yield Diagnostic(
                "dear-simple-goals",
                f"team work goes to the cheaper {call.route.targets[0].name}, but simple goals go to the dearest, "
                f'{simple[call.agent].route.targets[0].name}; add a rule with match = {{ phase = "short-circuit" }}',
                call.route.rule,
            )
            return
