"""`pointsman eval`."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from pointsman.cli.counter import Counter
from pointsman.cli.options import AsJson, ConfigFile
from pointsman.cli.output import answer, answer_json, dollars, note, one_line
from pointsman.cli.tables import columns

if TYPE_CHECKING:
    from pointsman.learning.gates import Decided, Scorecard

_MISSES_SHOWN = 50


def evaluate(
    file: Annotated[Path, typer.Argument(help="JSON Lines or CSV: goal, expected (single or team), lang, critical.")],
    router: Annotated[str | None, typer.Option(help="A custom router to score, as module:name.")] = None,
    model: Annotated[str | None, typer.Option(help="Score hybrid routing with this model as the profiler.")] = None,
    profiler: Annotated[str | None, typer.Option(help="Score hybrid routing with this module:name profiler.")] = None,
    strategy: Annotated[Literal["deterministic", "hybrid"] | None, typer.Option(help="Overrides the config's.")] = None,
    timeout: Annotated[float | None, typer.Option(help="Seconds that a router or profiler has for a goal.")] = None,
    baseline: Annotated[
        list[Path] | None, typer.Option(help="Results of run --json, as a file or folder, for the overhead gates.")
    ] = None,
    max_cost: Annotated[float | None, typer.Option(help="USD for all the goals together.")] = None,
    max_tokens: Annotated[int | None, typer.Option(help="Tokens for all the goals together.")] = None,
    config: ConfigFile = None,
    json: AsJson = False,
) -> None:
    """Scores execution routing on labelled goals, with no worker run. Exits 1 unless the gates hold."""
    import asyncio

    from pointsman.api.orchestrator import Orchestrator
    from pointsman.cli.project import ask_for_trust
    from pointsman.config.project import open_project
    from pointsman.learning.gates import read_goals, read_runs, score
    from pointsman.learning.shadow import route_goals, under_test

    goals, runs = read_goals(file), read_runs(baseline or [])
    project = open_project(config)
    ask_for_trust(project)
    project = under_test(project, router=router, model=model, profiler=profiler, strategy=strategy, timeout=timeout)
    for line in project.notes:
        note(line)
    decisions: list[Decided] = []

    async def route_all(counter: Counter) -> None:
        async with Orchestrator(project) as orchestrator:
            async for decided in route_goals(orchestrator, goals, max_tokens=max_tokens, max_cost=max_cost):
                decisions.append(decided)
                counter.show(len(decisions), len(goals), "goals routed")

    with Counter() as counter:
        asyncio.run(route_all(counter))
    card = score(decisions, runs)
    if json:
        answer_json(_as_json(card))
    else:
        answer("\n\n".join(filter(None, [_matrix(card), _misses(card.misses), _faults(card), _gates(card)])))
    if card.tokens:
        note(f"The profiler used {card.tokens:,} tokens, {dollars(card.cost)}.")
    if not card.passed:
        raise typer.Exit(1)


def _as_json(card: "Scorecard") -> dict[str, Any]:
    found = asdict(card)
    found["misses"] = [miss.pop("goal") | miss for miss in found["misses"]]
    failed = ", ".join(gate.name for gate in card.gates if gate.passed is False)
    error = {"code": "GATES_FAILED", "message": f"these gates failed: {failed}"} if failed else None
    return {"status": "failed" if error else "ok", "error": error, **found}


def _matrix(card: "Scorecard") -> str:
    everything = card.confusion["all"]
    routes = ["single", "team", *(["stopped"] if any(row["stopped"] for row in everything.values()) else [])]
    rows = [["Language", "Expected", *(f"Routed: {route}" for route in routes), "Right"]]
    for lang, by_label in card.confusion.items():
        for label, counts in by_label.items():
            right = f"{counts[label] / total:.1%}" if (total := sum(counts.values())) else "-"
            rows.append([lang if label == "single" else "", label, *(str(counts[route]) for route in routes), right])
    return columns(rows)


def _misses(misses: Sequence["Decided"]) -> str:
    lines = [f"Misses ({len(misses):,})"] if misses else []
    for miss in misses[:_MISSES_SHOWN]:
        goal = miss.goal
        label = f"{'critical, ' * goal.critical}expected {goal.expected}, routed {miss.routed}"
        lines.append(f"  {one_line(goal.id, 60)} ({one_line(goal.lang, 20)}; {label}): {one_line(goal.goal, 100)}")
        lines.append(f"    {one_line(' '.join(miss.reasons), 240)}")
    if len(misses) > _MISSES_SHOWN:
        lines.append(f"  and {len(misses) - _MISSES_SHOWN:,} more, which --json lists")
    return "\n".join(lines)


def _faults(card: "Scorecard") -> str:
    return "\n".join(f"{fault.code} on {fault.count:,} goals. {one_line(fault.example, 300)}" for fault in card.faults)


def _gates(card: "Scorecard") -> str:
    marks = {True: "pass", False: "FAIL", None: "not checked"}
    lines = [f"{gate.name:<18} {marks[gate.passed]:<12} {gate.detail}" for gate in card.gates]
    return "\n".join([*lines, "", "The gates that were checked hold." if card.passed else "The gates do not hold."])
