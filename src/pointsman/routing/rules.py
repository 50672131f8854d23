"""Which rule a call matches."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple, get_args

from pointsman.config.schema import Match, Rule
from pointsman.core.calls import RulePhase
from pointsman.core.tasks import Priority, TaskNode

TASK_PHASES: tuple[RulePhase, ...] = ("worker", "delegated")


class CallFacts(NamedTuple):
    """What a rule can ask about a call. The last four are None when it has no task."""

    phase: RulePhase
    agent: str
    task_role: str | None = None
    task_priority: Priority | None = None
    leaf: bool | None = None
    has_dependencies: bool | None = None

    @classmethod
    def of(cls, phase: RulePhase, agent: str, task: TaskNode | None) -> "CallFacts":
        """A delegated call takes the task that delegated."""
        if task is None or phase not in TASK_PHASES:
            return cls(phase, agent)
        return cls(phase, agent, task.role, task.priority, task.leaf, bool(task.depends_on))


def conditions(match: Match) -> dict[str, Any]:
    return {name: value for name, value in match if value is not None}


def describe_match(match: Match) -> str:
    shown = (f"{name}={str(v).lower() if isinstance(v, bool) else v}" for name, v in conditions(match).items())
    return ", ".join(shown) or "every call"


class RuleIndex:
    """Finds the first matching rule in time that does not grow with the number of rules."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        self._rules = rules
        # For each set of fields that some rule asks about, the first rule that wants each tuple of values.
        self._tables: dict[tuple[int, ...], dict[tuple[Any, ...], int]] = {}
        for index, rule in enumerate(rules):
            wanted = conditions(rule.match)
            fields = tuple(map(CallFacts._fields.index, wanted))
            self._tables.setdefault(fields, {}).setdefault(tuple(wanted.values()), index)

    def first_match(self, facts: CallFacts) -> int | None:
        found = (table.get(tuple([facts[field] for field in fields])) for fields, table in self._tables.items())
        return min((index for index in found if index is not None), default=None)

    def task_calls(
        self, phase: RulePhase, agent: str, roles: Iterable[str | None] | None = None
    ) -> Iterator[CallFacts]:
        """One call of each kind that the rules can tell apart, for a task that is not planned yet."""
        asked = {CallFacts._fields[field] for fields in self._tables for field in fields}
        if roles is None:
            named = (rule.match.task_role for rule in self._rules if rule.match.agent in (None, agent))
            roles = dict.fromkeys((None, *named))
        priorities = dict.fromkeys(("normal", *get_args(Priority))) if "task_priority" in asked else ("normal",)
        leaves = (False, True) if "leaf" in asked else (False,)
        dependent = (False, True) if "has_dependencies" in asked else (False,)
        for rest in product(roles, priorities, leaves, dependent):
            yield CallFacts(phase, agent, *rest)
