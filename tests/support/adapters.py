"""Calls an adapter the way the call path does."""

import json
from contextlib import asynccontextmanager

import pytest
from support.exchanges import Raw

from pointsman.core.endpoints import Target
from pointsman.core.messages import Message, ToolSpec
from pointsman.providers.adapter import ProviderFailure, Request
from pointsman.providers.registry import open_adapter

# Each protocol: a provider, a model that has every feature, and the endpoint's fields.
ROUTES = {
    "chat": ("openai", "gpt-4o", {}),
    "responses": ("openai", "gpt-4o", {"api": "responses"}),
    "anthropic": ("anthropic", "claude-sonnet-4-5", {}),
    "gemini": ("gemini", "gemini-3-flash-preview", {}),
    "bedrock": ("bedrock", "us.anthropic.claude-sonnet-4-5-20250929-v1:0", {}),
}
LOOKUP = ToolSpec("lookup", "Looks a word up.", {"type": "object", "properties": {"word": {"type": "string"}}})


class Ear:
    def __init__(self):
        self.deltas = []
        self.withdrawn = []
        self.characters = self.activities = 0

    def on_usage(self, usage):
        self.early_usage = usage

    def on_activity(self, characters=0):
        self.activities += 1
        self.characters += characters

    def on_text_withdrawn(self):
        self.withdrawn, self.deltas = self.deltas, []

    def on_text(self, delta):
        self.deltas.append(delta)


class Caller:
    def __init__(self, adapter, endpoint, model):
        self.adapter, self.endpoint, self.model = adapter, endpoint, model

    async def ask(self, messages="Hello?", *, system="", model=None, settings=None, ear=None, **fields):
        target = Target(self.endpoint, model or self.model, settings or {})
        messages = [Message("user", messages)] if isinstance(messages, str) else messages
        await self.adapter.prepare(target.model)
        return await self.adapter.complete(Request(target, system, messages, **fields), ear or Ear())

    async def failure(self, *args, **fields):
        with pytest.raises(ProviderFailure) as caught:
            await self.ask(*args, **fields)
        return caught.value


@asynccontextmanager
async def calling(endpoint, model="small"):
    adapter = open_adapter(endpoint)
    try:
        yield Caller(adapter, endpoint, model)
    finally:
        await adapter.aclose()


def speaking(server, protocol, **fields):
    provider, model, own = ROUTES[protocol]
    return calling(server.endpoint(provider, protocol, **{**own, **fields}), model)


def data(*events):
    return "".join(f"data: {json.dumps(event)}\n\n" for event in events).encode()


def delta(reason=None, **fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": reason}]}


async def read(server, *chunks, protocol="chat"):
    server.script = Raw(chunks)
    async with speaking(server, protocol) as caller:
        return await caller.ask()
