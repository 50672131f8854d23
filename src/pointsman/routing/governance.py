"""Declared roles: what must be declared, the graph that they make, and the conclusion."""

from collections.abc import Collection, Mapping
from itertools import pairwise

from pointsman.config.model import Choices, Task
from pointsman.core.decisions import Governance
from pointsman.core.errors import InputError
from pointsman.core.hints import did_you_mean
from pointsman.core.results import TaskResult
from pointsman.core.tasks import RunStatus

REJECTED = "GATE_REJECTED"


def declares_roles(choices: Choices) -> bool:
    return choices.governance_intent in ("required", "preferred")


def check_declaration(choices: Choices, agents: Collection[str]) -> None:
    roles = choices.required_roles
    if not declares_roles(choices):
        if roles or choices.required_order or choices.gates:
            raise InputError('roles need a governance intent; add "required" or "preferred" (--governance)')
        return
    if not roles:
        raise InputError(f'governance "{choices.governance_intent}" needs roles; name its agents (--roles a,b)')
    for role in roles:
        if role not in agents:
            raise InputError(f'the role "{role}" is not an agent of the team; {did_you_mean(role, agents)}')
    if len(set(roles)) < len(roles):
        raise InputError("a role is named twice; name each once")
    if choices.required_order and sorted(choices.required_order) != sorted(roles):
        raise InputError(f"required_order must be a permutation of required_roles ({', '.join(roles)})")
    for gate in choices.gates:
        if gate not in roles:
            raise InputError(f'the gate "{gate}" is not one of the roles; {did_you_mean(gate, roles)}')
        if not choices.required_order:
            raise InputError("a gate stops the roles after it, so the roles need a required_order")


def role_tasks(choices: Choices, goal: str) -> list[Task]:
    """Each role gets the goal as its task, chained by the required order."""
    before = {later: earlier for earlier, later in pairwise(choices.required_order)}
    return [
        Task(
            id=role,
            title=role,
            description=goal,
            assignee=role,
            role=role,
            depends_on=(before[role],) if role in before else (),
            gate=role in choices.gates,
        )
        for role in choices.required_order or choices.required_roles
    ]


def conclude(choices: Choices, status: RunStatus, tasks: Mapping[str, TaskResult]) -> Governance:
    """Judges required governance by which tasks completed."""
    if choices.governance_intent != "required" or status == "planned":
        return Governance()
    if choices.mode:
        return Governance("unsatisfied", "overridden")
    if all(role in tasks and tasks[role].status == "completed" for role in choices.required_roles):
        return Governance("satisfied")
    if status == "budget_exhausted":
        return Governance("unsatisfied", "budget")
    rejected = any(task.error and task.error.code == REJECTED for task in tasks.values())
    return Governance("unsatisfied", "rejected" if rejected else "incomplete")
