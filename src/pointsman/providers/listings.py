"""A model's published prices and context window, from the list that ships with genai-prices."""

import json
import math
import os
import re
import sys
import time
import zlib
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from pointsman.core.endpoints import Endpoint, Target
from pointsman.core.errors import InputError
from pointsman.core.files import write_text
from pointsman.providers.servers import server_profile

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice

STANDARD_TIER = "default"
_VERSION_WORDS = frozenset({"latest", "preview", "exp", "beta", "customtools", "models"})
_RATES = ("input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok", "cache_write_1h_mtok")
# Some prices change with the date or the time of day, always on the half hour.
_PERIOD_SECONDS = 1800
_LISTINGS_AT_START = 32
# A published name has a version or several words. "small" and "ada" are what people call their own models.
_PUBLISHED_NAME = re.compile(r"[\d/-]")
# OpenRouter's ways to choose among a model's hosts.
_ROUTING_SUFFIX = re.compile(r":(nitro|floor|online|exacto)$")
_CACHED_LISTINGS = 512


class Listing(NamedTuple):
    """`rates` has rows for each service tier: the input size above which the row applies, then the `_RATES`."""

    rates: dict[str, list[list[Any]]]
    context_window: int | None = None
    # When the rates apply. A clock can be set back as well as forward.
    starts: float = -math.inf
    expires: float = math.inf


def context_window(target: Target) -> int | None:
    """The tokens that the model can hold, if its config or the published list says."""
    if target.context_window:
        return target.context_window
    return listing(target.endpoint.provider, target.model, custom_url(target.endpoint)).context_window


def custom_url(endpoint: Endpoint) -> str:
    """The scheme and host that the user gave, which may show who the seller is."""
    variables = server_profile(endpoint.provider).url_variables
    return _host_url(endpoint.base_url or next(filter(None, map(os.environ.get, variables)), ""))


@lru_cache(maxsize=256)
def _host_url(url: str) -> str:
    found = re.match(r"https://(?:[^/?#]*@)?([^/?#]+)", url.strip().lower())
    return f"https://{found[1]}/" if found else ""


def listing(provider: str, model: str, url: str = "") -> Listing:
    return _listing(provider, model.lower(), url, time.time() // _PERIOD_SECONDS * _PERIOD_SECONDS)


@lru_cache(maxsize=4096)
def _listing(provider: str, model: str, url: str, now: float) -> Listing:
    """Importing the list takes longer than the rest of a start, so what was looked up is kept on disk."""
    if server_profile(provider).self_hosted or not _PUBLISHED_NAME.search(model):
        return Listing({})
    # Past a start's few models, loading the list costs less than rewriting the file for each name.
    if _listing.cache_info().currsize >= _LISTINGS_AT_START or _list_is_replaced():
        return _look_up(provider, model, url, now)
    key, kept = f"{provider} {url} {model}", dict[str, Any]()
    with suppress(OSError, ValueError, LookupError, TypeError, RuntimeError):
        stamp, _, text = _cache_file().read_text("utf-8").partition("\n")
        kept = json.loads(text) if stamp == _stamp(text) else {}
        if (found := Listing(*kept[key])).starts <= now < found.expires:
            return found
    found = _look_up(provider, model, url, now)
    with suppress(OSError, RuntimeError, InputError):
        file = _cache_file()
        file.parent.mkdir(parents=True, exist_ok=True)
        text = json.dumps(dict([*kept.items(), (key, found)][-_CACHED_LISTINGS:]))
        write_text(file, f"{_stamp(text)}\n{text}")
    return found


def _list_is_replaced() -> bool:
    """Whether this program has given genai-prices another list, which other programs must not get from the cache."""
    if not (snapshots := sys.modules.get("genai_prices.data_snapshot")):
        return False
    return snapshots.get_snapshot().providers is not getattr(sys.modules.get("genai_prices.data"), "providers", None)


def cache_folder() -> Path:
    """`POINTSMAN_CACHE`, else the platform's user cache folder. It is not created here."""
    if named := os.environ.get("POINTSMAN_CACHE"):
        return Path(named).expanduser().absolute()
    from platformdirs import user_cache_path

    return user_cache_path("pointsman", appauthor=False)


def _cache_file() -> Path:
    return cache_folder() / "listings.jsonl"


def _stamp(text: str) -> str:
    """Changes when the cached text is damaged, or the list or the code that reads it is replaced."""
    spec = find_spec("genai_prices")
    files = (Path(str(spec and spec.origin)).with_name("data.py"), Path(__file__))
    versions = [(status.st_size, status.st_mtime_ns) for status in map(os.stat, files)]
    return json.dumps([zlib.crc32(text.encode()), *versions])


def _look_up(provider: str, model: str, url: str, now: float) -> Listing:
    listed = _find(provider, model, url)
    if listed is None:
        return Listing({})
    moment, variants = datetime.fromtimestamp(now, UTC), listed.price_variants or []
    tiers = {tier for each in variants for name, tier in each.when.items() if name in ("service_tier", "speed")}
    rates = {
        tier: rows
        for tier in {STANDARD_TIER, *tiers}
        if (rows := _rows(listed.get_prices(moment, {"service_tier": tier, "speed": tier})))
    }
    # An empty listing may also mean that the price varies, as it does for a router.
    if not rates and model.endswith(":free"):
        rates = {STANDARD_TIER: [[-1, 0.0, 0.0]]}
    conditional: list[Any] = [*variants, *(listed.prices if isinstance(listed.prices, list) else ())]
    changes = [change for each in conditional if each.constraint for change in _changes(each.constraint, now)]
    starts = max((change for change in changes if change <= now), default=-math.inf)
    expires = min((change for change in changes if change > now), default=math.inf)
    return Listing(rates, listed.context_window, starts, expires)


def _changes(constraint: Any, now: float) -> tuple[float, ...]:
    """The times at which a conditional price may begin or end."""
    if day := getattr(constraint, "start_date", None):
        return (datetime(day.year, day.month, day.day, tzinfo=UTC).timestamp(),)
    return now, now + _PERIOD_SECONDS


def _rows(prices: "ModelPrice") -> list[list[Any]]:
    """The row for the largest inputs comes first."""
    from genai_prices.types import TieredPrices

    rates = [vars(prices).get(name) for name in _RATES]
    if rates[0] is None and rates[1] is None:
        return []
    steps = [
        {-1: rate.base, **{tier.start: tier.price for tier in rate.tiers}}
        if isinstance(rate, TieredPrices)
        else {-1: rate}
        for rate in (rates[0] or 0, rates[1] or 0, *rates[2:])
    ]

    def above(size: int) -> list[Any]:
        found = (step[max(start for start in step if start <= size)] for step in steps)
        return [size, *(None if rate is None else float(rate) for rate in found)]

    return [above(size) for size in sorted(set[int]().union(*steps), reverse=True)]


def _find(provider: str, model: str, url: str) -> "ModelInfo | None":
    from genai_prices.data_snapshot import get_snapshot

    sellers, server = get_snapshot().providers, server_profile(provider)
    name, resells = server.listed_as or provider, server.resells
    if provider == "huggingface" or url == "https://router.huggingface.co/":
        model, _, host = model.partition(":")
        name, resells = f"huggingface_{host}", True
    elif url and (at_url := next((each for each in sellers if re.match(each.api_pattern, url)), None)):
        name, resells = at_url.id, server_profile(at_url.id).resells or not (at_url.model_match or at_url.id == "azure")
    own = next((seller for seller in sellers if seller.id == name), None)
    found = own.find_model(_ROUTING_SUFFIX.sub("", model), all_providers=sellers) if own else None
    if resells or (found and _explains(found, model)):
        return found
    # Behind a gateway the protocol says nothing of the maker, but the name does: "gpt-5" or "openai/gpt-5".
    for seller in sellers:
        name = model.removeprefix(f"{seller.id}/")
        if seller.model_match and seller.model_match.is_match(name) and (found := seller.find_model(name)):
            return found if _explains(found, name) else None
    return None


def _explains(listed: "ModelInfo", model: str) -> bool:
    """Many listings match any name that starts like theirs, but "claude-sonnet-4-5-distill" is another model."""
    words = set(re.findall(r"[a-z]{2,}", model)) - _VERSION_WORDS
    return model.startswith("ft:") or words <= set(re.findall(r"[a-z]+", f"{listed.id} {listed.match}".lower()))
