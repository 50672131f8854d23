"""An attempt on a model that does not speak the client's protocol, through its adapter."""

import asyncio
import json
import time
from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

from pointsman.core.endpoints import Target
from pointsman.core.errors import InputError
from pointsman.core.messages import Attachment, Message, ProviderData, Reply, Usage
from pointsman.gateway.body import Body, encode, parse
from pointsman.gateway.delivery import EVENTS, JSON, Answer, Delivery
from pointsman.gateway.protocols.base import Json, Prompt, Protocol, hints_within
from pointsman.gateway.recent import Recent
from pointsman.providers.adapter import Adapter, Listener, ProviderFailure, Request
from pointsman.providers.base import BaseAdapter
from pointsman.providers.inbound import Untranslatable
from pointsman.providers.profiles import profile_of
from pointsman.providers.servers import server_profile
from pointsman.providers.settings import settings_of

_KEEP_ALIVE_SECONDS = 10
_CHARACTERS_A_TOKEN = 4
# What a server may refuse, and the request cannot do without.
_NEEDED = {"stop": "stop sequences", "tool_files": "a file in a tool's result"}
_NOT_FOR_LOCAL = ("seed", "reasoning_effort")
# What every model does unasked, so that leaving it out loses nothing.
_USUAL = {"tool_choice": "auto", "parallel_tool_calls": True}

# A model's reasoning and signatures, which the client's protocol has no place for, by conversation and tool call.
Reasoning = Recent[tuple[str, str, str], ProviderData]


class PassedOver(ProviderFailure):
    """This route cannot take the request. Nothing was sent, and the next route may."""

    def __init__(self, reason: str) -> None:
        super().__init__("unavailable", reason)


@dataclass(slots=True)
class _StreamedCall:
    key: Hashable
    id: str
    arguments: list[str]


class Translation:
    """Also the attempt's `Listener`: it passes all on to the model client's, and writes the client's events."""

    def __init__(self, protocol: Protocol, body: Body, delivery: Delivery, listener: Listener, target: Target) -> None:
        self._protocol = protocol
        self._body = body
        self._delivery = delivery
        self._listener = listener
        self._request = {name: parse(raw) for name, raw in body.fields.items()}
        try:
            self.prompt = protocol.prompt(self._request)
        except Untranslatable as error:
            raise _cannot_carry(str(error)) from None
        except (TypeError, LookupError, AttributeError, ValueError) as error:
            detail = f"it lacks the field {error}" if isinstance(error, KeyError) else "a field has the wrong type"
            raise InputError(f"the request is not valid in the {protocol.name} protocol: {detail}") from None
        self.prompt.dropped += hints_within(self._request, protocol.turns_field)
        self._writer = protocol.writer(target.model, self._request, self.prompt)
        self._streams = self._request.get("stream") is True
        # The parts that the server refused, and that the request was sent without.
        self.refused: list[str] = []
        self._input_tokens = 0
        self._hold_until = time.monotonic() + _KEEP_ALIVE_SECONDS
        self._begun = self._wrote_text = self._calls_wait = False
        self._calls: list[_StreamedCall] = []
        # Text that came after a call began, which would break into its arguments.
        self._late_text: list[str] = []
        self._more = asyncio.Event()

    def request_for(
        self, adapter: Adapter, request: Request, imposed: list[str], reasoning: Reasoning, conversation: str
    ) -> Request:
        """The route's `imposed` settings replace the client's."""
        prompt, target = self.prompt, request.target
        spoken = getattr(adapter, "protocol", None)
        settings = {**target.settings, **_settings(prompt, target, spoken)}
        settings |= {name: target.settings[name] for name in imposed}
        if profile_of(target.model).maker == "anthropic":
            _settle_for_claude(settings, imposed)
        translated = replace(
            request,
            target=replace(target, settings=settings),
            system=prompt.system,
            messages=[_with_reasoning(message, reasoning, conversation) for message in prompt.messages],
            tools=prompt.tools,
            output_schema=prompt.schema,
            cache=bool(prompt.tools) or b'"cache_control"' in self._body.raw,
            on_call=self._on_call if self._streams else None,
            on_left_out=self._on_left_out,
        )
        asked = (name for name, value in prompt.settings.items() if value != _USUAL.get(name))
        unsent = [name for name in asked if name != "structured_output" and not _is_sent(name, adapter, translated)]
        if "stop" in unsent:
            raise _cannot_carry(_NEEDED["stop"])
        results = (message for message in prompt.messages if message.role == "tool")
        if not all(_takes(file, adapter, translated) for result in results for file in result.attachments):
            raise _cannot_carry(_NEEDED["tool_files"])
        if profile_of(target.model).maker == "anthropic":
            _check_for_claude(translated)
        prompt.dropped = list(dict.fromkeys([*prompt.dropped, *unsent]))
        return translated

    async def run(self, adapter: Adapter, request: Request, added: Mapping[str, str]) -> Reply:
        headers = {**(EVENTS if self._streams else JSON), **added}
        writing = asyncio.create_task(self._keep_writing(headers)) if self._streams else None
        try:
            reply = await adapter.complete(request, self)
        finally:
            if writing:
                writing.cancel()
        if reply.finish == "invalid":
            raise ProviderFailure("transient", "the model's reply is malformed", billable=True, usage=reply.usage)
        written = len(reply.message.content) + sum(len(call.arguments) for call in reply.message.tool_calls)
        usage = reply.usage or Usage(self._body.likely_tokens(), written // _CHARACTERS_A_TOKEN + 1)
        if self._streams:
            self._finish_stream(reply, usage)
        body = self._take() if self._streams else encode(self._writer.whole(reply, usage))
        self._delivery.ending = Answer(200, headers, body)
        return reply

    def on_activity(self, characters: int = 0) -> None:
        self._listener.on_activity(characters)
        if characters and self._streams and time.monotonic() > self._hold_until:
            self._begin()  # The model has reasoned for long, and a client waits only so long in silence.

    def on_usage(self, usage: Usage) -> None:
        self._listener.on_usage(usage)
        self._input_tokens = usage.input_tokens

    def on_text(self, delta: str) -> None:
        self._listener.on_text(delta)
        if delta and self._streams:
            self._text(delta)

    def on_text_withdrawn(self) -> None:
        self._listener.on_text_withdrawn()

    def _on_left_out(self, part: str) -> None:
        prompt = self.prompt
        if part == "tool_choice" and (prompt.forced_tool or prompt.settings.get(part, "auto") != "auto"):
            raise _cannot_carry("its tool_choice")
        if part == "chat" and "stop" in prompt.settings:  # It would go again as Responses, which has none.
            raise _cannot_carry(_NEEDED["stop"])
        if part in _NEEDED:
            raise _cannot_carry(_NEEDED[part])
        self.refused.append(part)

    def _text(self, delta: str) -> None:
        if self._calls:
            self._late_text.append(delta)
            return
        self._begin()
        self._wrote_text = True
        self._writer.text(delta)

    def _on_call(self, key: Hashable, call_id: str, name: str, delta: str) -> None:
        """Clients take calls one after the other. From a call that breaks that order, all wait for the whole reply."""
        if self._calls and self._calls[-1].key == key:
            current = self._calls[-1]
        elif self._calls_wait or not (call_id and name) or not self._may_follow(key, call_id):
            self._calls_wait = True
            return
        else:
            self._begin()
            self._calls.append(current := _StreamedCall(key, call_id, []))
            self._writer.call(call_id, name)
        if delta:
            current.arguments.append(delta)
            self._writer.arguments(delta)
            self._more.set()

    def _may_follow(self, key: Hashable, call_id: str) -> bool:
        if any(key == call.key or call_id == call.id for call in self._calls):
            return False
        with suppress(ValueError):
            return not self._calls or isinstance(json.loads("".join(self._calls[-1].arguments)), dict)
        return False

    def _finish_stream(self, reply: Reply, usage: Usage) -> None:
        """Writes what the reply holds beyond what was streamed."""
        writer, calls = self._writer, reply.message.tool_calls
        self._input_tokens = usage.input_tokens
        self._begin()
        if 0 < len(self._calls) <= len(calls):
            sent, whole = "".join(self._calls[-1].arguments), calls[len(self._calls) - 1].arguments
            if whole.startswith(sent) and whole != sent:
                writer.arguments(whole[len(sent) :])
        if text := "".join(self._late_text) if self._wrote_text else reply.message.content:
            writer.text(text)
        for call in calls[len(self._calls) :]:
            writer.call(call.id, call.name)
            writer.arguments(call.arguments)
        writer.end(reply, usage)

    def _begin(self) -> None:
        if not self._begun:
            self._begun = True
            self._writer.begin(self._input_tokens)
        self._more.set()

    def _take(self) -> bytes:
        data = b"".join(self._writer.pending)
        self._writer.pending.clear()
        return data

    async def _keep_writing(self, headers: Mapping[str, str]) -> None:
        await self._more.wait()
        while True:
            self._more.clear()
            await self._delivery.write(200, headers, self._take() or self._protocol.keep_alive)
            with suppress(TimeoutError):
                async with asyncio.timeout(_KEEP_ALIVE_SECONDS):
                    while not self._writer.pending:
                        self._more.clear()
                        await self._more.wait()


def remember_reasoning(reply: Reply, reasoning: Reasoning, conversation: str) -> None:
    """Several models refuse the result of a tool call without the reasoning that led to it."""
    if reply.message.native and reply.message.tool_calls:
        first = reply.message.tool_calls[0]
        reasoning[conversation, first.id, first.name] = reply.message.native


def _with_reasoning(message: Message, reasoning: Reasoning, conversation: str) -> Message:
    if message.tool_calls:
        key = (conversation, message.tool_calls[0].id, message.tool_calls[0].name)
        if native := reasoning.get(key):
            reasoning[key] = native
            return replace(message, native=native)
    return message


def _settings(prompt: Prompt, target: Target, spoken: str | None) -> Json:
    """The prompt's settings as this adapter takes them. It also narrows the prompt's tools, where that is the way."""
    settings, name, profile = dict(prompt.settings), prompt.forced_tool, profile_of(target.model)
    if name and spoken:
        named = {"chat": {"function": {"name": name}}}.get(spoken, {"name": name})
        settings["tool_choice"] = {"type": "tool" if spoken == "messages" else "function", **named}
    elif name:
        prompt.tools, settings["tool_choice"] = [tool for tool in prompt.tools if tool.name == name], "required"
    forced = settings.get("tool_choice", "auto") not in ("auto", "none")
    if target.endpoint.provider == "local" or not server_profile(target.endpoint.provider).tool_choice:
        if forced:
            raise _cannot_carry("a tool_choice that forces a call")
        prompt.tools = [] if settings.get("tool_choice") == "none" else prompt.tools
    # A model that is not known to reason may refuse an effort.
    if profile.maker is None and profile.reasoning == "asked":
        settings.pop("reasoning_effort", None)
    return settings


def _settle_for_claude(settings: Json, imposed: list[str]) -> None:
    """Claude cannot think before a forced call. Of two settings that exclude each other, the route's stays."""
    if settings.get("tool_choice", "auto") not in ("auto", "none", {"type": "auto"}, {"type": "none"}):
        settings.pop("thinking", None)
        settings.pop("reasoning_effort", None)
    for name, rival in (("top_p", "temperature"), ("thinking", "reasoning_effort")):
        if name in imposed and rival not in imposed:
            settings.pop(rival, None)


def _is_sent(name: str, adapter: Adapter, request: Request) -> bool:
    """Whether the setting reaches the model. An adapter shows that by wording a small request with it and without."""
    target = request.target
    if name not in settings_of(request).values:
        return False
    if target.endpoint.provider == "local":
        under_grammar = bool(request.tools) or request.output_schema is not None
        return not (name in _NOT_FOR_LOCAL or (name == "stop" and under_grammar))
    if not isinstance(adapter, BaseAdapter):
        return True
    small = replace(request, system="", messages=(), tools=request.tools[:1], output_schema=None)
    others = {each: value for each, value in target.settings.items() if each != name}
    without = replace(small, target=replace(target, settings=others))
    return adapter.wording(small, settings_of(small)) != adapter.wording(without, settings_of(without))


def _takes(file: Attachment, adapter: Adapter, request: Request) -> bool:
    if isinstance(adapter, BaseAdapter):
        return adapter.takes(file, request)
    return request.target.endpoint.provider != "local"


def _check_for_claude(request: Request) -> None:
    """Claude refuses these or reads them otherwise, and a refusal would end the call with backups untried."""
    temperature = settings_of(request).values.get("temperature")
    if isinstance(temperature, int | float) and temperature > 1:
        raise _cannot_carry("a temperature above 1")
    last = request.messages[-1] if request.messages else None
    if last and last.role == "assistant" and last.content.strip() and not last.tool_calls:
        raise _cannot_carry("a last message from the assistant, which Claude would take as the start of its reply")


def _cannot_carry(what: str) -> PassedOver:
    return PassedOver(f"the request would have to be translated for this model, which would lose meaning: {what}")
