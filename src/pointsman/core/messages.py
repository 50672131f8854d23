"""A conversation in a form that belongs to no provider."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal

from pointsman.core.serialization import as_json

Finish = Literal["complete", "cut-off", "filtered", "invalid"]


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A model's request for a tool. `arguments` is the JSON text as the model wrote it, so it may be invalid."""

    id: str
    name: str
    arguments: str


@dataclass(frozen=True, slots=True)
class Attachment:
    """An image or PDF: a file that is read only while a call needs it, or its bytes in base64."""

    media_type: str
    name: str
    path: str | None = None
    data: str | None = None


@dataclass(frozen=True, slots=True)
class ProviderData:
    """Signatures and reasoning blocks, as JSON. They go back only to `origin`, the `endpoint:model` that made them."""

    origin: str
    data: Any


@dataclass(frozen=True, slots=True)
class Message:
    role: Literal["user", "assistant", "tool"]
    content: str
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None
    is_error: bool = False
    attachments: tuple[Attachment, ...] = ()
    native: ProviderData | None = None
    # Marks that let a later run reuse a compaction: what stands for all the messages before this one, and whether
    # this tool result was left out.
    summary: str | None = None
    cleared: bool = False

    @property
    def empty(self) -> bool:
        """Whether it has neither text nor a tool call."""
        return not self.tool_calls and not self.content.strip()

    def to_dict(self) -> dict[str, Any]:
        """The message as JSON, without the fields that it does not use."""
        plain = {"role": self.role, "content": self.content}
        if self.role == "tool" or self.tool_calls or self.attachments or self.native or self.summary:
            return plain | {key: value for key, value in as_json(self).items() if value}
        return plain


class MessageView(Sequence[Message]):
    """The messages that a list has now. The list may only grow, so each turn of a conversation needs no copy of it."""

    def __init__(self, growing: list[Message]) -> None:
        self._list, self._length = growing, len(growing)

    @classmethod
    def of(cls, messages: Sequence[Message]) -> "MessageView":
        return messages if isinstance(messages, MessageView) else cls(list(messages))

    def added_since(self, earlier: "MessageView") -> list[Message] | None:
        """The messages after those of `earlier`, or None if these do not start with them."""
        known = len(earlier)
        if known > self._length or (earlier._list is not self._list and self._list[:known] != list(earlier)):
            return None
        return self._list[known : self._length]

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Message]:
        return islice(self._list, self._length)

    def __getitem__(self, index: Any) -> Any:
        places = range(self._length)[index]
        return self._list[places] if isinstance(places, int) else tuple(map(self._list.__getitem__, places))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __repr__(self) -> str:
        return repr(tuple(self))


@dataclass(frozen=True, slots=True)
class Usage:
    """Token counts. Cached tokens are part of `input_tokens`, and reasoning tokens part of `output_tokens`.

    `tier` is the service tier that served the call, and `cost` its bill in USD, if the provider reported them.
    """

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    # The part of `cache_write_tokens` that is kept for an hour.
    cache_write_1h_tokens: int = 0
    tier: str | None = None
    cost: float | None = None


@dataclass(frozen=True, slots=True)
class Reply:
    """A model's whole reply. Only a `complete` one may be used, or have its tool calls run."""

    message: Message
    finish: Finish = "complete"
    usage: Usage | None = None


@dataclass(frozen=True, slots=True)
class ToolSpec:
    """A tool as a model sees it."""

    name: str
    description: str
    parameters: dict[str, Any]
