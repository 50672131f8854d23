"""What the loopback model server hears and says, in a form that belongs to no protocol."""

import json
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Call:
    """A tool call. `arguments` is a dictionary, or text to send as it is."""

    name: str
    arguments: Any = field(default_factory=dict)
    id: str | None = None

    @property
    def text(self):
        return self.arguments if isinstance(self.arguments, str) else json.dumps(self.arguments)


@dataclass
class Turn:
    """One message of a request. `files` holds (media type, base64) pairs."""

    role: str
    text: str = ""
    calls: list = field(default_factory=list)
    call_id: str | None = None
    files: list = field(default_factory=list)


@dataclass
class Seen:
    """A request. The token counts are what the server billed for it: 0 if it was refused."""

    protocol: str
    path: str
    headers: dict
    body: dict
    model: str = ""
    system: str = ""
    messages: list = field(default_factory=list)
    tools: dict = field(default_factory=dict)  # name: parameters
    schema: dict | None = None
    max_output_tokens: int | None = None
    stream: bool = False
    input_tokens: int = 0
    output_tokens: int = 0
    abandoned: bool = False  # The client left before the reply ended.

    @property
    def user(self):
        """The last user message's text."""
        return next((turn.text for turn in reversed(self.messages) if turn.role == "user"), "")

    @property
    def tool_results(self):
        return [turn.text for turn in self.messages if turn.role == "tool"]

    @property
    def text(self):
        """All the text of the request, for `in` checks."""
        calls = (call.name + call.text for turn in self.messages for call in turn.calls)
        return "\n".join((self.system, *(turn.text for turn in self.messages), *calls))

    @property
    def key(self):
        names = ("x-api-key", "x-goog-api-key", "api-key", "authorization")
        return next((self.headers[name].removeprefix("Bearer ") for name in names if name in self.headers), None)


@dataclass
class Say:
    """A reply with status 200.

    finish: "complete", "cut-off" or "filtered", in each protocol's words; anything else is sent as it is.
    delay, gap: seconds before the first byte, and between the events of a stream.
    usage: False leaves it out; (input, output) replaces the computed counts.
    cached: how many of the input tokens were read from a cache.
    reasoning: thinking, signed with SIGNATURE where the protocol signs it.
    fault: what happens after half of the reply. "cut" drops the connection, "ended" ends the body properly but early,
        "broken" sends invalid JSON, "stall" goes silent, and "error" sends the protocol's overload error.
    """

    text: str = ""
    calls: list = field(default_factory=list)
    finish: str = "complete"
    delay: float = 0
    gap: float = 0
    usage: Any = True
    cached: int = 0
    reasoning: str = ""
    fault: str | None = None


@dataclass
class Fail:
    """A refusal. `body` is JSON, or a message to put in the protocol's error. Status 200 is an error inside a 200."""

    status: int = 503
    body: Any = "The server failed."
    headers: dict = field(default_factory=dict)
    delay: float = 0


@dataclass
class Silence:
    """Takes the request and never answers."""


@dataclass
class Hangup:
    """Takes the request and closes the connection."""


@dataclass
class Raw:
    """A 200 with exactly these bytes; each item of `chunks` is written separately."""

    chunks: list
    content_type: str = "text/event-stream"


SIGNATURE = "c2lnbmVkLWJ5LXRoZS1zZXJ2ZXI="


@dataclass
class Answer:
    """A `Say` after the output cap and the bill were applied: what a protocol writes out."""

    text: str
    calls: list
    finish: str
    reasoning: str
    input_tokens: int
    output_tokens: int
    cached: int
    reasoning_tokens: int
    has_usage: bool
