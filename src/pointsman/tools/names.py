"""Tool names that every provider accepts."""

import re
import zlib

_MAX_LENGTH = 64


def provider_name(name: str) -> str:
    """`name` in ASCII letters, digits, `_` and `-`, not starting with a digit, and at most 64 long."""
    valid = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    if not re.match(r"[A-Za-z_]", valid):
        valid = f"_{valid}"
    # Cutting a name, or blanking another script's letters, would make different names the same.
    return valid if len(valid) <= _MAX_LENGTH and name.isascii() else distinct_name(valid, name)


def distinct_name(valid: str, original: str) -> str:
    """`valid`, ending in a checksum of `original`."""
    return f"{valid[: _MAX_LENGTH - 9]}_{zlib.crc32(original.encode(errors='replace')):08x}"
