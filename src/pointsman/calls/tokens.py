"""Cautious token counts with no tokenizer, and the size of a conversation as it grows."""

import json
import math
import re
from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from pointsman.core.messages import Attachment, Message, MessageView

if TYPE_CHECKING:
    from pointsman.calls.call import ModelCall

_TEMPLATE_TOKENS = 32
_FRAMING_TOKENS = 5
# No text is counted below this, since some tokenizers split even common words.
_LEAST_TOKENS_A_BYTE = 0.3
_USUAL_BYTES_A_TOKEN = 4
# A word, an indent, or one of the pairs that JSON and code are full of.
_PIECE = re.compile(rb""" ?[A-Z]?[a-z]{1,24}| {2,24}|"[:,}]| ["{(=]""")


def text_tokens(text: str | bytes) -> int:
    """One token a byte, which no tokenizer passes, less what any of them saves on words that are spelt like English."""
    data = text.encode(errors="replace") if isinstance(text, str) else text
    saved = sum(map(_tokens_saved, _PIECE.findall(data)))
    return math.ceil(max(len(data) - saved, len(data) * _LEAST_TOKENS_A_BYTE))


@lru_cache(maxsize=32_768)
def _tokens_saved(piece: bytes) -> float:
    if piece.isspace():
        return len(piece) * 0.75 - 0.5
    if not piece[-1:].isalpha():
        return 1
    word, common = b"_" + piece.lstrip().lower(), _english_trigrams()
    splits = sum(word[start : start + 3] not in common for start in range(len(word) - 2))
    return max(len(piece) - (1 + (len(word) - 1) / 12 + splits), 0)


@cache
def _english_trigrams() -> frozenset[bytes]:
    """The commonest letter triples, with _ for a word's start. benchmarks/token_estimates.py refits them."""
    return frozenset(Path(__file__).with_name("english_trigrams.txt").read_bytes().split())


def message_tokens(message: Message) -> int:
    """A cautious count of all but its attachments."""
    return text_tokens(_text_of(message)) + _FRAMING_TOKENS


def prompt_tokens(call: "ModelCall") -> int:
    """A cautious count of all that the call sends but its attachments."""
    return PromptSize(call).cautious()


def _text_of(message: Message) -> str:
    if not message.tool_calls:
        return message.content
    return " ".join((message.content, *(f"{use.id} {use.name} {use.arguments}" for use in message.tool_calls)))


class PromptSize:
    """The size of a conversation's prompt, in three measures. Only new messages cost time, and each is measured once.

    `most` is one token a byte. `cautious` is closer and takes longer. `usual` is what English would come to.
    """

    def __init__(self, call: "ModelCall") -> None:
        self._call = call
        self._messages = MessageView([])
        self._bytes = self._characters = self._tokens = 0
        self._uncounted: list[str] = []
        self.attachments: list[Attachment] = []
        # The tokens of the first `attachments_sized` attachments.
        self.attachment_tokens = self.attachments_sized = 0
        # What a server counted for an earlier turn: its target's name, the count, and `usual` and `cautious` then.
        self.reported: tuple[str, int, int, int | None] | None = None
        if call.prompt_estimate is None:
            tools = (f"{tool.name} {tool.description} {json.dumps(tool.parameters)}" for tool in call.tools)
            self._add(" ".join((call.system, *tools, json.dumps(call.output_schema) if call.output_schema else "")))
        else:
            self._bytes = self._characters = call.prompt_estimate
        self._extend(call)

    def follow(self, call: "ModelCall") -> "PromptSize":
        """The size of `call`, which is this one if the call only adds messages."""
        last, known = self._call, self._messages
        same_head = (call.system, call.tools, call.output_schema) == (last.system, last.tools, last.output_schema)
        if not same_head or MessageView.of(call.messages).added_since(known) is None:
            return PromptSize(call)
        self._extend(call)
        return self

    @property
    def template(self) -> int:
        """The part of each measure that allows for what a server wraps around the messages."""
        return _TEMPLATE_TOKENS + _FRAMING_TOKENS * (len(self._messages) + len(self._call.tools))

    @property
    def most(self) -> int:
        return self._bytes + self.template + self.attachment_tokens

    @property
    def usual(self) -> int:
        return self._bytes // _USUAL_BYTES_A_TOKEN + self.template

    @property
    def quick(self) -> int:
        """Between `usual` and `most`, and as cheap: above the real count for prose in any script."""
        text = self._characters // 3 + 2 * (self._bytes - self._characters)
        return min(text, self._bytes) + self.template + self.attachment_tokens

    def cautious(self) -> int:
        if self._call.prompt_estimate is not None and not self._tokens:
            self._tokens = self._call.count_prompt() if self._call.count_prompt else self._bytes
        self._tokens += sum(map(text_tokens, self._uncounted))
        self._uncounted.clear()
        return self._tokens + self.template + self.attachment_tokens

    def _extend(self, call: "ModelCall") -> None:
        for message in call.messages[len(self._messages) :]:
            self.attachments += message.attachments
            if call.prompt_estimate is None:
                self._add(_text_of(message))
        self._call, self._messages = call, MessageView.of(call.messages)

    def _add(self, text: str) -> None:
        self._characters += len(text)
        self._bytes += len(text) if text.isascii() else len(text.encode(errors="replace"))
        self._uncounted.append(text)
