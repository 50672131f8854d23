"""Decides which task goes next. It never waits; a driver does that."""

import heapq
from collections.abc import Sequence

from pointsman.core.tasks import Node
from pointsman.routing.graph import dependents_of, in_dependency_order

_URGENCY = {"critical": 0, "high": 1, "normal": 2, "low": 3}


class Scheduler:
    """A task is ready once its own dependencies complete. Priority goes first, then the longest remaining chain."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self._nodes = nodes
        self._dependents = dependents_of(nodes)
        self._waiting = {node.id: len(node.depends_on) for node in nodes}
        self._ended: set[str] = set()
        chain: dict[str, int] = {}
        for node in reversed(in_dependency_order(nodes)):
            chain[node.id] = 1 + max((chain[later.id] for later in self._dependents[node.id]), default=0)
        self._ranks = {node.id: (_URGENCY[node.priority], -chain[node.id], at) for at, node in enumerate(nodes)}
        self._ready = sorted(self._ranks[node.id] for node in nodes if not node.depends_on)

    def take(self) -> Node | None:
        """The best task that is ready, which the caller now runs."""
        while self._ready:
            node = self._nodes[heapq.heappop(self._ready)[2]]
            if node.id not in self._ended:
                return node
        return None

    def complete(self, task: str) -> None:
        """Also takes a task that an earlier process completed, in any order."""
        self._ended.add(task)
        for later in self._dependents[task]:
            self._waiting[later.id] -= 1
            if not self._waiting[later.id]:
                heapq.heappush(self._ready, self._ranks[later.id])

    def fail(self, task: str) -> list[str]:
        """The tasks that are skipped because of it."""
        self._ended.add(task)
        lost = [task]
        for each in lost:
            for later in self._dependents[each]:
                if later.id not in self._ended:
                    self._ended.add(later.id)
                    lost.append(later.id)
        return lost[1:]
