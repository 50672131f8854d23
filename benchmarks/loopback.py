"""A model server that costs as little as it can, so that the client is what gets measured.

It speaks OpenAI chat. The base URL is http://127.0.0.1:PORT/MODE/v1, where MODE is the reply's delay in milliseconds,
or "down" for a 503. "WAIT=250" in a request replaces the delay. GET /counts gives the requests since it was last asked.
"""

import asyncio
import json
import re
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager

WORDS = ["token "] * 63 + ["end"]
HEAD = {"id": "chatcmpl-0", "created": 1_800_000_000, "model": "gpt-4o-mini"}
USAGE = {"prompt_tokens": 20, "completion_tokens": 64, "total_tokens": 84}


def _chunk(delta, finish=None):
    choices = [] if delta is None else [{"index": 0, "delta": delta, "finish_reason": finish}]
    body = HEAD | {"object": "chat.completion.chunk", "choices": choices} | ({} if choices else {"usage": USAGE})
    return f"data: {json.dumps(body)}\n\n"


TEXT = [_chunk({"role": "assistant", "content": word}) for word in WORDS]
STREAMED = "".join([*TEXT, _chunk({}, "stop"), _chunk(None), "data: [DONE]\n\n"]).encode()
CHOICE = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "".join(WORDS)}}
WHOLE = json.dumps(HEAD | {"object": "chat.completion", "choices": [CHOICE], "usage": USAGE}).encode()


async def serve():
    from aiohttp import web

    counts = Counter()

    async def handle(request):
        mode = request.path.split("/")[1]
        if mode == "counts":
            reply = web.json_response(counts)
            counts.clear()
            return reply
        body = await request.content.read()
        counts["down" if mode == "down" else "ok"] += 1
        if mode == "down":
            return web.json_response({"error": {"message": "Down.", "type": "server_error"}}, status=503)
        asked = re.search(rb"WAIT=(\d+)", body)
        if delay := int(asked[1] if asked else mode):
            await asyncio.sleep(delay / 1000)
        if re.search(rb'"stream": ?true', body):
            return web.Response(body=STREAMED, content_type="text/event-stream")
        return web.Response(body=WHOLE, content_type="application/json")

    runner = web.ServerRunner(web.Server(handle, access_log=None))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=4096).start()
    print(f"http://127.0.0.1:{runner.addresses[0][1]}", flush=True)
    await asyncio.to_thread(sys.stdin.read)


@contextmanager
def running():
    """The address of a server in a process of its own, which ends when its stdin closes."""
    with subprocess.Popen(
        [sys.executable, __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as server:
        yield server.stdout.readline().strip()


if __name__ == "__main__":
    asyncio.run(serve())
