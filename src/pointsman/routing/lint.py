"""Finds rules that can never match."""

from collections.abc import Collection, Iterator, Sequence
from typing import get_args

from pointsman.config.schema import COORDINATOR, Match, Rule
from pointsman.core.calls import RulePhase
from pointsman.core.errors import did_you_mean
from pointsman.routing.rules import TASK_PHASES, CallFacts, RuleIndex, conditions, describe_match

_COORDINATOR_PHASES = ("coordinator", "synthesis")


def dead_rules(rules: Sequence[Rule], index: RuleIndex, agents: Collection[str]) -> Iterator[tuple[int, str]]:
    """Each rule that no call of this team can reach, with a sentence that says why."""
    for position, rule in enumerate(rules):
        if why := _why_dead(position, rule.match, index, agents):
            yield position, f"rule {position} ({describe_match(rule.match)}) can never match: {why}"


def _why_dead(position: int, match: Match, index: RuleIndex, agents: Collection[str]) -> str | None:
    if match.agent is not None and match.agent not in agents and match.agent != COORDINATOR:
        return f'it names the unknown agent "{match.agent}"; {did_you_mean(match.agent, agents)}'
    task_fields = [name for name in conditions(match) if name not in ("phase", "agent")]
    if task_fields and match.phase is not None and match.phase not in TASK_PHASES:
        return f"{task_fields[0]} is a task field, and the {match.phase} phase has no task"
    winners: set[int | None] = set()
    for facts in _calls_matching(match, index, agents):
        winners.add(winner := index.first_match(facts))
        if winner == position:
            return None
    if not winners:
        return f'"{match.agent}" makes no such call'
    earlier = sorted(winner for winner in winners if winner is not None)
    return f"it is shadowed by {', '.join(f'rule {each}' for each in earlier[:6])}; move it up or remove it"


def _calls_matching(match: Match, index: RuleIndex, agents: Collection[str]) -> Iterator[CallFacts]:
    wanted = conditions(match).items()
    for phase in (match.phase,) if match.phase else get_args(RulePhase):
        speakers = (COORDINATOR,) if phase in _COORDINATOR_PHASES else agents
        for agent in speakers if match.agent is None else [match.agent] if match.agent in speakers else ():
            calls = [CallFacts(phase, agent)] if phase != "worker" else []
            if phase in TASK_PHASES:
                calls += index.task_calls(phase, agent, [match.task_role])
            yield from (facts for facts in calls if all(getattr(facts, name) == value for name, value in wanted))
