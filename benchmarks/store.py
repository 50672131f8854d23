"""What recording adds to a call, and how long the commands take on a large store.

python benchmarks/store.py [--runs 10000]
"""

import argparse
import asyncio
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from pointsman import Agent, Orchestrator, Store
from pointsman.testing import ScriptedModel

AGENT = Agent(name="writer", system_prompt="You write short, plain answers. " * 10)
GOAL = "Summarise the incident report. " * 10
ANSWER = "The cache filled up, and requests queued behind it. " * 20
ROUNDS = 7


async def single_runs(orchestrator, count):
    for _ in range(count):
        assert (await orchestrator.run_agent(AGENT, GOAL)).ok


async def one_graph(orchestrator, count):
    tasks = [{"title": f"Task {number}", "assignee": "writer"} for number in range(count)]
    assert (await orchestrator.run_tasks([AGENT], tasks)).ok


async def seconds(work, count, **options):
    """Elapsed and CPU seconds a call, against a model that answers at once."""
    async with Orchestrator(model=ScriptedModel(lambda _: ANSWER), **options) as orchestrator:
        wall, cpu = time.perf_counter(), time.process_time()
        await work(orchestrator, count)
        return (time.perf_counter() - wall) / count, (time.process_time() - cpu) / count


async def overhead(store, name, work):
    rounds = [(await seconds(work, 500), await seconds(work, 500, store=store)) for _ in range(ROUNDS)]
    wall, cpu = (median(recorded[part] - bare[part] for bare, recorded in rounds) for part in (0, 1))
    print(f"recording adds to {name}: {wall * 1000:.2f} ms elapsed, {cpu * 1000:.2f} ms of CPU")


def children_cpu():
    times = os.times()
    return times.children_user + times.children_system


def time_command(home, *arguments, times=5):
    spans = []
    for _ in range(times):
        began, cpu = time.perf_counter(), children_cpu()
        command = [sys.executable, "-m", "pointsman", *arguments]
        subprocess.run(command, env=os.environ | {"POINTSMAN_HOME": str(home)}, capture_output=True, check=True)
        spans.append((time.perf_counter() - began, children_cpu() - cpu))
    wall, cpu = map(min, zip(*spans, strict=True))
    print(f"pointsman {' '.join(arguments)}: {wall:.2f} s elapsed, {cpu:.2f} s of CPU")


async def main(runs):
    with tempfile.TemporaryDirectory() as folder:
        with Store(Path(folder, "overhead")) as store:
            await overhead(store, "a call in a graph", one_graph)
            await overhead(store, "a run of one call", single_runs)
        home = Path(folder, "large")
        with Store(home) as store:
            await seconds(single_runs, runs, store=store)
        print(f"{runs:,} runs take {sum(file.stat().st_size for file in home.glob('runs/*')) / 1e6:.0f} MB")
        time_command(home, "runs")
        time_command(home, "runs", "--limit", "0")
        time_command(home, "show", "last")
        with Store(home) as store:
            await seconds(one_graph, 1000, store=store)
        print("with a last run of 1,000 tasks:")
        time_command(home, "report", "last", "--out", "-")
        time_command(home, "prune", "--keep", str(runs - 100), times=1)
        time_command(home, "prune", "--keep", "0", times=1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10_000)
    asyncio.run(main(parser.parse_args().runs))
