"""`pointsman run`."""

import json
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from pointsman.cli import options as opt
from pointsman.cli.output import note, one_line
from pointsman.core.errors import ConfigError, InputError


def run(
    goal: opt.Goal = None,
    tasks: opt.TasksFile = None,
    config: opt.ConfigFile = None,
    model: opt.Model = None,
    mode: opt.Mode = None,
    plan_only: opt.PlanOnly = False,
    out: Annotated[Path | None, Option(metavar="FILE", help="With --plan-only, also saves the plan here.")] = None,
    max_tokens: opt.MaxTokens = None,
    max_cost: opt.MaxCost = None,
    max_concurrency: opt.MaxConcurrency = None,
    timeout: opt.Timeout = None,
    governance: opt.Intent = None,
    roles: opt.Roles = None,
    gates: opt.Gates = None,
    preferred_under_budget: opt.UnderBudget = None,
    attach: Annotated[list[Path] | None, Option(metavar="FILE", help="An image or PDF; may be repeated.")] = None,
    workspace: opt.Workspace = None,
    temporal: opt.Temporal = None,
    yes: opt.Yes = False,
    no_record: opt.NoRecord = False,
    as_json: opt.AsJson = False,
) -> None:
    """Routes a goal and runs it, or runs a task graph."""
    from pointsman.api.defaults import NO_MODEL
    from pointsman.api.orchestrator import Orchestrator
    from pointsman.cli.project import trusted_project
    from pointsman.cli.session import carry_out, conclude
    from pointsman.core.files import write_text
    from pointsman.routing.lint import dead_rules
    from pointsman.routing.model_router import NoModelError
    from pointsman.routing.rules import RuleIndex

    goal = opt.read_goal(goal, tasks)
    if out and not (plan_only and out.suffix.lower() == ".json" and out.parent.is_dir()):
        raise InputError("--out goes with --plan-only, and names a .json file in a folder that exists")
    project = trusted_project(config, model)
    orchestrator = Orchestrator(project, store=not no_record, temporal=temporal)
    options: dict[str, Any] = opt.topology_options(mode, plan_only, governance, roles, gates, preferred_under_budget)
    options |= {"max_tokens": max_tokens, "max_cost": max_cost, "max_concurrency": max_concurrency}
    options |= {"timeout": timeout, "workspace": workspace, "attachments": attach}
    team, rules = orchestrator.agents, project.config.model_routing.rules
    if tasks:
        start = partial(orchestrator.stream_tasks, team, tasks, goal, **options)
    else:
        start = partial(orchestrator.stream_team, team, goal or "", **options)
    warnings = [why for _, why in dead_rules(rules, RuleIndex(rules), [agent.name for agent in team])]
    try:
        result = carry_out(orchestrator, start, yes=yes, notes=[*project.notes, *map("warning: {}".format, warnings)])
    except NoModelError:
        if project.source is None:
            raise ConfigError(NO_MODEL) from None
        raise
    if out and result.status == "planned":
        write_text(out, json.dumps(result.plan, indent=2) + "\n")
        note(one_line(f"Saved the plan; run it with: pointsman run --tasks {out}"))
    conclude(result, as_json=as_json, recorded=not no_record)
