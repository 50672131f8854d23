"""Ollama drops input that does not fit its window, and answers anyway. This makes that an overflow."""

import asyncio
import json
from contextlib import suppress

from pointsman.core.messages import Usage
from pointsman.providers.adapter import ProviderFailure, Request
from pointsman.providers.connection import Connection

# No default window of Ollama's holds less text than this.
_SMALLEST_WINDOW_BYTES = 8_000
# English prose; other text takes more tokens.
_BYTES_A_TOKEN = 4.5
# No tokeniser packs ordinary text this tightly.
_MOST_CHARACTERS_A_TOKEN = 10
_ASKING_SECONDS = 2
_ADVICE = "start it with a larger OLLAMA_CONTEXT_LENGTH"


async def check_fits(connection: Connection, request: Request) -> None:
    """Ollama names a model's window only while it is loaded, so this is also asked after the reply."""
    size = sum(len(text.encode(errors="replace")) for text in _texts(request))
    if size < _SMALLEST_WINDOW_BYTES or request.target.context_window:
        return
    window = await _loaded_window(connection, request.target.model)
    if window and size / _BYTES_A_TOKEN > window:
        message = f"the input does not fit Ollama's window of {window} tokens; {_ADVICE}"
        raise ProviderFailure("overflow", message, context_window=window)


def check_nothing_dropped(request: Request, usage: Usage) -> None:
    characters = sum(sum(map(str.isalnum, text)) for text in _texts(request))
    if characters > 2 * _SMALLEST_WINDOW_BYTES and 0 < usage.input_tokens < characters / _MOST_CHARACTERS_A_TOKEN:
        raise ProviderFailure("overflow", f"Ollama read only {usage.input_tokens} tokens of the input; {_ADVICE}")


def _texts(request: Request) -> list[str]:
    arguments = (call.arguments for message in request.messages for call in message.tool_calls)
    return [request.system, *(message.content for message in request.messages), *arguments]


async def _loaded_window(connection: Connection, model: str) -> int | None:
    url = f"{connection.address.url.removesuffix('/v1')}/api/ps"
    with suppress(ProviderFailure, TimeoutError, ValueError, LookupError, TypeError):
        async with asyncio.timeout(_ASKING_SECONDS):
            body = await connection.read_start(await connection.send(url, b"", connection.headers, "GET"))
        for loaded in json.loads(body)["models"]:
            if loaded["name"].lower() in (model.lower(), f"{model.lower()}:latest"):
                return int(loaded["context_length"])
    return None
