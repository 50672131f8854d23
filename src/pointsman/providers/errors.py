"""Classifies a provider's refusal: by the body's codes, then by its words, and last by the status."""

import json
import math
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC
from typing import Any, Literal

from pointsman.providers.adapter import FailureKind, ProviderFailure

_CODE_FIELDS = frozenset({"code", "type", "status", "error_code", "reason", "__type"})
_READ_CHARACTERS = 8000
_MESSAGE_CHARACTERS = 2000

# Each pattern is searched for in the body's codes, one to a line. The first rule that matches wins.
_BY_CODE: tuple[tuple[FailureKind, str], ...] = (
    ("no-credit", r"^(insufficient_quota|credit_balance_exhausted|billing_\w+|\w*spend_limit_(exceeded|reached))$"),
    ("overflow", r"^(context_length_exceeded|exceed_context_size_error|context_window_exceeded)$"),
    ("filtered", r"^(content_filter|content_policy_violation|responsibleaipolicyviolation|invalid_prompt)$"),
    ("auth", r"^(invalid_api_key|api_key_invalid|authentication_error|unauthenticated)$"),
    ("unavailable", r"^(model_not_found|model_decommissioned|deploymentnotfound|not_found_error)$"),
    # The model wrote bad output, and may do better next time.
    ("transient", r"^(tool_use_failed|json_validate_failed|ramp_limit_exceeded)$"),
)
# The same for the whole body, when the status is one of those given. No status is an error inside a stream.
_REFUSED = (None, 400, 403, 404, 413, 415, 422, 500, 501)
_BY_WORDS: tuple[tuple[FailureKind, tuple[int | None, ...], str], ...] = (
    ("unavailable", (None, 429), r"per[ _-]?day|daily (quota|limit)"),
    ("unavailable", (None, 413, 429), r"request too large.*(per min|tpm)"),
    ("unavailable", (413,), r"rate_limit_exceeded"),
    (
        "no-credit",
        (None, 400, 403, 429),
        r"credit balance|insufficient (balance|credits|funds)|spend(ing)? (limit|cap)|api usage limits"
        r"|credits are depleted",
    ),
    (
        "overflow",
        _REFUSED,
        r"context[ _](window|length|limit|size)|(prompt|input) is too long|input token count|reduce the length"
        r"|maximum (prompt|model) length|too many input tokens|no user query found|exceeded model token limit"
        r"|range of input length|prompt (exceeds max length|too long)|input length.{0,40}(exceeds|longer than)"
        r"|`inputs` tokens \+ `max_new_tokens`|exceeds the (maximum allowed input|model's max)",
    ),
    ("filtered", (None, 400, 403), r"moderation|flagged|content (management|filtering) policy"),
    (
        "unavailable",
        (None, 400, 410),
        r"decommissioned|(?<!for this )model.{0,80}(retired|deprecated|end of (its )?life|does not exist|not found)"
        r"|model identifier is invalid|not a valid model|does not support tools|tool-call-parser|--jinja"
        r"|doesn't support tool use|tool use in streaming mode|verified to stream|unexpected endpoint",
    ),
    # A chat template's refusal, which llama.cpp reports as its own fault.
    ("unavailable", _REFUSED, r"roles must alternate|system role not supported"),
    ("auth", (None, 400), r"api key (not valid|expired)"),
)
_NO_ATTACHMENTS = (
    r"multi-?modal|\bvision\b|mmproj|unknown variant|unsupported (content|media|mime)|content.{0,40}must be a string"
    r"|(image|pdf|file|document).{0,80}(support|allowed|not enabled)|(support|invalid).{0,80}(image|pdf|file|document)"
)
# How overflows name the window, in lower case. The first that matches wins.
_WINDOWS = (
    r"n_ctx\W{1,4}(\d+)",
    r"\d+ (?:tokens )?> (\d+)",
    r"range of input length should be \[\d+, ?(\d+)",
    r"(\d+) (?:maximum context length|tokens? context)",
    r"(?:context[ _](?:window|length|size|limit)|(?:prompt|model|input) length|token limit|tokens allowed|limit)"
    r"(?: is| of| only)*[ :(=]{1,3}(\d+)",
    r"must be <= (\d+)",
)
_SMALLEST_WINDOW = 256
# What the codes of an error inside a 200 say of its status.
_STATUS_OF_CODE = {
    "invalid_request_error": 400,
    "invalid_argument": 400,
    "validationexception": 400,
    "permission_error": 403,
    "permission_denied": 403,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "resource_exhausted": 429,
    "rate_limit_exceeded": 429,
    "throttlingexception": 429,
}
_OUTPUT_CAP = r"max_?(completion_?|output_?|new_?)?tokens|in the completion|output tokens"


def refuses(failure: ProviderFailure, part: Literal["output-cap"]) -> bool:
    """Whether this part of the request is a reason for the failure."""
    return failure.kind in ("bad-request", "overflow") and bool(re.search(_OUTPUT_CAP, str(failure), re.IGNORECASE))


def blames_path(failure: ProviderFailure) -> bool:
    """Whether the server seems not to know the request's path, as opposed to its model."""
    said = str(failure).lower()
    # LM Studio says so in a 200.
    return "unexpected endpoint" in said or (
        failure.status in (404, 405) and not re.search(r"model|deployment|endpoints found", said)
    )


def classify(
    status: int | None, body: Any, headers: Mapping[str, str] | None = None, *, attachments: bool = False
) -> ProviderFailure:
    """`status` is None for an error inside a 200. `attachments` says that the request had some."""
    headers = {name.lower(): value for name, value in (headers or {}).items()}
    body = _parsed(body)
    words = (body if isinstance(body, str) else json.dumps(body, default=str))[:_READ_CHARACTERS].lower()
    codes = [str(code).lower() for code in _codes(body)]
    wait = _retry_after(headers, words)
    implied = status or next(filter(None, map(_status_of, codes)), None)
    kind = _by_body(implied, "\n".join(codes), words, attachments) or _by_status(implied, headers, wait)
    message = " ".join(_message(body).split())
    if len(message) > _MESSAGE_CHARACTERS:
        # Cut between words: half of an echoed key would not be recognised and removed.
        message = message[:_MESSAGE_CHARACTERS].rpartition(" ")[0] + " ..."
    if status and 300 <= status < 400:
        message = "the address redirects, and a redirect is never followed; set base_url to the final address"
    prefix = f"HTTP {status}" if status else "the reply was an error"
    message, window = f"{prefix}: {message}" if message else prefix, window_in(words) if kind == "overflow" else None
    return ProviderFailure(kind, message, retry_after=wait, status=implied, context_window=window)


def window_in(words: str) -> int | None:
    """The context window that an overflow's message names."""
    words = re.sub(r"(?<=\d),(?=\d{3}\b)", "", words.lower())
    named = (int(number[:12]) for pattern in _WINDOWS for number in re.findall(pattern, words))
    return next((window for window in named if window >= _SMALLEST_WINDOW), None)


def network_failure(
    error: BaseException, host: str, never_sent: tuple[type[BaseException], ...] = ()
) -> ProviderFailure:
    """A network failure. `never_sent` are the errors which show that the request did not leave."""
    causes = causes_of(error, implicit=True)
    # Only the system's own words are quoted: the libraries' errors may hold the request's headers.
    said = (cause.strerror for cause in reversed(causes) if isinstance(cause, OSError))
    late = any(isinstance(cause, TimeoutError) for cause in causes)
    reason = "no answer in time" if late else next(filter(None, said), type(causes[-1]).__name__)
    if any(isinstance(cause, never_sent) for cause in causes_of(error)):
        return ProviderFailure("transient", f"cannot connect to {host}: {reason}")
    return ProviderFailure("transient", f"the connection to {host} broke: {reason}", billable=True)


def causes_of(error: BaseException, *, implicit: bool = False) -> list[BaseException]:
    """An implicit cause may be an unrelated error that the caller was handling, so nothing is decided by one."""
    causes = [error]
    while (cause := causes[-1].__cause__ or (causes[-1].__context__ if implicit else None)) and cause not in causes:
        causes.append(cause)
    return causes


def _by_body(status: int | None, codes: str, words: str, attachments: bool) -> FailureKind | None:
    for kind, pattern in _BY_CODE:
        if re.search(pattern, codes, re.MULTILINE):
            return kind
    for kind, statuses, pattern in _BY_WORDS:
        if status in statuses and re.search(pattern, words):
            return kind
    if attachments and (status in (413, 415) or (status in _REFUSED and re.search(_NO_ATTACHMENTS, words))):
        return "unavailable"
    return None


def _by_status(status: int | None, headers: Mapping[str, str], wait: float | None) -> FailureKind:
    should_retry = headers.get("x-should-retry")
    if should_retry == "true":
        return "transient"
    if status is None or status in (408, 409, 424, 429, 498, 499) or status >= 500:
        return "unavailable" if should_retry == "false" else "transient"
    if status == 402:
        # With a wait, OpenRouter means a cap on the calls in flight.
        return "no-credit" if wait is None else "transient"
    if status in (404, 405, 410) or status < 400:
        return "unavailable"
    return "auth" if status in (401, 403, 407) else "bad-request"


def _retry_after(headers: Mapping[str, str], words: str) -> float | None:
    delay = re.search(r'"retrydelay": "([\d.]+)s"', words)
    for value, unit in (
        (headers.get("retry-after-ms"), 0.001),
        (headers.get("retry-after"), 1),
        (headers.get("x-amz-retry-after"), 0.001),
        (delay[1] if delay else None, 1),
    ):
        if value and (wait := _seconds(value, unit)) is not None:
            return max(wait, 0.0)
    return None


def _seconds(value: str, unit: float) -> float | None:
    from email.utils import parsedate_to_datetime

    with suppress(ValueError):
        return float(value) * unit if math.isfinite(float(value)) else None
    with suppress(ValueError, OverflowError):
        date = parsedate_to_datetime(value)
        return date.replace(tzinfo=date.tzinfo or UTC).timestamp() - time.time()
    return None


def _parsed(body: Any) -> Any:
    if isinstance(body, bytes):
        body = body.decode("utf-8-sig", "replace")
    if isinstance(body, str):
        with suppress(ValueError, RecursionError):
            return json.loads(body)
    return body


def _codes(value: Any, depth: int = 8) -> Iterator[str | int]:
    pairs = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for name, item in pairs:
        item = _parsed(item) if name == "raw" else item
        if isinstance(item, (str, int)):
            if str(name).lower() in _CODE_FIELDS:
                yield item
        elif depth:
            yield from _codes(item, depth - 1)


def _status_of(code: str) -> int | None:
    return int(code) if re.fullmatch(r"[45]\d\d", code) else _STATUS_OF_CODE.get(code)


def _message(body: Any) -> str:
    while isinstance(body, (dict, list)) and body:
        # OpenRouter's own message says only that its upstream failed.
        if isinstance(body, dict) and isinstance(about := body.get("metadata"), dict) and about.get("raw"):
            seller = f" ({about['provider_name']})" if about.get("provider_name") else ""
            return f"{body.get('message')}{seller}: {_message(_parsed(about['raw']))}"
        names = ("error", "Error", "message", "Message", "detail")
        inner = body[0] if isinstance(body, list) else next(filter(None, map(body.get, names)), None)
        if inner is None:
            return json.dumps(body, default=str)
        body = inner
    return str(body or "")
