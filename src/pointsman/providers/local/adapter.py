"""Turns a request into a job for the model's process, and its events into a reply."""

import json
import os
from dataclasses import replace
from typing import Any

from pointsman.core.messages import Message, Reply, ToolCall, Usage
from pointsman.providers.adapter import Listener, ProviderFailure, Request
from pointsman.providers.history import without_tool_files
from pointsman.providers.inline_reasoning import AnswerStream
from pointsman.providers.local.engine import Engine, receive
from pointsman.providers.local.plans import with_planning_help
from pointsman.providers.local.prompt import CALL_CLOSE, CALL_OPEN, grammar_of, turns_of
from pointsman.providers.profiles import profile_of
from pointsman.providers.settings import settings_of

DEFAULT_OUTPUT_CAP = 2048

# Other settings are meant for other providers, and reach this one through an agent or a fallback.
_SETTINGS = (
    "temperature",
    "top_p",
    "top_k",
    "min_p",
    "presence_penalty",
    "frequency_penalty",
    "repetition_penalty",
    "enable_thinking",
)


class LocalAdapter:
    """Keeps each model that it is asked for loaded until it is closed."""

    def __init__(self) -> None:
        self._engines: dict[str, Engine] = {}

    async def prepare(self, model: str) -> None:
        await self._engine(model)

    async def complete(self, request: Request, listener: Listener) -> Reply:
        if request.attachments:
            request = replace(request, messages=without_tool_files(request.messages, lambda _: False))
        if request.attachments:
            raise ProviderFailure("unavailable", "a local model cannot read images or PDFs")
        job = _job(with_planning_help(request) if request.planning else request)
        engine = await self._engine(request.target.model)
        parts: list[str] = []
        is_call = False
        opens = profile_of(request.target.model).template_opens_reasoning
        answer = AnswerStream(listener, bare=True, expected=opens)
        with engine.job(job) as events:
            while "finish" not in (event := await receive(events)):
                if not (text := event.get("text")):
                    listener.on_activity()
                    continue
                # The grammar lets only a call start with this character.
                is_call = is_call or (not parts and bool(request.tools) and text.startswith(CALL_OPEN[0]))
                parts.append(text)
                if is_call:
                    listener.on_activity(len(text))
                else:
                    answer.add(text)
        text = "".join(parts)
        if not is_call:
            text = text[answer.finish(text, whole=event["finish"] == "stop") :]
        return _reply(text, is_call, event["finish"], Usage(*event["tokens"]))

    async def aclose(self) -> None:
        engines, self._engines = list(self._engines.values()), {}
        for engine in engines:
            engine.stop()
        for engine in engines:
            await engine.aclose()

    async def _engine(self, model: str) -> Engine:
        engine = self._engines.get(model)
        if engine is None or engine.failure:
            engine = self._engines[model] = Engine(model)
        if not engine.ready:
            await engine.loaded()
        return engine


def _job(request: Request) -> dict[str, Any]:
    settings = settings_of(request)
    given = settings.values | settings.extra_body
    # Small models are most often right when they take the likeliest token, and should answer before they muse.
    job: dict[str, Any] = {"temperature": 0, "enable_thinking": False}
    job |= {name: given[name] for name in _SETTINGS if name in given}
    job |= {"messages": turns_of(request), "max_tokens": settings.cap or DEFAULT_OUTPUT_CAP}
    if grammar := grammar_of(request):
        job |= {"grammar": grammar, "grammar_type": "lark"}
    elif stop := given.get("stop"):
        job["stop_seqs"] = [stop] if isinstance(stop, str) else stop
    return job


def _reply(text: str, is_call: bool, finish: str, usage: Usage) -> Reply:
    if finish not in ("stop", "length"):
        raise ProviderFailure("transient", f'the local model stopped with "{finish}"', usage=usage)
    if not is_call:
        return Reply(Message("assistant", text), "complete" if finish == "stop" else "cut-off", usage)
    if finish == "length":
        return Reply(Message("assistant", ""), "cut-off", usage)
    try:
        written = json.loads(text.removeprefix(CALL_OPEN).removesuffix(CALL_CLOSE))
    except ValueError:
        return Reply(Message("assistant", ""), "invalid", usage)
    arguments = json.dumps(written["arguments"], ensure_ascii=False)
    call = ToolCall(f"call_{os.urandom(8).hex()}", written["name"], arguments)
    return Reply(Message("assistant", "", (call,)), "complete", usage)
