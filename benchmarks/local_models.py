"""Times loading, reading and writing for local models: python benchmarks/local_models.py MODEL..."""

import asyncio
import sys
import time

from pointsman.core.endpoints import Endpoint, Target
from pointsman.core.messages import Message
from pointsman.providers.adapter import Request
from pointsman.providers.local import DEFAULT_MODEL, LocalAdapter

PROMPT = "".join(f"Train {number} leaves from platform {number % 7}. " for number in range(20)) + "Tell a long story."


class Stopwatch:
    def __init__(self) -> None:
        self.moments: list[float] = []

    def on_activity(self, characters: int = 0) -> None:
        pass

    def on_text(self, delta: str) -> None:
        self.moments.append(time.perf_counter())


async def measure(model: str) -> None:
    adapter, watch = LocalAdapter(), Stopwatch()
    began = time.perf_counter()
    await adapter.prepare(model)
    loaded = time.perf_counter()
    request = Request(Target(Endpoint("local", "local"), model), "", [Message("user", PROMPT)], max_output_tokens=50)
    usage = (await adapter.complete(request, watch)).usage
    await adapter.aclose()
    first, last = watch.moments[0], watch.moments[-1]
    reads, writes = usage.input_tokens / (first - loaded), (usage.output_tokens - 1) / (last - first)
    print(f"{model}: loads in {loaded - began:.1f} s, reads {reads:.0f} and writes {writes:.0f} tokens a second")


if __name__ == "__main__":
    for name in sys.argv[1:] or [DEFAULT_MODEL]:
        asyncio.run(measure(name))
