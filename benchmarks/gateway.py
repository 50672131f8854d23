"""Measures `pointsman serve` against a model on loopback, with recording on. Linux only.

    python benchmarks/gateway.py cpu      CPU a request, beside a bare aiohttp relay
    python benchmarks/gateway.py memory   memory over 50,000 requests, 8 at a time
    python benchmarks/gateway.py streams  1,000 streams open at once
    python benchmarks/gateway.py start    the time until it answers

`cpu --peer URL PID MODEL` also measures another gateway, which must already relay to port 18471.
"""

import argparse
import asyncio
import json
import os
import random
import resource
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import aiohttp
from aiohttp import web

KEY, MODEL, CHUNKS = "benchmark-key", "gpt-4o-mini", 64
HEADERS = {"authorization": f"Bearer {KEY}", "content-type": "application/json", "anthropic-version": "2023-06-01"}


def chunk(choices, **more):
    event = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": MODEL, "choices": choices}
    return f"data: {json.dumps(event | more)}\n\n".encode()


WORD = chunk([{"index": 0, "delta": {"role": "assistant", "content": "word "}, "finish_reason": None}])
END = chunk([{"index": 0, "delta": {}, "finish_reason": "stop"}])
END += chunk([], usage={"prompt_tokens": 900, "completion_tokens": CHUNKS, "total_tokens": 964}) + b"data: [DONE]\n\n"


async def model(request):
    """Sends its chunks at once, or one by one if the prompt names a gap."""
    body = await request.read()
    gap = float(body.partition(b"GAP=")[2].partition(b" ")[0] or 0)
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)
    for _ in range(CHUNKS if gap else 0):
        await response.write(WORD)
        await asyncio.sleep(gap)
    await response.write_eof(END if gap else WORD * CHUNKS + END)
    return response


async def serve_role(port, upstream):
    """The model, or with an `upstream` the least that any relay must do."""
    async with aiohttp.ClientSession() as http:

        async def relay(request):
            async with http.post(upstream + request.path, data=await request.read()) as answer:
                response = web.StreamResponse(headers={"content-type": answer.content_type})
                await response.prepare(request)
                async for piece in answer.content.iter_any():
                    await response.write(piece)
            return response

        runner = web.ServerRunner(web.Server(relay if upstream else model, access_log=None))
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", port, backlog=4096).start()
        await asyncio.Event().wait()


def request_body(*, large=False, gap=0.0, name=MODEL):
    """A large one is a coding agent's: 200 KB, with 20 tools."""
    generator = random.Random(1)

    def code(size):
        words = ["def", "return", "self", "value", "import", "path", '"name"', "\n    ", "(", ")"]
        return " ".join(generator.choices(words, k=size // 4))[:size]

    body = {"model": name, "stream": True, "stream_options": {"include_usage": True}, "max_tokens": 1024}
    body["messages"] = [{"role": "user", "content": f"GAP={gap} What is the answer?"}]
    if large:
        schema = {"type": "object", "properties": {"path": {"type": "string", "description": code(400)}}}
        functions = ({"name": f"tool_{n}", "description": code(1200), "parameters": schema} for n in range(20))
        body["tools"] = [{"type": "function", "function": function} for function in functions]
        for number in range(48):
            call = {"id": f"call_{number}", "type": "function", "function": {"name": "tool_1", "arguments": "{}"}}
            body["messages"].append({"role": "assistant", "content": "Reading.", "tool_calls": [call]})
            body["messages"].append({"role": "tool", "tool_call_id": call["id"], "content": code(3000)})
    return json.dumps(body).encode()


async def send(url, body, count, at_once=1, path="/v1/chat/completions"):
    numbers = iter(range(count))

    async def client(http):
        for number in numbers:
            data = body.replace(b"What", b"%d" % number, 1)
            async with http.post(url + path, data=data, headers=HEADERS) as response:
                text = await response.read()
                assert text.count(b"word ") == CHUNKS, text[:300]

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http:
        await asyncio.gather(*(client(http) for _ in range(at_once)))
    await asyncio.sleep(0.2)  # The record is written after the reply.


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def started(port, *words, env=None):
    """The address and process id of a server, once it accepts connections."""
    process = subprocess.Popen([sys.executable, *map(str, words)], env=env, stderr=subprocess.DEVNULL)
    try:
        while True:
            assert process.poll() is None, f"{words} ended"
            with socket.socket() as probe:
                if not probe.connect_ex(("127.0.0.1", port)):
                    break
            time.sleep(0.005)
        yield f"http://127.0.0.1:{port}", process.pid
    finally:
        process.terminate()
        process.wait()


@contextmanager
def gateway(upstream):
    with tempfile.TemporaryDirectory() as home:
        port, config = free_port(), Path(home, "pointsman.toml")
        config.write_text(f'[[model_routing.rules]]\nmatch = {{ model = "m" }}\nroute = {{ model = "{MODEL}" }}\n')
        env = {"POINTSMAN_HOME": home, "POINTSMAN_GATEWAY_KEY": KEY, "OPENAI_API_KEY": "none"}
        env = os.environ | env | {"OPENAI_BASE_URL": f"{upstream}/v1"}
        with started(port, "-m", "pointsman", "serve", "--port", port, "--config", config, env=env) as running:
            yield running


def cpu_seconds(pid):
    return time.clock_gettime((~pid << 3) | 2)


def megabytes(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * resource.getpagesize() / 2**20


def cpu(upstream, peer):
    cases = [("Small", {}, 200), ("200 KB", {"large": True}, 80), ("Chunks 1 ms apart", {"gap": 0.001}, 8)]
    with ExitStack() as stack:
        port = free_port()
        bare = stack.enter_context(started(port, __file__, "role", "--port", port, "--upstream", upstream))
        servers = {"bare relay": (*bare, "m"), "Pointsman": (*stack.enter_context(gateway(upstream)), "m")}
        servers |= {"peer": (peer[0], int(peer[1]), peer[2])} if peer else {}
        for case, options, count in cases:
            times = {name: [] for name in servers}
            for _ in range(4):
                for name, (url, pid, asked) in servers.items():
                    before = cpu_seconds(pid)
                    asyncio.run(send(url, request_body(name=asked, **options), count))
                    times[name].append((cpu_seconds(pid) - before) * 1000 / count)
            print(f"{case}: " + ", ".join(f"{name} {statistics.median(ms[1:]):.2f} ms" for name, ms in times.items()))


def memory(upstream, _):
    with gateway(upstream) as (url, pid):
        for done in range(10_000, 50_001, 10_000):
            asyncio.run(send(url, request_body(large=True), 500, at_once=8))
            asyncio.run(send(url, request_body(), 9_500, at_once=8))
            print(f"{done:,} requests: {megabytes(pid):.1f} MB")


def streams(upstream, _):
    async def watch(url, pid):
        sending, most = asyncio.create_task(send(url, request_body(gap=0.2), 1000, at_once=1000)), (0, 0.0)
        while not (await asyncio.wait([sending], timeout=0.5))[0]:
            most = max(most, (len(os.listdir(f"/proc/{pid}/fd")), megabytes(pid)))
        await sending
        print(f"All 1,000 streams came whole, with {most[0]:,} files open and {most[1]:.0f} MB")

    with gateway(upstream) as (url, pid):
        asyncio.run(watch(url, pid))


def start(upstream, _):
    async def health(url):
        async with aiohttp.ClientSession() as http, http.get(f"{url}/health") as response:
            response.raise_for_status()

    times = []
    for _ in range(5):
        began = time.perf_counter()
        with gateway(upstream) as (url, pid):
            asyncio.run(health(url))
            times.append((time.perf_counter() - began, cpu_seconds(pid)))
    print("Ready in {:.2f} s, with {:.2f} s of CPU".format(*map(statistics.median, zip(*times, strict=True))))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("measure", choices=["cpu", "memory", "streams", "start", "role"])
    parser.add_argument("--peer", nargs=3, metavar=("URL", "PID", "MODEL"))
    parser.add_argument("--port", type=int, default=18471, help="the model's port")
    parser.add_argument("--upstream", help=argparse.SUPPRESS)
    given = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    if given.measure == "role":
        asyncio.run(serve_role(given.port, given.upstream))
    with started(given.port, __file__, "role", "--port", given.port) as (address, _):
        globals()[given.measure](address, given.peer)
