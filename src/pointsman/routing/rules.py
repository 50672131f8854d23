"""Which rule a call matches."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from itertools import product
from typing import Any, NamedTuple, get_args

from pointsman.config.schema import Match, Rule
from pointsman.core.calls import RulePhase
from pointsman.core.tasks import Priority, TaskNode

TASK_PHASES: tuple[RulePhase, ...] = ("worker", "delegated")


class CallFacts(NamedTuple):
    """What a rule can ask about a call. The task's fields are None when it has no task."""

    phase: RulePhase
    agent: str
    task_role: str | None = None
    task_priority: Priority | None = None
    leaf: bool | None = None
    has_dependencies: bool | None = None
    # The model that the call would have used and its endpoint, and its labels. `ModelRouter` fills these in.
    model: str = ""
    endpoint: str = ""
    labels: Mapping[str, str] = {}

    @classmethod
    def of(cls, phase: RulePhase, agent: str, task: TaskNode | None) -> "CallFacts":
        """A delegated call takes the task that delegated."""
        if task is None or phase not in TASK_PHASES:
            return cls(phase, agent)
        return cls(phase, agent, task.role, task.priority, task.leaf, bool(task.depends_on))


def conditions(match: Match) -> dict[str, Any]:
    return {name: value for name, value in match if value is not None}


def describe_match(match: Match) -> str:
    wanted = conditions(match)
    wanted |= {f"labels.{name}": value for name, value in wanted.pop("labels", {}).items()}
    shown = (f"{name}={str(value).lower() if isinstance(value, bool) else value}" for name, value in wanted.items())
    return ", ".join(shown) or "every call"


class RuleIndex:
    """Finds the first matching rule in time that grows only with the rules that differ in nothing but `model`."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        self._rules = rules
        # For each set of fields and labels that some rule asks about, the rules that want each tuple of values.
        self._tables: dict[tuple[tuple[str, ...], tuple[str, ...]], dict[tuple[Any, ...], list[int]]] = {}
        self.asks_model = any(rule.match.model for rule in rules)
        for index, rule in enumerate(rules):
            wanted, labels = conditions(rule.match), rule.match.labels or {}
            fields = tuple(name for name in wanted if name not in ("model", "labels"))
            values = (*(wanted[name] for name in fields), *labels.values())
            self._tables.setdefault((fields, tuple(labels)), {}).setdefault(values, []).append(index)

    def first_match(self, facts: CallFacts) -> int | None:
        found = []
        for (fields, labels), table in self._tables.items():
            for index in table.get((*[getattr(facts, name) for name in fields], *map(facts.labels.get, labels)), ()):
                if (pattern := self._rules[index].match.model) is None or _has_model(facts, pattern.lower()):
                    found.append(index)
                    break
        return min(found, default=None)

    def task_calls(
        self, phase: RulePhase, agent: str, roles: Iterable[str | None] | None = None
    ) -> Iterator[CallFacts]:
        """One call of each kind that the rules can tell apart, for a task that is not planned yet."""
        asked = {name for fields, _ in self._tables for name in fields}
        if roles is None:
            named = (rule.match.task_role for rule in self._rules if rule.match.agent in (None, agent))
            roles = dict.fromkeys((None, *named))
        priorities = dict.fromkeys(("normal", *get_args(Priority))) if "task_priority" in asked else ("normal",)
        leaves = (False, True) if "leaf" in asked else (False,)
        dependent = (False, True) if "has_dependencies" in asked else (False,)
        for role, priority, leaf, depends in product(roles, priorities, leaves, dependent):
            yield CallFacts(phase, agent, role, priority, leaf, depends)


def _has_model(facts: CallFacts, pattern: str) -> bool:
    names = (facts.model, f"{facts.endpoint}:{facts.model}") if ":" in pattern else (facts.model,)
    return any(fnmatchcase(name.lower(), pattern) for name in names)
