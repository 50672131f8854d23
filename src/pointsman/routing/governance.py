"""Declared roles: what must be declared, the graph that they make, and the conclusion."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import pairwise

from pointsman.config.schema import Task, TopologyOptions
from pointsman.core.decisions import Governance
from pointsman.core.errors import InputError, did_you_mean
from pointsman.core.results import TaskResult
from pointsman.core.tasks import ErrorInfo, RunStatus, TaskNode

REJECTED = "GATE_REJECTED"


def declares_roles(topology: TopologyOptions) -> bool:
    return topology.governance_intent in ("required", "preferred")


def check_declaration(topology: TopologyOptions, agents: Collection[str]) -> None:
    roles = topology.required_roles
    if not declares_roles(topology):
        if roles or topology.required_order or topology.gates:
            raise InputError('roles need a governance intent; add "required" or "preferred" (--governance)')
        return
    if not roles:
        raise InputError(f'governance "{topology.governance_intent}" needs roles; name its agents (--roles a,b)')
    for role in roles:
        if role not in agents:
            raise InputError(f'the role "{role}" is not an agent of the team; {did_you_mean(role, agents)}')
    if len(set(roles)) < len(roles):
        raise InputError("a role is named twice; name each once")
    if topology.required_order and sorted(topology.required_order) != sorted(roles):
        raise InputError(f"required_order must be a permutation of required_roles ({', '.join(roles)})")
    for gate in topology.gates:
        if gate not in roles:
            raise InputError(f'the gate "{gate}" is not one of the roles; {did_you_mean(gate, roles)}')
        if not topology.required_order:
            raise InputError("a gate stops the roles after it, so the roles need a required_order")


def role_tasks(topology: TopologyOptions, goal: str) -> list[Task]:
    """Each role gets the goal as its task, chained by the required order."""
    before = {later: earlier for earlier, later in pairwise(topology.required_order)}
    return [
        Task(
            id=role,
            title=role,
            description=goal,
            assignee=role,
            role=role,
            depends_on=(before[role],) if role in before else (),
            gate=role in topology.gates,
        )
        for role in topology.required_order or topology.required_roles
    ]


def with_revisions(nodes: tuple[TaskNode, ...], topology: TopologyOptions) -> tuple[TaskNode, ...]:
    """The run's `max_revisions` is that of each gate that has none of its own."""
    return tuple(
        replace(node, max_revisions=node.max_revisions or topology.max_revisions) if node.gate else node
        for node in nodes
    )


def rejection(gate: TaskNode, reason: str) -> ErrorInfo:
    return ErrorInfo(REJECTED, f"{gate.assignee} rejected the work: {reason}")


def sends_work_back(task: TaskResult) -> bool:
    """Whether it is a gate that has just rejected work, and may still ask for a revision."""
    rejected = task.status == "failed" and task.error is not None and task.error.code == REJECTED
    return rejected and bool(task.node.depends_on) and task.revisions < task.node.max_revisions


def conclude(topology: TopologyOptions, status: RunStatus, tasks: Mapping[str, TaskResult]) -> Governance:
    """Judges required governance by which tasks completed."""
    if topology.governance_intent != "required" or status == "planned":
        return Governance()
    if topology.mode:
        return Governance("unsatisfied", "overridden")
    if all(role in tasks and tasks[role].status == "completed" for role in topology.required_roles):
        return Governance("satisfied")
    if status == "budget_exhausted":
        return Governance("unsatisfied", "budget")
    rejected = any(task.error and task.error.code == REJECTED for task in tasks.values())
    return Governance("unsatisfied", "rejected" if rejected else "incomplete")
