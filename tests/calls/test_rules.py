"""Limit headers, the meaning of errors, and the cache key."""

import json
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from unittest.mock import Mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rolecast.calls import keys, retry
from rolecast.calls.limits import quota
from rolecast.calls.limits.quota import Quota
from rolecast.calls.pipeline import Exchange
from rolecast.calls.trial import Origin, Trial
from rolecast.core.secrets import Secrets
from rolecast.providers import HttpRequest, recognise

NOW = datetime(2026, 1, 1, tzinfo=UTC).timestamp()


def openai(unit, limit, remaining, reset):
    fields = {"limit": limit, "remaining": remaining, "reset": reset}
    return {f"x-ratelimit-{field}-{unit}": value for field, value in fields.items()}


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        (openai("requests", "500", "499", "120ms"), [Quota("requests", 500, 499, 0.12)]),
        (openai("tokens", "30000", "0", "6m0.5s"), [Quota("tokens", 30000, 0, 360.5)]),
        (openai("tokens", "1000", "-1", "10"), [Quota("tokens", 1000, None, 10)]),
        (openai("tokens", "-1", "-1", "0"), []),
        (openai("tokens", "0", "nan", "soon"), []),
        (
            {
                "anthropic-ratelimit-output-tokens-limit": "8000",
                "anthropic-ratelimit-output-tokens-reset": "2026-01-01T00:00:07Z",
            },
            [Quota("output-tokens", 8000, None, 7)],
        ),
    ],
)
def test_limits_are_read_from_headers(headers, expected):
    assert list(quota.quotas(headers, NOW)) == expected


@pytest.mark.parametrize(
    ("headers", "body", "seconds"),
    [
        ({"retry-after-ms": "627", "retry-after": "1"}, b"", 0.627),
        ({"x-ms-retry-after-ms": "50"}, b"", 0.05),
        ({"x-amz-retry-after": "1500"}, b"", 1.5),
        ({"retry-after": "2.5"}, b"", 2.5),
        ({"retry-after": "Thu, 01 Jan 2026 00:00:09 GMT"}, b"", 9),
        ({"retry-after": "Thu, 01 Jan 2026 05:00:09 GMT", "date": "Thu, 01 Jan 2026 05:00:00 GMT"}, b"", 9),
        ({}, b'{"details": [{"retryDelay": "37.5s"}]}', 37.5),
        ({"retry-after": "-3"}, b"", None),
        ({"retry-after": "inf"}, b"", None),
    ],
)
def test_the_wait_is_read_from_headers_or_body(headers, body, seconds):
    assert quota.retry_after_s(headers, body, NOW) == seconds


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.text("0123456789.-+:eTZmsh GMT,Jan"), st.integers(0, 5000))
def test_no_header_makes_a_retry_early_or_raises(text, earlier):
    asked = quota.retry_after_s({"retry-after": text, "date": text}, b"", NOW)
    assert retry.delay_s(earlier, asked) >= (asked or 0) >= 0


@pytest.mark.parametrize(
    ("status", "error", "wait_s", "verdict"),
    [
        *[(status, {}, None, "transient") for status in (408, 409, 500, 503, 529)],
        *[(status, {}, None, "input") for status in (307, 413)],
        *[(status, {}, None, "request") for status in (400, 422)],
        (404, {}, None, "candidate"),
        (429, {"code": "rate_limit_exceeded"}, 2, "throttled"),
        (429, {"details": [{"quotaId": "GenerateRequestsPerMinutePerProject"}]}, 30, "throttled"),
        (429, {"details": [{"quotaId": "GenerateRequestsPerDayPerProject"}]}, 30, "account"),
        (429, {"code": "insufficient_quota"}, None, "account"),
        (429, {"type": "enforced_spend_limit_reached"}, None, "account"),
        (429, {}, 86_400, "account"),
        (429, {"message": "Request too large for gpt-4o on tokens per min"}, None, "input"),
        (400, {"message": "Your credit balance is too low"}, None, "account"),
        (400, {"reason": "API_KEY_INVALID"}, None, "account"),
        (400, {"type": "ServiceQuotaExceededException"}, None, "account"),
        (401, {}, None, "account"),
        (402, {}, None, "account"),
        (402, {}, 1, "transient"),
        (403, {"message": "The security token included in the request is invalid."}, None, "account"),
        (403, {"message": "Signature expired: 20260101T000000Z"}, None, "stale"),
        (403, {"message": "Your input was flagged"}, None, "input"),
    ],
)
def test_an_error_is_judged_by_whether_waiting_helps(status, error, wait_s, verdict):
    assert retry.judge(status, {}, json.dumps({"error": error}).encode(), wait_s) == verdict


REQUEST = HttpRequest("POST", "https://host/v1/messages?a=1&b=2", {"anthropic-version": "1"}, b"{}")


ADDRESSES = keys.Addresses(Secrets({}))


def address(request):
    names = keys.telling_headers(tuple(request.headers))
    return ADDRESSES[request.method, request.url, names, tuple(request.headers[name] for name in names)]


def key(request, repeat=0):
    """The cache key under which a call is looked up."""
    meter = Mock(addresses=ADDRESSES, assumed_output_tokens=None, secrets=ADDRESSES.secrets)
    meter.open.return_value.start.return_value = ("stopped", "")
    call = recognise(replace(REQUEST, body=b'{"model": "m", "max_tokens": 1, "messages": []}'))
    with suppress(StopIteration):
        next(Exchange(Trial(meter, repeat=repeat), request, call, Origin(), lambda: None).run())
    return meter.open.call_args.args[0].key


def test_the_key_under_which_a_release_stored_a_reply_is_unchanged():
    assert key(REQUEST).hex()[:16] == "296f3d672543ba83"


def headed(**headers):
    return replace(REQUEST, headers=REQUEST.headers | {k.replace("_", "-"): v for k, v in headers.items()})


def test_the_key_changes_with_whatever_can_change_the_reply():
    urls = [
        "https://other/v1/messages?a=1&b=2",
        "https://host:8/v1/messages?a=1&b=2",
        "https://host/v1/messages?a=2&b=2",
    ]
    requests = [REQUEST, replace(REQUEST, body=b"{ }"), headed(anthropic_version="2"), headed(anthropic_beta="x")]
    requests += [replace(REQUEST, url=url) for url in (*urls, "https://host/v2/messages?a=1&b=2")]
    assert len({key(request, repeat) for request in requests for repeat in (0, 1)}) == 16


def test_the_key_ignores_credentials_dates_and_telemetry():
    requests = [
        headed(authorization="Bearer x", x_api_key="y", x_amz_date="z", x_stainless_package_version="3"),
        replace(REQUEST, url="https://me:word@HOST:443/v1/messages?b=2&key=secret&a=1"),
    ]
    assert {key(request) for request in requests} == {key(REQUEST)}


def test_credentials_are_found_and_kept_out_of_the_cache():
    request = headed(authorization="Bearer first", x_goog_api_key="second", idempotency_key="not one")
    request = replace(request, url="https://me:fourth@host/?key=third")
    assert keys.credentials(request) == ("first", "second", "third", "fourth")
    headers = [("Content-Type", "a"), ("Set-Cookie", "b"), ("openai-organization", "c"), ("x-ratelimit-limit", "d")]
    assert [name for name, _ in headers if keys.is_worth_storing(name)] == ["Content-Type"]
    for secret in ("hunter2-key", "anything"):
        address(headed(x_api_key=secret))
    assert ADDRESSES.secrets.found_in(b"you sent hunter2-key")
    assert not ADDRESSES.secrets.found_in(b"ask me anything")
