"""Measures one contender in its own process: `python NAME_run.py URL first|load|outage VARIANT...`.

A contender gives `ask(url, streamed)`, and for the outage `guarded(primary, backup)`. Each returns an async function
that makes one run and returns the answer. Import this first, so that nothing can leave the machine.
"""

import os
import sys
import time

URL, JOB, *VARIANTS = sys.argv[1:]
MODEL = "gpt-4o-mini"
INSTRUCTIONS = "Answer in a few words."
QUESTION = "What is the capital of Mongolia?"


def _stay_on_loopback(event, arguments):
    if event == "socket.getaddrinfo" and arguments[0] not in ("127.0.0.1", b"127.0.0.1", "localhost", None):
        raise OSError(f"the benchmark reaches only loopback, not {arguments[0]}")


sys.addaudithook(_stay_on_loopback)


def transport():
    """The HTTP client for the variant: OpenAI's aiohttp one, which its docs advise for concurrency, or the default."""
    if "aiohttp" not in VARIANTS:
        return None
    from openai import DefaultAioHttpClient

    return DefaultAioHttpClient()


def openai_client(url):
    from openai import AsyncOpenAI

    return AsyncOpenAI(base_url=url, http_client=transport())


def measure(ask, guarded=None):
    import asyncio

    streamed = "streamed" in VARIANTS

    async def batch(run, count, at_once):
        left = iter(range(count))

        async def lane():
            for _ in left:
                assert (await run()).endswith("token end")

        cpu, wall = time.process_time(), time.perf_counter()
        await asyncio.gather(*(lane() for _ in range(at_once)))
        return time.process_time() - cpu, time.perf_counter() - wall

    async def first():
        await batch(ask(f"{URL}/0/v1", streamed), 1, 1)
        _report(answered_at=time.time())

    async def load():
        import resource

        run = ask(f"{URL}/50/v1", streamed)
        await batch(run, 100, 100)
        cpu, _ = await batch(run, 1000, 100)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
        _report(cpu_ms=cpu, memory_mb=peak)

    async def outage():
        await batch(guarded(f"{URL}/0/v1", f"{URL}/0/v1"), 5, 5)
        _, healthy = await batch(guarded(f"{URL}/50/v1", f"{URL}/50/v1"), 50, 5)
        _counts()
        _, down = await batch(guarded(f"{URL}/down/v1", f"{URL}/50/v1"), 50, 5)
        _report(wasted=_counts()["down"], slowdown=down / healthy)

    asyncio.run({"first": first, "load": load, "outage": outage}[JOB]())


def _counts():
    import json
    from urllib.request import urlopen

    return json.load(urlopen(f"{URL}/counts"))


def _report(**figures):
    import json

    # Written whole and followed by a hard exit, since some contenders print from threads or linger.
    os.write(1, f"\nFIGURES {json.dumps(figures)}\n".encode())
    os._exit(0)
