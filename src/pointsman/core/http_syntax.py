"""Validates URLs and HTTP headers, whether they come from a config or from the environment."""

import re
from functools import lru_cache
from urllib.parse import SplitResult, urlsplit

HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
HEADER_VALUE = re.compile(r"[\t -~]*")


@lru_cache(maxsize=256)
def split_url(url: str) -> SplitResult | None:
    """The parts of an http or https URL, or None if it is not one."""
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        return None
    return parts if usable and url.isprintable() and " " not in url else None
