"""One client's request, made into one call of the model client. Each attempt is relayed or translated."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import NamedTuple
from urllib.parse import quote

import aiohttp
from aiohttp import web

from pointsman.calls.call import CallContext, CallFailed, ModelCall
from pointsman.calls.client import ModelClient
from pointsman.calls.preflight import endpoint_faults
from pointsman.core.endpoints import Endpoint, Target
from pointsman.core.messages import Reply
from pointsman.core.tasks import Halt
from pointsman.gateway import outbound
from pointsman.gateway.body import Body, Draft
from pointsman.gateway.delivery import Delivery
from pointsman.gateway.hosts import CODEX, Caller
from pointsman.gateway.protocols.base import Problem, Protocol
from pointsman.gateway.recent import Recent
from pointsman.gateway.relay import Relay, reply_headers
from pointsman.gateway.route_settings import apply_settings
from pointsman.gateway.routes import Choice, Upstream
from pointsman.gateway.sessions import Session
from pointsman.gateway.translation import PassedOver, Reasoning, Translation, remember_reasoning
from pointsman.providers.adapter import Adapter, Listener, ProviderFailure, Request
from pointsman.providers.addresses import PLAIN_HEADERS, address_of, protocols_of, url_of
from pointsman.providers.connection import Connection
from pointsman.providers.http import HttpAdapter
from pointsman.providers.profiles import profile_of
from pointsman.providers.refusals import candidates

# A client has its own patience and its own retries.
_LONGEST_WAIT = 10.0
_STATUS_OF_KIND = {"overflow": 400, "bad-request": 400, "filtered": 400, "no-credit": 402, "auth": 502}


class Incoming(NamedTuple):
    """A request as read. `path` is what follows the base URL, and `client` names the key that it came with."""

    request: web.BaseRequest
    protocol: Protocol
    upstream: Upstream
    path: str
    body: Body
    model: str
    caller: Caller
    client: str
    labels: Mapping[str, str]


class _Signer(NamedTuple):
    """The model that has answered a conversation since it had `turns` turns."""

    name: str
    turns: int


class _Stored(NamedTuple):
    """Where a response is stored, and the tokens that it adds to a request that goes on from it."""

    name: str
    tokens: int


@dataclass(slots=True)
class Memory:
    """What the gateway keeps between requests."""

    # The gateway's own address, as HOST:PORT in each spelling.
    addresses: frozenset[str] = frozenset()
    signers: Recent[str, _Signer] = field(default_factory=lambda: Recent(10_000))
    stored_responses: Recent[str, _Stored] = field(default_factory=lambda: Recent(20_000))
    reasoning: Reasoning = field(default_factory=lambda: Recent(2_000))


class Exchange:
    def __init__(self, incoming: Incoming, choice: Choice, memory: Memory) -> None:
        self._in = incoming
        self._route, self._asked, self._own_settings, self._otherwise = choice
        self._memory = memory
        self._delivery = Delivery(incoming.request, incoming.protocol)
        body, caller = incoming.body, incoming.caller
        self._streams = body.get("stream") is True
        self._cap = next(filter(None, (_positive(body.get(name)) for name in incoming.protocol.cap_fields)), None)
        self._replies = _positive(body.get("n")) or 1
        named = (caller.session, caller.thread) if caller.session else body.opening[:2]
        identity = (incoming.client, *incoming.labels.values(), incoming.model, self._route.rule, *named)
        # Python's hash has a secret seed, so the record's key says nothing of the prompt.
        self.conversation = f"{hash((*identity, caller.phase == 'background')) & 2**48 - 1:012x}"
        self._opens = not (caller.session or body.opening.continued)
        self._stored_tokens = 0
        if (previous := body.get("previous_response_id")) and (stored := memory.stored_responses.get(str(previous))):
            self._stored_tokens = stored.tokens
            # Only the endpoint that stored a response can go on from it.
            if holders := tuple(target for target in self._route.reachable if target.name == stored.name):
                self._route = replace(self._route, targets=holders[:1])

    async def answer(self, client: ModelClient, session: Session, context: CallContext, key: str) -> web.StreamResponse:
        body, caller, delivery = self._in.body, self._in.caller, self._delivery
        call = ModelCall(
            key,
            caller.phase,
            caller.agent,
            None,
            self._route,
            "",
            (),
            max_output_tokens=self._cap and self._cap * self._replies,
            send=partial(self._send, context, partial(session.changes.__setitem__, key)),
            conversation=self.conversation,
            opens_conversation=self._opens,
            prompt_estimate=body.most_tokens() + self._stored_tokens,
            priced_settings=body.priced_settings() if context.capped else None,
            count_prompt=lambda: body.cautious_tokens() + self._stored_tokens,
            delivered=delivery.begun,
            streamed=self._streams,
            longest_wait=_LONGEST_WAIT,
        )
        try:
            await client.call(context, call)
        except CallFailed as failed:
            if self._otherwise and isinstance(failed.last, PassedOver):
                self._route, self._otherwise = self._otherwise, None
                return await self.answer(client, session, context, key)
            return await delivery.finish(self._problem(failed))
        except Halt as halt:
            delivery.ending = None
            session.refuse(halt.problem.message)
            if halt.status != "budget_exhausted":
                return await delivery.finish(Problem(503, halt.problem.code.lower(), halt.problem.message))
            # Codex retries every status but 400.
            status = 400 if caller.agent == CODEX else 402
            return await delivery.finish(Problem(status, "insufficient_quota", f"Pointsman: {halt.problem.message}"))
        return await delivery.finish()

    async def count_tokens(self, context: CallContext) -> web.StreamResponse:
        """The provider's own count, which is free, or an estimate if it has none to give."""
        target = (self._route.targets[0].members or self._route.targets)[0]
        if self._relays_to(target.endpoint) and not self._fault(target):
            adapter, _ = await context.adapters.get(target.endpoint, None)
            assert isinstance(adapter, HttpAdapter)
            with suppress(ProviderFailure, aiohttp.ClientError, TimeoutError):
                async with asyncio.timeout(_LONGEST_WAIT):
                    draft = self._draft(replace(target, settings={}), None)
                    async with await self._post(adapter.connection, target, draft, "/count_tokens") as response:
                        if response.status not in (404, 405) and response.status // 100 in (2, 4):
                            text = context.redactor.redact_failure(
                                await response.text(errors="replace"), target.endpoint
                            )
                            headers = reply_headers(response)
                            return web.Response(status=response.status, headers=headers, body=text.encode())
        return web.json_response({"input_tokens": self._in.body.likely_tokens()})

    async def _send(
        self,
        context: CallContext,
        record: Callable[[tuple[str, ...]], None],
        adapter: Adapter,
        request: Request,
        listener: Listener,
    ) -> Reply:
        target = request.target
        if fault := self._fault(target):
            raise PassedOver(fault)
        added = {"x-pointsman-model": _as_header(target.name)}
        if self._route.rule is not None:
            added["x-pointsman-rule"] = str(self._route.rule)
        if isinstance(adapter, HttpAdapter) and self._relays_to(target.endpoint):
            redact = partial(context.redactor.redact_failure, endpoint=target.endpoint)
            reply = await self._relay(adapter.connection, request, listener, added, record, redact)
        else:
            reply = await self._translate(adapter, request, listener, added, record)
        self._memory.signers[self.conversation] = _Signer(target.name, self._foreign_turns(target))
        return reply

    async def _relay(
        self,
        connection: Connection,
        request: Request,
        listener: Listener,
        added: Mapping[str, str],
        record: Callable[[tuple[str, ...]], None],
        redact: Callable[[str], str],
    ) -> Reply:
        target, protocol, turns = request.target, self._in.protocol, len(self._in.body.turns)
        unsigned, has_backup = False, len(self._route.reachable) > 1
        while True:
            draft = self._draft(target, request.max_output_tokens)
            if unsigned:
                outbound.drop_signatures(draft, protocol, turns)
            hides_usage = self._streams and outbound.ask_for_usage(draft, protocol, target)
            record(tuple(dict.fromkeys(draft.changes)))
            relay = Relay(protocol, self._delivery, listener, redact, hides_usage=hides_usage, has_backup=has_backup)
            try:
                reply = await relay.run(connection, await self._post(connection, target, draft), added)
            except ProviderFailure as failure:
                # A conversation may have been with another model before this gateway started.
                routed = has_backup or target not in self._asked
                again = routed and not (unsigned or failure.billable) and "signatures" in candidates(failure)
                if not (again and outbound.drop_signatures(Draft(self._in.body), protocol, turns)):
                    raise
                unsigned = True
                continue
            if relay.tally.stored_as:
                tokens = reply.usage.input_tokens + reply.usage.output_tokens if reply.usage else self._stored_tokens
                self._memory.stored_responses[relay.tally.stored_as] = _Stored(target.name, tokens)
            return reply

    async def _translate(
        self,
        adapter: Adapter,
        request: Request,
        listener: Listener,
        added: Mapping[str, str],
        record: Callable[[tuple[str, ...]], None],
    ) -> Reply:
        reasoning, protocol = self._memory.reasoning, self._in.protocol
        translation = Translation(protocol, self._in.body, self._delivery, listener, request.target)
        imposed = self._imposed(request.target)
        translated = translation.request_for(adapter, request, imposed, reasoning, self.conversation)
        changes = [f"translated from {protocol.name}", *(f"dropped {name}" for name in translation.prompt.dropped)]
        changes += (f"set {name}" for name in imposed if name in translated.target.settings)
        if request.max_output_tokens not in (None, self._cap):
            changes.append(f"output cap {request.max_output_tokens}")
        record(tuple(changes))
        self._delivery.ending = None
        try:
            reply = await translation.run(adapter, translated, added)
        finally:
            record((*changes, *(f"the server refused {part}" for part in translation.refused)))
        remember_reasoning(reply, reasoning, self.conversation)
        return reply

    def _draft(self, target: Target, allowed: int | None) -> Draft:
        """`allowed` is the most output that the model client has reserved for."""
        draft, protocol, rerouted = Draft(self._in.body), self._in.protocol, target not in self._asked
        if target.model != self._in.model:
            draft.set("model", target.model, f"model {target.model}")
        if rerouted:
            protocol.refit(draft, target)
        if self._keeps_private(target):
            outbound.drop_private(draft, protocol)
        if target.settings:
            apply_settings(draft, protocol, target, self._imposed(target), allowed)
        if foreign := self._foreign_turns(target):
            outbound.drop_signatures(draft, protocol, foreign)
        caps = [max(allowed // self._replies, 1)] if allowed else []
        if rerouted and self._cap:
            caps += filter(None, (profile_of(target.model).output_limit, target.max_output_tokens))
        if caps and (self._cap is None or min(caps) < self._cap):
            protocol.set_cap(draft, min(caps), target)
        return draft

    def _imposed(self, target: Target) -> list[str]:
        """The settings that replace the client's: a rule's or a backup's own."""
        return list(next((own for each, own in self._own_settings if each == target), target.settings))

    async def _post(
        self, connection: Connection, target: Target, draft: Draft, more: str = ""
    ) -> aiohttp.ClientResponse:
        request, protocol, upstream = self._in.request, self._in.protocol, self._in.upstream
        query = request.rel_url.raw_query_string
        if self._is_programs_own(target.endpoint):
            url, headers = f"{upstream.url}{self._in.path}", outbound.own_headers(request.headers)
        else:
            private = upstream.url is not None or self._keeps_private(target)
            url, _, fixed = url_of(target.endpoint, connection.address, protocol.name, target.model).partition("?")
            url, query = url + more, fixed or outbound.relayed_query(query, private=private)
            headers = outbound.relayed_headers(request.headers, protocol, private=private)
            headers |= {name: value for name, value in connection.headers.items() if name not in PLAIN_HEADERS}
            if protocol.name == "messages" and target.endpoint.provider != "anthropic" and target.endpoint.key():
                headers.setdefault("x-api-key", target.endpoint.key() or "")
        return await connection.send(f"{url}?{query}" if query else url, draft.content(), headers)

    def _is_programs_own(self, endpoint: Endpoint) -> bool:
        """Whether a wrapped program's credential goes there: it is the program's address, and has no other key."""
        if not self._in.upstream.is_at(endpoint):
            return False
        return not (endpoint.api_key_env or endpoint.headers) or self._in.model == self._asked_at(endpoint)

    def _asked_at(self, endpoint: Endpoint) -> str | None:
        return next((target.model for target in self._asked if target.endpoint == endpoint), None)

    def _relays_to(self, endpoint: Endpoint) -> bool:
        protocol = self._in.protocol
        if self._is_programs_own(endpoint):
            return True
        if self._streams and not endpoint.stream:
            return False
        # A variable such as OPENAI_BASE_URL names where the client's own request would have gone.
        built_in = endpoint.provider == protocol.provider and not (
            endpoint.base_url or endpoint.api or endpoint.protocols
        )
        return built_in or protocol.name in protocols_of(endpoint)

    def _keeps_private(self, target: Target) -> bool:
        moved = self._asked_at(target.endpoint) is None
        return moved and outbound.is_another_vendor(target, self._in.protocol)

    def _foreign_turns(self, target: Target) -> int:
        """How many of the conversation's turns were written before it came to this model."""
        signer, turns = self._memory.signers.get(self.conversation), len(self._in.body.turns)
        if signer:
            return min(signer.turns, turns) if signer.name == target.name else turns
        asked_for = any((each.endpoint, each.model) == (target.endpoint, target.model) for each in self._asked)
        return 0 if asked_for else turns

    def _fault(self, target: Target) -> str | None:
        """Why the target cannot be called at all."""
        if self._is_programs_own(target.endpoint):
            return None
        return _fault_of(target.endpoint, self._memory.addresses)

    def _problem(self, failed: CallFailed) -> Problem:
        last, code = failed.last, failed.problem.code.lower()
        if last is None:
            return Problem(503, code, failed.problem.message)
        if isinstance(last, PassedOver):
            return Problem(400 if not failed.transient else 502, code, failed.problem.message)
        if last.kind == "overflow":
            # The words and the code by which clients know to shorten the conversation.
            return Problem(400, "context_length_exceeded", f"prompt is too long: {failed.problem.message}")
        status = last.status if last.status and last.status >= 400 else _STATUS_OF_KIND.get(last.kind, 502)
        status = 400 if last.kind == "unavailable" and last.status is None else status
        return Problem(status, code, failed.problem.message, last.retry_after)


@lru_cache(maxsize=1024)
def _fault_of(endpoint: Endpoint, own_addresses: frozenset[str]) -> str | None:
    if fault := next(endpoint_faults([Target(endpoint, "")]), None):
        return str(fault)
    address = None if endpoint.provider in ("local", "object") else address_of(endpoint)
    if address and address.host in own_addresses:
        variable = f"{endpoint.provider.upper()}_BASE_URL"
        return f'the address of "{endpoint.name}" is this gateway; start it without {variable} pointing at itself'
    return None


@lru_cache(maxsize=1024)
def _as_header(name: str) -> str:
    return quote(name, safe="/:@+[]")


def _positive(value: object) -> int | None:
    return value if type(value) is int and value > 0 else None
