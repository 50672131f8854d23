"""Puts a route's `settings` into a relayed request, spelt as the adapter of the client's protocol spells them."""

from collections.abc import Collection
from dataclasses import replace

from pointsman.core.endpoints import Target
from pointsman.core.messages import Message, ToolSpec
from pointsman.gateway.body import Draft
from pointsman.gateway.protocols.base import Json, Protocol
from pointsman.providers.adapter import Request
from pointsman.providers.anthropic_messages import MessagesAdapter
from pointsman.providers.openai_responses import ResponsesAdapter
from pointsman.providers.servers import server_profile
from pointsman.providers.settings import merged, settings_of

# What an adapter writes whatever the settings are.
_ALWAYS_WRITTEN = ("model", "messages", "input", "stream", "tools", "max_tokens", "max_output_tokens")
_WRITTEN_BY_DEFAULT = ("store", "include")
# Tables whose parts make sense only together.
_WHOLE = ("thinking", "tool_choice", "response_format")
_ANY_TURN, _ANY_TOOL = Message("user", "."), ToolSpec("any", "", {})


def apply_settings(draft: Draft, protocol: Protocol, target: Target, imposed: Collection[str], cap: int | None) -> None:
    """The `imposed` settings replace what the client sent. The others fill in what it left out."""
    strong = {name: value for name, value in target.settings.items() if name in imposed}
    over = _fields(draft, protocol, replace(target, settings=strong), cap) if strong else {}
    under = over if len(strong) == len(target.settings) else _fields(draft, protocol, target, cap)
    if "reasoning_effort" in strong:
        _drop_clients_effort(draft, over)
    for name in under | over:
        given = draft.get(name)
        # Messages keeps `parallel_tool_calls` in the tool choice, which must stay the client's.
        if name == "tool_choice" and given and name not in (*strong, *strong.get("extra_body", ())):
            continue
        layers = [each for each in (under.get(name), given, over.get(name)) if each is not None]
        value = layers[-1] if layers else None
        if name not in _WHOLE and layers and all(isinstance(each, dict) for each in layers):
            value = {key: item for each in layers for key, item in each.items()}
        if value != given:
            draft.set(name, value, f"set {name}")
    protocol.after_settings(draft, target, strong)


def _drop_clients_effort(draft: Draft, over: Json) -> None:
    """The least effort is often spelt by sending none, which would leave the client's in place."""
    if "reasoning_effort" not in over:
        draft.drop("reasoning_effort")
    for table in ("reasoning", "output_config"):
        if not (isinstance(own := over.get(table), dict) and "effort" in own):
            draft.drop_within(table, "effort")


def _fields(draft: Draft, protocol: Protocol, target: Target, cap: int | None) -> Json:
    request = Request(target, "", [_ANY_TURN], [_ANY_TOOL] if draft.body.has_tools else (), max_output_tokens=cap)
    settings = settings_of(request)
    if protocol.name == "chat":
        off = server_profile(target.endpoint.provider).reasoning_off
        if off and settings.values.get("reasoning_effort") == "none":
            settings.drop(("reasoning_effort",))
            settings.values = merged(off, settings.values)
        return settings.merge_into({})
    unnamed = [name for name in _WRITTEN_BY_DEFAULT if name not in settings.merge_into({})]
    adapter = MessagesAdapter if protocol.name == "messages" else ResponsesAdapter
    body = adapter(target.endpoint, None).body(request, settings)
    return {name: value for name, value in body.items() if name not in (*_ALWAYS_WRITTEN, *unnamed)}
