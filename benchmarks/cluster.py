"""Runs on Temporal: throughput by the number of workers, the engine's cost for a call, and the size of histories.

    python benchmarks/cluster.py [throughput] [cost] [graph] [conversation]

It starts Temporal's development server (`temporal` on PATH), real worker processes and a loopback model server.
CPU times are read from /proc, so `cost` and `graph` need Linux.
"""

import argparse
import asyncio
import os
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from uuid import uuid4

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.servers import Call, ModelServer, Say
from support.temporal import dev_server, histories, payloads, wait_until_serving, worker_process
from temporalio.client import Client

from pointsman import Orchestrator

CONFIG = """
[defaults]
model = "office:big"
max_concurrency = {places}
max_output_tokens = 500
max_turns = 10000
[endpoints.office]
base_url = "{url}/v1"
[[agents]]
name = "writer"
tools = ["file_read"]
"""


def graph(count, *, chained=False):
    """Chained, each task after the first hundred builds on an earlier one."""
    return [
        {"id": f"t{n}", "title": f"Job {n}.", "depends_on": [f"t{n - 100}"] if chained and n >= 100 else []}
        for n in range(count)
    ]


def talks_for(turns):
    return lambda seen: (
        Call("file_read", {"path": "notes.txt", "limit": len(seen.messages)})
        if len(seen.messages) < 2 * turns - 1
        else "Done."
    )


def cpu_seconds(processes):
    ticks = (Path(f"/proc/{each.pid}/stat").read_text().rpartition(")")[2].split()[11:13] for each in processes)
    return sum(int(each) for pair in ticks for each in pair) / os.sysconf("SC_CLK_TCK")


@contextmanager
def deployment(temporal, model, count, places):
    """An orchestrator, and the workers that serve it."""
    os.environ["TEMPORAL_TASK_QUEUE"] = uuid4().hex
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (folder / "notes.txt").write_text("A line of notes. " * 10)
        (config := folder / "pointsman.toml").write_text(CONFIG.format(places=places, url=model.url))
        workers = [stack.enter_context(worker_process(config, temporal.address)) for _ in range(count)]
        wait_until_serving(*workers)
        yield stack.enter_context(Orchestrator.from_file(config, temporal=temporal.address, workspace=folder)), workers


def timed(orchestrator, tasks, **options):
    began = time.perf_counter()
    result = orchestrator.run_tasks_sync(orchestrator.agents, tasks, **options)
    assert result.ok, result.error
    return result, time.perf_counter() - began


def throughput(temporal, model):
    model.script, first = Say("Done.", delay=2), None
    print("96 tasks of one 2 s call, under a budget; each worker holds 4")
    for count in (1, 2, 4):
        with deployment(temporal, model, count, 4) as (orchestrator, _):
            timed(orchestrator, graph(4 * count))
            seconds = timed(orchestrator, graph(96), max_tokens=10**7)[1]
        first = first or seconds
        print(f"  {count} workers: {seconds:.1f} s, {96 / seconds:.2f} calls a second, {first / seconds:.2f} times")


def cost(temporal, model):
    print("Milliseconds for a call to a model that answers at once, one at a time")
    chain = [task | {"depends_on": [f"t{n - 1}"] if n else []} for n, task in enumerate(graph(100))]
    with deployment(temporal, model, 1, 8) as (orchestrator, workers):
        for name, tasks, script in (
            ("a task of one call", chain, "Done."),
            ("a turn with a tool", graph(1), talks_for(100)),
        ):
            model.script = script
            for where in (False, temporal.address):
                timed(orchestrator, graph(1), temporal=where)
            local = timed(orchestrator, tasks, temporal=False)[1]
            for cap in (None, 10**9):
                before = cpu_seconds(workers), cpu_seconds([temporal])
                seconds = timed(orchestrator, tasks, max_tokens=cap)[1]
                print(
                    f"  {name}{', under a budget' if cap else ''}: {seconds * 10:.0f} elapsed "
                    f"({local * 10:.0f} locally), "
                    f"{(cpu_seconds(workers) - before[0]) * 10:.0f} of a worker's CPU, "
                    f"{(cpu_seconds([temporal]) - before[1]) * 10:.0f} of the server's"
                )


def large_graph(temporal, model):
    model.script = "A result of some length. " * 40
    with deployment(temporal, model, 2, 32) as (orchestrator, workers):
        before = cpu_seconds(workers), cpu_seconds([temporal])
        result, seconds = timed(orchestrator, graph(10_000, chained=True))
        used = cpu_seconds(workers) - before[0], cpu_seconds([temporal]) - before[1]
    print(f"10,000 tasks with 1 kB outputs on 2 workers: {seconds:.0f} s, {len(model.requests):,} model calls")
    print(f"  CPU for a task: {used[0] / 10:.0f} ms on workers, {used[1] / 10:.0f} ms on the server")
    asyncio.run(sizes(temporal, result.run_id))


def conversation(temporal, model):
    def script(seen):
        model.requests.clear()  # Each holds the whole conversation so far.
        return talks_for(1_200)(seen)

    model.script = script
    with deployment(temporal, model, 1, 8) as (orchestrator, _):
        result, seconds = timed(orchestrator, graph(1), max_tokens=10**10)
    print(f"One conversation of {len(result.calls):,} turns under a budget: {seconds:.0f} s")
    asyncio.run(sizes(temporal, result.run_id))


async def sizes(temporal, run_id):
    rows = {}
    async for history in histories(await Client.connect(temporal.address), run_id):
        events = history.events
        kind = events[0].workflow_execution_started_event_attributes.workflow_type.name
        signals = sum(event.HasField("workflow_execution_signaled_event_attributes") for event in events)
        largest = max(len(payload) for event in events for payload in payloads(event))
        rows.setdefault(kind, []).append((len(events), signals, sum(event.ByteSize() for event in events), largest))
    for kind, found in sorted(rows.items()):
        events, signals, size, payload = map(max, zip(*found, strict=True))
        print(
            f"  {kind}: {len(found):,} histories, {sum(row[2] for row in found) / 1e6:.1f} MB in all; at most "
            f"{events:,} events, {signals:,} signals, {size / 1e6:.2f} MB, and {payload / 1e3:.0f} kB in a payload"
        )


PARTS = {"throughput": throughput, "cost": cost, "graph": large_graph, "conversation": conversation}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}; by default, all")
    names = parser.parse_args().parts or PARTS
    if not set(names) <= set(PARTS):
        parser.error(f"the parts are {', '.join(PARTS)}")
    sys.stdout.reconfigure(line_buffering=True)
    for name in names:
        with dev_server() as temporal_server, ModelServer() as model_server:
            PARTS[name](temporal_server, model_server)
