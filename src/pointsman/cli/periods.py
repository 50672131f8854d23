"""Ages and dates, as the commands take them."""

import re
import time
from contextlib import suppress
from datetime import UTC, datetime
from typing import Annotated

from typer import Option

from pointsman.core.errors import InputError

Since = Annotated[str | None, Option(metavar="WHEN", help="An age, as 12h, 7d or 8w, or a date in UTC, as 2027-01-31.")]

_UNITS = {"min minute": 60, "h hour": 3600, "d day ": 86400, "w week": 604800}
_SECONDS = {name: seconds for names, seconds in _UNITS.items() for name in names.split(" ")}


def read_time(option: str, text: str) -> float:
    """The Unix time that an age or a date stands for."""
    if "-" in text:
        with suppress(ValueError):
            moment = datetime.fromisoformat(text.strip())
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    found = re.fullmatch(r"(\d{1,6}(?:\.\d+)?) *([a-z]*)", text.strip().lower())
    unit = found and (found[2].removesuffix("s") if len(found[2]) > 3 else found[2])
    if not found or unit not in _SECONDS:
        raise InputError(
            f'{option} "{text[:80]}" is not an age or a date; write it as 30min, 12h, 30d, 8w or 2027-01-31'
        )
    return max(time.time() - float(found[1]) * _SECONDS[unit], 0.0)


def utc(at: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(at))
