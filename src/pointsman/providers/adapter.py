"""The adapter protocol: a request goes in, and a reply or a classified failure comes out."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from pointsman.core.endpoints import Target
from pointsman.core.messages import Attachment, Message, Reply, ToolSpec, Usage

FailureKind = Literal[
    # Another try may work.
    "transient",
    # This route cannot serve the call, but another may. "unavailable" covers a retired model, a daily quota,
    # a request above a rate cap and an attachment that the model cannot take.
    "overflow",
    "no-credit",
    "unavailable",
    # No route should be tried.
    "auth",
    "bad-request",
    "filtered",
]


class ProviderFailure(Exception):
    """One failed attempt, classified once.

    `billable` is False when the request was refused or never arrived, and True when the model may have begun.
    `usage` is what the provider reported before it failed, if anything. `status` is the HTTP status, or the one
    that an error inside a 200 stands for. `context_window` is the window that an overflow names.
    """

    def __init__(
        self,
        kind: FailureKind,
        message: str,
        *,
        billable: bool = False,
        retry_after: float | None = None,
        usage: Usage | None = None,
        status: int | None = None,
        context_window: int | None = None,
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.billable = billable
        self.retry_after = retry_after
        self.usage = usage
        self.status = status
        self.context_window = context_window


@dataclass(frozen=True, slots=True)
class Request:
    """One attempt. `cache` asks for prompt caching where it is opt-in, because more turns are likely."""

    target: Target
    system: str
    messages: Sequence[Message]
    tools: Sequence[ToolSpec] = ()
    output_schema: dict[str, Any] | None = None
    max_output_tokens: int | None = None
    cache: bool = False
    # The output schema is the coordinator's plan, which a small model needs help with.
    planning: bool = False
    # Hears tool calls as they stream: a key for the call, its id and name so far, and a new piece of its arguments.
    on_call: Callable[[Hashable, str, str, str], None] | None = None
    # Hears of each part that is left out because the server refuses it; see `refusals`. It may raise to forbid that.
    on_left_out: Callable[[str], None] | None = None

    @property
    def attachments(self) -> list[Attachment]:
        return [file for message in self.messages for file in message.attachments]


class Listener(Protocol):
    """Callbacks for a reply's stream. Text and activity reset the idle timeout."""

    def on_activity(self, characters: int = 0) -> None:
        """Part of the reply arrived; `characters` of it were reasoning or tool arguments."""

    def on_usage(self, usage: Usage) -> None:
        """The provider has counted the input, ahead of the final usage that may never come."""

    def on_text(self, delta: str) -> None:
        """Part of the answer's text arrived."""

    def on_text_withdrawn(self) -> None:
        """The text so far has turned out to be reasoning. The answer starts afresh."""


class Adapter(Protocol):
    """Translates for one endpoint. It never retries, and sets no timeout but the one for connecting."""

    async def prepare(self, model: str) -> None:
        """Does any slow set-up, such as loading a local model. Called before every attempt, and not timed."""

    async def complete(self, request: Request, listener: Listener) -> Reply:
        """The whole reply, or a ProviderFailure. Cancelling it ends the request at once."""

    async def aclose(self) -> None: ...
