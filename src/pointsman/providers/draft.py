"""A reply while it arrives."""

import os
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, Literal

from pointsman.core.messages import Finish, Message, ProviderData, Reply, ToolCall, Usage
from pointsman.providers.adapter import ProviderFailure


@dataclass(slots=True)
class Piece:
    """Text, a tool call or reasoning. `fields` is what only the model that wrote it can read."""

    kind: Literal["text", "call", "opaque"]
    parts: list[str] = field(default_factory=list)
    fields: dict[str, Any] = field(default_factory=dict)
    id: str = ""
    name: str = ""


class Draft:
    def __init__(self, origin: str) -> None:
        self.origin = origin
        self.pieces: dict[Hashable, Piece] = {}
        # Set by the protocol's terminal event.
        self.finish: Finish | None = None
        # Only final counts: those at the start of a stream would pass for the whole bill.
        self.usage: Usage | None = None

    def piece(self, key: Hashable, kind: Literal["text", "call", "opaque"]) -> Piece:
        return self.pieces.get(key) or self.pieces.setdefault(key, Piece(kind))

    def reply(self) -> Reply:
        if self.finish is None:
            raise ProviderFailure("transient", "the reply ended before it was finished", billable=True)
        pieces = self.pieces.values()
        text = "".join([part for piece in pieces if piece.kind == "text" for part in piece.parts])
        calls: dict[str, ToolCall] = {}
        for piece in pieces:
            if piece.kind == "call":
                call_id = piece.id if piece.id and piece.id not in calls else f"call_{os.urandom(8).hex()}"
                calls[call_id] = ToolCall(call_id, piece.name, "".join(piece.parts) or "{}")
        native = ProviderData(self.origin, self.layout()) if any(piece.fields for piece in pieces) else None
        return Reply(Message("assistant", text, tuple(calls.values()), native=native), self.finish, self.usage)

    def layout(self) -> list[dict[str, Any]]:
        """The order of the pieces, with their opaque fields. Text and calls are in the message, so not repeated."""
        layout: list[dict[str, Any]] = []
        for piece in self.pieces.values():
            if piece.kind == "text":
                layout.append({"text": sum(map(len, piece.parts)), "fields": piece.fields})
            elif piece.kind == "call":
                layout.append({"call": True, "fields": piece.fields})
            elif piece.fields:
                layout.append({"fields": piece.fields})
        return layout


def count(counts: Any, *path: str) -> int:
    """A token count that may be absent or null at any level."""
    for name in path:
        counts = counts.get(name) if isinstance(counts, dict) else None
    return int(counts) if isinstance(counts, (int, float)) and 0 < counts < 2**53 else 0
