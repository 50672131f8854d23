"""Random graphs, chains, faults, caps and cancellations, over real HTTP."""

import asyncio
import random
import re
from collections import Counter
from contextlib import ExitStack

import pytest
from support.servers import Call, Fail, Hangup, ModelServer, Say
from support.teams import address, counting_tool, is_planning

from pointsman import Agent, Orchestrator

SOON = {"retry-after": "0.01"}
FAULTS = [
    Fail(503, headers=SOON),
    Fail(429, headers=SOON),
    Fail(200),
    Fail(400, "prompt is too long"),
    Fail(402, "Out of credit."),
    Fail(401),
    Hangup(),
    Say("some words " * 9, fault="cut"),
    Say("some words " * 9, fault="broken"),
    Say("no usage " * 5, usage=False),
    Say(""),
]
SEEDS_AT_ONCE = 20


class Trial:
    def __init__(self, seed, servers):
        self.chance = chance = random.Random(seed)
        self.servers = servers
        self.fault_rate = chance.choice([0, 0.1, 0.3])
        self.cap = chance.choice([None, chance.randint(50, 3000), chance.randint(3000, 40_000)])
        self.cancel_at = chance.choice([None, None, chance.randint(1, 40)])
        charge, self.charged = counting_tool()
        self.team = [Agent(name="clerk", tools=[charge, "delegate_to_agent"]), Agent(name="aide")]
        self.tasks = [
            {
                "title": f"job{number}",
                "assignee": chance.choice(["clerk", "aide"]),
                "depends_on": [f"job{before}" for before in range(number) if chance.random() < 0.3],
                "priority": chance.choice(["low", "normal", "high"]),
                "max_retries": chance.randint(0, 1),
            }
            for number in range(chance.randint(1, 8))
        ]
        endpoints = {
            name: address(server, chance.choice(["openai", "anthropic"]), api_key=f"key-of-{name}")
            | {"max_concurrency": chance.choice([None, 1, 2]), "stream": chance.random() < 0.8}
            for name, server in servers.items()
        }
        first, *rest = (f"{name}:m" for name in chance.sample(list(servers), chance.randint(1, len(servers))))
        self.orchestrator = Orchestrator(
            model=first, fallback=rest, endpoints=endpoints, max_concurrency=chance.randint(1, 5), max_tokens=self.cap
        )
        for server in servers.values():
            server.script = self.reply

    def reply(self, seen):
        if self.chance.random() < self.fault_rate:
            return self.chance.choice(FAULTS)
        if is_planning(seen):
            return {"tasks": self.tasks}
        if seen.tools and not seen.tool_results and (found := re.search(r"Your task: (\w+)", seen.user)):
            job = found[1]
            return Call("charge", {"customer": job}), Call("delegate_to_agent", {"agent": "aide", "task": "Help."})
        return Say("word " * self.chance.randint(1, 60), delay=self.chance.random() / 100)

    async def run(self):
        options = {"on_approval": lambda request: True}
        if self.chance.random() < 0.5:
            stream = self.orchestrator.stream_team(self.team, "Do the jobs.", mode="team", **options)
        else:
            stream = self.orchestrator.stream_tasks(self.team, self.tasks, **options)
        async with self.orchestrator:
            async with stream as run:
                count = 0
                async for _ in run:
                    if (count := count + 1) == self.cancel_at:
                        break
            if run.result.status != "cancelled":
                return run.result
            return await self.orchestrator.resume(run.result.state, self.team, **options)

    def check(self, result):
        billed = sum(server.billed_tokens for server in self.servers.values())
        assert max(Counter(self.charged).values(), default=0) <= 1
        assert all(seen.key == f"key-of-{name}" for name, server in self.servers.items() for seen in server.requests)
        assert "key-of" not in str([result.to_dict(), result.state])
        assert "running" not in [each.status for each in result.tasks] + [each.outcome for each in result.calls]
        assert result.error is None or result.error.code not in ("RUN_ERROR", "TASK_ERROR"), result.error
        assert self.cap is None or max(billed, result.usage.tokens) <= self.cap
        bills = Counter(
            (name, seen.input_tokens, seen.output_tokens) for name, s in self.servers.items() for seen in s.requests
        )
        exact = [call for call in result.calls if call.input_tokens and not call.estimated]
        assert not Counter((call.endpoint, call.input_tokens, call.output_tokens) for call in exact) - bills
        assert result.usage.estimated or result.usage.tokens == billed
        if not (self.fault_rate or self.cap or self.cancel_at):
            assert result.ok


@pytest.mark.parametrize("first", range(0, 100, SEEDS_AT_ONCE))
async def test_the_promises_hold_whatever_happens(first):
    with ExitStack() as stack:
        trials = {
            seed: Trial(seed, {name: stack.enter_context(ModelServer()) for name in "abc"})
            for seed in range(first, first + SEEDS_AT_ONCE)
        }
        async with asyncio.timeout(150):
            results = await asyncio.gather(*(trial.run() for trial in trials.values()))
    for (seed, trial), result in zip(trials.items(), results, strict=True):
        try:
            trial.check(result)
        except AssertionError as error:
            error.add_note(f"seed {seed}")
            raise
