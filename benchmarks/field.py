"""Pointsman beside its peers: each in its own environment, against one loopback server, in one run."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import loopback

HERE = Path(__file__).resolve().parent
AIOHTTP = "openai[aiohttp]"
# What each needs, and the transports that it can be given. A peer's figure is the best over its transports.
BOTH, OWN = ("default", "aiohttp"), ("default",)
CONTENDERS = {
    "pointsman": (["-c", str(HERE.parent / "constraints.txt"), str(HERE.parent)], OWN),
    "agno": (["agno", AIOHTTP], BOTH),
    "openai_agents": (["openai-agents", AIOHTTP], BOTH),
    "langgraph": (["langgraph", "langchain", "langchain-openai", AIOHTTP], BOTH),
    "pydantic_ai": (["pydantic-ai-slim[openai]", AIOHTTP], BOTH),
    "litellm": (["litellm"], OWN),
    "crewai": (["crewai"], OWN),
}
OUTAGES = [("pointsman",), ("langgraph",), ("pydantic_ai",), ("litellm",), ("litellm", "tuned")]
ON = (
    "AWS_EC2_METADATA_DISABLED CREWAI_DISABLE_TELEMETRY CREWAI_DISABLE_TRACKING CREWAI_DISABLE_VERSION_CHECK "
    "CREWAI_TESTING DO_NOT_TRACK HF_HUB_OFFLINE LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS LITELLM_LOCAL_AUTOROUTER_PRESETS "
    "LITELLM_LOCAL_BLOG_POSTS LITELLM_LOCAL_MODEL_COST_MAP LITELLM_LOCAL_POLICY_TEMPLATES "
    "OPENAI_AGENTS_DISABLE_TRACING OTEL_SDK_DISABLED PYDANTIC_AI_NO_BANNER"
)
OFF = "AGNO_TELEMETRY ANONYMIZED_TELEMETRY CREWAI_TRACING_ENABLED LANGCHAIN_TRACING_V2 LANGSMITH_TRACING"
QUIET = dict.fromkeys(ON.split(), "true") | dict.fromkeys(OFF.split(), "false") | {"OPENAI_API_KEY": "none"}
COMMANDS = {
    "explain": ["explain", "First research the three rival products, then write a positioning report."],
    "check": ["check"],
    "code route": ["code", "route", "Fix the typo in README.md"],
}


class Field:
    def __init__(self, envs, url, scratch):
        self.envs, self.url, self.scratch = envs, url, scratch
        self.environment = QUIET | {"PATH": os.environ["PATH"], "HOME": scratch}

    def install(self, name):
        python, ready = self.envs / name / "bin/python", self.envs / name / "installed"
        if not python.exists():
            subprocess.run([sys.executable, "-m", "venv", self.envs / name], check=True)
        if name == "pointsman" or not ready.exists():
            subprocess.run([python, "-m", "pip", "install", "-q", *CONTENDERS[name][0]], check=True)
            ready.touch()

    def measure(self, name, job, *variants):
        script, began = HERE / "contenders" / f"{name}_run.py", time.time()
        printed = self._run([self.envs / name / "bin/python", script, self.url, job, *variants])
        figures = json.loads(printed.rpartition("FIGURES ")[2].splitlines()[0])
        return figures | {"seconds": figures.get("answered_at", 0) - began}

    def command(self, *arguments):
        began = time.perf_counter()
        self._run([self.envs / "pointsman/bin/pointsman", *arguments])
        return time.perf_counter() - began

    def _run(self, command):
        done = subprocess.run(command, env=self.environment, cwd=self.scratch, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stderr[-3000:]}")
        return done.stdout


def overhead(field, names, rounds):
    """Every round goes through all the contenders, so that a noisy spell falls on each alike."""
    field.command("init", "--model", "openai:gpt-6.1-sol")
    samples = {}
    for turn in range(3 * rounds):
        for name in names:
            for transport in CONTENDERS[name][1]:
                figures = {"start": field.measure(name, "first", transport, "streamed")["seconds"]}
                if turn < rounds:
                    streamed, whole = (field.measure(name, "load", transport, how) for how in ("streamed", "whole"))
                    figures |= {"streamed": streamed["cpu_ms"], "whole": whole["cpu_ms"]}
                    figures["memory"] = min(streamed["memory_mb"], whole["memory_mb"])
                    if name == "pointsman":
                        figures["memory"] = max(streamed["memory_mb"], whole["memory_mb"])
                for measure, value in figures.items():
                    samples.setdefault((name, measure), {}).setdefault(transport, []).append(value)
        for label, arguments in COMMANDS.items():
            samples.setdefault(("command", label), {}).setdefault("", []).append(field.command(*arguments))
    best = {key: min(map(statistics.median, by_transport.values())) for key, by_transport in samples.items()}
    units = {"start": "{:.2f} s", "streamed": "{:.2f} ms", "whole": "{:.2f} ms", "memory": "{:.0f} MB"}
    print("| | Start to first answer | CPU a run, streamed | CPU a run, not streamed | Peak memory |")
    print("|---|---|---|---|---|")
    for name in names:
        print(f"| {name} | {' | '.join(unit.format(best[name, measure]) for measure, unit in units.items())} |")
    peers = {measure: min(best[name, measure] for name in names[1:]) for measure in units}
    print(f"| pointsman / best peer | {' | '.join(f'{best[names[0], each] / peers[each]:.2f}' for each in units)} |\n")
    for label in COMMANDS:
        seconds = best["command", label]
        print(f"pointsman {label}: {seconds:.3f} s, {seconds / peers['start']:.2f} of the fastest peer's start")


def outage(field, names):
    print("\n| Dead primary, 50 runs, 5 at a time | Wasted calls | Time against a healthy run |\n|---|---|---|")
    for name, *variants in OUTAGES:
        if name in names:
            figures = field.measure(name, "outage", *variants)
            print(f"| {' '.join([name, *variants])} | {figures['wasted']} | {figures['slowdown']:.2f} |", flush=True)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", type=Path, default=HERE / ".envs", help="where the environments are kept")
    parser.add_argument("--peers", default=",".join(list(CONTENDERS)[1:]))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args(arguments)
    names = ["pointsman", *options.peers.split(",")]
    with loopback.running() as url, tempfile.TemporaryDirectory() as scratch:
        field = Field(options.envs.absolute(), url, scratch)
        for name in names:
            field.install(name)
        overhead(field, names, options.rounds)
        outage(field, names)


if __name__ == "__main__":
    main()
