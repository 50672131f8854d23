"""What recording adds to a call, and how long the commands take on a large store.

python benchmarks/store.py [--runs 10000] [--calls 1000000]
"""

import argparse
import asyncio
import os
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import median

from pointsman import Agent, Orchestrator, Store
from pointsman.core import events as ev
from pointsman.core.calls import CallRecord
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


def megabytes(home):
    return sum(file.stat().st_size for file in home.glob("runs/*")) / 1e6


async def chat(home, turns):
    with Store(home) as store:
        async with Orchestrator(model=ScriptedModel(lambda _: ANSWER), store=store) as orchestrator:
            history = []
            for turn in range(turns):
                history = (await orchestrator.run_agent(AGENT, f"{turn}. {GOAL}", history=history)).messages
    print(f"a chat of {turns} turns takes {megabytes(home):.2f} MB")


def sessions(home, calls):
    """Gateway sessions of 100 calls, over 30 days, 200 customers and 3 models, written 50 events at a time."""
    now, cpu, count = time.time(), time.process_time(), calls // 100
    usual = {"outcome": "ok", "input_tokens": 9000, "output_tokens": 300, "cost": 0.01}
    records = [
        CallRecord(f"c#{n}", "direct", "app", None, None, "no rule", "openai", "openai", f"model-{n % 3}", **usual)
        for n in range(100)
    ]
    with Store(home) as store:
        for number in range(count):
            at, labels = now - 30 * 86400 * (1 - number / count), {"customer": f"customer-{number % 200}"}
            started = ev.RunStarted(
                run_id=f"s{number}", kind="gateway", goal="", workspace="/", grants={}, labels=labels
            )
            events = [ev.CallFinished(call=record, at=at + 2 * n) for n, record in enumerate(records)]
            with closing(store.begin(started)) as writer:
                writer.extend(events[:50])
                writer.extend([*events[50:], ev.RunFinished(status="ok")])
    each = (time.process_time() - cpu) / calls * 1000
    print(f"{calls:,} gateway calls take {megabytes(home):.0f} MB, and {each:.3f} ms of CPU each to record")


async def main(runs, calls):
    with tempfile.TemporaryDirectory() as folder:
        with Store(Path(folder, "overhead")) as store:
            await overhead(store, "a call in a graph", one_graph)
            await overhead(store, "a run of one call", single_runs)
        home = Path(folder, "large")
        with Store(home) as store:
            await seconds(single_runs, runs, store=store)
        print(f"{runs:,} runs take {megabytes(home):.0f} MB")
        time_command(home, "runs")
        time_command(home, "runs", "--limit", "0")
        time_command(home, "show", "last")
        with Store(home) as store:
            await seconds(one_graph, 1000, store=store)
        print("with a last run of 1,000 tasks:")
        time_command(home, "report", "last", "--out", "-")
        time_command(home, "prune", "--keep", str(runs - 100), times=1)
        time_command(home, "prune", "--keep", "0", times=1)
        for turns in (50, 500):
            await chat(Path(folder, f"chat-{turns}"), turns)
        sessions(home := Path(folder, "sessions"), calls)
        time_command(home, "spend", times=3)
        time_command(home, "spend", "--since", "7d", "--by", "customer", times=3)
        time_command(home, "spend", "--by", "customer", "--html", folder, times=3)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10_000)
    parser.add_argument("--calls", type=int, default=1_000_000)
    asyncio.run(main(**vars(parser.parse_args())))
