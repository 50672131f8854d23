"""Times each feature on a usual input and on one ten times as large, through the library and through the command."""

import argparse
import asyncio
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import loopback

from pointsman import Agent, Orchestrator
from pointsman.testing import ScriptedModel, tool_call

TEAM = [{"name": "researcher", "description": "Finds facts."}, {"name": "writer", "description": "Writes reports."}]
STAGED = "First research the three rival products, then write a positioning report."


def tasks(count, *, chained=False):
    return [
        {
            "title": f"Write part {n}",
            "role": f"role{n % 1000}",
            "depends_on": [f"Write part {n - 1}"] if chained and n else [],
        }
        for n in range(count)
    ]


def rules(count):
    return [{"match": {"task_role": f"role{n}", "leaf": True}, "route": {"model": f"m{n}"}} for n in range(count)]


class Bench:
    def __init__(self, url, folder):
        self.url, self.folder = url, folder

    def config(self, **more):
        endpoints = {"loop": {"base_url": f"{self.url}/0/v1"}}
        return {
            "defaults": {"model": "loop:gpt-4o-mini", "context_window": 10**9},
            "endpoints": endpoints,
            "agents": TEAM,
            **more,
        }

    def library(self, start, expected="ok"):
        """The CPU seconds of one run. `start` takes an orchestrator."""

        async def timed():
            async with Orchestrator(self.config(), max_tokens=10**12) as orchestrator:
                await orchestrator.run_team(TEAM, "Warm up.")
                began = time.process_time()
                result = await start(orchestrator)
                assert result.status == expected, result.error
                return time.process_time() - began

        return asyncio.run(timed())

    def command(self, *arguments, graph=None, status=0, **config):
        """The CPU seconds of one command, start-up included."""
        (self.folder / "c.json").write_text(json.dumps(self.config(**config)))
        (self.folder / "tasks.json").write_text(json.dumps(graph))
        before = os.times()
        done = subprocess.run(
            [sys.executable, "-m", "pointsman", *arguments],
            cwd=self.folder,
            env=os.environ | {"POINTSMAN_HOME": str(self.folder / "home")},
            capture_output=True,
        )
        assert done.returncode == status, done.stderr[-2000:]
        after = os.times()
        return after.children_user + after.children_system - before.children_user - before.children_system

    def run_graph(self, count, *more, status=0, **shape):
        return self.command(
            "run", "--tasks", "tasks.json", "--config", "c.json", *more, graph=tasks(count, **shape), status=status
        )

    def resume(self, count):
        self.run_graph(count, "--max-tokens", str(84 * (count - 10)), status=1)
        return self.command("resume", "last", "--max-tokens", str(1000 * count))

    def after_run(self, count, *arguments):
        self.run_graph(count)
        return self.command(*arguments)

    def tool_loop(self, turns, characters):
        def look(page: int) -> str:
            """Looks."""
            return "line of output\n" * (characters // 15)

        model = ScriptedModel([*(tool_call("look", page=page) for page in range(turns)), "Done."])
        agent = Agent(name="a", model=model, tools=[look], max_turns=turns + 1)
        return self.library(lambda orchestrator: orchestrator.run_agent(agent, "Look."))

    def history(self, count):
        said = [{"role": ("user", "assistant")[n % 2], "content": "Some words. " * 40} for n in range(count)]
        return self.library(lambda orchestrator: orchestrator.run_team(TEAM, "And then?", history=said))

    def cases(self):
        with_rules = ("--config", "c.json")
        return {
            "library: tasks side by side": (1000, lambda n: self.library(lambda o: o.run_tasks(TEAM, tasks(n)))),
            "library: tasks in a chain": (
                1000,
                lambda n: self.library(lambda o: o.run_tasks(TEAM, tasks(n, chained=True))),
            ),
            "library: rules, on 1,000 tasks": (
                100,
                lambda n: self.library(lambda o: o.run_tasks(TEAM, tasks(1000), model_routing=rules(n))),
            ),
            "library: messages of history": (1000, self.history),
            "library: turns with a tool": (20, lambda n: self.tool_loop(n, 2000)),
            "library: characters from a tool": (5_000_000, lambda n: self.tool_loop(1, n)),
            "library: characters of goal": (
                500_000,
                lambda n: self.library(lambda o: o.run_team(TEAM, "Sum up: " + "words " * (n // 6), mode="single")),
            ),
            "run --tasks: side by side": (1000, self.run_graph),
            "run --tasks: in a chain": (1000, lambda n: self.run_graph(n, chained=True)),
            "explain --tasks": (
                1000,
                lambda n: self.command("explain", "--tasks", "tasks.json", *with_rules, graph=tasks(n)),
            ),
            "explain: rules": (100, lambda n: self.command("explain", STAGED, *with_rules, model_routing=rules(n))),
            "check: rules": (100, lambda n: self.command("check", *with_rules, model_routing=rules(n))),
            "resume: tasks, nearly all done": (1000, self.resume),
            "show: tasks": (1000, lambda n: self.after_run(n, "show", "last")),
            "report: tasks": (1000, lambda n: self.after_run(n, "report", "last")),
            "whatif: tasks": (1000, lambda n: self.after_run(n, "whatif", "last", *with_rules)),
        }

    def critical_path(self):
        """A chain of ten short tasks beside one long one, then a join: 2.2 s if nothing waits needlessly."""
        graph = [task | {"description": "WAIT=200"} for task in tasks(10, chained=True)]
        graph.append({"title": "Join", "description": "WAIT=200", "depends_on": ["Long", graph[-1]["title"]]})
        graph.append({"title": "Long", "description": "WAIT=2000"})
        seconds = []

        async def timed(orchestrator):
            began = time.perf_counter()
            result = await orchestrator.run_tasks(TEAM, graph)
            seconds.append(time.perf_counter() - began)
            return result

        self.library(timed)
        return seconds[0] / 2.2


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="run only the cases whose name has this in it")
    only = parser.parse_args(arguments).only
    with loopback.running() as url, tempfile.TemporaryDirectory() as folder:
        bench = Bench(url, Path(folder))
        print("| | Size | CPU | At ten times the size | Ratio |\n|---|---|---|---|---|")
        for name, (size, case) in bench.cases().items():
            if only in name:
                small, large = sorted(case(size) for _ in range(3))[1], case(10 * size)
                print(f"| {name} | {size:,} | {small:.3f} s | {large:.3f} s | {large / small:.1f} |", flush=True)
        print(f"\nAn uneven graph took {bench.critical_path():.3f} times its critical path.")


if __name__ == "__main__":
    main()
