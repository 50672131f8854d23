"""Each provider's refusals, as they come over HTTP."""

import time
from email.utils import formatdate

import pytest
from support.adapters import speaking
from support.servers import Fail


def error(message="No.", **fields):
    return {"error": {"message": message, **fields}}


def quota(name):
    details = [{"violations": [{"quotaId": name}]}, {"@type": "google.rpc.RetryInfo", "retryDelay": "53s"}]
    return error("You exceeded your current quota; check your billing.", status="RESOURCE_EXHAUSTED", details=details)


CASES = {
    "transient": [
        *((status, error()) for status in (408, 409, 424, 429, 500, 502, 503, 504, 529)),
        (429, error(details={"error_code": "ramp_limit_exceeded"})),
        (429, quota("GenerateRequestsPerMinutePerProjectPerModel")),
        (429, error("Rate limit reached on tokens per min (TPM). Reduce the length or wait.")),
        (429, {"message": "Too many tokens, please wait before trying again."}),
        (400, error(code="tool_use_failed", failed_generation="the context window")),
        (200, error(code=502)),
        (200, error(type="overloaded_error")),
    ],
    "no-credit": [
        (429, error(type="insufficient_quota")),
        (429, error(code="credit_balance_exhausted")),
        (429, error(code="billing_not_active")),
        (429, error(code="project_spend_limit_exceeded")),
        (429, error(type="rate_limit_error", details={"error_code": "enforced_spend_limit_reached"})),
        (402, error(type="billing_error")),
        (400, error("You have reached your specified API usage limits.", type="invalid_request_error")),
        (400, error("Your credit balance is too low.")),
        (200, error(code=402)),
    ],
    "overflow": [
        (400, error(code="context_length_exceeded")),
        (400, error("prompt is too long: 300000 tokens")),
        (400, error("input length and max_tokens exceed context limit")),
        (400, {"message": "Input is too long for requested model."}),
        (400, [error("The input token count exceeds the maximum")]),
        (400, {"object": "error", "message": "This model's maximum context length is 4096 tokens"}),
        (400, error("the request exceeds the available context size")),
        (400, error("Please reduce the length of the messages.")),
        (500, {"error": "no user query found in messages"}),
        (200, error("Your input exceeds the context window.")),
    ],
    "unavailable": [
        (404, error()),
        (400, error(code="model_decommissioned")),
        (400, {"message": "The provided model identifier is invalid."}),
        (429, quota("GenerateRequestsPerDayPerProjectPerModel")),
        (413, error("Please reduce your message size.", code="rate_limit_exceeded")),
        (429, error("Request too large for gpt-4o on tokens per min (TPM): Limit 30000, Requested 50000")),
        (400, error('"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser to be set')),
    ],
    "filtered": [(400, error(code="content_filter")), (403, error("Your input was flagged by moderation."))],
    "auth": [
        (401, error()),
        (403, error()),
        (400, error(status="INVALID_ARGUMENT", details=[{"reason": "API_KEY_INVALID"}])),
        (200, error(code=401)),
    ],
    "bad-request": [
        *((status, error()) for status in (400, 413, 422)),
        (400, error("Unsupported value for image detail.")),
        (400, error("The parameter functions is deprecated for this model.")),
        (400, error("For this model, `temperature` is deprecated.")),
        (200, error(type="invalid_request_error")),
    ],
}


@pytest.fixture
async def chat(server):
    async with speaking(server, "chat") as caller:
        yield caller


@pytest.mark.parametrize("kind", CASES)
async def test_the_body_decides_before_the_status(chat, server, kind):
    for status, body in CASES[kind]:
        server.script = Fail(status, body)
        failure = await chat.failure()
        assert (failure.kind, failure.billable) == (kind, False), (status, body)


async def test_headers_can_overrule_the_status(chat, server):
    for status, headers, kind in [
        (400, {"x-should-retry": "true"}, "transient"),
        (500, {"x-should-retry": "false"}, "unavailable"),
        (402, {"retry-after": "1"}, "transient"),
    ]:
        server.script = Fail(status, headers=headers)
        assert (await chat.failure()).kind == kind


async def test_every_form_of_a_wait(chat, server):
    for headers, body, wait in [
        ({"retry-after-ms": "1500", "retry-after": "9"}, error(), 1.5),
        ({"retry-after-ms": "soon", "retry-after": "0.25"}, error(), 0.25),
        ({"retry-after": formatdate(time.time() + 600, usegmt=True)}, error(), pytest.approx(600, abs=60)),
        ({"retry-after": formatdate(0, usegmt=True)}, error(), 0),
        ({"x-amz-retry-after": "2000"}, error(), 2),
        ({}, quota("PerMinute"), 53),
        ({"retry-after": "nan"}, error(), None),
        ({"retry-after": "later"}, error(), None),
    ]:
        server.script = Fail(429, body, headers)
        assert (await chat.failure()).retry_after == wait


async def test_a_message_is_one_bounded_line_with_no_half_word(chat, server):
    server.script = Fail(400, "line\n" * 398 + "sk-a-key-that-the-server-echoed " * 1000)
    message = str(await chat.failure())
    assert message.startswith("HTTP 400: line line")
    assert message.endswith("line ...")
