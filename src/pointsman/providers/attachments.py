"""Recognises, encodes and sizes the images and PDFs that go with a message."""

import base64
import io
import math
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import BinaryIO

from pointsman.core.errors import InputError
from pointsman.core.files import MEGABYTE
from pointsman.core.messages import Attachment

MAX_BYTES = 50 * MEGABYTE

PDF = "application/pdf"
_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF.{4}WEBP",
    PDF: rb"(?:\xef\xbb\xbf)?\s*%PDF-",
}
_HEAD = 1024

# Anthropic counts a token for each 28-pixel patch, and OpenAI's small models up to 2.46 for each 32-pixel patch.
_PATCH = 32
_TOKENS_A_PATCH = 2.5
# Providers charge a fixed amount for a small image, and scale a large one down.
_MIN_IMAGE_TOKENS = 1_200
_MAX_IMAGE_TOKENS = 6_400
# A page is sent both as its text, up to about 3,000 tokens, and as a picture.
_TOKENS_A_PAGE = 5_000
# For a PDF whose pages cannot be counted, such as an encrypted one.
_BYTES_A_PAGE = 20_000


def attach(source: str | os.PathLike[str] | bytes) -> Attachment:
    """A PNG, JPEG, GIF, WebP or PDF, known by its content. Only the head of a file is read now."""
    if isinstance(source, bytes):
        _check_size(len(source), "the attachment")
        media_type = _media_type(source[:_HEAD], "the attachment")
        return Attachment(media_type, f"attachment.{media_type.partition('/')[2]}", data=_base64(source))
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"an attachment is a path or bytes, not {type(source).__name__}")
    if re.match(r"(?i)https?://|data:", os.fspath(source)):
        raise InputError("an attachment is a path or bytes, not a URL; download it first")
    path = os.path.join(os.getcwd(), os.path.expanduser(source))
    with _open(path) as file:
        return Attachment(_media_type(file.read(_HEAD), path), os.path.basename(path), path=path)


def encoded(attachment: Attachment) -> str:
    """The content in base64."""
    if attachment.path is None:
        return attachment.data or ""
    with _open(attachment.path) as file:
        return _base64(file.read(MAX_BYTES))


def data_url(attachment: Attachment) -> str:
    return f"data:{attachment.media_type};base64,{attachment.data}"


def estimate_tokens(attachment: Attachment) -> int:
    """A cautious estimate of the input tokens that it costs, by pixel or by page."""
    if attachment.path is None:
        return _tokens(io.BytesIO(base64.b64decode(attachment.data or "")), attachment.media_type)
    with _open(attachment.path) as file:
        status = os.fstat(file.fileno())
    return _file_tokens(attachment.path, attachment.media_type, (status.st_mtime_ns, status.st_size))


@lru_cache(maxsize=1024)
def _file_tokens(path: str, media_type: str, version: tuple[int, int]) -> int:
    """Every turn and attempt asks again. `version` makes a changed file miss the cache."""
    with _open(path) as file:
        return _tokens(file, media_type)


def _tokens(file: BinaryIO, media_type: str) -> int:
    return _pages(file) * _TOKENS_A_PAGE if media_type == PDF else _image_tokens(file)


def _image_tokens(file: BinaryIO) -> int:
    from PIL import Image

    try:
        with Image.open(file, formats=("PNG", "JPEG", "GIF", "WEBP")) as image:
            width, height = image.size
    except Exception:  # Whether a damaged or enormous image is usable is for the provider to say.
        return _MAX_IMAGE_TOKENS
    tokens = math.ceil(math.ceil(width / _PATCH) * math.ceil(height / _PATCH) * _TOKENS_A_PATCH)
    return max(_MIN_IMAGE_TOKENS, min(tokens, _MAX_IMAGE_TOKENS))


def _pages(file: BinaryIO) -> int:
    import logging

    from pypdf import PdfReader

    # With no handler, pypdf's remarks on an untidy file would be printed.
    if not (logger := logging.getLogger("pypdf")).handlers:
        logger.addHandler(logging.NullHandler())
    try:
        # Closing it breaks the reader's reference cycles, which would keep its objects in memory.
        with PdfReader(file) as reader:
            return max(1, len(reader.pages))
    except Exception:  # pypdf raises many kinds of error for a damaged file.
        return 1 + file.seek(0, os.SEEK_END) // _BYTES_A_PAGE


@contextmanager
def _open(path: str) -> Iterator[BinaryIO]:
    try:
        status = os.stat(path)
    except (OSError, ValueError) as error:
        reason = "does not exist" if isinstance(error, FileNotFoundError) else "cannot be reached"
        raise InputError(f"the attachment {path[:300]} {reason}; check the path") from None
    if not stat.S_ISREG(status.st_mode):
        raise InputError(f"the attachment {path} is not a regular file; name an image or a PDF")
    _check_size(status.st_size, path)
    try:
        with open(path, "rb") as file:
            yield file
    except OSError as error:
        raise InputError(f"cannot read the attachment {path}: {error.strerror}") from None


def _check_size(size: int, name: str) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{name} is larger than the limit of {MAX_BYTES // MEGABYTE} MB; shrink or split it")


def _media_type(head: bytes, name: str) -> str:
    for media_type, signature in _SIGNATURES.items():
        if re.match(signature, head):
            return media_type
    raise InputError(f"{name} is not a PNG, JPEG, GIF, WebP or PDF; convert it, or put its text in the goal")


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode("ascii")
