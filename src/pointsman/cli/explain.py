"""`pointsman explain` and `check`, which forecast routing without calling a model."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from pointsman.cli import options as opt
from pointsman.cli.output import answer, answer_json, counted, note, one_line, stdout_guarded, table

if TYPE_CHECKING:
    from pointsman.routing.forecast import Forecast


def explain(
    goal: opt.Goal = None,
    tasks: opt.TasksFile = None,
    config: opt.ConfigFile = None,
    model: opt.Model = None,
    agent: opt.AgentName = None,
    label: opt.Label = None,
    mode: opt.Mode = None,
    plan_only: opt.PlanOnly = False,
    max_tokens: opt.MaxTokens = None,
    max_cost: opt.MaxCost = None,
    governance: opt.Intent = None,
    roles: opt.Roles = None,
    gates: opt.Gates = None,
    preferred_under_budget: opt.UnderBudget = None,
    as_json: opt.AsJson = False,
) -> None:
    """Shows the topology and each call's model, with the reasons. Calls no model and needs no key."""
    from pointsman.api.explanation import explain_project
    from pointsman.cli.goal import read_goal
    from pointsman.cli.summary import route_lines
    from pointsman.config.project import open_project

    options = opt.topology_options(mode, plan_only, governance, roles, gates, preferred_under_budget)
    options |= {"model": model, "max_tokens": max_tokens, "max_cost": max_cost, "labels": opt.read_label_options(label)}
    with stdout_guarded():
        explanation = explain_project(open_project(config), read_goal(goal, tasks), tasks, options, agent)
    if as_json:
        answer_json(explanation.to_dict())
    else:
        answer("\n".join([*route_lines(explanation.routing_decision), *_call_table(explanation.calls)]))
    for warning in explanation.warnings:
        note(one_line(f"warning: {warning}"))


def check(
    config: opt.ConfigFile = None,
    strict: Annotated[bool, Option("--strict", help="Exits 1 if there is any warning.")] = False,
    as_json: opt.AsJson = False,
) -> None:
    """Validates a config, shows each phase's model, and lists dead rules, missing keys and missing prices."""
    from pointsman.api.check import check_project
    from pointsman.config.project import open_project

    project = open_project(config)
    path = project.require_file()
    with stdout_guarded():
        report = check_project(project)
    warnings = [one_line(f"warning: {finding.message}") for finding in report.findings]
    verdict = one_line(f"{path} is valid, with {counted(len(warnings), 'warning')}.")
    if as_json:
        answer_json(report.to_dict())
    else:
        answer("\n".join([*_call_table(report.calls), *warnings, verdict]))
    raise Exit(1 if strict and warnings else 0)


def _call_table(calls: "Sequence[Forecast]") -> list[str]:
    """A row for each task of a graph. With no graph, agents that are routed alike share a row."""
    if any(call.task and call.phase == "worker" for call in calls):
        rows = [(call.phase, call.agent, one_line(call.task or "", 40), *_model_and_why(call)) for call in calls]
        return table([("PHASE", "AGENT", "TASK", "MODEL", "WHY"), *rows], indent=2)
    alike: dict[tuple[str, str, str], list[str]] = {}
    for call in calls:
        alike.setdefault((call.phase, *_model_and_why(call)), []).append(call.agent)
    everyone = {call.agent for call in calls if call.phase in ("worker", "short-circuit", "delegated")}
    shared = [
        (phase, "all" if len(everyone) > 2 and set(agents) == everyone else ", ".join(agents), model, why)
        for (phase, model, why), agents in alike.items()
    ]
    return table([("PHASE", "AGENT", "MODEL", "WHY"), *shared], indent=2) if shared else []


def _model_and_why(call: "Forecast") -> tuple[str, str]:
    route = call.route
    first, *backups = (target.name for target in route.targets)
    why = [route.reason]
    if backups:
        why.append(f"falls back to {', '.join(backups)}")
    if route.escalations:
        why.append(f"escalates to {', '.join(target.name for target in route.escalations)}")
    if route.learned:
        why.append("predicts " + ", ".join(f"{name} {score:.2f}" for name, score in route.learned.scores.items()))
    return first, "; ".join(why)
