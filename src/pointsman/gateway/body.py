"""A request's body, of which only the top level is read until more is needed."""

import json
import re
from functools import cached_property
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw

from pointsman.calls.tokens import text_tokens
from pointsman.core.errors import InputError
from pointsman.core.messages import Attachment
from pointsman.providers.inbound import BILLING_LINE

encode = msgspec.json.encode
_decode_fields = msgspec.json.Decoder(dict[str, Raw]).decode
_decode_list = msgspec.json.Decoder(list[Raw]).decode
_FILE = re.compile(rb'(?:;base64,|"data":\s*")([A-Za-z0-9+/=]{256,})')
_PDF_IN_BASE64 = b"JVBER"
_BYTES_A_TOKEN = 4
_USUAL_FILE_TOKENS = 1_600


class Opening(NamedTuple):
    """How a conversation began, which does not change as it grows. `continued` says that it has grown."""

    system: str
    prompt: str
    continued: bool


class Body:
    def __init__(self, raw: bytes) -> None:
        try:
            try:
                self.fields = _decode_fields(raw)
            except msgspec.DecodeError:
                # Python also reads a byte order mark, and the half of an emoji that cut text may end in.
                raw = json.dumps(json.loads(raw), ensure_ascii=False).encode(errors="replace")
                self.fields = _decode_fields(raw)
        except msgspec.ValidationError:
            raise InputError("the body should be a JSON object") from None
        except (ValueError, RecursionError) as error:
            raise InputError(f"the body is not valid JSON: {error}") from None
        self.raw = raw

    def get(self, name: str) -> Any:
        return parse(self.fields[name]) if name in self.fields else None

    def head(self, name: str, size: int = 512) -> bytes:
        """The start of a field's JSON."""
        return bytes(memoryview(self.fields[name])[:size]) if name in self.fields else b""

    @property
    def has_tools(self) -> bool:
        return b"{" in self.head("tools", 64)

    @cached_property
    def turns(self) -> list[Raw]:
        """The conversation's messages or items, each still as JSON."""
        name = "messages" if "messages" in self.fields else "input"
        return _decode_list(self.fields[name]) if self.head(name, 1) == b"[" else []

    @cached_property
    def opening(self) -> Opening:
        system = [text_of(self.get("system") or self.get("instructions"))]
        for number, turn in enumerate(map(parse, self.turns), 1):
            if isinstance(turn, dict) and turn.get("role") == "user":
                return Opening("".join(system), text_of(turn.get("content")), number < len(self.turns))
            system.append(text_of(turn.get("content")) if isinstance(turn, dict) else "")
        return Opening("".join(system), "" if self.turns else text_of(self.get("input")), False)

    @cached_property
    def _text_and_files(self) -> tuple[bytes, list[bytes]]:
        pieces = _FILE.split(self.raw) if b"base64" in self.raw else [self.raw]
        return b"".join(pieces[::2]), pieces[1::2]

    def priced_settings(self) -> dict[str, Any]:
        """What it asks for that changes the price of a token."""
        asked = {name: tier for name in ("service_tier", "speed") if (tier := self.get(name))}
        return asked | {"cache": "1h"} if b'"1h"' in self.raw else asked

    def likely_tokens(self) -> int:
        text, files = self._text_and_files
        return len(text) // _BYTES_A_TOKEN + len(files) * _USUAL_FILE_TOKENS

    def cautious_tokens(self) -> int:
        """High enough to reserve money by."""
        return text_tokens(self._text_and_files[0]) + self._file_tokens

    def most_tokens(self) -> int:
        """Quicker than counting: no token is smaller than a byte."""
        return len(self._text_and_files[0]) + self._file_tokens

    @cached_property
    def _file_tokens(self) -> int:
        return sum(map(_tokens_of_file, self._text_and_files[1]))


def parse(raw: Raw | bytes) -> Any:
    try:
        return msgspec.json.decode(raw)
    except (ValueError, RecursionError) as error:
        raise InputError(f"the body is not valid JSON: {error}") from None


def text_of(content: Any) -> str:
    """The text of a message's content, whatever else it holds."""
    if not isinstance(content, list):
        return content if isinstance(content, str) else ""
    texts = (part.get("text") for part in content if isinstance(part, dict))
    return "\n".join(text for text in texts if isinstance(text, str) and not text.startswith(BILLING_LINE))


def _tokens_of_file(data: bytes) -> int:
    from pointsman.providers.attachments import PDF, estimate_tokens

    media_type = PDF if data.startswith(_PDF_IN_BASE64) else "image/*"
    try:
        return estimate_tokens(Attachment(media_type, "", data=data.decode()))
    except ValueError:
        return len(data)


class Draft:
    """A body on its way to one model, with a note of each change to it."""

    def __init__(self, body: Body) -> None:
        self.body = body
        self.changes: list[str] = []
        self._fields: dict[str, Any] = dict(body.fields)

    def get(self, name: str) -> Any:
        value = self._fields.get(name)
        return parse(value) if isinstance(value, Raw) else value

    def table(self, name: str) -> dict[str, Any]:
        """The field, if it is an object. What is not is for the provider to refuse."""
        return value if isinstance(value := self.get(name), dict) else {}

    def set(self, name: str, value: Any, change: str) -> None:
        self._fields[name] = value
        self.changes.append(change)

    def drop(self, *names: str) -> None:
        self.changes += [f"dropped {name}" for name in names if self._fields.pop(name, None) is not None]

    def drop_within(self, name: str, inner: str) -> None:
        if inner in (table := self.table(name)):
            del table[inner]
            self.set(name, table, f"dropped {name}.{inner}")
            if not table:
                del self._fields[name]

    def content(self) -> bytes:
        return encode(self._fields) if self.changes else self.body.raw
