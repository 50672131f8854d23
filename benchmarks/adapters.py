"""The CPU that each adapter spends on a streamed call of 64 chunks, beside OpenAI's client on its own.

python benchmarks/adapters.py
"""

import asyncio
import sys
import time
from contextlib import AsyncExitStack
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from openai import AsyncOpenAI, AsyncStream, DefaultAioHttpClient
from support.adapters import ROUTES, speaking
from support.servers import ModelServer

ANSWER = "The answer is forty-two. " * 16
ROUNDS, CALLS = 7, 60


def serve(pipe):
    with ModelServer(ANSWER) as server:
        pipe.send(server.url)
        pipe.recv()


async def bare_call(client):
    body = {"model": "gpt-4o", "stream": True, "messages": [{"role": "user", "content": "Hello?"}]}
    events = await client.post(
        "/chat/completions", body=body, cast_to=object, stream=True, stream_cls=AsyncStream[object]
    )
    return "".join([choice["delta"].get("content", "") async for event in events for choice in event["choices"]])


async def adapter_call(caller):
    return (await caller.ask()).message.content


async def cpu_a_call(call):
    started = time.process_time()
    for _ in range(CALLS):
        assert await call() == ANSWER
    return (time.process_time() - started) / CALLS


async def measure(url):
    remote = ModelServer()
    remote.url = url
    async with AsyncExitStack() as stack:
        client = AsyncOpenAI(api_key="none", base_url=f"{url}/v1", http_client=DefaultAioHttpClient(), max_retries=0)
        calls = {"openai client": partial(bare_call, await stack.enter_async_context(client))}
        for protocol in ROUTES:
            calls[protocol] = partial(adapter_call, await stack.enter_async_context(speaking(remote, protocol)))
        rounds = [{name: await cpu_a_call(call) for name, call in calls.items()} for _ in range(ROUNDS)]
    for name in calls:
        ratio = median(each[name] / each["openai client"] for each in rounds)
        print(f"{name:14} {median(each[name] for each in rounds) * 1000:6.2f} ms  {ratio:5.2f} of the client")


if __name__ == "__main__":
    # The server has its own process, so that its CPU is not counted.
    processes = get_context("spawn")
    near, far = processes.Pipe()
    processes.Process(target=serve, args=(far,), daemon=True).start()
    asyncio.run(measure(near.recv()))
    near.send("stop")
