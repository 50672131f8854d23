"""A scripted model server on loopback. It runs in a thread, so sync tests, async tests and subprocesses can use it.

    with ModelServer(["Hello.", Call("grep", {"pattern": "x"}), Fail(429, headers={"retry-after": "2"})]) as server:
        config = f'provider = "openai"\\nbase_url = "{server.url}/v1"'   # other providers: server.url alone
        endpoint = server.endpoint("anthropic")                         # or an Endpoint, ready made
        ...
        assert server.requests[0].user == "Hi" and server.billed_tokens < 100

The path picks the protocol: OpenAI chat and Responses, Anthropic, Gemini or Bedrock, streamed if the request asks.

The script is one reply for every request, a list of replies in order (the last one repeats), or a function, sync or
async, from a `Seen` to a reply. It runs on the server's own loop, so it must not block. Set `server.script` to change
it. A reply is text, a dictionary (sent as JSON text), a `Call` or a tuple of them, or one of these, which
support/exchanges.py describes:

    Say("text", calls=[...], finish="cut-off", delay=0.1, usage=False, fault="cut")
    Fail(400, "prompt is too long"), Fail(429, {"error": {"code": "insufficient_quota"}}), Fail(200)
    Silence(), Hangup(), Raw([b"data: ..."])

A token is four characters, rounded up. A reply longer than the request's output cap is cut off there. `requests`
holds a `Seen` for each request; `input_tokens`, `output_tokens` and `billed_tokens` add up their bills. `in_flight`,
`peak` and `connections` count the requests open now, the most at once, and the sockets used. An exception in the
script is a 500, and is raised again when the block ends. `closed_url()` is an address that refuses connections.
"""

import asyncio
import inspect
import json
import re
import socket
import threading
from dataclasses import replace
from functools import cache
from itertools import count

from aiohttp import web
from support.exchanges import SIGNATURE, Answer, Call, Fail, Hangup, Raw, Say, Seen, Silence, Turn
from support.protocols import PROTOCOLS

from pointsman.core.endpoints import Endpoint

__all__ = ["SIGNATURE", "Call", "Fail", "Hangup", "ModelServer", "Raw", "Say", "Seen", "Silence", "Turn", "closed_url"]

FILE_TOKENS = 85


def tokens(text):
    return -(-len(text) // 4)


@cache
def _unlistening_socket():
    """Held for the life of the process, so that nothing else can take its port."""
    held = socket.socket()
    held.bind(("127.0.0.1", 0))
    return held


def closed_url():
    return f"http://127.0.0.1:{_unlistening_socket().getsockname()[1]}"


class ModelServer:
    def __init__(self, script="Done."):
        self.script = script
        self.requests = []
        self.pages = {}  # path: the JSON that it serves, beside the protocols
        self.in_flight = self.peak = 0
        self._peers = set()
        self._errors = []
        self._call_numbers = count(1)

    @property
    def script(self):
        return self._script

    @script.setter
    def script(self, script):
        self._script, self._position = script, count()

    @property
    def connections(self):
        return len(self._peers)

    @property
    def input_tokens(self):
        return sum(seen.input_tokens for seen in self.requests)

    @property
    def output_tokens(self):
        return sum(seen.output_tokens for seen in self.requests)

    @property
    def billed_tokens(self):
        return self.input_tokens + self.output_tokens

    def endpoint(self, provider="openai", name="test", **fields):
        bare = provider in ("anthropic", "gemini", "bedrock", "azure")
        return Endpoint(name, provider, **{"base_url": self.url if bare else f"{self.url}/v1", **fields})

    def __enter__(self):
        listener = socket.create_server(("127.0.0.1", 0), backlog=2048)
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        ready = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve(listener, ready)), daemon=True)
        self._thread.start()
        assert ready.wait(30), "the model server did not start"
        return self

    def __exit__(self, kind, *_):
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join(30)
        if self._errors:
            raise self._errors[0]

    async def _serve(self, listener, ready):
        self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
        server = web.Server(self._handle, access_log=None, handler_cancellation=True)
        runner = web.ServerRunner(server, shutdown_timeout=0.01)
        await runner.setup()
        await web.SockSite(runner, listener, backlog=2048).start()
        ready.set()
        await self._stop.wait()
        await runner.cleanup()

    async def _handle(self, request):
        protocol = next((each for each in PROTOCOLS if re.search(each.path, request.path)), None)
        if request.path in self.pages:
            return web.json_response(self.pages[request.path])
        if protocol is None:
            return web.json_response({"error": {"message": f"no such path: {request.path}"}}, status=404)
        body = json.loads(await request.content.read())
        headers = {name.lower(): value for name, value in request.headers.items()}
        seen = Seen(protocol.name, request.raw_path, headers, body, body.get("model"), stream=bool(body.get("stream")))
        self._peers.add(request.transport and request.transport.get_extra_info("peername"))
        self.in_flight += 1
        self.peak = max(self.peak, self.in_flight)
        try:
            protocol.read(seen, body)
            self.requests.append(seen)
            return await self._respond(request, protocol, seen, await self._next_reply(seen))
        except asyncio.CancelledError:
            seen.abandoned = True
            raise
        except ConnectionError:
            seen.abandoned = True
            return web.Response()
        except Exception as error:
            self._errors.append(error)
            return web.json_response({"error": {"message": f"the script failed: {error!r}"}}, status=500)
        finally:
            self.in_flight -= 1

    async def _next_reply(self, seen):
        reply = self.script
        if isinstance(reply, list):
            reply = reply[min(next(self._position), len(reply) - 1)]
        if callable(reply):
            reply = reply(seen)
        if inspect.isawaitable(reply):
            reply = await reply
        if isinstance(reply, (str, dict)):
            return Say(reply if isinstance(reply, str) else json.dumps(reply))
        if isinstance(reply, (Call, tuple, list)):
            return Say(calls=[reply] if isinstance(reply, Call) else list(reply))
        return reply

    async def _respond(self, request, protocol, seen, reply):
        if isinstance(reply, Silence):
            await asyncio.Event().wait()
        if isinstance(reply, Hangup):
            request.transport.close()
            return web.Response()
        if isinstance(reply, Raw):
            return await _write(request, reply.content_type, reply.chunks, gap=0.001)
        answer = self._bill(seen, reply) if isinstance(reply, Say) else None
        if reply.delay:
            await asyncio.sleep(reply.delay)
        if answer:
            return await _say(request, protocol, seen, reply, answer)
        worded = isinstance(reply.body, str)
        if reply.status == 200 and seen.stream:
            event = protocol.error_event(reply.body) if worded else reply.body
            return await _write(request, protocol.content_type, [protocol.frame(event)])
        body = protocol.error(reply.status, reply.body) if worded else reply.body
        return web.json_response(body, status=reply.status, headers=reply.headers)

    def _bill(self, seen, say):
        room = float("inf") if seen.max_output_tokens is None else seen.max_output_tokens * 4
        texts = []
        for text in (say.reasoning, say.text, *(call.text for call in say.calls)):
            texts.append(text[: int(min(max(room, 0), len(text)))])
            room -= len(text)
        calls = [
            replace(call, arguments=text, id=f"call_{next(self._call_numbers)}" if call.id is None else call.id)
            for call, text in zip(say.calls, texts[2:], strict=True)
            if text or room >= 0
        ]
        # A schema that the prompt spells out is not billed again.
        schema = seen.schema if "schema" not in seen.system else None
        extras = "".join(json.dumps(each, separators=(",", ":")) for each in (seen.tools, schema) if each)
        computed = tokens(seen.text + extras) + FILE_TOKENS * sum(len(turn.files) for turn in seen.messages)
        seen.input_tokens, seen.output_tokens = (
            say.usage if isinstance(say.usage, tuple) else (computed, tokens("".join(texts)))
        )
        finish = "cut-off" if room < 0 else say.finish
        counts = (seen.input_tokens, seen.output_tokens, say.cached, tokens(texts[0]))
        return Answer(texts[1], calls, finish, texts[0], *counts, has_usage=say.usage is not False)


async def _say(request, protocol, seen, say, answer):
    if seen.stream:
        events = list(protocol.events(seen, answer))
        kept = events[: (events.index(None) + 2) // 2] if say.fault else events
        content_type, chunks = protocol.content_type, [protocol.frame(event) for event in kept if event is not None]
        if say.fault in ("broken", "error"):
            overloaded = protocol.frame(protocol.error_event("The model is overloaded."))
            chunks.append(protocol.broken if say.fault == "broken" else overloaded)
    else:
        whole = (
            protocol.error(200, "The model is overloaded.") if say.fault == "error" else protocol.whole(seen, answer)
        )
        data = json.dumps(whole).encode()
        content_type, chunks = "application/json", [data if say.fault in (None, "error") else data[: len(data) // 2]]
    if say.fault and seen.stream and not isinstance(say.usage, tuple):
        seen.output_tokens //= 2
    return await _write(request, content_type, chunks, say.gap, say.fault)


async def _write(request, content_type, chunks, gap=0, fault=None):
    response = web.StreamResponse(headers={"content-type": content_type})
    await response.prepare(request)
    for chunk in chunks if gap else [b"".join(chunks)]:
        await response.write(chunk)
        if gap:
            await asyncio.sleep(gap)
    if fault == "stall":
        await asyncio.Event().wait()
    if fault == "cut":
        await asyncio.sleep(0.02)  # A client drops what it has not yet read when the connection goes.
        request.transport.close()
    return response
