"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from pointsman.core.errors import InputError

Goal = Annotated[str | None, Argument(metavar="GOAL", help="What you want done. Text piped in goes with it.")]
RunId = Annotated[str, Argument(metavar="RUN", help='A run\'s id, the start of one, or "last".')]
TasksFile = Annotated[Path | None, Option("--tasks", metavar="FILE", help="A task graph or a saved plan.")]
ConfigFile = Annotated[Path | None, Option("--config", metavar="FILE", help="Default: the nearest pointsman.toml.")]
Model = Annotated[str | None, Option("--model", metavar="NAME:MODEL", help="The default model.")]
Mode = Annotated[str | None, Option("--mode", metavar="single|team", help="Skips execution routing.")]
PlanOnly = Annotated[bool, Option("--plan-only", help="Prints the plan, which --tasks can run, and stops.")]
MaxTokens = Annotated[int | None, Option("--max-tokens", help="The run's token cap.")]
MaxCost = Annotated[float | None, Option("--max-cost", metavar="USD", help="The run's cost cap.")]
MaxConcurrency = Annotated[int | None, Option("--max-concurrency", help="Model calls in flight.")]
Timeout = Annotated[float | None, Option("--timeout", metavar="SECONDS", help="Cancels the run after this long.")]
Intent = Annotated[str | None, Option("--governance", metavar="required|preferred|none", help="Declares governance.")]
Roles = Annotated[str | None, Option("--roles", metavar="A,B", help="The agents that must run, in order.")]
Gates = Annotated[str | None, Option("--gates", metavar="A,B", help="The roles whose rejection stops the run.")]
UnderBudget = Annotated[
    str | None,
    Option("--preferred-under-budget", metavar="attempt|degrade", help="What preferred roles do under a cap."),
]
Workspace = Annotated[Path | None, Option("--workspace", metavar="FOLDER", help="Where tools act.")]
Scope = Annotated[
    Path, Option("--workspace", metavar="FOLDER", help="The workspace whose runs are meant.", show_default=False)
]
Temporal = Annotated[
    str | None, Option("--temporal", metavar="ADDRESS", help="A Temporal server. Default: $POINTSMAN_TEMPORAL.")
]
Label = Annotated[list[str] | None, Option("--label", metavar="K=V", help="A label; may be repeated.")]
AgentName = Annotated[str | None, Option("--agent", metavar="NAME", help="Gives the goal to this agent alone.")]
Yes = Annotated[bool, Option("--yes", "-y", help="Approves consequential tool calls without asking.")]
NoRecord = Annotated[bool, Option("--no-record", help="Keeps no record of the run.")]
AsJson = Annotated[bool, Option("--json", help="Prints one JSON object on stdout.")]


def read_label_options(pairs: list[str] | None) -> dict[str, str]:
    """The labels of repeated `--label K=V` options."""
    labels: dict[str, str] = {}
    for pair in pairs or ():
        name, equals, value = (part.strip() for part in pair.partition("="))
        if not (name and equals and value):
            raise InputError(f'--label takes NAME=VALUE, such as customer=acme, not "{pair[:80]}"')
        if labels.setdefault(name, value) != value:
            raise InputError(f'--label gives "{name}" two values; keep one')
    return labels


def split_names(text: str) -> list[str]:
    """The distinct names in "a, b"."""
    return list(dict.fromkeys(name.strip() for name in text.split(",") if name.strip()))


def topology_options(
    mode: str | None, plan_only: bool, intent: str | None, roles: str | None, gates: str | None, preferred: str | None
) -> dict[str, Any]:
    """The flags of `run` and `explain` as a run's options."""
    names = {key: split_names(text) for key, text in (("roles", roles), ("gates", gates)) if text is not None}
    return {"mode": mode, "plan_only": plan_only, "governance": intent, "preferred_under_budget": preferred} | names
