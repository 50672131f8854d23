"""The optional parts of a request that a server may refuse, and the request without them."""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace

from pointsman.core.messages import Message
from pointsman.providers.adapter import ProviderFailure, Request
from pointsman.providers.history import without_tool_files
from pointsman.providers.profiles import EFFORTS
from pointsman.providers.settings import SAMPLING, Settings, settings_of

_REMEMBERED = 1024
# The setting itself is refused. A bad value of it is the user's to correct.
_UNSUPPORTED = r"(?=.*(unsupported|(not|n't) (support|permitted|allowed)|deprecated|unrecogni|unknown|extra_forbidden))"
_SETTINGS = (*SAMPLING, "stop", "seed", "presence_penalty", "frequency_penalty", "verbosity", "tool_choice")
# Each part, and how servers name it in a refusal. They are tried in this order.
_PARTS = {
    "chat": r"/responses|responses api",
    "stream_options": r"stream_options|include_usage",
    "streaming": r"in streaming mode|verified to stream|stream(ing)?\W+(is )?not (supported|allowed)|support streaming",
    "cap_field": rf"^{_UNSUPPORTED}.*max_(completion_)?tokens",
    "schema": r"response_?format|json_?schema|output_?config(?!\.effort)|text\.format|response_?(schema|mime)"
    r"|structured output|schema is too|grammar|union types|too many optional parameters",
    "signatures": r"signature|thinking.{0,30}block|encrypted.content|required (following|'reasoning') item"
    r"|reasoning_(content|details)",
    "effort": r"effort|thinking|reasoning|think value|supported values are.*'(low|medium|high)'",
    "include": r"\binclude\b|encrypted.content",
    "cache": r"cache_?(control|point)|prompt caching",
    "tool_turns": r"alternat|(unexpected|expected last) role|successive (user|assistant)",
    # A template with no place for a system message may only say that the roles must alternate.
    "system": r"system (role|message|prompt|instruction)s?.{0,20}not (supported|enabled|allowed)|developer instruction"
    r"|support (system|'system')|alternat",
    "tool_files": r"image|multi-?modal|vision|mmproj|pdf|document|\bcontent|too large|variant",
    **{name: rf"^{_UNSUPPORTED}.*\b{name.replace('_', '_?')}(\b|_?sequences)" for name in _SETTINGS},
}


def candidates(failure: ProviderFailure) -> Iterator[str]:
    """The parts that the failure may be about."""
    if failure.kind in ("bad-request", "unavailable") and failure.status in (400, 404, 413, 415, 422, 500, 501):
        said = str(failure).lower()
        for part, pattern in _PARTS.items():
            # Only a refusal already known to be about files is reason to hide them from the model.
            if re.search(pattern, said) and (part != "tool_files" or failure.kind == "unavailable"):
                yield part


def adapted(request: Request, refused: Collection[str]) -> tuple[Request, Settings]:
    """The request without these parts. Those that only one protocol has are left to it, in `Settings.refused`."""
    settings = settings_of(request)
    if not refused:
        return request, settings
    settings.refused = refused
    settings.drop(name for name in _SETTINGS if name in refused)
    if "stop" in refused:
        settings.drop(("stop_sequences",))
    if "schema" in refused:
        settings.structured_output = "prompt"
    if "effort" in refused and settings.values.get("reasoning_effort") in EFFORTS:
        settings.drop(("reasoning_effort",))
    if "streaming" in refused:
        endpoint = replace(request.target.endpoint, stream=False)
        request = replace(request, target=replace(request.target, endpoint=endpoint))
    if "cache" in refused:
        request = replace(request, cache=False)
    if "signatures" in refused:
        request = replace(request, messages=[replace(each, native=None) for each in request.messages])
    if "tool_files" in refused:
        request = replace(request, messages=without_tool_files(request.messages, lambda _: False))
    if "system" in refused and request.system:
        request = replace(request, system="", messages=[Message("user", request.system), *request.messages])
    return request, settings


class Refusals:
    """What one endpoint's models have refused, and then answered without."""

    def __init__(self) -> None:
        self._known: set[tuple[str, str, str]] = set()

    def of(self, request: Request) -> frozenset[str]:
        return frozenset(part for part in _PARTS if _key(request, part) in self._known) if self._known else frozenset()

    def remember(self, request: Request, refused: Collection[str]) -> None:
        if len(self._known) >= _REMEMBERED:
            self._known.clear()
        # A signature is bound to the turns before it, so its refusal says nothing of other conversations.
        self._known.update(_key(request, part) for part in refused if part != "signatures")


def _key(request: Request, part: str) -> tuple[str, str, str]:
    """A refusal of one schema, effort or set of files says nothing of another."""
    detail: object = None
    if part == "schema":
        detail = request.output_schema
    elif part == "effort":
        detail = request.target.settings.get("reasoning_effort")
    elif part == "tool_files":
        detail = sorted({each.media_type for each in request.attachments})
    return request.target.model, part, repr(detail)
