"""A gateway in the test's own event loop, and the official clients to call it with."""

import json
from contextlib import asynccontextmanager

import aiohttp
import anthropic
import openai

from pointsman.config.schema import Config
from pointsman.core.events import CallFinished
from pointsman.gateway.access import Keys
from pointsman.gateway.server import Gateway
from pointsman.records.store import Store

PROTOCOLS = ("chat", "responses", "messages")
PATHS = {"chat": "/v1/chat/completions", "responses": "/v1/responses", "messages": "/v1/messages"}
PRICE = {"input": 1.0, "output": 10.0}


def endpoint(server, protocol="chat", **fields):
    if protocol in ("chat", "responses"):
        return {"base_url": f"{server.url}/v1", "api": protocol, **fields}
    return {"provider": "anthropic" if protocol == "messages" else protocol, "base_url": server.url, **fields}


def rule(model, match=None, **route):
    return {"match": match or {}, "route": {"model": model, **route}}


def request_body(protocol, model="up:m", text="Hello?", **fields):
    turns = [{"role": "user", "content": text}]
    own = {
        "chat": {"messages": turns},
        "responses": {"input": turns},
        "messages": {"messages": turns, "max_tokens": 500},
    }
    return {"model": model, **own[protocol], **fields}


def events_in(text):
    lines = (line[5:].strip() for line in text.splitlines() if line.startswith("data:"))
    return [json.loads(line) for line in lines if line != "[DONE]"]


class Running:
    def __init__(self, url, key, http):
        self.url, self.key, self.http = url, key, http

    def client(self, protocol, **options):
        options = {"api_key": self.key, "max_retries": 0, **options}
        if protocol == "messages":
            return anthropic.AsyncAnthropic(base_url=self.url, **options)
        return openai.AsyncOpenAI(base_url=f"{self.url}/v1", **options)

    def open(self, protocol, body, headers=None):
        data = body if isinstance(body, bytes) else json.dumps(body)
        headers = {"authorization": f"Bearer {self.key}", **(headers or {})}
        return self.http.post(self.url + PATHS.get(protocol, protocol), data=data, headers=headers)

    async def post(self, protocol, body=None, headers=None, **fields):
        """The response, with its whole text as `.said`."""
        async with self.open(protocol, request_body(protocol, **fields) if body is None else body, headers) as response:
            response.said = await response.text()
        return response


@asynccontextmanager
async def gateway(**sections):
    config = Config.read(sections, "the test")
    keys = Keys(config)
    async with Gateway(config, keys) as running, aiohttp.ClientSession() as http:
        yield Running(running.url, keys.made, http)


def recorded_runs():
    """Each run's events, oldest first."""
    with Store() as store:
        return [store.events(run.run_id) for run in reversed(store.runs())]


def recorded_calls():
    return [event.call for events in recorded_runs() for event in events if isinstance(event, CallFinished)]
