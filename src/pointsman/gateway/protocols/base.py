"""What the gateway needs to know of a protocol, to relay it and to translate from it."""

import os
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from pointsman.core.endpoints import Target, WireProtocol
from pointsman.core.messages import Finish, Message, Reply, ToolSpec, Usage
from pointsman.gateway.body import Draft, encode
from pointsman.providers.inbound import Untranslatable
from pointsman.providers.profiles import effort_for, profile_of
from pointsman.providers.settings import PENALTIES, SAMPLING

Json = dict[str, Any]
ERROR_MARK = re.compile(rb'"error"(?!\s*:\s*null)')
USAGE_MARK = re.compile(rb'"usage"\s*:\s*\{')
_NESTING = ("tools", "function", "content", "output", "image_url")
_INNER_HINTS = {
    "strict": "a tool's strict",
    "defer_loading": "a tool's defer_loading",
    "input_examples": "a tool's input_examples",
    "detail": "an image's detail",
    "cache_control": "cache_control",
}


@dataclass(slots=True)
class Tally:
    """What a relayed reply has said of itself so far."""

    # Whether it has come to its end, and whether nothing more will follow that.
    finish: Finish | None = None
    closed: bool = False
    usage: Usage | None = None
    # Counts from before the end, which are not the whole bill.
    early_counts: Json = field(default_factory=dict)
    early_usage: Usage | None = None
    error: Json | None = None
    # The id by which a later request can go on from this reply.
    stored_as: str | None = None


@dataclass(slots=True)
class Prompt:
    """A request in the core's terms. `settings` are spelled as in Chat Completions."""

    system: str
    messages: list[Message]
    tools: list[ToolSpec]
    settings: Json
    schema: Json | None = None
    # The one tool that the model must call.
    forced_tool: str | None = None
    # The fields that were left out, each of which only asks for a way of working.
    dropped: list[str] = field(default_factory=list)
    # For Responses: the client's own description of each tool, by the name that the model sees.
    declared: dict[str, Json] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Problem:
    """An error of the gateway's own, for the client."""

    status: int
    code: str
    message: str
    retry_after: float | None = None


class ReplyWriter(ABC):
    """Writes one reply in the client's protocol: as events, which collect in `pending`, or whole."""

    def __init__(self, model: str, request: Json, prompt: Prompt) -> None:
        self.model = model
        self.request = request
        self.prompt = prompt
        self.id = os.urandom(12).hex()
        self.created = int(time.time())
        self.pending: list[bytes] = []

    @abstractmethod
    def begin(self, input_tokens: int) -> None: ...

    @abstractmethod
    def text(self, delta: str) -> None: ...

    @abstractmethod
    def call(self, call_id: str, name: str) -> None: ...

    @abstractmethod
    def arguments(self, delta: str) -> None:
        """More of the latest call's arguments."""

    @abstractmethod
    def end(self, reply: Reply, usage: Usage) -> None: ...

    @abstractmethod
    def whole(self, reply: Reply, usage: Usage) -> Json: ...


class Protocol(ABC):
    name: WireProtocol
    path: str
    # The built-in provider that a bare model name goes to.
    provider: str
    turns_field: str
    cap_fields: tuple[str, ...]
    # Fields that tell the protocol's own vendor about the user and their machine.
    private_fields: tuple[str, ...]
    # A relayed event is parsed only if it holds one of these.
    marks: tuple[re.Pattern[bytes], ...]
    # What a turn holds if a model has signed it.
    signature_marks: tuple[bytes, ...]
    keep_alive = b": keep-alive\n\n"
    writer: type[ReplyWriter]

    @abstractmethod
    def has_content(self, event: Json) -> bool:
        """Whether the event is part of the model's output, after which no other model can take over."""

    @abstractmethod
    def tally_event(self, event: Json, tally: Tally) -> None: ...

    @abstractmethod
    def tally_whole(self, reply: Json, tally: Tally) -> None: ...

    @abstractmethod
    def refit(self, draft: Draft, target: Target) -> None:
        """Takes out of a request what this model, which the client did not ask for, is known to refuse."""

    @abstractmethod
    def unsigned(self, turn: Json) -> Json | None:
        """The turn without what only the model that wrote it can read, or None if nothing is left."""

    @abstractmethod
    def prompt(self, request: Json) -> Prompt:
        """Raises Untranslatable for a request whose meaning another protocol cannot carry."""

    def set_cap(self, draft: Draft, cap: int, target: Target) -> None:
        draft.set(self.cap_fields[0], cap, f"output cap {cap}")

    def after_settings(self, draft: Draft, target: Target, imposed: Json) -> None:
        """Takes out what the model would refuse beside the route's settings."""
        self.refit(draft, target)

    def after_unsigning(self, draft: Draft, turns: list[Any]) -> None:  # noqa: B027
        pass

    def error(self, problem: Problem) -> Json:
        kind = "server_error" if problem.status >= 500 else "invalid_request_error"
        kind = {402: "insufficient_quota", 429: "rate_limit_error"}.get(problem.status, kind)
        return {"error": {"message": problem.message, "type": kind, "param": None, "code": problem.code}}

    def error_events(self, problem: Problem) -> bytes:
        """How a stream that has begun ends in failure."""
        return event_bytes(self.error(problem))


def event_bytes(event: Json) -> bytes:
    if kind := event.get("type"):
        return b"event: %b\ndata: %b\n\n" % (kind.encode(), encode(event))
    return b"data: %b\n\n" % encode(event)


def other_effort(target: Target, effort: object) -> str | None:
    """The nearest effort that the model has, if it is known to lack this one."""
    nearest = effort_for(target.model, effort) if isinstance(effort, str) else None
    return None if nearest == effort else nearest


def drop_refused_sampling(draft: Draft, target: Target, effort: object = None) -> None:
    profile = profile_of(target.model)
    by_default = profile.reasoning == "default" and effort is None
    reasons = (
        profile.reasoning == "always" or by_default or (profile.reasoning != "never" and effort not in (None, "none"))
    )
    if not profile.sampling or (profile.maker == "openai" and reasons):
        draft.drop(*SAMPLING, *PENALTIES)


def hints_in(
    request: Json, carried: Collection[str], hints: Collection[str], usual: Mapping[str, Any] = {}
) -> list[str]:
    """The hints that the request has. A field that is neither carried, a hint, empty nor `usual` is refused."""
    given = [name for name, value in request.items() if name not in carried and value not in (None, [], {})]
    for name in given:
        if name not in hints and (name not in usual or request[name] != usual[name]):
            raise Untranslatable(f'the field "{name[:60]}"')
    return [name for name in given if name in hints]


def hints_within(request: Json, turns_field: str) -> list[str]:
    """The hints on the request's tools, turns and their parts."""
    return list(dict.fromkeys(_hints_on([request.get(name) for name in ("tools", "system", turns_field)])))


def _hints_on(node: Any) -> Iterator[str]:
    """It goes only where the protocols nest their own objects, so a schema's or a call's fields are never hints."""
    if isinstance(node, list):
        for each in node:
            yield from _hints_on(each)
    elif isinstance(node, dict):
        for name, hint in _INNER_HINTS.items():
            if node.get(name) not in (None, False, "auto"):
                yield hint
        if node.get("name") and node.get("role") not in (None, "tool"):
            yield "a message's name"
        if node.get("type") in ("thinking", "redacted_thinking", "reasoning"):
            yield "earlier reasoning"
        yield from _hints_on([node[name] for name in _NESTING if name in node])


def settings_in(request: Json, *names: str) -> Json:
    return {name: request[name] for name in names if request.get(name) not in (None, [])}


def function_tool(tool: Json, name: str, schema_field: str = "parameters") -> ToolSpec:
    schema = tool.get(schema_field) or {"type": "object", "properties": {}}
    return ToolSpec("" + name, "" + (tool.get("description") or ""), {**schema})


def read_format(prompt: Prompt, described: Json) -> None:
    """OpenAI's `response_format` or `text.format`."""
    match described.get("type", "text"):
        case "json_schema":
            prompt.schema = {**described.get("json_schema", described)["schema"]}
        case "json_object":
            prompt.schema, prompt.settings["structured_output"] = {"type": "object"}, "json"
        case kind if kind != "text":
            raise Untranslatable(f'the output format "{kind!s:.60}"')
