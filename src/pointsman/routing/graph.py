"""Checks a list of tasks and turns it into a graph."""

from collections.abc import Mapping, Sequence

from pointsman.config.schema import Agent, Task
from pointsman.core.errors import InputError, did_you_mean
from pointsman.core.tasks import TaskNode
from pointsman.routing.agent_selection import best_agent


def pick_agent(text: str, team: Sequence[Agent]) -> tuple[Agent, str]:
    """The agent that fits the text best, and why."""
    if len(team) == 1:
        return team[0], f"{team[0].name} is the only agent."
    index, reason = best_agent(text, [(agent.name, f"{agent.description} {agent.system_prompt}") for agent in team])
    return team[index], reason


def build_graph(tasks: Sequence[Task], agents: Mapping[str, Agent]) -> tuple[TaskNode, ...]:
    """The tasks with ids, assignees and dependencies resolved. Raises InputError for a graph that cannot run."""
    if not tasks:
        raise InputError("there are no tasks; give at least one")
    for task in tasks:
        if task.max_revisions and not task.gate:
            raise InputError(f'task "{task.title}" has max_revisions but is no gate; set it on the task that reviews')
    ids = _ids(tasks)
    known = set(ids)
    titles: dict[str, list[str]] = {}
    for name, task in zip(ids, tasks, strict=True):
        titles.setdefault(task.title.casefold(), []).append(name)

    def dependency(task: Task, wanted: str) -> str:
        found = [wanted] if wanted in known else titles.get(wanted.casefold(), [])
        if len(found) > 1:
            raise InputError(f'task "{task.title}" depends on "{wanted}", which several tasks are titled; use an id')
        if not found:
            hint = did_you_mean(wanted, [*ids[:500], *(each.title for each in tasks[:500])])
            raise InputError(f'task "{task.title}" depends on the unknown task "{wanted}"; {hint}')
        return found[0]

    needs = [tuple(dict.fromkeys(dependency(task, wanted) for wanted in task.depends_on)) for task in tasks]
    needed = {name for names in needs for name in names}
    team = list(agents.values())
    nodes = tuple(
        TaskNode(
            id=name,
            title=task.title,
            assignee=_assignee(task, agents, team),
            description=task.description,
            depends_on=depends_on,
            role=task.role,
            priority=task.priority,
            leaf=name not in needed,
            max_retries=task.max_retries,
            gate=task.gate,
            max_revisions=task.max_revisions,
        )
        for name, task, depends_on in zip(ids, tasks, needs, strict=True)
    )
    in_dependency_order(nodes)
    return nodes


def dependents_of(nodes: Sequence[TaskNode]) -> dict[str, list[TaskNode]]:
    dependents: dict[str, list[TaskNode]] = {node.id: [] for node in nodes}
    for node in nodes:
        for name in node.depends_on:
            dependents[name].append(node)
    return dependents


def in_dependency_order(nodes: Sequence[TaskNode]) -> list[TaskNode]:
    """The nodes with each after its dependencies. Raises InputError for a cycle."""
    dependents = dependents_of(nodes)
    waiting = {node.id: len(node.depends_on) for node in nodes}
    ordered = [node for node in nodes if not node.depends_on]
    for node in ordered:
        for later in dependents[node.id]:
            waiting[later.id] -= 1
            if not waiting[later.id]:
                ordered.append(later)
    if len(ordered) < len(nodes):
        cycle = _cycle({node.id: node for node in nodes if waiting[node.id]})
        shown = cycle if len(cycle) <= 9 else [*cycle[:7], "...", cycle[-1]]
        raise InputError(f"the tasks depend on each other in a cycle: {' -> '.join(shown)}; remove one dependency")
    return ordered


def _cycle(stuck: Mapping[str, TaskNode]) -> list[str]:
    path: dict[str, int] = {}
    name = next(iter(stuck))
    while name not in path:
        path[name] = len(path)
        name = next(each for each in stuck[name].depends_on if each in stuck)
    return [*list(path)[path[name] :], name]


def _ids(tasks: Sequence[Task]) -> list[str]:
    """A task with no id takes its title, or its title and position when that is taken."""
    taken: set[str] = set()
    for task in tasks:
        if task.id in taken:
            raise InputError(f'the task id "{task.id}" is a duplicate; give each task its own')
        if task.id:
            taken.add(task.id)
    shared: dict[str, int] = {}
    for task in tasks:
        shared[task.title] = shared.get(task.title, 0) + 1
    ids = []
    for position, task in enumerate(tasks, 1):
        name = task.id or (task.title if shared[task.title] == 1 else f"{task.title} ({position})")
        while not task.id and name in taken:
            name = f"{name} ({position})"
        taken.add(name)
        ids.append(name)
    return ids


def _assignee(task: Task, agents: Mapping[str, Agent], team: Sequence[Agent]) -> str:
    if task.assignee is None:
        return pick_agent(f"{task.title}\n{task.role or ''}\n{task.description}", team)[0].name
    if task.assignee in agents:
        return task.assignee
    alike = [name for name in agents if name.casefold() == task.assignee.casefold()]
    if len(alike) != 1:
        hint = did_you_mean(task.assignee, agents)
        raise InputError(f'task "{task.title}" is assigned to the unknown agent "{task.assignee}"; {hint}')
    return alike[0]
