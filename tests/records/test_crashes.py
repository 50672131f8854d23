"""Kills runs at seeded points, and checks what each resume does to the world.

A kill here is exact: from that step on, nothing that the run does reaches the store, the model's bill or the world.
"""

import asyncio
import random
from collections import Counter
from dataclasses import dataclass, field

import pytest
from support import errands
from support.recorded import PRICES

from pointsman import Agent, Orchestrator, Store, tool
from pointsman.core import events as ev
from pointsman.testing import ScriptedModel, tool_call

CONFIG = {
    "defaults": {"model": "office:large", "max_concurrency": 3},
    "endpoints": {"office": {"base_url": "http://127.0.0.1:1/v1"}},
    "prices": PRICES,
    "model_routing": [{"match": {"agent": "helper"}, "route": {"model": "office:small"}}],
    "budget": {"max_cost": 100.0},
}
SHAPES = {
    "single": lambda runner, team: runner.run_team(team, errands.GOAL, mode="single"),
    "planned": lambda runner, team: runner.run_team(team, errands.GOAL, mode="team"),
    "hybrid": lambda runner, team: runner.run_team(team, errands.GOAL, execution_routing={"strategy": "hybrid"}),
    "graph": lambda runner, team: runner.run_tasks(team, errands.TASKS),
    "roles": lambda runner, team: runner.run_team(team, errands.GOAL, governance="required", roles=["clerk", "helper"]),
}
SEEDS = 40


@dataclass
class World:
    """What outlives a process."""

    requests: Counter = field(default_factory=Counter)
    looked: Counter = field(default_factory=Counter)
    sent: Counter = field(default_factory=Counter)


class Process(Store):
    """One life of a run, which ends at its `last` step. A step is a moment before or after a write or an effect."""

    def __init__(self, path, world, seed, last=float("inf")):
        super().__init__(path)
        self.world, self.steps, self.last = world, 0, last
        self._random = random.Random(seed)

        @tool(idempotent=True)
        async def look(item: str) -> str:
            """Look an item up."""
            await self._act(world.looked, item)
            return f"found {item}"

        @tool(consequential=True)
        async def send(item: str) -> str:
            """Send an item."""
            await self._act(world.sent, item)
            return "sent"

        tools = {"look": look, "send": send}
        self.team = [Agent(**each | {"tools": [tools.get(n, n) for n in each["tools"]]}) for each in errands.AGENTS]
        self.runner = Orchestrator(CONFIG, store=self, stand_in=ScriptedModel(self._answer), on_approval=lambda _: True)

    @property
    def killed(self):
        return self.steps > self.last

    def begin(self, started):
        return self._mortal(super().begin(started))

    def reopen(self, run_id):
        return self._mortal(super().reopen(run_id))

    def _survives(self):
        self.steps += 1
        return not self.killed

    def _mortal(self, writer):
        append = writer.append
        writer.append = lambda event: self._survives() and append(event)
        return writer

    async def _act(self, counter, what):
        await self._dawdle()
        if self._survives():
            counter[what] += 1
        await self._dawdle()

    async def _dawdle(self):
        for _ in range(self._random.randrange(6)):
            await asyncio.sleep(0)

    async def _answer(self, request):
        prompt = next(message.content for message in request.messages if message.role == "user")
        results = [message.content for message in request.messages if message.role == "tool"]
        await self._act(self.world.requests, (request.target.name, request.system, prompt, len(results)))
        return errands.respond(request.system, prompt, results, lambda name, given: tool_call(name, **given))

    async def go_on(self, run_id):
        """A careful user, who looks whether an interrupted call took effect, and only when told that it may have."""
        result = await self.runner.resume(run_id, self.team)
        while result.status == "awaiting_approval" and not self.killed:
            assert all(request.interrupted for request in result.pending_approvals)
            sent = {request.id: self.world.sent[request.arguments["item"]] for request in result.pending_approvals}
            deny, approve = ([name for name in sent if bool(sent[name]) is done] for done in (True, False))
            result = await self.runner.resume(run_id, self.team, approve=approve, deny=deny)


def in_flight(events, counted):
    """Adds what had begun and not ended when the record stopped."""
    calls, looks = set(), set()
    for event in events:
        match event:
            case ev.RunResumed() | ev.RunFinished():
                calls, looks = set(), set()
            case ev.CallStarted() | ev.CallFinished():
                calls ^= {event.call.key}
            case ev.ToolStarted(tool="look") | ev.ToolFinished(tool="look"):
                looks ^= {event.key}
    assert len(calls) <= CONFIG["defaults"]["max_concurrency"]
    counted.update(calls=len(calls), looks=len(looks))


def outcome(result):
    tasks = [(task.id, task.status, task.output) for task in result.tasks]
    return result.status, result.output, tasks, result.routing_decision, result.governance, result.pending_approvals


@pytest.mark.parametrize("shape", SHAPES)
async def test_a_killed_run_resumes_to_the_same_end(shape, tmp_path):
    with Process(tmp_path, World(), 0) as whole:
        expected = await SHAPES[shape](whole.runner, whole.team)
        assert expected.ok, expected.error
        assert max((whole.world.requests + whole.world.sent).values()) == 1
        repeats = Counter()
        for seed in range(SEEDS):
            chance, world, lost = random.Random(f"{shape} {seed}"), World(), Counter()
            with Process(tmp_path, world, seed, chance.randrange(whole.steps)) as first:
                run_id = (await SHAPES[shape](first.runner, first.team)).run_id
            assert first.killed, seed
            # Half of the runs are killed a second time, while they resume.
            for last in ([chance.randrange(1, whole.steps)] if seed % 2 else []) + [float("inf")]:
                if whole.summary(run_id).status == "ok":
                    break
                assert whole.summary(run_id).status in ("interrupted", "awaiting_approval"), seed
                in_flight(whole.events(run_id), lost)
                with Process(tmp_path, world, seed, last) as later:
                    await later.go_on(run_id)
            result = whole.result(run_id)
            assert outcome(result) == outcome(expected), seed
            assert world.sent == whole.world.sent, seed
            assert world.requests.keys() == whole.world.requests.keys(), seed
            again = (world.requests - whole.world.requests).total()
            assert again <= lost["calls"], seed
            assert (world.looked - whole.world.looked).total() <= lost["looks"], seed
            assert Counter(call.outcome for call in result.calls) == Counter(ok=len(expected.calls), lost=lost["calls"])
            assert whole.summary(run_id).cost == pytest.approx(result.usage.cost), seed
            asked = [event for event in whole.events(run_id) if isinstance(event, ev.ApprovalRequested)]
            repeats.update(calls=again, approvals=sum(event.interrupted for event in asked))
    # The seeds must reach the cases that matter.
    assert repeats["calls"] and repeats["approvals"]
