"""What a relay sends: the client's own headers and body, with the few changes that its route needs."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache

from msgspec import Raw

from pointsman.core.endpoints import Target
from pointsman.gateway.body import Draft, encode, parse, text_of
from pointsman.gateway.protocols.base import Protocol
from pointsman.gateway.relay import HOP_HEADERS
from pointsman.providers.inbound import BILLING_LINE
from pointsman.providers.profiles import profile_of
from pointsman.providers.servers import server_profile

# A client's credentials and account, and what proxies add.
_NOT_SENT = re.compile(
    r"^(?!(x-)?idempotency-key$).*(auth|key|token|secret|cookie|passw)"
    r"|^(x-pointsman-|x-forwarded-|forwarded$|openai-(organization|project)$|chatgpt-)"
)
# All that goes where the client did not mean its request to go. Any other header may be private.
_PROTOCOL_HEADERS = re.compile(
    r"accept$|user-agent$|anthropic-(version|beta)$|openai-beta$|x-openai-internal-|x-stainless-"
)
_DEFAULT_HEADERS = {"content-type": "application/json", "accept-encoding": "identity"}


def own_headers(given: Mapping[str, str]) -> dict[str, str]:
    """For the address that a wrapped program would have called: all that it sent, with its credential."""
    return _lowered(given, lambda name: not name.startswith("x-pointsman-")) | {"accept-encoding": "identity"}


def relayed_headers(given: Mapping[str, str], protocol: Protocol, *, private: bool) -> dict[str, str]:
    """The client's headers for an endpoint that has its own key. `private` keeps only the protocol's own."""
    headers = _lowered(given, _PROTOCOL_HEADERS.match if private else _is_sent) | _DEFAULT_HEADERS
    if protocol.name == "messages":
        headers.setdefault("anthropic-version", "2023-06-01")
        # It says that the credential is a subscription's.
        if "oauth-" in headers.get("anthropic-beta", ""):
            betas = [beta for beta in headers.pop("anthropic-beta").split(",") if "oauth-" not in beta]
            headers |= {"anthropic-beta": ",".join(betas)} if betas else {}
    return headers


def relayed_query(query: str, *, private: bool) -> str:
    return "&".join(
        pair for pair in query.split("&") if pair == "beta=true" or (not private and _is_sent(pair.lower()))
    )


@lru_cache(maxsize=1024)
def _is_sent(name: str) -> bool:
    return not _NOT_SENT.match(name)


def _lowered(given: Mapping[str, str], keeps: Callable[[str], object]) -> dict[str, str]:
    headers: dict[str, str] = {}
    for name, value in given.items():
        if (name := name.lower()) not in HOP_HEADERS and keeps(name):
            headers[name] = f"{headers[name]},{value}" if name in headers else value
    return headers


def is_another_vendor(target: Target, protocol: Protocol) -> bool:
    """Whether the target is known not to be the protocol's own vendor. A custom address may be a proxy for it."""
    provider = target.endpoint.provider
    if provider not in ("openai", "anthropic", "azure"):
        return True
    return profile_of(target.model).maker not in (None, protocol.provider)


def drop_private(draft: Draft, protocol: Protocol) -> None:
    draft.drop(*protocol.private_fields)
    if BILLING_LINE.encode() in draft.body.head("system") and isinstance(blocks := draft.get("system"), list):
        draft.set("system", [block for block in blocks if text_of([block])], "dropped the billing line")


def drop_signatures(draft: Draft, protocol: Protocol, before: int) -> bool:
    """Takes what another model signed out of the first `before` turns. False if there was nothing."""
    turns, changed = [bytes(turn) for turn in draft.body.turns], []
    for index, turn in enumerate(turns[:before]):
        if any(mark in turn for mark in protocol.signature_marks):
            with suppress(TypeError, AttributeError):
                if (kept := protocol.unsigned(parse(turn))) != parse(turn):
                    turns[index] = b"" if kept is None else encode(kept)
                    changed.append(index)
    if changed:
        draft.set(protocol.turns_field, [Raw(turn) for turn in turns if turn], "dropped another model's reasoning")
        protocol.after_unsigning(draft, turns)
    return bool(changed)


def ask_for_usage(draft: Draft, protocol: Protocol, target: Target) -> bool:
    """True if the client had not. The other protocols always give it."""
    if protocol.name != "chat" or not server_profile(target.endpoint.provider).stream_options:
        return False
    if (options := draft.table("stream_options")).get("include_usage"):
        return False
    draft.set("stream_options", options | {"include_usage": True}, "asked for usage")
    return True
