"""What the model client costs a call, with each kind of cap, and how a crowd fares against an undeclared rate limit.

python benchmarks/shared_limits.py    # with REDIS_URL set, it also times a quota in that Redis
"""

import asyncio
import os
import tempfile
import time
from collections import deque

from pointsman import Config, Orchestrator
from pointsman.calls.call import ModelCall
from pointsman.calls.client import ModelClient
from pointsman.core.endpoints import CallRoute, Endpoint, Target
from pointsman.core.messages import Message, Reply, Usage
from pointsman.providers.adapter import ProviderFailure
from pointsman.testing import ScriptedModel

REPLY = Reply(Message("assistant", "Done."), usage=Usage(500, 5))
PROMPT = Message("user", "Sum up the report on the quarter's sales. " * 50)
PRICES = {"office:big": {"input": 1, "output": 5}}
QUOTAS = [{"per": "customer", "period": "day", "max_cost": 1000}]


async def cpu_seconds(calls, *, growing=False, **settings):
    target = Target(Endpoint("office", "openai", "http://127.0.0.1:1/v1"), "big")
    client, model, messages = ModelClient(), ScriptedModel(lambda request: REPLY), [PROMPT]
    config, labels = Config(prices=PRICES, **settings), {"customer": "benchmark"}
    context = client.context(config, [target], emit=lambda event: model.requests.clear(), stand_in=model, labels=labels)
    route, began = CallRoute((target,), "benchmark"), 0.0
    for number in range(calls + 1):
        await client.call(context, ModelCall(f"task#{number}", "direct", "x", None, route, "", tuple(messages)))
        messages += [REPLY.message, PROMPT] if growing else []
        began = began or time.process_time()
    seconds = time.process_time() - began
    await client.aclose()
    return seconds


async def crowd(runs=500, limit=50):
    accepted = deque()

    def respond(request):
        while accepted and accepted[0] < time.monotonic() - 1:
            accepted.popleft()
        if len(accepted) >= limit:
            return ProviderFailure("transient", "too many requests", status=429)
        accepted.append(time.monotonic())
        return "Done."

    model, began = ScriptedModel(respond), time.monotonic()
    async with Orchestrator(model=model) as orchestrator:
        results = await asyncio.gather(*(orchestrator.complete("Hello.") for _ in range(runs)))
    lost, seconds = sum(not result.ok for result in results), time.monotonic() - began
    print(f"{runs} runs at {limit} a second: {lost} lost, {len(model.requests)} requests, {seconds:.1f} s")


async def main():
    cases = {"no cap": {}, "a budget": {"budget": {"max_cost": 1000}}, "a quota in SQLite": {"quotas": QUOTAS}}
    if "REDIS_URL" in os.environ:
        cases["a quota in Redis"] = {"quotas": QUOTAS, "shared_state": {"redis_url_env": "REDIS_URL"}}
    for name, settings in cases.items():
        print(f"{name}: {await cpu_seconds(2000, **settings) / 2:.3f} ms of CPU a call")
    short, long = [await cpu_seconds(turns, growing=True, budget={"max_cost": 1000}) for turns in (200, 2000)]
    print(f"200 turns: {short:.3f} s; 2,000 turns: {long:.3f} s")
    await crowd()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        os.environ["POINTSMAN_HOME"] = home
        asyncio.run(main())
