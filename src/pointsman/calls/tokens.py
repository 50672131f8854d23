"""Cautious token counts, for reservations and for calls whose usage never arrived."""

import json
import math
import string

from pointsman.calls.call import ModelCall

_TEMPLATE_TOKENS = 32
_FRAMING_TOKENS = 5


def _byte_class(byte: int) -> int:
    if byte >= 0x80:
        return ord("-" if byte < 0xC0 else "2" if byte < 0xE0 else "3" if byte < 0xF0 else "4")
    letter = chr(byte)
    return ord("w" if letter in string.ascii_lowercase + " " else "d" if letter.isdigit() else "p")


_CLASSES = bytes(map(_byte_class, range(256)))
# Tokens a character, set above what current tokenizers need for ordinary text but under twice that: words, digits,
# other ASCII, then characters of two, three (CJK) and four bytes.
_WEIGHTS = {b"w": 0.3, b"d": 1.0, b"p": 0.6, b"2": 0.55, b"3": 1.25, b"4": 3.0}


def text_tokens(text: str) -> int:
    classes = text.encode(errors="replace").translate(_CLASSES)
    return math.ceil(sum([classes.count(name) * weight for name, weight in _WEIGHTS.items()]))


def prompt_tokens(call: ModelCall) -> int:
    """All that the call sends but its attachments."""
    parts = [call.system]
    for message in call.messages:
        parts.append(message.content)
        parts += [f"{use.id} {use.name} {use.arguments}" for use in message.tool_calls]
    parts += [f"{tool.name} {tool.description} {json.dumps(tool.parameters)}" for tool in call.tools]
    if call.output_schema:
        parts.append(json.dumps(call.output_schema))
    return text_tokens(" ".join(parts)) + template_tokens(call)


def template_tokens(call: ModelCall) -> int:
    """The part of `prompt_tokens` that allows for what a server wraps around the messages."""
    return _TEMPLATE_TOKENS + _FRAMING_TOKENS * (len(call.messages) + len(call.tools))


def attachment_tokens(call: ModelCall) -> int:
    """It reads the files, so it blocks."""
    from pointsman.providers.attachments import estimate_tokens

    return sum(estimate_tokens(each) for message in call.messages for each in message.attachments)
